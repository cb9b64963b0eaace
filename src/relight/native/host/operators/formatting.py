"""Turns numbers, lists of ints and strings into text, and text into numbers."""

from __future__ import annotations

from typing import NamedTuple

from relight.native.host.operators.strings import join
from relight.native.host.operators.table import implements
from relight.native.routines.language import (
    Byte,
    Decline,
    Float32,
    Pointer,
    bits_of,
    convert,
    float_from_bits,
    routine,
    stack,
)
from relight.native.runtime.c_library import memset
from relight.native.runtime.context import Context
from relight.native.runtime.hashing import is_whole
from relight.native.runtime.making import (
    append_item,
    cell_of,
    classify,
    list_item,
    new_list,
    new_string,
)
from relight.native.runtime.memory import MOST_BYTES
from relight.native.runtime.numerals import (
    MOST_DIGITS,
    is_digit,
    read_float,
    read_int,
    write_17_digits,
    write_digits,
    write_fixed,
    write_shortest,
)
from relight.native.runtime.sites import work
from relight.native.runtime.strings import (
    as_string,
    copy_bytes,
    grown,
    length_of,
    make_string,
    require_form,
    substring,
)
from relight.native.runtime.values import Cell, List, String, Tag, Tuple

_LEFT, _RIGHT, _CENTRE, _AFTER_SIGN = b"<>^="
_SPACE, _ZERO, _PLUS, _MINUS, _POINT = b" 0+-."
_OPEN, _CLOSE, _COLON, _PERCENT = b"{}:%"
_DECIMAL, _FIXED, _TEXT, _HEX, _OCTAL, _BINARY = b"dfsxob"


class _Spec(NamedTuple):
    """The parts of a format that have native code. What is not given is 0, or -1 for `places`."""

    fill: int
    align: int
    sign: int
    width: int
    places: int
    letter: int


@routine(declines=True)
def _padded(
    context: Context, string: String, at: int, before: int, after: int, fill: int
) -> String:
    """The first run of `fill` goes at the offset `at`."""
    if before + after <= 0:
        return string
    made = make_string(context, grown(string.size, min(before + after, MOST_BYTES)))
    memset(copy_bytes(made.bytes, string.bytes, at), fill, before)
    memset(copy_bytes(made.bytes + (at + before), string.bytes + at, string.size - at), fill, after)
    classify(made)
    return made


@routine(declines=True)
def justify(
    context: Context, string: String, width: int, fill: String, align: int, in_bytes: bool
) -> String:
    require_form(fill, in_bytes)
    if fill.size != 1:
        raise Decline
    room = max(width, length_of(string, in_bytes)) - length_of(string, in_bytes)
    before = 0 if align == _LEFT else room if align == _RIGHT else (room >> 1) + (room & width & 1)
    return _padded(context, string, 0, before, room - before, fill.bytes[0])


for _name, _align in (("ljust", _LEFT), ("rjust", _RIGHT), ("center", _CENTRE)):
    implements(f"aten::{_name}", align=_align, in_bytes=True)(justify)
    implements(f"py::str_{_name}", align=_align, in_bytes=False)(justify)


@routine(inline=True)
def _size_of_sign(string: String) -> int:
    return int(string.size > 0 and string.bytes[0] in (_PLUS, _MINUS))


@implements("aten::zfill", in_bytes=True)
@implements("py::str_zfill", in_bytes=False)
@routine(declines=True)
def fill_with_zeros(context: Context, string: String, width: int, in_bytes: bool) -> String:
    """An archive's zeros go before a sign too."""
    room = max(width, 0) - length_of(string, in_bytes)
    return _padded(context, string, 0 if in_bytes else _size_of_sign(string), room, 0, _ZERO)


