"""The records of `relight.h` for ctypes, and values converted to and from them."""

from __future__ import annotations

import ctypes
import enum
import functools
import types
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint16, c_uint64, c_void_p
from typing import Any

import numpy as np

from relight.api.conversion.results import named_tuple_class
from relight.errors import program_error
from relight.native.library.protocol import CPU_DEVICE, KIND_OF, Kind, dlpack_code
from relight.tensor import dtypes
from relight.tensor.interop import is_torch_tensor
from relight.values.objects import from_bytes, to_bytes

# A type, as a library's JSON has it.
Described = Mapping[str, Any]
DEFAULT: Any = object()
_ANY: Described = {"kind": "any"}
_BY_CODE = {dlpack_code(dtype): dtype for dtype in dtypes.ALL}
_CODES = {dtype.name: code for code, dtype in _BY_CODE.items()}
_SEQUENCES = list, tuple, set, frozenset, range


class TensorView(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("dtype", c_uint16),
        ("lanes", c_uint16),
        ("sizes", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Run(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("count", c_int64))


class _Payload(ctypes.Union):
    _fields_ = (
        ("integer", c_int64),
        ("real", ctypes.c_double),
        ("run", _Run),
        ("tensor", TensorView),
    )


class Value(ctypes.Structure):
    _anonymous_ = ("payload",)
    _fields_ = (("kind", c_int64), ("payload", _Payload))


class File(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("data", c_void_p), ("size", c_int64))


Printer = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)
_function = functools.partial(ctypes.CFUNCTYPE, c_int32)


class Model(ctypes.Structure):
    _fields_ = (
        ("abi_version", c_int64),
        ("name", c_char_p),
        ("processor", c_char_p),
        ("signature", c_char_p),
        ("method_count", c_int64),
        ("method_names", c_void_p),
        ("attribute_count", c_int64),
        ("attribute_names", c_void_p),
        ("file_count", c_int64),
        ("files", POINTER(File)),
        ("create", _function(c_void_p, POINTER(c_void_p))),
        ("clone", _function(c_void_p, POINTER(c_void_p))),
        ("reset", _function(c_void_p)),
        ("destroy", ctypes.CFUNCTYPE(None, c_void_p)),
        ("error", ctypes.CFUNCTYPE(c_char_p, c_void_p)),
        ("call", _function(c_void_p, c_char_p, POINTER(Value), c_int64, POINTER(Value))),
        ("get_attribute", _function(c_void_p, c_char_p, POINTER(Value))),
        ("set_attribute", _function(c_void_p, c_char_p, POINTER(Value))),
        ("copy_tensor", _function(c_void_p, POINTER(TensorView), POINTER(TensorView))),
        ("seed", _function(c_void_p, c_uint64)),
        ("set_threads", _function(c_void_p, c_int64)),
        ("set_printer", _function(c_void_p, Printer, c_void_p)),
    )


def _choices(type_: Described) -> Sequence[Described]:
    return type_["parts"] if type_["kind"] == "union" else [type_]


def _part_types(type_: Described, count: int) -> Sequence[Described]:
    """The type of each of `count` items, or more. A dict's keys and values alternate."""
    parts: list[Described] = type_.get("parts", [_ANY])
    if type_["kind"] in ("tuple", "object"):
        return [*parts, *[_ANY] * count][:count]
    return parts if len(parts) == count else parts * count


def _adapted(given: Any, kinds: Sequence[str]) -> Any:
    """What a loaded module would take in its place, for a parameter of these kinds."""
    if isinstance(given, (enum.Enum, np.dtype)):
        return given.name
    if type(given).__module__ == "torch" and type(given).__name__ in ("device", "dtype"):
        return str(given).removeprefix("torch.")
    if getattr(given, "ndim", None) == 0 and "tensor" not in kinds:
        given = given.item() if isinstance(given, np.generic) or "any" not in kinds else given
    if isinstance(given, int) and "any" not in kinds:
        if "bool" not in kinds and "int" in kinds:
            return int(given)
        if "bool" in kinds and given in (0, 1) and {"int", "float"}.isdisjoint(kinds):
            return bool(given)
    return given


def _has_room(type_: Described, given: Any) -> bool:
    """Whether a container of this type has a place for each part of `given`."""
    if not isinstance(given, (Mapping, *_SEQUENCES)):
        return type_["kind"] == "object" and all(hasattr(given, name) for name in type_["fields"])
    return type_["kind"] not in ("tuple", "object") or len(type_.get("parts", ())) == len(given)


class Arguments:
    """Keeps alive all that its `values` point to."""

    def __init__(self, count: int) -> None:
        self.values = (Value * count)()
        self._kept: list[Any] = []
        self._is_written = False

    def put(self, position: int, given: Any, type_: Described, is_written: bool) -> None:
        self._is_written = is_written
        self._put(self.values[position], given, type_)

    def _put(self, value: Value, given: Any, type_: Described) -> None:
        kinds = [each["kind"] for each in _choices(type_)]
        given = _adapted(given, kinds)
        if given is None or given is DEFAULT:
            value.kind = Kind.NONE if given is None else Kind.DEFAULT
        elif isinstance(given, str):
            self._put_text(value, given)
        elif isinstance(given, int):
            if not -(1 << 63) <= given < 1 << 63:
                raise program_error(OverflowError, f"the int {given} does not fit in 64 bits")
            value.kind, value.integer = Kind.BOOL if isinstance(given, bool) else Kind.INT, given
        elif isinstance(given, float) and not isinstance(given, np.generic):
            value.kind, value.real = Kind.FLOAT, given
        elif hasattr(given, "__array__"):
            self._put_array(value, given)
        else:
            self._put_container(value, given, type_)

    def _put_text(self, value: Value, text: str) -> None:
        try:
            encoded = to_bytes(text)
        except UnicodeEncodeError as fault:
            raise program_error(ValueError, f"a string has no form in UTF-8: {fault}") from None
        self._kept.append(data := c_char_p(encoded))
        value.kind, value.run = Kind.STRING, (ctypes.cast(data, c_void_p), len(encoded))

    def _put_array(self, value: Value, given: Any) -> None:
        array = _as_array(given)
        size = array.itemsize
        if self._is_written and not array.flags.writeable:
            raise program_error(
                RuntimeError, "the model writes in place to a read-only array; pass a writable copy"
            )
        if array.dtype.name not in _CODES:
            raise program_error(TypeError, f"a library takes no array of the dtype {array.dtype}")
        if not array.dtype.isnative or any(stride % size for stride in array.strides):
            if self._is_written:
                raise program_error(
                    TypeError, "the model writes to an array that is not laid out as C's are"
                )
            array = array.astype(array.dtype.newbyteorder("="), "C")
        layout = c_int64 * array.ndim
        sizes, strides = layout(*array.shape), layout(*[stride // size for stride in array.strides])
        self._kept += array, sizes, strides
        code, address = _CODES[array.dtype.name], array.__array_interface__["data"][0]
        value.kind, value.tensor = (
            Kind.TENSOR,
            (address, CPU_DEVICE, 0, array.ndim, code, 1, sizes, strides, 0),
        )

    def _put_container(self, value: Value, given: Any, type_: Described) -> None:
        """A list will do for a tuple, and a tuple for a list, as in a call of a module."""
        options = _choices(type_)
        kinds = [Kind.DICT] if isinstance(given, Mapping) else [Kind.LIST, Kind.TUPLE]
        kinds = kinds if isinstance(given, (Mapping, list, set, frozenset)) else kinds[::-1]
        fitting = (
            (kind, each)
            for kind in kinds
            for each in options
            if KIND_OF.get(each["kind"]) == kind and _has_room(each, given)
        )
        kind, own = next(fitting, (kinds[0], _ANY))
        if isinstance(given, Mapping):
            items = [each for pair in given.items() for each in pair]
        elif isinstance(given, _SEQUENCES):
            items = [*given]
        elif own["kind"] == "object":
            items = [getattr(given, name) for name in own["fields"]]
        else:
            raise program_error(
                TypeError, f"a library cannot take a value of the class {type(given).__name__}"
            )
        self._kept.append(values := (Value * len(items))())
        for place, item, part in zip(values, items, _part_types(own, len(items))):
            self._put(place, item, part)
        value.kind, value.run = (
            kind,
            (ctypes.addressof(values), len(items) // (1 + (kind is Kind.DICT))),
        )


def _text(value: Value) -> str:
    return from_bytes(ctypes.string_at(value.run.data, value.run.count))


def _items(value: Value) -> Any:
    """Of a dict, each key and then its value."""
    count = value.run.count * (1 + (value.kind == Kind.DICT))
    return (Value * count).from_address(value.run.data) if count else ()


def _is_of(value: Value, type_: Described) -> bool:
    if type_["kind"] == "union":
        return any(_is_of(value, each) for each in type_["parts"])
    if KIND_OF.get(type_["kind"]) != value.kind:
        return bool(type_["kind"] == "any")
    if value.kind not in (Kind.TUPLE, Kind.LIST, Kind.DICT):
        return type_["kind"] != "enum" or _text(value) in type_["members"]
    items = _items(value)
    return _has_room(type_, range(len(items))) and all(
        map(_is_of, items, _part_types(type_, len(items)))
    )


class Results:
    """Makes Python's values of a library's. It keeps one class for each enum and named tuple."""

    def __init__(self) -> None:
        self._classes: dict[tuple[str, ...], Any] = {}

    def taken(self, value: Value, type_: Described) -> Any:
        kind = value.kind
        if kind == Kind.TENSOR:
            return _array(value.tensor)
        if kind < Kind.STRING:
            return (None, value.integer != 0, value.integer, value.real)[kind]
        options = [each for each in _choices(type_) if KIND_OF.get(each["kind"]) == kind]
        if len(options) > 1:
            options = [each for each in options if _is_of(value, each)]
        own = options[0] if options else _ANY
        if kind == Kind.STRING:
            return self._class(own)[_text(value)] if own["kind"] == "enum" else _text(value)
        inner = _items(value)
        items = [*map(self.taken, inner, _part_types(own, len(inner)))]
        if kind == Kind.DICT:
            return dict(zip(items[::2], items[1::2]))
        if own["kind"] == "object":
            return types.SimpleNamespace(**dict(zip(own["fields"], items)))
        if kind == Kind.TUPLE:
            return self._class(own)(items) if own.get("fields") else tuple(items)
        if own["kind"] == "set":
            return frozenset(items) if own.get("is_frozen") else set(items)
        return items

    def _class(self, type_: Described) -> Any:
        name, members = type_["name"], type_.get("members")
        if (key := (name, *type_["fields"], *(members or ()))) not in self._classes:
            make: Any = enum.Enum
            values = {
                each: each if value is None else value for each, value in (members or {}).items()
            }
            self._classes[key] = (
                make(name, values) if members else named_tuple_class(name, type_["fields"])
            )
        return self._classes[key]


def _as_array(given: Any) -> Any:
    if is_torch_tensor(given):
        from relight.bridge.values import to_array

        return to_array(given)
    if type(given).__name__ == "MaskedArray":
        raise program_error(TypeError, "a library takes no masked array; fill it with `.filled()`")
    return np.asarray(given)


def _array(view: TensorView) -> Any:
    array = np.empty(view.sizes[: view.rank], _BY_CODE[view.dtype].numpy)
    ctypes.memmove(array.__array_interface__["data"][0], view.data, array.nbytes)
    return array
