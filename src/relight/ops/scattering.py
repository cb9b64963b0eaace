"""Operators that put or combine elements at indexed places."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.errors import runtime_error
from relight.ops import shapes
from relight.ops.diagonals import diagonal
from relight.ops.indexing import as_index, checked_positions, corner, for_each_line
from relight.ops.shapes import atleast
from relight.ops.support import (
    promoted,
    require_rank,
    require_real,
    require_same_dtype,
    require_shape,
)
from relight.ops.table import operator, register
from relight.tensor import pointwise as p
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, INT64, Scalar
from relight.tensor.layout import Dims, broadcast_sizes, replaced, wrap_dim
from relight.tensor.movement import (
    convert,
    full,
    gather,
    scatter,
    scatter_extreme,
    scatter_product,
    write,
)
from relight.tensor.pointwise import Operand
from relight.tensor.primitive import Form
from relight.tensor.promotion import as_tensor, cast, duplicate
from relight.tensor.reductions import everywhere, running_total, total

# Takes a base, a dimension, places and values, as the `scatter` primitive does.
Update = Callable[[Tensor, int, Tensor, Tensor], Tensor]

_REDUCTIONS = {name: name for name in ("sum", "prod", "mean", "amax", "amin")}


def broadcast_leading(tensor: Tensor, sizes: Dims) -> Tensor:
    """Broadcasts a tensor whose dimensions are the first ones."""
    return views.broadcast(
        views.reshape(tensor, tensor.sizes + (1,) * (len(sizes) - tensor.ndim)), sizes
    )


def _assign(base: Tensor, dim: int, places: Tensor, values: Tensor) -> Tensor:
    return scatter(base, dim, places, values, False)


def combine(
    how: str, include_self: bool, base: Tensor, dim: int, places: Tensor, values: Tensor
) -> Tensor:
    """Reduces the values that go to each place. A place that gets none keeps its own."""
    dtype = base.dtype
    if how in ("amax", "amin"):
        require_real(how, base)
    if not include_self:
        neutral = dtype.bound(how == "amin") if how in ("amax", "amin") else int(how == "prod")
        base = _assign(base, dim, places, full(Form(dtype, places.sizes), neutral))
    if how == "prod":
        return scatter_product(base, dim, places, values)
    if how in ("amax", "amin"):
        return scatter_extreme(base, dim, places, values, how == "amax")
    sums = scatter(base, dim, places, values, True)
    return sums if how == "sum" else divide_by_counts(sums, dim, places, int(include_self))


def divide_by_counts(sums: Tensor, dim: int, places: Tensor, start: int) -> Tensor:
    if sums.dtype is BOOL:
        raise runtime_error("a mean cannot be taken of bool tensors")
    ones = full(Form(INT64, places.sizes), 1)
    counts = scatter(full(Form(INT64, sums.sizes), start), dim, places, ones, True)
    divide = p.divide if sums.dtype.is_inexact else p.floor_divide
    return promoted(divide, sums, cast(p.maximum(counts, 1), sums.dtype))


_add = functools.partial(combine, "sum", True)


def _reduction(name: str, known: dict[str, str], include_self: bool = True) -> Update:
    """`known` maps an operator's own names for reductions to those of `combine`."""
    if name not in known:
        raise runtime_error(f"the reduction must be one of {', '.join(known)}, not {name!r}")
    return functools.partial(combine, known[name], include_self)


def _scatter(update: Update, self: Tensor, dim: int, index: Tensor, source: Operand) -> Tensor:
    dim, places = wrap_dim(dim, self.ndim), atleast(1, as_index("scatter", index))
    result = views.copied(self)
    if not index.numel:
        return result
    if isinstance(source, Tensor):
        require_same_dtype("scatter", self=self, src=source)
        values = corner("scatter", atleast(1, source), places, None)
    else:
        values = views.broadcast(as_tensor(self.dtype.checked(source), self.dtype), places.sizes)
    target = corner("scatter", atleast(1, result), places, dim)
    write(target, update(target, dim, places, values))
    return result


_PLACES = "Tensor self, int dim, Tensor index"
_UPDATES: dict[str, Update] = {
    f"scatter.src({_PLACES}, Tensor src)": _assign,
    f"scatter.value({_PLACES}, Scalar value)": _assign,
    f"scatter_add({_PLACES}, Tensor src)": _add,
}
for _signature, _update in _UPDATES.items():
    register(f"aten::{_signature} -> Tensor", functools.partial(_scatter, _update), in_place=True)


@operator(
    f"aten::scatter.reduce({_PLACES}, Tensor src, *, str reduce) -> Tensor",
    f"aten::scatter.value_reduce({_PLACES}, Scalar value, *, str reduce) -> Tensor",
    in_place=True,
)
def scatter_with(self: Tensor, dim: int, index: Tensor, source: Operand, how: str) -> Tensor:
    return _scatter(_reduction(how, {"add": "sum", "multiply": "prod"}), self, dim, index, source)


