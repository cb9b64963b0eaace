"""Operators that make, read and change lists and tuples of any length."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from relight.native.host import list_operators as basic
from relight.native.host.lists import Lists
from relight.native.host.python.sorting import sort
from relight.native.host.values import ListRef, NotScalarError, number
from relight.types.structural import Type


class Slice(NamedTuple):
    start: Any
    end: Any
    step: Any


def _slice(lists: Lists, element: Type, items: ListRef, start: Any, end: Any, step: Any) -> ListRef:
    stride = basic.given_or(lists.function, step, 1)
    return basic.sliced(lists, items, start, end, stride, element)


def _splice(lists: Lists, items: ListRef, bounds: Slice, new: ListRef) -> None:
    if bounds.step is not None:
        raise NotScalarError("it changes a slice that has a step")
    start, end = basic.forward_bounds(lists.changing(items), bounds.start, bounds.end)
    # Copied first, since `new` may be the list itself.
    tail = basic.sliced(lists, items, end, None, 1)
    replacement = lists.joined(new, tail, element=items.element)
    lists.resize(items, start)
    basic.extend(lists, items, replacement)


def _set_item(lists: Lists, items: ListRef, key: Any, value: Any) -> None:
    if isinstance(key, Slice):
        _splice(lists, items, key, value)
    else:
        basic.set_item(lists, items, key, value)


def _delete_item(lists: Lists, items: ListRef, key: Any) -> None:
    if isinstance(key, Slice):
        _splice(lists, items, key, lists.new(items.element))
    else:
        basic.pop(lists, items, key)


def require_length(lists: Lists, length: Any, wanted: Any, at_least: Any) -> Any:
    found, least, may_exceed = (number(lists.function, v) for v in (length, wanted, at_least))
    lists.give_up_if((found < least) | ((found > least) & ~may_exceed))
    return length


def _joined(lists: Lists, element: Type, *parts: ListRef) -> ListRef:
    return lists.joined(*parts, element=element) if parts else lists.new(element)


# Each is also given the type of its result's items.
MAKERS: dict[str, Callable[..., ListRef]] = {
    **{f"py::{name}": _joined for name in ("concat", "copy", "list", "tuple", "Size")},
    "py::slice": _slice,
    "py::repeat": lambda lists, element, items, times: basic.repeat(lists, items, times, element),
}
OPERATORS: dict[str, Callable[..., Any]] = {
    "py::len": basic.length_of,
    "py::getitem": basic.get_item,
    "py::setitem": _set_item,
    "py::delitem": _delete_item,
    "py::pop": basic.pop,
    "py::extend": basic.extend,
    "py::clear": basic.clear,
    "py::sort": sort,
}
