"""Source text, places in it, and how a place is shown."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


def printable(text: str) -> str:
    """`text` with control characters escaped, so that an archive cannot drive the terminal."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


class Source:
    """A file of code. Generated code has an `origin`, which finds what a span was made from."""

    def __init__(
        self,
        name: str,
        text: str,
        first_line: int = 1,
        origin: Callable[[Span], Span | None] | None = None,
    ) -> None:
        self.name = name
        self.text = text
        self.first_line = first_line
        self.origin = origin

    def lines(self) -> list[bytes]:
        return self.text.encode(errors="replace").split(b"\n")

    def span_between(self, start: int, end: int) -> Span:
        """The span between two offsets into the UTF-8 text."""
        data = self.text.encode(errors="replace")

        def position(offset: int) -> tuple[int, int]:
            offset = max(0, min(offset, len(data)))
            return data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset) - 1

        return Span(self, *position(start), *position(end))


class Span(NamedTuple):
    """Lines count from 1 and columns in UTF-8 bytes from 0, as in Python's `ast`."""

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int

    @property
    def file_line(self) -> int:
        return self.line + self.source.first_line - 1

    @property
    def character(self) -> int:
        """The column as an editor counts it."""
        before = b"".join(self.source.lines()[self.line - 1 : self.line])[: self.column]
        return len(before.decode(errors="replace")) if before else self.column

    def offset(self) -> int:
        return sum(len(line) + 1 for line in self.source.lines()[: self.line - 1]) + self.column

    def original(self) -> Span | None:
        """The place in the author's own source, where this is generated code that knows it."""
        return self.source.origin(self) if self.source.origin else None

    def location(self) -> str:
        return f"{printable(self.source.name)}:{self.file_line}"

    def excerpt(self, mark: str = "^", note: str = "") -> str:
        """The span's first line, underlined. Empty where only the location is known."""
        lines = self.source.lines()
        line = lines[self.line - 1].rstrip() if self.line <= len(lines) else b""
        if not line:
            return ""
        end = self.end_column if self.end_line == self.line else len(line)

        def shown(part: bytes) -> str:
            return printable(part.decode(errors="replace")).expandtabs(4)

        indent = len(shown(line[: self.column]))
        underline = mark * max(1, len(shown(line[:end])) - indent)
        number = f"{self.file_line:>3}"
        marks = f"{' ' * len(number)} | {' ' * indent}{underline} {note}".rstrip()
        return f"{number} | {shown(line)}\n{marks}"


class Label(NamedTuple):
    span: Span
    text: str = ""