@routine(declines=True)
def _number_text(context: Context, value: Cell, spec: _Spec, in_archive: bool) -> String:
    text, is_negative = stack(Byte, MOST_DIGITS), value.word < 0
    text[0] = _MINUS if is_negative else spec.sign
    start = int(text[0] != 0)
    real = float_from_bits(value.word) if value.tag == Tag.FLOAT else float(value.word)
    if spec.letter == _FIXED:
        size = write_fixed(text + start, real, 6 if spec.places < 0 else spec.places)
    elif spec.places >= 0 or (value.tag == Tag.FLOAT and spec.letter):
        raise Decline
    elif value.tag != Tag.FLOAT and spec.letter in (0, _DECIMAL, _HEX, _OCTAL, _BINARY):
        base = 16 if spec.letter == _HEX else 8 if spec.letter == _OCTAL else 10
        size = write_digits(text + start, value.word, 2 if spec.letter == _BINARY else base, 1)
    elif value.tag != Tag.FLOAT:
        raise Decline
    elif not in_archive:
        size = write_shortest(text + start, real)
    elif is_whole(real):
        start = int(real < 0)
        size = write_digits(text + start, int(real), 10, 1) + 1
        text[start + size - 1] = _POINT
    else:
        size = write_17_digits(text + start, real)
    return new_string(context, text, start + size)


@routine(declines=True)
def _text_of_ints(context: Context, numbers: List) -> String:
    """`str` of a list of ints. Beam searches use that as a key, since a list cannot be one."""
    digits, size = stack(Byte, MOST_DIGITS), max(2 * numbers.length, 2)
    work(context, 20 * numbers.length)
    for index in range(numbers.length):
        item = list_item(numbers, index)
        if item.tag != Tag.INT:
            raise Decline
        size = grown(size, write_digits(digits, item.word, 10, 1) + (item.word < 0))
    made, at = make_string(context, size), 1
    for index in range(numbers.length):
        number = list_item(numbers, index).word
        if index:
            made.bytes[at], made.bytes[at + 1], at = ord(","), _SPACE, at + 2
        if number < 0:
            made.bytes[at], at = _MINUS, at + 1
        at += write_digits(made.bytes + at, number, 10, 1)
    made.bytes[0], made.bytes[at] = ord("["), ord("]")
    return made


@implements("aten::str", in_archive=True)
@implements("py::str", in_archive=False)
@routine(declines=True)
def text_of(context: Context, value: Cell, in_archive: bool) -> String:
    match value.tag:
        case Tag.NONE:
            return new_string(context, b"None", 4)
        case Tag.BOOL:
            return (
                new_string(context, b"True", 4) if value.word else new_string(context, b"False", 5)
            )
        case Tag.INT | Tag.FLOAT:
            return _number_text(context, value, _Spec(0, 0, 0, 0, -1, 0), in_archive)
        case Tag.LIST:
            return _text_of_ints(context, convert(List, value.word))
    return as_string(value, in_archive)


@implements("py::repr")
@routine(declines=True)
def source_of(context: Context, value: Cell) -> String:
    """A string must need no escapes."""
    text = text_of(context, value, False)
    if value.tag != Tag.STRING:
        return text
    for offset in range(text.size):
        if not _SPACE <= text.bytes[offset] <= ord("~") or text.bytes[offset] in b"'\\":
            raise Decline
    return _padded(context, text, 0, 1, 1, ord("'"))


@routine(declines=True)
def _formatted(context: Context, value: Cell, spec: _Spec) -> String:
    align, at = spec.align, 0
    if value.tag in (Tag.INT, Tag.FLOAT):
        text = _number_text(context, value, spec, False)
        align = align if align else _AFTER_SIGN if spec.fill == _ZERO else _RIGHT
        at = _size_of_sign(text) if align == _AFTER_SIGN else 0
    elif spec.sign or spec.places >= 0 or spec.letter not in (0, _TEXT) or align == _AFTER_SIGN:
        raise Decline
    else:
        text = as_string(value, False)
    room = spec.width - text.length
    before = 0 if align in (0, _LEFT) else room >> 1 if align == _CENTRE else room
    return _padded(context, text, at, before, room - before, spec.fill)


@routine(inline=True)
def _byte_at(template: String, offset: int, end: int) -> int:
    return template.bytes[offset] if offset < end else -1


