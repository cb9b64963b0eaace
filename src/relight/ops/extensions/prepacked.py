"""The layers that `optimize_for_mobile` packed for XNNPACK: float32, with a clamp after each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.ops.linalg.matrix_products import linear
from relight.ops.nn.convolution import convolution
from relight.ops.pointwise.arithmetic import clamp
from relight.ops.quantized.weights import constant, private_floats
from relight.ops.registry.custom import define_packed_class
from relight.ops.registry.table import register
from relight.ops.support import require_rank
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32
from relight.tensor.layout import channels_last_strides, is_channels_last
from relight.tensor.primitives.movement import convert, held
from relight.values.capsules import PackedClass
from relight.values.objects import Object


class Context:
    """Made from the arguments of a `prepack` operator, which are also its saved state."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *settings: Any) -> None:
        self._weight = private_floats("prepack", "weight", weight)
        self._bias = private_floats("prepack", "bias", bias) if bias else None
        *geometry, self._least, self._most = settings
        self._geometry = [part.copy() if isinstance(part, list) else part for part in geometry]

    def state(self) -> tuple[Any, ...]:
        weights = held(self._weight, FLOAT32), constant(self._bias)
        return *weights, *self._geometry, self._least, self._most

    def run(self, layer: Callable[..., Tensor], input: Tensor) -> Tensor:
        result = layer(input, held(self._weight, FLOAT32), constant(self._bias), *self._geometry)
        if self._least is None and self._most is None:
            return result
        return clamp(result, self._least, self._most)


def _conv2d(
    transposed: bool, input: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any
) -> Tensor:
    require_rank("conv2d_clamp_run", "input", input, 4)
    stride, padding, *extra, dilation, groups = geometry
    extra = extra[0] if transposed else [0, 0]
    result = convolution(input, weight, bias, stride, padding, dilation, transposed, extra, groups)
    # The input alone decides the layout.
    wanted = is_channels_last(input.sizes, input.strides)
    if wanted == is_channels_last(result.sizes, result.strides):
        return result
    return convert(result, FLOAT32, channels_last_strides(result.sizes) if wanted else None)


def _run(
    class_: PackedClass, layer: Callable[..., Tensor], input: Tensor, holder: Object
) -> Tensor:
    context: Context = class_.unwrap(holder)
    return context.run(layer, input)


def _define(name: str, title: str, layer: Callable[..., Tensor], *lists: str) -> None:
    """`lists` names a convolution's pairs of ints, which its `groups` follow."""
    saved, geometry = "", "=None"
    if lists:
        saved = "int[], " * len(lists) + "int, "
        geometry = "".join(f", int[2] {each}" for each in lists) + ", int groups"
    class_ = define_packed_class(
        f"xnnpack::{title}OpContext",
        Context,
        f"(Tensor, Tensor?, {saved}Scalar?, Scalar?)",
        lambda state: Context(*state),
    )
    register(
        f"prepacked::{name}_clamp_prepack(Tensor W, Tensor? B{geometry}, Scalar? output_min=None, Scalar? output_max=None) -> {class_}",
        lambda *state: class_.wrap(Context(*state)),
    )
    register(
        f"prepacked::{name}_clamp_run(Tensor X, {class_} W_prepack) -> Tensor Y",
        functools.partial(_run, class_, layer),
    )


_define("linear", "Linear", linear)
_define("conv2d", "Conv2d", functools.partial(_conv2d, False), "stride", "padding", "dilation")
_define(
    "conv2d_transpose",
    "TransposeConv2d",
    functools.partial(_conv2d, True),
    *("stride", "padding", "output_padding", "dilation"),
)
