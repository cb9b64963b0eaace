"""Appends nodes to a graph: constants, conversions, and calls matched against schemas."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from relight.errors import CompileError, Label, Span, UnsupportedError
from relight.frontend.context import Context
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Block, Node, Value
from relight.ops.registry.custom import how_to_register_operator
from relight.ops.registry.matching import IMPLICIT_CONVERSIONS, Match, Origin, match_overloads
from relight.types.schema import Argument, Schema
from relight.types.structural import ListType, TupleType, Type, without_none
from relight.types.subtyping import is_subtype
from relight.values.conformance import type_of

_CANDIDATES_SHOWN = 4


class Arguments(NamedTuple):
    positional: Sequence[Value]
    keywords: Mapping[str, Value] = {}

    def after(self, first: Value) -> Arguments:
        return Arguments([first, *self.positional], self.keywords)

    def __str__(self) -> str:
        named = (f"{name}={value.type}" for name, value in self.keywords.items())
        return ", ".join([*(str(value.type) for value in self.positional), *named])


class Builder:
    """`span` is the expression or statement being compiled; nodes and errors take it from here."""

    def __init__(self, context: Context, block: Block, span: Span) -> None:
        self.context = context
        self.block = block
        self.span = span

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def error(self, message: str, help: str = "") -> CompileError:
        return CompileError(message, Label(self.span), help=help)

    def unsupported(self, what: str, help: str = "") -> UnsupportedError:
        return UnsupportedError(what, Label(self.span), help=help)

    def defer(self, error: UnsupportedError) -> None:
        """Emits a node that raises `error` if it is reached."""
        self.span = error.at.span if error.at else self.span
        message = "; ".join(filter(None, (error.what, error.help)))
        self.emit(kinds.UNSUPPORTED, (), ()).attributes.set("message", Kind.STRING, message)

    def emit(
        self, kind: str, inputs: Iterable[Value], outputs: Iterable[Type], name: str | None = None
    ) -> Node:
        node = self.block.append(Node(kind, inputs, outputs, self.span))
        if name is not None:
            node.attributes.set("name", Kind.STRING, name)
        return node

    def constant(self, value: Any, type_: Type | None = None) -> Value:
        if isinstance(value, list):
            # Built each time, so that a callee which changes its default changes only that one.
            wanted = without_none(type_) if type_ else None
            list_type = wanted if isinstance(wanted, ListType) else type_of(value)
            items = [self.constant(item, list_type.parts[0]) for item in value]
            return self.emit(kinds.LIST_CONSTRUCT, items, [list_type]).output
        if type_ is None or not isinstance(value, (tuple, dict)):
            type_ = type_of(value)
        return self.block.append(Node.constant(value, type_, self.span)).output

    def make_tuple(self, items: Sequence[Value]) -> Value:
        return self.emit(kinds.TUPLE_CONSTRUCT, items, [TupleType(*(v.type for v in items))]).output

    def uninitialized(self, type_: Type) -> Value:
        return self.emit(kinds.UNINITIALIZED, (), [type_]).output

    def cast(self, value: Value, type_: Type) -> Value:
        return value if value.type == type_ else self.emit(kinds.CAST, [value], [type_]).output

    def convert(self, value: Value, wanted: Type, what: str, length: int | None = None) -> Value:
        """`value` as a `wanted`, through an implicit conversion if it needs one."""
        if is_subtype(value.type, wanted):
            return value
        target = without_none(wanted)
        if isinstance(target, ListType) and (length or isinstance(value.type, TupleType)):
            if isinstance(value.type, TupleType):
                items = self.emit(kinds.TUPLE_UNPACK, [value], value.type.parts).outputs
            else:
                items = [value] * (length or 0)
            items = [self.convert(item, target.element, what) for item in items]
            return self.emit(kinds.LIST_CONSTRUCT, items, [target]).output
        if conversion := IMPLICIT_CONVERSIONS.get((value.type, target)):
            return self.call(conversion, value)
        raise self.error(f"{what} must be `{wanted}`, not `{value.type}`")

    def bind(self, schemas: Sequence[Schema], arguments: Arguments) -> tuple[Match, list[Value]]:
        """The overload that `arguments` fit, and a value for each of its parameters."""
        types = [value.type for value in arguments.positional]
        keywords = {name: value.type for name, value in arguments.keywords.items()}
        found = match_overloads(schemas, types, keywords)
        if not isinstance(found, Match):
            misses = [f"\n  {schema}: {why}" for schema, why in found[:_CANDIDATES_SHOWN]]
            raise self.unsupported(
                f"the call `{schemas[0].name}({arguments})`", f"it knows:{''.join(misses)}"
            )
        return found, [self._fill(formal, origin, arguments) for formal, origin in found.arguments]

    def _fill(self, formal: Argument, origin: Origin, given: Arguments) -> Value:
        if origin is None:
            return self.constant(formal.default, formal.type)
        value = given.keywords[origin] if isinstance(origin, str) else given.positional[origin]
        return self.convert(value, formal.type, formal.name, formal.length)

    def call_operator(self, name: str, arguments: Arguments) -> Node:
        schemas = self.context.find_overloads(name)
        if not schemas:
            raise self.unsupported(f"the operator `{name}`", how_to_register_operator(name))
        match, inputs = self.bind(schemas, arguments)
        schema = match.schema
        return self.block.append(Node(schema.name, inputs, match.results, self.span, schema))

    def call(self, name: str, *values: Value) -> Value:
        """The one result of an operator."""
        return self.call_operator(name, Arguments(values)).output
