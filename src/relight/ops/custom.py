"""The custom classes of this process, and the way that their methods become operators."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from relight.errors import program_error
from relight.ir.function import Function
from relight.ir.graph import Graph, Node
from relight.ops import table
from relight.types.schema import Schema
from relight.values.capsules import CustomClass

# Operators here are PyTorch's or relight's, and a later release may add any of them.
RESERVED_NAMESPACES = ("aten", "legacy", "prim", "py", "relight")

_METHOD_CALL = "relight::custom_method"
_CLASSES: dict[str, CustomClass] = {}


def register_operator(schema: Schema, function: Callable[..., Any]) -> None:
    if any(each.schema.overload == schema.overload for each in table.overloads(schema.name)):
        raise program_error(ValueError, f"the operator `{schema.full_name}` is already registered")
    table.register_custom(schema, function)


def define_method(
    schema: Schema, body: Callable[..., Any], runner: Callable[[Function, tuple[Any, ...]], Any]
) -> Function:
    """A graph of one operator, so that the method is called just as an archive's own are."""

    def build_graph(schema: Schema) -> Graph:
        overload = dataclasses.replace(schema, name=_METHOD_CALL, overload=schema.name)
        table.register_custom(overload, body)
        graph = Graph()
        inputs = [graph.add_parameter(formal.type, formal.name) for formal in schema.arguments]
        call = graph.append(Node(_METHOD_CALL, inputs, [schema.result], schema=overload))
        graph.add_return(call.output)
        return graph

    return Function(schema.name, lambda: schema, build_graph, runner)


def register_class(class_: CustomClass) -> None:
    if taken := class_named(class_.registered_name) or class_of(class_.python_type):
        raise program_error(
            ValueError,
            f"{taken.python_type.__qualname__} is already registered as `{taken.registered_name}`",
        )
    _CLASSES[class_.registered_name] = class_


def class_named(name: str) -> CustomClass | None:
    """`name` has the form `namespace::Name`."""
    return _CLASSES.get(name)


def class_of(python_type: object) -> CustomClass | None:
    return next((each for each in all_classes() if each.python_type is python_type), None)


def all_classes() -> Sequence[CustomClass]:
    return list(_CLASSES.values())


def all_schemas() -> list[Schema]:
    """Of every custom operator and method: what one release must keep for another's archives."""
    operators = [each.schema for each in table.custom_operators()]
    methods = [method.schema for each in all_classes() for method in each.methods.values()]
    return [schema for schema in operators if schema.name != _METHOD_CALL] + methods


def how_to_register_operator(name: str) -> str:
    """Advice about a missing operator, if it is one that the user may supply."""
    if name.partition("::")[0] in RESERVED_NAMESPACES:
        return ""
    return f'before loading, define it in Python with `@relight.custom_op("{name}")`'
