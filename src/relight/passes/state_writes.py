"""Says whether a call may change a module's state, so that calls which cannot may overlap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from relight.errors import Error
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, static_callee
from relight.ir.graph import Graph, Node, Value
from relight.passes.aliasing import is_read_only
from relight.passes.effects import Effect, is_data, own_effects
from relight.passes.freezing import fold_steady_attributes
from relight.passes.inlining import inline_calls
from relight.passes.rewriting import Replacement, Rewriter
from relight.passes.state import changed_state
from relight.types.nominal import ClassType
from relight.types.structural import BOOL, Type
from relight.values.objects import Object
from relight.values.traversal import reachable

# These write nothing but what their subgraphs do.
_TASKS = (kinds.FORK, "aten::wait")


class Verdict:
    """It holds while the module keeps its objects, and its flags, such as `training`."""

    def __init__(self, function: Function, receiver: Object | None) -> None:
        # Lists of slots and not their objects, since this must not keep the receiver alive.
        self._relied_on: list[tuple[list[Any], int, Any]] = []
        try:
            self.may_write = self._analyse(function, receiver)
        except (Error, RecursionError):
            self.may_write = True

    @property
    def holds(self) -> bool:
        return all(slots[slot] is value for slots, slot, value in self._relied_on)

    def _analyse(self, function: Function, receiver: Object | None) -> bool:
        graph = function.graph.copy()
        inline_calls(graph)
        root = _gather_state(graph, receiver)
        objects = [part for part in reachable(root) if isinstance(part, Object)]
        unfolded = set()
        for each in objects:
            for name, slot in each.type.slots.items():
                if is_data(type_ := each.type.slot_types[slot]) and type_ is not BOOL:
                    unfolded.add((each, name))
                elif each is not root:
                    self._relied_on.append((each.slots, slot, each.slots[slot]))
        if not _writes_anything(graph, objects):
            return False
        constants = [node.output.constant for node in graph.mutable_constants()]
        fold_steady_attributes(root, [graph], unfolded)
        return any(changed_state(root, [graph], constants))


def _writes_anything(entry: Graph, objects: list[Object]) -> bool:
    """The quick test, which also sees through forks and interfaces."""
    pending, seen = [entry], {entry}
    while pending:
        graph = pending.pop()
        for node in graph.every_node():
            if node.kind in kinds.CALLS:
                callees = {callee.graph for callee in possible_callees(node, objects)}
                if not callees:
                    return True
                pending += callees - seen
                seen |= callees
            elif node.kind not in _TASKS and Effect.WRITES in own_effects(node):
                return True
    return False


def possible_callees(call: Node, objects: Iterable[Object]) -> Iterator[Function]:
    known = static_callee(call)
    found = [known] if known else [each.type.methods.get(call.name) for each in objects]
    return (each for each in found if isinstance(each, Function))


def _gather_state(graph: Graph, receiver: Object | None) -> Object:
    """Makes `graph` a method of a new module, which holds the receiver and each mutable constant.

    Among those are the modules that a script calls, and the tensors that traced code writes.
    """
    root = Object(ClassType("root", is_module=True))
    parameter = Value(graph, root.type)

    def attribute(held: Any, type_: Type) -> Node:
        node = Node(kinds.GET_ATTR, [parameter], [type_])
        node.attributes.set("name", Kind.STRING, name := str(len(root.slots)))
        root.type.add_attribute(name, type_)
        root.slots.append(held)
        return node

    def fetch(node: Node, rewriter: Rewriter) -> Replacement:
        if node.kind == kinds.CONSTANT and not is_read_only(node.output):
            return [rewriter.emit(attribute(node.output.constant, node.output.type))]
        return None

    Rewriter(fetch).run(graph)
    if receiver:
        node = attribute(receiver, receiver.type)
        node.block = graph
        graph.nodes.insert(0, node)
        graph.parameters.pop(0).replace_uses_with(node.output)
    graph.parameters.insert(0, parameter)
    return root
