"""Fake quantization, which rounds floats to what codes could hold. Training leaves it in models."""

from __future__ import annotations

from typing import Any

from relight.errors import runtime_error
from relight.ops.registry.table import operator
from relight.ops.support import require_floating, require_shape
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32, FLOAT64, INT32
from relight.tensor.gradient_overrides import derivative
from relight.tensor.primitives import pointwise as p
from relight.tensor.promotion import as_tensor, cast

_LIMITS = "int quant_min, int quant_max"
_TENSORS = "Tensor self, Tensor scale, Tensor zero_point"


def _codes(self: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Before they are clamped. A zero point that is a float is added before the rounding."""
    dtype = self.dtype.computed_as
    steps = p.multiply(cast(self, dtype), cast(p.divide(1.0, scale), dtype))
    if zero_point.dtype.is_floating:
        return p.round_to_even(cast(p.add(steps, cast(zero_point, dtype)), FLOAT32))
    return p.add(p.round_to_even(steps), cast(zero_point, dtype))


def _clamped(codes: Tensor, least: int, most: int) -> Tensor:
    # NaN becomes the lowest code.
    return p.minimum(p.where(p.greater(codes, float(least)), codes, float(least)), float(most))


def _straight_through(
    g: Tensor, y: Tensor, self: Tensor, scale: Tensor, zero_point: Tensor, *rest: Any
) -> Tensor:
    """The gradient passes as it is wherever the code needs no clamping."""
    codes = _codes(self, scale, zero_point)
    return p.multiply(g, cast(p.equal(codes, _clamped(codes, *rest[:2])), g.dtype))


@derivative(_straight_through, None, None)
def fake_quantize(
    self: Tensor, scale: Tensor, zero_point: Tensor, least: int, most: int, is_per_channel: bool
) -> Tensor:
    require_floating("fake quantization", self.dtype)
    if least > most:
        raise runtime_error(f"fake quantization: `quant_min` {least} is above `quant_max` {most}")
    # PyTorch scales back in float64 per channel, which shows only in these cases.
    is_wide = zero_point.dtype.is_floating or (is_per_channel and self.dtype is FLOAT64)
    codes, offset, step = (
        cast(each, FLOAT64 if is_wide else FLOAT32)
        for each in (_clamped(_codes(self, scale, zero_point), least, most), zero_point, scale)
    )
    return cast(p.multiply(p.subtract(codes, offset), step), self.dtype)


@operator(
    f"aten::fake_quantize_per_tensor_affine(Tensor self, float scale, int zero_point, {_LIMITS}) -> Tensor",
    f"aten::fake_quantize_per_tensor_affine.tensor_qparams({_TENSORS}, {_LIMITS}) -> Tensor",
)
def per_tensor(
    self: Tensor, scale: p.Operand, zero_point: p.Operand, least: int, most: int
) -> Tensor:
    """It truncates a zero point that is a float."""
    parameters = as_tensor(scale, FLOAT32), as_tensor(zero_point, INT32)
    if any(each.numel != 1 for each in parameters):
        raise runtime_error("fake quantization per tensor takes one scale and one zero point")
    step, offset = (views.pick(each, ()) for each in parameters)
    return fake_quantize(self, step, offset, least, most, False)


@operator(f"aten::fake_quantize_per_channel_affine({_TENSORS}, int axis, {_LIMITS}) -> Tensor")
def per_channel(
    self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, least: int, most: int
) -> Tensor:
    if not 0 <= axis < self.ndim:
        raise runtime_error(f"fake quantization: shape {list(self.sizes)} has no axis {axis}")
    for name, each in (("scale", scale), ("zero_point", zero_point)):
        require_shape("fake quantization", name, each, (self.sizes[axis],))
    step, offset = (
        views.along(each, axis, self.ndim) for each in (cast(scale, FLOAT32), zero_point)
    )
    return fake_quantize(self, step, offset, least, most, True)


@derivative()
def _learned(self: Tensor, scale: Tensor, zero_point: Tensor, *rest: int) -> Tensor:
    """Its zero points are floats only so that they can be trained. `rest` may start with an axis."""
    rounded = cast(_clamped(p.round_to_even(cast(zero_point, FLOAT32)), *rest[-2:]), INT32)
    return (per_channel if len(rest) > 2 else per_tensor)(self, scale, rounded, *rest)


@operator(
    f"aten::_fake_quantize_learnable_per_tensor_affine({_TENSORS}, {_LIMITS}, float grad_factor=1.) -> Tensor",
    f"aten::_fake_quantize_learnable_per_channel_affine({_TENSORS}, int axis, {_LIMITS}, float grad_factor=1.) -> Tensor",
)
def learnable(*args: Any) -> Tensor:
    return _learned(*args[:-1])
