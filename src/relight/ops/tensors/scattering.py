"""Operators that put or combine elements at indexed places."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from relight.errors import runtime_error
from relight.ops.registry.table import register
from relight.ops.registry.updating import register_update, update_operator
from relight.ops.support import (
    checked_filler,
    promoted,
    require_rank,
    require_real,
    require_same_dtype,
    require_shape,
)
from relight.ops.tensors import shapes
from relight.ops.tensors.diagonals import diagonal
from relight.ops.tensors.indexing import (
    as_index,
    checked_positions,
    coordinates,
    corner,
    for_each_line,
    rows_in_place,
)
from relight.ops.tensors.shapes import atleast
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Scalar
from relight.tensor.layout import Dims, broadcast_sizes, replaced, wrap_dim
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import (
    concatenate,
    convert,
    full,
    gather,
    scatter,
    scatter_extreme,
    scatter_product,
    write,
)
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.primitives.reductions import everywhere, running_total, total
from relight.tensor.promotion import as_tensor, cast, duplicate
from relight.tensor.sizes import is_empty, is_symbolic
from relight.tensor.updates import Update, masked, put, write_where

_REDUCTIONS = {name: name for name in ("sum", "prod", "mean", "amax", "amin")}
_COMBINERS = {"sum": p.add, "mean": p.add, "prod": p.multiply, "amax": p.maximum, "amin": p.minimum}


def broadcast_leading(tensor: Tensor, sizes: Dims) -> Tensor:
    """Broadcasts a tensor whose dimensions are the first ones."""
    return views.broadcast(
        views.reshape(tensor, tensor.sizes + (1,) * (len(sizes) - tensor.ndim)), sizes
    )


def _assign(base: Tensor, dim: int, places: Tensor, values: Tensor) -> Tensor:
    return scatter(base, dim, places, values, False)


def _neutral(how: str, base: Tensor, places: Tensor) -> Tensor:
    neutral = base.dtype.bound(how == "amin") if how in ("amax", "amin") else int(how == "prod")
    return full(Form(base.dtype, places.sizes), neutral)


def combine(
    how: str, include_self: bool, base: Tensor, dim: int, places: Tensor, values: Tensor
) -> Tensor:
    """Reduces the values that go to each place. A place that gets none keeps its own."""
    if how in ("amax", "amin"):
        require_real(how, base)
    if not include_self:
        base = _assign(base, dim, places, _neutral(how, base, places))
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


def store_from(result: Tensor, base: Tensor, dim: int, places: Tensor) -> None:
    """Gives the indexed elements of `base` the values that they have in `result`."""
    put(base, dim, places, gather(result, dim, places))


class Scattering(NamedTuple):
    """What becomes of the values that go to each place: with no `how`, the last one stays."""

    how: str | None = None
    include_self: bool = True
    # Whether sums and products of a half type are rounded once, and not at each value.
    rounds_once: bool = True

    def _widens(self, base: Tensor) -> bool:
        return base.dtype.is_half and self.rounds_once and self.how in ("sum", "prod", "mean")

    def result(self, base: Tensor, dim: int, places: Tensor, values: Tensor) -> Tensor:
        if self.how is None:
            return _assign(base, dim, places, values)
        if self._widens(base):
            wide = self.result(cast(base, FLOAT32), dim, places, cast(values, FLOAT32))
            return cast(wide, base.dtype)
        return combine(self.how, self.include_self, base, dim, places, values)

    def store(self, base: Tensor, dim: int, places: Tensor, values: Tensor) -> None:
        how = self.how
        if how in ("amax", "amin"):
            require_real(how, base)
        if self._widens(base) or (how == "mean" and base.dtype not in (FLOAT32, FLOAT64, INT64)):
            # A narrow dtype cannot hold the counts, or the sums so far.
            return store_from(self.result(base, dim, places, values), base, dim, places)
        if how == "mean" or not self.include_self:
            # These are read after a first store, which might overwrite them.
            values = views.copied(values)
            places = views.copied(places) if base.dtype is INT64 else places
        if how and not self.include_self:
            put(base, dim, places, _neutral(how, base, places))
        put(base, dim, places, values, _COMBINERS[how] if how else None)
        if how == "mean":
            # The places count their own values, since a table of counts would be as large as `base`.
            sums = gather(base, dim, places)
            put(base, dim, places, as_tensor(int(self.include_self), base.dtype))
            put(base, dim, places, as_tensor(1, base.dtype), p.add)
            divide = p.divide if base.dtype.is_floating else p.floor_divide
            put(base, dim, places, divide(sums, gather(base, dim, places)))


_ASSIGN, _ADD = Scattering(), Scattering("sum")


def _reduction(name: str, known: dict[str, str], include_self: bool = True) -> Scattering:
    """`known` maps an operator's own names for reductions to those of `combine`."""
    if name not in known:
        raise runtime_error(f"the reduction must be one of {', '.join(known)}, not {name!r}")
    return Scattering(known[name], include_self)


