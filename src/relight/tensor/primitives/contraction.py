"""Matrix products and convolution."""

from __future__ import annotations

import functools
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from relight.errors import runtime_error
from relight.tensor.array_counter import reserve
from relight.tensor.core import Tensor, strided_array
from relight.tensor.layout import (
    Dims,
    broadcast_sizes,
    channels_last_strides,
    contiguous_strides,
    is_channels_last,
)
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


def _positions(input: Dims, weight: Dims, stride: Dims, padding: Dims, dilation: Dims) -> list[int]:
    positions = []
    for size, taps, step, margin, gap in zip(input[2:], weight[2:], stride, padding, dilation):
        slack = size + 2 * margin - (taps - 1) * gap - 1
        if slack < 0:
            padded = [size + 2 * margin for size, margin in zip(input[2:], padding)]
            reach = [(taps - 1) * gap + 1 for taps, gap in zip(weight[2:], dilation)]
            raise runtime_error(f"the padded input {padded} is smaller than the kernel {reach}")
        positions.append(slack // step + 1)
    return positions


def _convolution_rule(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    groups: int,
) -> Form:
    positions = _positions(input.sizes, weight.sizes, stride, padding, dilation)
    sizes = (input.sizes[0], weight.sizes[0], *positions)
    keeps_channels_last = is_channels_last(input.sizes, input.strides) or is_channels_last(
        weight.sizes, weight.strides
    )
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
    at = _geometry(input.sizes, weight.sizes, stride, padding, dilation, groups)
    reserve(prod(at.padded) + prod(at.columns), width=input.dtype.size)
    if at.inside:
        padded = np.zeros(at.padded, input.dtype.numpy)
        padded[at.inside] = input.array
    else:
        padded = np.ascontiguousarray(input.array)
    windows = strided_array(padded, input.dtype, at.windows, at.window_strides, 0)
    columns = np.ascontiguousarray(windows).reshape(at.columns)
    result = np.matmul(weight.array.reshape(at.filters), columns).reshape(at.result)
    if bias is not None:
        result += bias.array.reshape(at.bias)
    return result


class _Geometry(NamedTuple):
    """The shapes by which a convolution becomes one product. `inside` is empty with no padding."""

    padded: Dims
    inside: tuple[Any, ...]
    windows: Dims
    window_strides: Dims
    filters: Dims
    columns: Dims
    result: Dims
    bias: Dims


@functools.lru_cache(maxsize=1024)
def _geometry(
    input: Dims, weight: Dims, stride: Dims, padding: Dims, dilation: Dims, groups: int
) -> _Geometry:
    (batch, channels, *space), (outputs, _, *kernel) = input, weight
    positions = _positions(input, weight, stride, padding, dilation)
    padded = (batch, channels, *(size + 2 * margin for size, margin in zip(space, padding)))
    inside = [slice(margin, margin + size) for size, margin in zip(space, padding)]
    steps = contiguous_strides(padded)
    return _Geometry(
        padded,
        (..., *inside) if any(padding) else (),
        (batch, channels, *kernel, *positions),
        (*steps[:2], *map(mul, steps[2:], dilation), *map(mul, steps[2:], stride)),
        (groups, outputs // groups, prod(weight[1:])),
        (batch, groups, prod(weight[1:]), prod(positions)),
        (batch, outputs, *positions),
        (outputs, *[1] * len(space)),
    )