@routine(declines=True)
def _read_count(template: String, start: int, end: int) -> tuple[int, int]:
    """The number there, or -1; and the offset after it."""
    offset = start
    while is_digit(_byte_at(template, offset, end)):
        offset += 1
    if offset - start > 9:
        raise Decline
    return read_int(template.bytes + start, offset - start) if offset > start else -1, offset


@routine(declines=True)
def _read_spec(template: String, offset: int, end: int, fill: int, align: int) -> tuple[_Spec, int]:
    """What follows the alignment: `[+][0][width][.places][letter]`; and the offset after it."""
    sign = _PLUS if _byte_at(template, offset, end) == _PLUS else 0
    offset += sign != 0
    if fill < 0:
        fill = _ZERO if _byte_at(template, offset, end) == _ZERO else _SPACE
    width, offset = _read_count(template, offset, end)
    places = -1
    if _byte_at(template, offset, end) == _POINT:
        places, offset = _read_count(template, offset + 1, end)
        if places < 0:
            raise Decline
    letter = _byte_at(template, offset, end)
    if not letter:
        raise Decline
    return _Spec(fill, align, sign, max(width, 0), places, max(letter, 0)), min(offset + 1, end)


@routine(inline=True)
def _is_alignment(byte: int) -> bool:
    return byte in (_LEFT, _RIGHT, _CENTRE, _AFTER_SIGN)


@routine(declines=True)
def _format_by(context: Context, value: Cell, template: String, start: int, end: int) -> String:
    if start == end:
        return text_of(context, value, False)
    fill, align = -1, 0
    if _is_alignment(_byte_at(template, start + 1, end)):
        fill, align, start = template.bytes[start], template.bytes[start + 1], start + 2
    elif _is_alignment(template.bytes[start]):
        align, start = template.bytes[start], start + 1
    spec, start = _read_spec(template, start, end, fill, align)
    if start != end:
        raise Decline
    return _formatted(context, value, spec)


@implements("py::format_atom", "py::format")
@routine(declines=True)
def format_value(context: Context, value: Cell, spec: String) -> String:
    require_form(spec, False)
    return _format_by(context, value, spec, 0, spec.size)


@routine(declines=True)
def _add_piece(
    context: Context, pieces: List, template: String, start: int, end: int, field: String
) -> None:
    """Adds some of a template's own text, and the field that follows it."""
    if start < end:
        append_item(context, pieces, cell_of(substring(context, template, start, end)))
    append_item(context, pieces, cell_of(field))


@routine(declines=True)
def _finished(
    context: Context, pieces: List, template: String, start: int, in_bytes: bool
) -> String:
    require_form(template, in_bytes)
    append_item(context, pieces, cell_of(substring(context, template, start, template.size)))
    context.fuel -= template.size
    return join(context, make_string(context, 0), pieces, in_bytes)


@implements("aten::format")
@routine(declines=True)
def fill_braces(context: Context, template: String, rest: Pointer[Cell], rest_count: int) -> String:
    pieces, start, used = new_list(context, Tag.STRING, 2 * rest_count + 1), 0, 0
    for offset in range(template.size - 1):
        if template.bytes[offset] == _OPEN and template.bytes[offset + 1] == _CLOSE:
            if used == rest_count:
                raise Decline
            _add_piece(context, pieces, template, start, offset, text_of(context, rest[used], True))
            start, used = offset + 2, used + 1
    return _finished(context, pieces, template, start, True)


@implements("py::str_format")
@routine(declines=True)
def fill_fields(
    context: Context, template: String, values: Tuple, names: Tuple, named: Tuple
) -> String:
    """Fields that are `{}` or `{:spec}`."""
    pieces, start, used, offset = new_list(context, Tag.STRING, 0), 0, 0, 0
    while offset < template.size:
        if template.bytes[offset] == _CLOSE:
            raise Decline
        if template.bytes[offset] == _OPEN:
            end = offset + 1
            while _byte_at(template, end, template.size) not in (_OPEN, _CLOSE, -1):
                end += 1
            if _byte_at(template, end, template.size) != _CLOSE or used == values.length:
                raise Decline
            if template.bytes[offset + 1] not in (_COLON, _CLOSE):
                raise Decline
            field = _format_by(context, values.items[used], template, min(offset + 2, end), end)
            _add_piece(context, pieces, template, start, offset, field)
            start, used, offset = end + 1, used + 1, end
        offset += 1
    return _finished(context, pieces, template, start, False)


