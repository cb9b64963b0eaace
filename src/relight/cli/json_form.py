"""Values as JSON, which has no tensors, NaN or infinity of its own."""

from __future__ import annotations

import enum
import json
import math
from typing import Any

import numpy as np

from relight.api.futures import ScriptFuture
from relight.api.module import ScriptObject
from relight.errors import Error

NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
TENSOR_KEYS = frozenset(("dtype", "shape", "data"))


def to_json(value: Any) -> str:
    """In ASCII alone, so that no character of it means anything to a terminal."""
    return json.dumps(_plain(value), allow_nan=False).replace("\x7f", "\\u007f")


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, (bool, int, str)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, complex):
        return {"real": _plain(value.real), "imag": _plain(value.imag)}
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.name, "shape": value.shape, "data": _elements(value)}
    if isinstance(value, dict):
        return {_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, map(_plain, value)))
    if isinstance(value, (list, tuple)):
        return list(map(_plain, value))
    if isinstance(value, ScriptFuture):
        return _plain(value.wait())
    if isinstance(value, ScriptObject):
        slots = value._relight_object.type.slots
        return {name: _plain(value.__getattr__(name)) for name in slots}
    raise Error(f"a `{type(value).__name__}` has no form in JSON")


def _elements(array: np.ndarray[Any, Any]) -> Any:
    is_ready = array.dtype.kind in "biu" or (array.dtype.kind == "f" and np.isfinite(array).all())
    return array.tolist() if is_ready else _plain(array.tolist())


def _key(key: Any) -> str:
    plain = _plain(key)
    return plain if isinstance(plain, str) else json.dumps(plain)
