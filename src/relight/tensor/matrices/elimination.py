"""Algorithms on batches of matrices, for what `numpy.linalg` lacks or answers with an exception.

Each takes one step for each row or column, on the whole batch at once.
"""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from relight.tensor.core import Array

# Row `n` of an eigenvector has the weight `1 / (n + this)` in the sum that settles its sign. No sum
# with whole coefficients cancels, so symmetry in a matrix does not leave the sign to rounding.
SIGN_WEIGHT_OFFSET = np.pi / 4


def widened(matrices: Array) -> Array:
    """A copy in double precision, in which `numpy.linalg` works too."""
    return matrices.astype(np.promote_types(matrices.dtype, np.float64), order="C")


def adjoint(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2).conj()


def first_fault(faults: Array) -> Any:
    """LAPACK's `info`: the place of the first along the last dimension, from 1, or else 0."""
    beyond = faults.shape[-1] + 1
    return np.where(faults, np.arange(1, beyond), beyond).min(-1, initial=beyond) % beyond


def _as_stack(matrices: Array) -> Array:
    return matrices.reshape(prod(matrices.shape[:-2]), *matrices.shape[-2:])


def lu(matrices: Array) -> tuple[Array, Array, Array]:
    """Both triangles in one matrix, the row (from 1) that each was swapped with, and `info`."""
    result = widened(matrices)
    stack, steps = _as_stack(result), min(matrices.shape[-2:])
    every, pivots = np.arange(len(stack)), np.zeros((len(stack), steps), int)
    for step in range(steps):
        column = stack[:, step:, step]
        chosen = pivots[:, step] = step + np.argmax(abs(column.real) + abs(column.imag), 1)
        stack[every, step], stack[every, chosen] = stack[every, chosen], stack[every, step]
        pivot, below = column[:, :1], column[:, 1:]
        below /= np.where(pivot == 0, 1, pivot)
        stack[:, step + 1 :, step + 1 :] -= below[:, :, None] * stack[:, None, step, step + 1 :]
    info = first_fault(np.diagonal(result, 0, -2, -1) == 0)
    return result, pivots.reshape(*matrices.shape[:-2], steps) + 1, info


def row_order(pivots: Array, rows: int) -> Array:
    """Where each row comes from, after the swaps of `lu`."""
    swaps = pivots.reshape(prod(pivots.shape[:-1]), pivots.shape[-1]) - 1
    every, order = np.arange(len(swaps)), np.tile(np.arange(rows), (len(swaps), 1))
    for step, chosen in enumerate(swaps.T):
        order[every, step], order[every, chosen] = order[every, chosen], order[every, step]
    return order.reshape(*pivots.shape[:-1], rows)


def substitute(triangle: Array, right: Array, is_upper: bool, is_unit: bool) -> Array:
    """Solves a triangular system, reading nothing of the other triangle."""
    result, size = widened(right), triangle.shape[-1]
    for row in reversed(range(size)) if is_upper else range(size):
        known = slice(row + 1, size) if is_upper else slice(row)
        line = result[..., row : row + 1, :]
        line -= triangle[..., row : row + 1, known] @ result[..., known, :]
        if not is_unit:
            line /= triangle[..., row, row, None, None]
    return result


def cholesky(matrices: Array) -> tuple[Array, Array]:
    """The lower factor and `info`. From a fault onwards, the factor means nothing."""
    factor = np.tril(widened(matrices))
    for step in range(factor.shape[-1]):
        column = factor[..., step:, step : step + 1]
        column -= factor[..., step:, :step] @ adjoint(factor[..., step : step + 1, :step])
        column /= np.sqrt(column[..., :1, :].real)
    return factor, first_fault(np.isnan(np.diagonal(factor, 0, -2, -1)))


def with_settled_signs(vectors: Array) -> Any:
    """Real eigenvectors whose signs do not depend on the algorithm that found them."""
    if vectors.dtype.kind == "c":
        return vectors
    weights = 1 / (np.arange(vectors.shape[-2]) + SIGN_WEIGHT_OFFSET)
    return np.where((weights @ vectors)[..., None, :] < 0, -vectors, vectors)


def reflect(reflectors: Array, scales: Array, matrices: Array, is_adjoint: bool) -> Array:
    """Multiplies by Q, or its adjoint, given the reflections that QR leaves below a diagonal."""
    result, scales = widened(matrices), scales.conj() if is_adjoint else scales
    for step in range(scales.shape[-1])[:: 1 if is_adjoint else -1]:
        vector = widened(reflectors[..., step:, step : step + 1])
        vector[..., 0, 0] = 1
        rest = result[..., step:, :]
        rest -= scales[..., step, None, None] * vector * (adjoint(vector) @ rest)
    return result


# With a norm below 1, the first term left out is below the rounding of double precision.
_TAYLOR_TERMS = 18


def exponential(matrices: Array) -> Array:
    """Halves each matrix until Taylor's series converges fast, and squares as many times."""
    norms = abs(widened(matrices)).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
    halvings = np.maximum(np.frexp(norms)[1], 0)
    small = matrices * np.ldexp(1.0, -halvings)
    result = identity = np.eye(matrices.shape[-1])
    for term in range(_TAYLOR_TERMS, 0, -1):
        result = identity + small @ result / term
    for done in range(halvings.max(initial=0)):
        result = np.where(done < halvings, result @ result, result)
    return result
