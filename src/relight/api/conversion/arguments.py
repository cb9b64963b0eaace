"""Turns the caller's values into run-time values, checking them against a signature."""

from __future__ import annotations

import contextlib
import enum
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from relight.api.conversion.futures import ScriptFuture
from relight.errors import ExecutionError, an, program_error, unsupported, with_suggestion
from relight.ops.registry.custom import class_of
from relight.tensor import interop
from relight.tensor.core import Array, Storage, Tensor
from relight.tensor.dtypes import BY_NAME, DType
from relight.tensor.modes import HAS_TORCH_CALLER, IS_IN_CALL
from relight.tensor.sparse import LAYOUTS, SparseArray, checked_sparse
from relight.types import structural as types
from relight.types.nominal import ClassType, EnumType, type_text
from relight.types.python import VarTupleType
from relight.types.schema import Argument
from relight.types.structural import DictType, ListType, NamedTupleType, TupleType, Type, UnionType
from relight.types.subtyping import is_subtype
from relight.values.capsules import CustomClass
from relight.values.constant_pool import ConstantPool
from relight.values.objects import Device, EnumMember, Object, new_object
from relight.values.references import RRef, reference_fits

if TYPE_CHECKING:
    from relight.bridge.calls import TorchTensors

_OWN_CLASSES = {types.BOOL: bool, types.INT: int, types.FLOAT: float, types.STR: str}
_OWN_TYPES = {class_: type_ for type_, class_ in _OWN_CLASSES.items()}
_INTS = range(-1 << 63, 1 << 63)


class _CodeOwner(Protocol):
    """What converting a handle needs of its `Model`."""

    pools: set[ConstantPool]


class Handle:
    """The caller's reference to a run-time object."""

    # The prefix keeps these clear of the archive's own names.
    __slots__ = ("_relight_model", "_relight_object")
    _relight_model: _CodeOwner
    _relight_object: Object


class _MismatchError(Exception):
    def __init__(self, path: str, fault: str, builtin: type[Exception] = TypeError) -> None:
        super().__init__(f"`{path}` {fault}")
        self.builtin = builtin


