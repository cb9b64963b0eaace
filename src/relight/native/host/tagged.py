"""Numbers whose kind only the run will tell: unions of bool, int and float."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection

from relight.native.llvm.builder import F64, I1, I64, Function, Ty, Val
from relight.native.runtime.values import Tag
from relight.types.structural import BOOL, FLOAT, INT, Type

KINDS: dict[Type, Ty] = {BOOL: I1, INT: I64, FLOAT: F64}
TAGS: dict[Type, int] = {BOOL: Tag.BOOL, INT: Tag.INT, FLOAT: Tag.FLOAT}
WORDS = [I64, I64, F64]


class Tagged:
    """`real` is the number as a float whatever its kind, so float arithmetic needs no test.

    `whole` is the number as an int, unless it is a float. `kinds` are those that it may have.
    """

    def __init__(self, tag: Val, whole: Val, real: Val, kinds: Collection[Type]) -> None:
        self.function = tag.function
        self.tag = tag
        self.whole = whole
        self.real = real
        self.kinds = frozenset(kinds)


Real = Val | Tagged


def kind_of(value: Val) -> Type:
    return next(kind for kind, word in KINDS.items() if word == value.type)


def kinds_of(value: Real) -> frozenset[Type]:
    return value.kinds if isinstance(value, Tagged) else frozenset([kind_of(value)])


def as_float(value: Real) -> Val:
    if isinstance(value, Tagged):
        return value.real
    if value.type == F64:
        return value
    return value.cast("uitofp" if value.type == I1 else "sitofp", "double")


def as_whole(value: Real) -> Val:
    """Means nothing for a float."""
    if isinstance(value, Tagged):
        return value.whole
    if value.type == F64:
        return value.function.constant(I64, 0)
    return value.cast("zext", "i64") if value.type == I1 else value


def _tag(value: Real) -> Val:
    if isinstance(value, Tagged):
        return value.tag
    return value.function.constant(I64, TAGS[kind_of(value)])


def words_of(value: Real) -> list[Val]:
    return [_tag(value), as_whole(value), as_float(value)]


def from_cell(tag: Val, word: Val, kinds: Collection[Type]) -> Tagged:
    as_real = word.cast("sitofp", "double")
    if FLOAT in kinds:
        as_real = tag.equals(Tag.FLOAT).select(word.cast("bitcast", "double"), as_real)
    return Tagged(tag, word, as_real, kinds)


def to_cell(value: Real) -> tuple[Val | int, Val]:
    tag = value.tag if isinstance(value, Tagged) else TAGS[kind_of(value)]
    if FLOAT not in kinds_of(value):
        return tag, as_whole(value)
    bits = as_float(value).cast("bitcast", "i64")
    if isinstance(value, Tagged):
        return tag, value.tag.equals(Tag.FLOAT).select(bits, value.whole)
    return tag, bits


def has_kind(value: Real, kinds: Collection[Type]) -> Val:
    found = value.function.constant(I1, False)
    for kind, tag in TAGS.items():
        if kind in kinds and kind in kinds_of(value):
            found |= _tag(value).equals(tag)
    return found


def projected(value: Tagged, kind: Type) -> Val:
    if kind is BOOL:
        return value.whole.differs(0)
    return value.real if kind is FLOAT else value.whole


def narrowed(value: Real, kinds: Collection[Type]) -> Real | None:
    """`value`, which is known to have one of these kinds. None if it cannot have any."""
    left = kinds_of(value).intersection(kinds)
    if not left or isinstance(value, Val):
        return value if left else None
    if len(left) > 1:
        return Tagged(value.tag, value.whole, value.real, left)
    return projected(value, *left)


class _TaggedVariable:
    def __init__(self, function: Function) -> None:
        self._words = [function.variable(function.constant(word, 0)) for word in WORDS]
        self._kinds: set[Type] = set()

    def set(self, value: Real) -> None:
        self._kinds.update(kinds_of(value))
        for variable, word in zip(self._words, words_of(value)):
            variable.set(word)

    def get(self) -> Real:
        tag, whole, real = (variable.get() for variable in self._words)
        value = narrowed(Tagged(tag, whole, real, self._kinds), self._kinds)
        assert value is not None
        return value


def either(condition: Val, then: Callable[[], Real], otherwise: Callable[[], Real]) -> Real:
    """Computes only the number that `condition` chooses."""
    result = _TaggedVariable(condition.function)
    for branch, compute in zip(condition.function.branches(condition), (then, otherwise)):
        with branch:
            result.set(compute())
    return result.get()


def by_kind(
    operands: Collection[Real], on_ints: Callable[..., Real], on_floats: Callable[..., Real]
) -> Real:
    """Python's rule: if any operand is a float then all are, and otherwise bools are ints."""
    if any(kinds_of(operand) == {FLOAT} for operand in operands):
        return on_floats(*map(as_float, operands))
    tests = [has_kind(operand, [FLOAT]) for operand in operands if FLOAT in kinds_of(operand)]
    if not tests:
        return on_ints(*map(as_whole, operands))
    return either(
        functools.reduce(Val.__or__, tests),
        lambda: on_floats(*map(as_float, operands)),
        lambda: on_ints(*map(as_whole, operands)),
    )
