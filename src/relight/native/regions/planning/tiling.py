"""Covers a `Contract` node with register tiles, and chooses the order that suits the caches."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from relight.native.kernels.dots import Factors
from relight.native.kernels.matmul import Geometry, MatmulSpec, Tile
from relight.native.llvm.target import Target
from relight.native.regions.operands import is_packable
from relight.native.regions.planning.chaining import LEAST_BLOCKS
from relight.native.regions.planning.epilogues import Epilogue
from relight.native.regions.planning.formulas import stride_words
from relight.native.regions.planning.packing import Packed, Weights, pack
from relight.native.regions.planning.steps import Step, expected, pitch
from relight.native.regions.trace import Depthwise, Operand
from relight.native.shapes.symbolic import is_never_below
from relight.tensor.layout import coalesce, contiguous_strides
from relight.tensor.sizes import actual, hint, if_positive, is_one, is_symbolic, is_zero, most, same

# Two FMA units with a latency of four need this many independent sums.
_SUMS_IN_FLIGHT = 8
# More rows would need more address registers than there are.
_MOST_ROWS = 8
_FEW_ROWS, _MANY_ROWS = 4, 512
_ROWS_OF_ANY_TILE = 24
_ROWS_WITH_OWN_TILE = (1, 2)
# Rows that stay in the second-level cache, and weights that stay in the first.
_BLOCK_BYTES, _GROUP_BYTES = 192 * 1024, 20 * 1024
# A block has enough tiles to pay for fetching the weights again.
_LEAST_TILES_PER_BLOCK = 16
_LARGEST_PANEL_BYTES = 512 * 1024
_LARGEST_STREAMED_BYTES = 2 * 1024 * 1024
# Two row loops cost a division for each row, which only a product this deep hides.
_DEPTH_THAT_HIDES_WRAPPING = 32
_VECTORS_PER_NANOSECOND = 5


class _Loop(NamedTuple):
    """`strides` has one for each operand: left, right and bias come last."""

    size: int
    strides: tuple[int, ...]


def _merged(sizes: Sequence[int], operand_strides: Sequence[Sequence[int]]) -> list[_Loop]:
    lengths, steps = coalesce(sizes, operand_strides)
    return [_Loop(size, tuple(strides)) for size, *strides in zip(lengths, *steps)]


def panel_vectors(
    columns: int, depth: int, lanes: int, target: Target, needs_temporary: bool = False
) -> int:
    """Depends on the weights alone, so that plans for any number of rows share their panels."""
    if is_symbolic(columns):
        return 2
    # A tile of three vectors takes all of sixteen registers.
    choices = (4, 3, 2) if target.vector_registers > 16 else (2,) if needs_temporary else (2, 3)
    if columns <= max(choices) * lanes:
        return -(-columns // lanes)

    def cost(vectors: int) -> float:
        is_large = hint(depth) * vectors * target.vector_bytes > _LARGEST_PANEL_BYTES
        handicap = 1 + 0.05 * choices.index(vectors) + 0.2 * is_large
        return -(-columns // (vectors * lanes)) * vectors * handicap

    return min(choices, key=cost)


def _tile(rows: int, panels: int, vectors: int, registers: int, may_widen: bool) -> Tile:
    """Beside its sums, a tile holds a row of a panel and an element of the left operand."""
    if is_symbolic(rows) or rows >= _FEW_ROWS:
        return Tile(min((registers - vectors - 1) // vectors, _MOST_ROWS), 1, vectors)
    widest = max(_SUMS_IN_FLIGHT // (rows * vectors), 1) if may_widen else 1
    tiles = -(-hint(panels) // widest)
    return Tile(rows, -(-hint(panels) // tiles), vectors)


def _unroll(size: int) -> int:
    if is_symbolic(size):
        return 1
    if size in (3, 5, 7):
        return size
    return 1 if size % 4 else 4


class _Tiling:
    def __init__(self, epilogue: Epilogue, target: Target, grain: int | None) -> None:
        self._epilogue, self._given_grain = epilogue, grain
        self._node = node = epilogue.product
        left, right, bias = node.operands
        self._outer = outer = len(node.sizes) - 1
        # Depth is walked in the order of the left operand's memory.
        depth = sorted(range(outer, len(right.sizes) - 1), key=lambda d: -hint(left.strides[d]))
        self._depth = prod(left.sizes[dim] for dim in depth)
        self._lanes, self._columns = target.lanes(node.dtype), node.sizes[-1]
        self._factors = factors = Factors(left.dtype, right.dtype)
        self._vectors = panel_vectors(
            self._columns, self._depth, self._lanes, target, factors.temporaries(target) > 0
        )
        self._registers = target.vector_registers - factors.temporaries(target)
        self._width = self._vectors * self._lanes
        if is_packable(right, outer) and not isinstance(right.node, Packed):
            right = self._packed(right, depth)
        self._operands = [*epilogue.operands, left, right, bias]
        self._depth_loops = _merged(
            [left.sizes[dim] for dim in depth],
            [[each.strides[dim] for dim in depth] for each in (left, right)],
        ) or [_Loop(1, (1, self._width))]
        self._batch, self._rows = self._outer_loops()

    def _packed(self, right: Operand, depth: list[int]) -> Operand:
        """`right` in panels. Its strides are then those within one panel."""
        varying = [
            d
            for d in range(self._outer)
            if not (is_zero(right.strides[d]) or is_one(right.sizes[d]))
        ]
        dims, scale = [*varying, *depth, -1], self._node.scale
        source = right.viewed([right.sizes[d] for d in dims], [right.strides[d] for d in dims])
        if scale is not None:
            scale = np.reshape(scale, [right.sizes[d] for d in (*varying, -1)])
        packed = pack(Weights(source, len(varying), scale), self._width)
        within = contiguous_strides((*source.sizes[len(varying) : -1], self._width))
        strides = dict(zip([*varying, *depth], [*packed.batch_strides, *within]))
        return Operand(
            packed, 0, right.sizes, tuple(strides.get(d, 0) for d in range(len(right.sizes)))
        )

    def _outer_loops(self) -> tuple[list[_Loop], list[_Loop]]:
        """The batch loops, and the rows: one or two loops along which the weights stay the same."""
        loops = _merged(self._node.sizes[: self._outer], [each.strides for each in self._operands])
        still = [n for n, loop in enumerate(loops) if all(map(is_zero, loop.strides[-2:]))]
        count = 2 if hint(self._depth) >= _DEPTH_THAT_HIDES_WRAPPING else 1
        chosen = sorted(sorted(still, key=lambda n: hint(loops[n].size))[-count:])
        rows = [loops[n] for n in chosen] or [_Loop(1, (0,) * len(self._operands))]
        return [loop for n, loop in enumerate(loops) if n not in chosen], rows

    def _geometry(
        self, tile: Tile, few: Sequence[Tile], panels: int, rows: int, entries: int
    ) -> tuple[Geometry[int], int]:
        """Also gives the number of shares."""
        right, item = self._operands[-2], self._factors.left.size
        panel_bytes = hint(self._depth) * self._width * right.dtype.size
        row_bytes = hint(self._depth) * self._factors.group * item
        if len(self._depth_loops) > 1:
            # Windows overlap, so that a row brings less than its depth into the cache.
            row_bytes = min(row_bytes, max(abs(hint(self._rows[-1].strides[-3])), 1) * item)

        def group_for(tile: Tile) -> int:
            if isinstance(self._node, Depthwise):
                return panels
            return max(_GROUP_BYTES // (panel_bytes * tile.panels), 1) * tile.panels

        group = group_for(tile)
        for each in reversed(few):
            group = if_positive(rows - each.rows, group, group_for(each))
        block = max(_BLOCK_BYTES // (row_bytes * tile.rows), _LEAST_TILES_PER_BLOCK) * tile.rows
        step = right.node.panel_step if isinstance(right.node, Packed) else 0
        # Where weights outweigh the rows, threads divide them, and each is fetched just once.
        weights = min(hint(panels) * panel_bytes, _LARGEST_STREAMED_BYTES)
        lead = weights - rows * entries * row_bytes
        is_shared = all(is_zero(loop.strides[-2]) for loop in self._batch)
        # A free number of rows may be small. Many gain more from a chain, which needs one share.
        may_lead = hint(lead) > 0 or (is_symbolic(lead) and hint(rows * entries) < _MANY_ROWS)
        if not (is_shared and may_lead and hint(panels) > hint(group_for(tile))):
            return Geometry(self._columns, panels, panels, group, block, step), 1
        share, block = if_positive(lead, group, panels), if_positive(lead, rows, block)
        shares = if_positive(lead, -(-panels // most(group, 1)), 1)
        return Geometry(self._columns, panels, share, group, block, step), shares

    def _few_rows(self, rows: int, panels: int) -> tuple[Tile, ...]:
        """The tiles that the kernel turns to when a free number of rows is that small."""
        if not is_symbolic(rows) or isinstance(self._node, Depthwise):
            return ()
        counts = (n for n in _ROWS_WITH_OWN_TILE if not is_never_below(rows, n + 1))
        return tuple(_tile(n, panels, self._vectors, self._registers, True) for n in counts)

    def step(self) -> Step:
        node, operands, linear = self._node, self._operands, self._epilogue.linear
        rows, entries = (prod(loop.size for loop in each) for each in (self._rows, self._batch))
        panels, is_depthwise = -(-self._columns // self._width), isinstance(node, Depthwise)
        tile = _tile(rows, panels, self._vectors, self._registers, not is_depthwise)
        # The positions of a convolution are hardly ever few, and each tile takes time to compile.
        few = self._few_rows(rows, panels) if len(self._depth_loops) == 1 else ()
        geometry, shares = self._geometry(tile, few, panels, rows, entries)
        loops = [*self._batch, *self._rows]
        *finishing, left, right, bias = zip(*(loop.strides for loop in loops))
        formula = linear.formula(
            operands[0], [(*steps, each.strides[-1]) for steps, each in zip(finishing, operands)]
        )
        innermost, is_inner = self._depth_loops[-1], is_one(shares) and self._is_batch_inner(rows)
        is_packed = isinstance(operands[-2].node, Packed)
        spec = MatmulSpec(
            node.dtype,
            self._factors,
            tile,
            few,
            int(not is_symbolic(self._columns) and self._columns < self._width),
            is_symbolic(self._columns),
            is_packed,
            is_depthwise,
            len(self._batch),
            is_inner,
            len(self._rows),
            len(self._depth_loops),
            not is_never_below(self._depth, 1),
            _unroll(innermost.size) if is_packed and tile.panels == 1 else 1,
            same(innermost.strides[0], self._factors.group),
            formula,
        )
        integers = [*geometry, *(loop.size for loop in loops), *stride_words(formula, finishing)]
        integers += [*left, *right, *bias]
        integers += [word for loop in self._depth_loops for word in (loop.size, *loop.strides)]
        integers.append(0)
        shape = " x ".join(
            str(actual(size))
            for size in (entries * rows, self._depth * self._factors.group, self._columns)
        )
        vectors = entries * rows * panels * self._vectors * self._depth
        pitches, bundle = self._chaining(is_inner) if is_one(shares) else ([], 1)
        return Step(
            spec,
            operands[0],
            operands[1:],
            integers,
            ", ".join([f"{node.name} {self._factors} {shape}", *linear.names]),
            node.frame,
            units=rows if is_inner else shares * entries * rows,
            nanoseconds=vectors // _VECTORS_PER_NANOSECOND,
            pitches=pitches,
            grain=self._given_grain or self._grain(entries if is_inner else 1),
            bundle=bundle,
        )

    def _is_batch_inner(self, rows: int) -> bool:
        target, left = 0, -3
        interleaves = all(
            hint(loop.strides[operand]) < hint(self._rows[-1].strides[operand])
            for loop in self._batch
            for operand in (target, left)
        )
        enough = self._given_grain * LEAST_BLOCKS if self._given_grain else _MANY_ROWS
        return bool(self._batch) and interleaves and expected(rows) >= enough

    def _grain(self, entries: int) -> int:
        """The fewest rows that pay for a pass over the weights."""
        weights = hint(self._depth * self._columns * entries) * self._factors.right.size
        if weights <= _BLOCK_BYTES:
            return _ROWS_OF_ANY_TILE
        return _ROWS_OF_ANY_TILE * (4 if weights <= 1 << 20 else 8)

    def _chaining(self, is_batch_inner: bool) -> tuple[list[int | None], int]:
        """The step's `pitches` and `bundle`. Rows are bundled by the line if that gives more of the
        operands a pitch."""
        inner = self._batch if is_batch_inner else []
        *outer, line = self._rows if is_batch_inner else [*self._batch, *self._rows]
        single = self._pitches([*outer, line], inner)
        bundled = self._pitches(outer, [*inner, line]) if outer else single
        gains = sum(each is None for each in bundled) < sum(each is None for each in single)
        return (bundled, line.size) if gains else (single, 1)

    def _pitches(self, units: Sequence[_Loop], inner: Sequence[_Loop]) -> list[int | None]:
        found = []
        for number, operand in enumerate(self._operands[:-2]):
            within = [(loop.size, loop.strides[number]) for loop in inner]
            is_left = number == len(self._operands) - 3
            if is_left:
                within += [(loop.size, loop.strides[0]) for loop in self._depth_loops]
                within.append((self._factors.group, 1))
            if not is_left or isinstance(self._node, Depthwise):
                within.append((self._columns, operand.strides[-1]))
            steps = [(loop.size, loop.strides[number]) for loop in units]
            found.append(pitch(operand.offset, steps, within))
        return [*found, None, None]


def product_step(epilogue: Epilogue, target: Target, grain: int | None = None) -> Step:
    """A `grain` is the fewest rows that it is to take at once in a chain."""
    return _Tiling(epilogue, target, grain).step()
