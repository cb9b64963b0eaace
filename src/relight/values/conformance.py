"""Relates values to types."""

from __future__ import annotations

import functools
from typing import Any

from relight.tensor.core import Tensor
from relight.types import structural as types
from relight.types.structural import DictType, ListType, TupleType, Type, UnionType
from relight.types.subtyping import is_subtype, join
from relight.values.futures import Future
from relight.values.objects import Device, EnumMember, Object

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
    if isinstance(value, tuple):
        return TupleType(*map(type_of, value))
    if isinstance(value, list):
        return ListType(common(value, types.TENSOR))
    if isinstance(value, dict):
        return DictType(common(value, types.STR), common(value.values(), types.TENSOR))
    return _ATOMS.get(type(value), types.ANY)


def conforms(value: Any, type_: Type) -> bool:
    if isinstance(type_, UnionType):
        return any(conforms(value, part) for part in type_.parts)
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
