"""The routines of linear algebra on one small matrix of a batch.

Each copies it to `room` as doubles, so results are rounded once, as in the Python engine. Where
rounding would decide whether a matrix is singular, they decline, and that engine's verdict stands.
"""

from __future__ import annotations

from typing import NamedTuple

from relight.native.kernels import factoring
from relight.native.kernels.orthogonal import factor_qr, find_singular_values
from relight.native.kernels.symmetric import diagonalise
from relight.native.routines.language import (
    Decline,
    Element,
    Pointer,
    Static,
    convert,
    is_below,
    routine,
)
from relight.native.runtime.c_library import exp, log

# A product of two numbers in this range neither overflows nor underflows.
_SMALL, _LARGE = 1e-150, 1e150


class Strides(NamedTuple):
    down: int
    across: int


@routine
def _load(
    room: Pointer[float], matrix: Pointer[Element], strides: Strides, rows: int, columns: int
) -> None:
    for column in range(columns):
        for row in range(rows):
            room[column * rows + row] = matrix[row * strides.down + column * strides.across]


@routine
def _store(
    matrix: Pointer[Element], strides: Strides, room: Pointer[float], rows: int, columns: int
) -> None:
    for column in range(columns):
        for row in range(rows):
            matrix[row * strides.down + column * strides.across] = room[column * rows + row]


@routine
def _determinant(
    matrix: Pointer[Element], strides: Strides, size: int, room: Pointer[float]
) -> tuple[float, float]:
    """A factor, and the logarithm of another that takes what the first could not hold."""
    pivots = convert(Pointer[int], room + size * size)
    _load(room, matrix, strides, size, size)
    if factoring.factor_lu(room, size, size, pivots):
        return 0.0, 0.0
    product, logarithm = 1.0, 0.0
    for step in range(size):
        pivot = room[step * size + step]
        if not (_SMALL < abs(pivot) < _LARGE and _SMALL < abs(product) < _LARGE):
            logarithm += log(abs(pivot)) + log(abs(product))
            product, pivot = -1.0 if product < 0 else 1.0, -1.0 if pivot < 0 else 1.0
        product *= pivot if pivots[step] == step else -pivot
    return product, logarithm


@routine
def determinant(
    result: Pointer[Element],
    matrix: Pointer[Element],
    strides: Strides,
    size: int,
    room: Pointer[float],
) -> None:
    product, logarithm = _determinant(matrix, strides, size, room)
    if logarithm != 0:
        product = exp(logarithm + log(abs(product))) * (-1.0 if product < 0 else 1.0)
    result[0] = product


@routine
def sign_and_log_determinant(
    sign: Pointer[Element],
    result: Pointer[Element],
    matrix: Pointer[Element],
    strides: Strides,
    size: int,
    room: Pointer[float],
) -> None:
    product, logarithm = _determinant(matrix, strides, size, room)
    sign[0], result[0] = int(product > 0) - int(product < 0), logarithm + log(abs(product))


@routine(declines=True)
def solve(
    result: Pointer[Element],
    info: Pointer[Element],
    matrix: Pointer[Element],
    strides: Strides,
    right: Pointer[Element],
    right_strides: Strides,
    size: int,
    width: int,
    room: Pointer[float],
) -> None:
    line = room + size * size
    pivots = convert(Pointer[int], line + size)
    _load(room, matrix, strides, size, size)
    info[0] = factoring.factor_lu(room, size, size, pivots)
    if factoring.has_doubtful_pivot(room, size):
        raise Decline
    for column in range(width):
        _load(line, right + column * right_strides.across, right_strides, size, 1)
        for row in range(size):
            line[row], line[pivots[row]] = line[pivots[row]], line[row]
        factoring.substitute_down(room, size, line, True)
        factoring.substitute_up(room, size, line, False)
        _store(result + column, Strides(width, 1), line, size, 1)


