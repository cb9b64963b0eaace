"""Finds the author's own source for a place in an archive's generated code."""

from __future__ import annotations

import bisect
import functools
import re
from typing import Any

from relight.archive import bounds
from relight.archive.objects import read_plain
from relight.errors import Error, Source, Span

# A traced model keeps a Python stack instead of source: "path(line): function", innermost first.
_TRACED_FRAME = re.compile(r"^(.+)\((\d{1,9})\): \S+$", re.MULTILINE)


class DebugRecords:
    """One `.debug_pkl`. It is read when an error is shown, and ignored if it is damaged."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    @functools.cached_property
    def _contents(self) -> tuple[Any, Any]:
        """A table of strings, if this is the newer format, and the records."""
        bounds.check(len(self._data), bounds.PICKLE_BYTES, "the size of a debug record")
        contents = read_plain(self._data, "a debug record")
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
            if traced := _TRACED_FRAME.match(text):
                return Span(Source(traced[1], "", int(traced[2])), 1, 0, 1, 0)
            if not text:
                return None
            return Source(str(name or "<string>"), text, int(first_line or 1)).span_between(
                start, end
            )
        except (Error, OverflowError, LookupError, TypeError, ValueError):
            return None
