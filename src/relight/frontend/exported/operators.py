"""Calls the overload that a node of an exported program names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from relight.frontend.builder import Arguments, Builder
from relight.frontend.context import Context
from relight.frontend.exported.operands import CONVERSIONS, operand, type_of_operand
from relight.frontend.exported.program import DTypeName, OperatorName
from relight.ir import kinds
from relight.ir.graph import Node, Value
from relight.ops.registry.custom import how_to_register_operator
from relight.types.schema import Argument, Schema
from relight.types.structural import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    NUMBER,
    TENSOR,
    ListType,
    TupleType,
    Type,
    without_none,
)
from relight.types.subtyping import is_subtype

# TorchScript's names for what export does with operators of its own.
_RENAMED = {
    **{
        f"aten::sym_{name}": f"aten::{name}"
        for name in ("size", "numel", "stride", "storage_offset", "is_contiguous")
    },
    "aten::lift_fresh_copy": "aten::clone",
    # Only a decomposed program has this view, and such a program writes to no view.
    "aten::_neg_view": "aten::neg",
    "aten::detach_": "aten::detach",
    "aten::_local_scalar_dense": "aten::item",
}
_NUMBER_DTYPES = {BOOL: "bool", INT: "int64", FLOAT: "float64", COMPLEX: "complex128"}


def call_overload(
    b: Builder,
    target: OperatorName,
    positional: Sequence[Any],
    named: Mapping[str, Any],
    dtype: str = "",
) -> list[Value]:
    """Operands are values, constants or lists. `dtype` names that of the one result, if known."""
    schema, given = _choose(b, target, positional, named, gives_tensor=bool(dtype))
    formals = {formal.name: formal for formal in schema.arguments}
    if dtype and "dtype" in formals and not any(_takes_tensors(f) for f in formals.values()):
        # The default dtype may be another where the program runs.
        given["dtype"] = DTypeName(dtype)
    values = {name: _argument(b, each, formals[name]) for name, each in given.items()}
    match, inputs = b.bind([schema], Arguments((), values))
    outputs = b.block.append(Node(schema.name, inputs, match.results, b.span, schema)).outputs
    if len(outputs) == 1 and isinstance(outputs[0].type, TupleType):
        # A custom operator's several results.
        return b.emit(kinds.TUPLE_UNPACK, outputs, outputs[0].type.parts).outputs
    may_widen = any(_is_widened(b, each, formals[name].type) for name, each in given.items())
    if may_widen and dtype and [each.type for each in outputs] == [TENSOR]:
        return [b.call("aten::to", outputs[0], operand(b, DTypeName(dtype)))]
    return outputs


def overloads_of(context: Context, name: str) -> Sequence[Schema]:
    return context.find_overloads(_RENAMED.get(name, name))


def schema_of(b: Builder, target: OperatorName) -> Schema:
    return _candidates(b, target)[0]


def _candidates(b: Builder, target: OperatorName) -> list[Schema]:
    """The overload that is named comes first, if relight has it under that name."""
    if not (schemas := overloads_of(b.context, name := target.name)):
        raise b.unsupported(f"the operator `{name}`", how_to_register_operator(name))
    return sorted(schemas, key=lambda schema: schema.overload != target.overload)


def _choose(
    b: Builder,
    target: OperatorName,
    positional: Sequence[Any],
    named: Mapping[str, Any],
    gives_tensor: bool,
) -> tuple[Schema, dict[str, Any]]:
    """Export records `x * 2` as `mul.Tensor`. That is `mul.Scalar` here, where there is one."""
    # `torch.mul(n, 2.5)` gives a tensor, which Python's `n * 2.5` does not.
    schemas = [
        each
        for each in _candidates(b, target)
        if not (gives_tensor and each.result in (*_NUMBER_DTYPES, NUMBER))
    ]
    for wraps_numbers in (False, True):
        for schema in schemas:
            formals = {formal.name: formal for formal in schema.arguments}
            given = {**dict(zip(formals, positional)), **named}
            if (
                len(given) == len(positional) + len(named)
                and all(name in given or formal.has_default for name, formal in formals.items())
                and all(
                    name in formals and _fits(b, each, formals[name], wraps_numbers)
                    for name, each in given.items()
                )
            ):
                return schema, given
    raise b.unsupported(f"the overload `{target.name}.{target.overload or 'default'}`")


def _fits(b: Builder, given: Any, formal: Argument, wraps_numbers: bool) -> bool:
    wanted = without_none(formal.type)
    if isinstance(wanted, ListType) and given is not None:
        items = given if isinstance(given, list) else [given]
        item = Argument("", wanted.element)
        is_listed = isinstance(given, list) or formal.length is not None
        return is_listed and all(_fits(b, each, item, False) for each in items)
    if isinstance(given, list):
        return False
    actual = type_of_operand(b, given)
    if actual is BOOL and wanted is TENSOR:
        return True
    return (
        is_subtype(actual, formal.type)
        or (actual in (BOOL, INT) and wanted in (*CONVERSIONS, NUMBER))
        or (wraps_numbers and actual in _NUMBER_DTYPES and wanted is TENSOR)
    )


def _argument(b: Builder, given: Any, formal: Argument) -> Value:
    wanted = without_none(formal.type)
    if isinstance(given, list) or given is None:
        return operand(b, given, formal.type)
    if isinstance(wanted, ListType):
        return operand(b, [given] * (formal.length or 1), wanted)
    actual = type_of_operand(b, given)
    if actual is BOOL and wanted in (NUMBER, TENSOR):
        # TorchScript has no bool `Scalar`.
        given = operand(b, given, INT)
    if wanted is TENSOR and actual in _NUMBER_DTYPES:
        dtype = {"dtype": operand(b, DTypeName(_NUMBER_DTYPES[actual]))}
        return b.call_operator("aten::scalar_tensor", Arguments([operand(b, given)], dtype)).output
    return operand(b, given, formal.type)


def _is_widened(b: Builder, given: Any, formal: Type) -> bool:
    """An int in the place of a bool, or a tensor in that of a number, may widen the result."""
    if isinstance(given, list):
        return False
    actual, wanted = type_of_operand(b, given), without_none(formal)
    return wanted is NUMBER if actual is BOOL else wanted is TENSOR and actual in _NUMBER_DTYPES


def _takes_tensors(formal: Argument) -> bool:
    return TENSOR in formal.type.walk()
