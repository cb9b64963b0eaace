"""Writes to the terminal. Whatever an archive or a file says stays text."""

from __future__ import annotations

import contextlib
import io
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from relight.cli.command import Line
from relight.errors import printable


def write_lines(lines: Iterable[Line], stream: TextIO) -> None:
    for line in lines:
        stream.write(f"{printable(line) if isinstance(line, str) else _styled(line, stream)}\n")


def _styled(line: list[Any], stream: TextIO) -> str:
    """`rich` knows when colour is wanted."""
    from rich.console import Console
    from rich.segment import Segment, Segments

    console = Console(file=stream, soft_wrap=True)
    pieces = (piece if isinstance(piece, tuple) else (piece, "none") for piece in line)
    with console.capture() as captured:
        console.print(Segments(Segment(printable(t), console.get_style(s)) for t, s in pieces))
    return captured.get()


def error_line(message: str) -> Line:
    return ["relight: ", ("error:", "bold red"), f" {message}"]


def warn(message: str) -> None:
    """Not through `warnings`, whose filters any library or thread can set to hide it."""
    write_lines([["relight: ", ("warning:", "bold yellow"), f" {message}"]], sys.stderr)


class _Escaping(io.TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text))
        return len(text)


@contextlib.contextmanager
def relaying(prints: TextIO) -> Iterator[None]:
    """Passes on what a model prints and warns."""

    def show(message: Warning | str, *details: Any, **named: Any) -> None:
        warn(str(message))

    with contextlib.redirect_stdout(_Escaping(prints)), warnings.catch_warnings():
        warnings.showwarning = show
        yield
