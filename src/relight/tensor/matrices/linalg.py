"""Primitives that factor matrices and solve linear systems.

They take batches of one shape, in float32, float64 or a complex dtype. An `info` is LAPACK's: 0,
or the step, from 1, at which a matrix proved singular or not positive definite.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from relight.errors import runtime_error
from relight.tensor import parts, views
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import INT32, INT64, DType, promote
from relight.tensor.layout import Dims, strides_in_order
from relight.tensor.matrices import elimination, indefinite
from relight.tensor.primitive import Form, Primitive, primitive
from relight.tensor.primitives.movement import convert


def by_columns(dtype: DType, sizes: Dims) -> Form:
    """PyTorch leaves matrices as LAPACK lays them out."""
    *batch, rows, columns = range(len(sizes))
    return Form(dtype, sizes, strides_in_order(sizes, (*batch, columns, rows)))


def transposed(matrices: Tensor) -> Tensor:
    return views.transpose(matrices, -1, -2)


def _like(matrices: Tensor, *sizes: int) -> Form:
    return by_columns(matrices.dtype, (*matrices.sizes[:-2], *(sizes or matrices.sizes[-2:])))


def _diagonal(matrices: Tensor, dtype: DType) -> Form:
    return Form(dtype, (*matrices.sizes[:-2], min(matrices.sizes[-2:])))


def _each(matrices: Tensor, dtype: DType = INT32) -> Form:
    return Form(dtype, matrices.sizes[:-2])


class Several:
    """Like a primitive, for a body with several results. They travel end to end in one vector."""

    def __init__(self, rule: Callable[..., Sequence[Form]], body: Callable[..., Any]) -> None:
        self._rule, self._body = rule, body
        self.packed = Primitive(body.__name__, self._packed_rule, self._packed_body)

    def __call__(self, *args: Any) -> tuple[Tensor, ...]:
        return self.unpack(self.packed(*args), args)

    def _packed_rule(self, *args: Any) -> Form:
        forms = self._rule(*args)
        dtype = functools.reduce(promote, (form.dtype for form in forms))
        return Form(dtype, (sum(prod(form.sizes) for form in forms),))

    def _packed_body(self, *args: Any) -> Array:
        try:
            return np.concatenate([np.ravel(result) for result in self._body(*args)])
        except np.linalg.LinAlgError as error:
            raise runtime_error(f"{self.packed} failed: {error}") from None

    def unpack(self, vector: Tensor, args: Sequence[Any]) -> tuple[Tensor, ...]:
        start, results = 0, []
        for dtype, sizes, strides in self._rule(*args):
            piece = views.reshape(views.narrow(vector, 0, start, prod(sizes)), sizes)
            results.append(
                convert(piece if dtype.is_complex else parts.real(piece), dtype, strides)
            )
            start += prod(sizes)
        return tuple(results)


def several(rule: Callable[..., Sequence[Form]]) -> Callable[[Callable[..., Any]], Several]:
    return functools.partial(Several, rule)


@primitive(lambda matrices: _each(matrices, matrices.dtype))
def determinant(matrices: Tensor) -> Any:
    return np.linalg.det(matrices.array)


@several(lambda matrices: (_each(matrices, matrices.dtype), _each(matrices, matrices.dtype.real)))
def sign_and_log_determinant(matrices: Tensor) -> Any:
    return np.linalg.slogdet(matrices.array)


@several(lambda matrices, right: (_like(right), _each(matrices)))
def solve(matrices: Tensor, right: Tensor) -> Any:
    """The solution and `info`."""
    try:
        return np.linalg.solve(matrices.array, right.array), np.zeros(matrices.sizes[:-2])
    except np.linalg.LinAlgError:
        factors, pivots, info = elimination.lu(matrices.array)
        order = elimination.row_order(pivots, matrices.sizes[-1])
        swapped = np.take_along_axis(right.array, order[..., None], -2)
        halfway = elimination.substitute(factors, swapped, False, True)
        return elimination.substitute(factors, halfway, True, False), info


@primitive(lambda triangle, right, is_upper, is_unit: _like(right))
def substitute(triangle: Tensor, right: Tensor, is_upper: bool, is_unit: bool) -> Array:
    return elimination.substitute(triangle.array, right.array, is_upper, is_unit)


@several(lambda matrices: (_like(matrices), _diagonal(matrices, INT32), _each(matrices)))
def lu(matrices: Tensor) -> Any:
    return elimination.lu(matrices.array)


@primitive(lambda pivots, rows: Form(INT64, (*pivots.sizes[:-1], rows)))
def row_order(pivots: Tensor, rows: int) -> Array:
    if ((pivots.array < 1) | (pivots.array > rows)).any():
        raise runtime_error(f"the pivots of an LU factorization lie between 1 and {rows}")
    return elimination.row_order(pivots.array, rows)


@several(lambda matrices: (_like(matrices), _each(matrices)))
def cholesky(matrices: Tensor) -> Any:
    """The lower factor, from the lower triangle, and `info`."""
    try:
        factor = np.linalg.cholesky(matrices.array)
    except np.linalg.LinAlgError:
        return elimination.cholesky(matrices.array)
    return factor, elimination.first_fault(np.isnan(np.diagonal(factor, 0, -2, -1)))


@several(
    lambda matrices, is_hermitian: (_like(matrices), _diagonal(matrices, INT32), _each(matrices))
)
def ldl(matrices: Tensor, is_hermitian: bool) -> Any:
    """The factors, the pivots and `info`."""
    results = [
        np.empty(matrices.sizes[: matrices.ndim - less], matrices.dtype.numpy) for less in range(3)
    ]
    for place in np.ndindex(matrices.sizes[:-2]):
        for result, part in zip(results, indefinite.factor(matrices.array[place], is_hermitian)):
            result[place] = part
    return results


@primitive(lambda factors, pivots, right, is_hermitian: _like(right))
def ldl_solve(factors: Tensor, pivots: Tensor, right: Tensor, is_hermitian: bool) -> Array:
    result = np.empty_like(right.array)
    for place in np.ndindex(right.sizes[:-2]):
        arrays = factors.array[place], pivots.array[place], right.array[place]
        result[place] = indefinite.solve(*arrays, is_hermitian)
    return result


@several(lambda a, width: (_like(a, a.sizes[-2], width), _like(a, width, a.sizes[-1])))
def qr(matrices: Tensor, width: int) -> Any:
    """Q has `width` columns: as many as there are rows, or as the diagonal is long."""
    if width == matrices.sizes[-2]:
        return np.linalg.qr(matrices.array, "complete")
    return np.linalg.qr(matrices.array)


@several(lambda matrices: (_like(matrices), _diagonal(matrices, matrices.dtype)))
def reflectors(matrices: Tensor) -> Any:
    """R with the reflections that make Q below it, and their scales."""
    by_rows, scales = np.linalg.qr(matrices.array, "raw")
    return by_rows.swapaxes(-1, -2), scales


@primitive(lambda vectors, scales, matrices, is_adjoint: _like(matrices))
def reflect(vectors: Tensor, scales: Tensor, matrices: Tensor, is_adjoint: bool) -> Array:
    return elimination.reflect(vectors.array, scales.array, matrices.array, is_adjoint)


@primitive(lambda matrices: Form(matrices.dtype, matrices.sizes))
def exponential(matrices: Tensor) -> Array:
    return elimination.exponential(matrices.array)


def _finite(matrices: Tensor) -> Array:
    """LAPACK's iterations may never end on anything else."""
    if not np.isfinite(matrices.array).all():
        raise np.linalg.LinAlgError("the matrix holds NaN or infinity")
    return matrices.array


