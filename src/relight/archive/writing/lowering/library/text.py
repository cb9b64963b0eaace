"""Numbers and strings as Python prints and reads them."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.numbers import rounded_product
from relight.archive.writing.lowering.library.primitives import aten
from relight.archive.writing.lowering.library.strings import characters

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_ESCAPED, _ESCAPES = "\\\n\r\t", "\\nrt"
_MOST_DIGITS = 17


def quoted(text: str) -> str:
    quote = '"' if "'" in text and '"' not in text else "'"
    result = quote
    for letter in characters(text):
        code = ord(letter)
        if letter == quote:
            result += "\\" + letter
        elif letter in _ESCAPED:
            result += "\\" + _ESCAPES[_ESCAPED.find(letter)]
        elif code < 0x20 or 0x7F <= code <= 0xA0 or code == 0xAD:
            result += "\\x" + in_base(code, 16).zfill(2)
        elif letter != " " and letter.isspace():
            result += "\\u" + in_base(code, 16).zfill(4)
        else:
            result += letter
    return result + quote


def in_base(number: int, base: int) -> str:
    text, rest = "", abs(number)
    while rest or not text:
        text, rest = aten("__getitem__", _DIGITS, rest % base) + text, rest // base
    return "-" + text if number < 0 else text


def grouped(text: str, separator: str) -> str:
    """Puts `separator` between the thousands."""
    whole, point, fraction = text.partition(".")
    for place in range(len(whole) - 3, 1 if whole.startswith("-") else 0, -3):
        whole = whole[:place] + separator + whole[place:]
    return whole + point + fraction


def signed(text: str, plus: str) -> str:
    return text if text.startswith("-") else plus + text


def _sign(x: float) -> str:
    return "-" if aten("copysign", 1.0, x) < 0 else ""


def _special(x: float) -> str:
    return "nan" if x != x else _sign(x) + "inf"


def fixed(x: float, digits: int) -> Any:
    if not aten("isfinite", x):
        return _special(x)
    if abs(x) >= 1e18:
        return shortest(x)
    known, whole = min(digits, _MOST_DIGITS), int(abs(x))
    unit = int(10**known)
    fraction = int(rounded_product(abs(x) - whole, float(unit))) if known else round(abs(x)) - whole
    text = _sign(x) + str(whole + fraction // unit)
    return text + "." + str(fraction % unit).zfill(known).ljust(digits, "0") if digits else text


def _leading(x: float, count: int) -> tuple[str, int]:
    """The first `count` digits of a positive number, and the power of ten of the first."""
    exponent = aten("floor", aten("log10", x))
    shift = count - 1 - exponent
    half = shift // 2
    digits = str(round(x * 10.0**half * 10.0 ** (shift - half)))
    return digits[:count], exponent + len(digits) - count


def _exponent(exponent: int) -> str:
    return "e" + signed(str(exponent), "+").zfill(3)


def scientific(x: float, count: int) -> str:
    if not aten("isfinite", x):
        return _special(x)
    digits, exponent = _leading(abs(x), min(count + 1, _MOST_DIGITS)) if x else ("0", 0)
    fraction = "." + digits[1:].ljust(count, "0") if count else ""
    return _sign(x) + digits[0] + fraction + _exponent(exponent)


def shortest(x: float) -> str:
    """As few digits as read back as `x`."""
    if not aten("isfinite", x):
        return _special(x)
    digits, exponent = "0", 0
    for count in range(1, _MOST_DIGITS + 1 if x else 0):
        digits, exponent = _leading(abs(x), count)
        if abs(exponent) < 300 and aten("Float", f"0.{digits}e{exponent + 1}") == abs(x):
            break
    if not -4 <= exponent < 16:
        return _sign(x) + (digits[0] + "." + digits[1:]).rstrip(".") + _exponent(exponent)
    digits = "0" * -exponent + digits.ljust(exponent + 2, "0")
    point = max(exponent, 0) + 1
    return _sign(x) + digits[:point] + "." + digits[point:]


def parse_int(text: str, base: int) -> int:
    digits = text.strip()
    sign = -1 if digits.startswith("-") else 1
    digits = aten("lower", digits[1:] if digits.startswith(("-", "+")) else digits)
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
    groups = text.strip().split("_")
    is_valid = not any(letter in text for letter in ("x", "X", "("))
    for index in range(1, len(groups)):
        is_valid &= aten("isdigit", groups[index - 1][-1:]) and aten("isdigit", groups[index][:1])
    if not is_valid:
        raise ValueError(f"could not convert string to float: {text!r}")
    return aten("Float", "".join(groups))
