"""Values as JSON, which has no tensors, NaN or infinity of its own."""

from __future__ import annotations

import enum
import json
import math
from typing import Any

import numpy as np

from relight.errors import Error, an
from relight.tensor.dtypes import BY_NAME

NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def to_json(value: Any) -> str:
    """In printable ASCII alone, so that no character of it means anything to a terminal."""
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
        entries = {_key(key): _plain(item) for key, item in value.items()}
        if len(entries) < len(value):
            raise Error("two keys of a dict have one form in JSON")
        return entries
    if isinstance(value, (list, tuple)):
        return list(map(_plain, value))
    raise Error(f"{an(type(value).__name__)} has no form in JSON")


def _elements(array: np.ndarray[Any, Any]) -> Any:
    is_ready = array.dtype.kind in "biu" or (array.dtype.kind == "f" and np.isfinite(array).all())
    return array.tolist() if is_ready else _plain(array.tolist())


def _key(key: Any) -> str:
    plain = _plain(key)
    return plain if isinstance(plain, str) else json.dumps(plain)


def from_json(text: str | bytes) -> Any:
    return json.loads(text, object_pairs_hook=_object)


def _object(pairs: list[tuple[str, Any]]) -> Any:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if entries.setdefault(key, value) is not value:
            raise Error(f"the key {key!r} comes twice in one object")
    return entries


def is_tensor_form(entries: dict[str, Any]) -> bool:
    return {"data"} <= entries.keys() <= {"dtype", "shape", "data"}


def to_array(value: Any) -> Any:
    """From nested lists, of the dtype that `torch.tensor` would give, or from `to_json`'s form."""
    if not isinstance(value, dict):
        array = _numbers(value)
        narrow = {"f": np.float32, "c": np.complex64}.get(array.dtype.kind)
        return _cast(array, np.dtype(narrow or array.dtype))
    if not is_tensor_form(value):
        raise Error(
            "a tensor is a nested list, or an object with `data` and perhaps `dtype` and `shape`; "
            f"this has {', '.join(map(repr, value)) or 'no keys'}"
        )
    if "dtype" in value:
        array = _cast(_numbers(value["data"]), dtype_named(value["dtype"]))
    else:
        array = to_array(value["data"])
    try:
        return array.reshape(value.get("shape", array.shape))
    except (TypeError, ValueError):
        raise Error(f"{array.size} numbers do not make a tensor of {value['shape']}") from None


def dtype_named(name: object) -> np.dtype[Any]:
    if not isinstance(name, str) or name not in BY_NAME:
        raise Error(f"there is no dtype {name!r}; there are {', '.join(BY_NAME)}")
    return BY_NAME[name].numpy


def _numbers(value: Any) -> Any:
    try:
        array = np.array(value)
        if array.dtype.kind not in "bifc" or _may_hold_long_ints(array):
            array = np.array(_as_numbers(value))
    except ValueError:
        raise Error("the nested lists of a tensor must have equal lengths") from None
    return array


def _may_hold_long_ints(array: Any) -> bool:
    """NumPy makes floats of them."""
    return array.dtype.kind == "f" and bool((np.abs(array) >= 2.0**63).any())


def _as_numbers(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(_as_numbers, value))
    number = to_number(value)
    if not isinstance(number, (int, float, complex)):
        raise Error(f"a tensor holds numbers, and {repr(value)[:60]} is none")
    if isinstance(number, int) and not -1 << 63 <= number < 1 << 63:
        raise Error(f"{str(number)[:60]} does not fit in a 64-bit int")
    return number


def to_number(value: Any) -> Any:
    """The number that `to_json` writes so, or else `value` itself."""
    if isinstance(value, dict) and value.keys() == {"real", "imag"}:
        parts = [to_number(value[name]) for name in ("real", "imag")]
        return complex(*parts) if all(isinstance(n, (int, float)) for n in parts) else value
    return NOT_FINITE.get(value, value) if isinstance(value, str) else value


def _cast(array: Any, dtype: np.dtype[Any]) -> Any:
    """Floats may round, but no other value may change."""
    is_exact = dtype.kind in "biu"
    if array.dtype.kind != "c" or dtype.kind == "c":
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
        if (result == array if is_exact else np.isfinite(result) == np.isfinite(array)).all():
            return result
    raise Error(f"a tensor of {dtype} cannot hold all of these numbers")
