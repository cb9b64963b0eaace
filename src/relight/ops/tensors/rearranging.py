"""Other names and conveniences for moving, splitting and joining dimensions."""

from __future__ import annotations

import functools
import itertools
from math import comb

import numpy as np

from relight.errors import runtime_error
from relight.ops.pointwise.complex_tensors import conj
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import require_rank, require_same_dtype
from relight.ops.tensors import shapes
from relight.ops.tensors.indexing import index_
from relight.ops.tensors.joining import cat, flip, stack
from relight.ops.tensors.shapes import atleast, existing_dim
from relight.tensor import views
from relight.tensor.array_counter import reserve
from relight.tensor.budget import spend
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64
from relight.tensor.layout import wrap_dims
from relight.tensor.padding import extended
from relight.tensor.primitive import read
from relight.tensor.primitives.movement import literal
from relight.values.footprint import TENSOR_BYTES


def movedim(self: Tensor, source: list[int], destination: list[int]) -> Tensor:
    if len(source) != len(destination):
        raise runtime_error(f"dimensions {source} cannot be moved to {destination}")
    moved = dict(zip(wrap_dims(destination, self.ndim), wrap_dims(source, self.ndim)))
    others = (dim for dim in range(self.ndim) if dim not in moved.values())
    return views.pick(self, [moved[d] if d in moved else next(others) for d in range(self.ndim)])


for _name in ("movedim", "moveaxis"):
    register(
        f"aten::{_name}.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
        movedim,
    )
    register(
        f"aten::{_name}.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
        lambda self, source, destination: movedim(self, [source], [destination]),
    )
register("aten::swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)", shapes.transpose)
register("aten::swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", shapes.transpose)
register(
    "aten::ravel(Tensor(a) self) -> Tensor(a)", lambda self: views.flat(views.contiguous(self))
)


@operator("aten::mT(Tensor(a) self) -> Tensor(a)", "aten::mT.a(Tensor(a) self) -> Tensor(a)")
def transpose_matrices(self: Tensor) -> Tensor:
    if self.ndim == 1:
        raise runtime_error(f"only matrices can be transposed in this way, not {self}")
    return shapes.transpose(self, -2, -1) if self.ndim else self


@operator(
    "aten::adjoint(Tensor(a) self) -> Tensor(a)",
    "aten::mH(Tensor(a) self) -> Tensor(a)",
    "aten::mH.a(Tensor(a) self) -> Tensor(a)",
)
def adjoint(self: Tensor) -> Tensor:
    return conj(transpose_matrices(self))


@operator(
    "aten::matrix_H(Tensor(a) self) -> Tensor(a)", "aten::matrix_H.a(Tensor(a) self) -> Tensor(a)"
)
def matrix_adjoint(self: Tensor) -> Tensor:
    require_rank("H", "self", self, 0, 2)
    return adjoint(self)


for _rank in (1, 2, 3):
    register(
        f"aten::atleast_{_rank}d(Tensor self) -> Tensor",
        functools.partial(atleast, _rank),
        traits=Trait.MAY_ALIAS,
    )
    register(
        f"aten::atleast_{_rank}d.Sequence(Tensor[] tensors) -> Tensor[]",
        lambda tensors, rank=_rank: [atleast(rank, tensor) for tensor in tensors],
    )


@operator(
    "aten::tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
    "aten::tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]",
    "aten::tensor_split.tensor_indices_or_sections(Tensor(a -> *) self, Tensor tensor_indices_or_sections, int dim=0) -> Tensor(a)[]",
)
def tensor_split(self: Tensor, cuts: int | list[int] | Tensor, dim: int) -> list[Tensor]:
    """`cuts` is the number of parts, or the places between them."""
    size = self.sizes[existing_dim(self, dim)]
    if isinstance(cuts, Tensor):
        if cuts.dtype is not INT64 or cuts.ndim > 1:
            raise runtime_error(f"tensor_split needs a 0-d or 1-d int64 tensor, not {cuts}")
        spend(cuts.numel * TENSOR_BYTES)
        return tensor_split(self, read(cuts).tolist(), dim)
    if isinstance(cuts, list):
        return [shapes.slice_(self, dim, *ends, 1) for ends in zip([0, *cuts], [*cuts, size])]
    if cuts <= 0:
        raise runtime_error(f"a tensor cannot be split into {cuts} parts")
    spend(cuts * TENSOR_BYTES)
    length, longer = divmod(size, cuts)
    return shapes.split_with_sizes(self, [length + (part < longer) for part in range(cuts)], dim)


def _split_evenly(name: str, self: Tensor, cuts: int | list[int]) -> list[Tensor]:
    dim, least_rank = {"hsplit": (int(self.ndim > 1), 1), "vsplit": (0, 2), "dsplit": (2, 3)}[name]
    if self.ndim < least_rank:
        raise runtime_error(f"{name} needs at least {least_rank} dimensions, not {self}")
    if isinstance(cuts, int) and cuts > 0 and self.sizes[dim] % cuts:
        raise runtime_error(f"{name}: {self.sizes[dim]} is not divisible into {cuts} equal parts")
    return tensor_split(self, cuts, dim)


