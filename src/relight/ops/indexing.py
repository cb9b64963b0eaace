"""Operators that read and write elements by index."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from relight.errors import index_error, runtime_error, unsupported
from relight.ops.shapes import atleast, broadcast_tensors, reshape
from relight.ops.support import require_rank, require_same_dtype
from relight.ops.table import operator, register, writing_to_self
from relight.tensor import pointwise as p
from relight.tensor import views
from relight.tensor.core import Tensor, adopt
from relight.tensor.dtypes import BOOL, INT32, INT64, UINT8
from relight.tensor.gradients import formulas
from relight.tensor.gradients.overrides import derivative
from relight.tensor.layout import Dims, inverse_order, replaced, wrap_dim
from relight.tensor.movement import convert, full, gather, positions, scatter
from relight.tensor.primitive import Form, forbid_tracing
from relight.tensor.promotion import cast
from relight.tensor.tally import counted, reserve


def as_index(operation: str, index: Tensor) -> Tensor:
    if index.dtype not in (INT64, INT32) and index.numel:
        raise index_error(f"{operation} needs int64 or int32 indices, not {index.dtype}")
    return cast(index, INT64)


def for_each_line(index: Tensor, dim: int, like: Tensor) -> Tensor:
    """The indices as a vector along `dim`, the same for every line of `like`."""
    vector = views.along(index, dim, like.ndim)
    return views.broadcast(vector, replaced(like.sizes, dim, index.numel))


@operator("aten::index_select(Tensor self, int dim, Tensor index) -> Tensor")
def index_select(self: Tensor, dim: int, index: Tensor) -> Tensor:
    require_rank("index_select", "index", index, 0, 1)
    dim, source = wrap_dim(dim, self.ndim), atleast(1, self)
    result = gather(source, dim, for_each_line(as_index("index_select", index), dim, source))
    return result if self.ndim else reshape(result, [])


@operator(
    "aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False) -> Tensor"
)
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    by_frequency: bool = False,
    sparse: bool = False,
) -> Tensor:
    require_rank("embedding", "weight", weight, 2)
    places = for_each_line(as_index("embedding", indices), 0, weight)
    rows = _rows(weight, places, padding_idx, by_frequency, sparse)
    return views.reshape(rows, (*indices.sizes, weight.sizes[1]))


@derivative(formulas.embedding)
def _rows(weight: Tensor, places: Tensor, *gradient_options: object) -> Tensor:
    return gather(weight, 0, places)


def corner(operation: str, tensor: Tensor, index: Tensor, free_dim: int | None) -> Tensor:
    """The part of `tensor` that `index` covers in every dimension but `free_dim`."""
    sizes = tuple(
        n if d == free_dim else i for d, (n, i) in enumerate(zip(tensor.sizes, index.sizes))
    )
    if index.ndim != tensor.ndim or any(size > limit for size, limit in zip(sizes, tensor.sizes)):
        raise runtime_error(
            f"{operation}: an index of shape {list(index.sizes)} does not fit shape {list(tensor.sizes)}"
        )
    return tensor.view(sizes, tensor.strides)


@operator("aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor")
def gather_(self: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    dim, places = wrap_dim(dim, self.ndim), atleast(1, as_index("gather", index))
    if not index.numel:
        return full(Form(self.dtype, index.sizes), 0)
    return views.reshape(
        gather(corner("gather", atleast(1, self), places, dim), dim, places), index.sizes
    )


@operator("aten::nonzero(Tensor self) -> Tensor", "aten::argwhere(Tensor self) -> Tensor")
def nonzero(self: Tensor) -> Tensor:
    forbid_tracing("the size of a result depends on a mask")
    # Column by column in memory, as in PyTorch.
    array = self.array
    reserve(int(np.count_nonzero(array)), self.ndim)
    columns = array.nonzero() if self.sizes else np.argwhere(array).T
    return views.transpose(counted(adopt(columns, INT64)), 0, 1)


def checked_positions(index: Tensor, size: int) -> Tensor:
    """Counts negative indices from the end. Looking them up in 0..size-1 checks their range."""
    wrapped = p.where(p.less(index, 0), p.add(index, size), index)
    return views.reshape(
        gather(positions(size), 0, views.reshape(wrapped, (index.numel,))), index.sizes
    )


class _Selection:
    """Advanced indices, as row numbers into `self` with its indexed dimensions merged in front."""

    def __init__(self, tensor: Tensor, indices: list[Tensor | None]) -> None:
        by_dim = self._integer_indices(tensor, indices)
        dims = list(by_dim)
        others = [dim for dim in range(tensor.ndim) if dim not in by_dim]
        self.order = [*dims, *others]
        self.row_sizes = tuple(tensor.sizes[dim] for dim in others)
        self.table_sizes = (prod(tensor.sizes[dim] for dim in dims), *self.row_sizes)
        # Adjacent indices stand where their dimensions stood, and separated ones go first.
        self.position = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
        checked = [checked_positions(by_dim[dim], tensor.sizes[dim]) for dim in dims]
        self.rows, *rest = broadcast_tensors(checked)
        for dim, index in zip(dims[1:], rest):
            self.rows = p.add(p.multiply(self.rows, tensor.sizes[dim]), index)

    @staticmethod
    def _integer_indices(tensor: Tensor, indices: list[Tensor | None]) -> dict[int, Tensor]:
        spread: list[Tensor | None] = []
        for index in indices:
            if index is None or index.dtype not in (BOOL, UINT8):
                spread.append(index and as_index("indexing", index))
                continue
            if not index.ndim:
                raise unsupported("indexing with a 0-d mask")
            if index.sizes != tensor.sizes[len(spread) : len(spread) + index.ndim]:
                raise index_error(
                    f"a mask of shape {list(index.sizes)} does not fit shape {list(tensor.sizes)}"
                )
            found = nonzero(index)
            spread += [views.select(found, 1, dim) for dim in range(index.ndim)]
        if len(spread) > tensor.ndim or not any(spread):
            raise index_error(f"{len(spread)} indices do not fit shape {list(tensor.sizes)}")
        return {dim: index for dim, index in enumerate(spread) if index is not None}

    def table(self, tensor: Tensor) -> Tensor:
        return views.reshape(views.pick(tensor, self.order), self.table_sizes)

    @property
    def result_order(self) -> list[int]:
        """The permutation from `[*rows, *row]` to the result's dimensions."""
        count, rank = self.rows.ndim, self.rows.ndim + len(self.row_sizes)
        return [
            *range(count, count + self.position),
            *range(count),
            *range(count + self.position, rank),
        ]

    @property
    def selected_sizes(self) -> Dims:
        return (*self.rows.sizes, *self.row_sizes)


