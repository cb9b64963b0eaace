"""Puts pooled values back where their indices say."""

from __future__ import annotations

from math import prod
from typing import Any

from relight.errors import runtime_error
from relight.ops.nn.sliding import laid_out_like, place_windows, require_space
from relight.ops.registry.table import operator
from relight.ops.support import require_shape
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64
from relight.tensor.layout import Dims
from relight.tensor.primitive import Form
from relight.tensor.primitives.movement import full, scatter


def _max_unpool(
    count: int, self: Tensor, indices: Tensor, output: Dims, adds: bool = False
) -> Tensor:
    name = f"max_unpool{count}d"
    require_space(name, self, count)
    require_shape(name, "indices", indices, self.sizes)
    if indices.dtype is not INT64 or not self.dtype.is_floating:
        raise runtime_error(f"{name} needs floating values and int64 indices")
    if len(output) != count or min(output) < 0:
        raise runtime_error(f"{name}: `output_size` must be {count} sizes, not {list(output)}")
    leading = self.sizes[:-count]
    flat = (*leading, prod(self.sizes[-count:]))
    zeros = full(Form(self.dtype, (*leading, prod(output))), 0)
    filled = scatter(
        zeros, len(leading), views.reshape(indices, flat), views.reshape(self, flat), adds
    )
    return laid_out_like(self, views.reshape(filled, (*leading, *output)))


@operator("aten::max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size) -> Tensor")
def max_unpool2d(self: Tensor, indices: Tensor, output: list[int]) -> Tensor:
    return _max_unpool(2, self, indices, tuple(output))


@operator(
    "aten::max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, int[3] padding) -> Tensor"
)
def max_unpool3d(
    self: Tensor, indices: Tensor, output: list[int], stride: list[int], padding: list[int]
) -> Tensor:
    # The indices say where everything goes, so the geometry is only checked.
    if len(stride) != 3 or len(padding) != 3 or min(stride) < 1:
        raise runtime_error(f"max_unpool3d cannot use stride {stride} and padding {padding}")
    return _max_unpool(3, self, indices, tuple(output))


@operator(
    "aten::max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] stride, int[2] padding, int[2] dilation, bool ceil_mode, Tensor indices) -> Tensor"
)
def max_pool2d_backward(gradient: Tensor, self: Tensor, *rest: Any) -> Tensor:
    """Windows that overlap may have chosen one element, which gets the sum of their gradients."""
    kernel, stride, padding, dilation, ceil_mode, indices = rest
    name, space = "max_pool2d_with_indices_backward", self.sizes[-2:]
    require_space(name, self, 2)
    windows = place_windows(name, space, kernel, stride or kernel, padding, dilation, ceil_mode)
    require_shape(name, "grad_output", gradient, (*self.sizes[:-2], *(w.places for w in windows)))
    return laid_out_like(self, views.contiguous(_max_unpool(2, gradient, indices, space, True)))
