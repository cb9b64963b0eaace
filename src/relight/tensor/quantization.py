"""Quantized tensors: integer codes that stand for `(code - zero_point) * scale`.

The scale and the zero point are part of the dtype, so views carry them along. That dtype has no
NumPy form, so an operator that knows nothing of quantization can neither read nor make one.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, NoReturn

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.tensor import dtypes
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import FLOAT32, FLOAT64, DType
from relight.tensor.layout import replaced
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import held
from relight.tensor.promotion import cast, cast_operand


class Kind(NamedTuple):
    """One of PyTorch's quantized dtypes."""

    name: str
    title: str
    code: int
    stored: DType
    lowest: int
    highest: int


QINT8 = Kind("qint8", "QInt8", 12, dtypes.INT8, -128, 127)
QUINT8 = Kind("quint8", "QUInt8", 13, dtypes.UINT8, 0, 255)
QINT32 = Kind("qint32", "QInt32", 14, dtypes.INT32, -(1 << 31), (1 << 31) - 1)
KINDS = (QINT8, QUINT8, QINT32)


def kind_of(code: int) -> Kind:
    for kind in KINDS:
        if kind.code == code:
            return kind
    raise unsupported(f"quantizing to dtype number {code}")


class Quantized(DType):
    def __init__(self, kind: Kind) -> None:
        super().__init__(kind.name, kind.title, kind.code, kind.stored.size, kind.stored.category)
        self.kind = kind

    @property
    def numpy(self) -> NoReturn:
        raise unsupported(f"a quantized ({self}) tensor here, or as a result; dequantize it first")

    def parameters(self, rank: int) -> tuple[Array, Array]:
        """The scales and zero points in float32, shaped to broadcast over such a tensor."""
        raise NotImplementedError


class PerTensor(Quantized):
    def __init__(self, kind: Kind, scale: float, zero_point: int) -> None:
        super().__init__(kind)
        self.scale = scale
        self.zero_point = zero_point

    def parameters(self, rank: int) -> tuple[Array, Array]:
        return np.array(self.scale, np.float32), np.array(self.zero_point, np.float32)


class PerChannel(Quantized):
    """Serves one layout, since a view may move or cut the channels.

    The zero points are floats in the scheme that embedding tables use.
    """

    def __init__(self, codes: Tensor, kind: Kind, scales: Array, zero_points: Array, axis: int):
        super().__init__(kind)
        self.scales = scales
        self.zero_points = zero_points
        self.axis = axis
        self.layout = codes.sizes, codes.strides

    def parameters(self, rank: int) -> tuple[Array, Array]:
        sizes = replaced((1,) * rank, self.axis, len(self.scales))
        scales, zero_points = (
            values.astype(np.float32).reshape(sizes) for values in (self.scales, self.zero_points)
        )
        return scales, zero_points


@functools.lru_cache(4096)
def per_tensor(kind: Kind, scale: float, zero_point: int) -> PerTensor:
    _check_zero_points(kind, zero_point, zero_point)
    return PerTensor(kind, scale, zero_point)


def per_channel(
    codes: Tensor, kind: Kind, scales: Array, zero_points: Array, axis: int
) -> PerChannel:
    if not (0 <= axis < codes.ndim and scales.shape == zero_points.shape == (codes.sizes[axis],)):
        raise runtime_error(
            f"scales of shape {list(scales.shape)} and zero points of shape "
            f"{list(zero_points.shape)} do not fit dimension {axis} of shape {list(codes.sizes)}"
        )
    if zero_points.dtype.kind == "f":
        return PerChannel(
            codes, kind, scales.astype(np.float32), zero_points.astype(np.float32), axis
        )
    _check_zero_points(kind, zero_points.min(initial=0), zero_points.max(initial=0))
    return PerChannel(codes, kind, scales.astype(np.float64), zero_points.astype(np.int64), axis)


def _check_zero_points(kind: Kind, least: int, most: int) -> None:
    if least < kind.lowest or most > kind.highest:
        raise runtime_error(
            f"a zero point of {kind.name} must lie from {kind.lowest} to {kind.highest}"
        )


def stored_as(dtype: DType) -> DType:
    return dtype.kind.stored if isinstance(dtype, Quantized) else dtype


