"""Compiles `torch.tensor`, which makes a tensor of numbers and nested sequences."""

from __future__ import annotations

from collections.abc import Sequence

from relight.errors import an
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import conversions
from relight.frontend.python.inference.bounds import DTYPE, NUMBERS, TUPLES
from relight.frontend.python.pytorch import overloads
from relight.ir import kinds
from relight.ir.graph import Node, Value
from relight.types.python import NESTED, RANGE
from relight.types.structural import (
    DEVICE,
    FLOAT,
    INT,
    NEVER,
    STR,
    TENSOR,
    ListType,
    Type,
    UnionType,
    optional,
)


def _is_data(type_: Type) -> bool:
    if isinstance(type_, (ListType, UnionType, *TUPLES)):
        return all(map(_is_data, type_.parts))
    return type_ in (*NUMBERS, TENSOR, NESTED, RANGE, NEVER)


def _display_items(data: Value) -> Sequence[Value] | None:
    """The items of a list or a tuple that is written out where it is used."""
    maker = data.definer
    if not isinstance(maker, Node) or maker.kind not in (
        kinds.LIST_CONSTRUCT,
        kinds.TUPLE_CONSTRUCT,
    ):
        return None
    # One with a name may have been changed, and a comprehension starts from an empty one.
    return maker.inputs if maker.inputs and not data.name and len(data.uses) <= 1 else None


def _with_floats(c: Compiler, data: Value) -> Value:
    """`[[1, 0], [0, 0.5]]` as floats alone, since an archive's lists hold one kind of number."""

    def leaves(part: Value) -> set[Type]:
        items = _display_items(part)
        return {part.type} if items is None else set().union(*map(leaves, items))

    def converted(part: Value) -> Value:
        if (items := _display_items(part)) is None:
            return c.call_static(float, Arguments([part]))
        return c.make_tuple(list(map(converted, items)))

    return converted(data) if leaves(data) == {INT, FLOAT} else data


def from_data(c: Compiler, data: Value, dtype: Value, device: Value) -> Value:
    if c.must_split(dtype):
        return c.split(dtype, lambda one: from_data(c, data, one, device))
    if c.must_split(device):
        return c.split(device, lambda one: from_data(c, data, dtype, one))
    data = data if data.type is NESTED else _with_floats(c, conversions.plain(c, data))
    dtype = overloads.as_dtype(c, dtype)
    if not _is_data(data.type):
        raise c.explained(c.error(f"a tensor cannot be made of {an(data.type)}"), data)
    code = (
        c.op("py::dtype_code", dtype)
        if dtype.type == DTYPE
        else conversions.as_type(c, dtype, optional(INT), "`dtype`")
    )
    place = (
        c.op("aten::device", device)
        if device.type is STR
        else conversions.as_type(c, device, optional(DEVICE), "`device`")
    )
    return c.op("py::tensor", data, code, place)


def call_tensor(
    c: Compiler,
    data: Value,
    dtype: Value | None = None,
    device: Value | None = None,
    *,
    pin_memory: Value | None = None,
) -> Value:
    return from_data(c, data, dtype or c.constant(None), device or c.constant(None))
