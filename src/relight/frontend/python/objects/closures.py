"""A nested function at run time: an object whose attributes are what it captures."""

from __future__ import annotations

from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.inference.bounds import FunctionObjectType
from relight.frontend.python.source.definitions import Definition
from relight.ir import kinds
from relight.ir.graph import Value
from relight.values.instances import InstanceType


class ClosureType(FunctionObjectType):
    """`captures` says of each captured name whether it is a cell."""

    def __init__(self, definition: Definition, captures: dict[str, bool]) -> None:
        super().__init__(type(definition.name, (), {}))
        self.definition = definition
        self.captures = captures


def load(c: Compiler, owner: Value, name: str) -> Value:
    assert isinstance(owner.type, InstanceType)
    held = c.program.classes.attribute_type(owner.type, name)
    value = c.emit(kinds.GET_ATTR, [owner], [held], name).output
    if c.facts.holds((owner.type, name, "is lenient")):
        c.lenient.add(value)
    return value


def store(c: Compiler, owner: Value, name: str, value: Value, is_lenient: bool) -> None:
    assert isinstance(owner.type, InstanceType)
    if is_lenient:
        c.facts.learn((owner.type, name, "is lenient"))
    c.program.classes.declare(owner.type, name, value.type)
    c.emit(kinds.SET_ATTR, [owner, value], (), name)
