"""Reads command-line arguments as the values that a method's signature asks for."""

from __future__ import annotations

import ast
import json
import tokenize
from typing import Any

import numpy as np

from relight.api.results import enum_class
from relight.errors import Error
from relight.types import structural as types
from relight.types.nominal import EnumType
from relight.types.structural import DictType, ListType, TupleType, Type, alternatives

_FAULTS = (SyntaxError, ValueError, TypeError, MemoryError, RecursionError)


def parse_argument(text: str, wanted: Type) -> Any:
    value = _literal(text)
    if wanted is types.STR and not isinstance(value, str):
        return text
    return _adapt(value, wanted)


def _literal(text: str) -> Any:
    """Text that is no literal stands for itself, so that names and paths need no quotes."""
    for parse in (ast.literal_eval, json.loads, float):
        try:
            return parse(text.strip())
        except _FAULTS:
            continue
    return text


def _adapt(value: Any, wanted: Type) -> Any:
    """Loads the files and builds the arrays that `value` stands for. The call checks the rest."""
    options = alternatives(wanted)
    if isinstance(value, str):
        if types.TENSOR in options and (types.STR not in options or value.lower().endswith(".npy")):
            return _load(value)
        for option in options:
            if isinstance(option, EnumType):
                return enum_class(option).__members__.get(value, value)
        return value
    for option in options:
        if isinstance(option, ListType) and isinstance(value, (list, tuple)):
            return [_adapt(item, option.element) for item in value]
        if (
            isinstance(option, TupleType)
            and isinstance(value, (list, tuple))
            and len(value) == len(option.parts)
        ):
            return tuple(map(_adapt, value, option.parts))
        if isinstance(option, DictType) and isinstance(value, dict):
            return {key: _adapt(item, option.value) for key, item in value.items()}
    is_tensor = types.without_none(wanted) is types.TENSOR or (
        types.TENSOR in options and isinstance(value, list)
    )
    return _array(value) if is_tensor and value is not None else value


def _load(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as fault:
        raise Error(
            f"cannot read the tensor {path!r}: {fault.strerror}; give a .npy file or a nested list"
        ) from None
    except (EOFError, tokenize.TokenError, *_FAULTS) as fault:
        raise Error(f"{path!r} is not a readable .npy file: {fault}") from None


def _array(value: Any) -> Any:
    try:
        array = np.array(value)
    except ValueError:
        raise Error("the nested lists of a tensor must have equal lengths") from None
    if array.dtype.kind not in "bif":
        raise Error(f"a tensor holds bools, ints or floats, which {str(value)[:60]} does not")
    # As `torch.tensor` would.
    return array.astype(np.float32) if array.dtype.kind == "f" else array
