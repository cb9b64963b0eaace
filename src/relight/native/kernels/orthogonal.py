"""QR and the singular values of one small matrix of doubles, stored by columns."""

from __future__ import annotations

from relight.native.kernels.factoring import EPSILON, subtract_multiple
from relight.native.kernels.symmetric import NEGLIGIBLE, dot, normalise, rotate
from relight.native.routines.language import Decline, Pointer, bits_of, intrinsic, routine

_MOST_SWEEPS = 40


@routine(inline=True)
def _reflect(v: Pointer[float], scale: float, line: Pointer[float], count: int) -> None:
    """Applies `I - scale v v'`, taking `v[0]` for 1."""
    if scale != 0:
        part = scale * (line[0] + dot(v + 1, line + 1, count - 1))
        line[0] -= part
        subtract_multiple(line + 1, v + 1, part, count - 1)


@routine(declines=True)
def factor_qr(
    matrix: Pointer[float], rows: int, columns: int, basis: Pointer[float], width: int
) -> None:
    """Leaves R in `matrix`, and `width` columns of Q in `basis`, with LAPACK's signs.

    `basis` has room for one more column.
    """
    unit = normalise(matrix, rows * columns)
    scales, steps = basis + rows * width, min(rows, columns)
    for step in range(steps):
        v, count, is_zero = matrix + step * rows + step, rows - step, True
        for row in range(1, count):
            is_zero &= v[row] == 0
        scales[step] = 0.0
        if is_zero:
            continue
        length = intrinsic("sqrt", dot(v, v, count))
        if length < NEGLIGIBLE:
            raise Decline
        head = v[0]
        v[0] = length if bits_of(head) < 0 else -length
        scales[step] = (v[0] - head) / v[0]
        for row in range(1, count):
            v[row] /= head - v[0]
        for column in range(1, columns - step):
            _reflect(v, scales[step], v + column * rows, count)
    for column in range(width):
        line = basis + column * rows
        for row in range(rows):
            line[row] = float(row == column)
        for step in range(min(column, steps - 1), -1, -1):
            _reflect(matrix + step * rows + step, scales[step], line + step, rows - step)
    for column in range(columns):
        for row in range(rows):
            place = column * rows + row
            matrix[place] = matrix[place] * unit if row <= column else 0.0


@routine(inline=True)
def _make_orthogonal(first: Pointer[float], second: Pointer[float], count: int) -> bool:
    """Says whether it had to turn them."""
    a, b, mixed = dot(first, first, count), dot(second, second, count), dot(first, second, count)
    bound = count * EPSILON * intrinsic("sqrt", a) * intrinsic("sqrt", b)
    if abs(mixed) <= bound + NEGLIGIBLE:
        return False
    half = (a - b) / 2
    root = intrinsic("sqrt", half * half + mixed * mixed)
    tangent = mixed / (half + root if half >= 0 else half - root)
    cosine = 1 / intrinsic("sqrt", 1 + tangent * tangent)
    rotate(first, second, cosine, cosine * tangent, count)
    return True


@routine(declines=True)
def find_singular_values(
    matrix: Pointer[float], rows: int, columns: int, values: Pointer[float]
) -> None:
    """Turns pairs of columns until all are orthogonal (Jacobi). Their lengths are the values."""
    unit, sweeps, has_turned = normalise(matrix, rows * columns), 0, True
    while has_turned:
        sweeps, has_turned = sweeps + 1, False
        if sweeps > _MOST_SWEEPS:
            raise Decline
        for second in range(columns):
            for first in range(second):
                has_turned |= _make_orthogonal(matrix + first * rows, matrix + second * rows, rows)
    for column in range(columns):
        line, place = matrix + column * rows, column
        length = intrinsic("sqrt", dot(line, line, rows)) * unit
        while place and values[place - 1] < length:
            values[place] = values[place - 1]
            place -= 1
        values[place] = length
