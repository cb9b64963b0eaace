"""The matrix product kernel: one shape of register tile, over a block of the result.

The left operand may have any strides, and its depth two loops, which makes the overlapping
windows of a convolution a matrix without copying them. The right operand has consecutive columns
within panels. A unit of work is one batch entry, block of rows, and tile of columns.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from relight.native.kernels.abi import Kernel, first_lanes, load_vector, store_vector, stored_type
from relight.native.kernels.llvm import Function, Val
from relight.native.kernels.target import Target
from relight.tensor.dtypes import DType

BATCH_DIMS = 3
T = TypeVar("T")


class Geometry(NamedTuple, Generic[T]):
    """The kernel's integers. Steps count elements.

    They follow the addresses of the result, left, right and bias. After them come the batch sizes
    and, for each of those four operands, its batch strides.
    """

    row_tiles: T
    tiles_per_block: T
    column_tiles: T
    last_lanes: T
    result_row_step: T
    left_row_step: T
    right_tile_step: T
    right_panel_step: T
    outer_depth: T
    left_outer_step: T
    right_outer_step: T
    inner_depth: T
    left_inner_step: T
    right_inner_step: T


class MatmulSpec(NamedTuple):
    dtype: DType
    rows: int
    vectors: int
    # Whether the last vector has only `last_lanes` columns.
    is_ragged: bool

    def generate(self, target: Target) -> Function:
        return _Generator(self, target).finish()


class _Generator:
    def __init__(self, spec: MatmulSpec, target: Target) -> None:
        self._spec = spec
        self._panel_vectors = target.panel_vectors
        self._lanes = target.lanes(spec.dtype)
        self._element = stored_type(spec.dtype)
        self._vector = stored_type(spec.dtype, self._lanes)
        self._kernel = kernel = Kernel()
        self._starts = [kernel.address() for _ in range(4)]
        self._geometry = Geometry(*kernel.integers(len(Geometry._fields)))
        self._batch_sizes = kernel.integers(BATCH_DIMS)
        self._batch_strides = [kernel.integers(BATCH_DIMS) for _ in self._starts]
        last_mask = first_lanes(self._geometry.last_lanes, self._lanes) if spec.is_ragged else None
        self._masks = [*[None] * (spec.vectors - 1), last_mask]

    def finish(self) -> Function:
        kernel, spec, g, element = self._kernel, self._spec, self._geometry, self._element
        blocks = (g.row_tiles + g.tiles_per_block - 1) / g.tiles_per_block
        with kernel.loop(kernel.begin, kernel.end) as unit:
            *batch, block, tile = _digits(unit, [*self._batch_sizes, blocks, g.column_tiles])
            result, left, right, bias = (
                start.at(element, _dot(batch, strides))
                for start, strides in zip(self._starts, self._batch_strides)
            )
            column = tile * (spec.vectors * self._lanes)
            first = block * g.tiles_per_block
            last = (first + g.tiles_per_block).intrinsic("smin", g.row_tiles)
            with kernel.loop(first, last) as row_tile:
                row = row_tile * spec.rows
                self._tile(
                    result.at(element, row * g.result_row_step + column),
                    left.at(element, row * g.left_row_step),
                    right.at(element, tile * g.right_tile_step),
                    bias.at(element, column),
                )
        return kernel.finish()

    def _tile(self, result: Val, left: Val, right: Val, bias: Val) -> None:
        kernel, g, element, lanes = self._kernel, self._geometry, self._element, self._lanes
        starts = [
            load_vector(bias.at(element, number * lanes), self._vector, mask)
            for number, mask in enumerate(self._masks)
        ]
        sums = [[kernel.variable(start) for start in starts] for _ in range(self._spec.rows)]
        row_offsets = [g.left_row_step * row for row in range(self._spec.rows)]
        places = [divmod(number, self._panel_vectors) for number in range(self._spec.vectors)]
        column_offsets = [g.right_panel_step * panel for panel, _ in places]
        with kernel.loop(0, g.outer_depth) as outer:
            left_cursor = kernel.variable(left.at(element, outer * g.left_outer_step))
            right_cursor = kernel.variable(right.at(element, outer * g.right_outer_step))
            with kernel.loop(0, g.inner_depth):
                here, there = left_cursor.get(), right_cursor.get()
                columns = [
                    load_vector(
                        there.at(element, offset).at(element, within * lanes), self._vector, mask
                    )
                    for offset, (_, within), mask in zip(column_offsets, places, self._masks)
                ]
                for row, offset in zip(sums, row_offsets):
                    factor = here.at(element, offset).load(element).splat(lanes)
                    for total, column in zip(row, columns):
                        total.set(factor.intrinsic("fmuladd", column, total.get()))
                left_cursor.set(here.at(element, g.left_inner_step))
                right_cursor.set(there.at(element, g.right_inner_step))
        for number, row in enumerate(sums):
            start = result.at(element, g.result_row_step * number)
            for vector, (total, mask) in enumerate(zip(row, self._masks)):
                store_vector(start.at(element, vector * lanes), total.get(), mask)


def _digits(number: Val, bases: Sequence[Val]) -> list[Val]:
    digits = []
    for base in reversed(bases[1:]):
        digits.append(number % base)
        number /= base
    return [number, *reversed(digits)]


def _dot(first: Sequence[Val], second: Sequence[Val]) -> Val:
    head, *rest = (a * b for a, b in zip(first, second))
    return sum(rest, head)
