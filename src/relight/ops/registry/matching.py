"""Chooses the overload that a call means, from the types of its arguments."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from relight.errors import CompileError
from relight.ir.attributes import Kind
from relight.ir.graph import Node
from relight.ops.registry.table import Operator, overloads
from relight.types.schema import Argument, Schema
from relight.types.structural import (
    DEVICE,
    FLOAT,
    INT,
    NUMBER,
    STR,
    TENSOR,
    Atom,
    ListType,
    TupleType,
    Type,
    without_none,
)
from relight.types.subtyping import Bindings, bind_variables, is_subtype, substitute

# The operators that turn a value of one type into another without being asked.
IMPLICIT_CONVERSIONS: Mapping[tuple[Type, Type], str] = {
    (TENSOR, INT): "aten::IntImplicit",
    (TENSOR, FLOAT): "aten::FloatImplicit",
    (TENSOR, NUMBER): "aten::ScalarImplicit",
    (NUMBER, INT): "aten::Int",
    (NUMBER, FLOAT): "aten::Float",
    (STR, DEVICE): "aten::device",
}

# Where a formal argument comes from: a position, a keyword, or (None) its default.
Origin = int | str | None


class Match(NamedTuple):
    schema: Schema
    # The schema's arguments and results, with type variables filled in.
    arguments: list[tuple[Argument, Origin]]
    results: list[Type]


def accepts(formal: Argument, actual: Type, converting: bool) -> bool:
    if is_subtype(actual, formal.type):
        return True
    wanted = without_none(formal.type)
    if isinstance(wanted, ListType):
        if isinstance(actual, TupleType):
            return all(is_subtype(part, wanted.element) for part in actual.parts)
        return formal.length is not None and actual is wanted.element
    # Saved code spells out where a tensor stands for a number. Guessing so would turn a tensor
    # overload that relight lacks into a call of the scalar one.
    return converting and actual is not TENSOR and (actual, wanted) in IMPLICIT_CONVERSIONS


def match_schema(
    schema: Schema, args: Sequence[Type], keywords: Mapping[str, Type], converting: bool
) -> Match | str:
    """How the call fills `schema`, or why it does not."""
    bindings: Bindings = {}
    filled: list[tuple[Argument, Origin]] = []
    positional = sum(not formal.keyword_only for formal in schema.arguments)
    taken = 0
    for position, formal in enumerate(schema.arguments):
        origin: Origin
        if position < min(positional, len(args)):
            origin, actual, taken = position, args[position], position + 1
            if formal.name in keywords:
                return f"`{formal.name}` is given twice"
        elif formal.name in keywords:
            origin, actual = formal.name, keywords[formal.name]
        elif formal.has_default:
            filled.append((formal, None))
            continue
        else:
            return f"`{formal.name}` is missing"
        bind_variables(formal.type, actual, bindings)
        if bindings:
            formal = formal._replace(type=substitute(formal.type, bindings))
        if not accepts(formal, actual, converting):
            return f"`{formal.name}` must be `{formal.type}`, not `{actual}`"
        filled.append((formal, origin))
    if taken < len(args) and not schema.is_variadic:
        return f"it takes {positional} positional arguments, not {len(args)}"
    if unknown := keywords.keys() - {formal.name for formal in schema.arguments}:
        return f"it has no argument `{min(unknown)}`"
    filled += [(Argument("", args[extra]), extra) for extra in range(taken, len(args))]
    return Match(schema, filled, [substitute(result.type, bindings) for result in schema.returns])


def match_overloads(
    schemas: Sequence[Schema], args: Sequence[Type], keywords: Mapping[str, Type]
) -> Match | list[tuple[Schema, str]]:
    """The first overload that fits as it is, else the first that fits with conversions.

    Failing both, why each one missed.
    """
    # A model makes the same few calls again and again. Its own types and functions are not kept.
    is_operator = bool(schemas) and schemas[0].name.startswith(("aten::", "prim::"))
    if is_operator and all(map(_is_settled, (*args, *keywords.values()))):
        return _known_match(tuple(schemas), tuple(args), tuple(keywords.items()))
    return _first_match(schemas, args, keywords)


def _is_settled(type_: Type) -> bool:
    is_list = type(type_) is ListType and type_.origin is None
    return type(type_.parts[0] if is_list else type_) is Atom


@functools.lru_cache(maxsize=2048)
def _known_match(
    schemas: tuple[Schema, ...], args: tuple[Type, ...], keywords: tuple[tuple[str, Type], ...]
) -> Match | list[tuple[Schema, str]]:
    return _first_match(schemas, args, dict(keywords))


def _first_match(
    schemas: Sequence[Schema], args: Sequence[Type], keywords: Mapping[str, Type]
) -> Match | list[tuple[Schema, str]]:
    for converting in (False, True):
        misses = []
        for schema in schemas:
            found = match_schema(schema, args, keywords, converting)
            if isinstance(found, Match):
                return found
            misses.append((schema, found))
    return misses


def operator_of(node: Node) -> Operator:
    """The operator that `node` calls. In a parsed graph, types choose the overload if it has no name."""
    if node.schema:
        for candidate in overloads(node.kind):
            if candidate.schema is node.schema:
                return candidate
    types = [value.type for value in node.inputs]
    named = node.attributes.get("overload", Kind.STRING) if "overload" in node.attributes else None
    for candidate in overloads(node.kind):
        if named not in (None, candidate.schema.overload):
            continue
        if not node.schema and _fits(candidate.schema, types):
            node.schema = candidate.schema
            return candidate
    raise CompileError(f"no operator `{node.kind}` takes {types}")


def _fits(schema: Schema, types: Sequence[Type]) -> bool:
    extra = len(types) - len(schema.arguments)
    bindings: Bindings = {}
    for formal, actual in zip(schema.arguments, types):
        bind_variables(formal.type, actual, bindings)
        if not is_subtype(actual, substitute(formal.type, bindings)):
            return False
    return extra == 0 or (extra > 0 and schema.is_variadic)
