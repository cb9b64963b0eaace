"""What cannot be saved, and what may answer otherwise once it is, each with its line."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from relight.errors import SaveError, Span, printable
from relight.ir.graph import Node


class UnsavableError(SaveError):
    """Something that TorchScript has no form for. The innermost node with a place supplies it."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what = what
        self.span: Span | None = None

    def __str__(self) -> str:
        return at(self.span, f"TorchScript has no form for {self.what}")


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
        error.span = error.span or node.span
        raise
