"""PyTorch's element types, and its rules for combining them."""

from __future__ import annotations

import contextlib
import enum
import functools
import math
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, cast

import numpy as np

from relight.errors import runtime_error, unsupported

# At run time a `Scalar` may also be complex, where the operator takes complex tensors.
Scalar = bool | int | float


class Category(enum.IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOATING = 2
    COMPLEX = 3


_LARGEST = {
    "float16": 65504.0,
    "bfloat16": float.fromhex("0x1.fep127"),
    "float32": float.fromhex("0x1.fffffep127"),
    "float64": float.fromhex("0x1.fffffffffffffp1023"),
}


class DType:
    """`code` is the int that TorchScript passes around, and `title` PyTorch's C++ name."""

    def __init__(self, name: str, title: str, code: int, size: int, category: Category) -> None:
        self.name = name
        self.title = title
        self.code = code
        self.size = size
        self.category = category
        self.is_floating = category is Category.FLOATING
        self.is_complex = category is Category.COMPLEX
        # Floating or complex.
        self.is_inexact = category >= Category.FLOATING
        self.is_half = self.is_floating and size == 2
        # The range of an integer type.
        self._lowest = 0 if name == "uint8" else -(1 << size * 8 - 1)
        self._highest = self._lowest + (1 << size * 8) - 1
        # The largest finite value of a real type.
        self.largest = _LARGEST.get(name, self._highest)

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes  # Slow to import, and few archives need it.

            bfloat16: type[np.generic] = ml_dtypes.bfloat16
            return np.dtype(bfloat16)
        return np.dtype(self.name)

    @property
    def computed_as(self) -> DType:
        """Half types compute in float32 and round once."""
        return FLOAT32 if self.is_half else self

    @property
    def real(self) -> DType:
        """The dtype of each part of a complex number. Any other dtype is its own."""
        if not self.is_complex:
            return self
        return FLOAT32 if self is COMPLEX64 else FLOAT64

    @property
    def complex(self) -> DType:
        """The complex dtype of the same precision."""
        if self is FLOAT16:
            raise unsupported("half-precision complex tensors")
        return COMPLEX128 if self.real is FLOAT64 else COMPLEX64

    def bound(self, is_upper: bool) -> Scalar:
        """A value that none of this type lies beyond."""
        if self.category is Category.INTEGER:
            return self._highest if is_upper else self._lowest
        if self is BOOL:
            return is_upper
        return np.inf if is_upper else -np.inf

    def wrap(self, value: Scalar) -> Scalar:
        """`value` as a C cast to this type leaves it. NumPy rounds for float32 when it computes."""
        if self.is_half:
            return float(self.numpy.type(np.float32(value.real)))
        if self.is_floating:
            return float(value.real)
        if self is BOOL:
            return bool(value)
        if self.is_complex:
            return cast(Scalar, complex(value))
        lowest, whole = self._lowest, int(value.real)
        if lowest <= whole <= self._highest:
            return whole
        return (whole - lowest) % (1 << self.size * 8) + lowest

    def checked(self, value: Scalar) -> Scalar:
        """Like `wrap`, for the places where PyTorch refuses a number that does not fit."""
        if value.imag and not (self.is_complex or self is BOOL):
            raise runtime_error(f"{value} cannot be converted to {self} without overflow")
        if self.category is Category.INTEGER:
            lowest = -self._highest if self is UINT8 and isinstance(value, int) else self._lowest
            if not lowest <= value.real <= self._highest:
                raise runtime_error(f"{value} cannot be converted to {self} without overflow")
        elif self.is_floating and self.largest < abs(value.real) < math.inf:
            raise runtime_error(f"{value} cannot be converted to {self} without overflow")
        return self.wrap(value)

    def filler(self, value: Scalar, sizes: tuple[int, ...] = ()) -> Scalar:
        """Like `checked`, to fill a tensor. A lone element of a half type may become infinite."""
        overflows = self.is_half and not value.imag and abs(value) > self.largest
        return self.wrap(value) if overflows and math.prod(sizes) == 1 else self.checked(value)

    def __repr__(self) -> str:
        return self.name


UINT8 = DType("uint8", "Byte", 0, 1, Category.INTEGER)
INT8 = DType("int8", "Char", 1, 1, Category.INTEGER)
INT16 = DType("int16", "Short", 2, 2, Category.INTEGER)
INT32 = DType("int32", "Int", 3, 4, Category.INTEGER)
INT64 = DType("int64", "Long", 4, 8, Category.INTEGER)
FLOAT16 = DType("float16", "Half", 5, 2, Category.FLOATING)
FLOAT32 = DType("float32", "Float", 6, 4, Category.FLOATING)
FLOAT64 = DType("float64", "Double", 7, 8, Category.FLOATING)
COMPLEX64 = DType("complex64", "ComplexFloat", 9, 8, Category.COMPLEX)
COMPLEX128 = DType("complex128", "ComplexDouble", 10, 16, Category.COMPLEX)
BOOL = DType("bool", "Bool", 11, 1, Category.BOOL)
BFLOAT16 = DType("bfloat16", "BFloat16", 15, 2, Category.FLOATING)

ALL = (
    *(UINT8, INT8, INT16, INT32, INT64, FLOAT16, FLOAT32, FLOAT64),
    *(COMPLEX64, COMPLEX128, BOOL, BFLOAT16),
)
BY_NAME = {dtype.name: dtype for dtype in ALL}
WIDEST = dict(zip(Category, (BOOL, INT64, FLOAT64, COMPLEX128)))
_BY_CODE = {dtype.code: dtype for dtype in ALL}


_DEFAULTS_READ: ContextVar[set[DType] | None] = ContextVar("defaults_read", default=None)


def default_float() -> DType:
    """The default dtype of the caller's PyTorch, or float32 in a process without it.

    Ask only where the answer matters, since code that is compiled meanwhile checks it at each run.
    """
    torch = sys.modules.get("torch._C")
    dtype = FLOAT32 if torch is None else _from_torch(torch.get_default_dtype())
    if (read := _DEFAULTS_READ.get()) is not None:
        read.add(dtype)
    return dtype


@functools.cache
def _from_torch(dtype: object) -> DType:
    return BY_NAME[str(dtype).removeprefix("torch.")]


@contextlib.contextmanager
def watching_default() -> Iterator[set[DType]]:
    """Collects the answers of `default_float`. What the block makes holds only under those."""
    outer, read = _DEFAULTS_READ.get(), set[DType]()
    token = _DEFAULTS_READ.set(read)
    try:
        yield read
    finally:
        _DEFAULTS_READ.reset(token)
        if outer is not None:
            outer |= read


def default_of(category: Category) -> DType:
    """The dtype of a tensor that is made of Python numbers."""
    if category < Category.FLOATING:
        return WIDEST[category]
    return default_float() if category is Category.FLOATING else default_float().complex


def from_code(code: int | None, default: DType | Category = Category.FLOATING) -> DType:
    if code is None:
        return default if isinstance(default, DType) else default_of(default)
    if code not in _BY_CODE:
        raise unsupported(f"dtype number {code} (complex32, quantized or unknown)")
    return _BY_CODE[code]


def of_scalar(value: Scalar, floating: DType = FLOAT32) -> DType:
    """A dtype of the number's category; `floating` is the one for floats."""
    if isinstance(value, float):
        return floating
    if isinstance(value, complex):
        return floating.complex
    return BOOL if isinstance(value, bool) else INT64


def promote(first: DType, second: DType) -> DType:
    if first is second:
        return first
    if first.is_complex or second.is_complex:
        return COMPLEX128 if FLOAT64 in (first.real, second.real) else COMPLEX64
    if first.category != second.category:
        return first if first.category > second.category else second
    if first.size != second.size:
        return first if first.size > second.size else second
    # uint8 with int8, or float16 with bfloat16: neither holds the other.
    return FLOAT32 if first.is_floating else INT16