def _svd_rule(matrices: Tensor, is_full: bool) -> Sequence[Form]:
    rows, columns = matrices.sizes[-2:]
    width, height = (rows, columns) if is_full else (min(rows, columns),) * 2
    values = _diagonal(matrices, matrices.dtype.real)
    return _like(matrices, rows, width), values, _like(matrices, height, columns)


@several(_svd_rule)
def svd(matrices: Tensor, is_full: bool) -> Any:
    return np.linalg.svd(_finite(matrices), is_full)


@several(lambda matrices: [_diagonal(matrices, matrices.dtype.real)])
def singular_values(matrices: Tensor) -> Any:
    return [np.linalg.svd(_finite(matrices), compute_uv=False)]


@several(lambda matrices, is_upper: (_diagonal(matrices, matrices.dtype.real), _like(matrices)))
def eigh(matrices: Tensor, is_upper: bool) -> Any:
    values, vectors = np.linalg.eigh(matrices.array, "U" if is_upper else "L")
    return values, elimination.with_settled_signs(vectors)


@several(lambda matrices, is_upper: [_diagonal(matrices, matrices.dtype.real)])
def eigvalsh(matrices: Tensor, is_upper: bool) -> Any:
    return [np.linalg.eigvalsh(matrices.array, "U" if is_upper else "L")]


@several(lambda a: (_diagonal(a, a.dtype.complex), by_columns(a.dtype.complex, a.sizes)))
def eig(matrices: Tensor) -> Any:
    return np.linalg.eig(_finite(matrices))
