"""Activation functions and softmax."""

from __future__ import annotations

import functools
import math

from relight.errors import runtime_error
from relight.ops.pointwise.arithmetic import add, between
from relight.ops.registry.table import operator, register
from relight.ops.support import (
    floating,
    inexact,
    promoted,
    refuse_bool,
    require_floating,
    require_same_dtype,
)
from relight.tensor import dtypes
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, Scalar
from relight.tensor.gradient_overrides import derivative, recomputed
from relight.tensor.gradients import formulas
from relight.tensor.layout import wrap_dim
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.primitives.reductions import peak, total
from relight.tensor.promotion import cast, duplicate
from relight.tensor.sizes import is_empty
from relight.tensor.views import contiguous, narrow, per_channel, reshape

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _scaled(x: Tensor, factor: Scalar) -> Tensor:
    return x if factor == 1 else p.multiply(x, x.dtype.checked(factor))


@operator("aten::relu(Tensor self) -> Tensor", in_place=True)
def relu(self: Tensor) -> Tensor:
    refuse_bool("relu", self.dtype)
    return promoted(p.maximum, self, 0)


@operator(
    "aten::hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor", in_place=True
)
def hardtanh(self: Tensor, low: Scalar, high: Scalar) -> Tensor:
    if self.dtype is BOOL or (self.dtype is dtypes.UINT8 and min(low, high) < 0):
        raise runtime_error(f"hardtanh from {low} to {high} does not take {self.dtype} tensors")
    # Unlike `clamp`, it has no gradient on its bounds.
    return promoted(between, self, self.dtype.checked(low), self.dtype.checked(high))


@operator("aten::relu6(Tensor self) -> Tensor", in_place=True)
def relu6(self: Tensor) -> Tensor:
    return hardtanh(self, 0, 6)


@operator("aten::threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor", in_place=True)
def threshold(self: Tensor, limit: Scalar, value: Scalar) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        return p.where(p.less_equal(x, x.dtype.checked(limit)), self.dtype.checked(value), x)

    return promoted(formula, self)


@operator("aten::leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor", in_place=True)
@floating
def leaky_relu(self: Tensor, negative_slope: Scalar) -> Tensor:
    return p.where(p.greater(self, 0.0), self, _scaled(self, negative_slope))


@operator("aten::prelu(Tensor self, Tensor weight) -> Tensor")
@floating
def prelu(self: Tensor, weight: Tensor) -> Tensor:
    require_same_dtype("prelu", input=self, weight=weight)
    channels = self.sizes[1] if self.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel not in (1, channels):
        raise runtime_error(
            f"prelu: a weight of shape {list(weight.sizes)} does not fit {channels} channels"
        )
    slope = reshape(weight, ()) if weight.numel == 1 else per_channel(weight, self.ndim)
    return _sloped(self, slope)


@derivative(formulas.prelu_by_input, formulas.prelu_by_slope)
def _sloped(x: Tensor, slope: Tensor) -> Tensor:
    return p.where(p.greater(x, 0.0), x, p.multiply(x, slope))


@operator(
    "aten::elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
    in_place=True,
)
@floating
@recomputed
@derivative(formulas.elu)
def elu(self: Tensor, alpha: Scalar, scale: Scalar, input_scale: Scalar) -> Tensor:
    negative = _scaled(p.expm1(_scaled(self, input_scale)), alpha * scale)
    return p.where(p.greater(self, 0.0), _scaled(self, scale), negative)


@operator("aten::selu(Tensor self) -> Tensor", in_place=True)
def selu(self: Tensor) -> Tensor:
    return elu(self, SELU_ALPHA, SELU_SCALE, 1)


@operator("aten::celu(Tensor self, Scalar alpha=1.0) -> Tensor", in_place=True)
def celu(self: Tensor, alpha: Scalar) -> Tensor:
    if alpha == 0:
        raise runtime_error("celu needs an `alpha` other than 0")
    return elu(self, alpha, 1, 1 / alpha)


@operator("aten::softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor")
@floating
@recomputed
@derivative(formulas.softplus)
def softplus(self: Tensor, beta: Scalar, limit: Scalar) -> Tensor:
    scaled = _scaled(self, beta)
    smooth = p.log1p(p.exp(scaled))
    return p.where(
        p.greater(scaled, self.dtype.checked(limit)),
        self,
        smooth if beta == 1 else p.divide(smooth, float(beta)),
    )


@operator("aten::silu(Tensor self) -> Tensor", in_place=True)
@inexact
@recomputed
def silu(self: Tensor) -> Tensor:
    return p.multiply(self, p.sigmoid(self))


@operator("aten::mish(Tensor self) -> Tensor", in_place=True)
@floating
@recomputed
@derivative(formulas.mish)
def mish(self: Tensor) -> Tensor:
    return p.multiply(self, p.tanh(p.log1p(p.exp(self))))


