"""What a run-time value is while scalar code is generated, and how it is laid out in words.

A constant is itself, a computed number is a `Val`, and a tuple is a tuple of such values.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from relight.ir.graph import Value
from relight.native.kernels.llvm import I1, I64, PTR, Function, Ty, Val
from relight.types import structural as types
from relight.types.structural import ListType, TupleType, Type, UnionType
from relight.values.objects import UNINITIALIZED, Object

F64 = Ty("double")
_NUMBERS: dict[Type, Ty] = {types.BOOL: I1, types.INT: I64, types.FLOAT: F64}
_CONSTANTS = {bool: I1, int: I64, float: F64}


class NotScalarError(Exception):
    """The code does something that scalar code cannot; the message says what."""


class ListRef:
    def __init__(self, header: Val, element: Type) -> None:
        self.header = header
        self.element = element


class Maybe:
    """An optional value. `value` is all zeros where it is absent."""

    def __init__(self, is_present: Val, value: Any) -> None:
        self.is_present = is_present
        self.value = value


class Path(NamedTuple):
    """An input by its position, a constant of the graph, or an attribute reached from either."""

    root: int | Value
    slots: tuple[int, ...] = ()

    @property
    def is_input(self) -> bool:
        return isinstance(self.root, int) and not self.slots

    def follow(self, inputs: tuple[Any, ...]) -> Any:
        value = inputs[self.root] if isinstance(self.root, int) else self.root.constant
        for slot in self.slots:
            value = value.slots[slot]
        return value


class Owner:
    """An object whose attributes are read. Each is fetched before the code runs."""

    def __init__(self, path: Path, sample: Object) -> None:
        self.path = path
        self.sample = sample


def optional_of(type_: Type) -> Type | None:
    return type_.optional_of() if isinstance(type_, UnionType) else None


def is_storable(type_: Type) -> bool:
    """Whether the type alone tells the value's words."""
    if isinstance(type_, (ListType, TupleType)) or optional_of(type_):
        return all(map(is_storable, type_.parts))
    return type_ in _NUMBERS or type_ is types.NONE


def word_types(type_: Type) -> list[Ty]:
    if inner := optional_of(type_):
        return [I1, *word_types(inner)]
    if isinstance(type_, TupleType):
        return [word for part in type_.parts for word in word_types(part)]
    if not is_storable(type_):
        raise NotScalarError(f"it holds a `{type_}`")
    return [PTR] if isinstance(type_, ListType) else [_NUMBERS[type_]] if type_ in _NUMBERS else []


def zeros(function: Function, type_: Type) -> list[Val]:
    return [Val(function, word, "zeroinitializer") for word in word_types(type_)]


def number(function: Function, value: Any) -> Val:
    if type(value) in _CONSTANTS:
        return function.constant(_CONSTANTS[type(value)], value)
    if not isinstance(value, Val):
        raise NotScalarError("it computes with something other than bools, ints and floats")
    return value


def flatten(function: Function, value: Any, type_: Type) -> list[Val]:
    """Checks that `value` is a `type_`, so that no cast in an archive can confuse two layouts."""
    inner = optional_of(type_)
    if value is UNINITIALIZED or (value is None and (inner or type_ is types.NONE)):
        return zeros(function, type_)
    if inner:
        maybe = value if isinstance(value, Maybe) else Maybe(function.constant(I1, True), value)
        return [maybe.is_present, *flatten(function, maybe.value, inner)]
    if isinstance(type_, TupleType) and type(value) is tuple and len(value) == len(type_.parts):
        return [w for item, part in zip(value, type_.parts) for w in flatten(function, item, part)]
    if isinstance(value, ListRef) and type_ == ListType(value.element):
        return [value.header]
    if type_ in _NUMBERS and (word := number(function, value)).type == _NUMBERS[type_]:
        return [word]
    raise NotScalarError(f"it holds a `{type_}`")


def unflatten(words: Iterator[Val], type_: Type) -> Any:
    if inner := optional_of(type_):
        return Maybe(next(words), unflatten(words, inner))
    if isinstance(type_, TupleType):
        return tuple([unflatten(words, part) for part in type_.parts])
    if isinstance(type_, ListType):
        return ListRef(next(words), type_.element)
    return None if type_ is types.NONE else next(words)


def lists_in(value: Any) -> Iterator[ListRef]:
    if isinstance(value, ListRef):
        yield value
    elif isinstance(value, Maybe):
        yield from lists_in(value.value)
    elif type(value) is tuple:
        for item in value:
            yield from lists_in(item)