def _scatter(way: Scattering, self: Tensor, dim: int, index: Tensor, source: Operand) -> Update:
    dim, places = wrap_dim(dim, self.ndim), atleast(1, as_index("scatter", index))
    if is_empty(index.sizes):
        return Update(lambda: views.copied(self), lambda: None)
    if isinstance(source, Tensor):
        require_same_dtype("scatter", self=self, src=source)
        values = corner("scatter", atleast(1, source), places, None)
    else:
        values = views.broadcast(as_tensor(self.dtype.checked(source), self.dtype), places.sizes)

    def result() -> Tensor:
        copy = views.copied(self)
        target = corner("scatter", atleast(1, copy), places, dim)
        write(target, way.result(target, dim, places, values))
        return copy

    def store() -> None:
        way.store(corner("scatter", atleast(1, self), places, dim), dim, places, values)

    return Update(result, store, [values])


_PLACES = "Tensor self, int dim, Tensor index"
for _signature, _way in {
    f"scatter.src({_PLACES}, Tensor src)": _ASSIGN,
    f"scatter.value({_PLACES}, Scalar value)": _ASSIGN,
    f"scatter_add({_PLACES}, Tensor src)": _ADD,
}.items():
    register_update(f"aten::{_signature} -> Tensor", functools.partial(_scatter, _way))


@update_operator(
    f"aten::scatter.reduce({_PLACES}, Tensor src, *, str reduce) -> Tensor",
    f"aten::scatter.value_reduce({_PLACES}, Scalar value, *, str reduce) -> Tensor",
)
def scatter_with(self: Tensor, dim: int, index: Tensor, source: Operand, how: str) -> Update:
    return _scatter(_reduction(how, {"add": "sum", "multiply": "prod"}), self, dim, index, source)


@update_operator(
    f"aten::scatter_reduce.two({_PLACES}, Tensor src, str reduce, *, bool include_self=True) -> Tensor"
)
def scatter_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, how: str, include_self: bool
) -> Update:
    known = {**_REDUCTIONS, "max": "amax", "min": "amin"}
    return _scatter(_reduction(how, known, include_self), self, dim, index, source)


def _update_slices(
    name: str, way: Scattering, self: Tensor, dim: int, index: Tensor, source: Tensor
) -> Update:
    require_rank(name, "index", index, 0, 1)
    require_same_dtype(name, self=self, source=source)
    dim, base, values = wrap_dim(dim, self.ndim), atleast(1, self), atleast(1, source)
    if values.sizes != replaced(base.sizes, dim, index.numel):
        raise runtime_error(
            f"{name}: {index.numel} slices of shape {list(self.sizes)} along dimension {dim} "
            f"cannot come from a source of shape {list(source.sizes)}"
        )
    places = for_each_line(as_index(name, index), dim, base)
    return Update(
        lambda: views.reshape(way.result(base, dim, places, values), self.sizes),
        lambda: way.store(base, dim, places, values),
        [values],
    )


@update_operator(f"aten::index_add({_PLACES}, Tensor source, *, Scalar alpha=1) -> Tensor")
def index_add(self: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Scalar = 1) -> Update:
    if alpha != 1:
        source = promoted(p.multiply, source, source.dtype.checked(alpha))
    # PyTorch has a loop of its own for one dimension, and for a scaled source.
    way = Scattering("sum", rounds_once=self.ndim > 1 and alpha == 1)
    return _update_slices("index_add", way, self, dim, index, source)


