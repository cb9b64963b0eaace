"""What a run-time value is while host code is generated, and how it is laid out in words.

| Value | Held as |
|---|---|
| None, or a constant bool, int or float | Itself |
| Any other constant | `Constant` |
| A computed number | `Val`, or `Tagged` if its kind may vary |
| A short tuple | `Items`, or `Maybe` if it is optional |
| A list | `ListRef` |
| Part of a tensor whose dtype and rank are known | `views.View` or `views.Element` |
| Anything else | `Boxed`, which is a cell |

A value may be known better than its static type says: an `Any` can be a `Val`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from relight.native.host import tagged
from relight.native.host.tagged import KINDS, Real, Tagged
from relight.native.llvm.builder import F64, I1, I64, PTR, Function, Ty, Val
from relight.native.runtime.values import MIXED, Tag
from relight.types import structural as types
from relight.types.nominal import ClassType, InterfaceType
from relight.types.python import FrozenSetType, SetType, VarTupleType
from relight.types.structural import DictType, ListType, TupleType, Type, UnionType, without_none

if TYPE_CHECKING:
    from relight.native.host.prologue import Origin

_CONSTANTS = {bool: I1, int: I64, float: F64}
# A longer tuple stays in memory.
MOST_TUPLE_WORDS = 32

_ATOM_TAGS = {**tagged.TAGS, types.NONE: Tag.NONE, types.STR: Tag.STRING, types.TENSOR: Tag.TENSOR}
_COMPOUND_TAGS = {
    (ListType,): Tag.LIST,
    (DictType,): Tag.DICT,
    (TupleType, VarTupleType): Tag.TUPLE,
    (ClassType, InterfaceType): Tag.OBJECT,
    (SetType, FrozenSetType): Tag.SET,
}
serial_numbers = itertools.count()


class NoNativeCodeError(Exception):
    """A rule has no code for this node with these operands. What it has emitted is dropped."""


class Constant:
    """One of the variant's constants, if native code turns out to need it."""

    def __init__(self, value: Any, type_: Type = types.ANY) -> None:
        self.value = value
        self.type = type_


class Boxed:
    """A cell. `origin` says how it was reached from the arguments, if it was."""

    def __init__(self, tag: Val | int, word: Val, origin: Origin | None = None) -> None:
        self.tag = tag
        self.word = word
        self.origin = origin

    @property
    def address(self) -> Val:
        return self.word.cast("inttoptr", "ptr")

    @property
    def cell(self) -> tuple[Val, Val]:
        return self.word.function.word(self.tag), self.word

    def has_tag(self, *tags: int) -> Val:
        if isinstance(self.tag, int) or not tags:
            return self.word.function.constant(I1, self.tag in tags)
        return functools.reduce(Val.__or__, map(self.tag.equals, tags))

    def lacks_tag(self, *tags: int) -> Val:
        if isinstance(self.tag, int) or not tags:
            return self.word.function.constant(I1, self.tag not in tags)
        return ~self.has_tag(*tags)


class ListRef:
    """A list whose `item_tag` is that of `element`, if that is a number.

    `header` is never null: where a list that `may_be_unset` is unset, it is a lasting empty one.
    """

    def __init__(self, header: Val, element: Type, may_be_unset: bool) -> None:
        self.header = header
        self.element = element
        self.may_be_unset = may_be_unset
        # Tells whether it was defined before a loop began.
        self.serial_number = next(serial_numbers)


class Items(tuple[Any, ...]):
    """A tuple in registers. `source` is the same tuple in memory, if it came from there."""

    class_: type | None
    source: Boxed | Constant | None

    def __new__(cls, items: Iterable[Any], class_: type | None = None, source: Any = None) -> Items:
        made = super().__new__(cls, items)
        made.class_, made.source = class_, source
        return made


class Maybe:
    """An optional value. Where it is absent, `value` means nothing, but holds no stale address."""

    def __init__(self, is_present: Val, value: Any) -> None:
        self.is_present = is_present
        self.value = value


def of_constant(value: Any, type_: Type = types.ANY) -> Any:
    if value is None or type(value) in (bool, float):
        return value
    if type(value) is int and -1 << 63 <= value < 1 << 63:
        return value
    if isinstance(value, tuple) and len(value) <= MOST_TUPLE_WORDS:
        class_ = None if type(value) is tuple else type(value)
        return Items(map(of_constant, value), class_, Constant(value, type_))
    return Constant(value, type_)


def tag_of(type_: Type) -> int | None:
    """The tag of a type's values, if they have one. Odd ones among them are `FOREIGN`."""
    compound = (tag for classes, tag in _COMPOUND_TAGS.items() if isinstance(type_, classes))
    return _ATOM_TAGS.get(type_) if isinstance(type_, types.Atom) else next(compound, None)


def item_tag_of(element: Type) -> int:
    return tagged.TAGS.get(element, MIXED)


def is_tagged(type_: Type) -> bool:
    return isinstance(type_, UnionType) and all(part in KINDS for part in type_.parts)


def is_short_tuple(type_: Type) -> bool:
    if not isinstance(type_, TupleType):
        return False
    pending, count = [type_], 0
    while pending and count <= MOST_TUPLE_WORDS:
        parts = pending.pop().parts
        count += len(parts)
        pending += [each for each in map(without_none, parts) if isinstance(each, TupleType)]
    return count <= MOST_TUPLE_WORDS


def optional_tuple(type_: Type) -> Type | None:
    inner = type_.optional_of() if isinstance(type_, UnionType) else None
    return inner if inner and is_short_tuple(inner) else None


def word_types(type_: Type) -> list[Ty]:
    if type_ in KINDS:
        return [KINDS[type_]]
    if is_tagged(type_):
        return tagged.WORDS
    if isinstance(type_, ListType):
        return [PTR]
    if is_short_tuple(type_):
        return [word for part in type_.parts for word in word_types(part)]
    if inner := optional_tuple(type_):
        return [I1, *word_types(inner)]
    return [] if type_ in (types.NONE, types.NEVER) else [I64, I64]


def number(function: Function, value: Any) -> Val:
    if type(value) in _CONSTANTS:
        return function.constant(_CONSTANTS[type(value)], value)
    if not isinstance(value, Val):
        raise NoNativeCodeError
    return value


def is_real(value: Any) -> bool:
    return isinstance(value, (Val, Tagged)) or type(value) in _CONSTANTS


def real(function: Function, value: Any) -> Real:
    return value if isinstance(value, Tagged) else number(function, value)
