"""Makes quantized tensors, and takes them apart."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.tensors.items import to_float, to_int
from relight.tensor import dtypes, views
from relight.tensor import quantization as q
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32, FLOAT64
from relight.tensor.primitive import Form, read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives import reductions
from relight.tensor.primitives.movement import full, literal
from relight.tensor.promotion import cast, duplicate

_LEAST_SCALE = float(np.float32(6.1e-5))
_SCALE_OF_ZEROS = 0.1


class Choice(NamedTuple):
    """A scale and a zero point as float64 tensors, so that a plan can compute them."""

    scale: Tensor
    zero_point: Tensor


def choose_parameters(values: Tensor, kind: q.Kind, reduce_range: bool) -> Choice:
    """Spreads the codes, or with `reduce_range` half of them, over `values` and zero."""
    lowest, highest = (int(end / (1 + reduce_range)) for end in (kind.lowest, kind.highest))
    dims = tuple(range(values.ndim))
    if not values.numel:
        values = full(Form(FLOAT32, (1,) * values.ndim), 0.0)
    least = views.pick(reductions.smallest(values, dims), ())
    most = views.pick(reductions.largest(values, dims), ())
    return parameters_for_range(least, most, lowest, highest)


def parameters_for_range(least: Tensor, most: Tensor, first_code: int, last_code: int) -> Choice:
    """Spreads the codes over each range of float32 values, widened to hold zero."""
    lowest, highest, steps = float(first_code), float(last_code), float(last_code - first_code)
    least, most = p.minimum(least, 0.0), p.maximum(most, 0.0)
    exact = p.divide(p.subtract(cast(most, FLOAT64), cast(least, FLOAT64)), steps)
    is_zero = p.equal(p.divide(1.0, cast(exact, FLOAT32)), np.inf)
    scale = p.where(is_zero, _SCALE_OF_ZEROS, exact)
    # A range too narrow for the least scale is stretched to fit it.
    stretch = p.maximum(p.divide(_LEAST_SCALE, cast(scale, FLOAT32)), 1.0)
    scale = p.maximum(scale, _LEAST_SCALE)
    below, above = (
        p.divide(cast(p.multiply(end, stretch), FLOAT64), scale) for end in (least, most)
    )
    # Both ends give the zero point but for rounding, which decides a symmetric range's tie.
    trusts_below = p.less(
        p.subtract(abs(lowest), p.absolute(below)), p.subtract(highest, p.absolute(above))
    )
    zero_point = p.where(trusts_below, p.subtract(lowest, below), p.subtract(highest, above))
    return Choice(scale, p.round_to_even(q.saturated(zero_point, lowest, highest)))


@operator("aten::_choose_qparams_per_tensor(Tensor self, bool reduce_range=False) -> (float, int)")
def _chosen_numbers(self: Tensor, reduce_range: bool, kind: q.Kind = q.QUINT8) -> tuple[float, int]:
    scale, zero_point = choose_parameters(cast(self, FLOAT32), kind, reduce_range)
    return to_float(scale), to_int(zero_point)


@operator(
    "aten::quantize_per_tensor(Tensor self, float scale, int zero_point, ScalarType dtype) -> Tensor"
)
def quantize_per_tensor(self: Tensor, scale: float, zero_point: int, dtype: int) -> Tensor:
    return q.quantize(self, q.per_tensor(q.kind_of(dtype), scale, zero_point))


register(
    "aten::quantize_per_tensor.tensor_qparams(Tensor self, Tensor scale, Tensor zero_point, ScalarType dtype) -> Tensor",
    lambda self, scale, zero, dtype: quantize_per_tensor(
        self, to_float(scale), to_int(zero), dtype
    ),
)


@operator(
    "aten::quantize_per_tensor_dynamic(Tensor self, ScalarType dtype, bool reduce_range) -> Tensor"
)
def quantize_per_tensor_dynamic(self: Tensor, dtype: int, reduce_range: bool) -> Tensor:
    if dtype == dtypes.FLOAT16.code:
        return cast(views.contiguous(self), dtypes.FLOAT16)
    if q.kind_of(dtype) is q.QINT32:
        raise runtime_error("quantize_per_tensor_dynamic does not make qint32 tensors")
    chosen = _chosen_numbers(self, reduce_range, q.kind_of(dtype))
    return quantize_per_tensor(views.contiguous(self), *chosen, dtype)


@operator(
    "aten::quantize_per_channel(Tensor self, Tensor scales, Tensor zero_points, int axis, ScalarType dtype) -> Tensor"
)
def quantize_per_channel(
    self: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: int
) -> Tensor:
    if zero_points.dtype.is_floating:
        raise unsupported("quantizing with zero points that are floats")
    parameters = q.kind_of(dtype), read(scales), read(zero_points), axis
    result = q.quantize(self, q.per_channel(self, *parameters))
    # The result need not have the strides of `self`.
    return q.retyped(result, q.per_channel(result, *parameters))


def _wrapped_codes(codes: Tensor) -> tuple[Tensor, q.Kind]:
    for kind in q.KINDS:
        if kind.stored is codes.dtype:
            return duplicate(codes, codes.dtype), kind
    raise runtime_error(f"a tensor of {codes.dtype} cannot hold the codes of a quantized one")


@operator(
    "aten::_make_per_tensor_quantized_tensor(Tensor self, float scale, int zero_point) -> Tensor"
)
def make_per_tensor(self: Tensor, scale: float, zero_point: int) -> Tensor:
    codes, kind = _wrapped_codes(self)
    return q.retyped(codes, q.per_tensor(kind, scale, zero_point))


@operator(
    "aten::_make_per_channel_quantized_tensor(Tensor self, Tensor scale, Tensor zero_point, int axis) -> Tensor"
)
def make_per_channel(self: Tensor, scales: Tensor, zero_points: Tensor, axis: int) -> Tensor:
    codes, kind = _wrapped_codes(self)
    return q.retyped(codes, q.per_channel(codes, kind, read(scales), read(zero_points), axis))


@operator(
    "aten::dequantize.self(Tensor self) -> Tensor",
    "aten::dequantize.tensor(Tensor qtensor) -> Tensor",
    traits=Trait.MAY_ALIAS,
)
def dequantize(self: Tensor) -> Tensor:
    return q.dequantize(self) if isinstance(self.dtype, q.Quantized) else cast(self, FLOAT32)


@operator(
    "aten::dequantize.tensors(Tensor[] tensors) -> Tensor[]",
    "aten::dequantize.list(Tensor[] qtensors) -> Tensor[]",
)
def dequantize_each(tensors: list[Tensor]) -> list[Tensor]:
    return list(map(dequantize, tensors))


@operator("aten::dequantize.any(Any tensors) -> Any")
def dequantize_any(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return type(value)(dequantize(v) if isinstance(v, Tensor) else v for v in value)
    if not isinstance(value, Tensor):
        raise runtime_error("dequantize takes a tensor, or a tuple or a list of them")
    return dequantize(value)


def _channel_scheme(self: Tensor) -> q.PerChannel:
    dtype = q.scheme_of(self)
    if not isinstance(dtype, q.PerChannel):
        raise runtime_error("this tensor is not quantized per channel")
    return dtype


def _channel_values(self: Tensor, name: str) -> Tensor:
    values = getattr(_channel_scheme(self), name)
    return literal(values, dtypes.BY_NAME[values.dtype.name])


register(
    "aten::int_repr(Tensor self) -> Tensor",
    lambda self: duplicate(q.codes_of(self), q.stored_as(self.dtype)),
)
register("aten::q_scale(Tensor self) -> float", lambda self: q.per_tensor_scheme(self).scale)
register(
    "aten::q_zero_point(Tensor self) -> int", lambda self: q.per_tensor_scheme(self).zero_point
)
register("aten::q_per_channel_axis(Tensor self) -> int", lambda self: _channel_scheme(self).axis)
register(
    "aten::q_per_channel_scales(Tensor self) -> Tensor",
    lambda self: _channel_values(self, "scales"),
)
register(
    "aten::q_per_channel_zero_points(Tensor self) -> Tensor",
    lambda self: _channel_values(self, "zero_points"),
)
