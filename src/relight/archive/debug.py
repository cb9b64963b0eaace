"""Finds the author's own source for a place in an archive's generated code."""

from __future__ import annotations

import bisect
import contextvars
import functools
import re
from typing import Any

from relight.archive import bounds
from relight.archive.allowance import allowing
from relight.archive.objects import read_plain
from relight.errors import Error, LimitError, Source, Span, raise_if_from_handler

# A traced model keeps a Python stack instead of source: "path(line): function", innermost first.
_TRACED_FRAME = re.compile(r"^(.+)\((\d{1,9})\): \S+$", re.MULTILINE)


class Reading:
    """The debug records of one archive share an allowance."""

    def __init__(self) -> None:
        self._room = bounds.DEBUG_BYTES

    def contents(self, data: bytes) -> Any:
        """None if it is damaged or too large. A call's own limits may be what stopped it."""
        return contextvars.Context().run(self._contents, data)

    def _contents(self, data: bytes) -> Any:
        with allowing(bounds.DEBUG_SECONDS, self._room) as allowance:
            try:
                return read_plain(data, "a debug record")
            except LimitError:
                self._room = 0
            except Error:
                pass
            finally:
                self._room = min(self._room, allowance.room())
        return None


class DebugRecords:
    """One `.debug_pkl`. It is read when an error is shown, and ignored if it is damaged."""

    def __init__(self, data: bytes, reading: Reading) -> None:
        self._data = data
        self._reading = reading

    @functools.cached_property
    def _contents(self) -> tuple[Any, Any]:
        """A table of strings, if this is the newer format, and the records."""
        contents = self._reading.contents(self._data) or [()]
        return tuple(contents[1:]) if isinstance(contents[0], str) else (None, contents)

    def original(self, span: Span) -> Span | None:
        try:
            strings, records = self._contents
            after = bisect.bisect_right(records, span.offset(), key=lambda record: record[0])
            (text, name, first_line), start, end = records[max(after - 1, 0)][1]
            if strings is not None:
                pieces = [strings[index] for index in text]
                bounds.check(sum(map(len, pieces)), bounds.CODE_BYTES, "the size of a source")
                text, name = "".join(pieces), strings[name]
            if not isinstance(name, str | None):
                return None
            if traced := _TRACED_FRAME.match(text):
                return Span(Source(traced[1], "", int(traced[2])), 1, 0, 1, 0)
            if not text:
                return None
            return Source(str(name or "<string>"), text, int(first_line or 1)).span_between(
                start, end
            )
        except (Error, OverflowError, LookupError, TypeError, ValueError) as error:
            raise_if_from_handler(error)
            return None
