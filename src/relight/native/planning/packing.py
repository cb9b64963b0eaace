"""Packs constant weights into the panels that the product kernel reads."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from math import prod
from typing import NamedTuple

import numpy as np

from relight.native.kernels.driver import ALIGNMENT
from relight.native.sizes import substituted
from relight.native.trace import Constant, Operand
from relight.tensor.core import Array
from relight.tensor.dtypes import DType

_SAMPLED_WEIGHTS = 256


def aligned_zeros(count: int, dtype: DType) -> Array:
    memory = np.zeros(count * dtype.size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count * dtype.size].view(dtype.numpy)


def may_be_whole(weights: Constant) -> bool:
    """Whole-number weights, as a quantized layer has, give exact sums, which must stay so."""
    sample = weights.data[:_SAMPLED_WEIGHTS]
    return np.array_equal(sample, np.rint(sample))


class Weights(NamedTuple):
    """A constant `[*batch, *depth, columns]`, after `transform`, times `scale[*batch, columns]`."""

    source: Operand
    batch_rank: int
    scale: Array | None
    transform: Callable[[Array], Array] | None = None


class Packed(Constant):
    """Laid out as `[*batch, panel, depth, width]`.

    The last of several panels ends at the last column, and a single one is filled up with zeros.
    """

    def __init__(self, weights: Weights, width: int) -> None:
        source, rank, scale, transform = weights
        assert isinstance(source.node, Constant)
        values = source.within(source.node.data)
        values = transform(values) if transform else values
        batch, depth, columns = values.shape[:rank], values.shape[rank:-1], values.shape[-1]
        panels = -(-columns // width)
        self.panel_step = prod(depth) * width
        data = aligned_zeros(prod(batch) * panels * self.panel_step, source.dtype)
        super().__init__(source.dtype, data)
        packed = np.moveaxis(data.reshape(*batch, panels, *depth, width), rank, 0)
        for panel, place in enumerate(packed):
            start = max(min(panel * width, columns - width), 0)
            place, chosen = place[..., :columns], slice(start, start + width)
            place[...] = values[..., chosen]
            if scale is not None:
                place *= np.expand_dims(scale[..., chosen], tuple(range(-1 - len(depth), -1)))
        self.batch_strides = [step // source.dtype.size for step in packed.strides[1 : 1 + rank]]
        # The cache knows the source by its address, which must not be reused meanwhile.
        self._source_data = source.node.data


_CACHE: weakref.WeakValueDictionary[Hashable, Packed] = weakref.WeakValueDictionary()


def pack(weights: Weights, width: int) -> Packed:
    """Plans that need the same panels share them."""
    weights = weights._replace(source=substituted(weights.source, int))
    (node, *region), rank, scale, transform = weights
    assert isinstance(node, Constant)
    factors = None if scale is None else scale.tobytes()
    key = node.data.ctypes.data, node.dtype, *region, rank, factors, transform, width
    packed = _CACHE.get(key)
    if packed is None:
        packed = _CACHE[key] = Packed(weights, width)
    return packed
