"""Operators that go through a list or a tuple for one answer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.native.host.list_operators import clamped, get_item, pop
from relight.native.host.lists import Lists
from relight.native.host.number_operators import is_finite
from relight.native.host.python import arithmetic
from relight.native.host.python.comparisons import ordered, same
from relight.native.host.tagged import (
    Real,
    TaggedVariable,
    as_float,
    has_kind,
    kinds_of,
    narrowed,
)
from relight.native.host.values import ListRef, number, real
from relight.native.llvm.builder import Val, Variable
from relight.types.structural import BOOL, FLOAT, INT, NEVER, Type, alternatives

# The kinds of item whose rounding this Python's `sum` makes up for: floats from 3.12, ints later.
_COMPENSATED: list[Type] = [
    kind for kind, one in ((FLOAT, 1.0), (INT, 1), (BOOL, True)) if sum([1e16, one, -1e16])
]


def _note_rounding(lost: Variable, total: Real, item: Real) -> None:
    """A step of Neumaier's summation."""
    with lost.address.function.when(has_kind(total, [FLOAT]) & has_kind(item, _COMPENSATED)):
        a, b = as_float(total), as_float(item)
        is_larger = a.intrinsic("fabs").compare("oge", b.intrinsic("fabs"))
        lost.set(lost.get() + is_larger.select((a - (a + b)) + b, (b - (a + b)) + a))


def _sum(lists: Lists, items: ListRef, start: Any) -> Real:
    function, first = lists.function, real(lists.function, start)
    if items.element is NEVER:
        return first
    kinds = {*kinds_of(first), *alternatives(items.element)}
    total = TaggedVariable(function, [INT if kind is BOOL else kind for kind in kinds])
    total.set(first)
    lost = function.variable(number(function, 0.0))
    with lists.each(0, lists.length(items)) as index:
        item = real(function, lists.load(items, index))
        _note_rounding(lost, total.get(), item)
        total.set(arithmetic.arithmetic("add", lists.give_up_if, total.get(), item))
    if (rounded := narrowed(total.get(), [FLOAT])) is not None:
        # From a bool, CPython takes its general path, which adds plainly.
        with function.when(
            lost.get().differs(0) & is_finite(lost.get()) & ~has_kind(first, [BOOL])
        ):
            total.set(as_float(rounded) + lost.get())
    return total.get()


def _extreme(beats: str, lists: Lists, items: ListRef) -> Any:
    best = TaggedVariable(lists.function, alternatives(items.element))
    best.set(real(lists.function, get_item(lists, items, 0)))
    with lists.each(1, lists.length(items)) as index:
        item = lists.load(items, index)
        with lists.function.when(ordered(beats, lists, item, best.get())):
            best.set(item)
    return best.get()


def _find(lists: Lists, items: ListRef, wanted: Any, *bounds: Any) -> Val:
    """The first position of `wanted`, or -1."""
    function, length = lists.function, lists.length(items)
    given = [clamped(number(function, bound), length, 0, length) for bound in bounds]
    start, end = [*given, *[length.like(0), length][len(given) :]]
    position, found = function.variable(start), function.variable(length.like(-1))
    with function.while_(lambda: (position.get() < end) & (found.get() < 0)):
        here = position.get()
        found.set(same(lists, lists.load(items, here), wanted).select(here, -1))
        position.set(here + 1)
        lists.spend(1)
    return found.get()


def _index_of(lists: Lists, items: ListRef, wanted: Any, *bounds: Any) -> Val:
    found = _find(lists, items, wanted, *bounds)
    lists.give_up_if(found < 0)
    return found


def _count(lists: Lists, items: ListRef, wanted: Any) -> Val:
    count = lists.function.variable(number(lists.function, 0))
    with lists.each(0, lists.length(items)) as index:
        count.set(count.get() + same(lists, lists.load(items, index), wanted).cast("zext", "i64"))
    return count.get()


OPERATORS: dict[str, Callable[..., Any]] = {
    "py::sum": _sum,
    "py::max": functools.partial(_extreme, "gt"),
    "py::min": functools.partial(_extreme, "lt"),
    "py::contains": lambda lists, items, wanted: _find(lists, items, wanted) > -1,
    "py::index_of": _index_of,
    "py::count": _count,
    "py::remove": lambda lists, items, wanted: pop(lists, items, _index_of(lists, items, wanted)),
}
