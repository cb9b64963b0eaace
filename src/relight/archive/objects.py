"""Rebuilds tensors and objects from an archive's pickles. These are all the globals it knows."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, NoReturn

import numpy as np

from relight.archive.container import Container
from relight.archive.needs import needs_of
from relight.archive.unpickler import unpickle
from relight.errors import ArchiveError, ExecutionError, an
from relight.interpreter.engine import as_program
from relight.ir.function import Function
from relight.tensor import dtypes, quantization
from relight.tensor.core import TRAINABLE, Array, Storage, Tensor
from relight.tensor.dtypes import DType
from relight.tensor.layout import extent
from relight.types.nominal import ClassType, EnumType
from relight.types.structural import Type
from relight.values.capsules import CustomClass
from relight.values.conformance import conforms, type_of
from relight.values.objects import Device, EnumMember, Object

_MOST_DIMENSIONS = 64
# Of a size, a stride or an offset. In bytes it then fits an int64, whatever the dtype.
_MOST_ELEMENTS = 1 << 56
_STORAGE_DTYPES = {f"{dtype.title}Storage": dtype for dtype in dtypes.ALL} | {
    f"{kind.title}Storage": kind.stored for kind in quantization.KINDS
}
_QUANTIZED_KINDS = {kind.stored: kind for kind in quantization.KINDS}
_SCHEMES = ("per_tensor_affine", "per_channel_affine", "per_channel_affine_float_qparams")

Unrestored = dict[Object, Any]


class _TypedStorage(NamedTuple):
    storage: Storage
    dtype: DType


def _rebuild_tensor(
    held: _TypedStorage, offset: int, sizes: Any, strides: Any, *rest: Any
) -> Tensor:
    # The rest is `requires_grad`, backward hooks, and flags of lazily negated views.
    if any(rest[2:]):
        raise ArchiveError("it holds a lazily negated or conjugated tensor, which is not supported")
    sizes, strides = tuple(sizes), tuple(strides)
    if not (type(held) is _TypedStorage and len(sizes) == len(strides) <= _MOST_DIMENSIONS):
        raise ValueError(f"a tensor of {len(sizes)} dimensions lacks a storage or strides to match")
    is_sane = all(type(n) is int and 0 <= n < _MOST_ELEMENTS for n in (offset, *sizes, *strides))
    if not (is_sane and prod(filter(None, sizes)) < _MOST_ELEMENTS):
        raise ValueError(f"a tensor has shape {sizes}, strides {strides} and offset {offset}")
    if 0 not in sizes and offset + extent(sizes, strides) > held.storage.data.size:
        raise ValueError(f"a tensor of shape {list(sizes)} reaches outside its storage")
    tensor = Tensor(held.storage, held.dtype, sizes, strides, offset)
    if any(rest[:1]) and held.dtype.is_inexact:
        tensor.mark(TRAINABLE)
    return tensor


def _rebuild_quantized(
    held: _TypedStorage, offset: int, sizes: Any, strides: Any, quantizer: Any, *rest: Any
) -> Tensor:
    codes = _rebuild_tensor(held, offset, sizes, strides)
    kind = _QUANTIZED_KINDS[codes.dtype]
    dtype: DType
    match quantizer:
        case ("per_tensor_affine", float() as scale, int() as zero_point):
            dtype = quantization.per_tensor(kind, scale, zero_point)
        case (str(), Tensor() | list() as scales, Tensor() | list() as zero_points, int() as axis):
            factors, offsets = map(_per_channel_values, (scales, zero_points))
            dtype = quantization.per_channel(codes, kind, factors, offsets, axis)
        case _:
            raise ValueError("a quantized tensor has no scale or no zero point")
    return quantization.retyped(codes, dtype)


def _per_channel_values(saved: Tensor | list[Any]) -> Array:
    if isinstance(saved, list):
        # PyTorch 1.4 and older saved these as lists.
        if not all(type(each) in (int, float) for each in saved):
            raise ValueError("a scale or a zero point is no number")
        return np.array(saved)
    if saved.numel > saved.storage.data.size:
        raise ValueError("a quantized tensor has more channels than scales or zero points")
    return saved.array


def _first(value: Any, *rest: Any) -> Any:
    return value


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_qtensor": _rebuild_quantized,
    "torch.jit._pickle.restore_type_tag": _first,
    **{
        f"torch.jit._pickle.build_{kind}list": _first
        for kind in ("int", "double", "bool", "tensor")
    },
    # A tensor's hooks, which are always none. `dict` itself would hash whatever it is given.
    "collections.OrderedDict": lambda: {},  # noqa: PIE807
    "torch.device": Device.parse,
    "builtins.complex": complex,
}


def _check_state(class_: ClassType, restore: Function, state: Any) -> None:
    if not conforms(state, wanted := restore.schema.arguments[1].type):
        name = class_.registered_name if isinstance(class_, CustomClass) else class_.short_name
        raise ArchiveError(
            f"the saved state of {an(name)} is `{type_of(state)}`, "
            f"but its `__setstate__` takes `{wanted}`"
        )


def _restore(target: Object, restore: Function, state: Any) -> None:
    """If that needs something missing, the rest of the archive may still be of use."""
    try:
        as_program(restore.run, target, state)
    except ExecutionError as error:
        if not error._is_refusal or isinstance(target.type, CustomClass):
            raise
        first = error.args[0].removeprefix("relight does not support ")
        needs = dict.fromkeys([first.partition("; it knows")[0], *needs_of(restore)])
        target.type.lack = (
            f"restoring {an(target.type.short_name)}, whose `__setstate__` needs "
            + ", and ".join(needs)
        )


class _Objects:
    def __init__(
        self,
        read_data: Callable[[str, DType, int], Array],
        find_type: Callable[[str], Type],
        unrestored: Unrestored | None = None,
    ) -> None:
        self._unrestored = unrestored
        self._read_data = read_data
        self._find_type = find_type
        self._storages: dict[str, _TypedStorage] = {}

    def find(self, module: str, name: str) -> Any:
        qualified = f"{module}.{name}"
        if module.partition(".")[0] == "__torch__":
            return self._find_type(qualified)
        if module == "torch" and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if module == "torch" and name in _SCHEMES:
            return name
        if qualified not in _FUNCTIONS:
            raise ArchiveError(f"it needs {qualified!r}, which relight does not support")
        return _FUNCTIONS[qualified]

    def call(self, callee: Any, args: Any) -> Any:
        if not isinstance(callee, EnumType):
            return callee(*args)
        for name, value in callee.members.items():
            if value == args:
                return EnumMember(callee, name)
        raise ValueError(f"{callee} has no member with the value {args!r}")

    def allocate(self, class_: Any) -> Object:
        if not isinstance(class_, ClassType):
            raise ValueError(f"{class_} is not a class")
        return Object(class_)

    def set_state(self, target: Any, state: Any) -> None:
        class_ = target.type
        # PyTorch heeds a `__setstate__` only beside a `__getstate__`.
        has_state = isinstance(class_, CustomClass) or "__getstate__" in class_.methods
        restore = class_.methods.get("__setstate__") if has_state else None
        if self._unrestored is not None and (class_.lack or restore):
            self._unrestored[target] = state
            return
        if isinstance(class_, CustomClass) and not restore:
            raise ArchiveError(
                f"it holds {an(class_.registered_name)}, and to load that, "
                f"{class_.python_type.__qualname__} must define `__setstate__`"
            )
        if class_.lack:
            return
        if restore:
            _check_state(class_, restore, state)
            _restore(target, restore, state)
            return
        for name, slot in class_.slots.items():
            if name not in state:
                raise ValueError(f"the attribute {name!r} of {class_} has no value")
            if not conforms(state[name], wanted := class_.slot_types[slot]):
                raise ValueError(
                    f"the attribute {name!r} is `{type_of(state[name])}`, not `{wanted}`"
                )
            target.set(slot, state[name])

    def storage(self, reference: Any) -> _TypedStorage:
        # The device is ignored: a tensor saved on a GPU loads on the CPU.
        _, dtype, key, _device, count = reference[:5]
        if not (isinstance(dtype, DType) and type(key) is str and type(count) is int):
            raise ValueError("a storage lacks its dtype, its name or its size")
        if key not in self._storages:
            self._storages[key] = _TypedStorage(Storage(self._read_data(key, dtype, count)), dtype)
        if self._storages[key].dtype is not dtype:
            raise ArchiveError("it holds one storage as two dtypes, which is not supported")
        return self._storages[key]


def _read_array(container: Container, record: str, dtype: DType, count: int) -> Array:
    """Piece by piece, so that a tensor is in memory only once."""
    size = container.size(record)
    if not 0 <= count * dtype.size <= size:
        raise ValueError(f"the storage {record} holds {size} bytes, not {count} of {dtype}")
    values = np.empty(count, dtype.numpy)
    unfilled = values.view(np.uint8).data
    for chunk in container.chunks(record):
        unfilled[: len(chunk)] = chunk[: len(unfilled)]
        unfilled = unfilled[len(chunk) :]
    return values


def read_objects(
    container: Container,
    name: str,
    find_type: Callable[[str], Type],
    unrestored: Unrestored | None = None,
) -> Any:
    """The value in `name`.pkl, whose tensor data lies in the folder `name`.

    Given `unrestored`, no `__setstate__` is run: such objects stay empty, and it gets their states.
    """

    def read_data(key: str, dtype: DType, count: int) -> Array:
        return _read_array(container, f"{name}/{key}", dtype, count)

    record = f"{name}.pkl"
    return unpickle(container.read(record), record, _Objects(read_data, find_type, unrestored))


def read_outline(container: Container, name: str, find_type: Callable[[str], Type]) -> Any:
    """For a pickle saved without its tensors' data. They have dtypes and shapes, and no more."""

    def no_data(key: str, dtype: DType, count: int) -> Array:
        return np.broadcast_to(np.zeros((), dtype.numpy), count)

    record = f"{name}.pkl"
    return unpickle(container.read(record), record, _Objects(no_data, find_type, {}))


def read_plain(data: bytes, record: str) -> Any:
    """A pickle that has no business holding tensors or objects."""

    def refuse(name: str, *details: Any) -> NoReturn:
        raise ValueError(f"it refers to {name!r}")

    return unpickle(data, record, _Objects(refuse, refuse))