@routine(declines=True)
def _percent_field(context: Context, value: Cell, spec: _Spec, in_archive: bool) -> String:
    if in_archive and (spec.sign or spec.width or spec.places >= 0 or spec.fill != _SPACE):
        raise Decline
    if spec.letter == _TEXT:
        text = cell_of(text_of(context, value, in_archive))
        return (
            convert(String, text.word)
            if in_archive
            else _formatted(context, text, _Spec(_SPACE, _RIGHT, 0, spec.width, spec.places, 0))
        )
    if spec.letter == _FIXED and in_archive and value.tag == Tag.FLOAT:
        single = convert(Float32, float_from_bits(value.word))
        value = Cell(Tag.FLOAT, bits_of(single))
    elif spec.letter != _DECIMAL and (in_archive or spec.letter not in (_FIXED, _HEX, _OCTAL)):
        raise Decline
    return _formatted(context, value, spec)


@implements("aten::percentFormat", in_archive=True)
@implements("py::percent", in_archive=False)
@routine(declines=True)
def percent(
    context: Context, template: String, in_archive: bool, rest: Pointer[Cell], rest_count: int
) -> String:
    if rest_count == 1 and rest[0].tag == Tag.TUPLE:
        rest_count, rest = convert(Tuple, rest[0].word).length, convert(Tuple, rest[0].word).items
    pieces, start, used, offset = new_list(context, Tag.STRING, 0), 0, 0, 0
    while offset < template.size:
        if template.bytes[offset] != _PERCENT:
            offset += 1
            continue
        if _byte_at(template, offset + 1, template.size) == _PERCENT:
            field, end = substring(context, template, offset, offset + 1), offset + 2
        elif used == rest_count:
            raise Decline
        else:
            spec, end = _read_spec(template, offset + 1, template.size, -1, 0)
            field, used = _percent_field(context, rest[used], spec, in_archive), used + 1
        _add_piece(context, pieces, template, start, offset, field)
        start = offset = end
    if used != rest_count:
        raise Decline
    return _finished(context, pieces, template, start, in_archive)


@implements("aten::bin", letter=_BINARY)
@implements("aten::oct", letter=_OCTAL)
@implements("aten::hex", letter=_HEX)
@routine(declines=True)
def with_prefix(context: Context, number: int, letter: int) -> String:
    digits = _number_text(context, Cell(Tag.INT, number), _Spec(0, 0, 0, 0, -1, letter), False)
    made = _padded(context, digits, int(number < 0), 2, 0, _ZERO)
    made.bytes[1 + (number < 0)] = letter
    return made


@routine(inline=True)
def _is_blank(byte: int) -> bool:
    return byte == _SPACE or ord("\t") <= byte <= ord("\r")


@routine
def _numeral(string: String, in_archive: bool) -> tuple[Pointer[Byte], int]:
    """Blanks may lead, and in Python they may follow too. Many are left to Python."""
    start, end = 0, string.size
    while start < min(end, MOST_DIGITS) and _is_blank(string.bytes[start]):
        start += 1
    while not in_archive and start < end <= MOST_DIGITS and _is_blank(string.bytes[end - 1]):
        end -= 1
    return string.bytes + start, end - start


@implements("aten::Int.str", in_archive=True)
@implements("py::int", in_archive=False)
@routine(declines=True)
def parse_int(string: String, in_archive: bool) -> int:
    start, size = _numeral(string, in_archive)
    return read_int(start, size)


@implements("aten::Float.str", in_archive=True)
@implements("py::float", in_archive=False)
@routine(declines=True)
def parse_float(string: String, in_archive: bool) -> float:
    start, size = _numeral(string, in_archive)
    return read_float(start, size)
