"""Operators of linear algebra that older archives call, and PyTorch has since removed."""

from __future__ import annotations

from relight.ops.linalg.eigenvalues import eigh_or_values, matrix_rank, matrix_rank_above
from relight.ops.linalg.linear_systems import solve_ex
from relight.ops.linalg.matrices import system
from relight.ops.registry.table import operator, register
from relight.ops.tensors.reductions import norm
from relight.tensor.core import Tensor
from relight.tensor.matrices import linalg


@operator(
    "legacy::symeig(Tensor self, bool eigenvectors=False, bool upper=True) -> (Tensor eigenvalues, Tensor eigenvectors)"
)
def symeig(self: Tensor, wants_vectors: bool, upper: bool) -> tuple[Tensor, ...]:
    return eigh_or_values(self, "U" if upper else "L", wants_vectors)


@operator("legacy::solve(Tensor self, Tensor A) -> (Tensor solution, Tensor LU)")
def solve(right: Tensor, matrices: Tensor) -> tuple[Tensor, Tensor]:
    matrices, right = system("solve", matrices, right)
    return solve_ex(matrices, right, True, True)[0], linalg.lu(matrices)[0]


register(
    "legacy::matrix_rank(Tensor self, bool symmetric=False) -> Tensor",
    lambda self, symmetric: matrix_rank(self, None, None, symmetric),
)
register(
    "legacy::matrix_rank.tol(Tensor self, float tol, bool symmetric=False) -> Tensor",
    matrix_rank_above,
)
register("legacy::frobenius_norm(Tensor self) -> Tensor", lambda self: norm(self, 2))
