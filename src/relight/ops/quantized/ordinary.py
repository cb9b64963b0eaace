"""Teaches ordinary operators to take a quantized tensor. Views need no teaching; the rest refuse."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.errors import unsupported
from relight.ops.nn import pooling
from relight.ops.pointwise.arithmetic import clamp
from relight.ops.quantized.elementwise import aten, byte_scheme
from relight.ops.registry.table import register, wrap_operators
from relight.ops.registry.traits import Trait
from relight.tensor import quantization as q
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, FLOAT32
from relight.tensor.layout import channels_last_strides, same_places
from relight.tensor.primitive import Form, read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, held, write

Body = Callable[..., Any]

# Of float32 in AVX2.
_LANES = 8


def _teach(rule: Body, *names: str) -> None:
    """`rule` gets the ordinary function, and then the arguments."""

    def wrap(function: Body) -> Body:
        def choose(first: Any, *rest: Any) -> Any:
            leading = first[0] if rule is _joined and first else first
            if isinstance(getattr(leading, "dtype", None), q.Quantized):
                return rule(function, first, *rest)
            return function(first, *rest)

        return choose

    for name in names:
        wrap_operators(name if "::" in name else f"aten::{name}", wrap)


def _on_codes(function: Body, self: Tensor, *rest: Any) -> Tensor:
    """For what only moves elements."""
    dtype, codes = q.per_tensor_scheme(self), q.codes_of(self)
    result = function(codes, *rest)
    return self if result is codes else q.retyped(result, dtype)


def _on_values(function: Body, self: Tensor, *rest: Any) -> Tensor:
    """For what keeps the scale and the zero point."""
    result = function(q.dequantize(self), *rest)
    if not isinstance(result, Tensor) or result.dtype is not FLOAT32:
        raise unsupported("this form of the operator on a quantized tensor")
    return q.from_values(result, byte_scheme(self))


def _in_place(function: Body, self: Tensor, *rest: Any) -> Tensor:
    write(q.codes_of(self), q.codes_of(_on_values(function, self, *rest)))
    return self


def _on_levels(function: Body, self: Tensor, *rest: Any) -> Tensor:
    """For linear maps, whose ties would not survive a product with the scale."""
    return q.from_product(function(q.levels_of(self), *rest), 1.0, byte_scheme(self))


def _joined(function: Body, parts: list[Tensor], *rest: Any) -> Tensor:
    return q.from_values(function(list(map(q.dequantize, parts)), *rest), byte_scheme(*parts))


def _over_range(least: int, function: Body, self: Tensor) -> Tensor:
    """The function's values lie from `least` to 1, and the codes are spread over those."""
    kind = byte_scheme(self).kind
    dtype = q.per_tensor(kind, (1 - least) / 256, kind.lowest - 128 * least)
    return q.from_values(function(q.dequantize(self)), dtype)


def _hardsigmoid_in_place(function: Body, self: Tensor) -> Tensor:
    """As in PyTorch, only this view of the memory gets the new scale."""
    if self.storage.is_fixed:
        raise unsupported("changing the scale of a quantized weight")
    result = _over_range(0, function, self)
    write(q.codes_of(self), q.codes_of(result))
    self.dtype = result.dtype
    return self


