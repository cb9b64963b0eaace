"""Runs each forked task where it is forked, so that a future is just its result."""

from __future__ import annotations

from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Graph, Node, Value
from relight.passes.inlining import inline_calls
from relight.passes.rewriting import Replacement, Rewriter
from relight.types.structural import FutureType, Type

_BOUNDARIES = (kinds.GET_ATTR, kinds.SET_ATTR, kinds.CALL_FUNCTION, kinds.CALL_METHOD)


def without_forks(function: Function) -> Function:
    """The function itself, if a future is kept or passed where its type has to stay."""
    graph = function.graph.copy()
    inline_calls(graph)
    nodes = [node for each in (graph, *graph.subgraphs()) for node in each.walk()]
    crossing = (
        value
        for node in nodes
        if node.kind in _BOUNDARIES
        for value in (*node.inputs, *node.outputs)
    )
    if any(_has_future(each) for each in (*crossing, *graph.parameters, *graph.returns)):
        return function
    for node in nodes:
        parameters = (each for block in node.blocks for each in block.parameters)
        inner = (each for subgraph in node.attributes.graphs() for each in subgraph.parameters)
        for value in filter(_has_future, (*node.outputs, *parameters, *inner)):
            value.type = _awaited(value.type)
    Rewriter(_in_line).run(graph)
    return function.derived(function.schema, graph)


def _has_future(value: Value) -> bool:
    return any(isinstance(part, FutureType) for part in value.type.walk())


def _awaited(type_: Type) -> Type:
    parts = [*map(_awaited, type_.parts)]
    return (
        parts[0] if isinstance(type_, FutureType) else type_.with_parts(parts) if parts else type_
    )


def _in_line(node: Node, rewriter: Rewriter) -> Replacement:
    if node.kind != kinds.FORK:
        return node.inputs if node.kind == "aten::wait" else None
    task: Graph = node.attributes.get("Subgraph", Kind.GRAPH)
    for inner in task.walk():
        inner.inlined = node.inlined + inner.inlined
    for parameter, argument in zip(task.parameters, node.inputs, strict=True):
        rewriter.substitute(parameter, argument)
    return rewriter.splice(task)
