"""Linear layers: static, and dynamic with int8 or float16 weights."""

from __future__ import annotations

import functools
from math import prod
from typing import Any

import numpy as np

from relight.errors import runtime_error
from relight.ops.linalg.matrix_products import linear
from relight.ops.quantized import weights
from relight.ops.quantized.tensors import choose_parameters
from relight.ops.quantized.weights import RELU_SUFFIXES, QuantizedWeights
from relight.ops.registry.custom import define_getter, define_packed_class
from relight.ops.registry.table import register
from relight.ops.support import require_rank
from relight.tensor import quantization as q
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT16, FLOAT32, INT32
from relight.tensor.gradient_overrides import derivative
from relight.tensor.layout import Dims
from relight.tensor.primitives import contraction
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import held, literal
from relight.tensor.promotion import cast
from relight.values.objects import Object

_LARGEST_HALF = 65504
# The range ends at 127, and rounding the zero point may shift it by half a step.
_GREATEST_REDUCED_CODE = 128


class PackedLinear:
    def sizes(self) -> Dims:
        raise NotImplementedError

    def unpack(self) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError

    def dynamic(self, input: Tensor, reduce_range: bool) -> Tensor:
        raise NotImplementedError


class _Int8Linear(QuantizedWeights, PackedLinear):
    def sizes(self) -> Dims:
        return tuple(self.codes.shape)

    def of_codes(self, codes: Tensor, zero_point: Tensor | int) -> Tensor:
        (*batch, depth), outputs = codes.sizes, self.codes.shape[0]
        if depth != self.codes.shape[1]:
            raise runtime_error(
                f"linear: the input has shape {list(codes.sizes)}, "
                f"but its last dimension must be {self.codes.shape[1]}"
            )
        rows = views.reshape(codes, (prod(batch), depth))

        def product(weight: Tensor, totals: Tensor) -> Tensor:
            bias = weights.offsets(totals, zero_point)
            return contraction.matmul(rows, views.pick(weight, (1, 0)), bias)

        return views.reshape(self.sums(product), (*batch, outputs))

    def dynamic(self, input: Tensor, reduce_range: bool) -> Tensor:
        exact_scale, zero_point = choose_parameters(input, q.QUINT8, reduce_range)
        scale = cast(exact_scale, FLOAT32)
        codes = p.to_unsigned_byte(q.fused_codes(input, p.divide(1.0, scale), zero_point))
        if reduce_range:
            # It changes no code of a finite input, and lets a plan take a faster instruction.
            codes = p.minimum(codes, _GREATEST_REDUCED_CODE)
        sums = self.of_codes(codes, cast(zero_point, INT32))
        result = p.multiply(sums, p.multiply(scale, q.factor(self.scales)))
        return result if self.bias is None else p.add(result, q.factor(self.bias))


class _HalfLinear(PackedLinear):
    """Only the weights are rounded to float16."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        require_rank("linear_prepack_fp16", "weight", weight, 2)
        values = weights.private_floats("linear_prepack_fp16", "weight", weight)
        self._weight = values.clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16)
        self._bias = weights.private_bias("linear_prepack_fp16", bias, weight.sizes[0])

    def sizes(self) -> Dims:
        return self._weight.shape

    def unpack(self) -> tuple[Tensor, Tensor | None]:
        return literal(self._weight, FLOAT32), weights.fresh(self._bias)

    def dynamic(self, input: Tensor, reduce_range: bool) -> Tensor:
        matrix = cast(held(self._weight, FLOAT16), FLOAT32)
        return linear(input, matrix, weights.constant(self._bias))


def _pack_int8(weight: Tensor, bias: Tensor | None) -> PackedLinear:
    require_rank("linear_prepack", "weight", weight, 2)
    own_bias = weights.private_bias("linear_prepack", bias, weight.sizes[0])
    return _Int8Linear("linear_prepack", weight, own_bias)


def _restore(state: tuple[Tensor, Tensor | None]) -> PackedLinear:
    return _pack_int8(*state) if isinstance(state[0].dtype, q.Quantized) else _HalfLinear(*state)


LINEAR = define_packed_class(
    "quantized::LinearPackedParamsBase", PackedLinear, "(Tensor, Tensor?)", _restore
)
for _name in ("__getstate__", "unpack"):
    define_getter(LINEAR, _name, "((Tensor, Tensor?))", lambda packed: packed.unpack())
define_getter(LINEAR, "bias", "Tensor?", lambda packed: packed.unpack()[1])


@derivative()
def quantized_linear(input: Tensor, packed: PackedLinear, reduce_range: bool) -> Tensor:
    """Refuses a gradient, which would otherwise flow through the scale alone."""
    if input.dtype is not FLOAT32 or input.ndim < 2:
        raise runtime_error(
            f"a dynamically quantized layer takes float32 with at least 2 dimensions, not {input}"
        )
    return packed.dynamic(input, reduce_range)


def _dynamic(has_relu: bool, input: Tensor, holder: Object, reduce_range: bool = False) -> Tensor:
    result = quantized_linear(input, LINEAR.unwrap(holder), reduce_range)
    return weights.rectified(result, has_relu)


def _static(has_relu: bool, input: Tensor, holder: Object, *output: Any) -> Tensor:
    packed, dtype = LINEAR.unwrap(holder), weights.activation_scheme("quantized::linear", input)
    if not isinstance(packed, _Int8Linear) or input.ndim < 2:
        raise runtime_error("quantized::linear takes int8 weights and at least 2 dimensions")
    sums = packed.of_codes(q.codes_of(input), dtype.zero_point)
    return packed.requantize(sums, sums.ndim - 1, dtype, q.per_tensor(q.QUINT8, *output), has_relu)


for _suffix, _pack in (("", _pack_int8), ("_fp16", _HalfLinear)):
    register(
        f"quantized::linear_prepack{_suffix}(Tensor W, Tensor? B=None) -> {LINEAR} W_prepack",
        lambda weight, bias, pack=_pack: LINEAR.wrap(pack(weight, bias)),
    )
    register(
        f"quantized::linear_unpack{_suffix}({LINEAR} W_prepack) -> (Tensor W_origin, Tensor? B_origin)",
        lambda holder: LINEAR.unwrap(holder).unpack(),
    )
for _suffix, _has_relu in RELU_SUFFIXES.items():
    _start = f"Tensor X, {LINEAR} W_prepack"
    register(
        f"quantized::linear{_suffix}({_start}, float Y_scale_i, int Y_zero_point_i) -> Tensor Y",
        functools.partial(_static, _has_relu),
    )
    for _rest in (f"({_start}, bool reduce_range=False)", f"_fp16({_start})"):
        register(
            f"quantized::linear{_suffix}_dynamic{_rest} -> Tensor Y",
            functools.partial(_dynamic, _has_relu),
        )
