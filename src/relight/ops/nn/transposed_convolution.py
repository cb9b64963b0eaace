"""Transposed convolution, as ordinary convolutions whose results interleave.

Outputs that lie a stride apart are made by the same taps. So each *phase* is a convolution with
a part of the kernel, and no zero is ever inserted or multiplied.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import NamedTuple

from relight.errors import runtime_error
from relight.ops.nn.sliding import laid_out_like, per_dimension
from relight.ops.support import require_rank, require_same_dtype, require_shape
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT32
from relight.tensor.layout import Dims, channels_last_strides, is_channels_last
from relight.tensor.primitive import Form
from relight.tensor.primitives import contraction
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, write
from relight.tensor.promotion import cast

_NAME = "transposed convolution"


class _Phases(NamedTuple):
    """Along one dimension, `length` neighbouring phases with `taps` taps each."""

    first: int
    length: int
    taps: int
    # How far apart a phase's taps are in the kernel, and in the input.
    period: int
    gap: int


def _phases(kernel: int, stride: int, dilation: int) -> Iterator[_Phases]:
    common = math.gcd(stride, dilation)
    period, gap = stride // common, dilation // common
    taps, longer = divmod(kernel, period)
    if longer:
        yield _Phases(0, longer, taps + 1, period, gap)
    if taps:
        yield _Phases(longer, period - longer, taps, period, gap)


def _filters(weight: Tensor, groups: int, phases: Sequence[_Phases]) -> Tensor:
    """An ordinary convolution's weight, whose outputs are `[group, *phase, channel]`."""
    inputs, outputs = weight.sizes[0] // groups, weight.sizes[1]
    input_step, output_step, *steps = weight.strides
    counts, taps = [each.length for each in phases], [each.taps for each in phases]
    backwards = [-step * each.period for step, each in zip(steps, phases)]
    last = sum(s * (each.first + (each.taps - 1) * each.period) for s, each in zip(steps, phases))
    filters = weight.view(
        (groups, *counts, outputs, inputs, *taps),
        (input_step * inputs, *steps, output_step, input_step, *backwards),
        last,
    )
    return views.reshape(filters, (groups * prod(counts) * outputs, inputs, *taps))


def _interleave(
    convolution: Callable[..., Tensor],
    target: Tensor,
    input: Tensor,
    weight: Tensor,
    groups: int,
    phases: Sequence[_Phases],
    stride: Dims,
    dilation: Dims,
) -> None:
    margins = tuple((each.taps - 1) * each.gap for each in phases)
    filters, gaps = _filters(weight, groups, phases), tuple(each.gap for each in phases)
    part = convolution(input, filters, None, (1,) * len(phases), margins, gaps, groups)
    batch, _, *space = part.sizes
    batch_step, channel_step, *steps = target.strides
    outputs, phase_steps = weight.sizes[1], [step * gap for step, gap in zip(steps, dilation)]
    sizes = (batch, groups, *(each.length for each in phases), outputs, *space)
    strides = (batch_step, channel_step * outputs, *phase_steps, channel_step)
    strides += tuple(step * jump for step, jump in zip(steps, stride))
    start = sum(step * each.first for step, each in zip(phase_steps, phases))
    write(target.view(sizes, strides, start), views.reshape(part, sizes))


def convolve_transposed(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    output_padding: list[int],
    groups: int,
    dilation: list[int],
    of_codes: Callable[..., Tensor] | None = None,
) -> Tensor:
    """A quantized layer gives `of_codes`, to take the place of the primitive."""
    if not of_codes:
        require_same_dtype(_NAME, input=input, weight=weight, bias=bias)
    require_rank(_NAME, "weight", weight, 3, 4, 5)
    require_rank(_NAME, "input", input, weight.ndim)
    if groups < 1 or weight.sizes[0] % groups or input.sizes[1] != weight.sizes[0]:
        raise runtime_error(
            f"{_NAME}: a weight of shape {list(weight.sizes)} in {groups} groups does not fit "
            f"an input of shape {list(input.sizes)}"
        )
    channels, count, kernel = weight.sizes[1] * groups, weight.ndim - 2, weight.sizes[2:]
    require_shape(_NAME, "bias", bias, (channels,))
    steps = per_dimension(_NAME, "stride", stride, count, 1)
    gaps = per_dimension(_NAME, "dilation", dilation, count, 1)
    margins = per_dimension(_NAME, "padding", padding, count, 0)
    extras = per_dimension(_NAME, "output_padding", output_padding, count, 0)
    if any(extra >= max(step, gap) for extra, step, gap in zip(extras, steps, gaps)):
        raise runtime_error(f"{_NAME}: `output_padding` must be less than the stride or dilation")
    space = [
        (size - 1) * step + (taps - 1) * gap + 1 + extra
        for size, step, taps, gap, extra in zip(input.sizes[2:], steps, kernel, gaps, extras)
    ]
    if 0 in (*weight.sizes, *input.sizes[2:]) or any(n < 2 * m for n, m in zip(space, margins)):
        raise runtime_error(f"{_NAME} of shape {list(input.sizes)} leaves no output")
    dtype = INT32 if of_codes else input.dtype
    work, sizes = dtype.computed_as, (input.sizes[0], channels, *space)
    result = full(Form(work, sizes, channels_last_strides(sizes)), 0)
    operands = (input, weight) if of_codes else (cast(input, work), cast(weight, work))
    for phases in itertools.product(*map(_phases, kernel, steps, gaps)):
        _interleave(
            of_codes or contraction.convolution, result, *operands, groups, phases, steps, gaps
        )
    for dim, margin in enumerate(margins, 2):
        result = views.narrow(result, dim, margin, sizes[dim] - 2 * margin)
    if bias:
        result = p.add(result, views.per_channel(cast(bias, work), input.ndim))
    model = weight if is_channels_last(weight.sizes, weight.strides) else input
    return laid_out_like(model, result, dtype)
