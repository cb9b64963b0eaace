"""Operators that read and write elements by index."""

from __future__ import annotations

import functools
from math import prod
from typing import Any, NamedTuple

from relight.errors import index_error, runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.registry.updating import updating_self
from relight.ops.support import require_rank, require_same_dtype
from relight.ops.tensors.shapes import atleast, broadcast_tensors, reshape
from relight.tensor import views
from relight.tensor.core import Tensor, current_tape
from relight.tensor.dtypes import BOOL, INT32, INT64, UINT8
from relight.tensor.gradient_overrides import derivative
from relight.tensor.gradients import formulas
from relight.tensor.layout import Dims, extent, inverse_order, replaced, reshaped_strides, wrap_dim
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.compaction import places_of
from relight.tensor.primitives.movement import concatenate, convert, full, gather, scatter
from relight.tensor.promotion import cast
from relight.tensor.sizes import is_empty, is_one, is_symbolic, most
from relight.tensor.updates import Update, masked, put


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
    if is_empty(index.sizes):
        return full(Form(self.dtype, index.sizes), 0)
    return views.reshape(
        gather(corner("gather", atleast(1, self), places, dim), dim, places), index.sizes
    )


@operator(
    "aten::nonzero(Tensor self) -> Tensor",
    "aten::argwhere(Tensor self) -> Tensor",
    traits=Trait.SIZES_FROM_DATA,
)
def nonzero(self: Tensor) -> Tensor:
    columns = true_coordinates(self)
    if not self.ndim:
        return full(Form(INT64, (columns[0].numel, 0)), 0)
    # Column by column in memory, as in PyTorch.
    rows = concatenate([views.unsqueeze(column, 0) for column in columns], 0, None)
    return views.transpose(rows, 0, 1)


def true_coordinates(tensor: Tensor) -> list[Tensor]:
    """For each dimension, and at least one, the indices of the elements that are not zero."""
    return _unraveled(places_of(views.flat(cast(tensor, BOOL))), tensor.sizes)


def _unraveled(places: Tensor, sizes: Dims) -> list[Tensor]:
    found = []
    for size in reversed(sizes[1:]):
        rows = p.floor_divide(places, most(size, 1))
        found.append(p.subtract(places, p.multiply(rows, size)))
        places = rows
    return [places, *reversed(found)]


def wrapped_indices(index: Tensor, size: int) -> Tensor:
    return p.where(p.less(index, 0), p.add(index, size), index)


def checked_positions(index: Tensor, size: int) -> Tensor:
    """Counts negative indices from the end. Looking them up in `size` zeros checks their range."""
    wrapped = wrapped_indices(index, size)
    zeros = gather(views.broadcast(full(Form(INT64, ()), 0), (size,)), 0, views.flat(wrapped))
    return p.add(wrapped, views.reshape(zeros, index.sizes))


def _dot(indices: list[Tensor], steps: Dims) -> Tensor:
    first, *rest = (i if is_one(step) else p.multiply(i, step) for i, step in zip(indices, steps))
    return functools.reduce(p.add, rest, first)


def rows_in_place(tensor: Tensor, indices: list[Tensor]) -> tuple[Tensor, Tensor]:
    """A view with the first dimensions as one, and the rows of it that these checked indices mean.

    Where strides cannot merge those dimensions, the view has a row at each place in their memory.
    Its rows then overlap, so no gradient may pass through it.
    """
    count = len(indices)
    sizes, strides, row = tensor.sizes[:count], tensor.strides[:count], tensor.sizes[count:]
    if is_empty(tensor.sizes) or reshaped_strides(sizes, strides, (prod(sizes),)):
        return _merged_rows(tensor, indices)
    table = tensor.view((extent(sizes, strides), *row), (1, *tensor.strides[count:]))
    return table, _dot(indices, strides)