register_update(
    f"aten::index_copy({_PLACES}, Tensor source) -> Tensor",
    functools.partial(_update_slices, "index_copy", _ASSIGN),
)


@update_operator(
    f"aten::index_reduce({_PLACES}, Tensor source, str reduce, *, bool include_self=True) -> Tensor"
)
def index_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, how: str, include_self: bool
) -> Update:
    way = _reduction(how, {name: name for name in _REDUCTIONS if name != "sum"}, include_self)
    return _update_slices("index_reduce", way._replace(rounds_once=False), self, dim, index, source)


@update_operator(
    f"aten::index_fill.int_Scalar({_PLACES}, Scalar value) -> Tensor",
    f"aten::index_fill.int_Tensor({_PLACES}, Tensor value) -> Tensor",
)
def index_fill(self: Tensor, dim: int, index: Tensor, value: Operand) -> Update:
    require_rank("index_fill", "index", index, 0, 1)
    if isinstance(value, Tensor):
        require_rank("index_fill", "value", value, 0)
    else:
        value = self.dtype.checked(value)
    dim, base, filler = wrap_dim(dim, self.ndim), atleast(1, self), as_tensor(value, self.dtype)
    size = base.sizes[dim]
    places = views.flat(checked_positions(as_index("index_fill", index), size))

    def result() -> Tensor:
        # By a mask, so that a repeated index gives `value` no second share of the gradient.
        marks = _assign(
            full(Form(BOOL, (size,)), False), 0, places, full(Form(BOOL, places.sizes), True)
        )
        mask = views.reshape(marks, replaced((1,) * base.ndim, dim, size)[: self.ndim])
        return p.where(mask, filler, self)

    return Update(
        result, lambda: put(base, dim, for_each_line(places, dim, base), filler), [filler]
    )


@update_operator(
    "aten::put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor"
)
def put_flat(self: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Update:
    places = views.flat(checked_positions(as_index("put", index), self.numel))
    way, values = _ADD if accumulate else _ASSIGN, views.flat(source)

    def result() -> Tensor:
        flat = _update_slices("put", way, views.flat(self), 0, places, values).result()
        return convert(views.reshape(flat, self.sizes), self.dtype, p.result_layout([self])[1])

    def store() -> None:
        table, rows = rows_in_place(*coordinates(places, self))
        _update_slices("put", way, table, 0, rows, values).store()

    return Update(result, store, [values])


def _require_mask(name: str, mask: Tensor) -> None:
    if mask.dtype is not BOOL:
        raise runtime_error(f"{name} needs a bool mask, not {mask.dtype}")


@update_operator(
    "aten::masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor",
    "aten::masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor",
    operands=("value",),
)
def masked_fill(self: Tensor, mask: Tensor, value: Operand) -> Update:
    _require_mask("masked_fill", mask)
    if isinstance(value, Tensor) and value.ndim:
        raise runtime_error(f"masked_fill needs a 0-d value, not one of shape {list(value.sizes)}")
    update = masked(self, mask, checked_filler(value, self.dtype))
    return update._replace(result=lambda: views.contiguous(update.result()))


@update_operator("aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor")
def masked_scatter(self: Tensor, mask: Tensor, source: Tensor) -> Update:
    _require_mask("masked_scatter", mask)
    require_same_dtype("masked_scatter", self=self, source=source)
    sizes = broadcast_sizes(self.sizes, mask.sizes)
    base, mask = views.broadcast(self, sizes), views.broadcast(mask, sizes)
    marks = cast(views.flat(mask), INT64)
    if not everywhere(p.less_equal(total(marks, (0,)), source.numel)):
        raise runtime_error(f"masked_scatter: the mask has more places than {source} can fill")
    if is_empty(source.sizes):
        return Update(lambda: views.copied(base), lambda: None)
    source = views.flat(source)
    if is_symbolic(source.numel):
        # Elements before the first mark read place 0, though there may be no marks and no source.
        source = concatenate([source, full(Form(source.dtype, (1,)), 0)], 0, None)
    places = p.maximum(p.subtract(running_total(marks, 0), 1), 0)
    spread = views.reshape(gather(source, 0, places), sizes)
    return Update(
        lambda: views.contiguous(p.where(mask, spread, base)),
        lambda: write_where(self, mask, spread),
        [spread],
    )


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
