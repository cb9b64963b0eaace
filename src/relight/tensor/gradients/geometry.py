"""Adds up the gradients of views, which may overlap, into that of the tensor that they show."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from relight.errors import unsupported
from relight.tensor import parts, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.tensor.layout import (
    Dims,
    coalesce,
    extent,
    inverse_order,
    is_contiguous,
    replaced,
    without,
)
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import convert, full, write
from relight.tensor.primitives.reductions import total
from relight.tensor.sizes import hint, is_empty, is_one, is_symbolic, is_zero, least, most, same


class TensorGeometry(NamedTuple):
    """Where a tensor's elements lie in its storage."""

    offset: int
    sizes: Dims
    strides: Dims

    def outermost_first(self) -> list[int]:
        return sorted(range(len(self.sizes)), key=[-abs(hint(s)) for s in self.strides].__getitem__)

    def is_contiguous(self) -> bool:
        return is_contiguous(self.sizes, self.strides)

    def overlapping_dim(self) -> int | None:
        """The shortest of the dimensions whose steps may land on the same place, if any do."""
        if self.is_contiguous():
            return None
        reach, inner = 0, []
        for dim in reversed(self.outermost_first()):
            if is_symbolic(self.sizes[dim]) or self.sizes[dim] > 1:
                inner.append(dim)
                if abs(self.strides[dim]) <= reach and 0 not in self.sizes:
                    return min(inner, key=lambda dim: hint(self.sizes[dim]))
                reach += (self.sizes[dim] - 1) * abs(self.strides[dim])
        return None

    def overlaps_itself(self) -> bool:
        """The exact test: dimensions whose strides interleave may still share no element."""
        if self.overlapping_dim() is None:
            return False
        steps = [np.arange(size) * stride for size, stride in zip(self.sizes, self.strides)]
        places = functools.reduce(np.add.outer, steps)
        return bool(np.unique(places).size < places.size)

    def has_places_of(self, other: TensorGeometry) -> bool:
        """Whether both walk the same places when each goes in the order of memory."""
        return same((self.offset, self._runs()), (other.offset, other._runs()))

    def _runs(self) -> object:
        order = self.outermost_first()
        sizes, (strides,) = coalesce(
            [self.sizes[d] for d in order], [[self.strides[d] for d in order]]
        )
        return tuple(sizes), tuple(strides)


def geometry_of(tensor: Tensor) -> TensorGeometry:
    """A complex tensor counts as pairs of real numbers, and so does its gradient."""
    if tensor.dtype.is_complex:
        strides = (*(2 * stride for stride in tensor.strides), 1)
        return TensorGeometry(2 * tensor.offset, (*tensor.sizes, 2), strides)
    return TensorGeometry(tensor.offset, tensor.sizes, tensor.strides)


def as_real(gradient: Tensor) -> Tensor:
    return parts.as_pairs(gradient) if gradient.dtype.is_complex else gradient


def as_complex(pairs: Tensor) -> Tensor:
    return parts.from_pairs(convert(pairs, pairs.dtype, None))


# A gradient, and the places whose gradient it is.
Piece = tuple[TensorGeometry, Tensor]


def assemble(pieces: Mapping[TensorGeometry, Tensor], whole: TensorGeometry) -> Tensor:
    """The sum of `pieces`, in the shape of `whole`. If that overlaps itself, they must equal it."""
    geometry, gradient = next(iter(pieces.items()))
    if len(pieces) == 1:
        if same(geometry, whole):
            return gradient
        is_all = same((geometry.offset, gradient.numel), (whole.offset, prod(whole.sizes)))
        if (
            is_all
            and not is_empty(whole.sizes)
            and geometry.is_contiguous()
            and whole.is_contiguous()
        ):
            return views.reshape(gradient, whole.sizes)
    dtype, by_geometry = gradient.dtype, dict(pieces)
    result = by_geometry.pop(whole, None)
    partial: list[Piece] = []
    for piece in by_geometry.items():
        if is_empty(piece[1].sizes):
            continue
        geometry, gradient = _without_repeats(*piece)
        if geometry.has_places_of(whole):
            result = _plus(result, _rearranged(gradient, geometry, whole))
        else:
            partial += _disjoint(geometry, gradient)
    if partial:
        buffer = _zeros_at(whole, dtype)
        for position, (geometry, gradient) in enumerate(partial):
            target = part(buffer, whole, geometry)
            write(target, p.add(target, gradient) if position else gradient)
        result = _plus(result, buffer)
    return result or full(Form(dtype, whole.sizes), 0.0)


def _zeros_at(whole: TensorGeometry, dtype: DType) -> Tensor:
    memory = full(Form(dtype, (extent(whole.sizes, whole.strides),)), 0.0)
    return memory.view(whole.sizes, whole.strides)


def laid_out(gradient: Tensor, whole: TensorGeometry) -> Tensor:
    """A copy with the strides of `whole`, gaps and all."""
    buffer = _zeros_at(whole, gradient.dtype)
    write(buffer, gradient)
    return buffer


def part(buffer: Tensor, whole: TensorGeometry, geometry: TensorGeometry) -> Tensor:
    """The view that `geometry` describes, of a `buffer` that was made for `whole`."""
    shift = geometry.offset - whole.offset
    excess = most(-shift, shift + extent(geometry.sizes, geometry.strides) - extent(*whole[1:]))
    if least(excess, *geometry.sizes) > 0:
        raise unsupported("a gradient through a view that reaches outside its tensor")
    return buffer.view(geometry.sizes, geometry.strides, shift)


def _plus(first: Tensor | None, second: Tensor) -> Tensor:
    return second if first is None else p.add(first, second)


def _without_repeats(geometry: TensorGeometry, gradient: Tensor) -> Piece:
    """Sums over the expanded dimensions, and turns the reversed ones forwards."""
    offset, sizes, strides = geometry
    repeated = tuple(
        dim for dim, size in enumerate(sizes) if is_zero(strides[dim]) and not is_one(size)
    )
    if repeated:
        gradient = total(gradient, repeated)
    for dim, stride in enumerate(strides):
        if hint(stride) < 0:
            offset += stride * (sizes[dim] - 1)
            strides, gradient = replaced(strides, dim, -stride), views.reverse(gradient, dim)
    return TensorGeometry(offset, gradient.sizes, strides), gradient


def _rearranged(gradient: Tensor, geometry: TensorGeometry, whole: TensorGeometry) -> Tensor:
    order = whole.outermost_first()
    in_order = views.pick(gradient, geometry.outermost_first())
    reshaped = views.reshape(in_order, tuple(whole.sizes[dim] for dim in order))
    return views.pick(reshaped, inverse_order(order))


def _disjoint(geometry: TensorGeometry, gradient: Tensor) -> list[Piece]:
    """Slices in each of which no place comes twice, so that it can be added at one go."""
    dim = geometry.overlapping_dim()
    if dim is None:
        return [(geometry, gradient)]
    offset, sizes, strides = geometry
    return [
        piece
        for index in range(sizes[dim])
        for piece in _disjoint(
            TensorGeometry(
                offset + index * strides[dim], without(sizes, dim), without(strides, dim)
            ),
            views.select(gradient, dim, index),
        )
    ]
