"""Turns run-time values into the caller's."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from relight.api.conversion.futures import ScriptFuture
from relight.errors import unsupported
from relight.interpreter.engine import as_program
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.tensor.interop import to_numpy
from relight.types.nominal import EnumType
from relight.types.structural import (
    ANY,
    BOOL,
    FLOAT,
    INT,
    NEVER,
    STR,
    AwaitType,
    DictType,
    ListType,
    NamedTupleType,
    TupleType,
    Type,
    UnionType,
)
from relight.values.capsules import CustomClass
from relight.values.conformance import conforms
from relight.values.futures import Await, Future
from relight.values.objects import UNINITIALIZED, Device, EnumMember, Object

_PLAIN = frozenset((type(None), bool, int, float, str))


def enum_class(type_: EnumType) -> Any:
    make: Any = enum.Enum
    return make(type_.short_name, type_.members)


class Exporter:
    """Keeps in `classes` one for each enum and named tuple of a model. Containers are copied."""

    def __init__(
        self,
        wrap_object: Callable[[Object], Any],
        classes: dict[str, Any],
        run: Callable[..., Any] = as_program,
    ) -> None:
        self._run = run
        self._wrap_object = wrap_object
        self._classes = classes

    def export(self, value: Any, type_: Type, to_array: Callable[[Tensor], Any] = to_numpy) -> Any:
        if isinstance(value, Tensor):
            return to_array(value)
        if type(value) in _PLAIN:
            return value
        if isinstance(type_, UnionType):
            type_ = next((part for part in type_.parts if conforms(value, part)), ANY)
        if isinstance(value, tuple):
            parts = type_.parts if isinstance(type_, TupleType) else (ANY,) * len(value)
            items = tuple([self.export(item, part, to_array) for item, part in zip(value, parts)])
            return self._tuple_class(type_)(items) if isinstance(type_, NamedTupleType) else items
        if isinstance(value, list):
            element = type_.element if isinstance(type_, ListType) else ANY
            if element in (BOOL, INT, FLOAT, STR):
                return value.copy()
            return [self.export(item, element, to_array) for item in value]
        if isinstance(value, dict):
            if any(isinstance(key, Tensor) for key in value):
                raise unsupported("returning a dict keyed by tensors, since arrays cannot be keys")
            held = type_.value if isinstance(type_, DictType) else ANY
            return {
                self.export(key, ANY): self.export(item, held, to_array)
                for key, item in value.items()
            }
        if isinstance(value, Object):
            class_ = value.type
            if class_.lack:
                raise unsupported(class_.lack)
            return (
                class_.unwrap(value)
                if isinstance(class_, CustomClass)
                else self._wrap_object(value)
            )
        if isinstance(value, Await):
            value.run = None if value.is_done else self._run
            if value.value_type is NEVER and isinstance(type_, AwaitType):
                value.type = type_
        if isinstance(value, Future):
            return ScriptFuture(value, functools.partial(self.export, to_array=to_array))
        if isinstance(value, DType):
            return value.numpy
        if isinstance(value, EnumMember):
            return self._enum_class(value.type)[value.name]
        return (
            str(value) if isinstance(value, Device) else None if value is UNINITIALIZED else value
        )

    def _enum_class(self, type_: EnumType) -> Any:
        if type_.name not in self._classes:
            self._classes[type_.name] = enum_class(type_)
        return self._classes[type_.name]

    def _tuple_class(self, type_: NamedTupleType) -> Any:
        if isinstance(source := getattr(type_, "meaning", None), type):
            return functools.partial(tuple.__new__, source)
        if type_.name not in self._classes:
            name = type_.name.rpartition(".")[2]
            self._classes[type_.name] = named_tuple_class(name, type_.fields)
        return self._classes[type_.name]


def named_tuple_class(name: str, fields: Sequence[str]) -> type:
    """Not `collections.namedtuple`, which would compile the archive's names as source."""
    members = {
        field: property(operator.itemgetter(position))
        for position, field in enumerate(fields)
        if not field.startswith("_")
    }
    return type(name, (_NamedTuple,), {**members, "_fields": tuple(fields)})


class _NamedTuple(tuple[Any, ...]):
    _fields: tuple[str, ...]

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self._asdict().items())})"
        )
