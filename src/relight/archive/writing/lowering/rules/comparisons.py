"""Comparisons and truth."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.library import python_arithmetic, sequences
from relight.archive.writing.lowering.rules.arithmetic import as_float, real
from relight.archive.writing.lowering.rules.iterators import listed
from relight.archive.writing.problems import UnsavableError
from relight.errors import an
from relight.frontend.python.inference.bounds import DTYPE, mixed_in
from relight.ir.function import Function
from relight.ir.graph import Value
from relight.types.nominal import ClassType, EnumType
from relight.types.python import StaticType, VarTupleType
from relight.types.structural import (
    BOOL,
    COMPLEX,
    DEVICE,
    FLOAT,
    INT,
    NEVER,
    NONE,
    STR,
    TENSOR,
    DictType,
    ListType,
    TupleType,
    Type,
)
from relight.values.conformance import exact_class
from relight.values.instances import InstanceType

_MIRRORS = {"eq": "eq", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_REALS = (BOOL, INT, FLOAT)
_FAMILIES = ((ListType,), (TupleType, VarTupleType), (DictType,))


def _family(type_: Type) -> object:
    """Values of different families are never equal."""
    if type_ in (*_REALS, COMPLEX, TENSOR):
        return _REALS
    if type_ in (STR, NONE, DEVICE, DTYPE) or isinstance(type_, (StaticType, EnumType, ClassType)):
        return type_
    for family in _FAMILIES:
        if isinstance(type_, family):
            return family
    raise UnsavableError(f"comparing {an(type_)}")


def _plain(e: Emitter, value: Value) -> Value:
    mixin = mixed_in(value.type)
    return e.apply("field", mixin, value, "_value_") if mixin else value


def _compare(name: str, e: Emitter, a: Value, b: Value) -> Value | bool:
    attempts = [(a, b, f"__{name}__"), (b, a, f"__{_MIRRORS[name]}__")]
    if isinstance(a.type, InstanceType) and isinstance(b.type, InstanceType):
        # A subclass is asked first.
        if a.type.original in b.type.original.__mro__[1:]:
            attempts.reverse()
    return _by_methods(e, attempts, lambda: _built_in(name, e, a, b))


def _built_in(name: str, e: Emitter, a: Value, b: Value) -> Value | bool:
    if NEVER in (a.type, b.type):
        return False
    a, b = _plain(e, a), _plain(e, b)
    family = _family(a.type)
    if family != _family(b.type):
        if name == "eq":
            return False
        raise UnsavableError(f"ordering {an(a.type)} and {an(b.type)}")
    if family is _REALS:
        return _compare_numbers(name, e, a, b)
    if family in _FAMILIES[:2]:
        return _compare_sequences(name, e, a, b)
    if a.type is STR or (
        name == "eq" and (a.type in (DEVICE, DTYPE) or isinstance(a.type, EnumType))
    ):
        return e.op(name, BOOL, a, b)
    if name != "eq":
        raise UnsavableError(f"ordering values of type `{a.type}`")
    if isinstance(a.type, DictType):
        may_be_ordered = {a.type, b.type} <= e.lowering.survey.ordered_dicts
        return e.call(
            sequences.ordered_dicts_equal if may_be_ordered else sequences.dicts_equal, a, b
        )
    return e.op("__is__", BOOL, a, b) if isinstance(a.type, ClassType) else True


def _by_methods(
    e: Emitter, attempts: list[tuple[Value, Value, str]], otherwise: Callable[[], Value | bool]
) -> Value:
    """The answer of the first special method that has one."""
    if not attempts:
        return e.value(otherwise())
    (a, b, name), *rest = attempts
    if not (isinstance(a.type, InstanceType) and a.type.defines(name)):
        return _by_methods(e, rest, otherwise)
    method = a.type.specials.get((name, exact_class(b.type)))
    if not isinstance(method, Function):
        raise UnsavableError(f"`{name}` of {an(a.type)} and {an(b.type)} inside a container")

    def verdict(answer: Value) -> Value:
        if answer.type == StaticType(NotImplemented, ""):
            return _by_methods(e, rest, otherwise)
        return e.apply("bool", BOOL, answer)

    return e.split(e.call(method, a, b), verdict, BOOL)


def _compare_numbers(name: str, e: Emitter, a: Value, b: Value) -> Value:
    if b.type is TENSOR and a.type is not TENSOR:
        return _compare_numbers(_MIRRORS[name], e, b, a)
    if a.type is TENSOR:
        return e.op("Bool", BOOL, e.op(name, TENSOR, a, b if b.type is TENSOR else real(e, b)))
    if COMPLEX in (a.type, b.type):
        return e.op(name, BOOL, *(v if v.type is COMPLEX else as_float(e, v) for v in (a, b)))
    a, b = real(e, a), real(e, b)
    may_be_one = not any(each.is_constant and each.constant == each.constant for each in (a, b))
    if name == "eq" and a.type is b.type is FLOAT and may_be_one:
        # PyTorch's optimizer takes `x == x` to be true, even of NaN.
        return e.op("__and__", BOOL, e.op("le", BOOL, a, b), e.op("ge", BOOL, a, b))
    if a.type is b.type:
        return e.op(name, BOOL, a, b)
    if a.type is INT:
        return e.op(name, BOOL, e.call(python_arithmetic.excess, a, b), 0.0)
    return e.op(name, BOOL, 0.0, e.call(python_arithmetic.excess, b, a))


def _compare_sequences(name: str, e: Emitter, a: Value, b: Value) -> Value | bool:
    if isinstance(a.type, TupleType) and isinstance(b.type, TupleType):
        by_length = getattr(operator, name)(len(a.type.parts), len(b.type.parts))
        if name == "eq" and not by_length:
            return False
        return _compare_pairs(name, e, list(zip(e.unpack(a), e.unpack(b))), by_length)
    a, b = listed(e, a), listed(e, b)
    if name == "eq":
        if a.type == b.type == ListType(INT):
            return e.op("eq", BOOL, a, b)
        return e.call(sequences.lists_equal, a, b)
    place, lengths = e.call(sequences.first_difference, a, b), [e.op("len", INT, v) for v in (a, b)]
    return e.choose(
        e.op("lt", BOOL, place, e.op("prim::min", INT, *lengths)),
        lambda: e.apply(
            name, BOOL, *(e.op("__getitem__", v.type.parts[0], v, place) for v in (a, b))
        ),
        lambda: e.op(name, BOOL, *lengths),
        BOOL,
    )


def _compare_pairs(name: str, e: Emitter, pairs: list[tuple[Value, Value]], if_all: bool) -> Value:
    if not pairs:
        return e.value(if_all)
    return e.choose(
        e.apply("same", BOOL, *pairs[0]),
        lambda: _compare_pairs(name, e, pairs[1:], if_all),
        lambda: e.value(False) if name == "eq" else e.apply(name, BOOL, *pairs[0]),
        BOOL,
    )


for _name in _MIRRORS:
    rule(_name, splits=2)(functools.partial(_compare, _name))
rule("ne")(lambda e, a, b: e.op("__not__", BOOL, e.apply("eq", BOOL, a, b)))
rule("compared")(lambda e, *values: e.make_tuple(values))


@rule("bool", splits=1, goes_by_form=True)
def _truth(e: Emitter, value: Value) -> Value | bool:
    value = _plain(e, value)
    type_ = value.type
    if type_ in (BOOL, NONE):
        return type_ is BOOL and value
    if type_ in (INT, FLOAT, TENSOR):
        return e.op("Bool", BOOL, value)
    if type_ is COMPLEX:
        return e.op("ne", BOOL, value, 0.0)
    if type_ is STR:
        return e.op("ne", BOOL, value, "")
    if type_ in (DEVICE, DTYPE) or isinstance(type_, (StaticType, EnumType)):
        return True
    return e.op("Bool", BOOL, e.apply("len", INT, value))
