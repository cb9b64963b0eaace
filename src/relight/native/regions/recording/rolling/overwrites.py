"""Storages from outside a loop that its body writes to.

The loop works on its own copy of the interval that it touches. Afterwards, the places that it wrote
are written to the storage in the ordinary way, so a recording that is given up has changed nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from relight.native.regions.composition import compose
from relight.native.regions.recording.rolling.affine import Movement, affine
from relight.native.regions.recording.rolling.layouts import (
    bounds,
    covered,
    laid_out,
    overlap,
    swept,
)
from relight.native.regions.recording.tracer import TracedStorage, storage_of
from relight.native.regions.repetition import LoopBuffer, Port, Result, flat
from relight.native.regions.trace import Layout, Node, Operand, Write
from relight.tensor.core import Tensor
from relight.tensor.layout import is_dense
from relight.tensor.primitive import UntraceableError
from relight.tensor.sizes import hint

if TYPE_CHECKING:
    from relight.native.regions.recording.rolling.body import Body

# How many elements a loop may copy for each that it touches, and for each trip.
_COPIED_PER_TOUCHED, _COPIED_PER_TRIP = 4, 4096


class Access(NamedTuple):
    """A view in the first trip, its step in this loop, and how outer loops move it."""

    layout: Layout
    step: int
    movement: Movement
    is_write: bool


class Interval(NamedTuple):
    low: int
    high: int
    movement: Movement
    moves: bool

    @staticmethod
    def of(accesses: Sequence[Access], count: int) -> Interval:
        movement = accesses[0].movement
        if any(access.movement != movement for access in accesses):
            raise UntraceableError("outer loops move its views of a written tensor apart")
        lows, highs = zip(*(bounds(swept(each.layout, count, each.step)) for each in accesses))
        return Interval(min(lows), max(highs), movement, any(access.step for access in accesses))

    def is_wasteful(self, accesses: Sequence[Access], count: int) -> bool:
        """Whether copying the interval would cost far more than the work of the trips."""
        touched = sum(prod(map(hint, access.layout.sizes)) for access in accesses)
        # An interval that stays in place is copied in each trip, and one that moves is copied once.
        copied = (hint(self.high) - hint(self.low)) // (hint(count) if self.moves else 1)
        return copied > touched * _COPIED_PER_TOUCHED + _COPIED_PER_TRIP

    def holds(self, access: Access, count: int) -> bool:
        low, high = bounds(swept(access.layout, count, access.step))
        fits = access.movement == self.movement and (self.moves or not access.step)
        return fits and self.low <= low and high <= self.high


class Overwritten:
    """Offsets count from the interval's start. `result` holds the interval after the last trip."""

    def __init__(self, body: Body, storage: TracedStorage, interval: Interval) -> None:
        self.interval = interval
        self._body = body
        dtype, count = storage.content.dtype, interval.high - interval.low
        self._outside = Tensor(
            storage, dtype, (count,), (1,), affine(interval.low, interval.movement)
        )
        self.result = Result(dtype, count)
        self._written: dict[Layout, None] = {}

    def _initial(self) -> Operand:
        outer = self._body.outer
        return laid_out(outer, outer.operand(self._outside), (1,))

    def read(self, layout: Layout, step: int) -> Operand:
        raise NotImplementedError

    def write(self, layout: Layout, step: int, values: Operand) -> None:
        self._written[covered(swept(layout, self._body.trips.count, step))] = None

    def close(self) -> None:
        """Gives the body its loop buffers."""
        raise NotImplementedError

    def write_back(self, final: Node) -> None:
        outer = self._body.outer
        for offset, sizes, strides in self._written:
            target = self._outside.view(sizes, strides, offset)
            outer.write(target, outer.stand_in(Operand(final, offset, sizes, strides)))


class Carried(Overwritten):
    """Touched at the same places in each trip, so it is carried like any value."""

    def __init__(self, body: Body, storage: TracedStorage, interval: Interval) -> None:
        super().__init__(body, storage, interval)
        self._port = Port(self._initial(), body.values)
        self._inside = body.stand_in(self._port.whole)

    def _view(self, layout: Layout) -> Tensor:
        return self._inside.view(layout.sizes, layout.strides, layout.offset)

    def read(self, layout: Layout, step: int) -> Operand:
        return self._body.operand(self._view(layout))

    def write(self, layout: Layout, step: int, values: Operand) -> None:
        super().write(layout, step, values)
        self._body.write(self._view(layout), self._body.stand_in(values))

    def close(self) -> None:
        self._body.carry(self._port, self._body.output(storage_of(self._inside)), self.result)


class Swept(Overwritten):
    """Touched at places that move, so it is updated in place at the end of each trip."""

    def __init__(self, body: Body, storage: TracedStorage, interval: Interval) -> None:
        super().__init__(body, storage, interval)
        # Needed only if the body reads the table.
        self._start: Operand | None = None
        self._pending: dict[tuple[Layout, int], Operand] = {}

    def _window(self, layout: Layout, step: int) -> Operand:
        low, high = bounds(layout)
        first = (self._start or self.result.whole).viewed((high - low,), (1,), low)
        port = Port(first, self._body.values)
        self._body.buffers.append(LoopBuffer(port, flat(self.result, low, port.count), step))
        return Operand(port, layout.offset - low, layout.sizes, layout.strides)

    def read(self, layout: Layout, step: int) -> Operand:
        for (written, its_step), values in reversed(self._pending.items()):
            if its_step == step and (found := _part(layout, written, values)):
                return found
            if its_step != step or overlap(layout, written):
                raise UntraceableError("it reads across what the same trip has written")
        self._start = self._start or self._initial()
        return self._window(layout, step)

    def write(self, layout: Layout, step: int, values: Operand) -> None:
        super().write(layout, step, values)
        self._pending.pop((layout, step), None)
        self._pending[layout, step] = values

    def close(self) -> None:
        body = self._body
        body.results.append(self.result)
        for (layout, step), values in self._pending.items():
            # A port may be a window on a table, which an earlier write could change.
            staged = body.copy(values, None) if type(values.node) is Port else values
            body.writes.append(Write(self._window(layout, step), staged))
        if self._start:
            whole = Port(self._start, body.values)
            body.buffers.append(LoopBuffer(whole, self.result.whole, initial=self._start))


def _part(layout: Layout, written: Layout, values: Operand) -> Operand | None:
    """What `layout` holds, if all of it lies in `written`."""
    if layout == written:
        return values
    (low, high), (start, end) = bounds(layout), bounds(written)
    if not (start <= low and high <= end and is_dense(written.sizes, written.strides)):
        return None
    within = layout._replace(offset=layout.offset - start)
    return compose(within, written.sizes, written.strides, values)
