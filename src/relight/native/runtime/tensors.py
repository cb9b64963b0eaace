"""Makes, reads and copies tensors of any dtype, with no kernel."""

from __future__ import annotations

import math

import numpy as np

from relight.native.routines.language import (
    Address,
    Byte,
    Decline,
    Float32,
    Int8,
    Int16,
    Int32,
    Pointer,
    UInt16,
    address_of,
    bits_of,
    convert,
    float_from_bits,
    is_below,
    multiply_with_overflow,
    null,
    routine,
)
from relight.native.runtime.c_library import memcpy
from relight.native.runtime.context import Context
from relight.native.runtime.making import new_storage, new_tensor, strides_of
from relight.native.runtime.values import Cell, Storage, Tag, Tensor
from relight.tensor import dtypes

# More are left to the Python engine, which knows NumPy's limit.
MOST_DIMENSIONS = 32
_BY_CODE = {dtype.code: dtype for dtype in dtypes.ALL}
# These are indexed by a `DType.code`. A code that no dtype has gets None, and the size 0.
DTYPES = tuple(map(_BY_CODE.get, range(max(_BY_CODE) + 1)))
ELEMENT_SIZES = np.array([dtype.size if dtype else 0 for dtype in DTYPES], np.uint8)
# Rounding to a half dtype takes a kernel.
_WRITABLE = [each for each in dtypes.ALL if not (each.is_half or each.is_complex)]
_CODES = len(ELEMENT_SIZES)


def _table(values: dict[int, int], length: int) -> np.ndarray:
    return np.array([values.get(index, -1) for index in range(length)], np.int64)


_IS_WRITABLE = _table({each.code: 1 for each in _WRITABLE}, _CODES)
_PROMOTIONS = _table(
    {a.code * _CODES + b.code: dtypes.promote(a, b).code for a in _WRITABLE for b in _WRITABLE},
    _CODES * _CODES,
)


@routine(inline=True)
def is_writable(dtype: int) -> bool:
    """Whether `write_element` takes it."""
    return is_below(dtype, _CODES) and _IS_WRITABLE[dtype] > 0


@routine(inline=True, declines=True)
def promoted(first: int, second: int) -> int:
    """If they differ, it declines unless both are writable."""
    common: int = first if first == second else _PROMOTIONS[first * _CODES + second]
    if common < 0:
        raise Decline
    return common


@routine(inline=True, declines=True)
def element_count(tensor: Tensor) -> int:
    count = 1
    for dim in range(tensor.rank):
        count, overflows = multiply_with_overflow(count, tensor.sizes[dim])
        if overflows:
            raise Decline
    return count


@routine(declines=True)
def new_contiguous(context: Context, dtype: int, rank: int, sizes: Pointer[int]) -> Tensor:
    """Its elements are not set."""
    made, step, size = new_tensor(context, null(Storage), None, dtype, rank), 1, 1
    for dim in range(rank - 1, -1, -1):
        made.sizes[dim], strides_of(made)[dim] = sizes[dim], step
        step, overflows = multiply_with_overflow(step, max(sizes[dim], 1))
        if overflows or step > 1 << 56:
            raise Decline
        size *= sizes[dim]
    made.storage = new_storage(context, size * ELEMENT_SIZES[dtype])
    made.data = made.storage.data
    return made


@routine(inline=True)
def _from_float16(bits: int) -> float:
    exponent, fraction = bits >> 10 & 31, bits & 1023
    size = float_from_bits(exponent + 1008 << 52 | fraction << 42)
    if exponent == 0:
        size = fraction * 2.0**-24
    elif exponent == 31:
        size = math.nan if fraction else math.inf
    return -size if bits >> 15 else size


