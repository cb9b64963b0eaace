"""Rebuilds values and objects from an archive's pickles. These are all the globals it knows."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from relight.archive.allowance import take
from relight.archive.container import Container
from relight.archive.restoring import Columns, Restorer, fill
from relight.archive.tensors import (
    OpaqueStorage,
    TypedStorage,
    rebuild_parameter,
    rebuild_quantized,
    rebuild_sparse,
    rebuild_tensor,
    shown,
)
from relight.archive.unpickler import unpickle
from relight.errors import ArchiveError, an
from relight.tensor import dtypes, quantization
from relight.tensor.array_counter import counted, reserve
from relight.tensor.conjugates import CONJUGATES
from relight.tensor.core import Array, Storage, Tensor
from relight.tensor.dtypes import DType
from relight.tensor.lazy_views import settle_lazy_storages
from relight.tensor.opaque import FOREIGN_DTYPES, ForeignDType
from relight.tensor.spilling import new_pages
from relight.types.nominal import ClassType, EnumType
from relight.types.structural import Type
from relight.values.capsules import CustomClass
from relight.values.objects import Device, EnumMember, Object
from relight.values.traversal import reachable

_SLOT_BYTES, _OBJECT_BYTES = 8, 1000
_SMALL_TENSOR_BYTES = 1 << 16
_STORAGE_DTYPES = {f"{dtype.title}Storage": dtype for dtype in (*dtypes.ALL, *FOREIGN_DTYPES)} | {
    f"{kind.title}Storage": kind.stored for kind in quantization.KINDS
}
_SCHEMES = ("per_tensor_affine", "per_channel_affine", "per_channel_affine_float_qparams")

Unrestored = dict[Object, Any]


def _device(text: str) -> Device:
    take(_OBJECT_BYTES + len(text))
    return Device.parse(text)


def _first(value: Any, *rest: Any) -> Any:
    return value


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_parameter": rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": rebuild_parameter,
    "torch._utils._rebuild_qtensor": rebuild_quantized,
    "torch._utils._rebuild_sparse_tensor": rebuild_sparse,
    "torch.jit._pickle.restore_type_tag": _first,
    **{
        f"torch.jit._pickle.build_{kind}list": _first
        for kind in ("int", "double", "bool", "tensor")
    },
    # A tensor's hooks, which are always none. `dict` itself would hash whatever it is given.
    "collections.OrderedDict": lambda: {},  # noqa: PIE807
    "torch.device": _device,
    # With one argument, it would parse a string of any length.
    "builtins.complex": lambda real, imaginary: complex(real, imaginary),
}


class _Objects:
    def __init__(
        self,
        read_data: Callable[[str, DType, int], Array],
        find_type: Callable[[str], Type],
        unrestored: Unrestored | None = None,
    ) -> None:
        self._unrestored = unrestored
        self._restorer = Restorer()
        self._read_data = read_data
        self._find_type = find_type
        self._storages: dict[str, TypedStorage | OpaqueStorage] = {}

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
        raise ValueError(f"{callee} has no member with the value {shown(args)}")

    def allocate(self, class_: Any) -> Object:
        if not isinstance(class_, ClassType):
            raise ValueError(f"{shown(class_)} is not a class")
        take(_SLOT_BYTES * len(class_.slots))
        return Object(class_)

    def set_state(self, target: Any, state: Any, columns: Columns) -> None:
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
            self._restorer.restore(target, restore, state, columns)
        else:
            fill(target, state, columns)

    def storage(self, reference: Any) -> TypedStorage | OpaqueStorage:
        # Any device but meta is ignored: a tensor saved on a GPU loads on the CPU.
        _, dtype, key, device, count = reference[:5]
        if not (isinstance(dtype, DType) and type(key) is str and type(count) is int):
            raise ValueError("a storage lacks its dtype, its name or its size")
        if (held := self._storages.get(key)) is None:
            if device == "meta":
                held = OpaqueStorage(Storage(np.empty(0, np.uint8)), dtype, is_meta=True)
            elif type(dtype) is ForeignDType:
                memory = self._read_data(key, dtypes.UINT8, count * dtype.size)
                held = OpaqueStorage(Storage(memory), dtype, is_meta=False)
            else:
                storage = Storage(self._read_data(key, dtype, count))
                held = tuple.__new__(TypedStorage, (storage, dtype))
            self._storages[key] = held
        if held.dtype is not dtype:
            raise ArchiveError("it holds one storage as two dtypes, which is not supported")
        return held

    def settle(self, value: Any) -> None:
        """Lets a conjugated or negated view that has its memory to itself be an ordinary tensor."""
        storages = (held.storage for held in self._storages.values()) if CONJUGATES else ()
        if viewed := {each for each in storages if id(each) in CONJUGATES}:
            used = {each.storage for each in reachable(value) if isinstance(each, Tensor)}
            settle_lazy_storages(viewed - used)


def _numpy_dtype(container: Container, dtype: DType) -> np.dtype[Any]:
    """On a slow processor, importing bfloat16 would take all the time that loading may."""
    if dtype is not dtypes.BFLOAT16:
        return dtype.numpy
    with container.allowance.paused():
        return dtype.numpy


def _new_array(container: Container, dtype: DType, count: int) -> Array:
    size, kind = count * dtype.size, _numpy_dtype(container, dtype)
    limits = container.allowance.outer
    fits = limits is None or size <= limits.room()
    if fits and size >= container.least_spilled_bytes and (pages := new_pages(size)):
        # NumPy's allocator, which counts other arrays, does not see this one.
        container.allowance.charge(size)
        return np.ndarray(count, kind, pages)
    reserve(size, width=1)
    return counted(np.empty(count, kind))


def read_array(container: Container, record: str, dtype: DType, count: int) -> Array:
    """Piece by piece, so that a tensor is in memory only once."""
    entry = container.entry(record)
    size = entry.file_size
    if not 0 <= count * dtype.size <= size:
        raise ValueError(f"the storage {record} holds {size} bytes, not {count} of {dtype}")
    container.allowance.allow_for_tensor(entry.compress_size)
    values = _new_array(container, dtype, count)
    unfilled = values.view(np.uint8).data
    # The clock runs on for a small tensor, whose time is mostly that of opening its record.
    with container.allowance.paused() if size > _SMALL_TENSOR_BYTES else contextlib.nullcontext():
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
        return read_array(container, f"{name}/{key}", dtype, count)

    record = f"{name}.pkl"
    objects = _Objects(read_data, find_type, unrestored)
    objects.settle(value := unpickle(container.read(record), record, objects))
    return value


def read_outline(container: Container, name: str, find_type: Callable[[str], Type]) -> Any:
    """For a pickle saved without its tensors' data. They have dtypes and shapes, and no more."""

    def no_data(key: str, dtype: DType, count: int) -> Array:
        return np.broadcast_to(np.zeros((), _numpy_dtype(container, dtype)), count)

    record = f"{name}.pkl"
    return unpickle(container.read(record), record, _Objects(no_data, find_type, {}))


def read_plain(data: bytes, record: str) -> Any:
    """A pickle that has no business holding tensors or objects."""

    def refuse(name: str, *details: Any) -> NoReturn:
        raise ValueError(f"it refers to {name!r}")

    return unpickle(data, record, _Objects(refuse, refuse))
