"""`list.sort`, as a merge sort of positions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relight.native.host.lists import Lists
from relight.native.host.python.comparisons import ordered, same
from relight.native.host.values import ListRef, number
from relight.native.llvm.builder import Val
from relight.types.structural import INT

# Whether the item at the first position belongs strictly before that at the second.
Precedes = Callable[[Val, Val], Val]


def _merge_runs(
    lists: Lists, source: ListRef, target: ListRef, width: Val, precedes: Precedes
) -> None:
    function, length = lists.function, lists.length(source)
    start = function.variable(length.like(0))
    with function.while_(lambda: start.get() < length):
        middle = (start.get() + width).intrinsic("smin", length)
        end = (middle + width).intrinsic("smin", length)
        left, right = function.variable(start.get()), function.variable(middle)
        with function.loop(start.get(), end) as place:
            takes_right = function.variable(right.get() < end)
            with function.when(takes_right.get() & (left.get() < middle)):
                takes_right.set(precedes(*(lists.load(source, at.get()) for at in (right, left))))
            taken = takes_right.get()
            lists.store(target, place, lists.load(source, taken.select(right.get(), left.get())))
            right.set(right.get() + taken.cast("zext", "i64"))
            left.set(left.get() + (~taken).cast("zext", "i64"))
        start.set(end)
    lists.spend(length)


def sort(lists: Lists, items: ListRef, keys: ListRef | None, reverse: Any) -> None:
    function, length = lists.function, lists.changing(items, keeps_length=True)
    unsorted = lists.joined(items)
    measures, is_reversed = keys or unsorted, number(function, reverse)
    lists.give_up_if(lists.length(measures).differs(length))
    order, spare = lists.new(INT, length), lists.new(INT, length)
    with lists.each(0, length) as position:
        lists.store(order, position, position)
        # Gives up on a NaN, whose place would depend on the algorithm.
        same(lists, *[lists.load(measures, position)] * 2)

    def precedes(a: Val, b: Val) -> Val:
        first, second = is_reversed.select(b, a), is_reversed.select(a, b)
        return ordered("lt", lists, lists.load(measures, first), lists.load(measures, second))

    width = function.variable(length.like(1))
    with function.while_(lambda: width.get() < length):
        _merge_runs(lists, order, spare, width.get(), precedes)
        _merge_runs(lists, spare, order, width.get() * 2, precedes)
        width.set(width.get() * 4)
    with lists.each(0, length) as position:
        lists.store(items, position, lists.load(unsorted, lists.load(order, position)))
