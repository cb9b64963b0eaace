"""Walks a function's graph for one call. Calls and branches vanish, and loops go to `rolling`."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from relight.errors import Frame
from relight.interpreter import structure
from relight.ir import kinds
from relight.ir.function import Function, method_of, static_callee
from relight.ir.graph import Block, Node, Value
from relight.ir.pacing import give_way
from relight.native.regions.history import History
from relight.native.regions.recording import number_operands, size_operators, varying_numbers
from relight.native.regions.recording.capture import Capture
from relight.native.regions.recording.gradients import RecordedGradients, set_marks
from relight.native.regions.recording.possible_aliases import PossibleAliases
from relight.native.regions.recording.tracer import TracedStorage
from relight.native.runtime.context import Setting
from relight.ops.registry.growth import growth_of
from relight.ops.registry.matching import operator_of
from relight.ops.registry.traits import Trait
from relight.tensor import views
from relight.tensor.budget import admit, current_budget, spend
from relight.tensor.core import TAPE, Number, Tensor
from relight.tensor.dtypes import BOOL, INT64, watching_default
from relight.tensor.modes import GRAD_MODE
from relight.tensor.primitive import TRACER, UntraceableError
from relight.tensor.primitives.randomness import RECORDED_STATE
from relight.tensor.promotion import duplicate
from relight.tensor.sizes import actual, is_symbolic
from relight.tensor.weights import Watcher
from relight.types.nominal import ClassType
from relight.values.footprint import TENSOR_BYTES, unfolded_size
from relight.values.objects import UNINITIALIZED, Object, new_object

# Graph nodes visited, which bounds the time that a loop of scalar work can waste here.
_MOST_VISITS = 200_000
# Attempts at a loop's body count too, since they multiply where loops are nested.
_MOST_VISITS_WITH_ATTEMPTS = 2 * _MOST_VISITS
_SHARE_OF_ROOM = 16

Environment = dict[Value, Any]


class Output(NamedTuple):
    """A print, a warning or a change of marks, which waits until the plan has passed its checks."""

    function: Callable[..., Any]
    args: list[Any]


class Recorder:
    """Changes nothing outside itself: assignments are kept in `slots`, and lists are copies."""

    def __init__(self, capture: Capture) -> None:
        self.tracer, self.capture = capture.tracer, capture
        # All by the owner's id and the slot, since a class may define `__eq__`.
        self.found: dict[tuple[int, int], Any] = {}
        self.slots: dict[tuple[int, int], Any] = {}
        self.assigned: dict[tuple[int, int], Object] = {}
        self.outputs: list[Output] = []
        self._visits = self._visits_with_attempts = 0
        self._budget, self._growth = current_budget(), 0
        self._fixed: dict[Number, Any] = {}
        self._reads_grad_mode = False
        self._watcher = capture.assumptions.recorded

    @property
    def has_read_data(self) -> bool:
        """Whether the course so far may depend on a tensor's values."""
        return self.tracer.checks > 0 or bool(self.capture.symbols.measured)

    def record(self, function: Function, args: Sequence[Any], gradients: RecordedGradients) -> Any:
        """`args` are stand-ins, and so is the result."""
        with watching_default() as default_dtypes:
            result = self._record(function, args, gradients)
        for dtype in default_dtypes:
            self.capture.guard_setting(Setting.DEFAULT_DTYPE, dtype.code)
        return result

    def _record(self, function: Function, args: Sequence[Any], gradients: RecordedGradients) -> Any:
        mode, context = GRAD_MODE.get(), contextvars.copy_context()
        context.run(TRACER.set, self.tracer)
        context.run(TAPE.set, None)
        context.run(views.ON_COPY.set, self._on_copy)
        context.run(RECORDED_STATE.set, self.capture.generator_state)
        context.run(gradients.start)
        result = context.run(self._call, function, args)
        if self._budget:
            self._grow(unfolded_size([result, *self.slots.values()]))
        context.run(gradients.finish, result, self.slots)
        self.outputs += [Output(set_marks, [each, *each.marks]) for each in gradients.changed]
        self._reads_grad_mode |= context.get(TAPE) is not None
        self.capture.symbols.is_recording, self.capture.symbols.frame = False, None
        if context.run(GRAD_MODE.get) != mode:
            raise UntraceableError("it leaves the gradient mode changed")
        if self._reads_grad_mode:
            self.capture.guard_setting(Setting.GRAD_MODE, mode)
        return result

    def _on_copy(self, tensor: Tensor, copy: Tensor, is_view: Callable[[], bool]) -> bool:
        original, made, history = tensor.storage, copy.storage, self.capture.symbols.history
        if not (is_symbolic(*tensor.sizes, *tensor.strides) and isinstance(made, TracedStorage)):
            return False
        assert isinstance(original, TracedStorage)
        # A rolled body is recorded once, so it hides reads of an earlier trip's writes.
        if history.shows_views or self.tracer.depth:
            return is_view()
        on_view = functools.partial(_record_again, history, self._watcher)
        made.possible_aliases = original.possible_aliases = (
            original.possible_aliases or PossibleAliases(original, on_view)
        )
        made.possible_aliases.add(is_view)
        return False

    def _call(self, function: Function, args: Sequence[Any]) -> Any:
        return self._block(function.graph, args, {}, function.display_name)[0]

    def _block(
        self, block: Block, args: Sequence[Any], values: Environment, name: str
    ) -> list[Any]:
        self._visits += len(block.nodes) + 1
        self._visits_with_attempts += len(block.nodes) + 1
        if self._visits > _MOST_VISITS or self._visits_with_attempts > _MOST_VISITS_WITH_ATTEMPTS:
            raise UntraceableError("it runs too long to be unrolled")
        spend(0)
        if block.owner and (on_data := self.capture.sample.on_data):
            on_data(block.owner, self.has_read_data)
        values.update(zip(block.parameters, args))
        for node in block.nodes:
            if node.span:
                self.capture.symbols.frame = self.tracer.frame = Frame(
                    node.inlined[-1].callee if node.inlined else name, node.span
                )
            give_way()
            inputs = [values[value] for value in node.inputs]
            if self._budget:
                self._meter(node, inputs)
            values.update(zip(node.outputs, self._node(node, inputs, values, name)))
        return [values[value] for value in block.returns]

    def _meter(self, node: Node, inputs: list[Any]) -> None:
        admit(*inputs)
        self._grow(TENSOR_BYTES // _SHARE_OF_ROOM)
        if self._budget and self._budget.memory and (growth := growth_of(node)):
            self._grow(
                actual(growth(*(self._known(v) if type(v) is Number else v for v in inputs)))
            )

    def _grow(self, size: int) -> None:
        """Counts what the recording makes. That is only estimated, so it gets a small share."""
        assert self._budget
        self._growth += max(size, 0)
        if self._growth > self._budget.room() // _SHARE_OF_ROOM:
            raise UntraceableError("recording it would take too much of the limit on memory")

    def _node(self, node: Node, inputs: list[Any], values: Environment, name: str) -> Sequence[Any]:
        match node.kind:
            case kinds.CONSTANT:
                value = node.output.constant
                return [
                    value if type(value) in (int, bool, float, str) else self.capture.stable(value)
                ]
            case kinds.GET_ATTR:
                return [self._get(inputs[0], structure.slot_of(node))]
            case kinds.IF if type(inputs[0]) is varying_numbers.Chosen:
                return [inputs[0].value]
            case kinds.IF:
                return self._block(node.blocks[not self._known(inputs[0])], (), values, name)
            case kinds.CALL_METHOD | kinds.CALL_FUNCTION:
                return [
                    self._call(static_callee(node) or method_of(inputs[0].type, node.name), inputs)
                ]
            case kinds.TUPLE_CONSTRUCT:
                return [(node.output.type.python_class or tuple)(inputs)]
            case kinds.TUPLE_UNPACK:
                return tuple(inputs[0])
            case kinds.TUPLE_INDEX:
                return [structure.index_tuple(inputs[0], self._known(inputs[1]))]
            case kinds.LIST_CONSTRUCT:
                return [[self._known(item) for item in inputs]]
            case kinds.CAST:
                return inputs
            case kinds.UNINITIALIZED:
                return [UNINITIALIZED]
            case kinds.SET_ATTR:
                self._set(inputs[0], structure.slot_of(node), inputs[1])
                return ()
            case kinds.CREATE_OBJECT:
                assert isinstance(node.output.type, ClassType)
                return [new_object(node.output.type)]
            case kinds.LOOP:
                return self._loop(node, inputs, values, name)
            case kinds.TRY:
                # If the block raises, there is no plan; if a check fails, Python makes the call.
                results = self._block(node.blocks[0], (), values, name)
                return structure.outputs_of_success(node, results)
            case kinds.KEEP:
                return ()
            case kinds.WITH:
                manager = inputs[0]
                entered = self._manage(manager, "__enter__")
                results = self._block(node.blocks[0], [entered], values, name)
                self._manage(manager, "__exit__", None, None, None)
                return results
        if node.kind in kinds.ALL:
            function, extra = structure.implementation(node)
            settled = varying_numbers.like if node.kind == kinds.ISINSTANCE else self._known
            args = [*map(settled, inputs)]
            if self.capture.symbols.atoms and node.kind != kinds.LIST_UNPACK:
                args = size_operators.pinned(args)
            result = function(*args, *extra)
        else:
            result = self._operator(node, inputs)
        return (
            [result] if len(node.outputs) == 1 and node.kind != kinds.LIST_UNPACK else result or ()
        )

    def _manage(self, manager: Object, method: str, *args: Any) -> Any:
        reads_grad_mode = self._reads_grad_mode
        result = self._call(method_of(manager.type, method), [manager, *args])
        # `no_grad` reads the mode only to put it back, so one plan serves either mode.
        if manager.type.name.startswith("__torch__.torch.autograd.grad_mode."):
            self._reads_grad_mode = reads_grad_mode
        return result

    def _get(self, owner: Object, slot: int) -> Any:
        key = id(owner), slot
        if key in self.slots:
            return self.slots[key]
        if key not in self.found and id(owner) in self.capture.captured:
            self.found[key] = self.capture.slot(owner, slot)
        return self.found.get(key, UNINITIALIZED)

    def _set(self, owner: Object, slot: int, value: Any) -> None:
        # If the old value was taken for granted, the recording is now void and will be made again.
        owner.make_volatile(slot)
        self.slots[id(owner), slot] = value
        self.assigned[id(owner), slot] = owner

    def _loop(self, node: Node, inputs: list[Any], values: Environment, name: str) -> list[Any]:
        raise NotImplementedError

    def _known(self, value: Any) -> Any:
        """`value` with its changing numbers held to what they are in this call."""
        if isinstance(value, tuple):
            return type(value)(map(self._known, value))
        if type(value) is not Number:
            return value
        if value not in self._fixed:
            self._fixed[value] = self._fix(value)
        return self._fixed[value]

    def _with_fixed(self, inputs: list[Any]) -> list[Any]:
        """With the value of each number that is held to one already."""
        return [self._fixed.get(each, each) if type(each) is Number else each for each in inputs]

    def _is_settled(self, value: Number) -> bool:
        """Whether it depends on nothing but constants and sizes."""
        if self.tracer.is_constant(value):
            return True
        return size_operators.as_size(self.tracer.operand(value)) is not None

    def _fix(self, number: Number) -> Any:
        # A branch on a counter is a check in the plan; a symbol would want a table for each count.
        symbol_of = (lambda leaf: None) if number.dtype is BOOL else self.capture.symbol_of
        if (size := size_operators.as_size(self.tracer.operand(number), symbol_of)) is not None:
            return size
        if id(number) in self.capture.captured:
            return self.capture.fix_number(number)
        if number.dtype is INT64:
            return self.tracer.measure(number, is_size=False)
        return self.tracer.read(number).item()

    def _is_identity_settled(self, first: Any, second: Any) -> bool:
        """Whether `first is second` has one answer in all calls. Two inputs may later coincide."""
        if type(first) is not Tensor or type(second) is not Tensor:
            return False
        if isinstance(first.storage, TracedStorage) and first.storage.possible_aliases:
            first.storage.possible_aliases.settle()
        are_from_outside = {id(first), id(second)} <= self.capture.captured.keys()
        return first is second or not are_from_outside or first.sizes != second.sizes

    def _operator(self, node: Node, inputs: list[Any]) -> Any:
        operator = operator_of(node)
        if Trait.OUTPUT in operator.traits:
            self.outputs.append(Output(operator.function, [_snapshot(value) for value in inputs]))
            return None
        self._reads_grad_mode |= node.kind in ("aten::is_grad_enabled", "aten::set_grad_enabled")
        if node.kind == "py::require_class":
            return operator.function(_of_same_class(inputs[0]), inputs[1])
        if node.kind == "py::custom_gradient" and isinstance(backward := inputs[0], Function):
            # The program's own `backward` is recorded like any call, when the tape gets to it.
            inputs[0] = SimpleNamespace(run=lambda *args: self._call(backward, args))
        inputs = self._with_fixed(inputs)
        is_identity = node.kind in ("aten::__is__", "aten::__isnot__")
        if is_identity and self._is_identity_settled(*inputs):
            return (inputs[0] is inputs[1]) == (node.kind == "aten::__is__")
        if chosen := varying_numbers.choice(self.tracer, node, inputs):
            return chosen
        has_sizes = is_symbolic(*inputs)
        if has_sizes and (result := size_operators.on_ints(operator, inputs)) is not None:
            return result
        if (number := varying_numbers.apply(self.tracer, operator, inputs)) is not None:
            return self._known(number) if self._is_settled(number) else number
        if has_sizes:
            inputs = number_operands.with_sizes_as_numbers(operator, inputs)
        if Number in map(type, inputs):
            if (result := number_operands.apply(self.tracer, operator, inputs)) is not None:
                return result
            if node.kind == "py::is_set" or (is_identity and any(v is None for v in inputs)):
                return operator.function(*inputs)
        free = [formal.name in operator.operands for formal in operator.schema.arguments]
        free += [False] * (len(inputs) - len(free))
        args = [v if is_free else self._known(v) for v, is_free in zip(inputs, free)]
        if (result := size_operators.on_ints(operator, args)) is not None:
            return result
        has_symbols = self.capture.symbols.atoms
        return operator.function(
            *(size_operators.admitted(operator, args) if has_symbols else args)
        )


def _record_again(history: History, watcher: Watcher) -> None:
    history.shows_views = True
    watcher.before_change(None)


def _of_same_class(value: Any) -> Any:
    """A plain value for a stand-in, which does not tie the plan to the stand-in's value."""
    return value.dtype.wrap(0) if type(value) is Number else 0 if is_symbolic(value) else value


def _snapshot(value: Any) -> Any:
    """`value` as it is now, whatever happens to it before it is printed."""
    if type(value) is Tensor:
        return duplicate(value.detached(), value.dtype)
    if isinstance(value, (tuple, list)):
        return type(value)(map(_snapshot, value))
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    return value
