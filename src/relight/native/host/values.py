"""What a run-time value is while scalar code is generated, and how it is laid out in words.

A constant is itself, a computed number is a `Val` or a `Tagged`, and a tuple of fixed length is a
tuple of such values. A named tuple gets its class from its type, when it is boxed.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from relight.errors import an
from relight.ir.graph import Value
from relight.native.host import tagged
from relight.native.host.tagged import KINDS, Real, Tagged
from relight.native.llvm.builder import F64, I1, I64, PTR, Function, Ty, Val
from relight.types import structural as types
from relight.types.python import VarTupleType
from relight.types.structural import ListType, TupleType, Type, UnionType, without_none
from relight.values.conformance import exact_class
from relight.values.objects import UNINITIALIZED

_CONSTANTS = {bool: I1, int: I64, float: F64}


class NotScalarError(Exception):
    """The code does something that scalar code cannot; the message says what."""


class ListRef:
    """A list, or with another `python_class`, a tuple of any length."""

    def __init__(self, header: Val, element: Type, python_class: type | None = list) -> None:
        self.header = header
        self.python_class = python_class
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

    def __init__(self, path: Path) -> None:
        self.path = path


class Local:
    """An object that the code makes, such as a closure. Its attributes are known while compiling.

    They can be assigned only in `scope`, the branch or the loop body that made it.
    """

    _numbers = itertools.count()

    def __init__(self, scope: object) -> None:
        self._scope = scope
        self._number = next(self._numbers)
        self.slots: dict[int, Any] = {}

    def assign(self, slot: int, value: Any, scope: object) -> None:
        if scope is not self._scope:
            raise NotScalarError("a branch or a loop assigns an attribute")
        # Holding only older objects rules out cycles.
        if any(isinstance(p, Local) and p._number >= self._number for p in _parts(value)):
            raise NotScalarError("an object holds a newer one")
        self.slots[slot] = value


def optional_of(type_: Type) -> Type | None:
    is_optional = isinstance(type_, UnionType) and types.NONE in type_.parts
    return without_none(type_) if is_optional else None


def is_tagged(type_: Type) -> bool:
    return isinstance(type_, UnionType) and all(part in KINDS for part in type_.parts)


def is_sequence(type_: Type) -> bool:
    return isinstance(type_, (ListType, VarTupleType))


def sequence_of(header: Val, type_: Type) -> ListRef:
    return ListRef(header, type_.parts[0], exact_class(type_))


def is_storable(type_: Type) -> bool:
    """Whether the type alone tells the value's words."""
    if inner := optional_of(type_):
        return is_storable(inner)
    if isinstance(type_, TupleType) or is_sequence(type_):
        return all(map(is_storable, type_.parts))
    return type_ in KINDS or type_ in (types.NONE, types.NEVER) or is_tagged(type_)


def word_types(type_: Type) -> list[Ty]:
    if inner := optional_of(type_):
        return [I1, *word_types(inner)]
    if isinstance(type_, TupleType):
        return [word for part in type_.parts for word in word_types(part)]
    if not is_storable(type_):
        raise NotScalarError(f"it holds {an(type_)}")
    if is_tagged(type_):
        return tagged.WORDS
    if is_sequence(type_):
        return [PTR]
    return [KINDS[type_]] if type_ in KINDS else []


def zeros(function: Function, type_: Type) -> list[Val]:
    return [Val(function, word, "zeroinitializer") for word in word_types(type_)]


def number(function: Function, value: Any) -> Val:
    if type(value) in _CONSTANTS:
        return function.constant(_CONSTANTS[type(value)], value)
    if not isinstance(value, Val):
        raise NotScalarError("it computes with something other than bools, ints and floats")
    return value


def is_real(value: Any) -> bool:
    return isinstance(value, (Val, Tagged)) or type(value) in _CONSTANTS


def real(function: Function, value: Any) -> Real:
    return value if isinstance(value, Tagged) else number(function, value)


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
    if isinstance(value, ListRef) and is_sequence(type_):
        if (value.element, value.python_class) == (type_.parts[0], exact_class(type_)):
            return [value.header]
    if type_ in KINDS and (word := number(function, value)).type == KINDS[type_]:
        return [word]
    if is_tagged(type_) and tagged.kinds_of(real(function, value)) <= set(type_.parts):
        return tagged.words_of(real(function, value))
    raise NotScalarError(f"it holds {an(type_)}")


def unflatten(words: Iterator[Val], type_: Type) -> Any:
    if inner := optional_of(type_):
        return Maybe(next(words), unflatten(words, inner))
    if isinstance(type_, TupleType):
        return tuple([unflatten(words, part) for part in type_.parts])
    if is_sequence(type_):
        return sequence_of(next(words), type_)
    if is_tagged(type_):
        return Tagged(next(words), next(words), next(words), type_.parts)
    if type_ is types.NEVER:
        return UNINITIALIZED
    return None if type_ is types.NONE else next(words)


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, Maybe):
        yield from _parts(value.value)
    elif isinstance(value, Local) or type(value) is tuple:
        for item in value.slots.values() if isinstance(value, Local) else value:
            yield from _parts(item)


def lists_in(value: Any) -> list[ListRef]:
    return [part for part in _parts(value) if isinstance(part, ListRef)]