@operator(
    "aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
    "aten::index.Tensor_hacked_twin(Tensor self, Tensor[] indices) -> Tensor",
    "aten::_unsafe_index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
    "aten::_unsafe_index.Tensor_hacked_twin(Tensor self, Tensor[] indices) -> Tensor",
)
def index_(self: Tensor, indices: list[Tensor | None]) -> Tensor:
    selection = _Selection(self, indices)
    table = selection.table(self)
    rows = views.reshape(
        gather(table, 0, for_each_line(selection.rows, 0, table)), selection.selected_sizes
    )
    return views.contiguous(views.pick(rows, selection.result_order))


def _lone_mask(self: Tensor, indices: list[Tensor | None]) -> Tensor | None:
    """If the only index is a bool mask that fits, that mask, shaped to broadcast over `self`."""
    given = [(dim, index) for dim, index in enumerate(indices) if index]
    if len(given) != 1:
        return None
    dim, mask = given[0]
    if mask.dtype is not BOOL or len(indices) - 1 + mask.ndim > self.ndim:
        return None
    end = dim + mask.ndim
    if mask.sizes != self.sizes[dim:end]:
        return None
    return views.reshape(mask, mask.sizes + (1,) * (self.ndim - end))


def _put(self: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    """The new values of `self`, in any layout."""
    if values.numel == 1 and not accumulate and (mask := _lone_mask(self, indices)):
        # `x[mask] = value` needs no count of the mask, so it can stay in a plan.
        return p.where(mask, cast(views.pick(values, ()), self.dtype), self)
    require_same_dtype("index_put", self=self, values=values)
    selection = _Selection(self, indices)
    order, table = selection.result_order, selection.table(self)
    while values.ndim > len(order) and values.sizes[0] == 1:
        values = views.select(values, 0, 0)
    spread = views.broadcast(values, tuple(selection.selected_sizes[dim] for dim in order))
    places = for_each_line(selection.rows, 0, table)
    updated = scatter(
        table,
        0,
        places,
        views.reshape(views.pick(spread, inverse_order(order)), places.sizes),
        accumulate,
    )
    reordered = views.reshape(updated, tuple(self.sizes[dim] for dim in selection.order))
    return views.pick(reordered, inverse_order(selection.order))


index_put_ = writing_to_self(_put)


def index_put(self: Tensor, *args: Any) -> Tensor:
    return convert(_put(self, *args), self.dtype, p.result_layout([self])[1])


for _overload, _indices in {".hacked_twin": "Tensor[] indices", "": "Tensor?[] indices"}.items():
    _arguments = f"{_indices}, Tensor values, bool accumulate=False"
    for _name in ("index_put", "_unsafe_index_put"):
        register(f"aten::{_name}{_overload}(Tensor self, {_arguments}) -> Tensor", index_put)
    _written = f"{_overload}(Tensor(a!) self, {_arguments}"
    register(f"aten::index_put_{_written}) -> Tensor(a!)", index_put_)
    register(
        f"aten::_index_put_impl_{_written}, bool unsafe=False) -> Tensor(a!)",
        lambda *args: index_put_(*args[:-1]),
    )
