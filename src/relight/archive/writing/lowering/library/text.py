"""Numbers and strings as Python prints and reads them."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.primitives import aten
from relight.archive.writing.lowering.library.strings import BLANKS, characters

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
# `strip` would take four more of ASCII's control characters.
_AROUND_NUMBERS = "".join(each for each in BLANKS if not "\x1c" <= each <= "\x1f")
_ESCAPED, _ESCAPES = "\\\n\r\t", "\\nrt"


def device_text(device: Any) -> str:
    index = device.index
    return f"device(type='{device.type}'" + (")" if index is None else f", index={index})")


def quoted(text: str) -> str:
    quote = '"' if "'" in text and '"' not in text else "'"
    result = quote
    for letter in characters(text):
        code = ord(letter)
        if letter == quote:
            result += "\\" + letter
        elif letter in _ESCAPED:
            result += "\\" + _ESCAPES[_ESCAPED.find(letter)]
        elif letter.isprintable():
            result += letter
        else:
            start, width = (
                ("\\x", 2) if code < 0x100 else ("\\u", 4) if code < 0x10000 else ("\\U", 8)
            )
            result += start + in_base(code, 16).zfill(width)
    return result + quote


def in_base(number: int, base: int) -> str:
    text, rest = "", abs(number)
    while rest or not text:
        text, rest = aten("__getitem__", _DIGITS, rest % base) + text, rest // base
    return "-" + text if number < 0 else text


def grouped(text: str, separator: str) -> str:
    """Puts `separator` between the thousands."""
    whole, point, fraction = text.partition("." if "." in text else "e")
    for place in range(len(whole) - 3, 1 if whole.startswith("-") else 0, -3):
        whole = whole[:place] + separator + whole[place:]
    return whole + point + fraction


def signed(text: str, plus: str) -> str:
    return text if text.startswith("-") else plus + text


def line_of(text: str, end: str | None) -> Any:
    """What to give TorchScript's `print`, which adds a line end of its own."""
    whole = text + ("\n" if end is None else end)
    if not whole.endswith("\n"):
        raise NotImplementedError("saved code cannot print without ending the line")
    return aten("slice", whole, 0, -1, 1)


def _plain_number(text: str) -> str:
    """Without its blanks, and with ASCII for the digits of other scripts, which come in tens."""
    text, result = text.strip(_AROUND_NUMBERS), ""
    if text.isascii():
        return text
    for letter in characters(text):
        count = 0
        while chr(ord(letter) - count).isdecimal():
            count += 1
        result += str((count - 1) % 10) if count else letter
    return result


def parse_int(text: str, base: int) -> int:
    digits = _plain_number(text)
    sign = -1 if digits.startswith("-") else 1
    digits = aten("lower", digits[1:] if digits.startswith(("-", "+")) else digits)
    if base == 0:
        start = digits[:2]
        base = 16 if start == "0x" else 8 if start == "0o" else 2 if start == "0b" else 10
        if base == 10 and digits.startswith("0") and digits.strip("0_"):
            raise ValueError(f"invalid literal for int() with base 0: {text!r}")
    prefix = "0x" if base == 16 else "0o" if base == 8 else "0b" if base == 2 else ""
    if prefix and digits.startswith(prefix):
        digits = digits[2:].removeprefix("_")
    result = 0
    for group in digits.split("_"):
        for letter in characters(group or "?"):
            digit = _DIGITS.find(letter)
            if not 0 <= digit < base <= len(_DIGITS) or base < 2:
                raise ValueError(f"invalid literal for int() with base {base}: {text!r}")
            result = result * base + sign * digit
    return result


def parse_float(text: str) -> Any:
    groups = _plain_number(text).split("_")
    is_valid = not any(letter in text for letter in ("x", "X", "("))
    for index in range(1, len(groups)):
        is_valid &= aten("isdigit", groups[index - 1][-1:]) and aten("isdigit", groups[index][:1])
    if not is_valid:
        raise ValueError(f"could not convert string to float: {text!r}")
    return aten("Float", "".join(groups))
