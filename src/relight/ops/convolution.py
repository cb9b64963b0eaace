"""Convolution."""

from __future__ import annotations

import functools
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.joining import pad
from relight.ops.support import require_rank, require_same_dtype, require_shape
from relight.ops.table import operator, register
from relight.tensor import contraction, views
from relight.tensor.core import Tensor
from relight.tensor.layout import Dims
from relight.tensor.promotion import cast


def _per_dimension(name: str, values: list[int], count: int, least: int) -> Dims:
    if len(values) not in (1, count) or min(values) < least:
        raise runtime_error(
            f"convolution: `{name}` must be {count} numbers of at least {least}, not {values}"
        )
    return tuple(values * (count // len(values)))


def convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    groups: int,
) -> Tensor:
    require_same_dtype("convolution", input=input, weight=weight, bias=bias)
    require_rank("convolution", "weight", weight, 3, 4, 5)
    require_rank("convolution", "input", input, weight.ndim)
    require_shape("convolution", "bias", bias, weight.sizes[:1])
    if groups < 1 or weight.sizes[0] % groups or 0 in weight.sizes:
        raise runtime_error(
            f"convolution: a weight of shape {list(weight.sizes)} cannot form {groups} groups"
        )
    if input.sizes[1] != weight.sizes[1] * groups:
        raise runtime_error(
            f"convolution: the input of shape {list(input.sizes)} has {input.sizes[1]} channels, "
            f"expected {weight.sizes[1] * groups}"
        )
    count = weight.ndim - 2
    steps, gaps = (
        _per_dimension("stride", stride, count, 1),
        _per_dimension("dilation", dilation, count, 1),
    )
    if padding == "same" and set(steps) == {1}:
        needed = [gap * (size - 1) for gap, size in zip(gaps, weight.sizes[2:])]
        if any(width % 2 for width in needed):
            input = pad(
                input, [n for width in reversed(needed) for n in (0, width % 2)], "constant"
            )
        padding = [width // 2 for width in needed]
    elif padding == "valid":
        padding = [0]
    elif isinstance(padding, str):
        raise runtime_error(f"convolution cannot use padding {padding!r} with stride {stride}")
    margins, work = _per_dimension("padding", padding, count, 0), input.dtype.computed_as
    operands = cast(input, work), cast(weight, work), bias and cast(bias, work)
    return cast(contraction.convolution(*operands, steps, margins, gaps, groups), input.dtype)


def _convolve_with_optional_batch(count: int, input: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    require_rank(f"conv{count}d", "input", input, count + 1, count + 2)
    require_rank(f"conv{count}d", "weight", weight, count + 2)
    if input.ndim == weight.ndim:
        return convolve(input, weight, *rest)
    return views.select(convolve(views.unsqueeze(input, 0), weight, *rest), 0, 0)


for _n in (1, 2, 3):
    for _overload, _padding in (
        ("", f"SymInt[{_n}] padding=0"),
        (".padding", 'str padding="valid"'),
    ):
        register(
            f"aten::conv{_n}d{_overload}(Tensor input, Tensor weight, Tensor? bias=None, SymInt[{_n}] stride=1, {_padding}, SymInt[{_n}] dilation=1, SymInt groups=1) -> Tensor",
            functools.partial(_convolve_with_optional_batch, _n),
        )

_START = "Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed"
_HINTS = "bool benchmark, bool deterministic, bool cudnn_enabled"

register(
    "aten::_convolution_mode(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, str padding, SymInt[] dilation, SymInt groups) -> Tensor",
    convolve,
)


@operator(
    f"aten::convolution({_START}, SymInt[] output_padding, SymInt groups) -> Tensor",
    f"aten::_convolution({_START}, SymInt[] output_padding, SymInt groups, {_HINTS}, bool allow_tf32) -> Tensor",
    f"aten::_convolution.deprecated({_START}, int[] output_padding, SymInt groups, {_HINTS}) -> Tensor",
)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    *gpu_hints: bool,
) -> Tensor:
    if transposed:
        raise unsupported("transposed convolution")
    return convolve(input, weight, bias, stride, padding, dilation, groups)
