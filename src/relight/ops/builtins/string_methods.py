"""The methods of strings. They work on bytes, and only ASCII has letters, digits and case."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from relight.errors import program_error
from relight.ops.builtins.strings import on_bytes
from relight.ops.registry.table import register
from relight.values.objects import from_bytes

# PyTorch lists U+0085, U+2028 and U+2029 among its separators, and then matches byte by byte.
_LINE_ENDS = rb"\n\r\v\f\x1c\x1d\x1e\x85\xe2\x80\xa8\xa9"


def _method(name: str, rest: str, function: Callable[..., Any]) -> None:
    register(f"aten::{name}(str self{rest}", on_bytes(function))


for _name in ("lower", "upper", "swapcase", "capitalize", "title"):
    _method(_name, ") -> str", getattr(bytes, _name))
for _name, _test in {
    "isalnum": bytes.isalnum,
    "isalpha": bytes.isalpha,
    "isdecimal": bytes.isdigit,
    "isdigit": bytes.isdigit,
    "isnumeric": bytes.isdigit,
    "islower": bytes.islower,
    "isupper": bytes.isupper,
    "isspace": bytes.isspace,
    "istitle": bytes.istitle,
    "isprintable": lambda data: data.isascii() and data.decode().isprintable(),
    # Unlike Python's, PyTorch's `isidentifier` rejects an underscore.
    "isidentifier": lambda data: data.isalnum() and not data[:1].isdigit(),
}.items():
    _method(_name, ") -> bool", _test)


def _bounds(data: bytes, start: int, end: int) -> tuple[int, int]:
    """A negative `end` is inclusive, which lets -1 be the default."""
    size = len(data)
    return max(0, size + start) if start < 0 else start, max(0, size + end + 1) if end < 0 else end


def _from(data: bytes, start: int) -> bytes:
    if start > len(data):
        raise program_error(IndexError, f"start {start} is past a string of {len(data)} bytes")
    return data[start:]


def _find(
    search: Callable[[bytes, bytes], int], data: bytes, part: bytes, start: int, end: int
) -> int:
    start, end = _bounds(data, start, end)
    found = search(_from(data, start)[: end - start] if end > start else b"", part)
    return found if found < 0 else start + found


def _index(search: Callable[[bytes, bytes], int], data: bytes, part: bytes, *bounds: int) -> int:
    found = _find(search, data, part, *bounds)
    if found < 0:
        raise program_error(ValueError, f"the substring {from_bytes(part)!r} is not found")
    return found


def _count(data: bytes, part: bytes, start: int, end: int) -> int:
    """An occurrence counts if it starts before `end`, wherever it stops."""
    start, end = _bounds(data, start, end)
    if not part:
        return data.count(part, start, end)
    return data.count(part, start, min(end, len(data)) + len(part) - 1)


def _has_affix(
    test: Callable[[bytes, bytes], bool], data: bytes, part: bytes, start: int, end: int
) -> bool:
    """An `end` before `start` is no bound at all."""
    start, end = _bounds(data, start, end)
    return test(_from(data, start)[: end - start if end >= start else None], part)


_SEARCH = ", str substr, int start=0, int end=-1)"
_method("find", f"{_SEARCH} -> int", functools.partial(_find, bytes.find))
_method("rfind", f"{_SEARCH} -> int", functools.partial(_find, bytes.rfind))
_method("index.str", f"{_SEARCH} -> int", functools.partial(_index, bytes.find))
_method("rindex", f"{_SEARCH} -> int", functools.partial(_index, bytes.rfind))
_method("count", f"{_SEARCH} -> int", _count)
_method("startswith", f"{_SEARCH} -> bool", functools.partial(_has_affix, bytes.startswith))
_method("endswith", f"{_SEARCH} -> bool", functools.partial(_has_affix, bytes.endswith))


def _padded(pad: Callable[..., bytes], data: bytes, width: int, fill: bytes) -> bytes:
    if len(fill) != 1:
        raise program_error(TypeError, f"a fill character must be 1 byte long, not {len(fill)}")
    return pad(data, width, fill)


def _expand_tabs(data: bytes, tab_size: int) -> bytes:
    """A new line does not go back to column 0."""
    first, *rest = data.split(b"\t")
    result = bytearray(first)
    for part in rest:
        result += b" " * (tab_size - len(result) % tab_size if tab_size > 0 else 0) + part
    return bytes(result)


for _name in ("center", "ljust", "rjust"):
    _method(
        _name,
        ', int width, str fillchar=" ") -> str',
        functools.partial(_padded, getattr(bytes, _name)),
    )
# The zeros go before a sign too.
_method("zfill", ", int width) -> str", lambda data, width: data.rjust(width, b"0"))
_method("expandtabs", ", int tabsize=8) -> str", _expand_tabs)
# A carriage return is not stripped by default.
for _name in ("strip", "lstrip", "rstrip"):
    _method(_name, r', str chars=" \n\t\f\u000b") -> str', getattr(bytes, _name))


def _replace(data: bytes, old: bytes, new: bytes, most: int) -> bytes:
    """As in PyTorch, an empty `old` matches `most` times, all at the start of the string."""
    return new * most + data if not old and most >= 0 else data.replace(old, new, most)


def _require_separator(separator: bytes) -> bytes:
    if not separator:
        raise program_error(ValueError, "a string cannot be split at an empty separator")
    return separator


def _split(data: bytes, separator: bytes | None, most: int) -> list[bytes]:
    """Without a separator, `most` is ignored."""
    if separator is None:
        return re.findall(rb"[^ \t%b]+" % _LINE_ENDS, data)
    return data.split(_require_separator(separator), most)


def _split_from_right(data: bytes, separator: bytes, most: int) -> list[bytes]:
    if not separator and most >= 0:
        return [data] + [b""] * most
    return data.rsplit(_require_separator(separator), most)


def _split_lines(data: bytes, keeps_ends: bool) -> list[bytes]:
    """A line's end is one byte, and is kept as an item of its own."""
    *parts, last = re.split(rb"([%b])" % _LINE_ENDS, data)
    return parts[:: 1 if keeps_ends else 2] + ([last] if last else [])


_method("replace", ", str old, str new, int max=-1) -> str", _replace)
_method("split.str", ", str? separator=None, int max=-1) -> str[]", _split)
_method("rsplit", ', str separator=" ", int max=-1) -> str[]', _split_from_right)
_method("splitlines", ", bool keepends=False) -> str[]", _split_lines)
_method(
    "partition",
    ", str separator) -> (str, str, str)",
    lambda data, separator: data.partition(separator) if separator else (b"", b"", data),
)
_method(
    "rpartition",
    ", str separator) -> (str, str, str)",
    lambda data, separator: data.rpartition(separator) if separator else (data, b"", b""),
)
