"""Convolution."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.errors import runtime_error
from relight.ops.nn.sliding import per_dimension
from relight.ops.nn.transposed_convolution import convolve_transposed
from relight.ops.registry.table import operator, register
from relight.ops.support import require_rank, require_same_dtype, require_shape
from relight.ops.tensors.padding import pad
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.primitives import contraction
from relight.tensor.promotion import cast


def convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    groups: int,
    of_codes: Callable[..., Tensor] | None = None,
) -> Tensor:
    """A quantized layer gives `of_codes`, to take the place of the primitive."""
    if not of_codes:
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
    steps = per_dimension("convolution", "stride", stride, count, 1)
    gaps = per_dimension("convolution", "dilation", dilation, count, 1)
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
    margins = per_dimension("convolution", "padding", padding, count, 0)
    if of_codes:
        return of_codes(input, weight, None, steps, margins, gaps, groups)
    work = input.dtype.computed_as
    operands = cast(input, work), cast(weight, work), bias and cast(bias, work)
    return cast(contraction.convolution(*operands, steps, margins, gaps, groups), input.dtype)


def _with_optional_batch(
    function: Callable[..., Tensor], count: int, input: Tensor, weight: Tensor, *rest: Any
) -> Tensor:
    require_rank(f"conv{count}d", "input", input, count + 1, count + 2)
    require_rank(f"conv{count}d", "weight", weight, count + 2)
    if input.ndim == weight.ndim:
        return function(input, weight, *rest)
    return views.select(function(views.unsqueeze(input, 0), weight, *rest), 0, 0)


for _n in (1, 2, 3):
    for _overload, _padding in (
        ("", f"SymInt[{_n}] padding=0"),
        (".padding", 'str padding="valid"'),
    ):
        register(
            f"aten::conv{_n}d{_overload}(Tensor input, Tensor weight, Tensor? bias=None, SymInt[{_n}] stride=1, {_padding}, SymInt[{_n}] dilation=1, SymInt groups=1) -> Tensor",
            functools.partial(_with_optional_batch, convolve, _n),
        )
    _overload = ".input" if _n > 1 else ""
    register(
        f"aten::conv_transpose{_n}d{_overload}(Tensor input, Tensor weight, Tensor? bias=None, SymInt[{_n}] stride=1, SymInt[{_n}] padding=0, SymInt[{_n}] output_padding=0, SymInt groups=1, SymInt[{_n}] dilation=1) -> Tensor",
        functools.partial(_with_optional_batch, convolve_transposed, _n),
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
        return convolve_transposed(
            input, weight, bias, stride, padding, output_padding, groups, dilation
        )
    return convolve(input, weight, bias, stride, padding, dilation, groups)


@operator("aten::conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0) -> Tensor")
def conv_tbc(self: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
    """`[time, batch, channels]` with `[kernel, channels, outputs]`."""
    require_rank("conv_tbc", "input", self, 3)
    require_rank("conv_tbc", "weight", weight, 3)
    operands = views.pick(self, (1, 2, 0)), views.pick(weight, (2, 1, 0))
    return views.contiguous(
        views.pick(convolve(*operands, bias, [1], [padding], [1], 1), (2, 0, 1))
    )
