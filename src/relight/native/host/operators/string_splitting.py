"""The methods that cut a string at separators or blanks."""

from __future__ import annotations

import numpy as np

from relight.native.host.operators.table import implements
from relight.native.routines.language import Decline, routine
from relight.native.runtime.c_library import memcmp
from relight.native.runtime.context import Context
from relight.native.runtime.making import append_item, cell_of, list_item, new_list, put_item
from relight.native.runtime.sites import work
from relight.native.runtime.strings import (
    as_string,
    code_point_at,
    is_continuation,
    require_form,
    search,
    size_from_lead,
    substring,
)
from relight.native.runtime.values import Cell, List, String, Tag

_BLANK, _LINE_END = 1, 2
# PyTorch matches the UTF-8 of three of its separators byte by byte.
_ARCHIVE_ENDS = b"\n\r\v\f\x1c\x1d\x1e\x85\xe2\x80\xa8\xa9"
_ARCHIVE_CLASSES = np.array(
    [(_BLANK | _LINE_END) * (byte in _ARCHIVE_ENDS) + (byte in b" \t") for byte in range(256)],
    np.uint8,
)
_LATIN_CLASSES = np.array(
    [chr(code).isspace() + _LINE_END * (chr(code).splitlines() == [""]) for code in range(256)],
    np.uint8,
)


@routine(inline=True)
def class_of_code_point(code: int) -> int:
    if code < 256:
        return int(_LATIN_CLASSES[code])
    if code in (0x2028, 0x2029):
        return _BLANK | _LINE_END
    return _BLANK if 0x2000 <= code <= 0x200A or code in (0x1680, 0x202F, 0x205F, 0x3000) else 0


@routine(inline=True)
def _unit_at(string: String, offset: int, in_bytes: bool) -> tuple[int, int]:
    """The class of the byte or the code point there, and the offset after it."""
    byte = string.bytes[offset]
    if in_bytes:
        return int(_ARCHIVE_CLASSES[byte]), offset + 1
    if byte < 0x80:
        return int(_LATIN_CLASSES[byte]), offset + 1
    return class_of_code_point(code_point_at(string.bytes + offset)), offset + size_from_lead(byte)


@routine(inline=True)
def _skip(string: String, offset: int, class_: int, while_in: bool, in_bytes: bool) -> int:
    """Passes the units that are in a class, or those that are not."""
    while offset < string.size:
        found, following = _unit_at(string, offset, in_bytes)
        if bool(found & class_) != while_in:
            break
        offset = following
    return offset


@routine(declines=True)
def _add_part(context: Context, parts: List, string: String, start: int, end: int) -> None:
    append_item(context, parts, cell_of(substring(context, string, start, end)))


@routine(declines=True)
def _split_at_blanks(
    context: Context, parts: List, string: String, most: int, in_bytes: bool
) -> None:
    work(context, string.size)
    start = _skip(string, 0, _BLANK, True, in_bytes)
    while start < string.size:
        end = string.size if parts.length == most else _skip(string, start, _BLANK, False, in_bytes)
        _add_part(context, parts, string, start, end)
        start = _skip(string, end, _BLANK, True, in_bytes)


@implements("aten::split.str", from_right=False, in_bytes=True)
@implements("aten::rsplit", from_right=True, in_bytes=True)
@implements("py::str_split", from_right=False, in_bytes=False)
@implements("py::str_rsplit", from_right=True, in_bytes=False)
@routine(declines=True)
def split(
    context: Context,
    item_tag: int,
    string: String,
    separator: Cell,
    most: int,
    from_right: bool,
    in_bytes: bool,
) -> List:
    require_form(string, in_bytes)
    parts, start, end = new_list(context, item_tag, 0), 0, string.size
    if separator.tag == Tag.NONE and not (from_right and (in_bytes or most >= 0)):
        # An archive ignores `most` here.
        _split_at_blanks(context, parts, string, -1 if in_bytes else most, in_bytes)
        return parts
    mark = as_string(separator, in_bytes)
    if not mark.size:
        raise Decline
    while parts.length != most:
        found = search(context, string, mark, start, end, from_right)
        if found < 0:
            break
        if from_right:
            _add_part(context, parts, string, found + mark.size, end)
            end = found
        else:
            _add_part(context, parts, string, start, found)
            start = found + mark.size
    _add_part(context, parts, string, start, end)
    for index in range(parts.length >> 1 if from_right else 0):
        item = list_item(parts, index)
        put_item(parts, index, list_item(parts, parts.length - 1 - index))
        put_item(parts, parts.length - 1 - index, item)
    return parts


@implements("aten::splitlines", in_bytes=True)
@implements("py::str_splitlines", in_bytes=False)
@routine(declines=True)
def split_lines(
    context: Context, item_tag: int, string: String, keeps_ends: bool, in_bytes: bool
) -> List:
    """In an archive a line's end is one byte, and is kept as an item of its own."""
    require_form(string, in_bytes)
    work(context, string.size)
    parts, start = new_list(context, item_tag, 0), 0
    while start < string.size:
        end = _skip(string, start, _LINE_END, False, in_bytes)
        following = _unit_at(string, end, in_bytes)[1] if end < string.size else end
        if not in_bytes and end + 2 <= string.size and not memcmp(string.bytes + end, b"\r\n", 2):
            following += 1
        _add_part(context, parts, string, start, following if keeps_ends and not in_bytes else end)
        if keeps_ends and in_bytes and end < following:
            _add_part(context, parts, string, end, following)
        start = following
    return parts


@routine(inline=True, declines=True)
def _is_stripped(
    context: Context, string: String, offset: int, chars: Cell, in_bytes: bool
) -> bool:
    if chars.tag == Tag.NONE and not in_bytes:
        return bool(_unit_at(string, offset, False)[0] & _BLANK)
    choices, lead = as_string(chars, in_bytes), string.bytes[offset]
    size = 1 if in_bytes else size_from_lead(lead)
    work(context, choices.size)
    for place in range(choices.size - size + 1):
        if choices.bytes[place] == lead:
            if size == 1 or not memcmp(choices.bytes + place, string.bytes + offset, size):
                return True
    return False


@routine(declines=True)
def strip(
    context: Context, string: String, chars: Cell, at_start: bool, at_end: bool, in_bytes: bool
) -> String:
    require_form(string, in_bytes)
    if in_bytes or chars.tag != Tag.NONE:
        as_string(chars, in_bytes)
    start, end = 0, string.size
    while at_start and start < end and _is_stripped(context, string, start, chars, in_bytes):
        start += 1 if in_bytes else size_from_lead(string.bytes[start])
    while at_end and start < end:
        last = end - 1
        while not in_bytes and is_continuation(string.bytes[last]):
            last -= 1
        if not _is_stripped(context, string, last, chars, in_bytes):
            break
        end = last
    context.fuel -= string.size - (end - start)
    return substring(context, string, start, end)


for _name in ("strip", "lstrip", "rstrip"):
    _ends = {"at_start": _name != "rstrip", "at_end": _name != "lstrip"}
    implements(f"aten::{_name}", in_bytes=True, **_ends)(strip)
    implements(f"py::str_{_name}", in_bytes=False, **_ends)(strip)
