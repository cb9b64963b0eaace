"""The named, typed attributes of a node."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

from relight.errors import CompileError


class Kind(enum.Enum):
    FLOAT = "f"
    FLOATS = "fs"
    INT = "i"
    INTS = "is"
    STRING = "s"
    STRINGS = "ss"
    TENSOR = "t"
    TENSORS = "ts"
    GRAPH = "g"
    GRAPHS = "gs"
    TYPE = "ty"
    TYPES = "tys"
    # Any other constant value.
    VALUE = "ival"

    @property
    def element(self) -> Kind | None:
        """The kind of the items, if this is a kind of list."""
        return Kind(self.value[:-1]) if len(self.value) > 1 and self.value[-1] == "s" else None

    @property
    def listed(self) -> Kind:
        return Kind(f"{self.value}s")


_LISTS = tuple(kind for kind in Kind if kind.element)


class Attributes:
    def __init__(self) -> None:
        self._entries: dict[str, tuple[Kind, Any]] = {}

    def set(self, name: str, kind: Kind, value: Any) -> None:
        self._entries[name] = kind, list(value) if kind in _LISTS else value

    def kind(self, name: str) -> Kind:
        if name not in self._entries:
            raise CompileError(f"the attribute `{name}` is missing")
        return self._entries[name][0]

    def get(self, name: str, kind: Kind) -> Any:
        if (actual := self.kind(name)) is not kind:
            raise CompileError(
                f"the attribute `{name}` is of kind `{actual.value}`, not `{kind.value}`"
            )
        return self._entries[name][1]

    def copy(self) -> Attributes:
        """Graphs are copied with it; other values are shared."""
        result = Attributes()
        for name, kind, value in self:
            if kind is Kind.GRAPHS:
                value = [graph.copy() for graph in value]
            result.set(name, kind, value.copy() if kind is Kind.GRAPH else value)
        return result

    def graphs(self) -> Iterator[Any]:
        for kind, value in self._entries.values():
            if kind is Kind.GRAPH:
                yield value
            elif kind is Kind.GRAPHS:
                yield from value

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[tuple[str, Kind, Any]]:
        return ((name, kind, value) for name, (kind, value) in self._entries.items())
