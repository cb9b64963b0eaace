"""Replaces calls by the bodies of their callees."""

from __future__ import annotations

from relight.errors import Error
from relight.ir import kinds
from relight.ir.function import Function, static_callee
from relight.ir.graph import Block, Graph, InlinedCall, Node
from relight.passes.rewriting import Replacement, Rewriter

# Calls that each make two more would otherwise grow a graph exponentially.
_MOST_NODES_ADDED = 200_000
# Python compiles at most 100 levels of indentation, and 20 of loops and `try`.
_MOST_DEPTH, _LOOP_DEPTH = 80, 5


def inline_calls(graph: Graph) -> bool:
    """Leaves calls through an interface, of recursive functions, and of what does not compile."""
    rewriter = Rewriter(Inliner(graph).inline)
    has_changed = rewriter.run(graph)
    for subgraph in graph.subgraphs():
        has_changed |= rewriter.run(subgraph)
    return has_changed


class Inliner:
    def __init__(self, graph: Graph) -> None:
        self._nodes_added = 0
        self._callees: dict[Function, set[Function]] = {}
        # Callees are found first, since `graph` may be one, and cannot be walked while rewritten.
        for callee in _callees_in(graph):
            self._is_recursive(callee)

    def inline(self, node: Node, rewriter: Rewriter) -> Replacement:
        callee = compiled_callee(node)
        if callee is None or self._nodes_added > _MOST_NODES_ADDED or self._is_recursive(callee):
            return None
        if _depth_around(node) + _depth_inside(callee.graph) > _MOST_DEPTH:
            return None
        body = callee.graph.copy()
        path = (*node.inlined, InlinedCall(node.span, callee.display_name))
        for inner in body.walk():
            inner.inlined = path + inner.inlined
            self._nodes_added += 1
        for parameter, argument in zip(body.parameters, node.inputs, strict=True):
            rewriter.substitute(parameter, argument)
        return rewriter.splice(body)

    def _is_recursive(self, function: Function) -> bool:
        pending, seen = [function], set[Function]()
        while pending:
            caller = pending.pop()
            if caller not in self._callees:
                self._callees[caller] = _callees_in(caller.graph)
            pending += self._callees[caller] - seen
            seen |= self._callees[caller]
        return function in seen


def _callees_in(graph: Graph) -> set[Function]:
    return set(filter(None, map(compiled_callee, graph.every_node())))


def compiled_callee(node: Node) -> Function | None:
    if node.kind not in kinds.CALLS:
        return None
    try:
        callee = static_callee(node)
        return callee if callee and callee.graph else None
    except Error:
        # The call stays, and fails in the same way if it is ever reached.
        return None


def _depth_of(node: Node) -> int:
    return 1 if node.kind == kinds.IF else _LOOP_DEPTH


def _depth_around(node: Node) -> int:
    owner = node.block.owner if node.block else None
    return _depth_of(owner) + _depth_around(owner) if owner else 0


def _depth_inside(block: Block) -> int:
    depths = (_depth_of(node) + _depth_inside(b) for node in block.nodes for b in node.blocks)
    return max(depths, default=0)
