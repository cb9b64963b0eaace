"""Finds the scalar code for a `py::` node, and puts its operands in the form that it takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relight.errors import an
from relight.ir.graph import Node
from relight.native.host.lists import Lists
from relight.native.host.python import arithmetic, comparisons, mathematics, reductions, sequences
from relight.native.host.values import ListRef, NotScalarError, is_sequence, real, sequence_of
from relight.ops.registry.matching import operator_of
from relight.tensor.dtypes import DType
from relight.types.python import RecordType, VarTupleType
from relight.types.structural import TupleType, Type, union

_ON_NUMBERS = arithmetic.OPERATORS | mathematics.OPERATORS
_ON_SEQUENCES = sequences.OPERATORS | reductions.OPERATORS
# Where the second operand is a sequence too.
_ON_TWO_SEQUENCES = ("py::concat", "py::extend")
# Scalar code is compiled for its tensors' dtypes, so what these say of them is constant.
_ON_DTYPES = ("py::dtype_code", "py::eq", "py::ne", "py::field", "py::limit")


def _as_sequence(lists: Lists, value: Any, type_: Type) -> ListRef:
    if isinstance(type_, TupleType):
        type_ = VarTupleType(union(type_.parts))
    items = lists.conformed(value, type_)
    if not isinstance(items, ListRef):
        raise NotScalarError(f"it looks into {an(type_)}")
    return items


def _compares_like_a_tuple(record: RecordType) -> bool:
    names = (f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge"))
    return all(getattr(record.python_class, name) is getattr(tuple, name) for name in names)


def compute(lists: Lists, node: Node, inputs: Sequence[Any]) -> Any:
    name = node.kind
    if name == "py::require_class":
        # Unboxing has checked it.
        return None
    if name in _ON_NUMBERS:
        return _ON_NUMBERS[name](lists.give_up_if, *(real(lists.function, v) for v in inputs))
    if name in _ON_DTYPES and all(type(value) in (DType, bool, str) for value in inputs):
        if isinstance(inputs[0], DType):
            return operator_of(node).function(*inputs)
    held = (part for value in node.inputs for part in value.type.walk())
    if not all(_compares_like_a_tuple(part) for part in held if isinstance(part, RecordType)):
        raise NotScalarError("a named tuple has comparisons of its own")
    if name in comparisons.OPERATORS:
        return comparisons.OPERATORS[name](lists, *inputs)
    if name == "py::make_slice":
        return sequences.Slice(*inputs)
    if name == "py::require_length":
        return sequences.require_length(lists, *inputs)
    count = 2 if name in _ON_TWO_SEQUENCES else 1
    if name in _ON_SEQUENCES or (name in sequences.MAKERS and is_sequence(node.output.type)):
        leading = [
            _as_sequence(lists, v, each.type) for v, each in zip(inputs[:count], node.inputs)
        ]
        if name in _ON_SEQUENCES:
            return _ON_SEQUENCES[name](lists, *leading, *inputs[count:])
        result = node.output.type
        made = sequences.MAKERS[name](lists, result.parts[0], *leading, *inputs[count:])
        return sequence_of(made.header, result)
    raise NotScalarError(f"`{name}` has no scalar code")