@operator("aten::log_sigmoid(Tensor self) -> Tensor")
@floating
@recomputed
@derivative(formulas.log_sigmoid)
def log_sigmoid(self: Tensor) -> Tensor:
    return p.subtract(p.minimum(self, 0.0), p.log1p(p.exp(p.negate(p.absolute(self)))))


@operator("aten::hardsigmoid(Tensor self) -> Tensor", in_place=True)
@floating
def hardsigmoid(self: Tensor) -> Tensor:
    return p.divide(relu6(p.add(self, 3.0)), 6.0)


@operator("aten::hardswish(Tensor self) -> Tensor", in_place=True)
@floating
@recomputed
def hardswish(self: Tensor) -> Tensor:
    return p.multiply(self, hardsigmoid(self))


@operator('aten::gelu(Tensor self, *, str approximate="none") -> Tensor', in_place=True)
@floating
@recomputed
def gelu(self: Tensor, approximate: str) -> Tensor:
    if approximate == "none":
        curve = p.erf(_scaled(self, math.sqrt(0.5)))
    elif approximate == "tanh":
        cubic = p.add(self, _scaled(p.multiply(p.multiply(self, self), self), 0.044715))
        curve = p.tanh(_scaled(cubic, math.sqrt(2 / math.pi)))
    else:
        raise runtime_error(f"gelu's `approximate` is 'none' or 'tanh', not {approximate!r}")
    return p.multiply(_scaled(self, 0.5), p.add(curve, 1.0))


@operator("aten::glu(Tensor self, int dim=-1) -> Tensor")
@floating
def glu(self: Tensor, dim: int) -> Tensor:
    dim = wrap_dim(dim, self.ndim)
    if not self.ndim or self.sizes[dim] % 2:
        raise runtime_error(f"glu cannot halve dimension {dim} of shape {list(self.sizes)}")
    half = self.sizes[dim] // 2
    return p.multiply(narrow(self, dim, 0, half), p.sigmoid(narrow(self, dim, half, half)))


def _shrunk(self: Tensor, limit: Scalar, outside: Tensor) -> Tensor:
    return p.where(p.less_equal(p.absolute(self), float(limit)), 0.0, outside)


@operator("aten::hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor")
def hardshrink(self: Tensor, limit: Scalar) -> Tensor:
    require_floating("hardshrink", self.dtype)
    return promoted(lambda x: _shrunk(x, self.dtype.checked(limit), x), self)


@operator("aten::softshrink(Tensor self, Scalar lambd=0.5) -> Tensor")
@floating
def softshrink(self: Tensor, limit: Scalar) -> Tensor:
    if limit < 0:
        raise runtime_error(f"softshrink needs a `lambd` of at least 0, not {limit}")
    shift = float(limit)
    moved = p.where(p.greater(self, 0.0), p.subtract(self, shift), p.add(self, shift))
    return _shrunk(self, limit, moved)


@operator(
    "aten::_add_relu.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
    "aten::_add_relu.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
    in_place=True,
)
def add_relu(self: Tensor, other: Operand, alpha: Scalar) -> Tensor:
    """PyTorch's mobile optimiser makes these."""
    return relu(add(self, other, alpha))


@floating
@derivative(formulas.softmax)
def _softmax(self: Tensor, dim: int, is_log: bool) -> Tensor:
    dims = (wrap_dim(dim, self.ndim),)[: self.ndim]
    if is_empty(self.sizes):
        return duplicate(self, self.dtype)
    self = contiguous(self)
    shifted = p.subtract(self, peak(self, dims))
    weights = p.exp(shifted)
    if is_log:
        return p.subtract(shifted, p.log(total(weights, dims)))
    return p.divide(weights, total(weights, dims))


@operator(
    "aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
    "aten::special_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
)
def softmax(self: Tensor, dim: int, dtype: int | None) -> Tensor:
    return _softmax(cast(self, dtypes.from_code(dtype, self.dtype)), dim, False)


@operator(
    "aten::log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
    "aten::special_log_softmax(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
)
def log_softmax(self: Tensor, dim: int, dtype: int | None) -> Tensor:
    return _softmax(cast(self, dtypes.from_code(dtype, self.dtype)), dim, True)


def _raw_softmax(is_log: bool, self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """`half_to_float` comes from a model that was traced on a GPU."""
    return _softmax(cast(self, self.dtype.computed_as) if half_to_float else self, dim, is_log)


for _name in ("_softmax", "_log_softmax"):
    register(
        f"aten::{_name}(Tensor self, int dim, bool half_to_float) -> Tensor",
        functools.partial(_raw_softmax, "log" in _name),
    )


@operator("aten::_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor")
@derivative(lambda g, y, x, dim, dtype: formulas.softmax(g, y, x, dim, False))
def safe_softmax(self: Tensor, dim: int, dtype: int | None) -> Tensor:
    """Zeros, not NaNs, where everything is masked out."""
    result = softmax(self, dim, dtype)
    dims = (wrap_dim(dim, self.ndim),)[: self.ndim]
    is_open = total(promoted(p.not_equal, self, -math.inf), dims)
    return promoted(lambda weights: p.where(is_open, weights, 0.0), result)
