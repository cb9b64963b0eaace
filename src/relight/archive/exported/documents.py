"""Reads JSON within the allowance, and takes values of known types from it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any, TypeVar

from relight.archive import bounds
from relight.archive.allowance import take
from relight.archive.container import Container
from relight.errors import ArchiveError, Error, raise_if_from_handler

T = TypeVar("T")

# What the parser makes for a container, and for any other value with its place in one.
_CONTAINER_BYTES, _VALUE_BYTES = 130, 70
_INTS = range(-1 << 63, 1 << 63)


def read_json(container: Container, record: str) -> Any:
    bounds.check(container.size(record), bounds.JSON_BYTES, f"the size of {record} in bytes")
    return parse_json(container.read(record).decode())


def parse_json(text: str) -> Any:
    containers, values = (sum(map(text.count, marks)) for marks in ("[{", ",:"))
    # One wide character makes every other of its string take four bytes.
    width = 1 if text.isascii() and "\\u" not in text else 4
    take(
        _CONTAINER_BYTES * containers + _VALUE_BYTES * values + width * len(text), width * len(text)
    )
    return json.loads(text)


@contextlib.contextmanager
def decoding(record: str) -> Iterator[None]:
    """Reports a missing key, or a value of the wrong type, as damage to `record`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as fault:
        raise_if_from_handler(fault)
        if isinstance(fault, Error):
            raise
        cause = f"it lacks {fault}" if isinstance(fault, KeyError) else str(fault)
        raise ArchiveError(f"it is damaged: {record} is malformed ({cause[:200]})") from None


def exactly(kind: type[T], value: Any) -> T:
    if type(value) is not kind:
        raise TypeError(f"{type(value).__name__} stands where {kind.__name__} belongs")
    if kind is int and value not in _INTS:
        raise ValueError("an int has more than 64 bits")
    if kind is str:
        str(value).encode()  # JSON can spell half a surrogate pair, which no other text has.
    return value


def tagged(value: Any) -> tuple[str, Any]:
    """The tag and the contents of a union, which is an object of one entry."""
    ((tag, contents),) = exactly(dict, value).items()
    return tag, contents
