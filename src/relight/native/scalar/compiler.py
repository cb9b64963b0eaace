"""Emits the scalar code for blocks of a graph. Calls are inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relight.interpreter.structure import slot_of
from relight.ir import kinds
from relight.ir.function import Function as GraphFunction
from relight.ir.function import static_callee
from relight.ir.graph import Block, Node, Value
from relight.native.kernels.llvm import I32, VOID, Val
from relight.native.scalar import heap, numbers
from relight.native.scalar.elements import Elements
from relight.native.scalar.joins import Join
from relight.native.scalar.lists import OPERATORS as LIST_OPERATORS
from relight.native.scalar.lists import Lists
from relight.native.scalar.values import (
    ListRef,
    Maybe,
    NotScalarError,
    Owner,
    Path,
    flatten,
    is_storable,
    lists_in,
    number,
    optional_of,
    unflatten,
)
from relight.ops.matching import operator_of
from relight.tensor.core import Tensor
from relight.types import structural as types
from relight.types.structural import Type
from relight.values.objects import UNINITIALIZED

_MOST_NODES = 20_000
# Some tens of milliseconds, since each look waits for the GIL.
_TRIPS_BETWEEN_SIGNAL_CHECKS = 1 << 24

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
        # The lists in scope, which the collector must keep.
        self.roots: list[ListRef] = []
        lists.fuel.set(self._number(_TRIPS_BETWEEN_SIGNAL_CHECKS))

    def _number(self, value: Any) -> Val:
        return number(self._function, value)

    def _define(self, values: Environment, names: Sequence[Value], results: Sequence[Any]) -> None:
        values.update(zip(names, results))
        self.roots += lists_in(tuple(results))

    def call(self, function: GraphFunction, args: Sequence[Any]) -> Any:
        if function in self._calls:
            raise NotScalarError("it is recursive")
        self._calls.append(function)
        (result,) = self._block(function.graph, args, {})
        self._calls.pop()
        return result

    def _block(self, block: Block, args: Sequence[Any], values: Environment) -> list[Any]:
        self._nodes += len(block.nodes)
        if self._nodes > _MOST_NODES:
            raise NotScalarError("it is too long once its calls are inlined")
        if any(node.kind in ("prim::RaiseException", kinds.UNSUPPORTED) for node in block.nodes):
            self._give_up_if(self._number(True))
            return [UNINITIALIZED] * len(block.returns)
        outer_roots = len(self.roots)
        self._define(values, block.parameters, args)
        for node in block.nodes:
            inputs = [values[value] for value in node.inputs]
            self._define(values, node.outputs, self._node(node, inputs, values))
        del self.roots[outer_roots:]
        return [values[value] for value in block.returns]

    def _node(self, node: Node, inputs: list[Any], values: Environment) -> Sequence[Any]:
        lists, first = self._lists, inputs[0] if inputs else None
        match node.kind:
            case kinds.CONSTANT:
                value = node.output
                is_mutable = isinstance(value.constant, (Tensor, list))
                return [self._attribute(Path(value), value.type) if is_mutable else value.constant]
            case kinds.UNINITIALIZED:
                return [UNINITIALIZED]
            case kinds.IF:
                return self._if(node, first, values)
            case kinds.LOOP:
                return self.loop(node, 0, inputs, values)
            case kinds.CALL_FUNCTION | kinds.CALL_METHOD if callee := static_callee(node):
                return [self.call(callee, inputs)]
            case kinds.GET_ATTR if isinstance(first, Owner):
                root, slots = first.path
                return [self._attribute(Path(root, (*slots, slot_of(node))), node.output.type)]
            case kinds.TUPLE_CONSTRUCT:
                return [tuple(inputs)]
            case kinds.TUPLE_UNPACK if type(first) is tuple and len(first) == len(node.outputs):
                return first
            case kinds.TUPLE_INDEX if type(first) is tuple:
                return [self._tuple_item(first, inputs[1], node.output.type)]
            case kinds.LIST_CONSTRUCT:
                return [lists.of(node.output.type.parts[0], inputs)]
            case kinds.LIST_UNPACK:
                self._give_up_if(lists.length(inputs[0]).differs(len(node.outputs)))
                return [lists.load(inputs[0], self._number(i)) for i in range(len(node.outputs))]
            case kinds.CAST | "prim::unchecked_unwrap_optional":
                return [self._cast(first, node.output.type)]
            case "aten::__is__" | "aten::__isnot__" if any(value is None for value in inputs):
                return [self._is_none(inputs[first is None], node.kind == "aten::__is__")]
        if node.kind in kinds.ALL:
            raise NotScalarError(f"`{node.kind}` has no scalar code")
        return [self._operator(node, inputs)]

    def _operator(self, node: Node, inputs: list[Any]) -> Any:
        operator = operator_of(node)
        schema = operator.schema
        if schema.full_name in LIST_OPERATORS:
            return LIST_OPERATORS[schema.full_name](self._lists, *inputs)
        if types.TENSOR in (schema.result, *(value.type for value in node.inputs)):
            return self.elements.compute(operator, inputs)
        result = None
        if all(isinstance(value, (Val, int, float)) for value in inputs):
            result = numbers.compute(schema.name, list(map(self._number, inputs)), self._give_up_if)
        if result is None:
            raise NotScalarError(f"`{schema.full_name}` has no scalar code")
        return self._cast(result, schema.result)

    def _tuple_item(self, items: tuple[Any, ...], index: Any, type_: Type) -> Any:
        if type(index) is int and -len(items) <= index < len(items):
            return items[index]
        position = self._lists.position(self._number(len(items)), index)
        chosen, *others = (flatten(self._function, item, type_) for item in items)
        for candidate, words in enumerate(others, 1):
            chosen = [
                position.equals(candidate).select(new, old) for new, old in zip(words, chosen)
            ]
        return unflatten(iter(chosen), type_)

    def _cast(self, value: Any, type_: Type) -> Any:
        if isinstance(value, Maybe) and not optional_of(type_):
            # PyTorch also writes this cast where the value is None and will not be used.
            value = value.value
        if is_storable(type_) and value is not None:
            flatten(self._function, value, type_)
        return value

    def _is_none(self, value: Any, answer_if_so: bool) -> Any:
        if isinstance(value, Maybe):
            return ~value.is_present if answer_if_so else value.is_present
        return (value is None) == answer_if_so

    def _if(self, node: Node, condition: Any, values: Environment) -> list[Any]:
        if isinstance(condition, bool):
            return self._block(node.blocks[not condition], (), values)
        sources = [_source(output) for output in node.outputs]
        # What every path passes on unchanged needs no join, which a whole tensor could not have.
        joins = {
            position: Join(self._function, self.elements, output.type, is_loop=False)
            for position, output in enumerate(node.outputs)
            if sources[position] not in values
        }
        for block, branch in zip(node.blocks, self._function.branches(self._number(condition))):
            with branch:
                results = self._block(block, (), values)
                for position, join in joins.items():
                    join.supply(results[position])
        return [joins[i].read() if i in joins else values[each] for i, each in enumerate(sources)]

    def loop(self, node: Node, start: Any, inputs: Sequence[Any], values: Environment) -> list[Any]:
        """The trips from `start` on. `inputs` are the most trips, the condition and the carried."""
        self.has_loop = True
        function, (body,), lists_before = self._function, node.blocks, self._lists.made
        most_trips, goes_on, *initial = inputs
        index, condition = (
            function.variable(self._number(start)),
            function.variable(self._number(goes_on)),
        )
        joins = {
            position: Join(function, self.elements, carried.type, is_loop=True)
            for position, (carried, last) in enumerate(zip(body.parameters[1:], body.returns[1:]))
            if _source(last) is not carried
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
                [each for each in self.roots if each.element not in resized]
            ),
            function.while_(lambda: (index.get() < self._number(most_trips)) & condition.get()),
        ):
            trip = index.get()
            goes_on, *state = self._block(body, [trip, *current()], values)
            condition.set(self._number(goes_on is not UNINITIALIZED and goes_on))
            supply(state)
            index.set(trip.binary("add nsw", 1))
            if self._lists.made > lists_before:
                self._collect([*self.roots, *lists_in(tuple(state))])
            self._check_signals()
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

    def _check_signals(self) -> None:
        fuel = self._lists.fuel
        fuel.set(fuel.get() - 1)
        with self._function.when(fuel.get() < 0, is_rare=True):
            fuel.set(self._number(_TRIPS_BETWEEN_SIGNAL_CHECKS))
            self._give_up_if(self._function.call(I32, "check_signals") < 0)


def _is_unset(value: Value) -> bool:
    return isinstance(value.definer, Node) and value.definer.kind == kinds.UNINITIALIZED


def _is_made_in(node: Node, value: Value) -> bool:
    place: Node | Block | None = value.definer
    while place is not None and place is not node:
        place = place.block if isinstance(place, Node) else place.owner
    return place is node


def _source(value: Value) -> Value:
    """Looks through operators that write in place, and branches that all give the same value."""
    node = value.definer
    if not isinstance(node, Node):
        return value
    if node.kind == kinds.IF:
        sources = {_source(block.returns[node.outputs.index(value)]) for block in node.blocks}
        sources = {each for each in sources if not _is_unset(each)}
        is_passed_on = len(sources) == 1 and not _is_made_in(node, *sources)
        return sources.pop() if is_passed_on else value
    if node.kind == kinds.LOOP:
        position, (body,) = node.outputs.index(value) + 1, node.blocks
        is_kept = _source(body.returns[position]) is body.parameters[position]
        return _source(node.inputs[position + 1]) if is_kept else value
    alias = node.schema.returns[0].alias if node.schema else None
    is_self = node.schema and alias and alias.is_written and node.schema.arguments[0].alias == alias
    return _source(node.inputs[0]) if is_self else value
