"""The methods that look for one string in another."""

from __future__ import annotations

from relight.native.host.operators.indices import int_or
from relight.native.host.operators.table import implements
from relight.native.routines.language import Decline, convert, multiply_with_overflow, routine
from relight.native.runtime.context import Context
from relight.native.runtime.making import classify
from relight.native.runtime.sites import work
from relight.native.runtime.strings import (
    as_string,
    copy_bytes,
    count_code_points,
    grown,
    length_of,
    make_string,
    occurs_at,
    offset_of,
    require_form,
    search,
    substring,
)
from relight.native.runtime.values import Cell, Form, String, Tag, Tuple


@routine(inline=True, declines=True)
def _window(
    context: Context, string: String, start: Cell, end: Cell, in_bytes: bool
) -> tuple[int, int]:
    """The offsets between which a method looks. An archive's negative `end` is inclusive.

    Archives and Python each have their own ways with bounds that cross, so those are declined.
    """
    count = length_of(string, in_bytes)
    first, last = int_or(start, 0), int_or(end, count)
    first = max(first + count, 0) if first < 0 else first
    last = max(last + count + in_bytes, 0) if last < 0 else min(last, count)
    if first > last:
        raise Decline
    return offset_of(context, string, first, in_bytes), offset_of(context, string, last, in_bytes)


@routine(declines=True)
def find(
    context: Context,
    string: String,
    part: String,
    start: Cell,
    end: Cell,
    from_right: bool,
    must_find: bool,
    in_bytes: bool,
) -> int:
    require_form(part, in_bytes)
    first, last = _window(context, string, start, end, in_bytes)
    found = search(context, string, part, first, last, from_right)
    if found < 0 and must_find:
        raise Decline
    if found < 0 or in_bytes or string.form == Form.ASCII:
        return found
    index = int_or(start, 0)
    index = max(index + string.length, 0) if index < 0 else index
    return index + count_code_points(string.bytes + first, found - first)


for _name in ("find", "rfind", "index", "rindex"):
    _constants = {"from_right": _name[0] == "r", "must_find": "index" in _name}
    _overload = "index.str" if _name == "index" else _name
    implements(f"aten::{_overload}", in_bytes=True, **_constants)(find)
    implements(f"py::str_{_name}", in_bytes=False, **_constants)(find)


@implements("py::contains")
@routine(inline=True, declines=True)
def contains(context: Context, string: String, part: String) -> bool:
    require_form(string, False)
    require_form(part, False)
    return search(context, string, part, 0, string.size, False) >= 0


@routine(declines=True)
def _occurrences(
    context: Context, string: String, part: String, start: int, end: int, most: int
) -> int:
    """Those that do not overlap. A negative `most` is no limit."""
    if not part.size:
        raise Decline
    count = 0
    while count != most:
        start = search(context, string, part, start, end, False)
        if start < 0:
            break
        start, count = start + part.size, count + 1
    return count


@implements("aten::count", in_bytes=True)
@implements("py::str_count", in_bytes=False)
@routine(declines=True)
def count_(
    context: Context, string: String, part: String, start: Cell, end: Cell, in_bytes: bool
) -> int:
    require_form(part, in_bytes)
    first, last = _window(context, string, start, end, in_bytes)
    # In an archive, an occurrence need only start before the end.
    last = min(last + part.size - 1, string.size) if in_bytes else last
    return _occurrences(context, string, part, first, last, -1)


@routine(inline=True)
def _has_affix(string: String, part: String, start: int, end: int, at_end: bool) -> bool:
    return part.size <= end - start and occurs_at(
        string, part, end - part.size if at_end else start
    )


@implements("aten::startswith", at_end=False, in_bytes=True)
@implements("aten::endswith", at_end=True, in_bytes=True)
@implements("py::str_startswith", at_end=False, in_bytes=False)
@implements("py::str_endswith", at_end=True, in_bytes=False)
@routine(declines=True)
def has_affix(
    context: Context,
    string: String,
    affix: Cell,
    start: Cell,
    end: Cell,
    at_end: bool,
    in_bytes: bool,
) -> bool:
    first, last = _window(context, string, start, end, in_bytes)
    if affix.tag != Tag.TUPLE or in_bytes:
        context.fuel -= as_string(affix, in_bytes).size >> 4
        return _has_affix(string, as_string(affix, in_bytes), first, last, at_end)
    choices = convert(Tuple, affix.word)
    for index in range(choices.length):
        choice = as_string(choices.items[index], False)
        work(context, 4 + (choice.size >> 4))
        if _has_affix(string, choice, first, last, at_end):
            return True
    return False


@implements("py::str_removeprefix", at_end=False)
@implements("py::str_removesuffix", at_end=True)
@routine(declines=True)
def remove_affix(context: Context, string: String, affix: String, at_end: bool) -> String:
    require_form(string, False)
    require_form(affix, False)
    if not _has_affix(string, affix, 0, string.size, at_end):
        return string
    start = 0 if at_end else affix.size
    return substring(context, string, start, start + string.size - affix.size)


@implements("aten::replace", in_bytes=True)
@implements("py::str_replace", in_bytes=False)
@routine(declines=True)
def replace(
    context: Context, string: String, old: String, new: String, most: int, in_bytes: bool
) -> String:
    require_form(string, in_bytes)
    require_form(old, in_bytes)
    require_form(new, in_bytes)
    count = _occurrences(context, string, old, 0, string.size, most)
    if not count:
        return string
    growth, overflows = multiply_with_overflow(count, new.size - old.size)
    if overflows:
        raise Decline
    made, start = make_string(context, grown(string.size, growth)), 0
    target = made.bytes
    for _ in range(count):
        found = search(context, string, old, start, string.size, False)
        target = copy_bytes(target, string.bytes + start, found - start)
        target, start = copy_bytes(target, new.bytes, new.size), found + old.size
    copy_bytes(target, string.bytes + start, string.size - start)
    classify(made)
    return made


@implements("aten::partition", from_right=False, in_bytes=True)
@implements("aten::rpartition", from_right=True, in_bytes=True)
@implements("py::str_partition", from_right=False, in_bytes=False)
@implements("py::str_rpartition", from_right=True, in_bytes=False)
@routine(declines=True)
def partition(
    context: Context, string: String, separator: String, from_right: bool, in_bytes: bool
) -> tuple[String, String, String]:
    require_form(string, in_bytes)
    if not length_of(separator, in_bytes):
        raise Decline
    start = search(context, string, separator, 0, string.size, from_right)
    end = start + separator.size
    if start < 0:
        start = end = 0 if from_right else string.size
    return (
        substring(context, string, 0, start),
        substring(context, string, start, end),
        substring(context, string, end, string.size),
    )
