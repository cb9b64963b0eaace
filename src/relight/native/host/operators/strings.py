"""Measuring, indexing, slicing, joining and comparing strings."""

from __future__ import annotations

from relight.native.host.operators.indices import (
    LARGEST_INT,
    int_or,
    position,
    saved_bound,
    slice_bounds,
)
from relight.native.host.operators.table import implements
from relight.native.routines.language import (
    Byte,
    Decline,
    Pointer,
    multiply_with_overflow,
    rarely,
    routine,
    stack,
)
from relight.native.runtime.context import CHARACTERS, Context
from relight.native.runtime.hashing import same_string
from relight.native.runtime.making import (
    append_item,
    cell_of,
    classify,
    list_item,
    new_list,
    new_string,
)
from relight.native.runtime.strings import (
    as_string,
    ascii_character,
    code_point_at,
    concatenated,
    copy_bytes,
    grown,
    length_of,
    make_string,
    offset_of,
    order_strings,
    require_form,
    size_from_lead,
    substring,
)
from relight.native.runtime.values import Cell, Form, List, String

_LAST_CODE_POINT = 0x10FFFF


@implements("aten::len.str", in_bytes=True)
@implements("py::len", in_bytes=False)
@routine(inline=True, declines=True)
def length(string: String, in_bytes: bool) -> int:
    return length_of(string, in_bytes)


@implements("aten::eq.str", "py::eq", wanted=True)
@implements("aten::ne.str", "py::ne", wanted=False)
@routine(inline=True)
def are_same(first: String, second: String, wanted: bool) -> bool:
    return same_string(first, second) == wanted


@routine(inline=True)
def holds(found: int, if_less: bool, if_equal: bool) -> bool:
    """Whether a comparison is true, given the order that was found."""
    return if_equal if found == 0 else (found < 0) == if_less


@routine(inline=True, declines=True)
def compare(first: String, second: String, if_less: bool, if_equal: bool, in_bytes: bool) -> bool:
    require_form(first, in_bytes)
    require_form(second, in_bytes)
    return holds(order_strings(first, second), if_less, if_equal)


# The constants that make a routine that calls `holds` each of the four comparisons.
ORDERS = {
    name: {"if_less": name[0] == "l", "if_equal": name[1] == "e"}
    for name in ("lt", "le", "gt", "ge")
}
for _name, _constants in ORDERS.items():
    implements(f"aten::{_name}.str", in_bytes=True, **_constants)(compare)
    implements(f"py::{_name}", in_bytes=False, **_constants)(compare)


@implements("aten::add.str", in_bytes=True)
@implements("py::concat", "py::concatenate", in_bytes=False)
@routine(inline=True, declines=True)
def add(context: Context, first: String, second: String, in_bytes: bool) -> String:
    require_form(first, in_bytes)
    require_form(second, in_bytes)
    return concatenated(context, first, second)


@implements("aten::__getitem__.str", "prim::StringIndex", in_bytes=True)
@implements("py::getitem", in_bytes=False)
@routine(inline=True, declines=True)
def character(context: Context, string: String, index: int, in_bytes: bool) -> String:
    offset = offset_of(context, string, position(index, length_of(string, in_bytes)), in_bytes)
    if string.bytes[offset] < CHARACTERS:
        return ascii_character(context, string.bytes[offset])
    size = 1 if in_bytes else size_from_lead(string.bytes[offset])
    return substring(context, string, offset, offset + size)


