"""Finds the writes that a frozen module could not keep apart from its original."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from relight.errors import unsupported
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Graph
from relight.passes.inlining import inline_calls
from relight.passes.state_aliasing import StateAliases
from relight.passes.state_writes import possible_callees
from relight.values.objects import Object
from relight.values.traversal import reachable


def require_no_shared_writes(inlined: Graph, module: Object, globals_: Any) -> None:
    """Freezing copies the constants of `inlined`, and shares those of the code that it calls."""
    known = set(map(id, reachable(globals_)))
    if _writes_to(inlined, [each for each in _constants(inlined) if id(each) in known]):
        raise unsupported("`freeze` of a module that changes a global")
    objects = [part for part in reachable(module) if isinstance(part, Object)]
    pending, seen = list(_callees(inlined, objects)), set[Function]()
    while pending:
        if (callee := pending.pop()) not in seen:
            seen.add(callee)
            inline_calls(graph := callee.graph.copy())
            if _writes_to(graph, _constants(graph)):
                raise unsupported(
                    f"`freeze` of a module whose `{callee.display_name}` cannot be inlined, "
                    "and may write to a constant that the copy would share"
                )
            pending += _callees(graph, objects)


def _constants(graph: Graph) -> list[Any]:
    return [node.output.constant for node in graph.mutable_constants()]


def _writes_to(graph: Graph, constants: list[Any]) -> bool:
    if not constants:
        return False
    return any(map(StateAliases([graph, *graph.subgraphs()], {}, ()).may_write_in, constants))


def _callees(graph: Graph, objects: list[Object]) -> Iterator[Function]:
    for node in graph.every_node():
        if node.kind in kinds.CALLS:
            yield from possible_callees(node, objects)
