"""The truth of a value, as `if` and `bool` find it."""

from __future__ import annotations

import enum
from types import FunctionType

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler, Test
from relight.frontend.python.datamodel import containers, conversions, members
from relight.frontend.python.inference.bounds import TUPLES, is_numeric, item_types, user_class
from relight.ir.graph import Value
from relight.types import structural as types
from relight.types.python import NESTED, RANGE, IteratorType, StaticType
from relight.types.structural import BOOL, NONE, TupleType, Type, alternatives, union
from relight.values.instances import InstanceType


def _metaclass_truth(type_: Type) -> FunctionType | None:
    # `EnumType.__bool__` makes an enum's class true, whatever its length.
    is_enum = isinstance(type_, StaticType) and isinstance(type_.value, enum.EnumType)
    length = None if is_enum else members.of_metaclass(type_, "__len__")
    return members.of_metaclass(type_, "__bool__") or length


def _known_truth(type_: Type) -> bool | None:
    class_ = user_class(type_)
    if class_ and any(members.has_special(type_, name) for name in ("__bool__", "__len__")):
        return None
    if _metaclass_truth(type_):
        return None
    if type_ is NONE or isinstance(type_, TupleType):
        return bool(type_.parts)
    return True if isinstance(type_, (InstanceType, StaticType, IteratorType)) else None


def truth(c: Compiler, value: Value) -> Value:
    type_, parts = value.type, alternatives(value.type)
    if type_ is BOOL:
        return value
    if is_numeric(type_) or type_ in (NESTED, RANGE):
        return c.op("aten::Bool" if type_ in (types.INT, types.FLOAT) else "py::bool", value)
    if len(parts) > 1:
        if_true, if_false = (
            [p for p in parts if _known_truth(p) in (None, v)] for v in (True, False)
        )
        if not set(if_true) & set(if_false):
            return c.has_type(value, if_true)
        result = c.split(value, lambda one: truth(c, one))
        if not result.is_constant:
            c.tests[result] = Test(value, union(if_true), union(if_false))
        return result
    if (known := _known_truth(type_)) is not None:
        return c.constant(known)
    if method := _metaclass_truth(type_):
        return truth(c, c.call_function(method, Arguments([value])))
    if members.has_special(type_, "__bool__"):
        return conversions.call_special(c, value, "__bool__", BOOL)
    if type_ is types.TENSOR:
        return c.op("aten::Bool", value)
    if members.has_special(type_, "__len__") or isinstance(type_, TUPLES) or item_types(type_):
        return c.op("aten::Bool", containers.length(c, value))
    if type_ is types.ANY:
        raise c.error("an `Any` has no known truth", "tell its type first, with `isinstance`")
    return c.op("py::bool", value)
