"""Emits the scalar code for blocks of a graph. Calls are inlined, unless they recur."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relight.errors import an
from relight.interpreter.structure import outputs_of_success, slot_of
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function as GraphFunction
from relight.ir.function import static_callee
from relight.ir.graph import Block, Node, Value
from relight.native.host import heap, number_operators, tagged, type_tests
from relight.native.host.elements import Elements
from relight.native.host.forwarding import source_of
from relight.native.host.joins import Join
from relight.native.host.list_operators import OPERATORS as LIST_OPERATORS
from relight.native.host.lists import Lists
from relight.native.host.python import operators as python_operators
from relight.native.host.recursion import Recursion
from relight.native.host.values import (
    ListRef,
    Local,
    NotScalarError,
    Owner,
    Path,
    flatten,
    is_real,
    is_sequence,
    is_storable,
    is_tagged,
    lists_in,
    number,
    real,
    unflatten,
)
from relight.native.llvm.builder import VOID, Val
from relight.ops.registry.matching import operator_of
from relight.ops.registry.table import Operator
from relight.tensor.core import Tensor
from relight.types import structural as types
from relight.types.structural import Type, alternatives, without_none
from relight.values.objects import UNINITIALIZED, Object

_MOST_NODES = 20_000
_RAISING = ("prim::RaiseException", "py::raise", kinds.UNSUPPORTED)

# Towards the next look for signals, a long body counts as several trips.
_NODES_PER_TRIP = 16

Environment = dict[Value, Any]


class Compiler:
    """`attribute` gives the value at a path, which is fetched before the code runs.

    `resized` has the element types of the lists that each loop may resize. The compiler fills it
    in, so it is right only once the same code has been emitted before.
    """

    def __init__(
        self, lists: Lists, attribute: Callable[[Path, Type], Any], resized: dict[Node, set[Type]]
    ) -> None:
        self._resized = resized
        self._function = lists.function
        self._lists = lists
        self._give_up_if = lists.give_up_if
        self._attribute = attribute
        self.elements = Elements(lists.function, lists)
        self.has_loop = False
        self._calls: list[GraphFunction] = []
        self._nodes = 0
        # The collector must keep the lists that these hold.
        self.in_scope: list[Any] = []
        self._scope = object()
        self.recursion = Recursion()
        self._depth = self._number(0)
        # Whether the code being emitted can no longer be reached.
        self._has_given_up = False

    def _number(self, value: Any) -> Val:
        return number(self._function, value)

    def _define(self, values: Environment, names: Sequence[Value], results: Sequence[Any]) -> None:
        values.update(zip(names, results))
        self.in_scope += results

    def call(self, function: GraphFunction, args: Sequence[Any]) -> Any:
        if function in self._calls:
            self.has_loop = True
            return self.recursion.call(self._lists, function, args, self._depth, self._recur)
        self._calls.append(function)
        (result,) = self._block(function.graph, args, {})
        self._calls.pop()
        return result

    def _recur(self, lists: Lists, function: GraphFunction, args: Sequence[Any], depth: Val) -> Any:
        inner = Compiler(lists, _refuse_attribute, self._resized)
        inner.recursion, inner._depth = self.recursion, depth
        result = inner.call(function, args)
        inner.elements.check_copies()
        lists.spend(inner._nodes // _NODES_PER_TRIP)
        return result

    def _give_up(self) -> None:
        self._give_up_if(self._number(True))
        self._has_given_up = True

    def _block(self, block: Block, args: Sequence[Any], values: Environment) -> list[Any]:
        self._nodes += len(block.nodes)
        if self._nodes > _MOST_NODES:
            raise NotScalarError("it is too long once its calls are inlined")
        if any(node.kind in _RAISING for node in block.nodes):
            self._give_up()
        outer_scope = len(self.in_scope)
        self._define(values, block.parameters, args)
        for node in block.nodes:
            if self._has_given_up:
                break
            inputs = [values[value] for value in node.inputs]
            self._define(values, node.outputs, self._node(node, inputs, values))
        del self.in_scope[outer_scope:]
        return [UNINITIALIZED if self._has_given_up else values[each] for each in block.returns]

    def _conditional(
        self, block: Block, args: Sequence[Any], values: Environment
    ) -> tuple[list[Any], bool]:
        """A block that need not run. Also says whether it can reach its end."""
        outer, self._scope = self._scope, object()
        results = self._block(block, args, values)
        can_finish, self._has_given_up, self._scope = not self._has_given_up, False, outer
        return results, can_finish

    def _node(self, node: Node, inputs: list[Any], values: Environment) -> Sequence[Any]:
        lists, first = self._lists, inputs[0] if inputs else None
        match node.kind:
            case kinds.CONSTANT:
                value = node.output
                is_plain = _is_plain(value.constant) and not is_sequence(value.type)
                return [value.constant if is_plain else self._attribute(Path(value), value.type)]
            case kinds.UNINITIALIZED:
                return [UNINITIALIZED]
            case kinds.IF:
                return self._if(node, first, values)
            case kinds.LOOP:
                return self.loop(node, 0, inputs, values)
            case kinds.TRY:
                # What would raise gives up instead, so no handler runs and nothing need be kept.
                return outputs_of_success(node, self._block(node.blocks[0], (), values))
            case kinds.KEEP:
                return ()
            case kinds.CALL_FUNCTION | kinds.CALL_METHOD if callee := static_callee(node):
                return [self.call(callee, inputs)]
            case kinds.GET_ATTR if isinstance(first, Owner):
                root, slots = first.path
                return [self._attribute(Path(root, (*slots, slot_of(node))), node.output.type)]
            case kinds.CREATE_OBJECT:
                return [Local(self._scope)]
            case kinds.GET_ATTR if isinstance(first, Local):
                return [first.slots.get(slot_of(node), UNINITIALIZED)]
            case kinds.SET_ATTR if isinstance(first, Local):
                first.assign(slot_of(node), inputs[1], self._scope)
                return ()
            case kinds.TUPLE_CONSTRUCT:
                return [tuple(inputs)]
            case kinds.TUPLE_UNPACK if type(first) is tuple and len(first) == len(node.outputs):
                return first
            case kinds.TUPLE_INDEX | "py::getitem" if type(first) is tuple and is_real(inputs[1]):
                return [self._tuple_item(first, inputs[1], node.output.type)]
            case kinds.LIST_CONSTRUCT:
                return [lists.of(node.output.type.parts[0], inputs)]
            case kinds.LIST_UNPACK:
                self._give_up_if(lists.length(inputs[0]).differs(len(node.outputs)))
                return [lists.load(inputs[0], self._number(i)) for i in range(len(node.outputs))]
            case kinds.CAST | "prim::unchecked_unwrap_optional":
                return [self._cast(first, node.inputs[0].type, node.output.type)]
            case kinds.ISINSTANCE:
                candidates = node.attributes.get("types", Kind.TYPES)
                return [type_tests.has_type(self._function, first, node.inputs[0].type, candidates)]
            case "aten::__is__" | "aten::__isnot__" if any(value is None for value in inputs):
                answer = type_tests.is_none(inputs[first is None])
                return [answer if node.kind == "aten::__is__" else _negated(answer)]
            case "aten::__not__" if isinstance(first, bool):
                return [not first]
            case "py::is_set" if _follows_its_read(node):
                # The code does not start if an attribute is set other than it was for compiling.
                return [first is not UNINITIALIZED]
        if node.kind in kinds.ALL:
            raise NotScalarError(f"`{node.kind}` has no scalar code")
        return [self._operator(node, inputs)]

    def _operator(self, node: Node, inputs: list[Any]) -> Any:
        operator = operator_of(node)
        schema = operator.schema
        if schema.full_name in LIST_OPERATORS:
            return LIST_OPERATORS[schema.full_name](self._lists, *inputs)
        if types.TENSOR in (schema.result, *(value.type for value in node.inputs)):
            return self._on_elements(operator, inputs)
        if node.kind.startswith("py::"):
            result = python_operators.compute(self._lists, node, inputs)
            return self._declared(result, node.output.type) if node.outputs else None
        if node.kind == "aten::Float" and isinstance(inputs[0], tagged.Tagged):
            return inputs[0].real
        result = None
        if all(isinstance(value, (Val, int, float)) for value in inputs):
            result = number_operators.compute(
                schema.name, list(map(self._number, inputs)), self._give_up_if
            )
        if result is None:
            raise NotScalarError(f"`{schema.full_name}` has no scalar code")
        return self._declared(result, schema.result)

    def _on_elements(self, operator: Operator, inputs: list[Any]) -> Any:
        """A tagged number takes a branch for each kind, since its kind decides promotion."""
        position = next((i for i, v in enumerate(inputs) if isinstance(v, tagged.Tagged)), None)
        if position is None:
            return self.elements.compute(operator, inputs)
        operand = inputs[position]
        result = Join(self._lists, self.elements, operator.schema.result, is_loop=False)
        for kind in filter(operand.kinds.__contains__, tagged.KINDS):
            with self._function.when(tagged.has_kind(operand, [kind])):
                known = [
                    *inputs[:position],
                    tagged.projected(operand, kind),
                    *inputs[position + 1 :],
                ]
                result.supply(self._on_elements(operator, known))
        return result.read()

    def _tuple_item(self, items: tuple[Any, ...], index: Any, type_: Type) -> Any:
        if type(index) is int and -len(items) <= index < len(items):
            return items[index]
        position = self._lists.position(self._number(len(items)), index)
        chosen, *others = [
            flatten(self._function, self._lists.conformed(item, type_), type_)
            for item in items or [UNINITIALIZED]
        ]
        for candidate, words in enumerate(others, 1):
            chosen = [
                position.equals(candidate).select(new, old) for new, old in zip(words, chosen)
            ]
        return unflatten(iter(chosen), type_)

    def _cast(self, value: Any, source: Type, target: Type) -> Any:
        if is_real(value) and is_tagged(without_none(source)) and is_storable(target):
            # A number can be known better here than in the graph, as when a dtype tells its kind.
            if tagged.kinds_of(real(self._function, value)).isdisjoint(alternatives(target)):
                self._give_up()
                return UNINITIALIZED
        return self._declared(value, target)

    def _declared(self, value: Any, type_: Type) -> Any:
        value = type_tests.narrowed(self._function, value, type_)
        if is_storable(type_) and value is not None:
            value = self._lists.conformed(value, type_)
            flatten(self._function, value, type_)
        return value

    def _if(self, node: Node, condition: Any, values: Environment) -> list[Any]:
        if isinstance(condition, bool):
            return self._block(node.blocks[not condition], (), values)
        sources = [source_of(output) for output in node.outputs]
        # What every path passes on unchanged needs no join, which a whole tensor could not have.
        joins = {
            position: Join(self._lists, self.elements, output.type, is_loop=False)
            for position, output in enumerate(node.outputs)
            if sources[position] not in values
        }
        goes_on = False
        for block, branch in zip(node.blocks, self._function.branches(self._number(condition))):
            with branch:
                results, can_finish = self._conditional(block, (), values)
                for position, join in joins.items():
                    join.supply(results[position])
            goes_on |= can_finish
        if not goes_on:
            self._give_up()
            return [UNINITIALIZED] * len(sources)
        return [joins[i].read() if i in joins else values[each] for i, each in enumerate(sources)]

    def loop(self, node: Node, start: Any, inputs: Sequence[Any], values: Environment) -> list[Any]:
        """The trips from `start` on. `inputs` are the most trips, the condition and the carried."""
        self.has_loop = True
        function, (body,), lists_before = self._function, node.blocks, self._lists.made
        most_trips, goes_on, *initial = inputs
        index = function.variable(self._number(start))
        condition = function.variable(self._number(goes_on))
        joins = {
            position: Join(self._lists, self.elements, carried.type, is_loop=True)
            for position, (carried, last) in enumerate(zip(body.parameters[1:], body.returns[1:]))
            if source_of(last) is not carried
        }

        def supply(state: Sequence[Any]) -> None:
            for position, join in joins.items():
                join.supply(state[position])

        def current() -> list[Any]:
            return [joins[i].read() if i in joins else value for i, value in enumerate(initial)]

        supply(initial)
        resized, resizes_before = self._resized.setdefault(node, set()), len(self._lists.resized)
        with (
            self._lists.holding_steady(
                [each for each in lists_in(tuple(self.in_scope)) if each.element not in resized]
            ),
            function.while_(lambda: (index.get() < self._number(most_trips)) & condition.get()),
        ):
            trip, nodes_before = index.get(), self._nodes
            (goes_on, *state), _ = self._conditional(body, [trip, *current()], values)
            condition.set(self._number(goes_on is not UNINITIALIZED and goes_on))
            supply(state)
            index.set(trip.binary("add nsw", 1))
            if self._lists.made > lists_before:
                self._collect(lists_in((*self.in_scope, *current())))
            self._lists.spend((self._nodes - nodes_before) // _NODES_PER_TRIP)
            self._lists.check_signals()
        resized.update(self._lists.resized[resizes_before:])
        return current()

    def _collect(self, roots: Sequence[ListRef]) -> None:
        function, state = self._function, self._lists.heap
        with function.when(
            heap.get(state, heap.Heap.WORDS) > heap.get(state, heap.Heap.THRESHOLD), is_rare=True
        ):
            for root in {root.header.ref: root.header for root in roots}.values():
                function.call(VOID, "mark", root)
            function.call(VOID, "sweep", state)


def _refuse_attribute(path: Path, type_: Type) -> Any:
    raise NotScalarError(f"a recursive function reads {an(type_)} from outside")


def _is_plain(constant: Any) -> bool:
    """Whether it can be written into the code. The others are fetched for each run."""
    if type(constant) is tuple:
        return all(map(_is_plain, constant))
    return not isinstance(constant, (Tensor, Object, list, tuple))


def _negated(condition: Val | bool) -> Val | bool:
    return not condition if isinstance(condition, bool) else ~condition


def _follows_its_read(test: Node) -> bool:
    read = test.inputs[0].definer
    return isinstance(read, Node) and read.kind == kinds.GET_ATTR and read.block is test.block
