"""Determinants, inverses, linear systems, and powers of matrices."""

from __future__ import annotations

import math
from math import prod

from relight.errors import runtime_error, unsupported
from relight.ops.linalg.matrices import (
    adjoint,
    identity,
    is_vectors,
    require_factorable,
    require_matrices,
    require_success,
    system,
)
from relight.ops.linalg.matrix_products import matmul
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import require_all, require_shape
from relight.ops.tensors.conversion import is_contiguous
from relight.ops.tensors.diagonals import diagonal
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT32, Category
from relight.tensor.gradient_overrides import derivative
from relight.tensor.gradients import matrix_formulas
from relight.tensor.layout import wrap_dims
from relight.tensor.matrices import linalg
from relight.tensor.matrices.linalg import transposed
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import convert, gather, scatter


@operator("aten::linalg_det(Tensor A) -> Tensor", "aten::det(Tensor self) -> Tensor")
def det(matrices: Tensor) -> Tensor:
    require_factorable("det", matrices, square=True)
    return linalg.determinant(matrices)


@operator(
    "aten::linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)",
    "aten::slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)",
)
def slogdet(matrices: Tensor) -> tuple[Tensor, ...]:
    require_factorable("slogdet", matrices, square=True)
    return linalg.sign_and_log_determinant(matrices)


def _determinant_factors(matrices: Tensor) -> tuple[Tensor, ...]:
    """PyTorch factors the transpose of a real, contiguous matrix, which saves it a copy."""
    is_turned = is_contiguous(matrices) and not matrices.dtype.is_complex
    return linalg.lu((transposed(matrices) if is_turned else matrices).detached())[:2]


register(
    "aten::_linalg_det(Tensor A) -> (Tensor result, Tensor LU, Tensor pivots)",
    lambda matrices: (det(matrices), *_determinant_factors(matrices)),
)
register(
    "aten::_linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet, Tensor LU, Tensor pivots)",
    lambda matrices: (*slogdet(matrices), *_determinant_factors(matrices)),
)


@operator("aten::logdet(Tensor self) -> Tensor")
def logdet(matrices: Tensor) -> Tensor:
    sign, logarithm = slogdet(matrices)
    if sign.dtype.is_complex:
        return p.add(p.log(sign), convert(logarithm, sign.dtype, None))
    return p.where(p.less(sign, 0.0), math.nan, logarithm)


@operator(
    "aten::linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor result, Tensor info)"
)
def solve_ex(
    matrices: Tensor, right: Tensor, left: bool, check_errors: bool
) -> tuple[Tensor, Tensor]:
    require_matrices("solve", matrices)
    has_vectors = is_vectors(matrices, right)
    if has_vectors and not left:
        raise runtime_error("solve takes no vectors with `left=False`")
    columns = views.unsqueeze(right, right.ndim) if has_vectors else right
    sides = (matrices, columns) if left else (transposed(matrices), transposed(columns))
    result, info = linalg.solve(*system("solve", *sides))
    if info.sizes != matrices.sizes[:-2]:  # The matrices were broadcast over the right sides.
        info = linalg.lu(matrices)[2]
    if check_errors:
        require_success("solve", info)
    if has_vectors:
        return views.select(result, result.ndim - 1, 0), info
    return (result if left else transposed(result)), info


@operator(
    "aten::_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor result, Tensor LU, Tensor pivots, Tensor info)"
)
def solve_with_factors(
    matrices: Tensor, right: Tensor, left: bool, check_errors: bool
) -> tuple[Tensor, ...]:
    result, info = solve_ex(matrices, right, left, check_errors)
    return (result, *linalg.lu(matrices.detached())[:2], info)


@operator(
    "aten::_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix) -> ()",
    traits=Trait.ONLY_CHECKS,
)
def check_info(info: Tensor, operation: str, is_matrix: bool) -> None:
    require_success(
        operation, info, "not positive definite" if "cholesky" in operation else "singular"
    )


@operator("aten::linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor")
def solve(matrices: Tensor, right: Tensor, left: bool) -> Tensor:
    return solve_ex(matrices, right, left, True)[0]


@operator(
    "aten::linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)"
)
def inv_ex(matrices: Tensor, check_errors: bool) -> tuple[Tensor, Tensor]:
    require_factorable("inv", matrices, square=True)
    result, info = linalg.solve(matrices, identity(matrices, *matrices.sizes[-2:]))
    if check_errors:
        require_success("inv", info)
    return result, info


@operator("aten::linalg_inv(Tensor A) -> Tensor", "aten::inverse(Tensor self) -> Tensor")
def inv(matrices: Tensor) -> Tensor:
    return inv_ex(matrices, True)[0]


@operator(
    "aten::linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False) -> Tensor"
)
def solve_triangular(
    triangle: Tensor, right: Tensor, upper: bool, left: bool = True, is_unit: bool = False
) -> Tensor:
    if left:
        return linalg.substitute(*system("solve_triangular", triangle, right), upper, is_unit)
    for side in (triangle, right):
        require_matrices("solve_triangular", side)
    return transposed(
        solve_triangular(transposed(triangle), transposed(right), not upper, True, is_unit)
    )