@routine
def substitute(
    result: Pointer[Element],
    result_strides: Strides,
    triangle: Pointer[Element],
    strides: Strides,
    right: Pointer[Element],
    right_strides: Strides,
    size: int,
    width: int,
    room: Pointer[float],
    is_upper: int,
    is_unit: int,
) -> None:
    line = room + size * size
    _load(room, triangle, strides, size, size)
    for column in range(width):
        _load(line, right + column * right_strides.across, right_strides, size, 1)
        if is_upper:
            factoring.substitute_up(room, size, line, bool(is_unit))
        else:
            factoring.substitute_down(room, size, line, bool(is_unit))
        _store(result + column * result_strides.across, result_strides, line, size, 1)


@routine
def lu(
    factors: Pointer[Element],
    swaps: Pointer[Element],
    info: Pointer[Element],
    matrix: Pointer[Element],
    strides: Strides,
    rows: int,
    columns: int,
    room: Pointer[float],
) -> None:
    pivots = convert(Pointer[int], room + rows * columns)
    _load(room, matrix, strides, rows, columns)
    info[0] = factoring.factor_lu(room, rows, columns, pivots)
    _store(factors, Strides(columns, 1), room, rows, columns)
    for step in range(min(rows, columns)):
        swaps[step] = pivots[step] + 1


@routine(declines=True)
def row_order(
    order: Pointer[int], rows: int, pivots: Pointer[Element], stride: int, count: int
) -> None:
    for row in range(rows):
        order[row] = row
    for step in range(count):
        chosen = pivots[step * stride] - 1
        if step >= rows or not is_below(chosen, rows):
            raise Decline
        order[step], order[chosen] = order[chosen], order[step]


@routine(declines=True)
def cholesky(
    factor: Pointer[Element],
    info: Pointer[Element],
    matrix: Pointer[Element],
    strides: Strides,
    size: int,
    room: Pointer[float],
) -> None:
    _load(room, matrix, strides, size, size)
    info[0] = factoring.factor_cholesky(room, size)
    if info[0] < 0:
        raise Decline
    _store(factor, Strides(size, 1), room, size, size)


@routine(declines=True)
def eigh(
    values: Pointer[Element],
    vectors: Pointer[Element],
    matrix: Pointer[Element],
    strides: Strides,
    size: int,
    room: Pointer[float],
    has_vectors: Static[bool],
) -> None:
    """Reads the lower triangle."""
    _load(room, matrix, strides, size, size)
    for column in range(size):
        for row in range(column):
            room[column * size + row] = room[row * size + column]
    found_vectors, found_values = room + size * size, room + 2 * size * size
    diagonalise(room, size, found_values, found_vectors, size if has_vectors else 0)
    _store(values, Strides(1, 0), found_values, size, 1)
    if has_vectors:
        _store(vectors, Strides(size, 1), found_vectors, size, size)


@routine(declines=True)
def qr(
    basis: Pointer[Element],
    triangle: Pointer[Element],
    matrix: Pointer[Element],
    strides: Strides,
    rows: int,
    columns: int,
    width: int,
    room: Pointer[float],
) -> None:
    _load(room, matrix, strides, rows, columns)
    factor_qr(room, rows, columns, room + rows * columns, width)
    _store(basis, Strides(width, 1), room + rows * columns, rows, width)
    for column in range(columns):
        _store(triangle + column, Strides(columns, 1), room + column * rows, width, 1)


@routine(declines=True)
def singular_values(
    values: Pointer[Element],
    matrix: Pointer[Element],
    strides: Strides,
    rows: int,
    columns: int,
    room: Pointer[float],
) -> None:
    if rows < columns:
        rows, columns, strides = columns, rows, Strides(strides.across, strides.down)
    _load(room, matrix, strides, rows, columns)
    find_singular_values(room, rows, columns, room + rows * columns)
    _store(values, Strides(1, 0), room + rows * columns, columns, 1)
