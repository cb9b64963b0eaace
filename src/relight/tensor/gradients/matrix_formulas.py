"""Derivatives of operators that read one triangle, where PyTorch's takes the matrix as a whole."""

from __future__ import annotations

import functools
from typing import Any

from relight.tensor.core import Tensor
from relight.tensor.matrices import linalg
from relight.tensor.matrices.linalg import transposed
from relight.tensor.primitives import contraction
from relight.tensor.primitives import pointwise as p
from relight.tensor.views import broadcast


def product(*matrices: Tensor) -> Tensor:
    return functools.reduce(lambda left, right: contraction.matmul(left, right, None), matrices)


def cholesky_solve_by_right(
    g: Tensor, y: Tensor, right: Tensor, factor: Tensor, is_upper: bool
) -> Tensor:
    lower = broadcast(transposed(factor) if is_upper else factor, (*g.sizes[:-1], g.sizes[-2]))
    halfway = linalg.substitute(lower, g, False, False)
    return linalg.substitute(transposed(lower), halfway, True, False)


def cholesky_solve_by_factor(
    g: Tensor, y: Tensor, right: Tensor, factor: Tensor, is_upper: bool
) -> Tensor:
    outer = product(cholesky_solve_by_right(g, y, right, factor, is_upper), transposed(y))
    symmetric = p.negate(p.add(outer, transposed(outer)))
    return product(factor, symmetric) if is_upper else product(symmetric, factor)


def pseudoinverse(g: Tensor, y: Tensor, matrices: Tensor, *options: Any) -> Tensor:
    """That of an inverse, and a term for what lies outside the range on each side."""
    left, right = product(transposed(g), y, transposed(y)), product(transposed(y), y, transposed(g))
    outside = p.add(
        p.subtract(left, product(matrices, y, left)), p.subtract(right, product(right, y, matrices))
    )
    return p.subtract(outside, product(transposed(y), g, transposed(y)))
