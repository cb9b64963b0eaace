"""Operators that get the index of a loop: arithmetic that keeps it affine, and moving views."""

from __future__ import annotations

import contextlib
import operator as python
from collections.abc import Callable, Sequence
from typing import Any

from relight.native.regions.recording.rolling.affine import (
    NotAffineError,
    as_affine,
    as_program_value,
    first_of,
    is_index,
    is_whole,
    movement_of,
)
from relight.native.regions.recording.size_operators import int_formula
from relight.ops.python import tensors
from relight.ops.registry.table import Operator
from relight.ops.tensors import shapes
from relight.tensor.core import Tensor
from relight.tensor.primitive import UntraceableError
from relight.tensor.views import slice_bound


def _position(index: Any, size: int) -> Any:
    position = index + size if index < 0 else index
    if not 0 <= position < size:
        raise IndexError("an index is out of range")
    return position


def _start(bounds: slice, size: int) -> Any:
    start = 0 if bounds.start is None else slice_bound(bounds.start, size)
    end = size if bounds.stop is None else slice_bound(bounds.stop, size)
    if movement_of(max(end - start, 0)) or movement_of(bounds.step):
        raise UntraceableError("the length of a slice changes from trip to trip")
    return start


def _moved(view: Tensor, position: Any, stride: int) -> Tensor:
    """`view` is right for the first trip."""
    return view.view(view.sizes, view.strides, (position - first_of(position)) * stride)


def select(tensor: Tensor, dim: int, index: Any) -> Tensor:
    view = shapes.select(tensor, dim, first_of(index))
    return _moved(view, _position(index, tensor.sizes[dim]), tensor.strides[dim])


def _slice(tensor: Tensor, dim: int, *bounds: Any) -> Tensor:
    view = shapes.slice_(tensor, dim, *map(first_of, bounds))
    return _moved(view, _start(slice(*bounds), tensor.sizes[dim]), tensor.strides[dim])


def _narrow(tensor: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    return shapes.narrow(
        tensor, dim, start, python.index(length) if movement_of(length) else length
    )


def _get_item(tensor: Tensor, key: Any) -> Tensor:
    entries = key if isinstance(key, tuple) else (key,)
    taking = [entry for entry in entries if entry is not None and entry is not ...]
    if not all(is_whole(entry) or type(entry) is slice for entry in taking):
        raise UntraceableError("it mixes its index with advanced indices")
    view, dim = tensors.get_item(tensor, _within_key(first_of, entries)), 0
    for entry in entries:
        if entry is ...:
            dim += tensor.ndim - len(taking)
        elif entry is not None:
            position = (_start if type(entry) is slice else _position)(entry, tensor.sizes[dim])
            view, dim = _moved(view, position, tensor.strides[dim]), dim + 1
    return view


_VIEWS: dict[str, Callable[..., Any]] = {
    "aten::select": select,
    "aten::slice": _slice,
    "aten::narrow": _narrow,
    "py::tensor_getitem": _get_item,
    "py::tensor_setitem": lambda tensor, key, value: tensors.set_item(
        _get_item(tensor, key), ..., python.index(value) if movement_of(value) else value
    ),
}


def _within_key(function: Callable[[Any], Any], key: Any) -> Any:
    if isinstance(key, tuple):
        return type(key)(_within_key(function, entry) for entry in key)
    if type(key) is slice:
        return slice(function(key.start), function(key.stop), function(key.step))
    return function(key)


def has_index(value: Any) -> bool:
    if type(value) is slice:
        value = value.start, value.stop, value.step
    return any(map(has_index, value)) if isinstance(value, tuple) else is_index(value)


def apply(operator: Operator, inputs: Sequence[Any], known: Callable[[Any], Any]) -> Any:
    """The result of an operator whose inputs have an index, or `NotImplemented`."""

    kind = operator.schema.name

    def settled(value: Any) -> Any:
        return as_affine(value) if is_index(value) else known(value)

    if kind in _VIEWS and type(inputs[0]) is Tensor:
        return _VIEWS[kind](*(_within_key(settled, value) for value in inputs))
    if kind == "py::make_slice":
        return slice(*(value if is_index(value) else known(value) for value in inputs))
    args = [as_affine(value) for value in inputs]
    if (formula := int_formula(operator)) and all(map(is_whole, args)):
        with contextlib.suppress(NotAffineError):
            return as_program_value(formula(*args))
    return NotImplemented
