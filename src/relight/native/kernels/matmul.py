"""The product kernel: register tiles over blocks of the result, each finished by an epilogue.

The left operand may have any strides and its depth several loops, which makes the overlapping
windows of a convolution a matrix without copying them. The right operand is read in *panels* of
consecutive columns. The last panel is moved back to end at the last column, so it needs no mask.

A unit of work is one row of one batch entry, for one share of the panels.

Words: the epilogue's addresses, and those of left, right and bias; the `Geometry`; the sizes of the
batch and row loops, and each operand's strides along them; then each depth loop's size and strides;
and a word in which the kernel keeps the direction of `_alternating_order`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from math import prod
from typing import Generic, NamedTuple, TypeVar

from relight.native.kernels.abi import (
    CACHE_LINE,
    Kernel,
    Strip,
    digits,
    dot,
    first_lanes,
    load_vector,
    prefetch,
    stored_type,
)
from relight.native.kernels.dots import Factors
from relight.native.kernels.formula import INTERLEAVED, Cursors, Evaluator, Formula
from relight.native.llvm.builder import I8, I32, I64, Function, Ty, Val, Variable
from relight.native.llvm.target import Target
from relight.tensor.dtypes import DType

T = TypeVar("T")
# The most instructions of an epilogue that is repeated for each register of a tile.
_MOST_REPEATED = 12


class Geometry(NamedTuple, Generic[T]):
    columns: T
    panels: T
    panels_per_share: T
    # A group of panels stays in cache while a block of rows passes over it.
    panels_per_group: T
    rows_per_block: T
    # How many elements lie between packed panels.
    panel_step: T


class Tile(NamedTuple):
    rows: int
    panels: int
    vectors: int

    @property
    def short_rows(self) -> int:
        """The height of a second, shorter tile, which wastes less work on the rows at the edge."""
        return self.rows if self.panels > 1 or self.rows < 4 else (2 * self.rows + 1) // 3


class MatmulSpec(NamedTuple):
    # That of the sums.
    dtype: DType
    factors: Factors
    tile: Tile
    # For a free number of rows: the tiles to use when there are just as many as they have.
    few_rows: tuple[Tile, ...]
    # Where there is one panel, which the columns do not fill: how many of its vectors need masks.
    masked: int
    # Whether the columns may be too few for a panel, in which case all vectors get masks.
    may_be_narrow: bool
    is_packed: bool
    # Whether each column has a left operand of its own, next to that of the column before.
    is_depthwise: bool
    batch_loops: int
    # Whether a unit is a row of every batch entry, as suits entries that interleave in memory.
    is_batch_inner: bool
    row_loops: int
    depth_loops: int
    may_have_no_depth: bool
    # Divides the size of the last depth loop.
    unroll: int
    is_left_consecutive: bool
    epilogue: Formula

    def generate(self, target: Target) -> Function:
        lanes = target.lanes(self.dtype)
        if not (self.may_be_narrow or self.few_rows):
            return _Generator(self, target).finish()
        kernel = Kernel()
        kernel.skip(2 * (len(self.epilogue.sources) + 4))
        geometry = Geometry(*kernel.integers(len(Geometry._fields)))
        if self.may_be_narrow:
            is_special, usual = (
                geometry.columns < self.tile.vectors * lanes,
                self._replace(may_be_narrow=False),
            )
            special = usual._replace(masked=self.tile.vectors, few_rows=())
        else:
            kernel.skip(self.batch_loops)
            first, *others = kernel.integers(self.row_loops)
            tile, usual = self.few_rows[0], self._replace(few_rows=self.few_rows[1:])
            is_special = (first * others[0] if others else first).equals(tile.rows)
            special = self._replace(
                tile=tile, few_rows=(), unroll=1 if tile.panels > 1 else self.unroll
            )
        for arm, spec in zip(kernel.branches(is_special), (special, usual)):
            name = kernel.include(spec.generate(target))
            with arm:
                kernel.return_(kernel.call(I32, name, *kernel.parameters))
        return kernel


class _Panel(NamedTuple):
    column: Val
    right: Val


class _Rows(NamedTuple):
    top: Val
    height: Val
    # For each row of the tile: its indices into the row loops, and its offset in the left operand.
    places: Sequence[Sequence[Val]]
    offsets: Sequence[Val]


class _Generator:
    def __init__(self, spec: MatmulSpec, target: Target) -> None:
        lanes = target.lanes(spec.dtype)
        self._spec, self._tile, self._lanes = spec, spec.tile, lanes
        self._width = spec.tile.vectors * lanes
        self._element, self._vector = stored_type(spec.dtype), stored_type(spec.dtype, lanes)
        self._left, self._right = map(stored_type, spec.factors)
        self._target = target
        self._kernel = kernel = Kernel(target)
        epilogue = spec.epilogue
        self._is_activation = (
            epilogue.is_latency_bound
            and epilogue.is_self_contained
            and epilogue.target.dtype is spec.dtype
        )
        # A heavier epilogue is a rolled loop, which takes up the sums from the stack.
        is_short = len(epilogue.instructions) <= _MOST_REPEATED
        self._is_light = is_short and spec.tile.panels == 1 and not epilogue.is_latency_bound
        self._wide = lanes * min(INTERLEAVED, 1 << (prod(spec.tile) - 1).bit_length())
        self._epilogue = Evaluator(kernel, epilogue, self._wide if self._is_activation else lanes)
        self._starts = [kernel.address() for _ in range(3)]
        self._geometry = g = Geometry(*kernel.integers(len(Geometry._fields)))
        self._batch_sizes = kernel.integers(spec.batch_loops)
        self._row_sizes = kernel.integers(spec.row_loops)
        self._epilogue.read_strides(spec.batch_loops + spec.row_loops)
        self._strides = [kernel.integers(spec.batch_loops + spec.row_loops) for _ in self._starts]
        self._depth = [kernel.integers(3) for _ in range(spec.depth_loops)]
        self._direction = kernel.skip(1)
        full = spec.tile.vectors - spec.masked
        self._masks = [
            None if number < full else first_lanes(g.columns - number * lanes, lanes)
            for number in range(spec.tile.vectors)
        ]
        count = -(-prod(spec.tile) // INTERLEAVED) * INTERLEAVED
        self._sums = kernel.array(self._vector, count)
        if self._is_activation:
            self._sums.store(kernel.constant(self._vector._replace(lanes=count * lanes), 0))
        # While one group is in use, its tiles take turns to fetch the next from memory.
        self._prefetches = spec.is_packed and spec.tile.panels == 1 and not spec.is_depthwise
        fills_line = self._width * epilogue.target.dtype.size >= CACHE_LINE
        self._prefetches_results = fills_line and spec.tile.short_rows < spec.tile.rows
        self._ahead = kernel.variable(self._starts[1])
        self._ahead_step = g.columns

    def finish(self) -> Function:
        kernel, g = self._kernel, self._geometry
        rows = (
            self._row_sizes[0]
            if len(self._row_sizes) == 1
            else self._row_sizes[0] * self._row_sizes[1]
        )
        unit, in_order = kernel.variable(kernel.begin), self._alternating_order()
        with kernel.while_(lambda: unit.get() < kernel.end):
            outer_sizes = [] if self._spec.is_batch_inner else self._batch_sizes
            share, *batch, first = digits(in_order(unit.get()), [*outer_sizes, rows])
            count = (kernel.end - unit.get()).intrinsic("smin", rows - first)
            count = (count * 2 > g.rows_per_block * 3).select(g.rows_per_block, count)
            with ExitStack() as loops:
                if self._spec.is_batch_inner:
                    batch = [loops.enter_context(kernel.loop(0, n)) for n in self._batch_sizes]
                elements = self._left, self._right, self._element
                starts = [
                    start.at(element, dot(batch, strides)) if batch else start
                    for start, element, strides in zip(self._starts, elements, self._strides)
                ]
                cursors = self._epilogue.moved(self._epilogue.starts, 0, *batch)
                self._block(cursors, starts, share * g.panels_per_share, first, first + count)
            unit.set(unit.get() + count)
        return kernel.finish()

    def _alternating_order(self) -> Callable[[Val], Val]:
        """Maps the units so that every other call on a single row takes them backwards.

        A call then starts with the weights that the last one left in cache. In one fixed order,
        weights a little larger than the cache would always miss. Threads need not agree on the
        direction, since each reverses only its own units.
        """
        kernel = self._kernel
        if self._tile.rows > 1:
            return lambda unit: unit
        direction = self._direction.load(I64)
        with kernel.when(kernel.begin.equals(0)):
            self._direction.store(~direction)
        return lambda unit: direction.equals(0).select(unit, kernel.begin + kernel.end - 1 - unit)

    def _block(
        self, cursors: Cursors, starts: Sequence[Val], first_panel: Val, first: Val, end: Val
    ) -> None:
        kernel, g, spec = self._kernel, self._geometry, self._spec
        end_panel = (first_panel + g.panels_per_share).intrinsic("smin", g.panels)
        if self._prefetches:
            tiles = (end - first + (self._tile.rows - 1)) / self._tile.rows
            consumed = end.like(self._width * spec.factors.right.size * spec.unroll)
            self._ahead_step = ((consumed + tiles - 1) / tiles).intrinsic("smin", self._fetched)
        with kernel.loop(first_panel, end_panel, g.panels_per_group) as group:
            end_of_group = (group + g.panels_per_group).intrinsic("smin", end_panel)
            self._ahead.set(starts[1].at(self._right, end_of_group * g.panel_step))
            row = kernel.variable(first)
            with kernel.while_(lambda: row.get() < end):
                top = row.get()
                height = self._height(end - top)
                # Rows past the edge repeat the last one.
                places = [
                    self._row_place(top + (height - 1).intrinsic("smin", number))
                    for number in range(self._tile.rows)
                ]
                offsets = [dot(place, self._strides[0][spec.batch_loops :]) for place in places]
                rows = _Rows(top, height, places, offsets)
                with kernel.loop(group, end_of_group, self._tile.panels) as panel:
                    self._multiply_and_finish(cursors, starts, rows, panel, end_of_group)
                row.set(top + height)

    @property
    def _fetched(self) -> int:
        """The most bytes that one trip of the depth loop fetches ahead."""
        return max(self._width * self._spec.factors.right.size // CACHE_LINE, 1) * CACHE_LINE

    def _height(self, remaining: Val) -> Val:
        tall, short = self._tile.rows, self._tile.short_rows
        fits_two_short = (remaining > tall) & (remaining < 2 * short + 1)
        return fits_two_short.select(remaining.like(short), remaining.intrinsic("smin", tall))

    def _row_place(self, row: Val) -> list[Val]:
        return digits(row, self._row_sizes[1:])

    def _panel(self, number: Val, right: Val) -> _Panel:
        g = self._geometry
        column = (number * self._width).intrinsic("smin", g.columns - self._width)
        column = column.like(0) if self._spec.masked else column
        shift = number * g.panel_step if self._spec.is_packed else column
        return _Panel(column, right.at(self._right, shift))

    def _multiply_and_finish(
        self, cursors: Cursors, starts: Sequence[Val], rows: _Rows, first: Val, end: Val
    ) -> None:
        kernel, tile, (left, right, bias) = self._kernel, self._tile, starts
        panels = [
            self._panel((first + number).intrinsic("smin", end - 1) if number else first, right)
            for number in range(tile.panels)
        ]

        if self._prefetches_results:
            self._prefetch_tile_below(cursors, rows, panels[0].column)

        def multiply(height: int) -> None:
            sums = self._multiply(left, rows.offsets[:height], panels, bias)
            if self._is_light:
                for place, row in zip(rows.places, sums):
                    self._finish_row(cursors, place, panels[0].column, row)
            else:
                for number, total in enumerate(total for row in sums for total in row):
                    self._sums.at(self._vector, number).store(total)

        if tile.short_rows == tile.rows:
            multiply(tile.rows)
        else:
            arms = kernel.branches(rows.height > tile.short_rows)
            for arm, height in zip(arms, (tile.rows, tile.short_rows)):
                with arm:
                    multiply(height)
        if self._is_light:
            return
        if self._is_activation:
            self._activate(rows.height)
        with kernel.loop(0, rows.height) as row, ExitStack() as loops:
            place, column, index = self._row_place(rows.top + row), panels[0].column, row
            if tile.panels > 1:
                count = (end - first).intrinsic("smin", tile.panels)
                panel = loops.enter_context(kernel.loop(0, count))
                column, index = self._panel(first + panel, right).column, row * tile.panels + panel
            start = self._sums.at(self._vector, index * tile.vectors)
            self._finish_row(cursors, place, column, self._vectors(start, self._element, False))

    def _prefetch_tile_below(self, cursors: Cursors, rows: _Rows, column: Val) -> None:
        """A tile touches a line or two of each row, too few for the hardware prefetcher."""
        spec, epilogue = self._spec, self._epilogue
        below = epilogue.moved(cursors, spec.batch_loops + spec.row_loops - 1, rows.height)
        for place in rows.places:
            line = epilogue.moved(below, spec.batch_loops, *place)
            for shift in range(0, self._width, CACHE_LINE // spec.epilogue.target.dtype.size):
                epilogue.prefetch(line, column + shift)

    def _finish_row(
        self, cursors: Cursors, place: Sequence[Val], column: Val, sums: Sequence[Val]
    ) -> None:
        line = self._epilogue.moved(cursors, self._spec.batch_loops, *place)
        invariants = self._epilogue.invariants(line)
        for number, (value, mask) in enumerate(zip(sums, self._masks)):
            strip = Strip(column + number * self._lanes, self._lanes, mask)
            if not self._is_activation:
                value = self._epilogue.value(line, invariants, strip, (value, self._spec.dtype))
            self._epilogue.store(line, strip, value)

    def _activate(self, height: Val) -> None:
        """Applies the epilogue to the sums where they lie, several vectors at once."""
        wide, starts = self._vector._replace(lanes=self._wide), self._epilogue.starts
        count = height * (self._tile.panels * self._width)
        with self._kernel.loop(0, count, self._wide) as index:
            place, strip = self._sums.at(self._element, index), Strip(index, self._wide)
            given = place.load(wide), self._spec.dtype
            place.store(
                self._epilogue.value(starts, self._epilogue.invariants(starts), strip, given)
            )

    def _vectors(self, start: Val, element: Ty, is_masked: bool = True) -> list[Val]:
        vector = element._replace(lanes=self._lanes)
        return [
            load_vector(start.at(vector, number), vector, mask if is_masked else None)
            for number, mask in enumerate(self._masks)
        ]

    def _multiply(
        self, left: Val, offsets: Sequence[Val], panels: Sequence[_Panel], bias: Val
    ) -> list[list[Val]]:
        kernel, element = self._kernel, self._element
        starts = [
            each
            for panel in panels
            for each in self._vectors(bias.at(element, panel.column), element)
        ]
        sums = [[kernel.variable(start) for start in starts] for _ in offsets]
        if self._spec.is_depthwise:
            left = left.at(self._left, panels[0].column)
        self._depth_loop(0, sums, left, offsets, [panel.right for panel in panels])
        return [[total.get() for total in row] for row in sums]

    def _depth_loop(
        self,
        level: int,
        sums: list[list[Variable]],
        left: Val,
        offsets: Sequence[Val],
        rights: Sequence[Val],
    ) -> None:
        kernel, spec = self._kernel, self._spec
        size, left_step, right_step = self._depth[level]
        is_last = level == spec.depth_loops - 1
        if is_last and spec.is_left_consecutive:
            left_step = size.like(spec.factors.group)
        if is_last and spec.is_packed:
            right_step = size.like(self._width)
        here, there = kernel.variable(left), kernel.variable(size.like(0))
        with kernel.loop(
            0, size, spec.unroll if is_last else 1, is_never_empty=not spec.may_have_no_depth
        ):
            for _ in range(spec.unroll if is_last else 1):
                columns = [right.at(self._right, there.get()) for right in rights]
                if is_last:
                    self._accumulate(sums, here.get(), offsets, columns)
                else:
                    self._depth_loop(level + 1, sums, here.get(), offsets, columns)
                here.set(here.get().at(self._left, left_step))
                there.set(there.get() + right_step)
            if is_last and self._prefetches:
                for line in range(0, self._fetched, CACHE_LINE):
                    prefetch(self._ahead.get().at(I8, line))
                self._ahead.set(self._ahead.get().at(I8, self._ahead_step))

    def _accumulate(
        self, sums: list[list[Variable]], left: Val, offsets: Sequence[Val], rights: Sequence[Val]
    ) -> None:
        spec, factors = self._spec, self._spec.factors
        stored = (self._vectors(right, self._right, not spec.is_packed) for right in rights)
        columns = [factors.column(each, spec.dtype) for panel in stored for each in panel]
        group = I32 if factors.group > 1 else self._left
        for row, offset in zip(sums, offsets):
            start = left.at(self._left, offset)
            lefts = (
                self._vectors(start, self._left)
                if spec.is_depthwise
                else [start.load(group).splat(self._lanes)] * len(columns)
            )
            for total, factor, column in zip(row, lefts, columns):
                total.set(factors.added(total.get(), factor, column, self._target))
