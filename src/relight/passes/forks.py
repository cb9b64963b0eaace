"""Runs each forked task where it is forked, so that a future is just its result."""

from __future__ import annotations

from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Graph, Node, Value
from relight.passes.inlining import inline_calls
from relight.passes.rewriting import Replacement, Rewriter
from relight.types.structural import AwaitType, FutureType, Type

_PASSED_ON = ("aten::wait", "prim::awaitable_wait", "prim::awaitable_nowait")
_BOUNDARIES = (kinds.GET_ATTR, kinds.SET_ATTR, *kinds.CALLS)


def without_forks(function: Function) -> Function:
    """The function itself, if a future is kept or passed where its type has to stay, or
    if only a run can tell when an await makes its call."""
    graph = function.graph.copy()
    inline_calls(graph)
    nodes = [*graph.every_node()]
    crossing = (
        value
        for node in nodes
        if node.kind in _BOUNDARIES
        for value in (*node.inputs, *node.outputs)
    )
    if any(_has_future(each) for each in (*crossing, *graph.parameters, *graph.returns)):
        return function
    awaits = [n for n in nodes if n.kind == kinds.FORK and isinstance(n.output.type, AwaitType)]
    if not all(map(_move_to_first_wait, awaits)):
        return function
    for node in nodes:
        parameters = (each for block in node.blocks for each in block.parameters)
        inner = (each for subgraph in node.attributes.graphs() for each in subgraph.parameters)
        for value in filter(_has_future, (*node.outputs, *parameters, *inner)):
            value.type = _awaited(value.type)
    Rewriter(_in_line).run(graph)
    return function.derived(function.schema, graph)


def _move_to_first_wait(task: Node) -> bool:
    """Puts an await where it makes its call, if its first use is a wait in the same block."""
    assert task.block
    nodes = task.block.nodes
    for node in nodes[nodes.index(task) + 1 :]:
        users = (user for each in (node, *node.within()) for user in (each, *each.blocks))
        if any(task.output in user.inputs for user in users):
            if node.kind != "prim::awaitable_wait":
                return False
            nodes.remove(task)
            nodes.insert(nodes.index(node), task)
            return True
    return False


def _has_future(value: Value) -> bool:
    return any(isinstance(part, FutureType) for part in value.type.walk())


def _awaited(type_: Type) -> Type:
    parts = [*map(_awaited, type_.parts)]
    return (
        parts[0] if isinstance(type_, FutureType) else type_.with_parts(parts) if parts else type_
    )


def _in_line(node: Node, rewriter: Rewriter) -> Replacement:
    if node.kind != kinds.FORK:
        return node.inputs if node.kind in _PASSED_ON else None
    task: Graph = node.attributes.get("Subgraph", Kind.GRAPH)
    for inner in task.walk():
        inner.inlined = node.inlined + inner.inlined
    for parameter, argument in zip(task.parameters, node.inputs, strict=True):
        rewriter.substitute(parameter, argument)
    return rewriter.splice(task)
