"""Relates values to types."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from relight.tensor.composite import Composite
from relight.tensor.core import Tensor
from relight.types import structural as types
from relight.types.python import (
    HIDDEN,
    NESTED,
    ExceptionType,
    IteratorType,
    RRefType,
    StaticType,
    VarTupleType,
)
from relight.types.structural import DictType, ListType, TupleType, Type, UnionType
from relight.types.subtyping import is_subtype, join
from relight.values.futures import Future
from relight.values.objects import Device, EnumMember, Object
from relight.values.references import RRef, reference_fits

_ATOMS: dict[type, Type] = {
    type(None): types.NONE,
    bool: types.BOOL,
    int: types.INT,
    float: types.FLOAT,
    complex: types.COMPLEX,
    str: types.STR,
    Tensor: types.TENSOR,
    Device: types.DEVICE,
}


def type_of(value: Any) -> Type:
    """The narrowest type of `value`. Empty containers hold tensors, as in TorchScript."""

    def common(values: Any, otherwise: Type) -> Type:
        return functools.reduce(join, map(type_of, values)) if values else otherwise

    if isinstance(value, (Object, EnumMember, Future)):
        return value.type
    if isinstance(value, RRef):
        return value._relight_type
    if isinstance(value, tuple):
        return TupleType(*map(type_of, value))
    if isinstance(value, list):
        return ListType(common(value, types.TENSOR))
    if isinstance(value, dict):
        return DictType(common(value, types.STR), common(value.values(), types.TENSOR))
    return types.TENSOR if isinstance(value, Composite) else _ATOMS.get(type(value), types.ANY)


def exact_class(type_: Type) -> type | None:
    """The class that every value of `type_` has, if there is one."""
    if isinstance(type_, ExceptionType) or type_.python_class is type:
        return None
    if type_.python_class or isinstance(type_, (ListType, TupleType, VarTupleType)):
        return type_.python_class or (list if isinstance(type_, ListType) else tuple)
    return next((class_ for class_, atom in _ATOMS.items() if atom is type_), None)


def conforms(value: Any, type_: Type) -> bool:
    if isinstance(type_, UnionType):
        return any(conforms(value, part) for part in type_.parts)
    if isinstance(type_, StaticType):
        return value is type_.value
    if type_.python_class:
        if type_.python_class not in type(value).__mro__:
            return False
        if not isinstance(type_, TupleType):
            # Of what is left, only containers have parts, and theirs is the type of their items.
            return all(conforms(item, part) for part in type_.parts for item in value)
    elif isinstance(type_, (TupleType, VarTupleType)) and type(value) is not tuple:
        return False
    if isinstance(type_, VarTupleType):
        return all(conforms(item, type_.parts[0]) for item in value)
    if isinstance(type_, IteratorType):
        return isinstance(value, Iterator)
    if isinstance(type_, RRefType):
        return isinstance(value, RRef) and reference_fits(value, type_)
    if type_ is NESTED or type_ is HIDDEN:
        return type_ is HIDDEN or isinstance(value, (list, int, float))
    if isinstance(type_, TupleType):
        fits = isinstance(value, tuple) and len(value) == len(type_.parts)
        return fits and all(map(conforms, value, type_.parts))
    if isinstance(type_, ListType):
        return isinstance(value, list) and all(conforms(item, type_.element) for item in value)
    if isinstance(type_, DictType):
        return isinstance(value, dict) and all(
            conforms(key, type_.key) and conforms(item, type_.value) for key, item in value.items()
        )
    if isinstance(value, (tuple, list, dict)):
        return type_ is types.ANY
    return is_subtype(type_of(value), type_)
