"""Scalar code for the operators on lists. They mirror those of `relight.ops`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.native.host import heap, number_operators
from relight.native.host.lists import Lists
from relight.native.host.values import ListRef, Maybe, flatten, number
from relight.native.llvm.builder import I1, Function, Val
from relight.types import structural as types
from relight.types.structural import Type

_LARGEST_INT = (1 << 63) - 1


def length_of(lists: Lists, items: ListRef) -> Val:
    return lists.length(items)


def get_item(lists: Lists, items: ListRef, index: Any) -> Any:
    return lists.load(items, lists.position(lists.length(items), index))


def set_item(lists: Lists, items: ListRef, index: Any, value: Any) -> ListRef:
    lists.store(items, lists.position(lists.changing(items, keeps_length=True), index), value)
    return items


def _append(lists: Lists, items: ListRef, value: Any) -> ListRef:
    length = lists.changing(items)
    lists.resize(items, length + 1)
    lists.store(items, length, value)
    return items


def pop(lists: Lists, items: ListRef, index: Any) -> Any:
    length = lists.changing(items)
    position = lists.position(length, index)
    value = lists.load(items, position)
    lists.spend(length - position)
    with lists.function.loop(position + 1, length) as later:
        lists.store(items, later - 1, lists.load(items, later))
    lists.shorten(items, length - 1)
    return value


def clamped(index: Val, length: Val, lowest: Val | int, highest: Val) -> Val:
    return (
        (index < 0)
        .select(index + length, index)
        .intrinsic("smax", lowest)
        .intrinsic("smin", highest)
    )


def given_or(function: Function, given: Any, missing: Val | int) -> Val:
    is_present, value = flatten(function, given, types.optional(types.INT))
    return is_present.select(value, missing)


def forward_bounds(length: Val, start: Any, end: Any) -> tuple[Val, Val]:
    """Where a slice with a positive step starts, and where it stops, which is no earlier."""
    first = clamped(given_or(length.function, start, 0), length, 0, length)
    return first, clamped(given_or(length.function, end, length), length, first, length)


def _insert(lists: Lists, items: ListRef, index: Any, value: Any) -> None:
    length = lists.changing(items)
    position = clamped(number(lists.function, index), length, 0, length)
    lists.resize(items, length + 1)
    with lists.each(0, length - position) as moved:
        lists.store(items, length - moved, lists.load(items, length - moved - 1))
    lists.store(items, position, value)


def extend(lists: Lists, items: ListRef, more: ListRef) -> ListRef:
    length, count = lists.changing(items), lists.length(more)
    lists.resize(items, length + count)
    lists.copy_into(items, length, more, count)
    return items


def repeat(lists: Lists, items: ListRef, times: Any, element: Type | None = None) -> ListRef:
    length, times = lists.length(items), number(lists.function, times).intrinsic("smax", 0)
    lists.give_up_if(times > length.like(heap.MOST_WORDS) / length.intrinsic("smax", 1))
    made = lists.new(element or items.element, length * times)
    # This way round, the usual `[value] * n` is one tight fill.
    with lists.each(0, length) as index:
        value = lists.load(items, index)
        with lists.each(0, times) as copy:
            lists.store(made, copy * length + index, value)
    return made


def _repeat_in_place(lists: Lists, items: ListRef, times: Any) -> ListRef:
    repeated = repeat(lists, items, times)
    clear(lists, items)
    return extend(lists, items, repeated)


def sliced(
    lists: Lists, items: ListRef, start: Any, end: Any, step: Any, element: Type | None = None
) -> ListRef:
    function, length = lists.function, lists.length(items)
    step = number(function, step)
    is_backward = step < 0
    lowest, highest = is_backward.select(step.like(-1), 0), is_backward.select(length - 1, length)

    def bound(given: Any, missing: Val) -> Val:
        is_present, value = flatten(function, given, types.optional(types.INT))
        return is_present.select(clamped(value, length, lowest, highest), missing)

    first = bound(start, is_backward.select(highest, lowest))
    count = number_operators.range_length(
        lists.give_up_if, first, bound(end, is_backward.select(lowest, highest)), step
    )
    made = lists.new(element or items.element, count)
    with lists.each(0, count) as index:
        lists.store(made, index, lists.load(items, first + index * step))
    return made


def _saved_slice(lists: Lists, items: ListRef, start: Any, end: Any, step: Any) -> ListRef:
    def bound(given: Any) -> Maybe:
        is_present, value = flatten(lists.function, given, types.optional(types.INT))
        # Old code wrote the largest int for a missing bound.
        return Maybe(is_present & value.differs(_LARGEST_INT), value)

    return sliced(lists, items, bound(start), bound(end), step)


def _reverse(lists: Lists, items: ListRef) -> None:
    length = lists.changing(items)
    with lists.each(0, length / 2) as index:
        mirrored = length - 1 - index
        first, last = lists.load(items, index), lists.load(items, mirrored)
        lists.store(items, index, last)
        lists.store(items, mirrored, first)


def clear(lists: Lists, items: ListRef) -> None:
    lists.changing(items)
    lists.shorten(items, lists.function.word(0))


def _fold(lists: Lists, items: ListRef, initial: Any, step: Callable[[Val, Val], Val]) -> Val:
    length, total = lists.length(items), lists.function.variable(number(lists.function, initial))
    with lists.each(0, length) as index:
        total.set(step(total.get(), number(lists.function, lists.load(items, index))))
    return total.get()


def _sum(lists: Lists, items: ListRef) -> Val:
    lists.length(items)
    zero = 0.0 if items.element is types.FLOAT else 0
    return _fold(
        lists,
        items,
        zero,
        lambda total, item: total + (item.cast("zext", "i64") if item.type == I1 else item),
    )


def _extreme(is_largest: bool, lists: Lists, items: ListRef) -> Val:
    def step(best: Val, item: Val) -> Val:
        if item.type == I1:
            return best | item if is_largest else best & item
        return (item > best if is_largest else item < best).select(item, best)

    return _fold(lists, items, get_item(lists, items, 0), step)


def _contains(lists: Lists, items: ListRef, wanted: Any) -> Val:
    return _fold(
        lists, items, False, lambda found, item: found | item.equals(number(lists.function, wanted))
    )


def _equal(lists: Lists, first: ListRef, second: ListRef) -> Val:
    length = lists.length(first)
    same = lists.function.variable(length.equals(lists.length(second)))
    with lists.each(0, same.get().select(length, 0)) as index:
        same.set(same.get() & lists.load(first, index).equals(lists.load(second, index)))
    return same.get()


OPERATORS: dict[str, Callable[..., Any]] = {
    "aten::len.t": length_of,
    "aten::__getitem__.t": get_item,
    "aten::select.t": get_item,
    "aten::_set_item.t": set_item,
    "aten::append.t": _append,
    "aten::pop.t": pop,
    "aten::Delete.t": pop,
    "aten::insert.t": _insert,
    "aten::extend.t": extend,
    "aten::add_.t": extend,
    "aten::add.t": Lists.joined,
    "aten::list.t": Lists.joined,
    "aten::copy.t": Lists.joined,
    "aten::mul.left_t": repeat,
    "aten::mul.right_": lambda lists, times, items: repeat(lists, items, times),
    "aten::mul_.t": _repeat_in_place,
    "aten::slice.t": _saved_slice,
    "aten::reverse.t": _reverse,
    "aten::clear.t": clear,
}
for _kind in ("bool", "int", "float"):
    OPERATORS |= {
        f"aten::sum.{_kind}": _sum,
        f"prim::max.self_{_kind}": functools.partial(_extreme, True),
        f"prim::min.self_{_kind}": functools.partial(_extreme, False),
        f"aten::any.{_kind}": lambda lists, items: _fold(
            lists, items, False, lambda a, b: a | b.differs(0)
        ),
        f"aten::all.{_kind}": lambda lists, items: _fold(
            lists, items, True, lambda a, b: a & b.differs(0)
        ),
        f"aten::__contains__.{_kind}_list": _contains,
        f"aten::eq.{_kind}_list": _equal,
        f"aten::ne.{_kind}_list": lambda lists, first, second: ~_equal(lists, first, second),
    }
