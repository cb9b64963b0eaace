"""Writes a Python function out of generated names alone.

No text from an archive may become source. Whatever the code needs, strings and operators
included, is bound to a generated name in its globals.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from relight.errors import Frame, LimitError
from relight.errors.signals import GENERATED_FILE
from relight.ir.graph import Node

# The global in which generated code keeps the node for each line, and the name of its function.
PLACES = "__places__"


def frames_at(namespace: dict[str, Any], line: int) -> list[Frame]:
    """The part of the model's call stack that a line of Python stands for, given its globals."""
    node, function_name = namespace.get(PLACES, {}).get(line, (None, ""))
    return node.frames(function_name) if node else []


class FunctionWriter:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {}
        self.lines: list[str] = []
        self._places: dict[int, tuple[Node, str]] = {}
        self._indent = " "
        self._numbers = itertools.count()
        self._bound: dict[int, str] = {}

    def fresh_name(self) -> str:
        return f"v{next(self._numbers)}"

    def bind(self, value: Any) -> str:
        """An expression for `value` itself."""
        if value is None or type(value) in (bool, int):
            return repr(value)
        if id(value) not in self._bound:
            name = self._bound[id(value)] = f"k{next(self._numbers)}"
            self.namespace[name] = value
        return self._bound[id(value)]

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.bind(function)}({', '.join(arguments)})"

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def mark(self, node: Node, function_name: str) -> None:
        """Says that the next line belongs to `node`."""
        if node.span:
            self.namespace[PLACES] = self._places
            self._places[len(self.lines) + 2] = node, function_name

    @contextmanager
    def suite(self, header: str) -> Iterator[None]:
        self.line(header)
        self._indent += " "
        start = len(self.lines)
        yield
        if len(self.lines) == start:
            self.line("pass")
        self._indent = self._indent[:-1]

    def finish(self, parameters: Iterable[str]) -> Callable[..., Any]:
        """The header is line 1, so `lines[n]` is line `n + 2`."""
        text = "\n".join([f"def generated({', '.join(parameters)}):", *self.lines])
        try:
            code = compile(text, GENERATED_FILE, "exec")
        except SyntaxError as fault:
            raise LimitError(f"the program's blocks are nested too deeply: {fault.msg}") from None
        exec(code, self.namespace)
        function: Callable[..., Any] = self.namespace.pop("generated")
        return function


def tuple_display(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
