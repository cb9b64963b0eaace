"""The parts of a sparse tensor, and its copies, transposes and dense form."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.sparse.entries import (
    Entries,
    as_sparse,
    entries_of,
    equal_pairs,
    filled_rows,
    rows_at,
    with_values,
)
from relight.ops.sparse.routing import REFUSED, Body, rule
from relight.ops.tensors import gradients
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64
from relight.tensor.gradients.requests import refuse_sparse
from relight.tensor.layout import wrap_dim
from relight.tensor.primitive import forbid_tracing
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.reductions import sorting_order
from relight.tensor.sparse import COO, CSC, CSR, Sparse


def _part(name: str, layout: int, position: int, self: Tensor) -> Tensor:
    part = as_sparse(name, self, layout).parts[position]
    # A view, since the program may change the shape of what it is given.
    return part.view(part.sizes, part.strides)


for _name, _place in {
    "_indices": (COO, 0),
    "crow_indices": (CSR, 0),
    "col_indices": (CSR, 1),
    "ccol_indices": (CSC, 0),
    "row_indices": (CSC, 1),
}.items():
    register(
        f"aten::{_name}(Tensor(a) self) -> Tensor(a)", functools.partial(_part, _name, *_place)
    )


@operator("aten::_values(Tensor(a) self) -> Tensor(a)")
def detached_values(self: Tensor) -> Tensor:
    """As in PyTorch, a gradient passes through `values` but not through this."""
    return as_sparse("_values", self, COO).values.detached()


def _require_coalesced(name: str, self: Sparse) -> None:
    if self.layout == COO and not self.is_coalesced:
        raise runtime_error(f"cannot get {name} on an uncoalesced tensor; call `coalesce` first")


@operator("aten::indices(Tensor(a) self) -> Tensor(a)")
def indices(self: Tensor) -> Tensor:
    _require_coalesced("indices", as_sparse("indices", self))
    return _part("indices", COO, 0, self)


@rule("values")
def values(self: Tensor) -> Tensor:
    _require_coalesced("values", sparse := as_sparse("values", self))
    return _part("values", sparse.layout, -1, self)


register("aten::_nnz(Tensor self) -> int", lambda self: as_sparse("_nnz", self).count)
register(
    "aten::is_coalesced(Tensor self) -> bool",
    lambda self: as_sparse("is_coalesced", self, COO).is_coalesced,
)
register(
    "aten::sparse_dim(Tensor self) -> int",
    lambda self: self.sparse_rank if isinstance(self, Sparse) else 0,
)
register(
    "aten::dense_dim(Tensor self) -> int",
    lambda self: (
        self.values.ndim - (1 if self.layout == COO else self.parts[1].ndim)
        if isinstance(self, Sparse)
        else self.ndim
    ),
)


@operator("aten::coalesce(Tensor(a) self) -> Tensor(a)", traits=Trait.SIZES_FROM_DATA)
def coalesce(self: Tensor) -> Tensor:
    sparse = as_sparse("coalesce", self, COO)
    return self if sparse.is_coalesced else entries_of(sparse).coalesced().tensor()


@operator("aten::_coalesced_(Tensor(a!) self, bool coalesced) -> Tensor(a!)")
def declare_coalesced(self: Tensor, coalesced: bool) -> Tensor:
    forbid_tracing("it declares a sparse tensor coalesced")
    sparse = as_sparse("_coalesced_", self, COO)
    # This tells the plans that took it for granted.
    sparse.parts[0].storage.prepare_restride()
    sparse.is_coalesced = coalesced
    return self


@rule(*REFUSED)
def _refused(function: Body, *args: Any) -> NoReturn:
    next(each for each in args if isinstance(each, Sparse)).refuse()


@rule("to_dense")
def _to_dense(function: Body, self: Sparse, dtype: int | None, masked_grad: bool | None) -> Tensor:
    if dtype is not None:
        raise runtime_error("to_dense of a sparse tensor takes no dtype")
    return entries_of(self).dense()


@rule("detach")
def _detach(function: Body, self: Sparse) -> Tensor:
    return self.detached()


@rule("prim::requires_grad", "is_leaf")
def _asked_of_values(function: Body, self: Sparse) -> bool:
    answer: bool = function(self.values)
    return answer


@rule("requires_grad_")
def _set_requires_grad(function: Body, self: Sparse, is_required: bool) -> Tensor:
    """Refused, unless it changes nothing."""
    if is_required != gradients.requires_grad(self.values):
        refuse_sparse(self)
    return self


@rule("to", "type_as", "clone")
def _converted(function: Body, self: Tensor, *rest: Any) -> Tensor:
    if not isinstance(self, Sparse):
        # The sparse tensor gives only its dtype.
        result: Tensor = function(self, *rest)
        return result
    result = function(self.values, *rest)
    return self if result is self.values else with_values(self, result)


@rule("permute")
def _permute(function: Body | None, self: Sparse, dims: Sequence[int]) -> Tensor:
    order, rank = [wrap_dim(dim, self.ndim) for dim in dims], self.sparse_rank
    if sorted(order) != list(range(self.ndim)):
        raise runtime_error(f"{list(dims)} is no order of {self.ndim} dimensions")
    if order == sorted(order):
        return self
    if order[rank:] != list(range(rank, self.ndim)):
        raise unsupported("moving the dense or batch dimensions of a sparse tensor")
    if self.layout == COO:
        entries = entries_of(self).permuted(order[:rank])
        return entries._replace(values=views.copied(entries.values)).tensor()
    if self.parts[0].ndim > 1:
        raise unsupported("moving the dense or batch dimensions of a sparse tensor")
    sizes = tuple(self.sizes[dim] for dim in order)
    parts = [part.view(part.sizes, part.strides) for part in self.parts]
    return Sparse(CSC if self.layout == CSR else CSR, sizes, parts)


@rule("transpose")
def _transpose(function: Body, self: Sparse, first: int, second: int) -> Tensor:
    order = list(range(self.ndim))
    first, second = wrap_dim(first, self.ndim), wrap_dim(second, self.ndim)
    if first == second and self.layout == COO:
        # PyTorch's transpose of a COO tensor is always a copy.
        return with_values(self, views.copied(self.values))
    if order:
        order[first], order[second] = second, first
    return _permute(None, self, order)


@rule("numpy_T")
def _reversed(function: Body, self: Sparse) -> Tensor:
    return _permute(None, self, range(self.ndim)[::-1])


@rule("t")
def _t(function: Body, self: Sparse) -> Tensor:
    if self.ndim > 2:
        raise runtime_error(f"t needs at most 2 dimensions, not {self.ndim}")
    return _transpose(function, self, 0, -1)


@rule("index_select")
def _index_select(function: Body, self: Tensor, dim: int, index: Tensor) -> Tensor:
    entries = entries_of(as_sparse("index_select", self, COO))
    if isinstance(index, Sparse) or index.ndim != 1 or index.dtype is not INT64:
        raise runtime_error("index_select of a sparse tensor needs a dense int64 vector as index")
    dim, rank = wrap_dim(dim, self.ndim), len(entries.coordinates)
    size, sizes = self.sizes[dim], (*self.sizes[:dim], index.numel, *self.sizes[dim + 1 :])
    if dim >= rank:
        values = function(entries.values, dim - rank + 1, index)
        return Entries(sizes, entries.coordinates, values, entries.count < 2).tensor()
    # Selecting from a repeated element checks the bounds, in no more memory than the index has.
    index = p.where(p.less(index, 0), p.add(index, size), index)
    index = p.add(index, function(views.broadcast(filled_rows(1, index), (size,)), 0, index))
    order = sorting_order(entries.coordinates[dim], 0, False, entries.count)
    places, found = equal_pairs(index, rows_at(entries.coordinates[dim], order))
    _, coordinates, values, _ = entries.picked(rows_at(order, found))
    coordinates = [*coordinates[:dim], places, *coordinates[dim + 1 :]]
    return Entries(sizes, coordinates, values, is_coalesced=places.numel < 2).tensor()
