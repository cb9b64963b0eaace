"""Makes the node of a recorded loop, and gives the values of its trips to the code after it.

A stand-in of the body stands for another tensor in each trip. Each of those that is asked for is
on a storage of its own, or on the outer one that it views, so aliasing stays as it would have been.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from relight.errors import an
from relight.native.regions.operands import constant
from relight.native.regions.recording.rolling.affine import (
    INTEGERS,
    as_program_value,
    movement_of,
    separated,
)
from relight.native.regions.recording.rolling.body import Body, Rows, is_hoisted
from relight.native.regions.recording.rolling.layouts import copied_as, laid_out
from relight.native.regions.recording.rolling.runs import Run, Series
from relight.native.regions.recording.tracer import MOST_UNROLLED, TracedStorage, storage_of
from relight.native.regions.repetition import (
    FailedCheckError,
    Loop,
    LoopBuffer,
    Port,
    Result,
    flat,
    has_checks,
)
from relight.native.regions.trace import Node, Operand, evaluate
from relight.native.shapes.symbolic import BySize
from relight.tensor.core import Number, Tensor
from relight.tensor.dtypes import DType
from relight.tensor.layout import is_dense
from relight.tensor.primitive import UntraceableError
from relight.tensor.sizes import is_one, is_symbolic


@dataclass
class _CarriedValue:
    """`stand_in` is `initial` in the first trip, and later what `next` was in the trip before."""

    stand_in: Tensor
    initial: Any
    port: Port
    next: Any = None


class LoopExit:
    """`is_outside` tells the very objects that were there before the loop."""

    def __init__(self, body: Body, is_outside: Callable[[Any], bool]) -> None:
        self._body = body
        self._is_outside = is_outside
        self._carried: dict[object, _CarriedValue] = {}
        self._collected: list[Tensor] = []
        # The contents of the body's storages: in all trips, or so many trips before the last.
        self._stacks: dict[TracedStorage, Operand] = {}
        self._kept: dict[tuple[TracedStorage, int], Operand] = {}
        self._buffers: dict[TracedStorage, Node] = {}
        self._finals: dict[Node, Node] = {}
        self._storages: dict[TracedStorage, BySize] = defaultdict(BySize)
        self._first_contents: dict[TracedStorage, Operand] = {}
        self._tensors: dict[tuple[Tensor, int], Tensor] = {}

    def receive(self, initial: Any, dtype: DType) -> Tensor:
        """The stand-in for a tensor or a number that each trip gets from the one before."""
        body, is_tensor = self._body, type(initial) is Tensor
        sizes, strides = (initial.sizes, initial.strides) if is_tensor else ((), ())
        values = (
            body.outer.operand(initial) if isinstance(initial, Tensor) else constant(initial, dtype)
        )
        port = Port(laid_out(body.outer, values, strides), body.values)
        storage = storage_of(body.stand_in(port.whole))
        stand_in = (Tensor if is_tensor else Number)(storage, dtype, sizes, strides)
        storage.is_shared_by_trips = True
        body.carried_storages.add(storage)
        body.has_tensor_work |= bool(sizes)
        self._carried[storage] = _CarriedValue(stand_in, initial, port)
        return stand_in

    def set_next(self, stand_in: Tensor, value: Any) -> None:
        self._carried[stand_in.storage].next = value

    def collect(self, value: Any) -> None:
        """Says that `value` will be asked for as it was in any trip."""
        if isinstance(value, tuple):
            for item in value:
                self.collect(item)
        elif isinstance(value, Tensor):
            self._collected.append(value)
            self._body.has_tensor_work |= bool(value.sizes)
        elif not (value is None or isinstance(value, (int, float, str))):
            raise UntraceableError(f"it collects {an(type(value).__name__)} in each trip")

    def _origin(self, value: Any) -> tuple[Any, int]:
        """Follows a value back to where it was made, and counts the trips on the way."""
        for lag in range(len(self._carried) + 1):
            if lag >= self._body.trips.count:
                break
            carried = self._carried.get(value.storage) if isinstance(value, Tensor) else None
            if not carried:
                return value, lag
            value = _rebased(value, carried.stand_in, carried.next)
        raise UntraceableError("it passes tensors round in a circle")

    def _own_storage(self, value: Any) -> TracedStorage | None:
        if not isinstance(value, Tensor):
            return None
        storage = storage_of(value)
        if isinstance(storage, Rows):
            raise UntraceableError("it keeps an item of a list that it goes through")
        return storage if storage.depth == self._body.depth else None

    def close(self) -> None:
        """Gives the body its outputs. Primitives go to the body."""
        for value in self._collected:
            if storage := self._own_storage(self._origin(value)[0]):
                self._stack(storage)
        needed = [self._carry(carried) for carried in self._carried.values()]
        for storage, lag in filter(None, needed):
            if lag or is_hoisted(storage.content):
                if (storage, lag) not in self._kept:
                    self._stack(storage)
            elif storage not in self._stacks and (storage, 0) not in self._kept:
                self._kept[storage, 0] = self._result(storage, 1).viewed(
                    storage.sizes, storage.strides
                )
        for overwritten in self._body.overwritten.values():
            overwritten.close()

    def _result(self, storage: TracedStorage, rows: int) -> Operand:
        body = self._body
        node = self._buffers[storage] = body.output(storage)
        body.results.append(result := Result(node.dtype, rows * node.count))
        step = 0 if is_one(rows) else node.count
        body.buffers.append(LoopBuffer(node, flat(result, 0, node.count), step))
        return Operand(result, 0, (rows, *storage.sizes), (step, *storage.strides))

    def _stack(self, storage: TracedStorage) -> None:
        if storage not in self._stacks:
            self._stacks[storage] = (
                self._body.in_all_trips(storage.content)
                if is_hoisted(storage.content)
                else self._result(storage, self._body.trips.count)
            )

    def _carry(self, carried: _CarriedValue) -> tuple[TracedStorage, int] | None:
        """Gives the storage that the last value is on, and how many trips before it was made."""
        body, value, like = self._body, carried.next, carried.stand_in
        origin, lag = self._origin(value)
        for each in (carried.initial, origin):
            if isinstance(each, Tensor) and each.storage in body.overwritten:
                raise UntraceableError("it carries a view of a tensor that it writes to")
        storage = self._own_storage(origin)
        is_whole = storage and storage.is_covered_by(origin)
        values = body.operand(value) if isinstance(value, Tensor) else constant(value, like.dtype)
        if storage and is_whole and not lag and storage in self._buffers:
            node = self._buffers[storage]
        elif is_dense(like.sizes, like.strides):
            node = body.output(storage_of(body.stand_in(values, like.strides)))
        else:
            node = copied_as(body, values, like.strides).node
            body.outputs.append(node)
        result = Result(like.dtype, carried.port.count)
        body.carry(carried.port, node, result)
        if storage and is_whole:
            self._kept[storage, lag] = Operand(result, 0, origin.sizes, origin.strides)
        return (storage, lag) if storage else None

    def add_loop(self) -> None:
        """Adds the loop and its checks to the outer tracer, to which primitives now go."""
        body, outer = self._body, self._body.outer
        if body.results or any(node.must_run for node in body.nodes):
            trace = body.finish()
            loop = Loop(body.trips.count, trace, body.buffers, body.results)
            is_short = (
                not is_symbolic(loop.trips) and loop.trips * len(trace.nodes) <= MOST_UNROLLED
            )
            try:
                # Tried before it is added, or a failing loop would stay in the unrolled trace.
                if has_checks(loop):
                    evaluate(loop.checks_alone(), outer.values)
                whole = outer.add(loop) if is_short else outer.append(loop)
                for result in body.results:
                    result.operands = (whole,)
                    self._finals[result] = outer.add(result).node
            except FailedCheckError:
                raise UntraceableError("its course differs from trip to trip") from None
        # The body relies on these, so an oracle must not be free to answer that they are false.
        for condition, error in body.hoisted_checks:
            outer.require(outer.stand_in(condition), error)

    def write_back(self) -> None:
        for overwritten in self._body.overwritten.values():
            overwritten.write_back(self._finals[overwritten.result])

    def _final(self, operand: Operand) -> Operand:
        return operand._replace(node=self._finals.get(operand.node, operand.node))

    def at(self, value: Any, trip: int) -> Any:
        """What a value that was handed on or collected is in one trip."""
        if isinstance(value, tuple):
            return type(value)(self.at(item, trip) for item in value)
        if not isinstance(value, Tensor) or self._is_outside(value):
            return value
        if (value, trip) not in self._tensors:
            self._tensors[value, trip] = self._tensor_at(value, trip)
        return self._tensors[value, trip]

    def _tensor_at(self, value: Tensor, trip: int) -> Any:
        if carried := self._carried.get(value.storage):
            held = self.at(carried.next, trip - 1) if trip else carried.initial
            return _rebased(value, carried.stand_in, held)
        start, step = separated(value.offset, self._body.trips)
        storage, offset = storage_of(value), start + step * trip
        if storage is INTEGERS and type(value) is Number:
            return as_program_value(offset)
        if storage.depth == self._body.depth:
            storage = self._storage_at(storage, trip)
        layout = value.dtype, value.sizes, value.strides, offset
        return type(value)(storage, *layout, None, value.lineage)

    def _storage_at(self, storage: TracedStorage, trip: int) -> TracedStorage:
        def make(trip: int) -> TracedStorage:
            if stack := self._stacks.get(storage):
                content = stack.viewed(storage.sizes, stack.strides[1:], trip * stack.strides[0])
                strides = storage.strides
            else:
                content = self._kept[storage, int(self._body.trips.count - 1 - trip)]
                strides = content.strides
            made = storage_of(self._body.outer.stand_in(self._final(content), strides))
            made.is_shared_by_trips = storage in self._stacks
            self._first_contents[made] = made.content
            return made

        found: TracedStorage = self._storages[storage].make(trip, make)
        return found

    def items(self, collected: Sequence[Any]) -> list[Any]:
        """The entries of a list that got these values in each trip."""
        count, first = self._body.trips.count, []
        if len(collected) == 1:
            origin, lag = self._origin(collected[0])
            first = [self.at(collected[0], trip) for trip in range(lag)]
            collected, count = [origin], count - lag

        def make(position: int) -> Any:
            trip, number = divmod(position, len(collected))
            return _shared_by_trips(self.at(collected[number], trip))

        series = Series(count * len(collected), make, functools.partial(self._rows, collected))
        return [*first, Run(series, 0, series.count)] if collected else []

    def _rows(self, collected: Sequence[Any]) -> list[Tensor] | None:
        rows = []
        for value in collected:
            if type(value) is not Tensor or value.storage in self._carried:
                return None
            (start, step), storage = separated(value.offset, self._body.trips), storage_of(value)
            if storage.depth == self._body.depth:
                parts = self._storages[storage].values()
                if any(part.content is not self._first_contents[part] for part in parts):
                    return None
                size, stack = prod(storage.sizes), self._final(self._stacks[storage])
                storage = Rows(stack, (size, *storage.strides), depth=self._body.outer.depth)
                storage.parts, step = parts, step + size
            layout = (self._body.trips.count, *value.sizes), (step, *value.strides)
            rows.append(Tensor(storage, value.dtype, *layout, start, None, value.lineage))
        return rows


def _rebased(view: Tensor, stand_in: Tensor, value: Any) -> Any:
    """`view` of `stand_in`, where that stands for `value`."""
    if view is stand_in or type(view) is Number:
        return value
    if movement_of(view.offset) or type(value) is not Tensor:
        raise UntraceableError("it indexes a tensor that changes from trip to trip")
    layout = view.dtype, view.sizes, view.strides, value.offset + view.offset
    return Tensor(value.storage, *layout, None, view.lineage or value.lineage)


def _shared_by_trips(value: Any) -> Any:
    """Marks a collected item, which a later loop would take for a tensor of its own trip."""
    for each in value if isinstance(value, tuple) else ():
        _shared_by_trips(each)
    if isinstance(value, Tensor):
        storage_of(value).is_shared_by_trips = True
    return value
