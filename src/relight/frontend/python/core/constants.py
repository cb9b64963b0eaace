"""Makes constants of Python objects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from relight.errors import CompileError, an
from relight.frontend.python.core import captured
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.inference import global_reads
from relight.frontend.python.inference.bounds import user_class
from relight.frontend.python.inference.describer import (
    LONGEST_TUPLE,
    Describer,
    ForeignType,
    is_shared_as_it_is,
    normalised,
)
from relight.ir.graph import Node, Value
from relight.ops.registry.custom import class_of
from relight.types import structural as types
from relight.types.nominal import EnumType
from relight.types.structural import Type


def described(c: Compiler, value: Any, name: str) -> Type:
    # The memo holds on to `value`, so that no other object takes its id.
    origin = c.program.once((id(value), "constant"), lambda: (value, object()))[1]
    describer = Describer(c.program)
    try:
        type_ = describer.describe(value, origin)
    except CompileError as error:
        raise c.error(error.message, error.help) from None
    except OverflowError:
        raise c.error(f"`{name}` holds an int that does not fit in 64 bits") from None
    if isinstance(type_, ForeignType):
        raise c.error(f"`{name}` is {an(type_)}, which cannot be compiled: {type_.reason}")
    _note_shared(c, filter(is_shared_as_it_is, describer.containers()))
    return type_


def from_python(c: Compiler, value: Any, name: str = "") -> Value:
    """A constant for one of Python's objects."""
    if capture := captured.capture_of(c, value):
        return captured.value_of(c, capture)
    value = normalised(c.program, value)
    if type(value) is tuple and len(value) <= LONGEST_TUPLE:
        rebuilt = c.make_tuple([from_python(c, item, name) for item in value])
        c.tuple_originals[rebuilt] = value
        return rebuilt
    return _whole(c, value, name)


def with_identity(c: Compiler, value: Value) -> Value:
    """`value`, or if it is a tuple that `from_python` has rebuilt, the original."""
    return _whole(c, c.tuple_originals[value], "") if value in c.tuple_originals else value


def _whole(c: Compiler, value: Any, name: str) -> Value:
    type_ = described(c, value, name)
    is_instance = user_class(type_) or class_of(type(value))
    is_converted = type_ is types.TENSOR or bool(type_.parts) or bool(is_instance)
    if not is_converted or isinstance(type_, EnumType):
        return c.constant(value, type_)

    def make() -> Node:
        node = Node.constant(value, type_)
        c.program.constants.append((node, value))
        return node

    return c.pooled((type_, id(value)), make)


def _note_shared(c: Compiler, containers: Iterable[Type]) -> None:
    """Notes the item classes of global containers, in which Python may put other classes."""
    for container in containers:
        for item in (each for part in container.parts for each in part.walk()):
            if class_ := global_reads.item_class(item):
                c.facts.learn(("shared item", class_))
    c.facts.settle()
