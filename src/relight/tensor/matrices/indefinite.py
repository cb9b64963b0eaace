"""Bunch and Kaufman's factorization of one symmetric or Hermitian matrix, stored as LAPACK does.

D has blocks of size 1 or 2. A pivot is the row, from 1, that was swapped with its block's last;
it is negative, and given twice, for a block of size 2.
"""

from __future__ import annotations

import numpy as np

from relight.errors import runtime_error
from relight.tensor.core import Array
from relight.tensor.matrices.elimination import widened

# Bunch and Kaufman's pivoting threshold, which minimizes the bound on element growth.
_ALPHA = (1 + 17**0.5) / 8


def _mirrored(matrix: Array, is_hermitian: bool) -> Array:
    return matrix.T.conj() if is_hermitian else matrix.T


def _completed(lower: Array, is_hermitian: bool) -> Array:
    below, diagonal = np.tril(lower, -1), lower.diagonal()
    middle = np.diag(diagonal.real if is_hermitian else diagonal)
    whole: Array = widened(below + middle + _mirrored(below, is_hermitian))
    return whole


def _next_block(rest: Array) -> tuple[int, int]:
    """The size of the next pivot block, and the row to swap into it."""
    sizes = abs(rest.real) + abs(rest.imag)
    corner, rival = sizes[0, 0], int(np.argmax(sizes[:, 0] * (np.arange(len(rest)) > 0)))
    in_column = sizes[rival, 0]
    if not corner < _ALPHA * in_column:
        return 1, 0
    in_row = np.delete(sizes[rival], rival).max()
    if corner >= _ALPHA * in_column * (in_column / in_row):
        return 1, 0
    return (1 if sizes[rival, rival] >= _ALPHA * in_row else 2), rival


def _divided(block: Array, right: Array) -> Array:
    """Gives infinities for a singular block, where `numpy.linalg.solve` would raise."""
    if len(block) == 1:
        return right / block
    (a, b), (c, d) = block
    quotient: Array = np.array([[d, -b], [-c, a]]) @ right / (a * d - b * c)
    return quotient


def factor(lower: Array, is_hermitian: bool) -> tuple[Array, Array, int]:
    """L and D in one triangle, the pivots, and `info`."""
    matrix, pivots = _completed(lower, is_hermitian), np.zeros(len(lower), int)
    start = info = 0
    while start < len(matrix):
        rest = matrix[start:, start:]
        size, rival = _next_block(rest)
        for lines in (rest, rest.T):
            lines[[size - 1, rival]] = lines[[rival, size - 1]]
        if size == 1 and not abs(rest[0, 0]) > 0:
            info = info or start + 1
        else:
            multipliers = _divided(rest[:size, :size], rest[:size, size:])
            rest[size:, size:] -= rest[size:, :size] @ multipliers
            rest[size:, :size] = _mirrored(multipliers, is_hermitian)
        pivots[start : start + size] = (start + rival + 1) * (1 if size == 1 else -1)
        start += size
    return np.tril(matrix), pivots, info


def solve(factors: Array, pivots: Array, right: Array, is_hermitian: bool) -> Array:
    result, steps, start = widened(right), [], 0
    while start < len(pivots):
        end = start + (1 if pivots[start] > 0 else 2)
        if end > len(pivots) or not 1 <= abs(pivots[start]) <= len(pivots):
            raise runtime_error(f"{pivots.tolist()} are not the pivots of an LDL factorization")
        block, swap = slice(start, end), [end - 1, abs(pivots[start]) - 1]
        result[swap] = result[swap[::-1]]
        result[end:] -= factors[end:, block] @ result[block]
        result[block] = _divided(_completed(factors[block, block], is_hermitian), result[block])
        steps.append((block, swap))
        start = end
    for block, swap in reversed(steps):
        multipliers = _mirrored(factors[block.stop :, block], is_hermitian)
        result[block] -= multipliers @ result[block.stop :]
        result[swap] = result[swap[::-1]]
    return result
