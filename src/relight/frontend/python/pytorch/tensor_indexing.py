"""Compiles indexing of tensors. Ints and slices become views; the rest is left to run time."""

from __future__ import annotations

from relight.errors import an
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import conversions, slices
from relight.frontend.python.inference.bounds import TUPLES, is_numeric
from relight.frontend.python.pytorch import tensors
from relight.ir.graph import Value
from relight.types.python import NESTED, RANGE, SLICE, StaticType
from relight.types.structural import (
    BOOL,
    FLOAT,
    INT,
    NEVER,
    NONE,
    TENSOR,
    ListType,
    Type,
    UnionType,
)


def _is_forward(bounds: slices.Bounds) -> bool:
    step = bounds.step
    return step.is_constant and (step.constant is None or (step.type is INT and step.constant > 0))


def _view(c: Compiler, tensor: Value, key: slices.Key) -> Value | None:
    entries = key if isinstance(key, list) else [key]
    if not entries or not all(
        e.type is INT if isinstance(e, Value) else _is_forward(e) for e in entries
    ):
        return None
    dim = 0
    for entry in entries:
        if isinstance(entry, Value):
            tensor = c.op("aten::select", tensor, c.constant(dim), entry)
            continue
        start, stop = (slices.as_bound(c, each) for each in entry[:2])
        tensor = c.op(
            "aten::slice",
            tensor,
            c.constant(dim),
            start,
            stop,
            c.constant(entry.step.constant or 1),
        )
        dim += 1
    return tensor


def _can_index(type_: Type) -> bool:
    if isinstance(type_, (ListType, UnionType, *TUPLES)):
        return is_numeric(type_) or all(map(_can_index, type_.parts))
    simple = (BOOL, INT, NONE, TENSOR, SLICE, RANGE, NESTED, NEVER, StaticType(..., ""))
    return type_ in simple


def _general_key(c: Compiler, key: slices.Key) -> Value:
    if isinstance(key, list):
        return c.make_tuple([_general_key(c, each) for each in key])
    value = slices.key_value(c, key)
    value = value if value.type is NESTED else conversions.plain(c, value)
    if value.type is FLOAT or not _can_index(value.type):
        raise c.error(f"a tensor cannot be indexed by {an(value.type)}")
    return value


def get_item(c: Compiler, tensor: Value, key: slices.Key) -> Value:
    return _view(c, tensor, key) or c.op("py::tensor_getitem", tensor, _general_key(c, key))


def set_item(c: Compiler, tensor: Value, key: slices.Key, value: Value) -> None:
    value = conversions.plain(c, value)
    if c.must_split(value) and not is_numeric(value.type):
        c.split(value, lambda one: set_item(c, tensor, key, one))
    elif value.type is not TENSOR and not is_numeric(value.type):
        raise c.error(f"{an(value.type)} cannot be assigned to elements of a tensor")
    elif not (view := _view(c, tensor, key)):
        c.op("py::tensor_setitem", tensor, _general_key(c, key), value)
    elif value.type is TENSOR:
        c.op("py::assign", view, value)
    else:
        tensors.call_operator(c, "fill_", Arguments([view, value]))
