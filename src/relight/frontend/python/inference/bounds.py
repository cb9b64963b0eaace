"""Annotations as bounds: which types each admits."""

from __future__ import annotations

import enum
import typing
from collections.abc import Callable
from types import FunctionType

from relight.frontend.markers import INTERFACE
from relight.frontend.python.source.torch_names import is_version
from relight.tensor.dtypes import DType
from relight.types import structural as types
from relight.types.nominal import EnumType
from relight.types.python import (
    HIDDEN,
    NESTED,
    RANGE,
    ExceptionType,
    FrozenSetType,
    IteratorType,
    OpaqueType,
    RecordType,
    SetType,
    StaticType,
    VarTupleType,
    ViewType,
)
from relight.types.structural import (
    ANY,
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    STR,
    Compound,
    DictType,
    ListType,
    TupleType,
    Type,
    alternatives,
    union,
)
from relight.types.subtyping import is_subtype
from relight.values.instances import InstanceType

DTYPE = OpaqueType(DType, "dtype")
NOT_IMPLEMENTED = StaticType(NotImplemented, "NotImplemented")
REALS: tuple[Type, ...] = (BOOL, INT, FLOAT)
# Each also admits those before it.
NUMBERS: tuple[Type, ...] = (*REALS, COMPLEX)
ANY_REAL = union(REALS)
MUTABLE = (ListType, DictType, SetType)
TUPLES = (TupleType, VarTupleType)
SETS = (SetType, FrozenSetType)


class ClassBound(OpaqueType):
    """A class and its subclasses, or for an interface or a protocol, any class with its methods."""

    @property
    def required_methods(self) -> list[str] | None:
        members = vars(self.python_class)
        # `torch.jit.interface` sets no flag for itself, so it is known by this attribute.
        marks = (INTERFACE, "_is_protocol", "__torch_script_interface__")
        if not any(members.get(mark) for mark in marks):
            return None
        functions = {name: each for name, each in members.items() if isinstance(each, FunctionType)}
        return [
            n for n, each in functions.items() if each.__module__ != "typing" and n != "__init__"
        ]


class IterableBound(Compound):
    head = "Iterable"


CALLABLE = OpaqueType(typing.cast(type, Callable), "Callable")


class FunctionObjectType(InstanceType):
    """An object that the compiler makes to stand for a function."""


def user_class(type_: Type) -> type | None:
    """The class in the user's source whose instances have this type."""
    if isinstance(type_, InstanceType):
        return type_.original
    if isinstance(type_, RecordType):
        return type_.meaning if isinstance(type_.meaning, type) else None
    return type_.python_class if isinstance(type_, (EnumType, ExceptionType)) else None


def is_function(type_: Type) -> bool:
    if isinstance(type_, StaticType):
        return callable(type_.value)
    is_method = isinstance(type_, RecordType) and isinstance(type_.meaning, MethodName)
    return is_method or isinstance(type_, FunctionObjectType)


class MethodName(str):
    """The meaning of a record that is a bound method."""


def is_numeric(type_: Type) -> bool:
    return all(part in NUMBERS for part in alternatives(type_))


def mixed_in(type_: Type) -> Type | None:
    """What the members of an `IntEnum` or a `StrEnum` also are, and `torch.__version__`."""
    if isinstance(type_, StaticType) and is_version(type_.value):
        return STR
    class_ = type_.python_class
    if not (class_ and issubclass(class_, enum.Enum)):
        return None
    kinds = ((int, INT), (float, FLOAT), (str, STR))
    return next((atom for base, atom in kinds if issubclass(class_, base)), None)


def item_types(type_: Type) -> tuple[Type, ...] | None:
    """What iterating over a built-in type may give."""
    if isinstance(type_, (*TUPLES, *SETS, ListType, IteratorType, ViewType)):
        return type_.parts
    if isinstance(type_, DictType):
        return (type_.key,)
    return (INT,) if type_ == RANGE else (type_,) if type_ in (STR, types.TENSOR, NESTED) else None


def admits(bound: Type, actual: Type) -> bool:
    """Whether a type fits a bound. A number of unknown kind, as from `item()`, fits any kind."""
    parts = alternatives(actual)
    if bound is ANY or not parts:
        return True
    if len(parts) > 1:
        has_number = any(part in REALS and admits(bound, part) for part in parts)
        return all((has_number and part in REALS) or admits(bound, part) for part in parts)
    return any(_admits_one(each, actual) for each in alternatives(bound))


def is_tensor_for_number(actual: Type, bound: Type) -> bool:
    """TorchScript converts such an argument or result, and Python passes it as it is."""
    wanted = alternatives(bound)
    return actual is types.TENSOR and not admits(bound, actual) and bool({INT, FLOAT} & {*wanted})


def _admits_one(bound: Type, actual: Type) -> bool:
    if actual is HIDDEN:
        return True
    if actual is NESTED:
        return bound in REALS or isinstance(bound, (ListType, IterableBound))
    if bound in NUMBERS:
        number = mixed_in(actual) or actual
        return number in NUMBERS[: NUMBERS.index(bound) + 1]
    class_ = user_class(actual)
    if isinstance(bound, ClassBound):
        if (methods := bound.required_methods) is not None:
            return class_ is None or all(hasattr(class_, name) for name in methods)
        return class_ is not None and bound.python_class in class_.__mro__
    if bound == CALLABLE:
        return is_function(actual) or "__call__" in dir(class_ or object)
    if isinstance(bound, IterableBound):
        items = item_types(actual)
        if items is None:
            return class_ is not None or isinstance(actual, StaticType)
        return all(admits(bound.parts[0], item) for item in items)
    if isinstance(bound, (ListType, VarTupleType)) and isinstance(actual, TUPLES):
        return all(admits(bound.parts[0], part) for part in actual.parts)
    if isinstance(bound, TupleType) and isinstance(actual, TUPLES):
        parts = actual.parts * (len(bound.parts) if isinstance(actual, VarTupleType) else 1)
        return len(parts) == len(bound.parts) and all(map(admits, bound.parts, parts))
    if bound.parts and type(actual) is type(bound):
        return all(map(admits, bound.parts, actual.parts))
    loose = {STR: mixed_in(actual) is STR, types.DEVICE: actual is STR, DTYPE: actual is INT}
    return is_subtype(actual, bound) or loose.get(bound, False)


def are_related(first: Type, second: Type) -> bool:
    """Whether the types are alike enough to share an unannotated container or attribute."""
    ours, theirs = (
        [part for part in alternatives(each) if part is not types.NONE] for each in (first, second)
    )
    return not ours or not theirs or any(_are_akin(a, b) for a in ours for b in theirs)


def _are_akin(first: Type, second: Type) -> bool:
    if first == second or (first in NUMBERS and second in NUMBERS) or NESTED in (first, second):
        return True
    if is_function(first) or is_function(second):
        return is_function(first) and is_function(second)
    if user_class(first) or user_class(second):
        return bool(user_class(first) and user_class(second))
    if isinstance(first, TUPLES) and isinstance(second, TUPLES):
        if type(first) is type(second) and len(first.parts) == len(second.parts):
            return all(map(are_related, first.parts, second.parts))
        return all(are_related(a, b) for a in first.parts for b in second.parts)
    is_same_kind = bool(first.parts) and type(first) is type(second)
    return is_same_kind and all(map(are_related, first.parts, second.parts))
