"""Rebuilds tensors and objects from an archive's pickles. These are all the globals it knows."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, NoReturn

import numpy as np

from relight.archive import bounds
from relight.archive.allowance import take
from relight.archive.container import Container
from relight.archive.restoring import Columns, Restorer, fill
from relight.archive.unpickler import unpickle
from relight.errors import ArchiveError, an
from relight.tensor import dtypes, quantization
from relight.tensor.array_counter import counted, reserve
from relight.tensor.core import TRAINABLE, Array, Storage, Tensor
from relight.tensor.dtypes import DType
from relight.tensor.layout import Dims, extent
from relight.tensor.spilling import new_pages
from relight.types.nominal import ClassType, EnumType
from relight.types.structural import Type
from relight.values.capsules import CustomClass
from relight.values.objects import Device, EnumMember, Object

_SLOT_BYTES, _CHANNEL_BYTES, _OBJECT_BYTES = 8, 16, 1000
_INT = frozenset((int,))
_SMALL_TENSOR_BYTES = 1 << 16
# Of a size, a stride or an offset. In bytes it then fits an int64, whatever the dtype.
_MOST_ELEMENTS = 1 << 56
_STORAGE_DTYPES = {f"{dtype.title}Storage": dtype for dtype in dtypes.ALL} | {
    f"{kind.title}Storage": kind.stored for kind in quantization.KINDS
}
_QUANTIZED_KINDS = {kind.stored: kind for kind in quantization.KINDS}
_SCHEMES = ("per_tensor_affine", "per_channel_affine", "per_channel_affine_float_qparams")

Unrestored = dict[Object, Any]


class TypedStorage(NamedTuple):
    storage: Storage
    dtype: DType


def _shown(value: Any) -> str:
    """Briefly, since a short pickle can make a value that repeats without end."""
    shortener = reprlib.Repr()
    shortener.maxlevel = 2
    return str(value) if isinstance(value, Type) else shortener.repr(value)


def rebuild_tensor(held: TypedStorage, offset: int, sizes: Any, strides: Any, *rest: Any) -> Tensor:
    # The rest is `requires_grad`, backward hooks, and flags of lazily negated views.
    if any(rest[2:]):
        raise ArchiveError("it holds a lazily negated or conjugated tensor, which is not supported")
    if not (type(held) is TypedStorage and len(sizes) == len(strides) <= bounds.DIMENSIONS):
        raise ValueError(f"a tensor of {len(sizes)} dimensions lacks a storage or strides to match")
    # First, since a tuple that mentions another many times would take for ever to hash.
    are_ints = _INT.issuperset(map(type, (offset, *sizes, *strides)))
    layout = are_ints and 0 <= offset < _MOST_ELEMENTS and _layout(*sizes, *strides)
    if not layout:
        shape, steps, start = map(_shown, (sizes, strides, offset))
        raise ValueError(f"a tensor has shape {shape}, strides {steps} and offset {start}")
    sizes, strides, span = layout
    if span and offset + span > held.storage.data.size:
        raise ValueError(f"a tensor of shape {list(sizes)} reaches outside its storage")
    tensor = Tensor(held.storage, held.dtype, sizes, strides, offset)
    if any(rest[:1]) and held.dtype.is_inexact:
        tensor.mark(TRAINABLE)
    return tensor


@functools.lru_cache(maxsize=256)
def _layout(*numbers: int) -> tuple[Dims, Dims, int] | None:
    """The sizes, the strides and their extent, if they are sane. Many tensors share one."""
    sizes, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    is_sane = all(0 <= n < _MOST_ELEMENTS for n in (*numbers, prod(filter(None, sizes))))
    return (sizes, strides, extent(sizes, strides)) if is_sane else None


def _rebuild_quantized(
    held: TypedStorage, offset: int, sizes: Any, strides: Any, quantizer: Any, *rest: Any
) -> Tensor:
    take(_OBJECT_BYTES)
    codes = rebuild_tensor(held, offset, sizes, strides)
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
    take(_CHANNEL_BYTES * (len(saved) if isinstance(saved, list) else saved.numel))
    if isinstance(saved, list):
        # PyTorch 1.4 and older saved these as lists.
        if not all(type(each) in (int, float) for each in saved):
            raise ValueError("a scale or a zero point is no number")
        return np.array(saved)
    if saved.numel > saved.storage.data.size:
        raise ValueError("a quantized tensor has more channels than scales or zero points")
    return saved.array


def _rebuild_parameter(data: Tensor, requires_grad: bool, *hooks_and_state: Any) -> Tensor:
    if requires_grad and data.dtype.is_inexact:
        data.mark(TRAINABLE)
    return data


def _device(text: str) -> Device:
    take(_OBJECT_BYTES + len(text))
    return Device.parse(text)


def _first(value: Any, *rest: Any) -> Any:
    return value


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _rebuild_parameter,
    "torch._utils._rebuild_qtensor": _rebuild_quantized,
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
        self._storages: dict[str, TypedStorage] = {}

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
        raise ValueError(f"{callee} has no member with the value {_shown(args)}")

    def allocate(self, class_: Any) -> Object:
        if not isinstance(class_, ClassType):
            raise ValueError(f"{_shown(class_)} is not a class")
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

    def storage(self, reference: Any) -> TypedStorage:
        # The device is ignored: a tensor saved on a GPU loads on the CPU.
        _, dtype, key, _device, count = reference[:5]
        if not (isinstance(dtype, DType) and type(key) is str and type(count) is int):
            raise ValueError("a storage lacks its dtype, its name or its size")
        if (held := self._storages.get(key)) is None:
            storage = Storage(self._read_data(key, dtype, count))
            held = self._storages[key] = tuple.__new__(TypedStorage, (storage, dtype))
        if held.dtype is not dtype:
            raise ArchiveError("it holds one storage as two dtypes, which is not supported")
        return held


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
    size = entry.size
    if not 0 <= count * dtype.size <= size:
        raise ValueError(f"the storage {record} holds {size} bytes, not {count} of {dtype}")
    container.allowance.allow_for_tensor(entry.stored_size)
    # A small one's time goes on its entry, not on its bytes.
    if size <= _SMALL_TENSOR_BYTES:
        data = container.read_small(record)
        return counted(np.frombuffer(data, _numpy_dtype(container, dtype), count).copy())
    values = _new_array(container, dtype, count)
    unfilled = values.view(np.uint8).data
    with container.allowance.paused():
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
    return unpickle(container.read(record), record, _Objects(read_data, find_type, unrestored))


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
