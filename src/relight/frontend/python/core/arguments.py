"""The arguments of a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from relight.ir.graph import Value
from relight.types.python import RecordType
from relight.types.structural import Type

if TYPE_CHECKING:
    from relight.frontend.python.core.items import Items


# The meaning of a record that holds `**kwargs` which are only read, so that each keeps its type.
KEYWORDS = "keywords"


@dataclass
class Arguments:
    """`rest` is a list of further positional values, and `mapping` a dict of further keywords.

    `items` stands for the first argument of a function that consumes an iterable.
    """

    positional: Sequence[Value] = ()
    keywords: Mapping[str, Value] = field(default_factory=dict)
    rest: Value | None = None
    mapping: Value | None = None
    items: Items | None = None
    # The keywords that are written after `mapping`, and so follow its entries in `**kwargs`.
    trailing: Sequence[str] = ()
    # Whether to skip the annotations, for a call that Python itself makes, as of `__exit__`.
    is_unchecked: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.positional or self.keywords or self.rest or self.mapping or self.items)

    @property
    def lone(self) -> Value | None:
        """The one positional argument of a call that has nothing else."""
        has_more = self.keywords or self.rest or self.mapping or self.items
        return self.positional[0] if len(self.positional) == 1 and not has_more else None

    def after(self, first: Value) -> Arguments:
        return replace(self, positional=[first, *self.positional])

    def replacing(self, old: Value, new: Value) -> Arguments:
        positional = [new if value is old else value for value in self.positional]
        keywords = {name: new if value is old else value for name, value in self.keywords.items()}
        return replace(self, positional=positional, keywords=keywords)

    def __str__(self) -> str:
        named = (f"{name}={value.type}" for name, value in self.keywords.items())
        more = [f"*{self.rest.type}"] if self.rest else []
        return ", ".join([*(str(value.type) for value in self.positional), *more, *named])


def is_keyword_pack(type_: Type) -> bool:
    return isinstance(type_, RecordType) and type_.meaning == KEYWORDS


def keyword_names(type_: Type) -> Sequence[str]:
    assert isinstance(type_, RecordType)
    return type_.fields
