"""Lowers matrix products and convolutions to `Contract` nodes."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

import numpy as np

from relight.native.kernels.abi import CACHE_LINE
from relight.native.regions.constants import magnitudes
from relight.native.regions.operands import broadcast, constant, is_packable, without_repeats
from relight.native.regions.trace import Assemble, Constant, Contract, Depthwise, Layout, Operand
from relight.tensor.budget import current_budget
from relight.tensor.dtypes import INT8, UINT8
from relight.tensor.layout import (
    Dims,
    channels_last_strides,
    contiguous_strides,
    replaced,
    strides_in_order,
)
from relight.tensor.primitive import Form, UntraceableError
from relight.tensor.sizes import hint, is_empty, is_one, is_symbolic, is_zero

if TYPE_CHECKING:
    from relight.native.regions.recording.tracer import Tracer

# With fewer channels, vectors along them would be mostly empty.
_FEW_CHANNELS = 4
# From here on, the channels of a planar image lie too far apart to stay in cache.
_MANY_POSITIONS = 100
# A right operand that this many rows pass over is worth a copy, unless its own rows lie close.
_MANY_ROWS, _CLOSE_LINES = 64, 4


def _with_consecutive_columns(tracer: Tracer, operand: Operand) -> Operand:
    if is_one(operand.sizes[-1]):
        return operand.viewed(operand.sizes, (*operand.strides[:-1], 1))
    if is_one(operand.strides[-1]):
        return operand
    return broadcast(tracer.copy(without_repeats(operand, whole=1), None), operand.sizes)


def _spread_over_cache(tracer: Tracer, matrices: Operand) -> Operand:
    """With rows an odd number of cache lines apart, or all would compete for a few sets of it."""
    depth, columns = matrices.sizes[-2:]
    line = CACHE_LINE // matrices.dtype.size
    is_close = is_one(matrices.strides[-1]) and hint(matrices.strides[-2]) <= _CLOSE_LINES * line
    if is_close or hint(depth) < _MANY_ROWS // 2 or hint(columns) < line:
        return matrices
    width = columns
    if hint(columns) > _CLOSE_LINES * line:
        width = ((columns + line - 1) // (2 * line) * 2 + 1) * line
    source = without_repeats(matrices, whole=2)
    sizes = (*source.sizes[:-1], width)
    strides = contiguous_strides(sizes)
    copy = tracer.add(Assemble(sizes, strides, [(Layout(0, source.sizes, strides), source)]))
    return broadcast(copy.viewed(source.sizes, strides), matrices.sizes)


def _contract(
    tracer: Tracer,
    kind: type[Contract],
    name: str,
    strides: Dims | None,
    *operands: Operand,
) -> Operand:
    left, right, bias = operands
    # Constant weights are packed later, in whatever order suits the left operand.
    if not is_packable(right, len(bias.sizes) - 1):
        right = _with_consecutive_columns(tracer, right)
    return tracer.add(kind(name, strides, left, right, _with_consecutive_columns(tracer, bias)))


def _has_kernel(left: Operand, right: Operand) -> bool:
    are_codes = (left.dtype, right.dtype) == (UINT8, INT8)
    return left.dtype.is_floating or (are_codes and is_packable(right, 0))


def matmul(
    tracer: Tracer, form: Form, left: Operand, right: Operand, bias: Operand | None
) -> Operand | None:
    if not _has_kernel(left, right):
        return None
    *batch, rows, columns = form.sizes
    depth = left.sizes[-1]
    bias = broadcast(
        bias or constant(np.zeros(1 if is_symbolic(columns) else columns), form.dtype), form.sizes
    )
    if is_empty((depth, *form.sizes)):
        return bias
    if not isinstance(right.node, Constant) and hint(rows) >= _MANY_ROWS:
        right = _spread_over_cache(tracer, right)
    right = broadcast(right, (*batch, depth, columns))
    right = right.viewed(
        (*batch, rows, depth, columns), (*right.strides[:-2], 0, *right.strides[-2:])
    )
    if left.dtype is UINT8:
        left = _with_consecutive_columns(tracer, left)
    left = broadcast(left, (*batch, rows, depth))
    return _contract(tracer, Contract, "matmul", None, left, right, bias)


def convolution(
    tracer: Tracer,
    form: Form,
    input: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    groups: int,
    fill: int = 0,
) -> Operand | None:
    """A product of the input's windows and the filters. The result is channels-last."""
    if not _has_kernel(input, weight) or (fill and 0 in input.sizes[1:]):
        return None
    batch, outputs, *positions = form.sizes
    bias = bias or broadcast(
        constant(np.zeros(1 if is_symbolic(outputs) else outputs), form.dtype), (outputs,)
    )
    if is_empty(input.sizes[:1]) or 0 in input.sizes[1:]:
        return broadcast(
            bias.viewed((outputs, *[1] * len(positions)), bias.strides * (len(positions) + 1)),
            form.sizes,
        )
    # Nothing can stop one step, so its windows answer to a limit on memory as NumPy's copy does.
    if (budget := current_budget()) and budget.memory:
        if batch * prod(positions) * prod(weight.sizes[1:]) > budget.memory:
            raise UntraceableError("a convolution's windows are past the limit on memory")
    margins = []
    for dim, (count, step, margin, gap) in enumerate(zip(positions, stride, padding, dilation), 2):
        before, size = margin, input.sizes[dim]
        if not fill:
            weight, before = _drop_idle_taps(weight, dim, size, count, step, margin, gap)
        reach = (count - 1) * step + (weight.sizes[dim] - 1) * gap + 1
        # How much of the far margin is read goes by a remainder, which is not worth a guard.
        overhang = reach - before - input.sizes[dim]
        margins.append((before, margin if is_symbolic(overhang) else max(overhang, 0)))
    channels, filters = weight.sizes[1], outputs // groups
    is_depthwise = is_one(channels) and is_one(filters) and groups > _FEW_CHANNELS
    padded = _padded(tracer, input, margins, fill)
    is_large = hint(channels) > _FEW_CHANNELS and hint(prod(positions)) >= _MANY_POSITIONS
    if (is_depthwise or is_large or input.dtype is UINT8) and not is_one(padded.strides[1]):
        padded = tracer.copy(padded, channels_last_strides(padded.sizes))
    outer, depth = (batch, groups, *positions), (*weight.sizes[2:], channels)
    batch_step, channel_step, *space = padded.strides
    windows = padded.viewed(
        (*outer, *depth),
        (
            *(batch_step, channel_step * channels),
            *(step * jump for step, jump in zip(space, stride)),
            *(step * gap for step, gap in zip(space, dilation)),
            channel_step,
        ),
    )
    still = (0,) * len(positions)
    filter_step, input_step, *taps = weight.strides
    weight = weight.viewed(
        (*outer, *depth, filters),
        (0, filter_step * filters, *still, *taps, input_step, filter_step),
    )
    bias = bias.viewed((*outer, filters), (0, bias.strides[0] * filters, *still, bias.strides[0]))
    if is_depthwise:
        operands = _groups_last(windows, 1), _groups_last(weight, 2), _groups_last(bias, 1)
        result = _contract(tracer, Depthwise, "depthwise convolution", None, *operands)
    else:
        strides = strides_in_order(bias.sizes, (0, *range(2, len(outer)), 1, len(outer)))
        result = _contract(tracer, Contract, "convolution", strides, windows, weight, bias)
    return result.viewed(form.sizes, channels_last_strides(form.sizes))


