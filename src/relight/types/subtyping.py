"""Which types fit which."""

from __future__ import annotations

from relight.types.nominal import ClassType, EnumType, InterfaceType
from relight.types.python import (
    ExceptionType,
    FrozenSetType,
    IteratorType,
    RRefType,
    VarTupleType,
    ViewType,
)
from relight.types.schema import Schema
from relight.types.structural import (
    ANY,
    ANY_ENUM,
    COMPLEX,
    FLOAT,
    INT,
    NEVER,
    NONE,
    NUMBER,
    FutureType,
    NamedTupleType,
    TupleType,
    Type,
    UnionType,
    Variable,
    union,
    without_none,
)

Bindings = dict[Variable, Type]


def is_subtype(actual: Type, wanted: Type) -> bool:
    """Lists and dicts are mutable, hence invariant."""
    if actual is wanted or wanted is ANY or actual is NEVER:
        return True
    if isinstance(actual, UnionType):
        return all(is_subtype(part, wanted) for part in actual.parts)
    if isinstance(wanted, UnionType):
        if actual is NUMBER and NUMBER not in wanted.parts:
            return all(part in wanted.parts for part in (INT, FLOAT, COMPLEX))
        return any(is_subtype(actual, part) for part in wanted.parts)
    if wanted is NUMBER:
        return actual in (INT, FLOAT, COMPLEX)
    if wanted is ANY_ENUM:
        return isinstance(actual, EnumType)
    if actual.python_class is not wanted.python_class:
        are_errors = isinstance(actual, ExceptionType) and isinstance(wanted, ExceptionType)
        return are_errors and wanted.python_class in getattr(actual.python_class, "__mro__", ())
    if isinstance(wanted, VarTupleType):
        is_tuple = isinstance(actual, (TupleType, VarTupleType))
        return is_tuple and all(is_subtype(part, wanted.parts[0]) for part in actual.parts)
    if isinstance(wanted, NamedTupleType):
        same_fields = isinstance(actual, NamedTupleType) and actual.fields == wanted.fields
        return same_fields and _parts_fit(actual, wanted)
    if isinstance(wanted, (TupleType, FutureType, RRefType, IteratorType, ViewType, FrozenSetType)):
        return isinstance(actual, type(wanted)) and _parts_fit(actual, wanted)
    if isinstance(wanted, InterfaceType):
        return _implements(actual, wanted)
    return actual == wanted


def _parts_fit(actual: Type, wanted: Type) -> bool:
    same_length = len(actual.parts) == len(wanted.parts)
    return same_length and all(map(is_subtype, actual.parts, wanted.parts))


def _implements(actual: Type, interface: InterfaceType) -> bool:
    if isinstance(actual, ClassType):
        offered = {n: m.schema for n, m in actual.methods.items() if n in interface.methods}
    elif isinstance(actual, InterfaceType):
        offered = actual.methods
    else:
        return False
    return (actual.is_module or not interface.is_module) and all(
        name in offered and _can_stand_for(offered[name], schema)
        for name, schema in interface.methods.items()
    )


def _can_stand_for(offered: Schema, wanted: Schema) -> bool:
    if len(offered.arguments) != len(wanted.arguments):
        return False
    pairs = zip(offered.arguments[1:], wanted.arguments[1:])
    takes_as_much = all(is_subtype(theirs.type, ours.type) for ours, theirs in pairs)
    return takes_as_much and is_subtype(offered.result, wanted.result)


def join(first: Type, second: Type) -> Type:
    """The narrowest type that holds both."""
    if is_subtype(first, second):
        return second
    if is_subtype(second, first):
        return first
    if {first, second} <= {INT, FLOAT, COMPLEX}:
        return NUMBER
    both_tuples = isinstance(first, TupleType) and isinstance(second, TupleType)
    if both_tuples and len(first.parts) == len(second.parts):
        return TupleType(*map(join, first.parts, second.parts))
    return union((first, second))


def is_generic(type_: Type) -> bool:
    return isinstance(type_, Variable) or any(map(is_generic, type_.parts))


def bind_variables(formal: Type, actual: Type, bindings: Bindings) -> None:
    """Gives each unbound variable of `formal` the type that stands in its place in `actual`."""
    if isinstance(formal, Variable):
        bindings.setdefault(formal, actual)
    elif isinstance(formal, UnionType):
        if actual is not NONE and (inner := formal.optional_of()):
            bind_variables(inner, without_none(actual), bindings)
    elif isinstance(actual, type(formal)):
        for formal_part, actual_part in zip(formal.parts, actual.parts):
            bind_variables(formal_part, actual_part, bindings)


def substitute(type_: Type, bindings: Bindings) -> Type:
    if isinstance(type_, Variable):
        return bindings.get(type_, type_)
    if not type_.parts:
        return type_
    return type_.with_parts([substitute(part, bindings) for part in type_.parts])
