"""One recording of a loop's body, which leaves the recorder as it found it until it is adopted."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from relight.native.regions.recording.rolling.affine import MOST_TRIPS, affine, as_program_value
from relight.native.regions.recording.rolling.body import Body
from relight.native.regions.recording.rolling.loop_exit import LoopExit
from relight.native.regions.recording.rolling.overwrites import Interval
from relight.native.regions.recording.rolling.state import Change, Path, State, has_same_items
from relight.native.regions.recording.tracer import TracedStorage, Tracer
from relight.native.regions.trace import Measure
from relight.tensor.core import current_tape
from relight.tensor.modes import GRAD_MODE
from relight.tensor.primitive import TRACER, UntraceableError
from relight.values.objects import UNINITIALIZED, Object
from relight.values.traversal import reachable

if TYPE_CHECKING:
    from relight.native.regions.recording.rolling.recorder import RollingRecorder

# From the index and the loop's variables, to whether it goes on and their next values.
Trip = Callable[[Any, list[Any]], Sequence[Any]]


class Findings:
    """What earlier recordings of a body found, and the next one assumes."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.changes: dict[Path, Change] = {}
        self.intervals: dict[TracedStorage, Interval] = {}


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)


def _around(tracer: Tracer) -> list[Tracer]:
    return [tracer.outer, *_around(tracer.outer)] if isinstance(tracer, Body) else []


class Attempt:
    """`surroundings` holds every value that the body can name."""

    def __init__(
        self, recorder: RollingRecorder, findings: Findings, carried: list[Any], surroundings: Any
    ) -> None:
        self._recorder = recorder
        self._findings = findings
        self._carried = carried
        self._slots = recorder.slots.copy()
        roots = [surroundings, carried, recorder.capture.stand_ins(), [*recorder.slots.values()]]
        parts = reachable(roots, prune=lambda part: isinstance(part, Object))
        self._outside = {id(part): part for part in parts}
        self._contents = {
            key: part.copy()
            for key, part in self._outside.items()
            if isinstance(part, (list, dict))
        }
        self._body = Body(recorder.tracer, findings.count, findings.intervals)
        self._exit = LoopExit(self._body, self._is_outside)
        self._state = State(findings.changes, self._body.trips, self._exit, self._is_outside)
        # For each root of the state: its value before the loop, at a trip's start and at its end.
        self._before: dict[Path, Any] = {}
        self._entered: dict[Path, Any] = {}
        self._left: dict[Path, Any] = {}
        self._owners: dict[tuple[int, int], Object] = {}

    def _is_outside(self, value: Any) -> bool:
        return id(value) in self._outside or id(value) in self._recorder.capture.captured

    def record(self, trip: Trip, start: int) -> bool:
        """Whether the recording stands. If not, the findings have grown, and another may."""
        is_sound, lengths = False, [(outer, len(outer.nodes)) for outer in _around(self._body)]
        try:
            is_sound = self._add_loop(trip, start)
        finally:
            if not is_sound:
                # The nodes that the attempt hoisted become dead, and are recorded again if needed.
                # Only a `Measure` stays, since a guard may depend on it.
                for node in (node for outer, length in lengths for node in outer.nodes[length:]):
                    node.must_run = isinstance(node, Measure)
        return is_sound

    def _add_loop(self, trip: Trip, start: int) -> bool:
        findings, body, frame = self._findings, self._body, self._body.frame
        try:
            with self._recorder.inside(body):
                is_sound = contextvars.copy_context().run(self._record, trip, start)
        except UntraceableError:
            # What was refused may have followed from an assumption that has now been dropped.
            if not self._state.has_learned:
                raise
            is_sound = False
        finally:
            findings.count, body.outer.frame = body.trips.count, frame
            for key, container in self._containers().items():
                _refill(container, self._first_contents(key))
        if is_sound:
            self._exit.add_loop()
        return is_sound

    def _record(self, trip: Trip, start: int) -> bool:
        findings, body, mode = self._findings, self._body, GRAD_MODE.get()
        TRACER.set(body)
        index = as_program_value(affine(start, ((body.trips, 1),)))
        goes_on, *left = trip(index, self._enter())
        self._recorder.end_trip(goes_on)
        if current_tape() or GRAD_MODE.get() != mode:
            raise UntraceableError("it tracks gradients, or leaves their mode changed")
        self._leave(left)
        assumed, findings.intervals = findings.intervals, body.intervals()
        if (
            self._state.has_learned
            or findings.intervals != assumed
            or body.trips.count != findings.count
        ):
            return False
        if findings.count >= MOST_TRIPS:
            raise UntraceableError("the number of its trips is not known")
        if body.has_too_many_indices:
            raise UntraceableError("it uses its index as a number in too many trips")
        if not body.has_tensor_work:
            raise UntraceableError("it works on single numbers")
        self._exit.close()
        return True

    def _containers(self) -> dict[int, Any]:
        """The lists and dicts from outside that do not hold what they did."""
        capture = self._recorder.capture
        late = {key: capture.captured[key].stand_in for key in capture.contents}
        every = late | {key: self._outside[key] for key in self._contents}
        return {k: c for k, c in every.items() if not has_same_items(c, self._first_contents(k))}

    def _first_contents(self, key: int) -> Any:
        contents = self._contents if key in self._contents else self._recorder.capture.contents
        return contents[key]

    def _root(self, path: Path) -> Any:
        key: Any = path[1]
        if path[0] == "variable":
            return self._carried[key]
        if path[0] == "items":
            return self._first_contents(key).copy()
        return self._slots.get(key, self._recorder.found.get(key, UNINITIALIZED))

    def _enter(self) -> list[Any]:
        for path in [path for path in self._findings.changes if len(path) == 2]:
            self._before[path] = self._root(path)
            self._entered[path] = entered = self._state.enter(self._before[path], path)
            key: Any = path[1]
            if path[0] == "items":
                _refill(self._outside[key], entered)
            elif path[0] == "slot":
                self._recorder.slots[key] = entered
        return [self._entered.get(("variable", i), each) for i, each in enumerate(self._carried)]

    def _leave(self, carried: list[Any]) -> None:
        recorder, changed = self._recorder, self._containers()
        self._left = {("variable", position): value for position, value in enumerate(carried)}
        self._left |= {("items", key): container.copy() for key, container in changed.items()}
        for key, owner in recorder.assigned.items():
            if self._is_outside(owner):
                self._left["slot", key], self._owners[key] = recorder.slots[key], owner
        if not self._entered.keys() <= self._left.keys():
            raise UntraceableError("it changes an attribute or a list in some trips only")
        for path, left in self._left.items():
            entered = self._entered[path] if path in self._entered else self._root(path)
            self._state.leave(entered, left, path)
        if any(id(container) in changed for container in self._state.replaced):
            raise UntraceableError("it carries a list or dict whose aliases change")

    def adopt(self) -> list[Any]:
        """Leaves the recorder as after the last trip, and gives the loop's variables."""
        recorder, carried = self._recorder, list(self._carried)
        self._exit.write_back()
        for path, before in self._before.items():
            key: Any = path[1]
            final = self._state.final(before, self._left[path], path)
            if path[0] == "variable":
                carried[key] = final
            elif path[0] == "items":
                _refill(self._outside[key], final)
            else:
                recorder.slots[key], recorder.assigned[key] = final, self._owners[key]
        return carried
