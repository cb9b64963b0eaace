"""Arithmetic on the places that a view covers, in one trip of a loop and in all."""

from __future__ import annotations

import numpy as np

from relight.native.regions.recording.tracer import Tracer
from relight.native.regions.repetition import flat
from relight.native.regions.trace import Assemble, Layout, Map, Operand
from relight.tensor.core import Array
from relight.tensor.layout import Dims, extent, is_dense, same_places


def bounds(layout: Layout) -> tuple[int, int]:
    """The lowest place, and the one after the highest."""
    low = layout.offset + sum((n - 1) * s for n, s in zip(layout.sizes, layout.strides) if s < 0)
    return low, low + extent(layout.sizes, layout.strides)


def swept(layout: Layout, count: int, step: int) -> Layout:
    """With a leading dimension for the trips."""
    return Layout(layout.offset, (count, *layout.sizes), (step, *layout.strides))


def covered(layout: Layout) -> Layout:
    """The same places, with positive strides only."""
    kept = [(size, abs(stride)) for size, stride in zip(layout.sizes, layout.strides) if stride]
    return Layout(bounds(layout)[0], tuple(n for n, _ in kept), tuple(s for _, s in kept))


def places(layout: Layout) -> Array:
    """The offset of each element."""
    result = np.full(layout.sizes, layout.offset, np.int64)
    for line, stride in zip(np.indices(layout.sizes, sparse=True), layout.strides):
        result += line * int(stride)
    return result


def overlap(first: Layout, second: Layout) -> bool:
    (low, high), (other_low, other_high) = bounds(first), bounds(second)
    if high <= other_low or other_high <= low:
        return False
    return bool(np.isin(places(first), places(second)).any())


def copied_as(tracer: Tracer, values: Operand, strides: Dims) -> Operand:
    """A new buffer that holds `values` at these strides, which may leave gaps."""
    if is_dense(values.sizes, strides):
        return flat(tracer.append(Map(None, values.dtype, strides, [values])).node)
    sizes = tuple(size if stride else 1 for size, stride in zip(values.sizes, strides))
    piece = Layout(0, sizes, strides), values.viewed(sizes, values.strides)
    return tracer.append(Assemble((extent(sizes, strides),), (1,), [piece]))


def laid_out(tracer: Tracer, values: Operand, strides: Dims) -> Operand:
    """A run of some buffer that holds `values` at these strides."""
    if same_places(values.sizes, values.strides, strides):
        return flat(values.node, values.offset, extent(values.sizes, strides))
    return copied_as(tracer, values, strides)
