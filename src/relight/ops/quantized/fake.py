"""Fake quantization, which rounds floats to what codes could hold. Training leaves it in models."""

from __future__ import annotations

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator
from relight.ops.support import require_shape
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32
from relight.tensor.gradient_overrides import derivative
from relight.tensor.primitives import pointwise as p
from relight.tensor.promotion import as_tensor

_LIMITS = "int quant_min, int quant_max) -> Tensor"


@derivative()
def fake_quantize(self: Tensor, scale: Tensor, zero_point: Tensor, least: int, most: int) -> Tensor:
    if self.dtype is not FLOAT32:
        raise unsupported(f"fake quantization of a {self.dtype} tensor")
    if least > most:
        raise runtime_error(f"fake quantization: `quant_min` {least} is above `quant_max` {most}")
    codes = p.add(p.round_to_even(p.multiply(self, p.divide(1.0, scale))), zero_point)
    # NaN becomes the lowest code.
    codes = p.minimum(p.where(p.greater(codes, float(least)), codes, float(least)), float(most))
    return p.multiply(p.subtract(codes, zero_point), scale)


@operator(
    f"aten::fake_quantize_per_tensor_affine(Tensor self, float scale, int zero_point, {_LIMITS}",
    f"aten::fake_quantize_per_tensor_affine.tensor_qparams(Tensor self, Tensor scale, Tensor zero_point, {_LIMITS}",
)
def per_tensor(self: Tensor, scale: p.Operand, zero_point: p.Operand, *limits: int) -> Tensor:
    parameters = [as_tensor(each, FLOAT32) for each in (scale, zero_point)]
    if any(each.numel != 1 for each in parameters):
        raise runtime_error("fake quantization per tensor takes one scale and one zero point")
    step, offset = (views.pick(each, ()) for each in parameters)
    return fake_quantize(self, step, offset, *limits)


@operator(
    f"aten::fake_quantize_per_channel_affine(Tensor self, Tensor scale, Tensor zero_point, int axis, {_LIMITS}"
)
def per_channel(self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, *limits: int) -> Tensor:
    if zero_point.dtype.is_floating:
        raise unsupported("fake quantization with zero points that are floats")
    if not 0 <= axis < self.ndim:
        raise runtime_error(f"fake quantization: shape {list(self.sizes)} has no axis {axis}")
    for name, each in (("scale", scale), ("zero_point", zero_point)):
        require_shape("fake quantization", name, each, (self.sizes[axis],))
    step, offset = (
        views.along(as_tensor(each, FLOAT32), axis, self.ndim) for each in (scale, zero_point)
    )
    return fake_quantize(self, step, offset, *limits)
