"""The tracer for the body of a loop.

It reads outer buffers through windows. A primitive that reads only those does not go into the body:
the tracer around the loop applies it, once if no window moves and otherwise to all trips at once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from math import prod
from typing import Any

from relight.native.regions.operands import broadcast, constant
from relight.native.regions.recording.rolling.affine import (
    INTEGERS,
    Trips,
    first_of,
    movement_of,
    separated,
)
from relight.native.regions.recording.rolling.batching import batched
from relight.native.regions.recording.rolling.layouts import bounds, places, swept
from relight.native.regions.recording.rolling.overwrites import (
    Access,
    Carried,
    Interval,
    Overwritten,
    Swept,
)
from relight.native.regions.recording.tracer import TracedStorage, Tracer, storage_of
from relight.native.regions.repetition import LoopBuffer, Port, Result, Window, flat
from relight.native.regions.trace import Constant, Layout, Node, Operand, Trace, Write, evaluate
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64
from relight.tensor.layout import Dims
from relight.tensor.primitive import Form, Primitive, UntraceableError
from relight.tensor.sizes import hint, is_empty, is_one
from relight.tensor.updates import Update

# A larger result gains nothing from being made for all trips at once, and leaves the cache.
_MOST_BATCHED_PER_TRIP = 1 << 16
_MOST_BATCHED = 1 << 25
# The index is a table of its values, where it is used as a number.
_MOST_INDICES = 1 << 22


class Rows(TracedStorage):
    """A copy of the storages `parts`, end to end, so that a moving view can pass over them."""

    __slots__ = ("parts",)
    parts: Collection[TracedStorage]


class Body(Tracer):
    """`intervals` are those of the outer storages that an earlier recording found it to write."""

    def __init__(self, outer: Tracer, count: int, intervals: dict[TracedStorage, Interval]) -> None:
        super().__init__(outer.symbols)
        self.outer = outer
        self.depth, self.frame, self.values = outer.depth + 1, outer.frame, outer.values
        self.trips = Trips(count, self.depth)
        self.buffers: list[LoopBuffer] = []
        self.results: list[Result] = []
        self.writes: list[Write] = []
        # Conditions, for all trips, that the tracer around the loop is to check, with their errors.
        self.hoisted_checks: list[tuple[Operand, str | None]] = []
        # The storages of the values that one trip hands to the next.
        self.carried_storages: set[TracedStorage] = set()
        self.has_tensor_work = False
        self.has_too_many_indices = False
        self._windows: dict[tuple[Operand, int], Window] = {}
        self._accesses: dict[TracedStorage, list[Access]] = defaultdict(list)
        self.overwritten: dict[TracedStorage, Overwritten] = {
            storage: (Swept if interval.moves else Carried)(self, storage, interval)
            for storage, interval in intervals.items()
        }

    def operand(self, tensor: Tensor) -> Operand:
        storage = storage_of(tensor)
        self.has_tensor_work |= bool(tensor.sizes)
        if storage.possible_aliases and storage.depth < self.depth:
            storage.possible_aliases.note_read(storage)
        if is_empty(tensor.sizes):
            return broadcast(constant(0, tensor.dtype), tensor.sizes)
        if storage.depth < self.depth:
            return self._read_outside(storage, tensor)
        if not movement_of(tensor.offset):
            return super().operand(tensor)
        if not is_hoisted(storage.content) or _step(storage.content):
            raise UntraceableError("it indexes a tensor that changes from trip to trip")
        outside = self.outer.stand_in(in_first_trip(storage.content), storage.strides)
        return self._read_outside(storage_of(outside), tensor)

    def _read_outside(self, storage: TracedStorage, tensor: Tensor) -> Operand:
        if place := self._access(storage, tensor, is_write=False):
            return self.overwritten[storage].read(*place)
        start, step = separated(tensor.offset, self.trips)
        count = self.trips.count
        if storage is INTEGERS and step and count * tensor.numel > _MOST_INDICES:
            self.has_too_many_indices, step = True, 0
        layout = swept(Layout(start, tensor.sizes, tensor.strides), count if step else 1, step)
        if storage is INTEGERS and not movement_of(start):
            return self._window(constant(places(layout), INT64))
        if not step:
            view = Tensor(storage, tensor.dtype, tensor.sizes, tensor.strides, start)
            return self._still_window(self.outer.operand(view))
        view = Tensor(storage, tensor.dtype, layout.sizes, layout.strides, start)
        return self._window(self.outer.operand(view))

    def write(self, target: Tensor, source: Tensor) -> None:
        storage = storage_of(target)
        if storage.possible_aliases:
            storage.possible_aliases.settle()
        if storage in self.carried_storages or isinstance(storage, Rows) or storage is INTEGERS:
            raise UntraceableError("it writes in place to a tensor whose aliases may change")
        if storage.depth == self.depth:
            if movement_of(target.offset):
                raise UntraceableError("it writes at a moving place to a tensor of the same trip")
            super().write(target, source)
        elif target.numel:
            values = self.operand(source)
            if place := self._access(storage, target, is_write=True):
                self.overwritten[storage].write(*place, values)

    def write_part(self, target: Tensor, update: Update) -> None:
        if getattr(target.storage, "is_written_in_place", False):
            # The loop would write all of `target` back.
            raise UntraceableError("it writes by index or by mask to an argument or an attribute")
        super().write_part(target, update)

    def _access(
        self, storage: TracedStorage, tensor: Tensor, is_write: bool
    ) -> tuple[Layout, int] | None:
        """Its place and step in the loop's own copy. If it should have one but lacks it,
        `intervals` will differ, and the body is recorded again."""
        start, step = separated(tensor.offset, self.trips)
        layout = Layout(first_of(start), tensor.sizes, tensor.strides)
        access = Access(layout, step, movement_of(start), is_write)
        self._accesses[storage].append(access)
        copy = self.overwritten.get(storage)
        if not (copy and copy.interval.holds(access, self.trips.count)):
            return None
        return layout._replace(offset=layout.offset - copy.interval.low), step

    def intervals(self) -> dict[TracedStorage, Interval]:
        intervals = {
            storage: Interval.of(accesses, self.trips.count)
            for storage, accesses in self._accesses.items()
            if any(access.is_write for access in accesses)
        }
        for storage, interval in intervals.items():
            if storage.real and interval.is_wasteful(self._accesses[storage], self.trips.count):
                raise UntraceableError("it touches little of a large tensor that it writes to")
        for storage in self._accesses:
            if isinstance(storage, Rows) and any(each in storage.parts for each in intervals):
                raise UntraceableError("it writes to an item of a list that it also goes through")
        return intervals

    def lower(self, primitive: Primitive, form: Form, args: list[Any]) -> Operand:
        operands, count = list(_operands(args)), self.trips.count
        size = hint(prod(form.sizes))
        is_constant = all(isinstance(operand.node, Constant) for operand in operands)
        if size and not is_constant and all(map(is_hoisted, operands)):
            self.outer.frame = self.frame
            if not any(map(_step, operands)):
                hoisted = self.outer.lower(primitive, form, _mapped(in_first_trip, args))
                return self._still_window(hoisted)
            if size <= _MOST_BATCHED_PER_TRIP and hint(count) * size <= _MOST_BATCHED:
                all_trips = Form(form.dtype, (count, *form.sizes))
                sequences = _mapped(self.in_all_trips, args)
                if result := batched(self.outer, primitive, all_trips, sequences):
                    return self._window(result)
        return super().lower(primitive, form, args)

    def copy(self, source: Operand, strides: Dims | None) -> Operand:
        if isinstance(source.node, Window) and not source.node.step:
            return self._still_window(self.outer.copy(in_first_trip(source), strides))
        return super().copy(source, strides)

    def check(self, condition: Operand, error: str | None = None) -> None:
        if not is_hoisted(condition):
            super().check(condition, error)
            return
        all_trips = self.in_all_trips(condition) if _step(condition) else in_first_trip(condition)
        if not all_trips.within(evaluate(all_trips.node, self.values)).all():
            raise UntraceableError("its course differs from trip to trip")
        self.hoisted_checks.append((all_trips, error))

    def measure_operand(self, count: Operand, is_size: bool) -> int:
        if not is_hoisted(count) or _step(count):
            raise UntraceableError("it takes a size from values that change from trip to trip")
        return self.outer.measure_operand(in_first_trip(count), is_size)

    def in_all_trips(self, operand: Operand) -> Operand:
        """What `is_hoisted`, as an outer operand with a leading dimension for the trips."""
        first = in_first_trip(operand)
        return Operand(first.node, *swept(first.layout, self.trips.count, _step(operand)))

    def _still_window(self, operand: Operand) -> Operand:
        if isinstance(operand.node, Constant):
            return operand
        return Operand(self._shown(flat(operand.node), 0), *operand.layout)

    def _window(self, sequence: Operand) -> Operand:
        """The part of an outer operand, along its first dimension, that is the trip's."""
        first = sequence.viewed(sequence.sizes[1:], sequence.strides[1:])
        if is_one(sequence.sizes[0]) or not sequence.strides[0]:
            return self._still_window(first)
        low, high = bounds(first.layout)
        window = self._shown(flat(first.node, low, high - low), sequence.strides[0])
        return Operand(window, first.offset - low, first.sizes, first.strides)

    def _shown(self, first: Operand, step: int) -> Window:
        if (first, step) not in self._windows:
            self._windows[first, step] = Window(first, step, self.values)
        return self._windows[first, step]

    def carry(self, port: Port, next_value: Node, result: Result) -> None:
        """Has `port` hold the output `next_value` of the trip before, and `result` the last."""
        self.buffers.append(LoopBuffer(port, result.whole, follows=next_value, initial=port.first))
        self.results.append(result)
        if not any(buffer.node is next_value for buffer in self.buffers):
            self.results.append(Result(result.dtype, result.count))
            self.buffers.append(LoopBuffer(next_value, self.results[-1].whole, follows=port))

    def finish(self) -> Trace:
        """Also gives loop buffers to the windows that are read."""
        trace = Trace(self.nodes, self.outputs, self.writes)
        read = set(trace.reads())
        self.buffers += [
            LoopBuffer(w, w.first, w.step) for w in self._windows.values() if w in read
        ]
        return trace


def is_hoisted(operand: Operand) -> bool:
    """Whether its values in every trip are at hand before the loop starts."""
    return isinstance(operand.node, (Window, Constant))


def in_first_trip(operand: Operand) -> Operand:
    if not isinstance(operand.node, Window):
        return operand
    return operand.node.first.viewed(operand.sizes, operand.strides, operand.offset)


def _step(operand: Operand) -> int:
    return operand.node.step if isinstance(operand.node, Window) else 0


def _operands(args: list[Any]) -> Iterator[Operand]:
    for arg in args:
        if isinstance(arg, list):
            yield from _operands(arg)
        elif isinstance(arg, Operand):
            yield arg


def _mapped(function: Callable[[Operand], Operand], arg: Any) -> Any:
    if isinstance(arg, list):
        return [_mapped(function, item) for item in arg]
    return function(arg) if isinstance(arg, Operand) else arg