def _groups_last(operand: Operand, dropped: int) -> Operand:
    """The groups take the place of the last `dropped` dimensions, which have size 1."""
    dims = [0, *range(2, len(operand.sizes) - dropped), 1]
    return operand.viewed([operand.sizes[d] for d in dims], [operand.strides[d] for d in dims])


def _drop_idle_taps(
    weight: Operand, dim: int, size: int, count: int, step: int, margin: int, gap: int
) -> tuple[Operand, int]:
    """Leaves out the taps that only ever meet padding, as most do on a very short input.

    Also gives the padding that is still needed in front.
    """
    if is_symbolic(size, count, margin, weight.sizes[dim]):
        return weight, margin
    first = min(max(-((margin - (count - 1) * step) // -gap), 0), margin // gap)
    last = min((size - 1 + margin) // gap, weight.sizes[dim] - 1)
    node, has_idle_taps = weight.node, 0 < last - first + 1 < weight.sizes[dim]
    # Zero times an infinite weight is NaN, which has to survive.
    if not (has_idle_taps and isinstance(node, Constant) and magnitudes(node)[1] < np.inf):
        return weight, margin
    sizes = replaced(weight.sizes, dim, last - first + 1)
    return weight.viewed(sizes, weight.strides, first * weight.strides[dim]), margin - first * gap


def _padded(tracer: Tracer, input: Operand, margins: list[tuple[int, int]], fill: int) -> Operand:
    """Channels-last, so that the taps and channels of a window are one run, unless they are few."""
    if all(is_zero(width) for pair in margins for width in pair):
        return input
    sizes = (*input.sizes[:2], *(size + sum(pair) for size, pair in zip(input.sizes[2:], margins)))
    has_few = hint(sizes[1]) <= _FEW_CHANNELS and input.dtype is not UINT8
    is_planar = has_few and not is_one(input.strides[1])
    strides = contiguous_strides(sizes) if is_planar else channels_last_strides(sizes)
    filler = constant(fill, input.dtype)
    pieces, inside = [], 0
    for dim, (before, after) in enumerate(margins, 2):
        inside += before * strides[dim]
        for start, width in ((0, before), (sizes[dim] - after, after)):
            border = replaced(sizes, dim, width)
            if not is_zero(width):
                pieces.append(
                    (Layout(start * strides[dim], border, strides), broadcast(filler, border))
                )
    return tracer.add(
        Assemble(sizes, strides, [*pieces, (Layout(inside, input.sizes, strides), input)])
    )
