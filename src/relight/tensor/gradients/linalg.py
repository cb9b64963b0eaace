"""Derivatives of the commoner primitives of linear algebra, for real matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relight.errors import unsupported
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.gradient_overrides import Rule
from relight.tensor.gradients.matrix_formulas import product
from relight.tensor.matrices import linalg
from relight.tensor.matrices.linalg import transposed
from relight.tensor.primitive import Form, Primitive, read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives import reductions
from relight.tensor.primitives.movement import concatenate, full, positions
from relight.tensor.promotion import cast


def _as_row(vectors: Tensor) -> Tensor:
    return views.unsqueeze(vectors, vectors.ndim - 1)


def _scaled(matrices: Tensor, factors: Tensor) -> Tensor:
    return p.multiply(matrices, views.reshape(factors, (*factors.sizes, 1, 1)))


def _places(row_to_column: p.Pointwise, like: Tensor) -> Tensor:
    """A mask of the elements whose row and column compare so."""
    columns = positions(like.sizes[-1])
    return row_to_column(views.unsqueeze(columns, 1), columns)


def _inverse_transposed(matrices: Tensor) -> Tensor:
    identity = views.broadcast(cast(_places(p.equal, matrices), matrices.dtype), matrices.sizes)
    inverse, info = linalg.solve(transposed(matrices), identity)
    if read(reductions.total(info, tuple(range(info.ndim)))):
        raise unsupported("the gradient of a singular matrix's determinant")
    return inverse


def _solve_by_right(g: Any, y: Any, matrices: Tensor, right: Tensor) -> Tensor:
    return linalg.solve(transposed(matrices), g[0])[0]


def _solve_by_matrices(g: Any, y: Any, matrices: Tensor, right: Tensor) -> Tensor:
    return p.negate(product(_solve_by_right(g, y, matrices, right), transposed(y[0])))


def _substitute_by_right(
    g: Tensor, y: Tensor, triangle: Tensor, right: Tensor, is_upper: bool, is_unit: bool
) -> Tensor:
    return linalg.substitute(transposed(triangle), g, not is_upper, is_unit)


def _substitute_by_triangle(
    g: Tensor, y: Tensor, triangle: Tensor, right: Tensor, is_upper: bool, is_unit: bool
) -> Tensor:
    by_right = _substitute_by_right(g, y, triangle, right, is_upper, is_unit)
    strict, loose = (p.less, p.less_equal) if is_upper else (p.greater, p.greater_equal)
    is_read = _places(strict if is_unit else loose, triangle)
    return p.where(is_read, p.negate(product(by_right, transposed(y))), 0.0)


def _cholesky(g: Any, y: Any, matrices: Tensor) -> Tensor:
    upper = transposed(y[0])
    inner = p.multiply(product(upper, g[0]), 0.5)
    symmetric = p.where(_places(p.greater_equal, inner), inner, transposed(inner))
    halfway = linalg.substitute(upper, symmetric, True, False)
    return linalg.substitute(upper, transposed(halfway), True, False)


def _eigh(g: Any, y: Any, matrices: Tensor, is_upper: bool) -> Tensor:
    values, vectors = _as_row(y[0]), y[1]
    turn = product(transposed(vectors), g[1])
    skew = p.multiply(p.subtract(turn, transposed(turn)), 0.5)
    # Equal eigenvalues do no harm where the vectors go unused.
    gaps = p.subtract(values, transposed(values))
    gaps = p.where(p.bitwise_and(p.equal(gaps, 0.0), p.equal(skew, 0.0)), 1.0, gaps)
    inner = p.where(_places(p.equal, skew), _as_row(g[0]), p.divide(skew, gaps))
    return product(product(vectors, inner), transposed(vectors))


def _eigvalsh(g: Any, y: Any, matrices: Tensor, is_upper: bool) -> Tensor:
    vectors = linalg.eigh(matrices, is_upper)[1]
    return product(p.multiply(vectors, _as_row(g[0])), transposed(vectors))


def _singular_values(g: Any, y: Any, matrices: Tensor) -> Tensor:
    left, _, right = linalg.svd(matrices, False)
    return product(p.multiply(left, _as_row(g[0])), right)


def _exponential(g: Tensor, y: Tensor, matrices: Tensor) -> Tensor:
    """The upper right corner of the exponential of `[[A', g], [0, A']]`."""
    rows, size, flipped = g.ndim - 2, g.sizes[-1], transposed(matrices)
    top = concatenate([flipped, g], rows + 1, None)
    bottom = concatenate([full(Form(g.dtype, g.sizes), 0.0), flipped], rows + 1, None)
    whole = linalg.exponential(concatenate([top, bottom], rows, None))
    return views.narrow(views.narrow(whole, rows, 0, size), rows + 1, size, size)


def _unpacking(several: linalg.Several, *formulas: Callable[..., Tensor]) -> dict[Primitive, Rule]:
    """The formulas get a gradient for each result, and the results."""

    def of_vectors(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda g, y, *args: formula(*(several.unpack(v, args) for v in (g, y)), *args)

    return {several.packed: list(map(of_vectors, formulas))}


RULES: dict[Primitive, Rule] = {
    linalg.determinant: [lambda g, y, a: _scaled(_inverse_transposed(a), p.multiply(g, y))],
    linalg.substitute: [_substitute_by_triangle, _substitute_by_right],
    linalg.exponential: [_exponential],
    **_unpacking(linalg.solve, _solve_by_matrices, _solve_by_right),
    **_unpacking(
        linalg.sign_and_log_determinant, lambda g, y, a: _scaled(_inverse_transposed(a), g[1])
    ),
    **_unpacking(linalg.cholesky, _cholesky),
    **_unpacking(linalg.eigh, _eigh),
    **_unpacking(linalg.eigvalsh, _eigvalsh),
    **_unpacking(linalg.singular_values, _singular_values),
}
