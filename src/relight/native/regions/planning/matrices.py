"""The steps that factor matrices and solve with them. A process leaves large ones to LAPACK."""

from __future__ import annotations

import functools
from math import prod
from typing import Any

from relight.native.kernels import matrices
from relight.native.regions.planning.batches import Fixed, Planner, Scratch, routine_step
from relight.native.regions.planning.steps import Step
from relight.native.regions.trace import Call, Operand
from relight.tensor.dtypes import FLOAT64
from relight.tensor.layout import Dims, contiguous_strides
from relight.tensor.matrices import linalg
from relight.tensor.primitive import Primitive
from relight.tensor.sizes import is_symbolic, least, most

# Beyond these, LAPACK's blocks are worth a return to Python.
_MOST_ROWS, _MOST_SINGULAR_VALUES = 64, 12
_MOST_TO_UNROLL = 4


def _results(node: Call, matrix: Operand, *shapes: Dims) -> list[Operand]:
    """Those of a `Several`, each a batch of this shape."""
    results, start = [], 0
    for shape in shapes:
        sizes = (*matrix.sizes[:-2], *shape)
        results.append(Operand(node, start, sizes, contiguous_strides(sizes)))
        start += prod(sizes)
    return results


def _strided(matrix: Operand) -> tuple[Operand, Dims]:
    return matrix, matrix.strides[-2:]


def _unrolled(size: int) -> int | Fixed:
    return size if is_symbolic(size) or size > _MOST_TO_UNROLL else Fixed(size)


def _room(matrix: Operand, copies: int = 1) -> Scratch:
    rows, columns = matrix.sizes[-2:]
    return Scratch(FLOAT64.size * rows * (copies * columns + 2))


def suits_lapack(node: Call) -> bool:
    if node.primitive not in PLANNERS or node.primitive is linalg.row_order:
        return False
    sizes = node.operands[0].sizes[-2:]
    is_singular = node.primitive is linalg.singular_values.packed
    return most(*sizes) > _MOST_ROWS or (is_singular and least(*sizes) > _MOST_SINGULAR_VALUES)


def _steps(node: Call, routine: object, matrix: Operand, *args: Any, passes: int) -> list[Step]:
    """The routine takes about as long as `passes` passes over the matrix."""
    *batch, rows, columns = matrix.sizes
    cost = 20 + rows * columns * passes // 2
    return [routine_step(node, routine, batch, *args, nanoseconds=cost)]


def _on_square(routine: object, *ranks: int) -> Planner:
    """For a routine whose results are a number or a matrix for each matrix, by their ranks."""

    def steps(node: Call, matrix: Operand) -> list[Step]:
        size = matrix.sizes[-1]
        results = _results(node, matrix, *((size,) * rank for rank in ranks))
        args = *results, *_strided(matrix), _unrolled(size), _room(matrix)
        return _steps(node, routine, matrix, *args, passes=size)

    return steps


def _solving_steps(node: Call, matrix: Operand, right: Operand) -> list[Step]:
    size, width = right.sizes[-2:]
    results = _results(node, matrix, (size, width), ())
    args = *results, *_strided(matrix), *_strided(right), _unrolled(size), width, _room(matrix)
    return _steps(node, matrices.solve, matrix, *args, passes=size + width)


def _substituting_steps(
    node: Call, triangle: Operand, right: Operand, is_upper: bool, is_unit: bool
) -> list[Step]:
    size, width = right.sizes[-2:]
    sides = *_strided(node.whole), *_strided(triangle), *_strided(right)
    args = *sides, _unrolled(size), width, _room(triangle), int(is_upper), int(is_unit)
    return _steps(node, matrices.substitute, triangle, *args, passes=width)


def _lu_steps(node: Call, matrix: Operand) -> list[Step]:
    rows, columns = matrix.sizes[-2:]
    results = _results(node, matrix, (rows, columns), (least(rows, columns),), ())
    args = *results, *_strided(matrix), rows, columns, _room(matrix)
    return _steps(node, matrices.lu, matrix, *args, passes=rows)


def _row_order_steps(node: Call, pivots: Operand, rows: int) -> list[Step]:
    *batch, count = pivots.sizes
    args = node.whole, rows, pivots, pivots.strides[-1], count
    return [routine_step(node, matrices.row_order, batch, *args, nanoseconds=2 * rows)]


def _eigenvalue_steps(has_vectors: bool, node: Call, matrix: Operand, is_upper: bool) -> list[Step]:
    size, (down, across) = matrix.sizes[-1], matrix.strides[-2:]
    values, vectors = _results(node, matrix, (size,), (size, size) if has_vectors else (0,))
    strides = (across, down) if is_upper else (down, across)
    args = values, vectors, matrix, strides, size, _room(matrix, 2), has_vectors
    return _steps(node, matrices.eigh, matrix, *args, passes=60 + 3 * size)


def _qr_steps(node: Call, matrix: Operand, width: int) -> list[Step]:
    rows, columns = matrix.sizes[-2:]
    results = _results(node, matrix, (rows, width), (width, columns))
    room = Scratch(FLOAT64.size * rows * (columns + width + 1))
    args = *results, *_strided(matrix), rows, columns, width, room
    return _steps(node, matrices.qr, matrix, *args, passes=2 * width)


def _singular_value_steps(node: Call, matrix: Operand) -> list[Step]:
    rows, columns = matrix.sizes[-2:]
    count = least(rows, columns)
    args = *_results(node, matrix, (count,)), *_strided(matrix), rows, columns, _room(matrix)
    return _steps(node, matrices.singular_values, matrix, *args, passes=20 * count)


PLANNERS: dict[Primitive, Planner] = {
    linalg.determinant: _on_square(matrices.determinant, 0),
    linalg.sign_and_log_determinant.packed: _on_square(matrices.sign_and_log_determinant, 0, 0),
    linalg.cholesky.packed: _on_square(matrices.cholesky, 2, 0),
    linalg.solve.packed: _solving_steps,
    linalg.substitute: _substituting_steps,
    linalg.lu.packed: _lu_steps,
    linalg.qr.packed: _qr_steps,
    linalg.singular_values.packed: _singular_value_steps,
    linalg.row_order: _row_order_steps,
    linalg.eigh.packed: functools.partial(_eigenvalue_steps, True),
    linalg.eigvalsh.packed: functools.partial(_eigenvalue_steps, False),
}
