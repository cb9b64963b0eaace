"""A named graph, compiled when it is first needed."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from relight.errors import runtime_error
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.compiling import CompiledProperty
from relight.ir.graph import Graph, Node, Value
from relight.types.nominal import ClassType
from relight.types.schema import Argument, Schema


class Function:
    """The frontend supplies the schema and the graph, and an engine the way to run it."""

    def __init__(
        self,
        name: str,
        build_schema: Callable[[], Schema],
        build_graph: Callable[[Schema], Graph],
        runner: Callable[[Function, tuple[Any, ...]], Any],
    ) -> None:
        self.name = name
        self._build_schema = build_schema
        self._build_graph = build_graph
        self._runner = runner
        # What it is to a caller inside an autocast block, by the code of the block's dtype.
        self.autocast_versions: dict[int, Function] = {}

    @CompiledProperty
    def schema(self) -> Schema:
        return self._build_schema()

    @CompiledProperty
    def graph(self) -> Graph:
        return self._build_graph(self.schema)

    @property
    def display_name(self) -> str:
        """`Class.method` or `function`, without the package."""
        *owners, name = self.name.split(".")
        return f"{owners[-1]}.{name}" if owners and owners[-1][:1].isupper() else name

    def forked(self, node: Node) -> Function:
        """What one of this function's `fork` or generator nodes runs."""
        graph: Graph = node.attributes.get("Subgraph", Kind.GRAPH)
        name = f"{self.name} (forked)" if node.kind == kinds.FORK else self.name
        arguments = tuple(Argument(value.name, value.type) for value in graph.parameters)
        schema = Schema(name, arguments, (Argument("", graph.returns[0].type),))
        return Function(name, lambda: schema, lambda _: graph, self._runner)

    def derived(self, schema: Schema, graph: Graph) -> Function:
        """Another function of the same program, which goes by this one's name."""
        return Function(self.name, lambda: schema, lambda _: graph, self._runner)

    def become_forward_of(self, class_: ClassType, formals: Sequence[Argument]) -> None:
        """Gives `class_` a `forward` that is this function, with `formals` after `self`."""
        graph = self.graph.copy()
        graph.parameters.insert(0, Value(graph, class_, "self"))
        schema = dataclasses.replace(self.schema, arguments=(Argument("self", class_), *formals))
        class_.methods["forward"] = self.derived(schema, graph)

    def run(self, *args: Any) -> Any:
        return self._runner(self, args)


def method_of(owner: ClassType, name: str) -> Function:
    method = owner.methods.get(name)
    if not isinstance(method, Function):
        raise runtime_error(f"{owner.short_name} has no method `{name}`")
    return method


def static_callee(node: Node) -> Function | None:
    """What a call node calls, unless that depends on the object behind an interface."""
    if node.kind == kinds.CALL_FUNCTION:
        callee: Function = node.attributes.get("callee", Kind.VALUE)
        return callee
    owner = node.inputs[0].type
    return method_of(owner, node.name) if isinstance(owner, ClassType) else None