def _avg_pool(count: int, function: Body, self: Tensor, *geometry: Any) -> Tensor:
    kernel, stride, padding, ceil_mode, counts_padding = geometry[:5]

    def sums(values: Tensor) -> Tensor:
        return pooling.avg_pool(
            count, values, kernel, stride, padding, ceil_mode, counts_padding, 1
        )

    ones = full(Form(FLOAT32, (1, *self.sizes[-count:])), 1.0)
    counts = p.round_to_even(p.divide(sums(ones), function(ones, *geometry)))
    totals, share, dtype = sums(q.levels_of(self)), p.divide(1.0, counts), byte_scheme(self)
    plain = q.from_product(totals, share, dtype)
    is_last = same_places(self.sizes, self.strides, channels_last_strides(self.sizes))
    if count < 3 and not (is_last and self.ndim == count + 2):
        return plain
    # Ties are common here, and PyTorch breaks them otherwise in the channels that fill a vector.
    vectorised = q.from_levels(p.multiply(totals, share), dtype)
    channels = self.sizes[-count - 1]
    fills = np.arange(channels).reshape(-1, *[1] * count) < channels // _LANES * _LANES
    if fills.all():
        return vectorised
    codes = p.where(held(fills, BOOL), q.codes_of(vectorised), q.codes_of(plain))
    return q.retyped(codes, dtype)


def _adaptive_avg_pool(function: Body, self: Tensor, output: list[int]) -> Tensor:
    means, lengths = function(q.levels_of(self), output), np.ones(())
    for size, places in zip(self.sizes[-len(output) :], output):
        lengths = np.multiply.outer(lengths, read(pooling.adaptive_taps(size, places)[1])[:, 0])
    # PyTorch multiplies each sum by a rounded reciprocal, which decides ties.
    sums = p.round_to_even(p.multiply(means, q.factor(lengths)))
    return q.from_product(sums, q.factor(1 / lengths), byte_scheme(self))


def _mean(function: Body, self: Tensor, *rest: Any) -> Tensor:
    return q.quantize(function(q.dequantize(self), *rest), byte_scheme(self))


_ACTIVATIONS = ("relu", "relu6", "hardtanh", "clamp", "threshold", "leaky_relu", "gelu")

_teach(lambda function, self: True, "prim::is_quantized")
_teach(_on_codes, "reshape", "reshape_as", "flatten", "unflatten", "contiguous", "clone", "flip")
_teach(_on_codes, "index", "index_select", "repeat", "repeat_interleave")
_teach(_on_codes, "channel_shuffle", "pixel_shuffle", "pixel_unshuffle")
_teach(_on_values, *_ACTIVATIONS, "pad", "constant_pad_nd")
_teach(_in_place, *(f"{name}_" for name in _ACTIVATIONS))
_teach(_mean, "mean")
_teach(_on_levels, "upsample_bilinear2d")
_teach(_joined, "cat", "concat", "concatenate", "stack")
_teach(functools.partial(_over_range, 0), "sigmoid", "hardsigmoid")
_teach(_hardsigmoid_in_place, "hardsigmoid_")
_teach(functools.partial(_over_range, -1), "tanh")
for _n in (1, 2, 3):
    _teach(_on_values, f"max_pool{_n}d", f"reflection_pad{_n}d")
    _teach(_on_values, f"upsample_nearest{_n}d", f"_upsample_nearest_exact{_n}d")
    _teach(functools.partial(_avg_pool, _n), f"avg_pool{_n}d")
    _teach(_adaptive_avg_pool, f"adaptive_avg_pool{_n}d", f"_adaptive_avg_pool{_n}d")


def _as(name: str, self: Tensor, *rest: Any) -> Any:
    q.scheme_of(self)
    return aten(name, self, *rest)


register(
    "quantized::relu6(Tensor qx, bool inplace=False) -> Tensor",
    lambda self, inplace: _as("relu6_" if inplace else "relu6", self),
    # Its schema does not show that it may write in place.
    traits=Trait.OPAQUE,
)
register(
    "quantized::clamp(Tensor qx, Scalar? min=None, Scalar? max=None) -> Tensor qy",
    functools.partial(_on_values, clamp),
)
register(
    "quantized::threshold(Tensor qx, Scalar threshold, Scalar value) -> Tensor qy",
    functools.partial(_as, "threshold"),
)
for _n in (1, 2):
    register(
        f"quantized::max_pool{_n}d(Tensor qx, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode) -> Tensor",
        functools.partial(_as, f"max_pool{_n}d"),
    )