def retyped(tensor: Tensor, dtype: DType) -> Tensor:
    """The same memory: from codes to a quantized tensor, or back."""
    return Tensor(tensor.storage, dtype, tensor.sizes, tensor.strides, tensor.offset)


def scheme_of(tensor: Tensor) -> Quantized:
    dtype = tensor.dtype
    if not isinstance(dtype, Quantized):
        raise runtime_error(f"expected a quantized tensor, not one of {dtype}")
    if isinstance(dtype, PerChannel) and dtype.layout != (tensor.sizes, tensor.strides):
        raise unsupported("a view of a tensor that is quantized per channel")
    return dtype


def per_tensor_scheme(tensor: Tensor) -> PerTensor:
    dtype = scheme_of(tensor)
    if not isinstance(dtype, PerTensor):
        raise unsupported("a tensor that is quantized per channel here")
    return dtype


def codes_of(tensor: Tensor) -> Tensor:
    return retyped(tensor, scheme_of(tensor).kind.stored)


def factor(values: Any) -> p.Operand:
    """Constant float32 values as an operand."""
    array = np.asarray(values, np.float32)
    return held(array, FLOAT32) if array.ndim else float(array)


def levels_of(tensor: Tensor) -> Tensor:
    """How many steps each code lies above the zero point, as float32."""
    _, zero_point = scheme_of(tensor).parameters(tensor.ndim)
    levels = cast(codes_of(tensor), FLOAT32)
    return p.subtract(levels, factor(zero_point)) if zero_point.any() else levels


def dequantize(tensor: Tensor) -> Tensor:
    scale, _ = scheme_of(tensor).parameters(tensor.ndim)
    return p.multiply(levels_of(tensor), factor(scale))


def saturated(codes: Tensor, lowest: float, highest: float) -> Tensor:
    """NaN becomes the highest code, as it does in FBGEMM."""
    return p.maximum(p.where(p.less(codes, float(highest)), codes, float(highest)), float(lowest))


def _from_codes(codes: Tensor, dtype: Quantized) -> Tensor:
    """Rounds and saturates."""
    kind = dtype.kind
    if kind is not QINT32:
        return retyped((p.to_signed_byte if kind is QINT8 else p.to_unsigned_byte)(codes), dtype)
    # float32 cannot hold the highest code.
    wide = saturated(cast(p.round_to_even(codes), FLOAT64), kind.lowest, kind.highest)
    return retyped(cast(wide, kind.stored), dtype)


def from_levels(levels: Tensor, dtype: PerTensor, has_relu: bool = False) -> Tensor:
    """Rounds, and then adds the zero point, as PyTorch's vectorised layers do."""
    if has_relu and dtype.zero_point > dtype.kind.lowest:
        levels = p.maximum(levels, 0.0)
    if dtype.zero_point:
        levels = p.add(p.round_to_even(levels), float(dtype.zero_point))
    return _from_codes(levels, dtype)


def from_values(values: Tensor, dtype: PerTensor) -> Tensor:
    return from_levels(p.multiply(values, factor(1 / np.float32(dtype.scale))), dtype)


def from_product(values: Tensor, multiplier: p.Operand, dtype: Quantized) -> Tensor:
    """Adds the zero point, and then rounds, so an odd one sends ties the other way."""
    zero_point = factor(dtype.parameters(values.ndim)[1])
    return _from_codes(p.add(p.multiply(values, multiplier), zero_point), dtype)


def fused_codes(values: Tensor, multiplier: p.Operand, zero_point: p.Operand) -> Tensor:
    """As in `from_product`, but with FBGEMM's fused multiply-add, and not yet rounded."""
    wide = [cast_operand(each, FLOAT64) for each in (values, multiplier, zero_point)]
    return cast(p.add(p.multiply(*wide[:2]), wide[2]), FLOAT32)


def quantize(values: Tensor, dtype: Quantized) -> Tensor:
    """What `quantize_per_tensor` and `quantize_per_channel` do."""
    if values.dtype is not FLOAT32:
        raise runtime_error(f"only a float32 tensor can be quantized, not one of {values.dtype}")
    scale, zero_point = dtype.parameters(values.ndim)
    if isinstance(dtype, PerChannel):
        return from_product(values, factor(1 / scale), dtype)
    return _from_codes(fused_codes(values, factor(1 / scale), factor(zero_point)), dtype)
