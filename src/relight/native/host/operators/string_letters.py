"""The case and the classes of a string's characters.

To an archive only ASCII has letters and digits. Python needs Unicode's tables for the rest, so a
routine declines when it comes to a character of those that it needs.
"""

from __future__ import annotations

import enum

import numpy as np

from relight.native.host.operators.table import implements, routines_for
from relight.native.routines.language import Decline, routine
from relight.native.runtime.context import Context
from relight.native.runtime.strings import make_string, require_form
from relight.native.runtime.values import Form, String

_LOWER, _UPPER, _DIGIT, _SPACE, _ARCHIVE_SPACE, _PRINTABLE = (1 << bit for bit in range(6))
_LETTER = _LOWER | _UPPER
_TESTS = {
    _LOWER: str.islower,
    _UPPER: str.isupper,
    _DIGIT: str.isdigit,
    _SPACE: str.isspace,
    _ARCHIVE_SPACE: lambda letter: letter.encode().isspace(),
    _PRINTABLE: str.isprintable,
}
_CLASSES = np.array(
    [sum(bit for bit, test in _TESTS.items() if test(chr(code))) for code in range(128)]
    + [0] * 128,
    np.uint8,
)
_CASE_BIT = ord("a") - ord("A")


class _Case(enum.IntEnum):
    LOWER = 0
    UPPER = 1
    SWAPCASE = 2
    CAPITALIZE = 3
    TITLE = 4


@routine(inline=True, declines=True)
def _require_known(string: String, in_bytes: bool) -> None:
    if string.form > (Form.ESCAPED if in_bytes else Form.ASCII):
        raise Decline


@routine(declines=True)
def change_case(context: Context, string: String, case: int, in_bytes: bool) -> String:
    _require_known(string, in_bytes)
    made, size = make_string(context, string.size), string.size
    made.form, made.length, made.stray = string.form, string.length, string.stray
    source, target = string.bytes, made.bytes
    if case <= _Case.UPPER:
        first = ord("A") if case == _Case.LOWER else ord("a")
        for offset in range(size):
            byte = source[offset]
            target[offset] = byte ^ (_CASE_BIT if (byte - first) & 0xFF < 26 else 0)
        return made
    for offset in range(size):
        starts = not offset or (case == _Case.TITLE and not _CLASSES[source[offset - 1]] & _LETTER)
        flipped = _LETTER if case == _Case.SWAPCASE else _LOWER if starts else _UPPER
        target[offset] = source[offset] ^ (_CASE_BIT if _CLASSES[source[offset]] & flipped else 0)
    return made


for _case in _Case:
    implements(f"aten::{_case.name.lower()}", case=_case, in_bytes=True)(change_case)
    implements(f"py::str_{_case.name.lower()}", case=_case, in_bytes=False)(change_case)
implements("py::str_casefold", case=_Case.LOWER, in_bytes=False)(change_case)


@routine(declines=True)
def are_all(context: Context, string: String, classes: int, in_bytes: bool) -> bool:
    require_form(string, in_bytes)
    for offset in range(string.size):
        if not _CLASSES[string.bytes[offset]] & classes:
            if string.bytes[offset] >= 0x80 and not in_bytes:
                raise Decline
            return False
        context.fuel -= 1
    return string.size > 0 or classes == _PRINTABLE


for _name, _classes in {
    **dict.fromkeys(("isdecimal", "isdigit", "isnumeric"), _DIGIT),
    "isalnum": _LETTER | _DIGIT,
    "isalpha": _LETTER,
    "isprintable": _PRINTABLE,
    "isspace": _SPACE,
}.items():
    _ours = _ARCHIVE_SPACE if _classes == _SPACE else _classes
    implements(f"aten::{_name}", classes=_ours, in_bytes=True)(are_all)
    implements(f"py::str_{_name}", classes=_classes, in_bytes=False)(are_all)


@routine(declines=True)
def has_case(context: Context, string: String, case: int, in_bytes: bool) -> bool:
    """Whether it has a letter, and each is in the case that it should be."""
    _require_known(string, in_bytes)
    context.fuel -= string.size
    has_letter, previous = False, 0
    for offset in range(string.size):
        letter = _CLASSES[string.bytes[offset]] & _LETTER
        is_capital = case == _Case.UPPER or (case == _Case.TITLE and not previous)
        if letter == (_LOWER if is_capital else _UPPER):
            return False
        has_letter, previous = has_letter or letter != 0, letter
    return has_letter


for _case in (_Case.LOWER, _Case.UPPER, _Case.TITLE):
    implements(f"aten::is{_case.name.lower()}", case=_case, in_bytes=True)(has_case)
    implements(f"py::str_is{_case.name.lower()}", case=_case, in_bytes=False)(has_case)


@implements("aten::isidentifier", in_bytes=True)
@implements("py::str_isidentifier", in_bytes=False)
@routine(declines=True)
def is_identifier(context: Context, string: String, in_bytes: bool) -> bool:
    """An archive's has no underscore."""
    _require_known(string, in_bytes)
    context.fuel -= string.size
    for offset in range(string.size):
        byte = string.bytes[offset]
        if not _CLASSES[byte] & (_LETTER | _DIGIT if offset else _LETTER):
            if in_bytes or byte != ord("_"):
                return False
    return string.size > 0


@implements("py::str_isascii")
@routine(inline=True)
def is_ascii(string: String) -> bool:
    return string.form == Form.ASCII


def is_only_for_ascii(name: str) -> bool:
    """Whether this operator's routine declines the characters that need Unicode's tables."""
    is_ours = any(each.source.__module__ == __name__ for each in routines_for(name))
    return is_ours and name.startswith("py::") and name != "py::str_isascii"
