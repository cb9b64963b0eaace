"""Calls out of compiled source: to loaded modules, custom classes, and functions left in Python."""

from __future__ import annotations

import ast
import inspect
from types import FunctionType
from typing import Any

from relight.errors import CompileError
from relight.frontend import builder
from relight.frontend.markers import modifier_of
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import members
from relight.frontend.python.inference import examples
from relight.frontend.python.inference.annotations import Annotations
from relight.frontend.python.pytorch import overloads
from relight.frontend.python.source.definitions import Definition
from relight.frontend.python.source.names import body_of, own_nodes
from relight.frontend.saved import sugared
from relight.ir import kinds
from relight.ir.graph import Value
from relight.ops.registry.table import custom_operators
from relight.types.nominal import ClassType
from relight.types.schema import Argument, Schema
from relight.types.structural import NONE, TENSOR, Type


def has_method(type_: Type, name: str) -> bool:
    return members.is_loaded(type_) and name in getattr(type_, "methods", ())


def attribute(c: Compiler, owner: Value, name: str) -> Value:
    for getter in (f"__{name}_getter", f"{name}_getter"):
        if has_method(owner.type, getter):
            return call_method(c, owner, getter, Arguments())
    return sugared.GraphValue(owner).attribute(c, name).as_value(c)


def set_attribute(c: Compiler, owner: Value, name: str, value: Value) -> None:
    for setter in (f"__{name}_setter", f"{name}_setter"):
        if has_method(owner.type, setter):
            call_method(c, owner, setter, Arguments([value]))
            return
    sugared.GraphValue(owner).set_attribute(c, name, value)
    c.doubt()


def call_method(c: Compiler, receiver: Value, name: str, args: Arguments) -> Value:
    type_ = receiver.type
    if not has_method(type_, name):
        raise c.error(f"`{type_}` has no method `{name}`")
    method = type_.methods[name]  # type: ignore[attr-defined]
    hooked = getattr(type_, "call_with_hooks", None) if name == "forward" else None
    schema = getattr(hooked or method, "schema", method)
    inputs = overloads.converted_arguments(c, name, schema, args.after(receiver))
    c.doubt()
    if hooked:
        return sugared.FunctionValue(hooked).call(c, builder.Arguments(inputs)).as_value(c)
    return c.emit(kinds.CALL_METHOD, inputs, [schema.result], name).output


def construct(c: Compiler, class_: ClassType, args: Arguments) -> Value:
    instance = c.emit(kinds.CREATE_OBJECT, (), [class_]).output
    call_method(c, instance, "__init__", args)
    return instance


def operator_of(function: Any) -> Schema | None:
    """The schema of a function that is registered as a custom operator."""
    registered = (
        each for each in custom_operators() if getattr(each.function, "original", None) is function
    )
    return next((each.schema for each in registered), None)


def call_python(c: Compiler, function: FunctionType, args: Arguments) -> Value:
    if schema := operator_of(function):
        return overloads.emit_call(c, schema.full_name, [schema], args)
    name = function.__qualname__.rpartition("<locals>.")[2]
    if modifier_of(function) == "unused":
        c.refuse(f"calling `{name}`, which is marked `unused`")
    if args.rest or args.mapping:
        raise c.unsupported(f"`*` or `**` of unknown length in a call of the ignored `{name}`")
    values = [*args.positional, *args.keywords.values()]
    try:
        inspect.signature(function).bind(*args.positional, **args.keywords)
    except TypeError as fault:
        raise c.error(f"`{name}` cannot take these arguments: {fault}") from None
    result = _result_type(c, c.program.definition(function))
    schema = Schema(
        name, tuple(Argument("", value.type) for value in values), (Argument("", result),)
    )
    callback = c.program.host.python_call(function, list(args.keywords), schema)
    c.doubt()
    return c.op("py::call_python", c.static(callback, name), *values, result=result)


def _result_type(c: Compiler, definition: Definition) -> Type:
    """An unannotated ignored function gives a tensor, as in TorchScript, or else nothing."""
    program = c.program
    program.is_reading_python_signature = True
    try:
        bound = Annotations(program, definition).of_result()
    finally:
        program.is_reading_python_signature = False
    if bound is None:
        nodes = own_nodes(body_of(definition.node))
        return TENSOR if any(isinstance(n, ast.Return) and n.value for n in nodes) else NONE
    try:
        return examples.Examples(program).of_bound(bound, (definition, "return"))
    except examples.UndeterminedError:
        raise CompileError(
            f"the ignored `{definition.name}` must return a known type, not `{bound}`"
        ) from None
