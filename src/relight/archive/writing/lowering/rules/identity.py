"""What goes by identity in Python: `is`, hashes, and NaN in a container.

Numbers, strings and tuples have no identity in TorchScript, so saved code raises where theirs
would decide the answer.
"""

from __future__ import annotations

from collections.abc import Sequence

from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.library import hashes, sequences
from relight.archive.writing.lowering.rules.arithmetic import real
from relight.archive.writing.lowering.rules.iterators import listed
from relight.archive.writing.problems import UnsavableError
from relight.errors import an
from relight.frontend.python.inference.bounds import DTYPE
from relight.ir.graph import Value
from relight.types.nominal import ClassType, EnumType
from relight.types.python import StaticType, VarTupleType
from relight.types.structural import (
    BOOL,
    COMPLEX,
    DEVICE,
    FLOAT,
    INT,
    NONE,
    STR,
    TENSOR,
    DictType,
    ListType,
    TupleType,
    Type,
    alternatives,
)
from relight.values.instances import InstanceType

# CPython has one object for each of these.
_SMALL_INTS = range(-5, 257)
# From Python 3.12. Before, it is an address.
_HASH_OF_NONE = 0xFCA86420


def _has_identity(type_: Type) -> bool:
    return type_ in (NONE, BOOL, TENSOR) or isinstance(type_, (ListType, DictType, ClassType))


@rule("aten::__is__")
def _is(e: Emitter, a: Value, b: Value) -> Value:
    is_archived = e.span and e.span.source.name.startswith("code/")
    shared = set(alternatives(a.type)) & set(alternatives(b.type))
    if is_archived or all(map(_has_identity, shared)):
        return e.op("__is__", BOOL, a, b)
    return e.apply("is", BOOL, a, b)


@rule("is", splits=2)
def _is_of_one_type(e: Emitter, a: Value, b: Value) -> Value | bool:
    type_ = a.type
    if type_ != b.type:
        return False
    if _has_identity(type_):
        return e.op("__is__", BOOL, a, b)
    if type_ == DTYPE or isinstance(type_, (EnumType, StaticType)):
        return e.apply("eq", BOOL, a, b)
    may_be = is_unknown = e.value(True)
    if type_ in (INT, FLOAT, STR, DEVICE):
        may_be = is_unknown = e.apply("kept" if type_ is FLOAT else "eq", BOOL, a, b)
    if type_ is INT:
        is_small = e.op("ge", BOOL, a, _SMALL_INTS.start)
        is_small = e.op("__and__", BOOL, is_small, e.op("lt", BOOL, a, _SMALL_INTS.stop))
        is_unknown = e.op("__and__", BOOL, may_be, e.op("__not__", BOOL, is_small))
    message = f"saved code cannot tell whether two values of type {type_} are one"
    e.fail_if(is_unknown, ValueError, message)
    return may_be


@rule("same", splits=2)
def _same(e: Emitter, a: Value, b: Value) -> Value:
    """Inside a container, an item equals itself without being asked."""
    if a.type == b.type and _has_identity(a.type) and a.type not in (NONE, BOOL):
        is_itself = e.op("__is__", BOOL, a, b)
        return e.choose(is_itself, lambda: e.value(True), lambda: e.apply("eq", BOOL, a, b), BOOL)
    if a.type == b.type and a.type in (FLOAT, COMPLEX):
        are_nan = e.op("__and__", BOOL, *(e.apply("has_nan", BOOL, each) for each in (a, b)))
        e.fail_if(are_nan, ValueError, "Python finds a NaN by its identity, which saved code lacks")
    return e.apply("eq", BOOL, a, b)


@rule("kept", splits=2, goes_by_form=True)
def _kept(e: Emitter, a: Value, b: Value) -> Value:
    """Whether `b` is what a shallow copy has in the place of `a`."""
    is_itself = e.op("__is__", BOOL, a, b)
    if not (a.type is b.type is FLOAT):
        return is_itself
    are_nan = e.op("__and__", BOOL, *(e.apply("has_nan", BOOL, each) for each in (a, b)))
    return e.op("__or__", BOOL, is_itself, are_nan)


def _may_hold_nan(type_: Type) -> bool:
    return any(
        part in (FLOAT, COMPLEX, TENSOR)
        or (isinstance(part, InstanceType) and any(map(_may_hold_nan, part.slot_types)))
        for part in type_.walk()
    )


def _any_nan(e: Emitter, values: Sequence[Value]) -> Value:
    found = e.value(False)
    for value in values:
        if _may_hold_nan(value.type):
            found = e.op("__or__", BOOL, found, e.apply("has_nan", BOOL, value))
    return found


@rule("has_nan", splits=1, goes_by_form=True)
def _has_nan(e: Emitter, value: Value) -> Value | bool:
    type_ = value.type
    if not _may_hold_nan(type_):
        return False
    if type_ is TENSOR:
        return e.op("Bool", BOOL, e.op("any", TENSOR, e.op("isnan", TENSOR, value)))
    if type_ in (FLOAT, COMPLEX):
        return e.apply_rule("aten::isnan", [BOOL], [value])[0]
    if isinstance(type_, TupleType):
        return _any_nan(e, e.unpack(value))
    if isinstance(type_, (ListType, VarTupleType)):
        return e.call(sequences.any_nan, listed(e, value))
    if isinstance(type_, InstanceType):
        # One that is not always set is no part of the order.
        flags = e.lowering.forms.flags(type_)
        return _any_nan(e, [e.attribute(value, name) for name in type_.slots if name not in flags])
    return False


@rule("hash", splits=1, goes_by_form=True)
def _hash(e: Emitter, value: Value) -> Value | int:
    type_ = value.type
    if type_ in (BOOL, INT):
        return e.call(hashes.of_int, real(e, value))
    if type_ in (FLOAT, COMPLEX):
        return e.call(hashes.of_float if type_ is FLOAT else hashes.of_complex, value)
    if isinstance(type_, TupleType):
        parts = [e.apply("hash", INT, each) for each in e.unpack(value)]
        return e.call(hashes.of_tuple, e.make_list(parts, ListType(INT)))
    # In Python these differ from one process to the next.
    if type_ in (STR, TENSOR):
        return e.op("hash", INT, value)
    if type_ is NONE:
        return _HASH_OF_NONE
    raise UnsavableError(f"the hash of {an(type_)}")