def bind(
    name: str, formals: Sequence[Argument], args: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """The values given for each parameter. Those with defaults may be absent."""
    positional = [formal.name for formal in formals if not formal.keyword_only]
    given = dict(zip(positional, args))
    faults = [f"takes {len(positional)} arguments, not {len(args)}"] * (len(args) > len(positional))
    known = {formal.name for formal in formals}
    unknown = [key for key in keywords if key not in known]
    faults += [with_suggestion(f"has no argument `{key}`", key, known) for key in unknown]
    faults += [f"got `{key}` twice" for key in keywords if key in given]
    given.update(keywords)
    faults += [
        f"is missing `{f.name}`" for f in formals if f.name not in given and not f.has_default
    ]
    if faults:
        signature = ", ".join(f"{formal.name}: {type_text(formal.type)}" for formal in formals)
        raise program_error(TypeError, f"{name}({signature}) {faults[0]}")
    return given


class _Unshared(Storage):
    """A copy of a caller's array. Just before the first write, it saves what it holds."""

    __slots__ = ("_before", "_copy")

    def __init__(self, data: Array) -> None:
        # A resize gives the storage other `data`.
        self._copy = data
        self._before: Array | None = None
        super().__init__(data)

    @property
    def is_written(self) -> bool:
        return self._is_written

    @is_written.setter
    def is_written(self, is_written: bool) -> None:
        if is_written and self._before is None:
            self._before = self._copy.copy()
        vars(Storage)["is_written"].fset(self, is_written)

    def store_changes(self, original: Array) -> None:
        """Leaves the other elements alone, since another thread may be writing to them."""
        if self._before is not None:
            copy, bits = self._copy, np.dtype((np.void, self._copy.itemsize))
            np.copyto(original, copy, where=copy.view(bits) != self._before.view(bits))
            np.copyto(self._before, copy)


class Importer:
    """Arrays are shared with the caller, or with `copies`, copied. Containers are always copied."""

    def __init__(self, context: str, copies: bool = False) -> None:
        self._context = context
        self._copies = copies
        self._tensors: dict[int, tuple[Any, Tensor]] = {}
        self._unshared: list[tuple[Array, _Unshared]] = []
        # Set by the first of PyTorch's tensors.
        self.torch_tensors: TorchTensors | None = None
        self._arrays: dict[int, tuple[Any, Array]] = {}

    def convert(self, value: Any, type_: Type, name: str) -> Any:
        try:
            return self._convert(value, type_, name)
        except _MismatchError as mismatch:
            raise self._reworded(mismatch) from None

    def convert_all(self, values: Sequence[Any], formals: Sequence[Argument]) -> tuple[Any, ...]:
        converted = []
        try:
            for value, formal in zip(values, formals):
                converted.append(self._convert(value, formal.type, formal.name))
        except _MismatchError as mismatch:
            raise self._reworded(mismatch) from None
        return tuple(converted)

    def _reworded(self, mismatch: _MismatchError) -> Exception:
        return program_error(mismatch.builtin, f"{self._context}: {mismatch}")

    def recognise(self, array: Array, tensor: Tensor) -> None:
        """Says that `array`, if it comes back, is `tensor` itself."""
        self._tensors[id(array)] = array, tensor

    @property
    def needs_write_back(self) -> bool:
        return bool(self._unshared)

    def write_back(self) -> None:
        """Lets in-place writes reach the arrays whose memory a tensor could not share."""
        for array, copy in self._unshared:
            for value, other in self._tensors.values():
                is_written = copy.is_written or other.storage.is_written
                if other.storage is not copy and is_written and np.may_share_memory(array, value):
                    raise unsupported(
                        "writing to an argument that overlaps another, where one of them is "
                        "reversed, byte-swapped or unaligned"
                    )
            copy.store_changes(array)

    def _convert(self, value: Any, type_: Type, path: str) -> Any:
        if type_ is types.TENSOR and isinstance(value, (np.ndarray, np.generic)):
            return self._tensor(value, path)
        if _OWN_TYPES.get(type(value)) is type_ and (type_ is not types.INT or value in _INTS):
            return value
        if type_ is types.TENSOR and interop.is_torch_tensor(value):
            return self._torch_tensor(value, path)
        if type_ is types.TENSOR and isinstance(value, SparseArray):
            return self._sparse(value, path)
        if isinstance(type_, UnionType):
            return self._alternative(value, type_, path)
        if isinstance(type_, ListType) and isinstance(value, (list, tuple)):
            if _are_ready(value, type_.element):
                return list(value)
            return [
                self._convert(item, type_.element, f"{path}[{i}]") for i, item in enumerate(value)
            ]
        if isinstance(type_, TupleType) and isinstance(value, (list, tuple)):
            if len(value) != len(type_.parts):
                raise _MismatchError(path, f"must be {type_}, not {len(value)} items")
            pairs = enumerate(zip(value, type_.parts))
            items = [self._convert(item, part, f"{path}[{i}]") for i, (item, part) in pairs]
            return (type_.python_class or tuple)(items)
        if isinstance(type_, NamedTupleType) and type(value).__name__ == type_text(type_):
            # An exported program has a named tuple where its model had a dataclass.
            held = getattr(value, "__dict__", {})
            if held.keys() >= {*type_.fields}:
                return self._convert([held[name] for name in type_.fields], type_, path)
        if isinstance(type_, VarTupleType) and isinstance(value, (list, tuple)):
            return (type_.python_class or tuple)(self._convert(value, ListType(*type_.parts), path))
        if isinstance(type_, DictType) and isinstance(value, Mapping):
            return {
                self._convert(key, type_.key, f"key {key!r} of {path}"): self._convert(
                    item, type_.value, f"{path}[{key!r}]"
                )
                for key, item in value.items()
            }
        if isinstance(value, Handle) and is_subtype(value._relight_object.type, type_):
            if value._relight_object.type is not type_:
                # Behind an interface, it may be kept by a model that does not own its code.
                for pool in value._relight_model.pools:
                    pool.disown()
            return value._relight_object
        if isinstance(type_, CustomClass):
            if not isinstance(value, type_.python_type):
                _refuse(value, an(type_.registered_name), path)
            return type_.wrap(value)
        if isinstance(value, RRef):
            if not reference_fits(value, type_):
                raise _MismatchError(path, f"must be {type_}, not {value._relight_type}")
            return value
        if isinstance(value, ScriptFuture):
            if not is_subtype(value._future.type, type_):
                raise _MismatchError(path, f"must be {type_}, not {value._future.type}")
            return value._future
        if isinstance(type_, (ClassType, EnumType)) and type(value).__name__ == type_.short_name:
            return self._by_name(value, type_, path)
        if type_ is types.ANY:
            natural = class_of(type(value)) or _natural_type(value)
            if natural is types.ANY:
                _refuse(value, "a TorchScript value", path)
            return self._convert(value, natural, path)
        return _scalar(value, type_, path)

    def _tensor(self, value: Any, path: str) -> Tensor:
        if known := self._tensors.get(id(value)):
            return known[1]
        if type(value) is not np.ndarray and type(value).__name__ == "MaskedArray":
            raise _MismatchError(path, "is a masked array; fill it first, with `.filled()`")
        array = np.asarray(value)
        try:
            tensor = (None if self._copies else interop.share(array)) or self._copy(array)
        except ExecutionError as fault:
            raise _MismatchError(path, f"cannot be a tensor: {fault}") from None
        tensor.storage.is_resizable = self._copies
        self._tensors[id(value)] = value, tensor
        return tensor

    def _sparse(self, value: SparseArray, path: str) -> Tensor:
        if value.layout not in LAYOUTS:
            raise _MismatchError(path, f"must have one of the layouts {list(LAYOUTS)}", ValueError)
        sizes = self._convert(value.shape, ListType(types.INT), f"{path}.shape")
        parts = self._convert([*value.indices, value.values], ListType(types.TENSOR), path)
        return checked_sparse(LAYOUTS[value.layout], sizes, parts)

    def _torch_tensor(self, value: Any, path: str) -> Tensor:
        from relight.bridge.composites import is_sparse, sparse_from_torch
        from relight.bridge.values import to_array

        if is_sparse(value):
            return sparse_from_torch(value, lambda part: self._torch_tensor(part, path))
        if id(value) not in self._arrays:
            array = to_array(value.cpu(), is_constant=True) if self._copies else to_array(value)
            self._arrays[id(value)] = value, array
        tensor = self._tensor(self._arrays[id(value)][1], path)
        if not self._copies:
            HAS_TORCH_CALLER.set(IS_IN_CALL.get())
            self.with_torch().take(tensor, value)
        return tensor

    def with_torch(self) -> TorchTensors:
        from relight.bridge.calls import TorchTensors

        self.torch_tensors = self.torch_tensors or TorchTensors()
        return self.torch_tensors

    def _copy(self, array: Array) -> Tensor:
        tensor = interop.copy_of(array)
        if not self._copies:
            storage = tensor.known_storage = _Unshared(tensor.array)
            storage.data.flags.writeable = array.flags.writeable
            self._unshared.append((array, storage))
        return tensor

    def _alternative(self, value: Any, type_: UnionType, path: str) -> Any:
        if inner := type_.optional_of():
            return None if value is None else self._convert(value, inner, path)
        # The value's own kind comes first, so that an int stays one where a float would do too.
        natural = _natural_type(value)
        for part in sorted(
            type_.parts, key=lambda part: (part != natural, type(part) is not type(natural))
        ):
            with contextlib.suppress(_MismatchError):
                return self._convert(value, part, path)
        return _refuse(value, type_, path)

    def _by_name(self, value: Any, type_: ClassType | EnumType, path: str) -> Any:
        """The caller's own enum member or instance, for the archive's class of the same name."""
        if isinstance(type_, EnumType):
            if not isinstance(value, enum.Enum) or value.name not in type_.members:
                raise _MismatchError(path, f"must be one of {list(type_.members)}, not {value!r}")
            source: Any = type_.python_class
            return source[value.name] if source else EnumMember(type_, value.name)
        fields, instance = getattr(value, "__dict__", {}), new_object(type_)
        for name, slot in type_.slots.items():
            if name not in fields:
                raise _MismatchError(path, f"lacks the attribute `{name}` of {type_.short_name}")
            instance.set(
                slot, self._convert(fields[name], type_.slot_types[slot], f"{path}.{name}")
            )
        return instance


def _are_ready(values: Sequence[Any], type_: Type) -> bool:
    """Whether these need no conversion, which is quick to tell even of a long list."""
    kind = _OWN_CLASSES.get(type_) if isinstance(type_, types.Atom) else None
    if kind is None or not {kind}.issuperset(map(type, values)):
        return False
    return kind is not int or not values or (min(values) in _INTS and max(values) in _INTS)


def _natural_type(value: Any) -> Type:
    if known := _OWN_TYPES.get(type(value)):
        return known
    if interop.is_torch_tensor(value):
        return types.TENSOR
    if isinstance(value, tuple):
        return TupleType(*[types.ANY] * len(value))
    kinds: list[tuple[Any, Type]] = [
        (type(None), types.NONE),
        ((np.ndarray, SparseArray), types.TENSOR),
        ((bool, np.bool_), types.BOOL),
        (numbers.Integral, types.INT),
        (numbers.Real, types.FLOAT),
        (numbers.Complex, types.COMPLEX),
        (str, types.STR),
        (list, ListType(types.ANY)),
        (Mapping, DictType(types.ANY, types.ANY)),
    ]
    return next((type_ for kind, type_ in kinds if isinstance(value, kind)), types.ANY)


def _scalar(value: Any, type_: Type, path: str) -> Any:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    elif interop.is_torch_tensor(value) and not value.ndim and not value.requires_grad:
        value = value.item()
    natural = _natural_type(value)
    if type_ is types.NUMBER and natural in (types.BOOL, types.INT, types.FLOAT, types.COMPLEX):
        type_ = natural
    if type_ is types.INT and natural in (types.INT, types.BOOL):
        if int(value) not in _INTS:
            raise _MismatchError(path, "does not fit in a 64-bit int", OverflowError)
        return int(value)
    if type_ is types.FLOAT and natural in (types.FLOAT, types.INT):
        return float(value)
    if type_ is types.COMPLEX and natural in (types.COMPLEX, types.FLOAT, types.INT):
        return complex(value)
    if type_ is types.BOOL and natural in (types.BOOL, types.INT) and value in (0, 1):
        return bool(value)
    if type_ is natural and type_ in (types.STR, types.NONE):
        return value and str.__str__(value)
    if type_ is types.DEVICE and (natural is types.STR or type(value).__name__ == "device"):
        return Device.parse(str(value))
    if type_.python_class is DType and str(value).removeprefix("torch.") in BY_NAME:
        return BY_NAME[str(value).removeprefix("torch.")]
    return _refuse(value, type_, path)


def _refuse(value: Any, wanted: object, path: str) -> Any:
    given = type(value)
    fault = f"must be {wanted}, not {given.__name__}"
    if wanted is types.TENSOR:
        fault = f"must be a tensor, not {given.__name__}; make one with `numpy.array`"
    raise _MismatchError(path, fault)
