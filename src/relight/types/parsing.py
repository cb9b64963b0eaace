"""Parses schemas, and types in schema notation."""

from __future__ import annotations

import re
from collections.abc import Callable

from relight.types.schema import NO_DEFAULT, Alias, Argument, Schema
from relight.types.structural import (
    ATOMS,
    BOOL,
    FLOAT,
    INT,
    AwaitType,
    DictType,
    FutureType,
    ListType,
    TupleType,
    Type,
    Variable,
    optional,
    union,
    without_none,
)
from relight.types.tokens import Tokens

# TorchScript passes dtypes, layouts and memory formats as ints.
_NAMED: dict[str, Type] = {
    **{atom.in_schema: atom for atom in ATOMS},
    **dict.fromkeys(("SymInt", "ScalarType", "Layout", "MemoryFormat"), INT),
    "SymBool": BOOL,
}
_LENGTH = re.compile("[0-9]{1,4}")


class TypeParser:
    def __init__(self, tokens: Tokens, find_class: Callable[[str], Type | None] | None = None):
        self._tokens = tokens
        self._find_class = find_class

    def type(self) -> Type:
        return self.annotated_type().type

    def annotated_type(self) -> Argument:
        """A type with its alias and fixed length, as a nameless argument."""
        tokens, type_, length = self._tokens, self._base(), None
        alias = self._alias()
        while tokens.peek() in ("[", "?"):
            if tokens.take() == "?":
                type_ = optional(type_)
                continue
            length = int(tokens.take()) if _LENGTH.fullmatch(tokens.peek()) else None
            tokens.expect("]")
            type_ = ListType(type_)
            alias = self._alias() or (alias._replace(of_elements=True) if alias else None)
        return Argument("", type_, length=length, alias=alias)

    def _base(self) -> Type:
        tokens = self._tokens
        if tokens.accept("("):
            return TupleType(*tokens.separated(self.type, ")"))
        name = tokens.name()
        while tokens.accept("."):
            name += f".{tokens.name()}"
        if name in _NAMED:
            return _NAMED[name]
        if name in ("Dict", "Future", "Await", "Union"):
            tokens.expect("(")
            parts = tokens.separated(self.type, ")")
            if not parts or len(parts) != {"Dict": 2, "Union": len(parts)}.get(name, 1):
                raise tokens.error(f"`{name}` cannot have {len(parts)} parts", back=1)
            if name == "Union":
                return union(parts)
            return {"Dict": DictType, "Future": FutureType, "Await": AwaitType}[name](*parts)
        if self._find_class and (found := self._find_class(name)):
            return found
        if name[0].islower() and "." not in name:
            return Variable(name)
        raise tokens.error(f"unknown type `{name}`", back=1)

    def _alias(self) -> Alias | None:
        tokens = self._tokens
        if not tokens.accept("("):
            return None
        before = self._alias_sets()
        is_written = tokens.accept("!")
        after = self._alias_sets() if tokens.accept("->") else before
        tokens.expect(")")
        return Alias(before, after, is_written)

    def _alias_sets(self) -> frozenset[str]:
        names = {self._tokens.take()}
        while self._tokens.accept("|"):
            names.add(self._tokens.take())
        return frozenset(names)


def parse_schema(text: str, find_class: Callable[[str], Type | None] | None = None) -> Schema:
    tokens = Tokens(text, "<schema>")
    types = TypeParser(tokens, find_class)
    name = tokens.name()
    if tokens.accept("::"):
        name += f"::{tokens.name()}"
    overload = tokens.name() if tokens.accept(".") else ""
    marks: set[str] = set()

    def named() -> Argument:
        argument = types.annotated_type()
        return argument._replace(name=tokens.take() if tokens.peek().isidentifier() else "")

    def parameter() -> Argument | None:
        if tokens.peek() in ("*", "..."):
            marks.add(tokens.take())
            return None
        argument = named()
        default = tokens.literal() if tokens.accept("=") else NO_DEFAULT
        if type(default) is int and argument.length:
            default = [default] * argument.length
        elif type(default) is int and without_none(argument.type) is FLOAT:
            default = float(default)
        return argument._replace(default=default, keyword_only="*" in marks)

    tokens.expect("(")
    arguments = tuple(filter(None, tokens.separated(parameter, ")")))
    tokens.expect("->")
    returns = tokens.separated(named, ")") if tokens.accept("(") else [named()]
    tokens.expect("")
    return Schema(name, arguments, tuple(returns), overload, "..." in marks)
