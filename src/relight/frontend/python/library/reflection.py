"""The built-in functions that ask about classes and attributes."""

from __future__ import annotations

import ast
from types import MemberDescriptorType
from typing import Any

from relight.frontend.python.core import constants
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.handlers import SYNTAX, handles
from relight.frontend.python.datamodel import iteration, members
from relight.frontend.python.inference import global_reads
from relight.frontend.python.inference.bounds import is_function, user_class
from relight.frontend.python.nn import modules
from relight.frontend.python.objects import (
    attribute_writes,
    attributes,
    construction,
    properties,
    type_tests,
)
from relight.frontend.python.operators import subscripts
from relight.frontend.python.source import prelude
from relight.frontend.python.source.definitions import MISSING, UnknownError
from relight.frontend.python.source.torch_names import TORCH, TorchName, real_object
from relight.frontend.python.syntax import variables
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.nominal import EnumType
from relight.types.python import CLASS, NESTED, ExceptionType, StaticType
from relight.types.structural import ANY, BOOL, STR, Type, alternatives
from relight.values.instances import InstanceType

handles(object.__new__)(lambda c, class_, /: construction.allocate_only(c, class_))


@handles(callable)
def _callable(c: Compiler, value: Value, /) -> Value:
    if value.type is ANY:
        raise c.error("an `Any` may be anything", "tell its type first, with `isinstance`")
    return type_tests.having(c, value, _is_callable)


def _is_callable(type_: Type) -> bool:
    is_module = modules.is_module(type_) or modules.is_sequential_slice(type_)
    is_object = is_module or members.has_special(type_, "__call__")
    return is_object or is_function(type_) or type_ == CLASS


def _attribute_name(c: Compiler, name: Value) -> str:
    if not (name.is_constant and name.type is STR):
        raise c.unsupported("an attribute whose name is known only at run time", "use a dict")
    return str(name.constant)


def _has(c: Compiler, type_: Type, name: str) -> bool:
    if isinstance(type_, InstanceType) and c.program.classes.has_attribute(type_, name):
        return True
    if members.is_loaded(type_):
        return any(name in getattr(type_, each, ()) for each in ("slots", "methods", "constants"))
    if isinstance(type_, StaticType) and isinstance(type_.value, TorchName):
        if not real_object(TORCH):
            raise UnknownError(f"`hasattr` of `{type_.value}` without torch")
        return hasattr(real_object(type_.value), name)
    if isinstance(type_, StaticType) or user_class(type_):
        return _is_in_source(c, type_, name)
    if isinstance(type_tests.class_of(type_), TorchName) and not real_object(TORCH):
        if attributes.is_built_in(type_, name):
            return True
    is_field = name in getattr(type_, "fields", ()) and not is_function(type_)
    return is_field or name in dir(type_tests.real_class_of(type_))


def _is_in_source(c: Compiler, type_: Type, name: str) -> bool:
    """For a class, a module or a function, or for an instance, apart from its own attributes."""
    holder: Any = type_.value if isinstance(type_, StaticType) else user_class(type_)
    if isinstance(type_, EnumType) and hasattr(holder, "__members__"):
        return all(hasattr(member, name) for member in holder.__members__.values())
    found = getattr(holder, name, MISSING)
    if found is MISSING:
        global_reads.note_attribute(c.program, holder, name)
    if isinstance(type_, StaticType) or is_function(type_):
        return found is not MISSING
    # `dir` leaves out what only the class has, such as `__name__`. A slot may be unassigned.
    return name in dir(holder) and not isinstance(found, MemberDescriptorType)


@handles(hasattr)
def _hasattr(c: Compiler, value: Value, name: Value, /) -> Value:
    written, type_ = _attribute_name(c, name), value.type
    if type_ is ANY:
        raise c.error("an `Any` has no known attributes", "tell its type first, with `isinstance`")
    if isinstance(type_, ExceptionType):
        return c.op("py::apply", c.static(hasattr), value, name, result=BOOL)
    if type_ is NESTED:
        of_list, of_number = (c.constant(written in dir(each)) for each in (list, float))
        is_list = type_tests.is_instance(c, value, [list])
        return c.choose(is_list, lambda: of_list, lambda: of_number)
    if any(properties.failing_getter(c, part, written) for part in alternatives(type_)):
        if c.must_split(value):
            return c.split(value, lambda one: _hasattr(c, one, name))
        getter = constants.from_python(c, properties.failing_getter(c, type_, written))
        return iteration.call_prelude(c, prelude.has_property, value, getter)
    unsure = [
        p
        for p in alternatives(type_)
        if isinstance(p, InstanceType) and c.program.classes.may_be_unset(p, written)
    ]
    if (
        isinstance(type_, InstanceType)
        and (unsure or value is c.constructed)
        and not hasattr(type_.original, written)
    ):
        if c.program.classes.has_attribute(type_, written):
            return members.is_assigned(c, value, written)
    elif unsure and not isinstance(type_, InstanceType):
        return c.split(value, lambda one: _hasattr(c, one, name))
    return type_tests.having(c, value, lambda part: _has(c, part, written))


@handles(getattr)
def _getattr(c: Compiler, value: Value, name: Value, default: Value | None = None, /) -> Value:
    written = _attribute_name(c, name)
    if not default:
        return c.attribute(value, written)
    if c.must_split(value):
        return c.split(value, lambda one: _getattr(c, one, name, default))
    if table := modules.hook_table(c, value.type, written):
        return table
    if getter := properties.failing_getter(c, value.type, written):
        given = value, constants.from_python(c, getter), default
        return iteration.call_prelude(c, prelude.property_or, *given)
    is_there = _hasattr(c, value, name)
    return c.choose(is_there, lambda: c.attribute(value, written), lambda: default)


@handles(setattr)
def _setattr(c: Compiler, owner: Value, name: Value, value: Value, /) -> None:
    attribute_writes.set_attribute(c, owner, _attribute_name(c, name), value)


@handles(object.__setattr__)
def _force_attribute(c: Compiler, owner: Value, name: Value, value: Value, /) -> None:
    attribute_writes.set_attribute(c, owner, _attribute_name(c, name), value, is_forced=True)


@handles(super, style=SYNTAX)
def _super(c: Compiler, node: ast.Call) -> Value:
    if len(node.args) == 2:
        class_, instance = (c.evaluate(each) for each in node.args)
        after = subscripts.static_object(c, class_)
    else:
        after = c.definition.lookup("__class__")
        if node.args or after is MISSING or not c.names.parameters:
            raise c.error("`super()` is only for methods")
        instance = variables.read(c, c.names.parameters[0])
    type_ = c.program.classes.record("super", ["self"], [instance.type], members.Super(after))
    return c.emit(kinds.TUPLE_CONSTRUCT, [instance], [type_]).output


handles(type)(type_tests.type_of)
