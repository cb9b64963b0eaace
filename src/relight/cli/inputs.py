"""Reads words and files as values of the types that a method asks for."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from relight.api.conversion.results import enum_class
from relight.api.objects.descriptions import fields_of
from relight.cli.files import SUFFIXES, Arrays, Sources, read_value, suffix_of
from relight.cli.json_form import NOT_FINITE, dtype_named, from_json, to_array, to_number
from relight.errors import Error, with_suggestion
from relight.types import structural as types
from relight.types.nominal import ClassType, EnumType
from relight.types.structural import (
    DictType,
    ListType,
    NamedTupleType,
    TupleType,
    Type,
    alternatives,
)

SIZE_NAME = "[A-Z]+"
_SIZE = rf"(?:\d+|{SIZE_NAME})"
_MADE = re.compile(rf"(zeros|ones|rand|randn):((?:{_SIZE}(?:x{_SIZE})*)?)(?::(\w+))?")
_NUMERIC = {types.TENSOR, types.INT, types.FLOAT, types.BOOL, types.COMPLEX, types.ANY}
_FAULTS = (SyntaxError, ValueError, TypeError, MemoryError, RecursionError)


class Reader:
    """For one call, whose random tensors are the same each time. `sources` gets each file.

    `sizes` has the size for each name, as in `randn:Nx48`, if the command takes those.
    """

    def __init__(self, sources: Sources, sizes: Mapping[str, int] | None = None) -> None:
        self._seed = 0
        self._sizes = sizes
        self._sources = sources

    def _file(self, path: str) -> Any:
        self._sources.add(path)
        return read_value(path)

    def word(self, text: str, wanted: Type) -> Any:
        """The value that one word of the command line stands for, not yet fitted to `wanted`."""
        value = _literal(text)
        if types.without_none(wanted) is types.STR:
            is_meant = isinstance(value, str) or (value is None and wanted is not types.STR)
            return value if is_meant else text
        if isinstance(value, str) and types.STR not in alternatives(wanted):
            if suffix_of(value) in SUFFIXES:
                return self._file(value)
        return self._resolved(value, wanted)

    def _resolved(self, value: Any, wanted: Type) -> Any:
        """Reads the files, and makes the tensors, that strings in `value` name."""
        options = alternatives(wanted)
        if isinstance(value, str) and (types.TENSOR in options or types.ANY in options):
            may_be_text = types.STR in options or types.ANY in options
            if made := _MADE.fullmatch(value):
                if self._sizes is not None or not (name := re.search(SIZE_NAME, made[2])):
                    return self._made(*made.groups())
                if not may_be_text:
                    raise Error(f"{value[:60]!r} needs a number: only `compile` takes {name[0]}")
            if suffix_of(value) in SUFFIXES:
                return self._file(value)
            if not may_be_text and value not in NOT_FINITE:
                raise Error(
                    f"{value[:60]!r} is not a tensor: give a .npy, .npz or .json file, "
                    "a nested list, or a shape such as `zeros:1x48`"
                )
        if isinstance(value, (list, tuple, dict)) and (parts := _parts(value, wanted)):
            items = value.values() if isinstance(value, dict) else value
            resolved = map(self._resolved, items, parts)
            return dict(zip(value, resolved)) if isinstance(value, dict) else type(value)(resolved)
        return value

    def _made(self, kind: str, sizes: str, dtype_name: str | None) -> Any:
        named = {} if self._sizes is None else self._sizes
        shape = [int(size) if size.isdigit() else named[size] for size in sizes.split("x") if size]
        dtype = dtype_named(dtype_name or "float32")
        self._seed += 1
        try:
            if kind in ("zeros", "ones"):
                return np.full(shape, kind == "ones", dtype)
            if dtype.kind in "biu":
                raise Error(f"`{kind}` makes floats, not {dtype}")
            random = np.random.default_rng(self._seed)
            draw = random.random if kind == "rand" else random.standard_normal
            return np.asarray(draw(shape)).astype(dtype)
        except (ValueError, MemoryError):
            raise Error(f"a tensor of {sizes} is too large") from None


def _literal(text: str) -> Any:
    """Text that is no literal stands for itself, so that names and paths need no quotes."""
    for parse in (from_json, ast.literal_eval, float):
        try:
            with warnings.catch_warnings(action="ignore"):
                return parse(text.strip())
        except _FAULTS:
            continue
    return text


def _container(value: Any, wanted: Type) -> Type | None:
    """The alternative of `wanted` that a list, a tuple or a dict is read as."""
    for option in alternatives(wanted):
        if isinstance(value, dict):
            if isinstance(option, (DictType, NamedTupleType, ClassType)):
                return option
        elif isinstance(option, ListType) or (
            isinstance(option, TupleType) and len(value) == len(option.parts)
        ):
            if not (types.TENSOR in alternatives(wanted) and _is_misfit(value, option)):
                return option
    return None


def _is_misfit(value: Any, container: Type) -> bool:
    """Whether `value` holds numbers, and `container` has no place for one."""
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return isinstance(value, (int, float)) and _NUMERIC.isdisjoint(container.walk())


def _parts(value: Any, wanted: Type) -> list[Type]:
    """The type for each item of a container. Empty if `wanted` has no place for it."""
    container = _container(value, wanted)
    if isinstance(container, (ListType, DictType)):
        return [container.parts[-1]] * len(value)
    if isinstance(value, dict) and isinstance(container, (NamedTupleType, ClassType)):
        return [fields_of(container).get(key, types.ANY) for key in value]
    if container is None:
        return [types.ANY] * len(value) if wanted is types.ANY else []
    return list(container.parts)


def takes_keys(wanted: Type) -> bool:
    return wanted is types.ANY or _container({}, wanted) is not None


def fitted(value: Any, wanted: Type) -> Any:
    """Builds the arrays, tuples and enum members that `value` stands for. The call checks it."""
    options = alternatives(wanted)
    if isinstance(value, Arrays) and not takes_keys(wanted):
        is_one = len(value) == 1 and _container([None], wanted) is None
        return fitted(next(iter(value.values())) if is_one else list(value.values()), wanted)
    if isinstance(value, np.ndarray):
        is_tensor = types.TENSOR in options or wanted is types.ANY
        if is_tensor or (value.ndim and types.TENSOR in wanted.walk()):
            # An array is not cut into tensors, which would lose its dtype or guess at its meaning.
            return value
        value = value.tolist()
    if isinstance(value, (list, tuple, dict)):
        if container := _container(value, wanted):
            return _fitted_container(value, container)
        if types.TENSOR in options and not any(isinstance(each, np.ndarray) for each in value):
            return to_array(value)
    if types.STR not in options and wanted is not types.ANY:
        value = to_number(value)
    if isinstance(value, float) and types.without_none(wanted) is types.INT:
        # JSON has one kind of number, and some of its writers give each a point.
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    for option in options:
        if isinstance(option, EnumType) and isinstance(value, str) and types.STR not in options:
            if value not in option.members:
                message = f"{option.short_name} has no member {value!r}"
                raise Error(with_suggestion(message, value, option.members))
            return enum_class(option)[value]
    if types.without_none(wanted) is types.TENSOR and value is not None:
        return to_array(value)
    return value


def _fitted_container(value: Any, container: Type) -> Any:
    given = value.values() if isinstance(value, dict) else value
    items = list(map(fitted, given, _parts(value, container)))
    if not isinstance(value, dict):
        return items if isinstance(container, ListType) else tuple(items)
    if isinstance(container, DictType):
        keys = [_fitted_key(key, container.key) for key in value]
        if len(set(keys)) < len(keys):
            raise Error(f"two of the keys {list(value)} are the same {container.key}")
        return dict(zip(keys, items))
    assert isinstance(container, (NamedTupleType, ClassType))
    name = container.name.rpartition(".")[2]
    fields, named = fields_of(container), dict(zip(value, items))
    if named.keys() != fields.keys():
        raise Error(f"{name} has the fields {list(fields)}, not {list(named)}")
    if isinstance(container, NamedTupleType):
        return tuple(named[field] for field in fields)
    # A caller's instance matches by the name of its class.
    instance = type(name, (), {})()
    vars(instance).update(named)
    return instance


def _fitted_key(key: Any, wanted: Type) -> Any:
    """The keys of JSON and of .npz files are always text."""
    is_number = wanted in (types.INT, types.FLOAT, types.BOOL)
    if is_number and isinstance(key, str) and isinstance(number := _literal(key), (int, float)):
        return number
    return key
