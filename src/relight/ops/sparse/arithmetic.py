"""Sums, scaling and softmax of sparse tensors."""

from __future__ import annotations

import functools
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator, register, writing_to_self
from relight.ops.registry.traits import Trait
from relight.ops.sparse.entries import (
    Entries,
    added_at,
    as_sparse,
    entries_of,
    filled_rows,
    rows_at,
    spread,
    with_values,
)
from relight.ops.sparse.routing import ZERO_KEEPING, Body, layout_of, rule
from relight.ops.support import require_floating, require_shape
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64, Scalar
from relight.tensor.layout import dims_or_all, wrap_dim
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.compaction import places_of
from relight.tensor.primitives.movement import concatenate, full, scatter_extreme
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.primitives.reductions import total
from relight.tensor.primitives.searching import insertion_points
from relight.tensor.promotion import cast
from relight.tensor.sparse import COO, Sparse

_FROM_DATA = Trait.SIZES_FROM_DATA


def _like(model: Sparse, entries: Entries) -> Sparse:
    return entries.tensor(model.layout, model.parts[0].dtype)


def _is_number(operand: Operand) -> bool:
    return not isinstance(operand, Tensor) or not (operand.ndim or isinstance(operand, Sparse))


@rule("neg")
def _linear_map(function: Body, self: Sparse, *rest: Any) -> Tensor:
    return with_values(self, function(self.values, *rest))


@rule(*ZERO_KEEPING)
def _nonlinear_map(function: Body, self: Sparse, *rest: Any) -> Tensor:
    """Entries that share a place are summed first."""
    summed = entries_of(self).coalesced().tensor() if self.layout == COO else self
    return _linear_map(function, summed, *rest)


@rule("pow")
def _power(function: Body, self: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, (Tensor, complex)) or exponent <= 0:
        raise unsupported("a power of a sparse tensor, but by a positive number")
    assert isinstance(self, Sparse)
    return _nonlinear_map(function, self, exponent)


@rule("div")
def _divide(function: Body, self: Tensor, other: Operand, *rounding: str | None) -> Tensor:
    if not _is_number(other):
        raise unsupported("division with a sparse tensor, but by a number")
    assert isinstance(self, Sparse)
    return (_nonlinear_map if any(rounding) else _linear_map)(function, self, other, *rounding)


@rule("mul")
def _multiply(function: Body, self: Tensor, other: Operand) -> Tensor:
    if not isinstance(self, Sparse):
        return _multiply(function, as_sparse("mul", other), self)  # type: ignore[arg-type]
    if _is_number(other):
        return _linear_map(function, self, other)
    assert isinstance(other, Tensor)
    if not isinstance(other, Sparse):
        return with_values(self, function(self.values, entries_of(self).within(other)))
    _require_alike("mul", self, other)
    ours, theirs = (entries_of(each).coalesced() for each in (self, other))
    places, sought = theirs.places(), ours.places()
    starts, ends = (insertion_points(places, sought, is_end) for is_end in (False, True))
    shared = ours.picked(found := places_of(p.less(starts, ends)))
    values = function(shared.values, rows_at(theirs.values, rows_at(starts, found)))
    return _like(self, shared._replace(values=values, is_coalesced=True))


def _require_alike(name: str, self: Sparse, other: Sparse) -> None:
    require_shape(name, "other", other, self.sizes)
    if (self.layout, self.sparse_rank) != (other.layout, other.sparse_rank):
        raise runtime_error(f"{name} needs sparse tensors of one layout and rank")


def _addend(function: Body, self: Tensor, other: Sparse, alpha: Scalar) -> Entries:
    """What `add` or `sub` adds to `self`. `alpha` may be infinite, so it meets no implicit zero."""
    entries = entries_of(other)
    zeros = full(Form(self.dtype, other.values.sizes), 0)
    return entries._replace(values=function(zeros, entries.values, alpha))


@rule("add", "sub")
def _add(function: Body, self: Tensor, other: Operand, alpha: Scalar) -> Tensor:
    if not (isinstance(self, Sparse) and isinstance(other, Sparse)):
        if not isinstance(other, Tensor) or layout_of(self) == COO:
            raise runtime_error("only a sparse tensor can be added to a sparse one")
        if isinstance(self, Sparse) and alpha != 1:
            # PyTorch scales the wrong term here, so no answer would be both right and the same.
            raise unsupported("`alpha` where a dense tensor is added to a sparse one")
        require_shape("add", "other", other, self.sizes)
        if isinstance(other, Sparse):
            return arithmetic.add(self, _addend(function, self, other, alpha).dense())
        result: Tensor = function(entries_of(as_sparse("add", self)).dense(), other, alpha)
        return result
    _require_alike("add", self, other)
    ours, theirs = entries_of(self), _addend(function, self, other, alpha)
    pairs = zip(ours.coordinates, theirs.coordinates)
    coordinates = [concatenate(pair, 0, None) for pair in pairs]
    values = concatenate([cast(ours.values, theirs.values.dtype), theirs.values], 0, None)
    return _like(self, Entries(self.sizes, coordinates, values).coalesced())


