"""Turns any function into one that TorchScript can express."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.problems import UnsavableError, at, located
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Node, Value
from relight.passes.rewriting import Rewriter
from relight.types.structural import STR, Type


class Forms:
    def type(self, type_: Type) -> Type:
        return type_

    def value(self, value: Any, type_: Type) -> Any:
        return value


class Lowering:
    def __init__(self) -> None:
        self.forms = Forms()
        self.warnings: dict[str, None] = {}

    def function(self, function: Function) -> Function:
        def lower(node: Node, rewriter: Rewriter) -> list[Value] | None:
            if node.kind == kinds.FORK:
                node.attributes.set("callee", Kind.VALUE, function.forked(node))
            elif node.kind == kinds.UNSUPPORTED:
                text = f"relight does not support {node.attributes.get('message', Kind.STRING)}"
                self.warnings[at(node.span, f"the saved code raises here: {text}")] = None
                node.kind = "prim::RaiseException"
                node.add_input(rewriter.constant(text, STR))
            elif node.kind.partition("::")[0] in ("py", "relight", "legacy"):
                with located(node):
                    raise UnsavableError(f"`{node.kind}`")
            return None

        graph = function.graph.copy()
        Rewriter(lower).run(graph)
        return function.derived(function.schema, graph)
