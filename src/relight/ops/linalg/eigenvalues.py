"""Singular values and eigenvalues, and the ranks and least squares that follow from them."""

from __future__ import annotations

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.ops.linalg.matrices import adjoint, is_vectors, nothing, require_factorable, system
from relight.ops.linalg.matrix_products import matmul
from relight.ops.registry.table import operator
from relight.ops.support import require_all, require_rank
from relight.ops.tensors.reductions import sum_
from relight.tensor import parts, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT64, INT64
from relight.tensor.gradient_overrides import derivative
from relight.tensor.gradients import matrix_formulas
from relight.tensor.matrices import linalg
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full
from relight.tensor.primitives.reductions import everywhere, largest
from relight.tensor.promotion import as_tensor, cast

Tolerance = Tensor | float | None


def _require_no_driver(driver: str | None) -> None:
    if driver is not None:
        raise runtime_error("an SVD takes a `driver` only on CUDA")


@operator(
    "aten::linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)"
)
def svd(matrices: Tensor, is_full: bool, driver: str | None = None) -> tuple[Tensor, ...]:
    require_factorable("svd", matrices)
    _require_no_driver(driver)
    return linalg.svd(matrices, is_full)


@operator("aten::linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor")
def svdvals(matrices: Tensor, driver: str | None = None) -> Tensor:
    require_factorable("svdvals", matrices)
    _require_no_driver(driver)
    return linalg.singular_values(matrices)[0]


@operator(
    "aten::_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, *, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)"
)
def svd_or_values(
    matrices: Tensor, is_full: bool, compute_uv: bool, driver: str | None
) -> tuple[Tensor, ...]:
    if compute_uv:
        return svd(matrices, is_full, driver)
    return nothing(matrices), svdvals(matrices, driver), nothing(matrices)


@operator(
    "aten::svd(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor U, Tensor S, Tensor V)"
)
def old_svd(self: Tensor, some: bool, compute_uv: bool) -> tuple[Tensor, Tensor, Tensor]:
    if compute_uv:
        left, values, right = svd(self, not some)
        return left, values, adjoint(right)
    values = svdvals(self)
    left, right = (full(Form(self.dtype, (*self.sizes[:-2], n, n)), 0) for n in self.sizes[-2:])
    return left, values, right


def _is_upper(operation: str, matrices: Tensor, triangle: str) -> bool:
    require_factorable(operation, matrices, square=True)
    if triangle.upper() not in ("L", "U"):
        raise runtime_error(f"{operation}: `UPLO` is 'L' or 'U', not {triangle!r}")
    return triangle.upper() == "U"


@operator(
    'aten::linalg_eigh(Tensor self, str UPLO="L") -> (Tensor eigenvalues, Tensor eigenvectors)'
)
def eigh(self: Tensor, triangle: str = "L") -> tuple[Tensor, ...]:
    return linalg.eigh(self, _is_upper("eigh", self, triangle))


@operator('aten::linalg_eigvalsh(Tensor self, str UPLO="L") -> Tensor')
def eigvalsh(self: Tensor, triangle: str = "L") -> Tensor:
    return linalg.eigvalsh(self, _is_upper("eigvalsh", self, triangle))[0]


@operator(
    'aten::_linalg_eigh(Tensor A, str UPLO="L", bool compute_v=True) -> (Tensor eigenvalues, Tensor eigenvectors)'
)
def eigh_or_values(self: Tensor, triangle: str, compute_v: bool) -> tuple[Tensor, ...]:
    return eigh(self, triangle) if compute_v else (eigvalsh(self, triangle), nothing(self))


@operator("aten::linalg_eig(Tensor self) -> (Tensor eigenvalues, Tensor eigenvectors)")
def eig(self: Tensor) -> tuple[Tensor, ...]:
    require_factorable("eig", self, square=True)
    return linalg.eig(self)


@operator(
    "aten::linalg_eigvals(Tensor self) -> Tensor", "aten::_linalg_eigvals(Tensor self) -> Tensor"
)
def eigvals(self: Tensor) -> Tensor:
    return eig(self)[0]


def _rounding(matrices: Tensor) -> float:
    return float(np.finfo(matrices.dtype.real.numpy).eps) * max(matrices.sizes[-2:])


def _significant(
    matrices: Tensor, values: Tensor, absolute: Tolerance, relative: Tolerance
) -> Tensor:
    """Which singular values or eigenvalues count as other than zero."""

    def column(tolerance: Tensor | float) -> Tensor:
        if isinstance(tolerance, Tensor) and tolerance.dtype.is_complex:
            raise runtime_error("a tolerance cannot be complex")
        tolerance = as_tensor(tolerance, FLOAT64)
        return views.unsqueeze(tolerance, tolerance.ndim)

    sizes = cast(p.absolute(values), FLOAT64)
    top = largest(sizes, (sizes.ndim - 1,)) if sizes.numel else sizes
    floor = column(0.0 if absolute is None else absolute)
    if relative is None:
        share = p.where(p.greater(floor, 0.0), 0.0, column(_rounding(matrices)))
    else:
        share = column(relative)
    return p.greater(sizes, p.maximum(floor, p.multiply(share, top)))


