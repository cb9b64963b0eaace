"""Covers a `Contract` node with register tiles: one step for the bulk, and one for each edge."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from relight.native.kernels.matmul import BATCH_DIMS, Geometry, MatmulSpec
from relight.native.kernels.target import Target
from relight.native.planning.packing import pack
from relight.native.planning.steps import Step
from relight.native.trace import Constant, Contract, Operand
from relight.tensor.layout import coalesce, contiguous_strides

_MOST_ROWS = 6
# Two FMA units with a latency of four need this many independent sums.
_SUMS_IN_FLIGHT = 8
# A block of rows stays in the second-level cache while every column passes over it.
_BLOCK_BYTES = 128 * 1024
_NANOSECONDS_PER_VECTOR = 0.2


class _Loop(NamedTuple):
    """A loop over the result, with the stride of each operand."""

    size: int
    result: int = 0
    left: int = 0
    right: int = 0
    bias: int = 0


def _merged(sizes: Sequence[int], *strides: Sequence[int]) -> list[_Loop]:
    lengths, steps = coalesce(sizes, strides)
    return [_Loop(*loop) for loop in zip(lengths, *steps)]


class _Tiling:
    def __init__(self, node: Contract, target: Target) -> None:
        self._node = node
        self._lanes = target.lanes(node.dtype)
        self._panel_vectors = target.panel_vectors
        self._left, self._right, self._bias = left, right, bias = node.operands
        outer = len(node.sizes) - 1
        width = self._lanes * self._panel_vectors
        self._panel_step = width
        if isinstance(right.node, Constant):
            right = self._right = _packed(right, outer, width)
            self._panel_step = width * prod(left.sizes[outer:])
        depth = _merged(
            left.sizes[outer:], [0] * len(left.sizes), left.strides[outer:], right.strides[outer:]
        )
        self._outer_depth, self._inner_depth = [_Loop(1)] * (2 - len(depth)) + sorted(depth)
        loops = _merged(node.sizes[:outer], node.strides, left.strides, right.strides, bias.strides)
        # The rows are the longest loop along which the weights stay the same.
        self._rows = max(
            (loop for loop in loops if not (loop.right or loop.bias)), default=_Loop(1)
        )
        self._batch = [loop for loop in loops if loop is not self._rows]

    def steps(self) -> Iterator[Step]:
        count, columns = self._rows.size, self._node.sizes[-1]
        full, rest = divmod(count, _MOST_ROWS)
        padding = [_Loop(1)] * BATCH_DIMS
        # Batch loops beyond those of the kernel are unrolled.
        unrolled, batch = self._batch[:-BATCH_DIMS], (padding + self._batch)[-BATCH_DIMS:]
        for indices in itertools.product(*(range(loop.size) for loop in unrolled)):
            for first_row, rows, row_tiles in ((0, _MOST_ROWS, full), (count - rest, rest, 1)):
                if rows and row_tiles:
                    moves = [*zip(indices, unrolled), (first_row, self._rows)]
                    shift = _Loop(
                        *(sum(i * loop[field] for i, loop in moves) for field in range(5))
                    )
                    yield from self._across(columns, shift, batch, rows, row_tiles)

    def _across(
        self, columns: int, shift: _Loop, batch: list[_Loop], rows: int, row_tiles: int
    ) -> Iterator[Step]:
        panels = max(1, _SUMS_IN_FLIGHT // (rows * self._panel_vectors))
        tile_width = panels * self._panel_vectors * self._lanes
        full, rest = divmod(columns, tile_width)
        outer, inner, node = self._outer_depth, self._inner_depth, self._node
        depth = outer.size * inner.size
        per_block = max(1, _BLOCK_BYTES // (rows * depth * node.dtype.size))
        for first_tile, width, column_tiles in ((0, tile_width, full), (full, rest, 1)):
            if not (width and column_tiles):
                continue
            vectors, column = -(-width // self._lanes), first_tile * tile_width
            geometry = Geometry(
                *(row_tiles, per_block, column_tiles, width % self._lanes),
                *(self._rows.result, self._rows.left, panels * self._panel_step, self._panel_step),
                *(outer.size, outer.left, outer.right, inner.size, inner.left, inner.right),
            )
            tiles = prod(loop.size for loop in batch) * column_tiles
            yield Step(
                MatmulSpec(node.dtype, rows, vectors, width % self._lanes > 0),
                node.whole.viewed((), (), shift.result + column),
                [
                    self._left.viewed((), (), shift.left),
                    self._right.viewed((), (), shift.right + first_tile * geometry.right_tile_step),
                    self._bias.viewed((), (), shift.bias + column),
                ],
                [*geometry, *(number for field in zip(*batch) for number in field)],
                f"{node.name} {node.dtype} {rows * row_tiles} x {depth} x {width * column_tiles}",
                node.frame,
                units=tiles * -(-row_tiles // per_block),
                nanoseconds=tiles * row_tiles * rows * vectors * depth * _NANOSECONDS_PER_VECTOR,
            )


def _packed(right: Operand, outer: int, width: int) -> Operand:
    """`right` in panels. Its strides are then those within one panel."""
    varying = [dim for dim in range(outer) if right.strides[dim] and right.sizes[dim] > 1]
    dims = [*varying, *range(outer, len(right.sizes))]
    packed = pack(
        right.viewed([right.sizes[d] for d in dims], [right.strides[d] for d in dims]),
        len(varying),
        width,
    )
    batch_strides = dict(zip(varying, packed.batch_strides))
    depth_strides = contiguous_strides((*right.sizes[outer:-1], width))
    return Operand(
        packed, 0, right.sizes, (*(batch_strides.get(d, 0) for d in range(outer)), *depth_strides)
    )


def contract_steps(node: Contract, target: Target) -> Iterator[Step]:
    return _Tiling(node, target).steps()
