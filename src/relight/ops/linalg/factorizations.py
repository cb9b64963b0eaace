"""Cholesky, LU, LDL and QR factorizations."""

from __future__ import annotations

from relight.errors import runtime_error
from relight.ops.linalg.matrices import (
    adjoint,
    identity,
    nothing,
    require_factorable,
    require_matrices,
    require_success,
)
from relight.ops.registry.table import operator, register
from relight.ops.support import require_same_dtype, require_shape
from relight.ops.tensors.diagonals import tril, triu
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT32
from relight.tensor.gradient_overrides import derivative
from relight.tensor.matrices import linalg
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import positions
from relight.tensor.promotion import cast


@operator(
    "aten::linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> (Tensor L, Tensor info)"
)
def cholesky_ex(self: Tensor, upper: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    require_factorable("cholesky", self, square=True)
    lower, info = linalg.cholesky(adjoint(self) if upper else self)
    if check_errors:
        require_success("cholesky", info, "not positive definite")
    return (adjoint(lower) if upper else lower), info


@operator(
    "aten::linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor",
    "aten::cholesky(Tensor self, bool upper=False) -> Tensor",
)
def cholesky(self: Tensor, upper: bool) -> Tensor:
    return cholesky_ex(self, upper, True)[0]


@operator(
    "aten::linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> (Tensor LU, Tensor pivots, Tensor info)"
)
def lu_factor_ex(matrices: Tensor, pivot: bool, check_errors: bool) -> tuple[Tensor, ...]:
    require_factorable("lu_factor", matrices)
    if not pivot:
        raise runtime_error("an LU factorization on the CPU must pivot")
    factors, pivots, info = linalg.lu(matrices)
    if check_errors:
        require_success("lu_factor", info)
    return factors, pivots, info


register(
    "aten::linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)",
    lambda matrices, pivot: lu_factor_ex(matrices, pivot, True)[:2],
)
register(
    # PyTorch never looks at this `check_errors`.
    "aten::_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True) -> (Tensor LU, Tensor pivots, Tensor info)",
    lambda matrices, pivot, check_errors: lu_factor_ex(matrices, pivot, False),
)


@operator(
    "aten::lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True) -> (Tensor P, Tensor L, Tensor U)"
)
def lu_unpack(
    factors: Tensor, pivots: Tensor, unpack_data: bool, unpack_pivots: bool
) -> tuple[Tensor, Tensor, Tensor]:
    require_matrices("lu_unpack", factors)
    *batch, rows, columns = factors.sizes
    steps = min(rows, columns)
    permutation, lower, upper = (nothing(factors) for _ in range(3))
    if unpack_pivots:
        if pivots.dtype is not INT32:
            raise runtime_error(f"lu_unpack needs int32 pivots, not {pivots.dtype}")
        require_shape("lu_unpack", "LU_pivots", pivots, (*batch, steps))
        order = views.unsqueeze(linalg.row_order(pivots, rows), len(batch))
        permutation = cast(p.equal(views.unsqueeze(positions(rows), 1), order), factors.dtype)
    if unpack_data:
        below = tril(views.narrow(factors, len(batch) + 1, 0, steps), -1)
        lower = p.add(below, identity(factors, rows, steps))
        upper = triu(views.narrow(factors, len(batch), 0, steps))
    return permutation, lower, upper


@operator("aten::linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)")
def lu(matrices: Tensor, pivot: bool) -> tuple[Tensor, Tensor, Tensor]:
    factors, pivots, _ = lu_factor_ex(matrices, pivot, False)
    return lu_unpack(factors, pivots, True, True)


@operator(
    "aten::linalg_ldl_factor_ex(Tensor self, *, bool hermitian=False, bool check_errors=False) -> (Tensor LD, Tensor pivots, Tensor info)"
)
def ldl_factor_ex(self: Tensor, hermitian: bool, check_errors: bool) -> tuple[Tensor, ...]:
    require_factorable("ldl_factor", self, square=True)
    factors, pivots, info = linalg.ldl(self, hermitian)
    if check_errors:
        require_success("ldl_factor", info)
    return factors, pivots, info


register(
    "aten::linalg_ldl_factor(Tensor self, *, bool hermitian=False) -> (Tensor LD, Tensor pivots)",
    lambda self, hermitian: ldl_factor_ex(self, hermitian, True)[:2],
)


@operator('aten::linalg_qr(Tensor A, str mode="reduced") -> (Tensor Q, Tensor R)')
def qr(matrices: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    require_factorable("qr", matrices)
    if mode not in ("reduced", "complete", "r"):
        raise runtime_error(f"qr: `mode` is 'reduced', 'complete' or 'r', not {mode!r}")
    width = matrices.sizes[-2] if mode == "complete" else min(matrices.sizes[-2:])
    orthogonal, triangle = linalg.qr(matrices, width)
    return (nothing(matrices) if mode == "r" else orthogonal), triangle


register(
    "aten::qr(Tensor self, bool some=True) -> (Tensor Q, Tensor R)",
    lambda self, some: qr(self, "reduced" if some else "complete"),
)


@operator("aten::geqrf(Tensor self) -> (Tensor a, Tensor tau)")
def geqrf(self: Tensor) -> tuple[Tensor, ...]:
    require_factorable("geqrf", self)
    return linalg.reflectors(self)


def _reflections_back(
    g: Tensor,
    y: Tensor,
    operation: str,
    vectors: Tensor,
    scales: Tensor,
    _: Tensor,
    is_adjoint: bool,
) -> Tensor:
    return _apply_reflections(operation, vectors, scales, g, not is_adjoint)


@derivative(None, None, None, _reflections_back)
def _apply_reflections(
    operation: str, vectors: Tensor, scales: Tensor, other: Tensor, is_adjoint: bool
) -> Tensor:
    """The product of the reflections, or its adjoint, times `other`. That product is never made."""
    require_same_dtype(operation, input=vectors, tau=scales, other=other)
    require_shape(operation, "other", other, (*vectors.sizes[:-1], other.sizes[-1]))
    count = min(*scales.sizes[-1:], *vectors.sizes[-2:])
    require_shape(operation, "tau", scales, (*vectors.sizes[:-2], count))
    return linalg.reflect(vectors, scales, other, is_adjoint)


@operator(
    "aten::linalg_householder_product(Tensor input, Tensor tau) -> Tensor",
    "aten::orgqr(Tensor self, Tensor input2) -> Tensor",
)
def householder_product(vectors: Tensor, scales: Tensor) -> Tensor:
    require_factorable("householder_product", vectors)
    if vectors.sizes[-2] < vectors.sizes[-1]:
        raise runtime_error(f"householder_product: {vectors} has fewer rows than columns")
    columns = identity(vectors, *vectors.sizes[-2:])
    return _apply_reflections("householder_product", vectors, scales, columns, False)


@operator(
    "aten::ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False) -> Tensor"
)
def ormqr(vectors: Tensor, scales: Tensor, other: Tensor, left: bool, transpose: bool) -> Tensor:
    require_factorable("ormqr", vectors)
    require_matrices("ormqr", other)
    if left:
        return _apply_reflections("ormqr", vectors, scales, other, transpose)
    return adjoint(_apply_reflections("ormqr", vectors, scales, adjoint(other), not transpose))
