"""Matrix products and convolution."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from relight.errors import runtime_error
from relight.tensor.core import Array, Tensor
from relight.tensor.layout import Dims, broadcast_sizes, channels_last_strides, is_channels_last
from relight.tensor.primitive import Form, primitive


def _matmul_rule(left: Tensor, right: Tensor, bias: Tensor | None) -> Form:
    batch = broadcast_sizes(left.sizes[:-2], right.sizes[:-2])
    return Form(left.dtype, (*batch, left.sizes[-2], right.sizes[-1]))


@primitive(_matmul_rule)
def matmul(left: Tensor, right: Tensor, bias: Tensor | None) -> Any:
    """`[..., m, k] @ [..., k, n]`, plus a bias of shape `[n]`. Leading dimensions broadcast."""
    result = np.matmul(left.array, right.array)
    if bias is not None:
        result += bias.array
    return result


def _convolution_rule(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    groups: int,
) -> Form:
    padded = [size + 2 * margin for size, margin in zip(input.sizes[2:], padding)]
    reach = [(size - 1) * gap + 1 for size, gap in zip(weight.sizes[2:], dilation)]
    if any(size < needed for size, needed in zip(padded, reach)):
        raise runtime_error(f"the padded input {padded} is smaller than the kernel {reach}")
    positions = [(size - needed) // step + 1 for size, needed, step in zip(padded, reach, stride)]
    sizes = (input.sizes[0], weight.sizes[0], *positions)
    keeps_channels_last = any(is_channels_last(t.sizes, t.strides) for t in (input, weight))
    return Form(input.dtype, sizes, channels_last_strides(sizes) if keeps_channels_last else None)


@primitive(_convolution_rule)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    groups: int,
) -> Any:
    """`[batch, channels, *space]` with `[outputs, channels / groups, *kernel]`; zero padding."""
    sizes = _convolution_rule(input, weight, bias, stride, padding, dilation, groups).sizes
    batch, outputs, *positions = sizes
    padded = _zero_padded(input.array, padding)
    steps = padded.strides[2:]
    windows = np.ndarray(
        (batch, input.sizes[1], *weight.sizes[2:], *positions),
        padded.dtype,
        padded,
        0,
        (
            *padded.strides[:2],
            *(step * gap for step, gap in zip(steps, dilation)),
            *(step * jump for step, jump in zip(steps, stride)),
        ),
    )
    depth = prod(weight.sizes[1:])
    columns = np.ascontiguousarray(windows).reshape(batch, groups, depth, prod(positions))
    filters = weight.array.reshape(groups, outputs // groups, depth)
    result = np.matmul(filters, columns).reshape(sizes)
    if bias is not None:
        result += bias.array.reshape(outputs, *[1] * len(positions))
    return result


def _zero_padded(values: Array, padding: Dims) -> Array:
    if not any(padding):
        return np.ascontiguousarray(values)
    space = list(zip(values.shape[2:], padding))
    padded = np.zeros((*values.shape[:2], *(n + 2 * margin for n, margin in space)), values.dtype)
    inside = [slice(None)] * 2 + [slice(margin, margin + n) for n, margin in space]
    padded[tuple(inside)] = values
    return padded
