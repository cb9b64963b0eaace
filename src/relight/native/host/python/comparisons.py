"""Python's comparisons and truth, for numbers and for what holds them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.native.host.lists import Lists
from relight.native.host.number_operators import COMPARISONS, is_nan
from relight.native.host.tagged import Real, as_float, as_whole, has_kind, kinds_of
from relight.native.host.values import ListRef, Maybe, NotScalarError, is_real, number, real
from relight.native.llvm.builder import Val
from relight.types.structural import FLOAT
from relight.values.objects import UNINITIALIZED


def _lost_to_rounding(value: Real) -> Val:
    """How much an int exceeds the float that is nearest to it."""
    nearest, whole = as_float(value), as_whole(value)
    # The one float here that is no int64 is 2**63, which wraps.
    converted = (nearest < 2.0**63).select(nearest.cast("fptosi", "i64"), -1 << 63)
    return has_kind(value, [FLOAT]).select(whole.like(0), whole - converted)


def _compare_numbers(name: str, a: Real, b: Real) -> Val:
    holds, kinds = COMPARISONS[name], kinds_of(a) | kinds_of(b)
    if FLOAT not in kinds:
        return holds(as_whole(a), as_whole(b))
    x, y = as_float(a), as_float(b)
    if kinds == {FLOAT}:
        return holds(x, y)
    return x.equals(y).select(holds(_lost_to_rounding(a), _lost_to_rounding(b)), holds(x, y))


def _only_if(lists: Lists, condition: Val, test: Callable[[], Val]) -> Val:
    result = lists.function.variable(condition)
    with lists.function.when(condition):
        result.set(test())
    return result.get()


def _presence(lists: Lists, value: Any) -> Maybe:
    return value if isinstance(value, Maybe) else Maybe(number(lists.function, True), value)


def _first_difference(lists: Lists, a: ListRef, b: ListRef, count: Val) -> Val:
    position = lists.function.variable(count.like(0))

    def matches() -> Val:
        here = position.get()
        return _only_if(
            lists, here < count, lambda: same(lists, lists.load(a, here), lists.load(b, here))
        )

    with lists.function.while_(matches):
        position.set(position.get() + 1)
    lists.spend(position.get())
    return position.get()


def _all_same(lists: Lists, a: Any, b: Any) -> Val:
    """For two tuples, or two lists."""
    function = lists.function
    if type(a) is not tuple and type(b) is not tuple:
        length = lists.length(a)
        return _only_if(
            lists,
            length.equals(lists.length(b)),
            lambda: _first_difference(lists, a, b, length).equals(length),
        )
    fixed, other = (a, b) if type(a) is tuple else (b, a)
    is_fixed = type(other) is tuple

    def items_match() -> Val:
        result = number(function, True)
        for position, item in enumerate(fixed[: len(other)] if is_fixed else fixed):
            theirs = other[position] if is_fixed else lists.load(other, number(function, position))
            result &= same(lists, item, theirs)
        return result

    length = number(function, len(other)) if is_fixed else lists.length(other)
    return _only_if(lists, length.equals(len(fixed)), items_match)


def _family(value: Any) -> type:
    if isinstance(value, ListRef):
        return list if value.python_class is list else tuple
    if not (is_real(value) or type(value) is tuple):
        raise NotScalarError("it compares something other than numbers, tuples and lists")
    return float if is_real(value) else tuple


def same(lists: Lists, a: Any, b: Any, as_items: bool = True) -> Val:
    """`a == b`. Items of containers also match by identity, which a NaN here no longer has."""
    function = lists.function
    if a is UNINITIALIZED or b is UNINITIALIZED:
        return number(function, False)
    if a is None or b is None:
        other = b if a is None else a
        return number(function, True) if other is None else ~_presence(lists, other).is_present
    if isinstance(a, Maybe) or isinstance(b, Maybe):
        x, y = _presence(lists, a), _presence(lists, b)
        return ~(x.is_present | y.is_present) | _only_if(
            lists, x.is_present & y.is_present, lambda: same(lists, x.value, y.value, as_items)
        )
    if _family(a) is not _family(b):
        return number(function, False)
    if not is_real(a):
        return _all_same(lists, a, b)
    a, b = real(function, a), real(function, b)
    if as_items and FLOAT in kinds_of(a) & kinds_of(b):
        lists.give_up_if(is_nan(as_float(a)) & is_nan(as_float(b)))
    return _compare_numbers("eq", a, b)


def ordered(name: str, lists: Lists, a: Any, b: Any) -> Val:
    """`a < b` or one of its like. The first items that differ decide, or else the lengths."""
    function = lists.function
    if a is UNINITIALIZED or b is UNINITIALIZED:
        return number(function, False)
    if is_real(a) and is_real(b):
        return _compare_numbers(name, real(function, a), real(function, b))
    if type(a) is tuple and type(b) is tuple:
        result = ordered(name, lists, len(a), len(b))
        for x, y in reversed(list(zip(a, b))):
            result = same(lists, x, y).select(result, ordered(name, lists, x, y))
        return result
    if not (isinstance(a, ListRef) and isinstance(b, ListRef) and _family(a) is _family(b)):
        raise NotScalarError("it orders values of unlike types")
    lengths = lists.length(a), lists.length(b)
    count = lengths[0].intrinsic("smin", lengths[1])
    position = _first_difference(lists, a, b, count)
    answer = function.variable(ordered(name, lists, *lengths))
    with function.when(position < count):
        answer.set(ordered(name, lists, lists.load(a, position), lists.load(b, position)))
    return answer.get()


def truth(lists: Lists, value: Any) -> Val:
    function = lists.function
    if isinstance(value, Maybe):
        return _only_if(lists, value.is_present, lambda: truth(lists, value.value))
    if isinstance(value, ListRef):
        return lists.length(value) > 0
    if value is None or type(value) is tuple:
        return number(function, bool(value))
    return as_float(real(function, value)).differs(0)


OPERATORS: dict[str, Callable[..., Val]] = {
    "py::eq": lambda lists, a, b: same(lists, a, b, as_items=False),
    "py::ne": lambda lists, a, b: ~same(lists, a, b, as_items=False),
    **{f"py::{name}": functools.partial(ordered, name) for name in ("lt", "le", "gt", "ge")},
    "py::bool": truth,
}
