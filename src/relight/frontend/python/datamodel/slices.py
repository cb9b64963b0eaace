"""The key of a subscript: a value, the bounds of a slice, or several of those."""

from __future__ import annotations

from typing import NamedTuple

from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import conversions
from relight.ir.graph import Value
from relight.types.python import SLICE
from relight.types.structural import NONE


class Bounds(NamedTuple):
    start: Value
    stop: Value
    step: Value


# What stands between the brackets. Slices stay apart until something needs them as values.
Key = Value | Bounds | list[Value | Bounds]


def as_bound(c: Compiler, value: Value) -> Value:
    """An int or None."""
    if c.must_split(value) and NONE in (value.type, *value.type.parts):
        return c.split(value, lambda one: as_bound(c, one))
    return value if value.type is NONE else conversions.as_index(c, value)


def key_value(c: Compiler, key: Key) -> Value:
    if isinstance(key, Bounds):
        return c.op("py::make_slice", *(as_bound(c, each) for each in key), result=SLICE)
    return c.make_tuple([key_value(c, each) for each in key]) if isinstance(key, list) else key
