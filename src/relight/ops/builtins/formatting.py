"""Turns values into text, and text into numbers, as C++ does it for PyTorch."""

from __future__ import annotations

import math
import re
import sys
from typing import Any

import numpy as np

from relight.errors import program_error, runtime_error
from relight.ops.registry.table import operator, register
from relight.tensor.dtypes import INT64
from relight.values.conformance import type_of
from relight.values.display import display
from relight.values.objects import from_bytes, to_bytes

_INT32_LOWEST = -(1 << 31)
_LAST_CHARACTER = 0x10FFFE

# What `strtol` and `strtod` read. Blanks may lead, but may not follow.
_INT_TEXT = r"\s*([-+]?)0*(\d{1,19})"
_FLOAT_TEXT = r"""\s*(?P<sign>[-+]?)(?:
    (?P<decimal>\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?
    | 0x(?P<hex>[\da-f]+(?:\.[\da-f]*)?|\.[\da-f]+)(?:p[-+]?\d+)?
    | inf(?:inity)? | (?P<nan>nan)(?:\(\w*\))?
)"""


def _rejoined(text: str) -> str:
    """Joins stray UTF-8 bytes that form a character, so that equal bytes are equal strings."""
    return from_bytes(to_bytes(text))


register("aten::str(t elem) -> str", display)
register(
    "aten::join(str self, str[] values) -> str", lambda glue, parts: _rejoined(glue.join(parts))
)
for _function in (bin, oct, hex):
    register(f"aten::{_function.__name__}(int i) -> str", _function)


@operator("aten::chr(int i) -> str")
def character(code: int) -> str:
    """Only the lowest byte is kept."""
    if not 0 <= code <= _LAST_CHARACTER:
        raise program_error(ValueError, f"chr() needs 0 to {_LAST_CHARACTER}, not {code}")
    return from_bytes(bytes([code % 256]))


@operator("aten::ord(str string) -> int")
def ordinal(text: str) -> int:
    data = to_bytes(text)
    if len(data) != 1:
        raise program_error(TypeError, f"ord() needs a string of 1 byte, not {len(data)}")
    return data[0]


@operator("aten::Int.str(str a) -> int")
def parse_int(text: str) -> int:
    found = re.fullmatch(_INT_TEXT, text, re.ASCII)
    if not found or (value := int(found[1] + found[2])) != INT64.wrap(value):
        raise program_error(ValueError, f"{text!r} is not a 64-bit int in base 10")
    return value


@operator("aten::Float.str(str a) -> float")
def parse_float(text: str) -> float:
    found = re.fullmatch(_FLOAT_TEXT, text, re.ASCII | re.IGNORECASE | re.VERBOSE)
    if not found:
        raise program_error(ValueError, f"{text!r} is not a float")
    if found["nan"]:
        return float(f"{found['sign']}nan")
    try:
        value = float.fromhex(text) if found["hex"] else float(text)
    except OverflowError:
        value = math.inf
    is_nonzero = (found["decimal"] or found["hex"] or "").strip("0.")
    if is_nonzero and not sys.float_info.min <= abs(value) < math.inf:
        raise program_error(ValueError, f"{text!r} is out of the range of normal floats")
    return value


@operator("aten::format(str self, ...) -> str")
def format_(template: str, *values: Any) -> str:
    """Fills each `{}`. Any other braces are text."""
    first, *rest = template.split("{}")
    if len(values) < len(rest):
        raise runtime_error(f"too few arguments for the format {template!r}")
    return _rejoined(first + "".join(display(value) + text for value, text in zip(values, rest)))


def _number_field(letter: str, value: int | float) -> str:
    if letter in "di":
        # A float goes through a 32-bit int, whose lowest value stands for all that do not fit.
        fits = isinstance(value, int) or abs(value) < -_INT32_LOWEST
        return str(int(value) if fits else _INT32_LOWEST)
    single = float(np.array(value).astype(np.float32))
    text = f"{single:.6{letter.lower()}}"
    if math.isnan(single) and math.copysign(1, value) < 0:
        text = f"-{text}"
    return text.upper() if letter == "E" else text


def _field(letter: str, value: Any) -> str:
    if letter == "s":
        return display(value)
    if letter == "c":
        if type(value) is int:
            return from_bytes(bytes([value % 256]))
        if isinstance(value, str) and len(to_bytes(value)) == 1:
            return value
        raise program_error(TypeError, f"%c needs an int or a string of 1 byte, not {value!r}")
    if type(value) not in (int, float):
        raise program_error(TypeError, f"%{letter} needs an int or a float, not `{type_of(value)}`")
    return _number_field(letter, value)


@operator("aten::percentFormat(str self, ...) -> str")
def percent_format(template: str, *values: Any) -> str:
    """The `%` operator, which has no flags, widths or precisions."""
    if len(values) == 1 and isinstance(values[0], tuple):
        values = values[0]
    pending = list(reversed(values))

    def filled(found: re.Match[str]) -> str:
        letter = found[1]
        if letter == "%":
            return letter
        if not letter or letter not in "cdeEfFis":
            raise program_error(ValueError, f"{found[0]!r} is not a format that TorchScript has")
        if not pending:
            raise program_error(TypeError, f"too few arguments for the format {template!r}")
        return _field(letter, pending.pop())

    result = re.sub("(?s)%(.?)", filled, template)
    if pending:
        raise program_error(TypeError, f"too many arguments for the format {template!r}")
    return _rejoined(result)
