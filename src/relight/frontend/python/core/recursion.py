"""The points at which the compiler calls itself.

Any construct can lead to any other: `len(x)` calls a `__len__`, whose body has statements. Code in
every group reaches the groups above it through these methods alone, which `dispatch` implements.
Each has one spelling: `c.call_method(...)`, and never `calls.call_method(c, ...)`.
"""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.flow import Place
from relight.frontend.python.core.items import Body
from relight.ir.graph import Value


class Recursion(ABC):
    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value:
        """Compiles an expression."""

    @abstractmethod
    def execute(self, body: Sequence[ast.stmt]) -> None:
        """Compiles a block of statements."""

    @abstractmethod
    def iterate(self, value: Value, body: Body, assigned: Sequence[Hashable]) -> None:
        """Compiles `body` for each item of `value`. `assigned` are the variables it may assign."""

    @abstractmethod
    def attribute(self, owner: Value, name: str, place: Place | None = None) -> Value:
        """Compiles `owner.name`, narrowed by what earlier tests have shown of `place`."""

    @abstractmethod
    def call_value(self, callee: Value, args: Arguments) -> Value:
        """Compiles a call of any value of the program."""

    @abstractmethod
    def call_method(
        self, receiver: Value, name: str, args: Arguments, is_exact: bool = False
    ) -> Value:
        """With `is_exact`, a receiver that is an exception is of no subclass of its type."""

    @abstractmethod
    def call_static(self, target: Any, args: Arguments) -> Value:
        """Compiles a call of a Python object: a built-in, a class, a function or a torch name."""

    @abstractmethod
    def call_function(self, function: Any, args: Arguments, owner: type | None = None) -> Value:
        """Calls a Python function by its source, even if it has a handler. `owner` is its class."""
