"""The custom classes of this process, and the way that their methods become operators."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from relight.errors import program_error
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Graph, Node
from relight.ops.registry import table
from relight.tensor.primitive import forbid_tracing
from relight.types.parsing import parse_schema
from relight.types.schema import Schema
from relight.values.capsules import CLASS_PREFIX, PACKED_CLASSES, CustomClass, PackedClass
from relight.values.objects import Object

# Operators here are PyTorch's or relight's, and a later release may add any of them.
RESERVED_NAMESPACES = ("aten", "legacy", "prepacked", "prim", "py", "quantized", "relight")

_METHOD_CALL = "relight::custom_method"
_CLASSES: dict[str, CustomClass] = {}


def register_operator(schema: Schema, function: Callable[..., Any]) -> None:
    if any(each.schema.full_name == schema.full_name for each in table.custom_operators()):
        raise program_error(ValueError, f"the operator `{schema.full_name}` is already registered")
    table.register_custom(schema, function)


def define_method(
    schema: Schema, body: Callable[..., Any], runner: Callable[[Function, tuple[Any, ...]], Any]
) -> Function:
    """A graph of one operator, so that the method is called just as an archive's own are."""
    return Function(schema.name, lambda: schema, functools.partial(_method_graph, body), runner)


def _method_graph(body: Callable[..., Any], schema: Schema) -> Graph:
    overload = dataclasses.replace(schema, name=_METHOD_CALL, overload=schema.name)
    table.register_custom(overload, body)
    graph = Graph()
    inputs = [graph.add_parameter(formal.type, formal.name) for formal in schema.arguments]
    call = graph.append(Node(_METHOD_CALL, inputs, [schema.result], schema=overload))
    # Methods may have the same arguments, so a printed graph must say which one this is.
    call.attributes.set("overload", Kind.STRING, schema.name)
    graph.add_return(call.output)
    return graph


def define_packed_class(
    name: str, python_type: type, state: str, restore: Callable[[Any], Any]
) -> PackedClass:
    """`restore` makes an instance from a saved state, whose type `state` spells as a schema does."""
    class_ = PackedClass(name, python_type)
    PACKED_CLASSES[class_.name] = class_

    def set_state(holder: Object, saved: Any) -> None:
        forbid_tracing("it replaces packed weights")
        class_.fill(holder, restore(saved))

    _add_method(class_, "__setstate__", f"({class_} self, {state} state) -> NoneType", set_state)
    return class_


def define_getter(class_: PackedClass, name: str, result: str, get: Callable[[Any], Any]) -> None:
    """A method with no arguments. `get` takes the Python instance."""
    _add_method(class_, name, f"({class_} self) -> {result}", lambda it: get(class_.unwrap(it)))


def _add_method(class_: PackedClass, name: str, signature: str, body: Callable[..., Any]) -> None:
    qualified = f"{class_.registered_name}.{name}"

    def build_schema() -> Schema:
        schema = parse_schema(name + signature, PACKED_CLASSES.get)
        return dataclasses.replace(schema, name=qualified)

    class_.methods[name] = Function(
        qualified, build_schema, functools.partial(_method_graph, body), lambda _, args: body(*args)
    )


def register_class(class_: CustomClass) -> None:
    if taken := class_named(class_.registered_name) or class_of(class_.python_type):
        raise program_error(
            ValueError,
            f"{taken.python_type.__qualname__} is already registered as `{taken.registered_name}`",
        )
    _CLASSES[class_.registered_name] = class_


def class_named(name: str) -> CustomClass | None:
    """`name` has the form `namespace::Name`."""
    return _CLASSES.get(name) or PACKED_CLASSES.get(CLASS_PREFIX + name.replace("::", "."))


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
