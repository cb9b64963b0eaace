"""Packs constant weights into the panels that the matrix product kernel reads."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from math import prod

import numpy as np

from relight.native.kernels.driver import ALIGNMENT
from relight.native.trace import Constant, Operand
from relight.tensor.core import Array
from relight.tensor.dtypes import DType


def aligned_zeros(count: int, dtype: DType) -> Array:
    memory = np.zeros(count * dtype.size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count * dtype.size].view(dtype.numpy)


class Packed(Constant):
    """Laid out as `[*batch, panel, depth, width]`, with zeros past the last column."""

    def __init__(self, source: Constant, weights: Array, batch_rank: int, width: int) -> None:
        batch, columns = weights.shape[:batch_rank], weights.shape[-1]
        depth, panels = prod(weights.shape[batch_rank:-1]), -(-columns // width)
        super().__init__(
            source.dtype, aligned_zeros(prod(batch) * panels * depth * width, source.dtype)
        )
        packed = self.data.reshape(*batch, panels, depth, width)
        weights = weights.reshape(*batch, depth, columns)
        for panel in range(panels):
            part = weights[..., panel * width : (panel + 1) * width]
            packed[..., panel, :, : part.shape[-1]] = part
        self.batch_strides = [step // source.dtype.size for step in packed.strides[:batch_rank]]
        # The cache knows the source by its address, which must not be reused meanwhile.
        self._source_data = source.data


_CACHE: weakref.WeakValueDictionary[Hashable, Packed] = weakref.WeakValueDictionary()


def pack(weights: Operand, batch_rank: int, width: int) -> Packed:
    """Packs `[*batch, *depth, columns]`. Plans that need the same panels share them."""
    source = weights.node
    assert isinstance(source, Constant)
    key = source.data.ctypes.data, source.dtype, weights.region, batch_rank, width
    packed = _CACHE.get(key)
    if packed is None:
        packed = _CACHE[key] = Packed(source, weights.within(source.data), batch_rank, width)
    return packed
