"""The `quantized::` operators that have no packed weights: arithmetic, activations and norms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.ops.linalg.matrix_products import matmul
from relight.ops.nn import activations
from relight.ops.quantized.weights import RELU_SUFFIXES, rectified
from relight.ops.registry.table import overloads, register
from relight.ops.registry.traits import Trait
from relight.ops.support import require_rank
from relight.ops.tensors.items import item
from relight.ops.tensors.joining import cat
from relight.tensor import quantization as q
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32, Scalar
from relight.tensor.layout import channels_last_strides
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import convert, full

_OUTPUT = "float output_scale, int output_zero_point"
_AFFINE = "Tensor? weight, Tensor? bias"


def aten(name: str, *args: Any) -> Tensor:
    """Calls the first overload of an ordinary operator."""
    result: Tensor = overloads(f"aten::{name}")[0].function(*args)
    return result


def byte_scheme(*tensors: Tensor) -> q.PerTensor:
    """That of the first tensor. All must be quantized per tensor, to the same 8-bit dtype."""
    first, *others = map(q.per_tensor_scheme, tensors)
    if first.kind is q.QINT32:
        raise unsupported("computing with qint32 tensors")
    if any(other.kind is not first.kind for other in others):
        raise runtime_error("quantized operands must have the same dtype")
    return first


def _add(has_relu: bool, left: Tensor, right: Tensor, *output: Any) -> Tensor:
    dtype = q.per_tensor(byte_scheme(left, right).kind, *output)
    return q.from_values(rectified(p.add(q.dequantize(left), q.dequantize(right)), has_relu), dtype)


def _product(
    multiply: Callable[..., Tensor], has_relu: bool, left: Tensor, right: Tensor, *output: Any
) -> Tensor:
    dtype = q.per_tensor(byte_scheme(left, right).kind, *output)
    first, second = (np.float32(byte_scheme(each).scale) for each in (left, right))
    ratio = q.factor(first * second * (1 / np.float32(dtype.scale)))
    levels = p.multiply(multiply(q.levels_of(left), q.levels_of(right)), ratio)
    return q.from_levels(levels, dtype, has_relu)


def _prelu(self: Tensor, slopes: Tensor, *output: Any) -> Tensor:
    """PyTorch quantizes the slope of the positive side like the others, so it need not be 1."""
    require_rank("quantized::prelu", "input", self, 1, 2, 3, 4, 5)
    one = q.levels_of(q.quantize(full(Form(FLOAT32, ()), 1.0), byte_scheme(slopes)))

    def multiply(levels: Tensor, negative_side: Tensor) -> Tensor:
        sloped = activations.prelu(levels, negative_side)
        return p.where(p.greater(levels, 0.0), p.multiply(levels, one), sloped)

    return _product(multiply, False, self, slopes, *output)


def _add_number(has_relu: bool, self: Tensor, number: Scalar) -> Tensor:
    """Moves the zero point, and widens the scale if that would leave the range of codes."""
    old = byte_scheme(self)
    kind, shift = old.kind, round(number / old.scale)
    wanted = old.zero_point - shift
    zero_point = min(max(wanted, kind.lowest), kind.highest)
    span = max(kind.highest, wanted) - min(kind.lowest, wanted)
    scale = span / (kind.highest - kind.lowest) * old.scale
    ratio = q.factor(np.float32(old.scale) * (1 / np.float32(scale)))
    levels = p.multiply(p.add(q.levels_of(self), float(shift)), ratio)
    return q.from_levels(levels, q.per_tensor(kind, scale, zero_point), has_relu)


def _multiply_by_number(has_relu: bool, self: Tensor, number: Scalar) -> Tensor:
    """Changes the scale. A negative number also mirrors the codes."""
    old = byte_scheme(self)
    mirrored = old.kind.highest + old.kind.lowest - old.zero_point
    zero_point = old.zero_point if number > 0 else mirrored
    output = (abs(number) * old.scale, zero_point) if number else (1.0, 0)
    dtype = q.per_tensor(old.kind, *output)
    levels = p.multiply(q.levels_of(self), float(np.sign(number)))
    return q.from_levels(levels, dtype, has_relu)


def _concatenate(
    has_relu: bool, parts: list[Tensor], dim: int, scale: float | None, zero_point: int | None
) -> Tensor:
    if not parts:
        raise runtime_error("cat needs at least one tensor")
    first = byte_scheme(*parts)
    scale = first.scale if scale is None else scale
    dtype = q.per_tensor(first.kind, scale, first.zero_point if zero_point is None else zero_point)
    return q.from_values(rectified(cat(list(map(q.dequantize, parts)), dim), has_relu), dtype)


def _through_floats(function: Callable[..., Tensor], self: Tensor, *rest: Any) -> Tensor:
    """The last two arguments are the scale and the zero point of the result."""
    dtype = q.per_tensor(byte_scheme(self).kind, *rest[-2:])
    return q.from_values(function(q.dequantize(self), *rest[:-2]), dtype)


def _output_first(function: Callable[..., Tensor], self: Tensor, *rest: Any) -> Tensor:
    return _through_floats(function, self, *rest[2:], *rest[:2])


def _batch_norm(has_relu: bool, ranks: tuple[int, ...], self: Tensor, *rest: Any) -> Tensor:
    require_rank("quantized::batch_norm", "input", self, *ranks)
    weight, bias, mean, variance, eps = rest[:-2]
    values = aten(
        "batch_norm", q.dequantize(self), weight, bias, mean, variance, False, 0.0, eps, False
    )
    values = convert(values, values.dtype, channels_last_strides(values.sizes))
    return q.from_values(
        rectified(values, has_relu), q.per_tensor(byte_scheme(self).kind, *rest[-2:])
    )


def _instance_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    require_rank("quantized::instance_norm", "input", input, 3, 4, 5)
    return aten("group_norm", input, input.sizes[1], weight, bias, eps, False)


for _suffix, _has_relu in RELU_SUFFIXES.items():
    for _name, _of_tensors, _with_number in (
        ("add", _add, _add_number),
        ("mul", functools.partial(_product, p.multiply), _multiply_by_number),
    ):
        _start, _numeric = f"quantized::{_name}", functools.partial(_with_number, _has_relu)
        register(
            f"{_start}{_suffix}(Tensor qa, Tensor qb, float scale, int zero_point) -> Tensor qc",
            functools.partial(_of_tensors, _has_relu),
        )
        register(f"{_start}{_suffix}.Scalar(Tensor qa, Scalar b) -> Tensor qc", _numeric)
        register(
            f"{_start}{_suffix}.Scalar2(Scalar b, Tensor qa) -> Tensor qc",
            lambda number, self, apply=_numeric: apply(self, number),
        )
        register(f"{_start}_scalar{_suffix}(Tensor qa, Scalar b) -> Tensor qc", _numeric)
        register(
            f"{_start}_scalar{_suffix}.Tensor(Tensor qa, Tensor b) -> Tensor qc",
            lambda self, number, apply=_numeric: apply(self, item(number)),
        )
    register(
        f"quantized::cat{_suffix}(Tensor[] qx, int dim, float? scale, int? zero_point) -> Tensor",
        functools.partial(_concatenate, _has_relu),
    )
    for _dims, _ranks in {"": (2, 3, 4, 5), "1d": (2, 3), "2d": (4,), "3d": (5,)}.items():
        register(
            f"quantized::batch_norm{_dims}{_suffix}(Tensor qx, {_AFFINE}, Tensor mean, Tensor var, float eps, {_OUTPUT}) -> Tensor",
            functools.partial(_batch_norm, _has_relu, _ranks),
        )

register(
    "quantized::matmul(Tensor qa, Tensor qb, float scale, int zero_point) -> Tensor qc",
    functools.partial(_product, matmul, False),
)
register(f"quantized::prelu(Tensor qx, Tensor weight, {_OUTPUT}) -> Tensor", _prelu)

_FLOAT_FORMS: dict[str, Callable[..., Tensor]] = {
    "hardswish(Tensor input": activations.hardswish,
    "sigmoid(Tensor qx": p.sigmoid,
    "softmax(Tensor qx, int dim": lambda x, dim: activations.softmax(x, dim, None),
    "leaky_relu(Tensor qx, Scalar negative_slope, bool inplace": (
        # PyTorch ignores `inplace` here.
        lambda x, slope, inplace: activations.leaky_relu(x, slope)
    ),
    f"layer_norm(Tensor input, int[] normalized_shape, {_AFFINE}, float eps": (
        lambda x, shape, weight, bias, eps: aten("layer_norm", x, shape, weight, bias, eps, False)
    ),
    f"group_norm(Tensor input, int num_groups, {_AFFINE}, float eps": (
        lambda x, groups, weight, bias, eps: aten("group_norm", x, groups, weight, bias, eps, False)
    ),
    f"instance_norm(Tensor input, {_AFFINE}, float eps": _instance_norm,
}
for _start, _function in _FLOAT_FORMS.items():
    register(
        f"quantized::{_start}, {_OUTPUT}) -> Tensor", functools.partial(_through_floats, _function)
    )
register(
    f"quantized::elu(Tensor self, {_OUTPUT}, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
    functools.partial(_output_first, activations.elu),
)
register(
    f"quantized::celu(Tensor self, {_OUTPUT}, Scalar alpha=1) -> Tensor",
    functools.partial(_output_first, activations.celu),
)
register(
    # PyTorch keeps the scale, and drops nothing even in training.
    f"quantized::dropout(Tensor self, {_OUTPUT}, Scalar p=0.5, bool training=False) -> Tensor",
    lambda self, *ignored: self,
    traits=Trait.MAY_ALIAS | Trait.RANDOM,
)