@routine(declines=True)
def _stepped(
    context: Context, string: String, start: int, end: int, step: int, in_bytes: bool
) -> String:
    count, size = max((end - start - (1 if step > 0 else -1)) // step + 1, 0), 0
    is_narrow = in_bytes or string.form == Form.ASCII
    for number in range(0 if is_narrow else count):
        offset = offset_of(context, string, start + number * step, False)
        size += size_from_lead(string.bytes[offset])
    made = make_string(context, count if is_narrow else size)
    target = made.bytes
    for number in range(count):
        source = string.bytes + offset_of(context, string, start + number * step, in_bytes)
        target = copy_bytes(target, source, 1 if is_narrow else size_from_lead(source[0]))
    classify(made)
    return made


@implements("aten::slice.str", in_bytes=True)
@implements("py::slice", in_bytes=False)
@routine(inline=True, declines=True)
def slice_(
    context: Context, string: String, start: Cell, end: Cell, step: Cell, in_bytes: bool
) -> String:
    count, stride = length_of(string, in_bytes), int_or(step, 1)
    if in_bytes:
        start, end = saved_bound(start), saved_bound(end)
    first, last = slice_bounds(start, end, stride, count)
    if stride < -LARGEST_INT:
        raise Decline
    if stride != 1:
        return _stepped(context, string, first, last, stride, in_bytes)
    offset = offset_of(context, string, first, in_bytes)
    return substring(
        context, string, offset, offset_of(context, string, max(first, last), in_bytes)
    )


@implements("aten::list", in_bytes=True)
@implements("py::list", in_bytes=False)
@routine(declines=True)
def characters(context: Context, item_tag: int, string: String, in_bytes: bool) -> List:
    made, offset = new_list(context, item_tag, length_of(string, in_bytes)), 0
    while offset < string.size:
        end = offset + (1 if in_bytes else size_from_lead(string.bytes[offset]))
        append_item(context, made, cell_of(substring(context, string, offset, end)))
        offset = end
    return made


@implements("aten::join", in_bytes=True)
@implements("py::str_join", in_bytes=False)
@routine(declines=True)
def join(context: Context, glue: String, parts: List, in_bytes: bool) -> String:
    require_form(glue, in_bytes)
    size, form = 0, glue.form
    for index in range(parts.length):
        part = as_string(list_item(parts, index), in_bytes)
        size, form = grown(size, part.size + (glue.size if index else 0)), form | part.form
    context.fuel -= 4 * parts.length
    made = make_string(context, size)
    target = made.bytes
    for index in range(parts.length):
        part = as_string(list_item(parts, index), in_bytes)
        if index and glue.size:
            target = copy_bytes(target, glue.bytes, glue.size)
        target = copy_bytes(target, part.bytes, part.size)
    if form != Form.ASCII:
        classify(made)
    return made


@implements("py::concatenate")
@routine(declines=True)
def concatenate(context: Context, rest: Pointer[Cell], rest_count: int) -> String:
    size = 0
    for index in range(rest_count):
        size = grown(size, as_string(rest[index], False).size)
    made = make_string(context, size)
    target = made.bytes
    for index in range(rest_count):
        part = as_string(rest[index], False)
        target = copy_bytes(target, part.bytes, part.size)
    classify(made)
    return made


@implements("py::repeat")
@routine(declines=True)
def repeat(context: Context, string: String, count: int) -> String:
    require_form(string, False)
    size, overflows = multiply_with_overflow(string.size, max(count, 0))
    if overflows:
        raise Decline
    made = make_string(context, size)
    for offset in range(0, size, max(string.size, 1)):
        copy_bytes(made.bytes + offset, string.bytes, string.size)
    classify(made)
    return made


@implements("aten::ord", in_bytes=True)
@implements("py::ord", in_bytes=False)
@routine(inline=True, declines=True)
def ordinal(string: String, in_bytes: bool) -> int:
    if rarely(length_of(string, in_bytes) != 1):
        raise Decline
    return string.bytes[0] if string.size == 1 else code_point_at(string.bytes)


@implements("aten::chr", in_bytes=True)
@implements("py::chr", in_bytes=False)
@routine(declines=True)
def from_ordinal(context: Context, code: int, in_bytes: bool) -> String:
    """An archive keeps only the lowest byte."""
    if not 0 <= code <= _LAST_CODE_POINT - in_bytes or (0xD800 <= code < 0xE000 and not in_bytes):
        raise Decline
    if code < CHARACTERS:
        return ascii_character(context, code)
    text = stack(Byte, 4)
    size = 1 if in_bytes else 2 if code < 0x800 else 3 if code < 0x10000 else 4
    for offset in range(size - 1, 0, -1):
        text[offset], code = 0x80 | code & 0x3F, code >> 6
    text[0] = code if size == 1 else 0xF00 >> size | code
    return new_string(context, text, size)
