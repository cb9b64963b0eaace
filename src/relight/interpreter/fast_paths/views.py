"""The commonest views, with their arrays. NumPy derives one from another far faster than anew."""

from __future__ import annotations

from relight.errors import raise_if_from_handler
from relight.tensor.core import Tensor
from relight.tensor.layout import contiguous_strides
from relight.tensor.primitive import current_tracer

# The keys that take all of so many dimensions, up to the most that NumPy allows.
_WHOLE = [(slice(None),) * count for count in range(65)]


def select(self: Tensor, dim: int, index: int) -> Tensor | None:
    if (array := self.known_array) is None or current_tracer() is not None:
        return None
    sizes, strides = self.sizes, self.strides
    if dim < 0:
        dim += len(sizes)
    if not 0 <= dim < len(sizes):
        return None
    if index < 0:
        index += sizes[dim]
    if not 0 <= index < sizes[dim]:
        return None
    offset = self.offset + index * strides[dim]
    if dim:
        array = array[_WHOLE[dim] + (index,)]
        sizes, strides = array.shape, strides[:dim] + strides[dim + 1 :]
    else:
        array, sizes, strides = array[index, ...], sizes[1:], strides[1:]
    storage = self.known_storage or self.storage
    return Tensor(storage, self.dtype, sizes, strides, offset, array, self.lineage)


def squeeze(self: Tensor, dim: int) -> Tensor | None:
    sizes = self.sizes
    return select(self, dim, 0) if -len(sizes) <= dim < len(sizes) and sizes[dim] == 1 else None


def slice_(self: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor | None:
    if (array := self.known_array) is None or step != 1 or current_tracer() is not None:
        return None
    sizes, strides, offset = self.sizes, self.strides, self.offset
    if dim < 0:
        dim += len(sizes)
    if not 0 <= dim < len(sizes):
        return None
    if start:
        size = sizes[dim]
        offset += (start if 0 < start <= size else range(size)[start:].start) * strides[dim]
    array = array[_WHOLE[dim] + (slice(start, end),)] if dim else array[start:end]
    storage = self.known_storage or self.storage
    return Tensor(storage, self.dtype, array.shape, strides, offset, array, self.lineage)


def unsqueeze(self: Tensor, dim: int) -> Tensor | None:
    if (array := self.known_array) is None or current_tracer() is not None:
        return None
    sizes, strides = self.sizes, self.strides
    if dim < 0:
        dim += len(sizes) + 1
    if not 0 <= dim <= len(sizes) < len(_WHOLE) - 1:
        return None
    stride = sizes[dim] * strides[dim] if dim < len(sizes) else 1
    array, strides = array[_WHOLE[dim] + (None,)], (*strides[:dim], stride, *strides[dim:])
    storage = self.known_storage or self.storage
    return Tensor(storage, self.dtype, array.shape, strides, self.offset, array, self.lineage)


def reshape(self: Tensor, shape: list[int]) -> Tensor | None:
    if (array := self.known_array) is None or current_tracer() is not None:
        return None
    # NumPy takes any negative size for -1.
    if self.strides != contiguous_strides(self.sizes) or not shape or min(shape) < -1:
        return None
    try:
        array = array.reshape(shape)
    except ValueError as error:
        raise_if_from_handler(error)
        return None
    storage, sizes = self.known_storage or self.storage, array.shape
    strides = contiguous_strides(sizes)
    return Tensor(storage, self.dtype, sizes, strides, self.offset, array, self.lineage)
