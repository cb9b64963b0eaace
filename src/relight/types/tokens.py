"""The tokens that schemas and the text form of graphs share."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from relight.errors import CompileError, Label, Source

T = TypeVar("T")

_TOKEN = re.compile(
    r"""
    "(?:[^"\\]|\\.)*+"? | %[\w.]+ | -> | \.\.\. | :: | \#[^\n]*
    | -?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|inf\b|nan\b) | \w+ | \S
    """,
    re.VERBOSE,
)
_WORDS: dict[str, Any] = {"None": None, "True": True, "False": False}
_ESCAPES = {r"\v": r"\u000b"}


class Tokens:
    """A cursor over `text`. Past the end, every token is the empty string."""

    def __init__(self, text: str, source_name: str) -> None:
        self._source = Source(source_name, text)
        self._matches = [m for m in _TOKEN.finditer(text) if not m[0].startswith("#")]
        self._position = 0

    def peek(self, ahead: int = 0) -> str:
        position = self._position + ahead
        return self._matches[position][0] if position < len(self._matches) else ""

    def take(self) -> str:
        token = self.peek()
        if not token:
            raise self.error("the text ends too soon")
        self._position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self._position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            wanted = f"`{token}`" if token else "the end"
            raise self.error(f"expected {wanted}, found `{self.peek() or 'the end'}`")

    def name(self) -> str:
        if not self.peek().isidentifier():
            raise self.error(f"expected a name, found `{self.peek() or 'the end'}`")
        return self.take()

    def separated(self, parse: Callable[[], T], closer: str) -> list[T]:
        """Items separated by commas, up to and including `closer`."""
        items = []
        while not self.accept(closer):
            items.append(parse())
            if self.peek() != closer:
                self.expect(",")
        return items

    def literal(self) -> Any:
        """None, a bool, a number, a string or a list of those."""
        if self.accept("["):
            return self.separated(self.literal, "]")
        token = self.peek()
        try:
            if token in _WORDS:
                value = _WORDS[token]
            elif token.startswith('"'):
                # JSON lacks the vertical tab, which the schema of `strip` has.
                value = json.loads(re.sub(r"\\.", lambda m: _ESCAPES.get(m[0], m[0]), token))
            else:
                value = int(token) if token.lstrip("-").isdigit() else float(token)
        except ValueError:
            raise self.error(f"expected a literal, found `{token or 'the end'}`") from None
        self.take()
        return value

    def error(self, message: str, back: int = 0) -> CompileError:
        """An error at the current token, or at the one `back` tokens earlier."""
        text, position = self._source.text, self._position - back
        inside = position < len(self._matches)
        start, end = self._matches[position].span() if inside else (len(text.rstrip()),) * 2
        offsets = (len(text[:at].encode(errors="replace")) for at in (start, end))
        return CompileError(message, Label(self._source.span_between(*offsets)))
