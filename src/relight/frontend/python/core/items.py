"""An iterable at compile time. Whatever consumes one compiles its own loop body for each item."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Protocol

from relight.ir.graph import Value
from relight.types.structural import Type

if TYPE_CHECKING:
    from relight.frontend.python.core.compiler import Compiler


Body = Callable[[Value], object]


class Items(Protocol):
    def each(self, c: Compiler, body: Body, assigned: Sequence[Hashable]) -> None:
        """Compiles `body` for each item. `assigned` are the variables that it may assign."""


# What a function that consumes an iterable is given.
Source = Value | Items


class Unrolled:
    """Each item gets a copy of the body, for its own type."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._values = values

    def each(self, c: Compiler, body: Body, assigned: Sequence[Hashable]) -> None:
        root = c.block
        for position, value in enumerate(self._values):
            with c.variant(position):
                body(value)
            c.flatten(root)


class Elements:
    """The items of any value."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def each(self, c: Compiler, body: Body, assigned: Sequence[Hashable]) -> None:
        c.iterate(self.value, body, assigned)


def as_items(given: Source) -> Items:
    return Elements(given) if isinstance(given, Value) else given


def value_behind(source: Items, kind: type[Type]) -> Value | None:
    """The value whose items these are, if its type is of that kind."""
    if isinstance(source, Elements) and isinstance(source.value.type, kind):
        return source.value
    return None
