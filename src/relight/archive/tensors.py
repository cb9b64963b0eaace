"""Rebuilds tensors from the calls in a pickle, and checks that each lies within its storage."""

from __future__ import annotations

import functools
import reprlib
from math import prod
from typing import Any, NamedTuple

import numpy as np

from relight.archive import bounds
from relight.archive.allowance import take
from relight.tensor import dtypes, quantization
from relight.tensor.core import TRAINABLE, Array, Storage, Tensor
from relight.tensor.dtypes import DType
from relight.tensor.layout import Dims, extent
from relight.tensor.lazy_views import lazy_storage
from relight.tensor.opaque import Opaque
from relight.tensor.sparse import COO, CSR, checked_sparse
from relight.types.structural import Type

_CHANNEL_BYTES, _TENSOR_BYTES = 16, 1000
# What checking one index of a sparse tensor takes: a copy as int64, and three masks.
_INDEX_BYTES = 11
_INT = frozenset((int,))
# Of a size, a stride or an offset. In bytes it then fits an int64, whatever the dtype.
_MOST_ELEMENTS = 1 << 56
_QUANTIZED_KINDS = {kind.stored: kind for kind in quantization.KINDS}


class TypedStorage(NamedTuple):
    storage: Storage
    dtype: DType


class OpaqueStorage(NamedTuple):
    """That of an `Opaque` tensor, which holds its bytes, or none if it is on the meta device."""

    storage: Storage
    dtype: DType
    is_meta: bool


def shown(value: Any) -> str:
    """Briefly, since a short pickle can make a value that repeats without end."""
    shortener = reprlib.Repr()
    shortener.maxlevel = 2
    return str(value) if isinstance(value, Type) else shortener.repr(value)


def rebuild_tensor(
    held: TypedStorage | OpaqueStorage,
    offset: int,
    sizes: Any,
    strides: Any,
    requires_grad: bool = False,
    hooks: Any = None,
    lazy: Any = None,
) -> Tensor:
    """`lazy` says whether it is a conjugated or a negated view of its storage."""
    is_plain = type(held) is TypedStorage
    if not (
        (is_plain or type(held) is OpaqueStorage)
        and len(sizes) == len(strides) <= bounds.DIMENSIONS
    ):
        raise ValueError(f"a tensor of {len(sizes)} dimensions lacks a storage or strides to match")
    # Before `_layout` hashes them, which for nested tuples can take exponential time.
    are_ints = _INT.issuperset(map(type, (offset, *sizes, *strides)))
    layout = are_ints and 0 <= offset < _MOST_ELEMENTS and _layout(*sizes, *strides)
    if not layout:
        shape, steps, start = map(shown, (sizes, strides, offset))
        raise ValueError(f"a tensor has shape {shape}, strides {steps} and offset {start}")
    (sizes, strides, span), storage, dtype = layout, held[0], held[1]
    is_meta = not is_plain and held[-1]
    if span and (offset + span) * dtype.size > storage.data.nbytes and not is_meta:
        raise ValueError(f"a tensor of shape {list(sizes)} reaches outside its storage")
    flags = _flags(lazy, dtype) if lazy else ()
    if is_plain:
        tensor = Tensor(
            lazy_storage(storage, dtype, flags) if flags else storage, dtype, sizes, strides, offset
        )
    else:
        take(_TENSOR_BYTES)
        memory = Tensor(storage, dtypes.UINT8, (storage.data.size,), (1,))
        tensor = Opaque(memory, dtype, (offset, sizes, strides), bool(is_meta), flags)
    return rebuild_parameter(tensor, True) if requires_grad else tensor


@functools.lru_cache(maxsize=256)
def _layout(*numbers: int) -> tuple[Dims, Dims, int] | None:
    """The sizes, the strides and their extent, if they are sane. Many tensors share one."""
    sizes, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    is_sane = all(0 <= n < _MOST_ELEMENTS for n in (*numbers, prod(filter(None, sizes))))
    return (sizes, strides, extent(sizes, strides)) if is_sane else None


def _flags(lazy: dict[str, bool], dtype: DType) -> tuple[str, ...]:
    if len(lazy) > 2 or not lazy.keys() <= {"conj", "neg"}:
        raise ValueError(f"a tensor has the unknown flags {shown(lazy)}")
    return tuple(
        flag for flag in sorted(lazy) if lazy[flag] and (flag == "neg" or dtype.is_complex)
    )


def rebuild_parameter(data: Tensor, requires_grad: bool, *hooks_and_state: Any) -> Tensor:
    if requires_grad and data.dtype.is_inexact:
        data.mark(TRAINABLE)
    return data


def rebuild_sparse(layout: int, sizes: Any, requires_grad: bool, *rest: Any) -> Tensor:
    take(_TENSOR_BYTES)
    *parts, _hooks = rest
    is_sane = len(sizes) <= bounds.DIMENSIONS and _INT.issuperset(map(type, (layout, *sizes)))
    if not (is_sane and layout in (COO, CSR) and all(isinstance(p, Tensor) for p in parts)):
        raise ValueError("a sparse tensor lacks its layout, its shape or its parts")
    for index in parts[:-1]:
        # Expanded indices cost more to check than to read. A diagonal matrix may well expand one
        # row to all its dimensions, and COO indices are checked a row at a time.
        if index.numel > bounds.DIMENSIONS * (stored := index.storage.data.size):
            raise ValueError("a sparse tensor has more indices than their storage holds")
        at_once = prod(index.sizes[1:]) if layout == COO and index.numel else index.numel
        take(0, briefly=_INDEX_BYTES * max(at_once - stored, 0))
    return rebuild_parameter(checked_sparse(layout, sizes, parts), requires_grad)


def rebuild_quantized(
    held: TypedStorage, offset: int, sizes: Any, strides: Any, quantizer: Any, *rest: Any
) -> Tensor:
    take(_TENSOR_BYTES)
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
    if saved.dtype.is_complex:
        raise ValueError("a scale or a zero point is complex")
    if saved.numel > saved.storage.data.size:
        raise ValueError("a quantized tensor has more channels than scales or zero points")
    return saved.array
