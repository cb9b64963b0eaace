"""Window functions. They depend on no tensor, so a plan holds them as constants."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.errors import runtime_error
from relight.ops.registry.table import register
from relight.ops.tensors.creation import OPTIONS, chosen_dtype
from relight.tensor import dtypes
from relight.tensor.array_counter import reserve
from relight.tensor.core import Array, Tensor
from relight.tensor.primitives.movement import literal


# Each window's formula takes positions that run from -1 to 1.
def _hamming(places: Array, alpha: float = 0.54, beta: float = 0.46) -> Any:
    return alpha + beta * np.cos(np.pi * places)


def _blackman(places: Array) -> Any:
    return _hamming(places, 0.42, 0.5) + 0.08 * np.cos(2 * np.pi * places)


def _kaiser(places: Array, beta: float = 12.0) -> Any:
    return np.i0(beta * np.sqrt(1 - places * places)) / np.i0(beta)


def _window(shape: Callable[..., Any], length: int, *args: Any) -> Tensor:
    is_periodic, *parameters = args[:-4] or [True]
    dtype = chosen_dtype(dtypes.Category.FLOATING, *args[-4:])
    if length < 0 or not dtype.is_inexact:
        raise runtime_error(f"there is no {dtype} window of length {length}")
    reserve(length)
    places = np.linspace(-1, 1, length + is_periodic)[:length]
    return literal(shape(places, *parameters) if length > 1 else np.ones(length), dtype)


_PERIODIC = {"": "", ".periodic": "bool periodic, "}
_HAMMING = {
    ".periodic_alpha": "bool periodic, float alpha, ",
    ".periodic_alpha_beta": "bool periodic, float alpha, float beta, ",
}
_WINDOWS: dict[str, tuple[Callable[..., Any], dict[str, str]]] = {
    "hann": (lambda places: _hamming(places, 0.5, 0.5), {}),
    "hamming": (_hamming, _HAMMING),
    "blackman": (_blackman, {}),
    "bartlett": (lambda places: 1 - np.abs(places), {}),
    "kaiser": (_kaiser, {".beta": "bool periodic, float beta, "}),
}
for _name, (_shape, _overloads) in _WINDOWS.items():
    for _overload, _arguments in (_PERIODIC | _overloads).items():
        register(
            f"aten::{_name}_window{_overload}(int window_length, {_arguments}*, {OPTIONS}) -> Tensor",
            functools.partial(_window, _shape),
        )
