"""A recorder that knows loops: it unrolls short ones, and records the body of a long one once.

It tries that at the first trip. If the body does not fit, it unrolls a trip and tries again, since
first trips often differ: a state starts as None, or a branch asks for the index.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, MappingView, Sequence
from contextlib import contextmanager
from typing import Any

from relight.errors import raise_if_from_handler
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Block, Node
from relight.native.regions.recording.capture import Capture
from relight.native.regions.recording.gradients import RecordedGradients
from relight.native.regions.recording.recorder import Environment, Recorder
from relight.native.regions.recording.rolling import indexing, lists, runs
from relight.native.regions.recording.rolling.affine import MOST_TRIPS, as_affine, is_index
from relight.native.regions.recording.rolling.attempt import Attempt, Findings, Trip
from relight.native.regions.recording.rolling.body import Body
from relight.native.regions.recording.rolling.runs import DeferredTuple
from relight.native.regions.recording.tracer import MOST_UNROLLED, TracedStorage
from relight.ops.nn import recurrent
from relight.ops.registry.matching import operator_of
from relight.ops.tensors import joining
from relight.tensor.core import Tensor, current_tape
from relight.tensor.primitive import Form, UntraceableError
from relight.tensor.primitives.movement import full
from relight.tensor.sizes import actual, is_symbolic

# A shorter loop is unrolled, which lets work fuse and fold across its trips.
FEWEST_TRIPS = 16
# Each recording of a body may show up one more thing that changes.
_MOST_ATTEMPTS = 8
_MOST_REFUSALS = 4
# In a row, for a loop within another's body. Without a bound they multiply at each level.
_MOST_INNER_REFUSALS = 4 * _MOST_REFUSALS
# Past this, a loop that mostly does no tensor work is better left to scalar code.
_MOST_SCALAR_TRIPS = 64
# Unrolling pins a free number of trips, so past this many steps a host loop is the better bet.
_MOST_UNROLLED_IF_FREE = 512


class RollingRecorder(Recorder):
    """Without `may_roll`, it unrolls every loop."""

    def __init__(self, capture: Capture, may_roll: bool) -> None:
        super().__init__(capture)
        # Whether anything has been tried otherwise than by unrolling.
        self.has_rolled = False
        self._fewest = FEWEST_TRIPS if may_roll else math.inf
        self._refusals: dict[object, str] = {}
        self._inner_refusals: Counter[object] = Counter()
        # What iterators have been made from. They would hand out a run as if it were an item.
        self._iterated: list[Any] = []

    def record(self, function: Function, args: Sequence[Any], gradients: RecordedGradients) -> Any:
        token = recurrent.SWEEP.set(self._sweep)
        try:
            result = super().record(function, args, gradients)
        finally:
            recurrent.SWEEP.reset(token)
        if self.has_rolled:
            runs.expand([result, self.capture.stand_ins(), *self.slots.values()])
        return result

    def _loop(self, node: Node, inputs: list[Any], values: Environment, name: str) -> list[Any]:
        most_trips, goes_on, *carried = inputs
        block = node.blocks[0]

        def trip(index: Any, carried: list[Any]) -> list[Any]:
            return self._block(block, [index, *carried], values, name)

        count = self._known(most_trips)
        return self._repeat(block, trip, count, [goes_on, *carried], [*values.values()])

    def _sweep(
        self, step: recurrent.Step, inputs: Tensor, state: list[Tensor], is_backward: bool
    ) -> tuple[Tensor, list[Tensor]]:
        count, outputs = inputs.sizes[0], []
        if is_symbolic(count) and count and not state[0].numel:
            # No window moves over an empty batch, and unrolling would pin the count.
            state = step(indexing.select(inputs, 0, 0), state)
            rows, *others = state[0].sizes
            return full(Form(state[0].dtype, (count * rows, *others)), 0), state

        def trip(index: Any, state: list[Tensor]) -> list[Any]:
            position = count - 1 - as_affine(index) if is_backward else as_affine(index)
            state = step(indexing.select(inputs, 0, position), state)
            outputs.append(state[0])
            return [True, *state]

        state = self._repeat(step, trip, count, [True, *state], outputs)
        outputs = runs.backwards(outputs) if is_backward else outputs
        joined = lists.join(outputs, 0, is_stack=False) if runs.has_runs(outputs) else None
        return joined or joining.cat(runs.spelt_out(outputs), 0), state

    def _repeat(
        self, loop: object, trip: Trip, count: int, state: list[Any], surroundings: Any
    ) -> list[Any]:
        """`state` is whether the loop goes on, and then its variables."""
        goes_on, *carried = state
        is_counted = not isinstance(loop, Block) or loop.returns[0].is_constant
        frame, reason = self.tracer.frame, self._refusals.get(loop)
        index = unrolled = nodes = next_try = 0
        is_inner = self.tracer.depth > 0
        is_hopeless = is_inner and self._inner_refusals[loop] >= _MOST_INNER_REFUSALS
        refusals = _MOST_REFUSALS if reason or is_hopeless else 0
        while index < count and self._known(goes_on):
            may_roll = refusals < _MOST_REFUSALS and self._is_long(count - index)
            if may_roll and index >= next_try:
                self.tracer.frame = frame
                findings = Findings(min(count - index, MOST_TRIPS))
                outcome = self._roll(trip, index, findings, carried, surroundings)
                if isinstance(outcome, Attempt):
                    goes_on, carried = True, outcome.adopt()
                    index, refusals = index + findings.count, 0
                    self._inner_refusals[loop] = 0
                    continue
                reason, refusals = outcome, refusals + 1
                self._inner_refusals[loop] += is_inner
                next_try = index + (1 if self._is_long(findings.count) else findings.count)
                if refusals == _MOST_REFUSALS and not is_inner:
                    self._refusals[loop] = reason
            start = len(self.tracer.nodes)
            goes_on, *carried = trip(index, carried)
            index, unrolled, nodes = index + 1, unrolled + 1, nodes + len(self.tracer.nodes) - start
            if may_roll:
                continue
            if unrolled > _MOST_SCALAR_TRIPS and nodes < unrolled:
                self.tracer.frame = frame
                raise UntraceableError("it has a long loop of scalar work")
            if nodes > MOST_UNROLLED and not is_counted:
                self.tracer.frame = frame
                raise UntraceableError(f"a loop unrolls to more than {MOST_UNROLLED} steps")
            if not is_counted:
                continue
            expected = nodes * (unrolled + actual(count) - actual(index)) // unrolled
            if expected > _MOST_UNROLLED_IF_FREE and is_symbolic(count) and not current_tape():
                self.capture.sample.note_pin()
            if expected > MOST_UNROLLED:
                self.tracer.frame = frame
                why = f", and its body cannot be recorded once: {reason}" if reason else ""
                raise UntraceableError(
                    f"a loop of {actual(count)} trips is too long to unroll{why}"
                )
        return carried

    def _is_long(self, trips: int) -> bool:
        """A free number of trips is rolled however small it is, since unrolling would pin it."""
        return self._fewest < math.inf and trips >= (1 if is_symbolic(trips) else self._fewest)

    def _roll(
        self, trip: Trip, start: int, findings: Findings, carried: list[Any], surroundings: Any
    ) -> Attempt | str:
        """A recording that stands, or the reason why there is none."""
        if current_tape():
            return "it tracks gradients"
        for _ in range(_MOST_ATTEMPTS):
            try:
                attempt = Attempt(self, findings, carried, surroundings)
                if attempt.record(trip, start):
                    return attempt
            except UntraceableError as refusal:
                return str(refusal)
            except Exception as error:
                raise_if_from_handler(error)
                # If the program raises it, it comes up again when the trip is unrolled.
                return "it raises an error: " + str(error).partition("\n")[0]
            if not self._is_long(findings.count):
                break
        return "its course differs from trip to trip"

    @contextmanager
    def inside(self, body: Body) -> Iterator[None]:
        """Records into `body`, and then forgets all that was assigned."""
        state = self.tracer, self._fixed, self._visits
        effects = self.slots, self.assigned, self.outputs
        self.tracer, self._fixed = body, self._fixed.copy()
        self.slots, self.assigned, self.outputs = self.slots.copy(), {}, []
        self.has_rolled = True
        try:
            yield
        finally:
            self.tracer, self._fixed, self._visits = state
            self.slots, self.assigned, self.outputs = effects

    def end_trip(self, goes_on: Any) -> None:
        if self.outputs:
            raise UntraceableError("it prints or warns")
        if not self._known(goes_on):
            raise UntraceableError("it ends after this trip")

    def _block(
        self, block: Block, args: Sequence[Any], values: Environment, name: str
    ) -> list[Any]:
        return list(map(_forced, super()._block(block, args, values, name)))

    def _node(self, node: Node, inputs: list[Any], values: Environment, name: str) -> Sequence[Any]:
        if self.has_rolled:
            if node.kind not in lists.TAKE_DEFERRED:
                inputs = list(map(_forced, inputs))
            if node.kind in (kinds.LIST_UNPACK, kinds.ISINSTANCE):
                runs.expand(inputs)
        return super()._node(node, inputs, values, name)

    def _known(self, value: Any) -> Any:
        if is_index(value) or (type(value) is slice and indexing.has_index(value)):
            raise UntraceableError("it needs the very value of its index")
        return super()._known(value)

    def _is_identity_settled(self, first: Any, second: Any) -> bool:
        if first is not second and type(first) is type(second):
            storage = first.storage if type(first) is Tensor else None
            is_shared = isinstance(storage, TracedStorage) and storage.is_shared_by_trips
            is_unsure = isinstance(first, (Tensor, list, dict, tuple)) and self.tracer.depth
            if is_unsure or (is_shared and storage is second.storage):
                raise UntraceableError("it asks whether values from a loop are the same object")
        return super()._is_identity_settled(first, second)

    def _operator(self, node: Node, inputs: list[Any]) -> Any:
        result = NotImplemented if current_tape() else self._special(node, inputs)
        if result is not NotImplemented:
            return result
        if self.has_rolled:
            inputs = list(map(_forced, inputs))
            has_iterator = any(isinstance(value, Iterator) for value in inputs)
            runs.expand([inputs, self._iterated] if has_iterator else inputs)
        result = super()._operator(node, inputs)
        if isinstance(result, Iterator):
            self._iterated += inputs
        return result

    def _special(self, node: Node, inputs: list[Any]) -> Any:
        """The result of an operator that makes or takes a run or an index."""
        kind = node.kind
        inputs = self._with_fixed(inputs)
        if kind in lists.SPLITS and (parts := lists.split(kind, inputs, self._fewest)):
            self.has_rolled = True
            return parts
        if not (self.has_rolled and inputs):
            return NotImplemented
        if self.tracer.depth:
            if any(isinstance(value, (Iterator, set, MappingView)) for value in inputs):
                raise UntraceableError("it uses an iterator or a set")
            # These may reach between the elements of a tensor, which are all that is carried.
            if "as_strided" in kind or kind == "aten::_reshape_alias":
                raise UntraceableError("it gives a view strides of its own")
        if kind in lists.KINDS and isinstance(inputs[0], (list, tuple)):
            may_move = kind in lists.GETTERS and is_index(inputs[1])
            rest = inputs[1:] if may_move else map(self._known, inputs[1:])
            return lists.apply(self.tracer, operator_of(node), [inputs[0], *rest])
        if self.tracer.depth and any(map(indexing.has_index, inputs)):
            return indexing.apply(operator_of(node), inputs, self._known)
        return NotImplemented


def _forced(value: Any) -> Any:
    return value.forced() if type(value) is DeferredTuple else value
