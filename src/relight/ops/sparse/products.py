"""Matrix products with a sparse factor, or with two."""

from __future__ import annotations

from math import prod
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.linalg.matrix_products import ranked_product, scaled_sum
from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.ops.sparse.entries import (
    Entries,
    added_at,
    as_sparse,
    entries_of,
    equal_pairs,
    filled_rows,
    rows_at,
    spread,
    tally,
)
from relight.ops.sparse.routing import Body, rule
from relight.ops.support import refuse_bool, require_floating, require_rank, require_same_dtype
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import Scalar
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import scatter_extreme
from relight.tensor.promotion import cast
from relight.tensor.sparse import COO, CSR, Sparse

# Entries are multiplied in batches, whose terms have about so many elements, or the result's.
_BATCH_ELEMENTS = 1 << 22


def _matrix(self: Sparse) -> Entries:
    if self.sparse_rank != self.ndim:
        raise runtime_error("a sparse factor of a product cannot have dense or batch dimensions")
    return entries_of(self)


def _terms(columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """For each entry, its value times the row of `dense` that its column names."""
    work = dense.dtype.computed_as
    return p.multiply(cast(rows_at(dense, columns), work), views.unsqueeze(cast(values, work), 1))


def _times_dense(left: Entries, dense: Tensor) -> Tensor:
    """Half precision is left widened."""
    (rows, columns), count, width = left.coordinates, left.count, dense.sizes[1]
    if count * width <= _BATCH_ELEMENTS:
        terms = _terms(columns, left.values, dense)
        return added_at(filled_rows(left.sizes[0], terms), rows, terms)
    result, batch = None, max(_BATCH_ELEMENTS // width, left.sizes[0], 1)
    for start in range(0, count, batch):
        length = min(batch, count - start)
        where, *factors = (views.narrow(v, 0, start, length) for v in (rows, columns, left.values))
        terms = _terms(factors[0], factors[1], dense)
        result = added_at(result or filled_rows(left.sizes[0], terms), where, terms)
    assert result
    return result


def _times_sparse(left: Entries, right: Entries) -> Entries:
    """Each entry of `left` meets the run of entries that make up one row of `right`."""
    right = right.coalesced()
    (rows, inner), (right_rows, columns) = left.coordinates, right.coordinates
    ours, theirs = equal_pairs(inner, right_rows)
    values = arithmetic.mul(rows_at(left.values, ours), rows_at(right.values, theirs))
    coordinates = rows_at(rows, ours), rows_at(columns, theirs)
    return Entries((left.sizes[0], right.sizes[1]), coordinates, values).coalesced()


def _check_factors(name: str, left: Tensor, right: Tensor) -> None:
    require_same_dtype(name, self=left, other=right)
    refuse_bool(name, left.dtype)
    if not (left.ndim and right.ndim) or left.sizes[-1] != right.sizes[max(right.ndim - 2, 0)]:
        raise runtime_error(
            f"{name}: shapes {list(left.sizes)} and {list(right.sizes)} cannot be multiplied"
        )


def _rows_times(rows: Tensor, transposed: Entries) -> Tensor:
    """`rows` is dense, with any number of leading dimensions."""
    *leading, depth = rows.sizes
    columns = views.transpose(views.reshape(rows, (prod(leading), depth)), 0, 1)
    result = views.transpose(_times_dense(transposed, views.contiguous(columns)), 0, 1)
    result = views.contiguous(cast(result, rows.dtype))
    return views.reshape(result, (*leading, transposed.sizes[0]))


@rule("matmul")
def _matmul(function: Body | None, self: Tensor, other: Tensor) -> Tensor:
    _check_factors("matmul", self, other)
    is_batched = isinstance(self, Sparse) and other.ndim > 2
    if is_batched or any(isinstance(each, Sparse) and each.ndim != 2 for each in (self, other)):
        raise unsupported("a sparse factor that is no matrix, or that multiplies a batch")
    if not isinstance(self, Sparse):
        return _rows_times(self, _matrix(as_sparse("matmul", other)).permuted((1, 0)))
    if isinstance(other, Sparse):
        return _times_sparse(_matrix(self), _matrix(other)).tensor(self.layout, self.parts[0].dtype)
    matrix = other if other.ndim == 2 else views.unsqueeze(other, 1)
    result = cast(_times_dense(_matrix(self), matrix), self.dtype)
    return result if other.ndim == 2 else views.select(result, 1, 0)


@rule("mm")
def _mm(function: Body | None, self: Tensor, other: Tensor, other_rank: int = 2) -> Tensor:
    require_rank("mm", "self", self, 2)
    require_rank("mm", "other", other, other_rank)
    return _matmul(None, self, other)


@rule("mv")
def _mv(function: Body | None, self: Tensor, vector: Tensor) -> Tensor:
    return _mm(None, self, vector, other_rank=1)


@rule("addmm")
def _addmm(function: Body, *args: Any) -> Tensor:
    return sparse_addmm(*args)


@rule("addmv")
def _addmv(function: Body, self: Tensor, matrix: Tensor, vector: Tensor, *scales: Scalar) -> Tensor:
    require_same_dtype("addmv", self=self, mat=matrix)
    return scaled_sum(self, _mv(None, matrix, vector), *scales)


@rule("linear")
def _linear(function: Body, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    require_rank("linear", "weight", weight, 2)
    if isinstance(weight, Sparse):
        transposed: Tensor = _matrix(weight).permuted((1, 0)).tensor()
    else:
        transposed = views.transpose(weight, 0, 1)
    if isinstance(bias, Sparse):
        bias.refuse()
    require_same_dtype("linear", input=input, bias=bias)
    result = _matmul(None, input, transposed)
    return arithmetic.add(result, views.broadcast(bias, result.sizes)) if bias else result


@rule("bmm")
def _bmm(function: Body, self: Tensor, other: Tensor) -> Tensor:
    """As one product, by a matrix that has the batch along its diagonal."""
    require_rank("bmm", "self", self, 3)
    require_rank("bmm", "other", other, 3)
    _check_factors("bmm", self, other)
    (count, height, depth), width = self.sizes, other.sizes[2]
    if other.sizes[0] != count:
        raise runtime_error(f"bmm: batches of {count} and {other.sizes[0]} cannot be multiplied")
    entries = _matrix(as_sparse("bmm", self, COO))
    coordinates = [entries.permuted((0, dim)).places() for dim in (1, 2)]
    diagonal = Entries((count * height, count * depth), coordinates, entries.values)
    result = _times_dense(diagonal, views.reshape(other, (count * depth, width)))
    return views.reshape(cast(result, self.dtype), (count, height, width))


@operator("aten::_sparse_mm(Tensor sparse, Tensor dense) -> Tensor", traits=Trait.SIZES_FROM_DATA)
def sparse_mm(self: Tensor, other: Tensor) -> Tensor:
    is_dense = not (isinstance(self, Sparse) or isinstance(other, Sparse))
    return ranked_product("mm", self, other, (2, 2)) if is_dense else _mm(None, self, other)


@operator(
    "aten::_sparse_addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor"
)
def sparse_addmm(self: Tensor, left: Tensor, right: Tensor, *scales: Scalar) -> Tensor:
    require_same_dtype("addmm", self=self, mat1=left)
    return scaled_sum(self, sparse_mm(left, right), *scales)


@operator("aten::_sparse_mm.reduce(Tensor sparse, Tensor dense, str reduce) -> Tensor")
def reducing_mm(self: Tensor, dense: Tensor, reduce: str) -> Tensor:
    """A row with no entries gives zeros."""
    left = _matrix(as_sparse("sparse.mm with `reduce`", self, CSR))
    require_rank("sparse.mm", "dense", dense, 2)
    require_floating("sparse.mm with `reduce`", self.dtype)
    _check_factors("sparse.mm", self, dense)
    (rows, columns), height = left.coordinates, left.sizes[0]
    counts = views.unsqueeze(tally(rows, height), 1)
    if reduce in ("sum", "mean"):
        result = _times_dense(left, dense)
        if reduce == "mean":
            result = p.divide(result, cast(p.maximum(counts, 1), result.dtype))
    elif reduce in ("amax", "max", "amin", "min"):
        terms, is_largest = _terms(columns, left.values, dense), reduce.endswith("max")
        start = filled_rows(height, terms, terms.dtype.bound(not is_largest))
        extremes = scatter_extreme(start, 0, spread(rows, terms.sizes), terms, is_largest)
        result = p.where(p.greater(counts, 0), extremes, 0.0)
    else:
        raise runtime_error(f"sparse.mm cannot reduce by {reduce!r}")
    return cast(result, self.dtype)
