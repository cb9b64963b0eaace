"""What cannot be saved, and what may answer otherwise once it is, each with its line."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from relight.errors import SaveError, Span, printable
from relight.ir.graph import Node


class UnsavableError(SaveError):
    """Something that TorchScript has no form for. The innermost node with a place supplies it."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what = what
        self.span: Span | None = None

    def note_place(self, span: Span | None) -> None:
        """Takes each place on the way out, and keeps the first that is not inside a library."""
        if span and self.span and _is_in_library(self.span) and not _is_in_library(span):
            self.what += f", which this call leads to at {self.span.location()}"
            self.span = None
        self.span = self.span or span

    def __str__(self) -> str:
        return at(self.span, f"TorchScript has no form for {self.what}")


def _is_in_library(span: Span) -> bool:
    """Whether it is in the source of PyTorch or of Python's own library."""
    path = Path(span.source.name)
    is_standard = (
        path.is_relative_to(Path(os.__file__).parent) and "site-packages" not in path.parts
    )
    return is_standard or any(
        map(path.is_relative_to, getattr(sys.modules.get("torch"), "__path__", ()))
    )


def at(span: Span | None, message: str) -> str:
    if span is None:
        return printable(message)
    span = span.original() or span
    return f"{span.location()}: {printable(message)}\n{span.excerpt()}".rstrip()


@contextmanager
def located(node: Node) -> Iterator[None]:
    try:
        yield
    except UnsavableError as error:
        error.note_place(node.span)
        raise
