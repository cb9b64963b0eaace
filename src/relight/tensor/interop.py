"""Tensors from and to the caller's NumPy arrays."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from relight.errors import program_error
from relight.tensor import dtypes
from relight.tensor.composite import Composite
from relight.tensor.core import Array, Storage, Tensor, adopt
from relight.tensor.layout import contiguous_strides, extent

# `dtype.name` takes a microsecond to compute.
_KNOWN: dict[np.dtype[Any], dtypes.DType] = {}


class StorageWithGaps(Storage):
    """The storage of an array such as `a[::2]`, whose gaps the caller did not hand over."""

    __slots__ = ()


def dtype_of(array: Array) -> dtypes.DType:
    found = _KNOWN.get(array.dtype)
    if found is None:
        if array.dtype.name not in dtypes.BY_NAME:
            known = ", ".join(dtypes.BY_NAME)
            raise program_error(TypeError, f"an array of {array.dtype} is not one of {known}")
        found = _KNOWN[array.dtype] = dtypes.BY_NAME[array.dtype.name]
    return found


def share(array: Array) -> Tensor | None:
    """A tensor on the array's own memory, or None where no tensor can describe that memory."""
    dtype, flags = dtype_of(array), array.flags
    if not (flags.aligned and array.dtype.isnative):
        return None
    if array.dtype is not dtype.numpy:
        # Much code recognises a dtype by its address, and an unpickled array has its own.
        array = array.view(dtype.numpy)
    sizes = array.shape
    if flags.c_contiguous:
        return Tensor(None, dtype, sizes, contiguous_strides(sizes), 0, array)
    # NumPy allows any stride at all where the size is 1.
    steps = [dtype.size if size == 1 else step for size, step in zip(sizes, array.strides)]
    if any(step < 0 or step % dtype.size for step in steps):
        return None
    strides = tuple(step // dtype.size for step in steps)
    bits = array.view(np.uint16) if dtype.is_half else array  # `as_strided` cannot take bfloat16.
    memory = np.lib.stride_tricks.as_strided(bits, (extent(sizes, strides),), (dtype.size,))
    class_ = StorageWithGaps if _has_gaps(sizes, strides) else Storage
    return Tensor(class_(memory.view(dtype.numpy)), dtype, sizes, strides, 0, array)


def _has_gaps(sizes: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    covered = 1
    for stride, size in sorted(zip(strides, sizes)):
        if size > 1 and stride > covered:
            return True
        covered += (size - 1) * stride
    return False


def copy_of(array: Array) -> Tensor:
    dtype = dtype_of(array)
    return adopt(np.array(array, dtype.numpy, order="C"), dtype)


def read_only(tensor: Tensor) -> Any:
    if isinstance(tensor, Composite):
        return tensor.exported(read_only)
    array = tensor.array.view()
    array.flags.writeable = False
    return array


def to_numpy(tensor: Tensor) -> Any:
    """The tensor's memory. A weight is read-only, since plans hold packed copies of it."""
    if isinstance(tensor, Composite):
        return tensor.exported(to_numpy)
    storage = tensor.known_storage
    return read_only(tensor) if storage and storage.is_fixed else tensor.array


class Exchange:
    """An entry's `export` for a call whose arrays stand for another library's tensors.

    Given one, an entry leaves as a `Tensor` any result whose memory something else can reach.
    """

    # The arguments that outlast the call, or of which a view does.
    taken: tuple[tuple[Array, Tensor], ...] = ()

    def __call__(self, result: Any) -> Any:
        return result

    def take(self, array: Array) -> Tensor | None:
        if tensor := share(array):
            self.taken += ((array, tensor),)
        return tensor


def is_torch_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)
