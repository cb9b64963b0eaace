"""Lines of saved code, with the places in the author's source that they came from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from relight.errors import Source, Span

_NOWHERE = (("", None, 0), 0, 0)


class Listing:
    def __init__(self) -> None:
        self._lines: list[tuple[str, Span | None]] = []
        self._depth = 0

    def add(self, text: str, span: Span | None = None) -> None:
        self._lines.append((f"{'  ' * self._depth}{text}\n", span))

    def extend(self, other: Listing) -> None:
        self._lines += [("  " * self._depth + text, span) for text, span in other._lines]

    @contextmanager
    def under(self, heading: str, span: Span | None = None) -> Iterator[None]:
        self.add(heading, span)
        count = len(self._lines)
        self._depth += 1
        yield
        if len(self._lines) == count:
            self.add("pass", span)
        self._depth -= 1

    def text(self) -> str:
        return "".join(text for text, _ in self._lines)

    def debug_records(self) -> tuple[Any, ...]:
        """For each line: its offset, (the source, the start and end in that), and a number."""
        records: list[tuple[Any, ...]] = []
        places: dict[Span | None, Any] = {None: _NOWHERE}
        lines: dict[Source, list[bytes]] = {}
        offset = 0
        for text, span in self._lines:
            if span and span not in places:
                places[span] = _place(span.original() or span, lines)
            records.append((offset, places[span], len(records)))
            offset += len(text)
        return tuple(records)


def _place(span: Span, lines: dict[Source, list[bytes]]) -> tuple[Any, int, int]:
    """Only the one line is kept, so that an archive gives away no more of a file than it uses."""
    source = span.source
    if source not in lines:
        lines[source] = source.lines()
    line = b"".join(lines[source][span.line - 1 : span.line])
    if not line:
        # The form in which a traced model keeps a place without its text.
        return (f"{source.name}({span.file_line}): forward\n", None, 0), 0, 0
    end = span.end_column if span.end_line == span.line else len(line)
    return (f"{line.decode(errors='replace')}\n", source.name, span.file_line), span.column, end
