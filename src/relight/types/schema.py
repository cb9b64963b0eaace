"""Signatures of operators and functions, in PyTorch's notation."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from relight.types.structural import NONE, ListType, TupleType, Type, UnionType, without_none

NO_DEFAULT: Final = object()


class Alias(NamedTuple):
    """The `(a!)` of `Tensor(a!)`: which values share memory, and whether it is written."""

    before: frozenset[str]
    after: frozenset[str]
    is_written: bool
    # Whether it is said of a list's elements, as in `Tensor(a)[]`, or of the value itself.
    of_elements: bool = False

    def __str__(self) -> str:
        text = "|".join(sorted(self.before)) + ("!" if self.is_written else "")
        moved = f" -> {'|'.join(sorted(self.after))}" if self.after != self.before else ""
        return f"({text}{moved})"


class Argument(NamedTuple):
    name: str
    type: Type
    default: Any = NO_DEFAULT
    keyword_only: bool = False
    # The 2 of `int[2]`, which also takes one number and repeats it.
    length: int | None = None
    alias: Alias | None = None

    @property
    def has_default(self) -> bool:
        return self.default is not NO_DEFAULT

    @property
    def is_written(self) -> bool:
        return self.alias is not None and self.alias.is_written

    def __str__(self) -> str:
        is_optional = isinstance(self.type, UnionType) and self.type.optional_of() is not None
        core = without_none(self.type) if is_optional else self.type
        text, alias = core.schema_text(), str(self.alias or "")
        if isinstance(core, ListType):
            inside, alias = (alias, "") if self.alias and self.alias.of_elements else ("", alias)
            text = f"{core.element.schema_text()}{inside}[{self.length or ''}]"
        text = f"{text}{alias}{'?' if is_optional else ''} {self.name}".rstrip()
        if not self.has_default:
            return text
        default = json.dumps(self.default) if isinstance(self.default, str) else self.default
        return f"{text}={default}"


@dataclass(frozen=True, eq=False)
class Schema:
    name: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...]
    overload: str = ""
    is_variadic: bool = False

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.overload}" if self.overload else self.name

    @property
    def result(self) -> Type:
        """The type of a call as one expression."""
        types = [result.type for result in self.returns]
        if not types:
            return NONE
        return types[0] if len(types) == 1 else TupleType(*types)

    def __str__(self) -> str:
        arguments = [str(argument) for argument in self.arguments]
        if self.is_variadic:
            arguments.append("...")
        keywords = [i for i, argument in enumerate(self.arguments) if argument.keyword_only]
        if keywords:
            arguments.insert(keywords[0], "*")
        returns = ", ".join(map(str, self.returns))
        if len(self.returns) != 1 or returns.startswith("("):
            returns = f"({returns})"
        return f"{self.full_name}({', '.join(arguments)}) -> {returns}"
