"""Equality, identity and order, as archives mean them."""

from __future__ import annotations

from typing import Any

from relight.errors import program_error, runtime_error
from relight.tensor.core import Tensor
from relight.tensor.primitive import forbid_tracing, read_detached
from relight.tensor.primitives import pointwise
from relight.tensor.promotion import cast, cast_operand, result_type
from relight.types.structural import BOOL
from relight.values.objects import UNINITIALIZED, Device, EnumMember, Object, to_bytes

_BY_VALUE = (bool, int, float, complex, str, Device, EnumMember)
_BY_IDENTITY = (Tensor, list, dict, set, tuple, Object)


def truth(tensor: Tensor) -> bool:
    if tensor.numel != 1:
        raise runtime_error(f"the truth of a tensor with {tensor.numel} elements is ambiguous")
    return bool(read_detached(tensor).item())


def compare_tensors(primitive: pointwise.Pointwise, first: Tensor, second: Any) -> bool:
    dtype = result_type((first, second))
    return truth(primitive(cast(first, dtype), cast_operand(second, dtype)))


def identical(first: Any, second: Any) -> bool:
    if isinstance(first, _BY_IDENTITY) and isinstance(second, _BY_IDENTITY):
        forbid_tracing("it asks whether two values are the same object")
    if isinstance(first, _BY_VALUE):
        return type(first) is type(second) and bool(first == second)
    return first is second and first is not UNINITIALIZED


def equal(first: Any, second: Any) -> bool:
    """Values of different kinds are unequal, even `1` and `1.0`."""
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return compare_tensors(pointwise.equal, first, second)
    if type(first) is not type(second):
        return False
    if isinstance(first, (tuple, list)):
        return len(first) == len(second) and all(map(_equal_elements, first, second))
    if isinstance(first, dict):
        same_keys = first.keys() == second.keys()
        return same_keys and all(_equal_elements(first[key], second[key]) for key in first)
    return identical(first, second)


def _equal_elements(first: Any, second: Any) -> bool:
    return identical(first, second) or equal(first, second)


def less(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor):
        return compare_tensors(pointwise.less, first, second)
    if isinstance(first, str):
        return to_bytes(first) < to_bytes(second)
    if isinstance(first, tuple):
        for a, b in zip(first, second):
            if not equal(a, b):
                return less(a, b)
        return False
    if isinstance(first, Object):
        return first is not second and _object_less(first, second)
    if isinstance(first, (int, float)):
        return bool(first < second)
    raise program_error(TypeError, f"values of type {type(first).__name__} have no order")


def _object_less(first: Object, second: Object) -> bool:
    method = first.type.methods.get("__lt__")
    takes = [argument.type for argument in method.schema.arguments] if method else []
    if not method or takes != [first.type] * 2 or method.schema.result is not BOOL:
        name = first.type.short_name
        raise program_error(
            TypeError, f"to be ordered, {name} must define `__lt__(self, other: {name}) -> bool`"
        )
    forbid_tracing("it orders objects through `__lt__`")
    return bool(method.run(first, second))
