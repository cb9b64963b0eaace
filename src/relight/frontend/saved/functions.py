"""Turns `def` statements into functions, which compile when they are first needed."""

from __future__ import annotations

import ast

from relight.frontend.builder import Arguments, Builder
from relight.frontend.context import Context
from relight.frontend.saved import autocast, static
from relight.frontend.saved.statements import Statements
from relight.frontend.saved.sugared import GraphValue
from relight.ir.flattening import flatten_branches
from relight.ir.function import Function, method_of
from relight.ir.graph import Graph, Value
from relight.types.nominal import ClassType
from relight.types.schema import NO_DEFAULT, Argument, Schema
from relight.types.structural import NONE, TENSOR, TupleType, Type


def signature(context: Context, node: ast.FunctionDef, name: str, owner: Type | None) -> Schema:
    """An unannotated parameter is a tensor, or the `owner` if it comes first."""
    given = node.args
    if given.vararg or given.kwarg or given.posonlyargs:
        raise context.unsupported("`*args`, `**kwargs` and `/` in a signature", node)
    if node.returns is None:
        raise context.unsupported("a function with no result annotation", node)
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults + given.kw_defaults
    arguments: list[Argument] = []
    for parameter, default in zip([*given.args, *given.kwonlyargs], defaults):
        type_ = owner if owner and not arguments else TENSOR
        if parameter.annotation:
            type_ = static.annotation(context, parameter.annotation)
        value = static.constant(context, default) if default else NO_DEFAULT
        arguments.append(Argument(parameter.arg, type_, value, parameter in given.kwonlyargs))
    result = Argument("", static.annotation(context, node.returns))
    return Schema(name, tuple(arguments), (result,))


class SavedFunction(Function):
    def __init__(
        self, context: Context, node: ast.FunctionDef, name: str, owner: Type | None = None
    ) -> None:
        super().__init__(
            name, lambda: signature(context, node, name, owner), self._compile, context.runner
        )
        self.context = context
        self.definition = node

    def _compile(self, schema: Schema) -> Graph:
        graph = Graph()
        builder = Builder(self.context, graph, self.context.span(self.definition))
        Statements(builder).function_body(schema, self.definition.body)
        flatten_branches(graph)
        autocast.write_casts(graph)
        return graph


def define_call_with_hooks(context: Context, node: ast.ClassDef, owner: ClassType) -> Function:
    """What calling a module from Python does: its pre-hooks, `forward`, then its hooks."""

    def build_graph(schema: Schema) -> Graph:
        graph = Graph()
        builder = Builder(context, graph, context.span(node))
        module, *inputs = (graph.add_parameter(a.type, a.name) for a in schema.arguments)

        def call(name: str, *values: Value) -> Value:
            method = GraphValue(module).attribute(builder, name)
            return method.call(builder, Arguments(values)).as_value(builder)

        for name in owner.forward_pre_hooks:
            changed = call(name, builder.make_tuple(inputs))
            if isinstance(changed.type, TupleType):
                parts = GraphValue(changed).unpack(builder, len(changed.type.parts))
                inputs = [part.as_value(builder) for part in parts]
            elif changed.type is not NONE:
                inputs = [changed]
        result = call("forward", *inputs)
        for name in owner.forward_hooks:
            changed = call(name, builder.make_tuple(inputs), result)
            result = result if changed.type is NONE else changed
        graph.add_return(result)
        return graph

    def build_schema() -> Schema:
        stages = [method_of(owner, name).schema for name in ("forward", *owner.forward_hooks)]
        last = [stage for stage in stages if stage.result is not NONE] or stages
        return Schema(f"{owner.name}.__call__", stages[0].arguments, last[-1].returns)

    return Function(f"{owner.name}.__call__", build_schema, build_graph, context.runner)
