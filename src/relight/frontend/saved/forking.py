"""Compiles `fork` and `awaitable`: the call becomes a graph, whose inputs are what it reads."""

from __future__ import annotations

from relight.frontend.builder import Arguments, Builder
from relight.frontend.saved.sugared import Sugared
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Graph, User, Value
from relight.types.structural import FutureType


def emit_fork(
    builder: Builder, kind: type[FutureType], callee: Sugared, arguments: Arguments
) -> Value:
    graph = Graph()
    try:
        with builder.inside(graph):
            graph.add_return(callee.call(builder, arguments).as_value(builder))
    finally:
        # After a failure too: the enclosing graph is kept, and must have no uses in this one.
        captured = close_graph(graph)
    node = builder.emit(kinds.FORK, captured, [kind(graph.returns[0].type)])
    node.attributes.set("Subgraph", Kind.GRAPH, graph)
    return node.output


def close_graph(graph: Graph) -> list[Value]:
    """Gives `graph` a parameter for each value that it reads from outside, and returns those."""
    users: list[User] = [user for node in graph.walk() for user in (node, *node.blocks)]
    own = set(users)
    parameters: dict[Value, Value] = {}
    for user in (*users, graph):
        for index, value in enumerate(user.inputs):
            if value.definer not in own:
                if value not in parameters:
                    parameters[value] = graph.add_parameter(value.type, value.name)
                user.replace_input(index, parameters[value])
    return list(parameters)