@routine(inline=True, declines=True)
def read_element(place: Address, dtype: int) -> Cell:
    """As `item` gives it. It declines a complex one."""
    match dtype:
        case dtypes.FLOAT32.code:
            return Cell(Tag.FLOAT, bits_of(convert(Pointer[Float32], place)[0]))
        case dtypes.FLOAT64.code:
            return Cell(Tag.FLOAT, convert(Pointer[int], place)[0])
        case dtypes.FLOAT16.code:
            return Cell(Tag.FLOAT, bits_of(_from_float16(convert(Pointer[UInt16], place)[0])))
        case dtypes.BFLOAT16.code:
            widened = convert(Pointer[UInt16], place)[0] << 16
            # Every processor that relight runs on is little-endian.
            return Cell(Tag.FLOAT, bits_of(convert(Pointer[Float32], address_of(widened))[0]))
        case dtypes.INT64.code:
            return Cell(Tag.INT, convert(Pointer[int], place)[0])
        case dtypes.INT32.code:
            return Cell(Tag.INT, convert(Pointer[Int32], place)[0])
        case dtypes.INT16.code:
            return Cell(Tag.INT, convert(Pointer[Int16], place)[0])
        case dtypes.INT8.code:
            return Cell(Tag.INT, convert(Pointer[Int8], place)[0])
        case dtypes.UINT8.code:
            return Cell(Tag.INT, convert(Pointer[Byte], place)[0])
        case dtypes.BOOL.code:
            return Cell(Tag.BOOL, convert(Pointer[bool], place)[0])
    raise Decline


@routine(declines=True)
def write_element(place: Address, dtype: int, number: Cell) -> None:
    """It declines a number that would overflow, or be rounded twice."""
    is_float, whole = number.tag == Tag.FLOAT, number.word
    real = float_from_bits(whole) if is_float else float(whole)
    if dtype == dtypes.FLOAT64.code:
        convert(Pointer[float], place)[0] = real
    elif dtype == dtypes.BOOL.code:
        convert(Pointer[bool], place)[0] = real != 0
    elif dtype == dtypes.FLOAT32.code and (is_float or abs(real) < 2.0**53):
        convert(Pointer[Float32], place)[0] = real
    elif dtype == dtypes.FLOAT32.code or (is_float and not abs(real) < 2.0**53):
        raise Decline
    else:
        whole = int(real) if is_float else whole
        # Every processor that relight runs on is little-endian.
        memcpy(place, convert(Address, address_of(whole)), ELEMENT_SIZES[dtype])
        if read_element(place, dtype).word != whole:
            raise Decline


@routine(declines=True)
def convert_elements(
    place: Address, target: Tensor, source: Tensor, start: Address, dim: int
) -> None:
    """As `copy_elements`, to a `place` in a tensor of another dtype."""
    if dim == source.rank:
        write_element(place, target.dtype, read_element(start, source.dtype))
        return
    step = strides_of(target)[dim] * ELEMENT_SIZES[target.dtype]
    stride = strides_of(source)[dim] * ELEMENT_SIZES[source.dtype]
    for index in range(source.sizes[dim]):
        convert_elements(place + index * step, target, source, start + index * stride, dim + 1)


@routine
def copy_elements(
    target: Address, steps: Pointer[int], source: Tensor, start: Address, dim: int
) -> None:
    """Copies from `dim` inwards, to elements that are `steps` apart. `source` is not empty."""
    width = ELEMENT_SIZES[source.dtype]
    if dim == source.rank:
        memcpy(target, start, width)
        return
    stride = strides_of(source)[dim]
    if dim == source.rank - 1 and stride == 1 and steps[dim] == 1:
        memcpy(target, start, source.sizes[dim] * width)
        return
    for index in range(source.sizes[dim]):
        place, origin = target + index * steps[dim] * width, start + index * stride * width
        if dim == source.rank - 1 and width == 4:
            memcpy(place, origin, 4)
        elif dim == source.rank - 1 and width == 8:
            memcpy(place, origin, 8)
        else:
            copy_elements(place, steps, source, origin, dim + 1)
