"""Gives constants and values the types that their users want, and emits run-time checks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relight.frontend.builder import Arguments, Builder
from relight.frontend.exported.program import DTypeName, Lack, OperatorName, Subgraph
from relight.ir import kinds
from relight.ir.graph import Value
from relight.tensor import dtypes
from relight.types.structural import (
    BOOL,
    FLOAT,
    INT,
    NUMBER,
    TENSOR,
    ListType,
    Type,
    union,
    without_none,
)
from relight.values.conformance import type_of

CONVERSIONS: dict[Type, str] = {INT: "aten::Int", FLOAT: "aten::Float", BOOL: "aten::Bool"}
_PYTHON_CLASSES: dict[Type, type] = {INT: int, FLOAT: float}


def operand(b: Builder, given: Any, formal: Type | None = None) -> Value:
    """A value, a constant or a list of them, as the `formal` type if both are numbers or lists."""
    wanted = formal and without_none(formal)
    if isinstance(given, list):
        element = wanted.element if isinstance(wanted, ListType) else None
        items = [operand(b, each, element) for each in given]
        if element:
            items = [b.convert(each, element, "an item") for each in items]
        type_ = ListType(element or union([each.type for each in items] or [TENSOR]))
        return b.emit(kinds.LIST_CONSTRUCT, items, [type_]).output
    if not isinstance(given, Value):
        if isinstance(given, int) and wanted in _PYTHON_CLASSES:
            given = _PYTHON_CLASSES[wanted](given)
        given = b.constant(_constant(b, given))
    value: Value = given
    if wanted in CONVERSIONS and value.type is not wanted:
        if value.type is NUMBER and wanted is BOOL:
            return b.call("aten::ne", value, b.constant(0))
        if value.type in (*CONVERSIONS, NUMBER):
            return b.call(CONVERSIONS[wanted], value)
    return value


def type_of_operand(b: Builder, given: Any) -> Type:
    """Of one that is no list."""
    return given.type if isinstance(given, Value) else type_of(_constant(b, given))


def _constant(b: Builder, given: Any) -> Any:
    if isinstance(given, DTypeName):
        if given.name not in dtypes.BY_NAME:
            raise b.unsupported(f"the dtype {given.name}")
        return dtypes.BY_NAME[given.name].code
    if isinstance(given, Lack):
        raise b.unsupported(given.what)
    if isinstance(given, (Subgraph, OperatorName)):
        raise b.error("a graph or an operator stands where a value belongs")
    return given


def truth(b: Builder, given: Any) -> Value:
    """Of a number, or of a tensor of one element."""
    value = operand(b, given, BOOL)
    return b.call("aten::Bool", value) if value.type is not BOOL else value


def require(
    b: Builder,
    condition: Value,
    message: str | Callable[[], Value],
    error: type[Exception] = ValueError,
) -> None:
    """A `message` that is a function is compiled where the condition has failed."""
    branch = b.emit(kinds.IF, [condition], [])
    branch.add_block()
    with b.inside(branch.add_block()):
        text = b.constant(message) if isinstance(message, str) else message()
        raised = [text, b.constant(f"builtins.{error.__name__}")]
        b.call_operator("prim::RaiseException", Arguments(raised))
