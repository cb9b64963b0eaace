"""Packs constant weights into the panels that the product kernel reads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from relight.native.regions.constants import Derived, digest, fact, key_of, shared
from relight.native.regions.trace import Constant, Operand
from relight.native.runtime.making import ALIGNMENT
from relight.tensor.core import Array
from relight.tensor.dtypes import DType
from relight.tensor.layout import Dims, contiguous_strides
from relight.tensor.spilling import slabs

_SAMPLED_WEIGHTS = 256


def aligned_zeros(count: int, dtype: DType) -> Array:
    memory = np.zeros(count * dtype.size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count * dtype.size].view(dtype.numpy)


def may_be_whole(weights: Constant) -> bool:
    """Whole-number weights give exact sums, which must stay so."""

    def find() -> bool:
        sample = weights.data[:_SAMPLED_WEIGHTS]
        return np.array_equal(sample, np.rint(sample))

    return fact((key_of(weights), "whole"), find)


class Transform(NamedTuple):
    """Makes other weights of any columns of those in the trace. The `sizes` are for all of them."""

    function: Callable[[Array], Array]
    dtype: DType
    sizes: Dims


class Weights(NamedTuple):
    """A constant `[*batch, *depth, columns]`, after `transform`, times `scale[*batch, columns]`."""

    source: Operand
    batch_rank: int
    scale: Array | None
    transform: Transform | None = None


class Packed(Derived):
    """Laid out as `[*batch, panel, depth, width]`.

    The last of several panels ends at the last column, and a single one is filled up with zeros.
    """

    def __init__(self, key: bytes, weights: Weights, width: int) -> None:
        source, rank, scale, transform = weights
        *sizes, columns = transform.sizes if transform else source.sizes
        shape = (*sizes[:rank], -(-columns // width), *sizes[rank:], width)
        super().__init__(key, (transform or source).dtype, prod(shape), [source.node])
        *self.batch_strides, self.panel_step = contiguous_strides(shape)[: rank + 1]
        self.width = width
        # Identifies the matrix that it holds unchanged, if any, without keeping that alive.
        is_plain = (rank, len(sizes), transform) == (0, 1, None) and scale is None
        self.matrix = digest(source) if is_plain and columns >= width else None
        self._compute = functools.partial(_panels, weights, self.dtype, shape)


def _panels(weights: Weights, dtype: DType, shape: Dims) -> Array:
    source, rank, scale, transform = weights
    assert isinstance(source.node, Constant)
    values = source.within(source.node.data)
    columns, width, data = values.shape[-1], shape[-1], aligned_zeros(prod(shape), dtype)
    panels = np.moveaxis(data.reshape(shape), rank, 0)
    for panel in (n for slab in slabs(values, len(panels)) for n in range(len(panels))[slab]):
        start = max(min(panel * width, columns - width), 0)
        place, chosen = panels[panel, ..., :columns], slice(start, start + width)
        place[...] = transform.function(values[..., chosen]) if transform else values[..., chosen]
        if scale is not None:
            place *= np.expand_dims(scale[..., chosen], tuple(range(rank - place.ndim, -1)))
    return data


def pack(weights: Weights, width: int) -> Packed:
    """Plans that need the same panels share them."""
    source, rank, scale, transform = weights
    key = digest("packed", source, rank, scale, transform and transform.function.__name__, width)
    return shared(key, lambda: Packed(key, weights, width))