@operator(
    f"aten::scatter_reduce.two({_PLACES}, Tensor src, str reduce, *, bool include_self=True) -> Tensor",
    in_place=True,
)
def scatter_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, how: str, include_self: bool
) -> Tensor:
    known = {**_REDUCTIONS, "max": "amax", "min": "amin"}
    return _scatter(_reduction(how, known, include_self), self, dim, index, source)


def _update_slices(
    name: str, update: Update, self: Tensor, dim: int, index: Tensor, source: Tensor
) -> Tensor:
    require_rank(name, "index", index, 0, 1)
    require_same_dtype(name, self=self, source=source)
    dim, base, values = wrap_dim(dim, self.ndim), atleast(1, self), atleast(1, source)
    if values.sizes != replaced(base.sizes, dim, index.numel):
        raise runtime_error(
            f"{name}: {index.numel} slices of shape {list(self.sizes)} along dimension {dim} "
            f"cannot come from a source of shape {list(source.sizes)}"
        )
    places = for_each_line(as_index(name, index), dim, base)
    return views.reshape(update(base, dim, places, values), self.sizes)


@operator(f"aten::index_add({_PLACES}, Tensor source, *, Scalar alpha=1) -> Tensor", in_place=True)
def index_add(self: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Scalar = 1) -> Tensor:
    if alpha != 1:
        source = promoted(p.multiply, source, source.dtype.checked(alpha))
    return _update_slices("index_add", _add, self, dim, index, source)


register(
    f"aten::index_copy({_PLACES}, Tensor source) -> Tensor",
    functools.partial(_update_slices, "index_copy", _assign),
    in_place=True,
)


@operator(
    f"aten::index_reduce({_PLACES}, Tensor source, str reduce, *, bool include_self=True) -> Tensor",
    in_place=True,
)
def index_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, how: str, include_self: bool
) -> Tensor:
    update = _reduction(how, {name: name for name in _REDUCTIONS if name != "sum"}, include_self)
    return _update_slices("index_reduce", update, self, dim, index, source)


@operator(
    f"aten::index_fill.int_Scalar({_PLACES}, Scalar value) -> Tensor",
    f"aten::index_fill.int_Tensor({_PLACES}, Tensor value) -> Tensor",
    in_place=True,
)
def index_fill(self: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    require_rank("index_fill", "index", index, 0, 1)
    if isinstance(value, Tensor):
        require_rank("index_fill", "value", value, 0)
    else:
        value = self.dtype.checked(value)
    dim, base = wrap_dim(dim, self.ndim), atleast(1, self)
    size = base.sizes[dim]
    places = views.flat(checked_positions(as_index("index_fill", index), size))
    marks = _assign(
        full(Form(BOOL, (size,)), False), 0, places, full(Form(BOOL, places.sizes), True)
    )
    mask = views.reshape(marks, replaced((1,) * base.ndim, dim, size)[: self.ndim])
    return p.where(mask, as_tensor(value, self.dtype), self)


@operator(
    "aten::put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor",
    in_place=True,
)
def put(self: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    places = views.flat(checked_positions(as_index("put", index), self.numel))
    update = _add if accumulate else _assign
    result = _update_slices("put", update, views.flat(self), 0, places, views.flat(source))
    return convert(views.reshape(result, self.sizes), self.dtype, p.result_layout([self])[1])


@operator("aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", in_place=True)
def masked_scatter(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if mask.dtype is not BOOL:
        raise runtime_error(f"masked_scatter needs a bool mask, not {mask.dtype}")
    require_same_dtype("masked_scatter", self=self, source=source)
    sizes = broadcast_sizes(self.sizes, mask.sizes)
    self, mask = views.broadcast(self, sizes), views.broadcast(mask, sizes)
    marks = cast(views.flat(mask), INT64)
    if not everywhere(p.less_equal(total(marks, (0,)), source.numel)):
        raise runtime_error(f"masked_scatter: the mask has more places than {source} can fill")
    if not source.numel:
        return views.copied(self)
    places = p.maximum(p.subtract(running_total(marks, 0), 1), 0)
    spread = views.reshape(gather(views.flat(source), 0, places), sizes)
    return views.contiguous(p.where(mask, spread, self))


def _embed(part_of: Callable[..., Tensor], self: Tensor, source: Tensor, *args: Any) -> Tensor:
    """A copy of `self`, with `source` in place of one of its views."""
    result = duplicate(self, self.dtype)
    part = part_of(result, *args)
    require_shape("scatter", "src", source, part.sizes)
    write(part, cast(source, self.dtype))
    return result


for _name, _view, _arguments in (
    ("select", shapes.select, "int dim, SymInt index"),
    ("slice", shapes.slice_, "int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1"),
    ("diagonal", diagonal, "int offset=0, int dim1=0, int dim2=1"),
):
    register(
        f"aten::{_name}_scatter(Tensor self, Tensor src, {_arguments}) -> Tensor",
        functools.partial(_embed, _view),
    )