def _add_to_dense(plain: Body, function: Body, self: Tensor, *rest: Any) -> Tensor:
    """`function` is the in-place form of `plain`."""
    if isinstance(self, Sparse):
        self.refuse()
    return writing_to_self(functools.partial(_add, plain))(self, *rest)


rule("add_")(functools.partial(_add_to_dense, arithmetic.add))
rule("sub_")(functools.partial(_add_to_dense, arithmetic.sub))


@operator("aten::sparse_mask(Tensor self, Tensor mask) -> Tensor")
def sparse_mask(self: Tensor, mask: Tensor) -> Tensor:
    pattern = as_sparse("sparse_mask", mask)
    require_shape("sparse_mask", "mask", mask, self.sizes)
    return with_values(pattern, entries_of(pattern).within(self))


@operator(
    "aten::_sparse_sum.dim_dtype(Tensor self, int[1] dim, *, ScalarType dtype) -> Tensor",
    "aten::_sparse_sum.dim(Tensor self, int[1] dim) -> Tensor",
    "aten::_sparse_sum(Tensor self) -> Tensor",
    traits=_FROM_DATA,
)
def sparse_sum(self: Tensor, dim: list[int] | None = None, dtype: int | None = None) -> Tensor:
    """The result is dense if it has no sparse dimension left."""
    entries, dims = entries_of(as_sparse("sum", self)), dims_or_all(dim, self.ndim)
    rank, default = len(entries.coordinates), self.dtype if self.dtype.is_inexact else INT64
    result_dtype = dtypes.from_code(dtype, default)
    kept = [each for each in range(self.ndim) if each not in dims]
    coordinates = [entries.coordinates[each] for each in kept if each < rank]
    summed = (*([] if coordinates else [0]), *(each - rank + 1 for each in dims if each >= rank))
    values = cast(cast(entries.values, result_dtype), result_dtype.computed_as)
    values = total(values, summed) if summed else values
    values = views.pick(values, [each for each in range(values.ndim) if each not in summed])
    if not coordinates:
        return cast(values, result_dtype)
    entries = Entries(tuple(self.sizes[each] for each in kept), coordinates, values).coalesced()
    return entries._replace(values=cast(entries.values, result_dtype)).tensor()


register(
    "aten::_sparse_sum.dtype(Tensor self, *, ScalarType dtype) -> Tensor",
    lambda self, dtype: sparse_sum(self, None, dtype),
)


@rule("sum")
def _sum(function: Body, self: Sparse, *options: Any) -> Tensor:
    *reduction, dtype = options
    if not reduction:
        return sparse_sum(self, None, dtype)
    dim, keepdim = reduction
    is_whole = set(range(self.sparse_rank)) <= set(dims_or_all(dim, self.ndim))
    if keepdim or is_whole or self.layout != COO:
        raise unsupported("this form of `sum` on a sparse tensor; use `torch.sparse.sum`")
    return sparse_sum(self, dim, dtype)


@operator(
    "aten::_sparse_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
    traits=_FROM_DATA,
)
def sparse_softmax(self: Tensor, dim: int, dtype: int | None) -> Tensor:
    """Over the stored entries, as if the others were -inf."""
    entries, dim = entries_of(as_sparse("softmax", self, COO)).coalesced(), wrap_dim(dim, self.ndim)
    if dim >= (rank := len(entries.coordinates)):
        raise unsupported("softmax along a dense dimension of a sparse tensor")
    require_floating("softmax", result_dtype := dtypes.from_code(dtype, self.dtype))
    firsts, lines = entries.permuted([each for each in range(rank) if each != dim]).grouped()
    values = cast(cast(entries.values, result_dtype), result_dtype.computed_as)
    lowest = filled_rows(firsts.numel, values, values.dtype.bound(False))
    peaks = scatter_extreme(lowest, 0, spread(lines, values.sizes), values.detached(), True)
    powers = p.exp(p.subtract(values, rows_at(peaks, lines)))
    sums = added_at(filled_rows(firsts.numel, values), lines, powers)
    shares = cast(p.divide(powers, rows_at(sums, lines)), result_dtype)
    return entries._replace(values=shares).tensor()
