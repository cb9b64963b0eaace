"""Python's `iter` and `next`, for an iterator that exists at run time."""

from __future__ import annotations

import enum
from typing import Any

from relight.errors import an
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Label
from relight.frontend.python.datamodel import containers, members
from relight.frontend.python.inference.bounds import item_types, mixed_in
from relight.frontend.python.source import prelude
from relight.ir.graph import Node, Value
from relight.ops.registry.table import overloads
from relight.types.python import IteratorType, StaticType
from relight.types.structural import BOOL, TENSOR, TupleType

# The fact that a `yield from` may close an iterator, and so must know the library's own.
FORWARDS_CLOSE = "forwards close"


def call_prelude(c: Compiler, function: Any, *values: Value) -> Value:
    return c.call_function(function, Arguments(values))


def iterator(c: Compiler, value: Value) -> Value:
    """A Python iterator over any value."""
    value = containers.unnested(c, value)
    type_ = value.type
    if c.must_split(value):
        return c.split(value, lambda one: iterator(c, one))
    if isinstance(type_, IteratorType):
        return value
    if members.has_special(type_, "__iter__"):
        return driven(c, c.call_method(value, "__iter__", Arguments()))
    if members.has_special(type_, "__getitem__") and not isinstance(type_, TupleType):
        return call_prelude(c, prelude.count_through, value)
    if type_ is TENSOR or (
        isinstance(type_, StaticType) and isinstance(type_.value, enum.EnumType)
    ):
        return call_prelude(c, prelude.each, value)
    held = item_types(mixed_in(type_) or type_)
    if held is None:
        raise c.error(f"{an(type_)} cannot be iterated over")
    result = c.op("py::iter", value, result=IteratorType(c.facts.unify(held)))
    if containers.has_lenient_items(c, value):
        c.lenient.add(result)
    return result


def driven(c: Compiler, made: Value) -> Value:
    """A Python iterator over what an `__iter__` has returned."""
    has_next = members.has_special(made.type, "__next__")
    return call_prelude(c, prelude.drive, made) if has_next else iterator(c, made)


def advance(c: Compiler, source: Value, finished: Label, runs_code: bool = True) -> Value:
    (operator,) = overloads("py::next")
    node = Node("py::next", [source], [BOOL, *source.type.parts], c.span, operator.schema)
    has_item, item = c.block.append(node).outputs
    if runs_code:
        c.doubt()
    c.require(has_item, finished)
    return containers.item_of(c, source, c.reachable(item))