def _merged_rows(tensor: Tensor, indices: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Like `rows_in_place`, but a copy where strides cannot merge the dimensions."""
    sizes, row = tensor.sizes[: len(indices)], tensor.sizes[len(indices) :]
    rows = indices[0]
    for index, size in zip(indices[1:], sizes[1:]):
        rows = p.add(p.multiply(rows, size), index)
    return views.reshape(tensor, (prod(sizes), *row)), rows


def rows_to_read(tensor: Tensor, indices: list[Tensor]) -> tuple[Tensor, Tensor]:
    tape = current_tape()
    return (_merged_rows if tape and tape.is_active(tensor) else rows_in_place)(tensor, indices)


def coordinates(places: Tensor, tensor: Tensor) -> tuple[Tensor, list[Tensor]]:
    """A view of `tensor`, and an index for each of its dimensions, for checked flat `places`."""
    if is_empty(tensor.sizes) or reshaped_strides(tensor.sizes, tensor.strides, (tensor.numel,)):
        return views.flat(tensor), [places]
    return tensor, _unraveled(places, tensor.sizes)


class _Index(NamedTuple):
    places: Tensor
    # Those of a mask are in range and not negative.
    is_of_mask: bool = False


def _integer_indices(
    tensor: Tensor, indices: list[Tensor | None]
) -> tuple[Tensor, dict[int, _Index]]:
    """The indices by dimension. A mask's dimensions become one, if a view can show them so."""
    sizes, covered, spread = tensor.sizes, 0, list[_Index | None]()
    for index in indices:
        if index is None or index.dtype not in (BOOL, UINT8):
            spread.append(None if index is None else _Index(as_index("indexing", index)))
            covered += 1
            continue
        if not index.ndim:
            raise unsupported("indexing with a 0-d mask")
        if index.sizes != sizes[covered : covered + index.ndim]:
            raise index_error(
                f"a mask of shape {list(index.sizes)} does not fit shape {list(sizes)}"
            )
        covered += index.ndim
        merged = (*tensor.sizes[: len(spread)], index.numel, *sizes[covered:])
        if index.ndim > 1 and (strides := reshaped_strides(tensor.sizes, tensor.strides, merged)):
            tensor, index = tensor.view(merged, strides), views.flat(index)
        spread += [_Index(places, True) for places in true_coordinates(index)]
    if covered > len(sizes) or not any(spread):
        raise index_error(f"{covered} indices do not fit shape {list(sizes)}")
    return tensor, {dim: index for dim, index in enumerate(spread) if index}


class _Selection:
    """Advanced indices, wrapped and broadcast. `front` has the indexed dimensions first."""

    def __init__(self, tensor: Tensor, indices: list[Tensor | None]) -> None:
        tensor, by_dim = _integer_indices(tensor, indices)
        dims = list(by_dim)
        others = [dim for dim in range(tensor.ndim) if dim not in by_dim]
        self.order = [*dims, *others]
        self.front = views.pick(tensor, self.order)
        self.row_sizes = tuple(tensor.sizes[dim] for dim in others)
        # Adjacent indices stand where their dimensions stood, and separated ones go first.
        self.position = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
        # A gather or a scatter checks a lone index itself, provided that it moves elements.
        is_lone = len(dims) == 1 and not (is_symbolic(*self.row_sizes) or is_empty(self.row_sizes))
        prepare = wrapped_indices if is_lone else checked_positions
        self.indices = broadcast_tensors(
            [
                places if is_of_mask else prepare(places, tensor.sizes[dim])
                for dim, (places, is_of_mask) in by_dim.items()
            ]
        )

    @property
    def result_order(self) -> list[int]:
        """The permutation from `[*rows, *row]` to the result's dimensions."""
        count, rank = self.indices[0].ndim, len(self.selected_sizes)
        return [
            *range(count, count + self.position),
            *range(count),
            *range(count + self.position, rank),
        ]

    @property
    def selected_sizes(self) -> Dims:
        return (*self.indices[0].sizes, *self.row_sizes)


@operator(
    "aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
    "aten::index.Tensor_hacked_twin(Tensor self, Tensor[] indices) -> Tensor",
    "aten::_unsafe_index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
    "aten::_unsafe_index.Tensor_hacked_twin(Tensor self, Tensor[] indices) -> Tensor",
    traits=Trait.SIZES_FROM_DATA,
)
def index_(self: Tensor, indices: list[Tensor | None]) -> Tensor:
    selection = _Selection(self, indices)
    table, rows = rows_to_read(selection.front, selection.indices)
    found = views.reshape(gather(table, 0, for_each_line(rows, 0, table)), selection.selected_sizes)
    return views.contiguous(views.pick(found, selection.result_order))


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


def _put(self: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Update:
    """The update that `index_put` makes. Its `result` may have any memory layout."""
    if is_one(values.numel) and not accumulate and (mask := _lone_mask(self, indices)):
        # `x[mask] = value` needs no count of the mask, so it can stay in a plan.
        return masked(self, mask, cast(views.pick(values, ()), self.dtype))
    require_same_dtype("index_put", self=self, values=values)
    selection = _Selection(self, indices)
    order, front = selection.result_order, selection.front
    while values.ndim > len(order) and values.sizes[0] == 1:
        values = views.select(values, 0, 0)
    spread = views.broadcast(values, tuple(selection.selected_sizes[dim] for dim in order))
    new_rows = views.reshape(
        views.pick(spread, inverse_order(order)), (selection.indices[0].numel, *selection.row_sizes)
    )

    def result() -> Tensor:
        table, rows = _merged_rows(front, selection.indices)
        updated = scatter(table, 0, for_each_line(rows, 0, table), new_rows, accumulate)
        unpicked = views.pick(views.reshape(updated, front.sizes), inverse_order(selection.order))
        return views.reshape(unpicked, self.sizes)

    def store() -> None:
        table, rows = rows_in_place(front, selection.indices)
        put(table, 0, for_each_line(rows, 0, table), new_rows, p.add if accumulate else None)

    return Update(result, store, [new_rows])


index_put_ = updating_self(_put)


def index_put(self: Tensor, *args: Any) -> Tensor:
    return convert(_put(self, *args).result(), self.dtype, p.result_layout([self])[1])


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
