"""LU, Cholesky and triangular solves of one small matrix of doubles, stored by columns."""

from __future__ import annotations

import math

from relight.native.kernels.abi import Strip, each_vector
from relight.native.llvm.builder import F64, Function, Ty, Val
from relight.native.routines.language import Pointer, intrinsic, macro, routine

EPSILON = 2.0**-52
# The lanes of the loops along a column.
WIDTHS = 4, 1


def _emit_subtraction(function: Function, line: Val, other: Val, factor: Val, count: Val) -> None:
    def subtract(strip: Strip) -> None:
        old, term = (each.at(F64, strip.start) for each in (line, other))
        vector = Ty("double", strip.lanes)
        old.store(old.load(vector) - term.load(vector) * factor.splat(strip.lanes))

    each_vector(count.like(0), count, WIDTHS, subtract)


@macro(_emit_subtraction)
def subtract_multiple(
    line: Pointer[float], other: Pointer[float], factor: float, count: int
) -> None:
    """LLVM's own vector loops would leave all of so short a line to their scalar tail."""
    raise NotImplementedError


@routine(inline=True)
def factor_lu(matrix: Pointer[float], rows: int, columns: int, pivots: Pointer[int]) -> int:
    """Takes the steps of `elimination.lu`, with pivots from 0, and gives `info`."""
    info = 0
    for step in range(min(rows, columns)):
        column, chosen = matrix + step * rows, step
        largest = abs(column[step])
        for row in range(step + 1, rows):
            if not abs(column[row]) <= largest and largest == largest:
                chosen, largest = row, abs(column[row])
        pivots[step] = chosen
        if chosen != step:
            for number in range(columns):
                other = matrix + number * rows
                other[step], other[chosen] = other[chosen], other[step]
        pivot = column[step]
        if pivot != 0:
            for row in range(step + 1, rows):
                column[row] /= pivot
        elif not info:
            info = step + 1
        for number in range(step + 1, columns):
            other = matrix + number * rows
            subtract_multiple(other + step + 1, column + step + 1, other[step], rows - step - 1)
    return info


@routine(inline=True)
def has_doubtful_pivot(factors: Pointer[float], size: int) -> bool:
    """Whether a pivot is no more than the rounding of the terms that cancelled in it."""
    for step in range(size):
        terms = 0.0
        for earlier in range(step):
            terms += abs(factors[earlier * size + step] * factors[step * size + earlier])
        if abs(factors[step * size + step]) < 4 * EPSILON * size * terms:
            return True
    return False


@routine(inline=True)
def substitute_down(lower: Pointer[float], size: int, line: Pointer[float], is_unit: bool) -> None:
    for step in range(size):
        column = lower + step * size
        if not is_unit:
            line[step] /= column[step]
        subtract_multiple(line + step + 1, column + step + 1, line[step], size - step - 1)


@routine(inline=True)
def substitute_up(upper: Pointer[float], size: int, line: Pointer[float], is_unit: bool) -> None:
    for step in range(size - 1, -1, -1):
        column = upper + step * size
        if not is_unit:
            line[step] /= column[step]
        subtract_multiple(line, column, line[step], step)


@routine(inline=True)
def factor_cholesky(matrix: Pointer[float], size: int) -> int:
    """Takes the steps of `elimination.cholesky`. Gives `info`, or -1 if rounding decides it."""
    info = 0
    for step in range(size):
        column = matrix + step * size
        given = column[step]
        for number in range(step):
            earlier = matrix + number * size
            subtract_multiple(column + step, earlier + step, earlier[step], size - step)
        if abs(column[step]) < 4 * EPSILON * size * given or given == math.inf:
            return -1
        root = intrinsic("sqrt", column[step])
        for row in range(step):
            column[row] = 0.0
        for row in range(step, size):
            column[row] /= root
        if column[step] != column[step] and not info:
            info = step + 1
    return info
