"""Operators that copy tensors into a new arrangement: joins, flips and repeats."""

from __future__ import annotations

import functools

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.tensors.shapes import existing_dim
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import promote
from relight.tensor.layout import (
    channels_last_strides,
    has_negative,
    is_channels_last,
    replaced,
    without,
    wrap_dim,
    wrap_dims,
)
from relight.tensor.primitive import Form
from relight.tensor.primitives.movement import concatenate, convert, full
from relight.tensor.primitives.pointwise import result_layout
from relight.tensor.promotion import cast, duplicate
from relight.tensor.sizes import is_empty, least, most


@operator(
    "aten::cat(Tensor[] tensors, int dim=0) -> Tensor",
    "aten::concat(Tensor[] tensors, int dim=0) -> Tensor",
    "aten::concatenate(Tensor[] tensors, int dim=0) -> Tensor",
)
def cat(tensors: list[Tensor], dim: int) -> Tensor:
    if not tensors or not all(tensor.sizes for tensor in tensors):
        raise runtime_error("cat needs at least one tensor, and none that is 0-d")
    dtype = functools.reduce(promote, [tensor.dtype for tensor in tensors])
    # A tensor of shape [0] joins with any shape: old code starts an accumulation from one.
    are_vectors = dim in (0, -1) and all(len(tensor.sizes) == 1 for tensor in tensors)
    kept = (each for each in tensors if are_vectors or each.ndim > 1 or each.sizes[0])
    if not (parts := [cast(tensor, dtype) for tensor in kept]):
        return full(Form(dtype, (0,)), 0)
    first = parts[0]
    rank = len(first.sizes)
    dim = wrap_dim(dim, rank)
    others = without(first.sizes, dim)
    for part in parts[1:]:
        if len(part.sizes) != rank or without(part.sizes, dim) != others:
            raise runtime_error(
                f"cat: shapes {list(first.sizes)} and {list(part.sizes)} must match "
                f"except in dimension {dim}"
            )
    return _join(parts, dim)


def _join(parts: list[Tensor], dim: int) -> Tensor:
    if parts[0].ndim < 4 or not all(is_channels_last(part.sizes, part.strides) for part in parts):
        return concatenate(parts, dim, None)
    sizes = replaced(parts[0].sizes, dim, sum(part.sizes[dim] for part in parts))
    return concatenate(parts, dim, channels_last_strides(sizes))


@operator(
    "aten::stack(Tensor[] tensors, int dim=0) -> Tensor",
    "aten::_stack(Tensor[] tensors, int dim=0) -> Tensor",
)
def stack(tensors: list[Tensor], dim: int) -> Tensor:
    if not tensors or any(each.sizes != tensors[0].sizes for each in tensors):
        shapes = dict.fromkeys(tensor.sizes for tensor in tensors)
        raise runtime_error(f"stack needs tensors of one shape, not {[list(s) for s in shapes]}")
    dim = wrap_dim(dim, tensors[0].ndim + 1)
    return cat([views.unsqueeze(tensor, dim) for tensor in tensors], dim)


@operator("aten::flip(Tensor self, int[] dims) -> Tensor")
def flip(self: Tensor, dims: list[int]) -> Tensor:
    flipped = functools.reduce(views.reverse, wrap_dims(dims, self.ndim)[: self.ndim], self)
    return convert(flipped, self.dtype, result_layout([self])[1])


@operator("aten::roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor")
def roll(self: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    if not shifts or len(shifts) != (len(dims) or 1):
        raise runtime_error(f"roll needs one shift for each dimension, not {shifts} for {dims}")
    if is_empty(self.sizes):
        return duplicate(self, self.dtype)
    if not dims:
        return views.reshape(roll(views.flat(self), shifts, [0]), self.sizes)
    for shift, dim in zip(shifts, dims):
        dim = existing_dim(self, dim)
        moved = least(shift % most(self.sizes[dim], 1), self.sizes[dim])
        kept = self.sizes[dim] - moved
        self = _join([views.narrow(self, dim, kept, moved), views.narrow(self, dim, 0, kept)], dim)
    return self


@operator("aten::repeat(Tensor self, SymInt[] repeats) -> Tensor")
def repeat(self: Tensor, repeats: list[int]) -> Tensor:
    if len(repeats) < self.ndim or has_negative(repeats):
        raise runtime_error(f"shape {list(self.sizes)} cannot be repeated {repeats} times")
    self = views.broadcast(self, (1,) * (len(repeats) - self.ndim) + self.sizes)
    sizes = tuple(n for pair in zip(repeats, self.sizes) for n in pair)
    strides = tuple(n for stride in self.strides for n in (0, stride))
    copies = convert(self.view(sizes, strides), self.dtype, None)
    return views.reshape(copies, tuple(count * size for count, size in zip(repeats, self.sizes)))


register(
    "aten::tile(Tensor self, SymInt[] dims) -> Tensor",
    lambda self, dims: repeat(self, [1] * (self.ndim - len(dims)) + dims),
)
