"""The conversions that Python makes of an operand, such as to an index."""

from __future__ import annotations

from relight.errors import an
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import members
from relight.frontend.python.inference.bounds import ANY_REAL, is_numeric, mixed_in
from relight.ir.graph import Value
from relight.types.python import NESTED, StaticType
from relight.types.structural import BOOL, INT, TENSOR, Type, alternatives
from relight.types.subtyping import is_subtype


def plain(c: Compiler, value: Value) -> Value:
    """An `IntEnum` or `StrEnum` member as its value, and an item from `tolist` as a number."""
    if value.type is NESTED:
        return c.cast(value, ANY_REAL)
    mixin = mixed_in(value.type)
    if mixin and isinstance(value.type, StaticType):
        return c.constant(str(value.type.value))
    return c.op("py::field", value, c.constant("_value_"), result=mixin) if mixin else value


def as_index(c: Compiler, value: Value) -> Value:
    value = plain(c, value)
    type_ = value.type
    if type_ is INT:
        return value
    if is_numeric(type_) and {BOOL, INT} & set(alternatives(type_)):
        return c.op("py::index", value, result=INT)
    if type_ is TENSOR:
        return c.op("py::index", c.op("aten::item", value), result=INT)
    if members.has_special(type_, "__index__"):
        return call_special(c, value, "__index__", INT)
    if c.must_split(value):
        return c.split(value, lambda one: as_index(c, one))
    raise c.error(f"an `int` is needed here, not {an(type_)}")


def as_type(c: Compiler, value: Value, wanted: Type, what: str) -> Value:
    value = plain(c, value)
    if is_subtype(value.type, wanted):
        return value
    if c.must_split(value):
        return c.split(value, lambda one: as_type(c, one, wanted, what))
    raise c.error(f"{what} must be `{wanted}`, not `{value.type}`")


def call_special(c: Compiler, receiver: Value, name: str, result: Type, *values: Value) -> Value:
    given = c.call_method(receiver, name, Arguments(values))
    return as_type(c, given, result, f"the result of `{name}`")