@operator(
    "aten::triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool unitriangular=False) -> (Tensor solution, Tensor cloned_coefficient)"
)
def triangular_solve(
    right: Tensor, triangle: Tensor, upper: bool, transpose: bool, is_unit: bool
) -> tuple[Tensor, Tensor]:
    triangle, right = system("triangular_solve", triangle, right)
    used = transposed(triangle) if transpose else triangle
    copy = convert(
        triangle, triangle.dtype, linalg.by_columns(triangle.dtype, triangle.sizes).strides
    )
    return linalg.substitute(used, right, upper != transpose, is_unit), copy


@operator("aten::cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor")
@derivative(matrix_formulas.cholesky_solve_by_right, matrix_formulas.cholesky_solve_by_factor)
def cholesky_solve(right: Tensor, factor: Tensor, upper: bool) -> Tensor:
    factor, right = system("cholesky_solve", factor, right)
    lower = adjoint(factor) if upper else factor
    return solve_triangular(adjoint(lower), solve_triangular(lower, right, False), True)


@operator("aten::cholesky_inverse(Tensor self, bool upper=False) -> Tensor")
def cholesky_inverse(factor: Tensor, upper: bool) -> Tensor:
    require_factorable("cholesky_inverse", factor, square=True)
    require_all(p.not_equal(diagonal(factor), 0.0), "cholesky_inverse: a matrix is singular")
    return cholesky_solve(identity(factor, *factor.sizes[-2:]), factor, upper)


@operator(
    "aten::linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False) -> Tensor"
)
def lu_solve(
    factors: Tensor, pivots: Tensor, right: Tensor, left: bool = True, of_adjoint: bool = False
) -> Tensor:
    if not left:
        require_matrices("lu_solve", right)
        return adjoint(lu_solve(factors, pivots, adjoint(right), True, not of_adjoint))
    if pivots.dtype is not INT32:
        raise runtime_error(f"lu_solve needs int32 pivots, not {pivots.dtype}")
    require_shape("lu_solve", "pivots", pivots, factors.sizes[:-1])
    factors, right = system("lu_solve", factors, right)
    order = views.unsqueeze(linalg.row_order(pivots, right.sizes[-2]), pivots.ndim)
    order, dim = views.broadcast(order, right.sizes), right.ndim - 2
    if of_adjoint:
        halfway = linalg.substitute(adjoint(factors), right, False, False)
        swapped = linalg.substitute(adjoint(factors), halfway, True, True)
        return scatter(swapped, dim, order, swapped, False)
    halfway = linalg.substitute(factors, gather(right, dim, order), False, True)
    return linalg.substitute(factors, halfway, True, False)


@operator("aten::lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots) -> Tensor")
def old_lu_solve(right: Tensor, factors: Tensor, pivots: Tensor) -> Tensor:
    return lu_solve(factors, pivots, right)


@operator(
    "aten::linalg_ldl_solve(Tensor LD, Tensor pivots, Tensor B, *, bool hermitian=False) -> Tensor"
)
def ldl_solve(factors: Tensor, pivots: Tensor, right: Tensor, hermitian: bool) -> Tensor:
    if pivots.dtype.category is not Category.INTEGER:
        raise runtime_error(f"ldl_solve needs integer pivots, not {pivots.dtype}")
    require_shape("ldl_solve", "pivots", pivots, factors.sizes[:-1])
    factors, right = system("ldl_solve", factors, right)
    return linalg.ldl_solve(factors, views.broadcast(pivots, factors.sizes[:-1]), right, hermitian)


@operator("aten::linalg_tensorinv(Tensor self, int ind=2) -> Tensor")
def tensorinv(self: Tensor, split: int) -> Tensor:
    if split < 1:
        raise runtime_error(f"tensorinv: `ind` must be positive, not {split}")
    rows, columns = self.sizes[:split], self.sizes[split:]
    return views.reshape(inv(views.reshape(self, (prod(rows), prod(columns)))), columns + rows)


@operator("aten::linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None) -> Tensor")
def tensorsolve(self: Tensor, other: Tensor, dims: list[int] | None) -> Tensor:
    last = wrap_dims(dims or (), self.ndim)
    self = views.pick(self, [*(dim for dim in range(self.ndim) if dim not in last), *last])
    rows, columns = self.sizes[: other.ndim], self.sizes[other.ndim :]
    matrix = views.reshape(self, (prod(rows), prod(columns)))
    return views.reshape(solve(matrix, views.reshape(other, (other.numel,)), True), columns)


@operator(
    "aten::linalg_matrix_power(Tensor self, int n) -> Tensor",
    "aten::matrix_power(Tensor self, int n) -> Tensor",
)
def matrix_power(self: Tensor, exponent: int) -> Tensor:
    require_matrices("matrix_power", self, square=True)
    if exponent < 0:
        return matrix_power(inv(self), -exponent)
    if exponent < 2:
        return convert(self if exponent else identity(self, *self.sizes[-2:]), self.dtype, None)
    root = self if exponent < 4 else matrix_power(self, exponent // 2)
    square = matmul(root, root)
    return matmul(square, self) if exponent % 2 else square


@operator(
    "aten::linalg_matrix_exp(Tensor self) -> Tensor", "aten::matrix_exp(Tensor self) -> Tensor"
)
def matrix_exp(self: Tensor) -> Tensor:
    if self.dtype.is_half:
        raise unsupported(f"matrix_exp of {self.dtype}")
    require_factorable("matrix_exp", self, square=True)
    return linalg.exponential(self)