for _name in ("hsplit", "vsplit", "dsplit"):
    for _overload, _cuts in {"int": "int sections", "array": "int[] indices"}.items():
        register(
            f"aten::{_name}.{_overload}(Tensor(a -> *) self, {_cuts}) -> Tensor(a)[]",
            functools.partial(_split_evenly, _name),
        )


@operator("aten::hstack(Tensor[] tensors) -> Tensor")
def hstack(tensors: list[Tensor]) -> Tensor:
    return cat([atleast(1, each) for each in tensors], int(bool(tensors) and tensors[0].ndim > 1))


@operator("aten::vstack(Tensor[] tensors) -> Tensor", "aten::row_stack(Tensor[] tensors) -> Tensor")
def vstack(tensors: list[Tensor]) -> Tensor:
    return cat([atleast(2, each) for each in tensors], 0)


@operator("aten::dstack(Tensor[] tensors) -> Tensor")
def dstack(tensors: list[Tensor]) -> Tensor:
    return cat([atleast(3, each) for each in tensors], 2)


@operator("aten::column_stack(Tensor[] tensors) -> Tensor")
def column_stack(tensors: list[Tensor]) -> Tensor:
    return cat([t if t.ndim > 1 else views.reshape(t, (t.numel, 1)) for t in tensors], 1)


@operator("aten::_chunk_cat(Tensor[] tensors, int dim, int num_chunks) -> Tensor")
def chunk_cat(tensors: list[Tensor], dim: int, count: int) -> Tensor:
    """Pads each to `count` equal chunks along `dim`, flattens the chunks, and joins them."""
    if count < 1 or not tensors or not all(tensor.numel for tensor in tensors):
        raise runtime_error("_chunk_cat needs a positive count, and tensors that are not empty")
    if dim < 0 and len({tensor.ndim for tensor in tensors}) == 1:
        dim = existing_dim(tensors[0], dim)
    if not 0 <= dim < min(tensor.ndim for tensor in tensors):
        raise runtime_error(f"_chunk_cat: not every tensor has a dimension {dim}")
    parts = []
    for tensor in tensors:
        require_same_dtype("_chunk_cat", first=tensors[0], another=tensor)
        padded = extended(tensor, dim, 0, -tensor.sizes[dim] % count)
        parts.append(shapes.reshape(padded, [*tensor.sizes[:dim], count, -1]))
    return cat(parts, dim + 1)


register("aten::flipud(Tensor self) -> Tensor", lambda self: flip(self, [existing_dim(self, 0)]))
register("aten::fliplr(Tensor self) -> Tensor", lambda self: flip(self, [1]))


@operator("aten::rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor")
def rot90(self: Tensor, turns: int, dims: list[int]) -> Tensor:
    if len(dims) != 2:
        raise runtime_error(f"rot90 turns in a plane of 2 dimensions, not {dims}")
    first, second = wrap_dims(dims, self.ndim)
    if turns % 4 == 0:
        return views.copied(self)
    flipped = flip(self, {1: [second], 2: dims, 3: [first]}[turns % 4])
    return views.transpose(flipped, first, second) if turns % 2 else flipped


@operator(
    "aten::meshgrid(Tensor[] tensors) -> Tensor[]",
    "aten::meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]",
)
def meshgrid(tensors: list[Tensor], indexing: str = "ij") -> list[Tensor]:
    if not tensors or indexing not in ("ij", "xy"):
        raise runtime_error("meshgrid needs at least one tensor, and indexing 'ij' or 'xy'")
    for tensor in tensors:
        require_rank("meshgrid", "tensors", tensor, 0, 1)
        require_same_dtype("meshgrid", first=tensors[0], another=tensor)
    axes = [views.along(tensor, dim, len(tensors)) for dim, tensor in enumerate(tensors)]
    grids = shapes.broadcast_tensors(axes)
    is_swapped = indexing == "xy" and len(grids) > 1
    return [views.transpose(grid, 0, 1) for grid in grids] if is_swapped else grids


@operator("aten::cartesian_prod(Tensor[] tensors) -> Tensor", traits=Trait.MAY_ALIAS)
def cartesian_prod(tensors: list[Tensor]) -> Tensor:
    for tensor in tensors:
        require_rank("cartesian_prod", "tensors", tensor, 1)
    if len(tensors) == 1:
        return tensors[0]
    return stack([views.flat(grid) for grid in meshgrid(tensors)], 1)


@operator("aten::combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor")
def combinations(self: Tensor, length: int, with_replacement: bool) -> Tensor:
    require_rank("combinations", "self", self, 1)
    if length < 0:
        raise runtime_error(f"a combination cannot have {length} elements")
    if not length:
        return views.copied(views.narrow(self, 0, 0, 0))
    reserve(comb(self.numel + with_replacement * (length - 1), length) + 1, length)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    chosen = np.fromiter(itertools.chain.from_iterable(choose(range(self.numel), length)), np.int64)
    return index_(self, [literal(chosen.reshape(-1, length), INT64)])