@operator(
    "aten::linalg_matrix_rank.atol_rtol_tensor(Tensor input, *, Tensor? atol=None, Tensor? rtol=None, bool hermitian=False) -> Tensor",
    "aten::linalg_matrix_rank.atol_rtol_float(Tensor self, *, float? atol=None, float? rtol=None, bool hermitian=False) -> Tensor",
)
def matrix_rank(self: Tensor, absolute: Tolerance, relative: Tolerance, hermitian: bool) -> Tensor:
    values = eigvalsh(self) if hermitian else svdvals(self)
    return sum_(_significant(self, values, absolute, relative), -1)


@operator(
    "aten::linalg_matrix_rank(Tensor self, float tol, bool hermitian=False) -> Tensor",
    "aten::linalg_matrix_rank.tol_tensor(Tensor input, Tensor tol, bool hermitian=False) -> Tensor",
)
def matrix_rank_above(self: Tensor, absolute: Tolerance, hermitian: bool) -> Tensor:
    return matrix_rank(self, absolute, 0.0, hermitian)


def _inverted(left: Tensor, values: Tensor, right: Tensor, is_kept: Tensor) -> Tensor:
    scales = cast(p.where(is_kept, p.divide(1.0, values), 0.0), left.dtype)
    return matmul(
        p.multiply(adjoint(right), views.unsqueeze(scales, scales.ndim - 1)), adjoint(left)
    )


@operator(
    "aten::linalg_pinv.atol_rtol_tensor(Tensor self, *, Tensor? atol=None, Tensor? rtol=None, bool hermitian=False) -> Tensor",
    "aten::linalg_pinv.atol_rtol_float(Tensor self, *, float? atol=None, float? rtol=None, bool hermitian=False) -> Tensor",
)
@derivative(matrix_formulas.pseudoinverse)
def pinv(self: Tensor, absolute: Tolerance, relative: Tolerance, hermitian: bool) -> Tensor:
    if hermitian:
        values, left = eigh(self)
        right = adjoint(left)
    else:
        left, values, right = svd(self, False)
    return _inverted(left, values, right, _significant(self, values, absolute, relative))


@operator(
    "aten::linalg_pinv(Tensor self, float rcond, bool hermitian=False) -> Tensor",
    "aten::linalg_pinv.rcond_tensor(Tensor self, Tensor rcond, bool hermitian=False) -> Tensor",
    "aten::pinverse(Tensor self, float rcond=1.0000000000000001e-15) -> Tensor",
)
def pinverse(self: Tensor, relative: Tolerance, hermitian: bool = False) -> Tensor:
    return pinv(self, None, relative, hermitian)


@operator(
    "aten::linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None) -> (Tensor solution, Tensor residuals, Tensor rank, Tensor singular_values)"
)
def lstsq(
    self: Tensor, b: Tensor, rcond: float | None, driver: str | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Always by SVD. The driver says which results are wanted; "gels" assumes full rank."""
    driver = "gelsy" if driver is None else driver.lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise runtime_error(f"lstsq: `driver` is gels, gelsy, gelsd or gelss, not {driver!r}")
    has_vectors = is_vectors(self, b)
    columns = views.unsqueeze(b, b.ndim) if has_vectors else b
    require_rank("lstsq", "b", columns, self.ndim)
    matrices, columns = system("lstsq", self, columns, square=False)
    if rcond is not None and rcond < 0 and driver != "gelsy":
        rcond = _rounding(self) / max(*self.sizes[-2:], 1) / 2  # LAPACK's machine precision.
    left, values, right = svd(matrices, False)
    is_kept = _significant(self, values, None, 0.0 if driver == "gels" else rcond)
    if driver == "gels":
        require_all(is_kept, "lstsq: the driver 'gels' needs matrices of full rank")
    if driver == "gelsy" and rcond is not None:
        is_noise = p.bitwise_not(_significant(self, values, None, None))
        if not everywhere(p.bitwise_or(is_kept, is_noise)):
            # Its pivoted QR would cut the matrix elsewhere than an SVD does.
            raise unsupported("an `rcond` that truncates with the driver 'gelsy'; use 'gelsd'")
    solution = matmul(_inverted(left, values, right, is_kept), columns)
    residuals = nothing(values)
    is_tall = self.sizes[-2] > self.sizes[-1]
    if is_tall and driver != "gelsy" and everywhere(is_kept):
        misses = p.subtract(matmul(matrices, solution), columns)
        residuals = sum_(parts.squared_magnitude(misses), -2)
    return (
        views.select(solution, solution.ndim - 1, 0) if has_vectors else solution,
        residuals,
        cast(nothing(values), INT64) if driver == "gels" else sum_(is_kept, -1),
        values if driver in ("gelsd", "gelss") else nothing(values),
    )
