"""Matrix products and convolution.

Operands have one dtype, or else are *codes*: uint8 times int8, which gives exact sums in int32.
"""

from __future__ import annotations

import functools
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from relight.errors import runtime_error
from relight.tensor.array_counter import reserve
from relight.tensor.core import Array, Tensor, strided_array
from relight.tensor.dtypes import INT32, DType
from relight.tensor.layout import (
    Dims,
    broadcast_sizes,
    channels_last_strides,
    contiguous_strides,
    is_channels_last,
)
from relight.tensor.primitive import Form, primitive
from relight.tensor.spilling import is_read_in_slabs, slabs

# A sum of this many products of codes is below 2^24, and so is exact in float32.
_EXACT_DEPTH = 512


def _sums_of(left: Tensor, right: Tensor) -> DType:
    return left.dtype if left.dtype is right.dtype else INT32


def array_product(left: Array, right: Array) -> Any:
    """`np.matmul` of matrices, which never brings all of a large spilled weight back at once."""
    if not is_read_in_slabs(right):
        return np.matmul(left, right)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    result = np.empty((*batch, left.shape[-2], right.shape[-1]), left.dtype)
    for columns in slabs(right, right.shape[-1]):
        np.matmul(left, right[..., columns], out=result[..., columns])
    return result


def multiplied(left: Array, right: Array) -> Array:
    """`np.matmul`, which for codes would neither widen nor use BLAS."""
    if left.dtype == right.dtype:
        product: Array = array_product(left, right)
        return product
    parts = (slice(at, at + _EXACT_DEPTH) for at in range(0, left.shape[-1] or 1, _EXACT_DEPTH))
    sums = (left[..., part].astype("f") @ right[..., part, :].astype("f") for part in parts)
    total: Array = functools.reduce(np.add, (each.astype(np.int32) for each in sums))
    return total


def _matmul_rule(left: Tensor, right: Tensor, bias: Tensor | None) -> Form:
    batch = broadcast_sizes(left.sizes[:-2], right.sizes[:-2])
    return Form(_sums_of(left, right), (*batch, left.sizes[-2], right.sizes[-1]))


@primitive(_matmul_rule)
def matmul(left: Tensor, right: Tensor, bias: Tensor | None) -> Any:
    """`[..., m, k] @ [..., k, n]`, plus a bias of shape `[n]`. Leading dimensions broadcast."""
    result = multiplied(left.array, right.array)
    if bias is not None:
        result += bias.array
    return result


@primitive(lambda rows, matrices, ends: Form(rows.dtype, (rows.sizes[0], matrices.sizes[2])))
def grouped_matmul(rows: Tensor, matrices: Tensor, ends: Tensor) -> Array:
    """The rows up to each of `ends` times that group's matrix. Any rows after those give zeros."""
    result, start = np.zeros((rows.sizes[0], matrices.sizes[2]), rows.dtype.numpy), 0
    for matrix, end in zip(matrices.array, ends.array.tolist()):
        if not start <= end <= len(result):
            raise runtime_error(f"the ends of groups must rise from 0 to at most {len(result)}")
        result[start:end] = array_product(rows.array[start:end], matrix)
        start = end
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
    fill: int = 0,
) -> Form:
    positions = _positions(input.sizes, weight.sizes, stride, padding, dilation)
    sizes = (input.sizes[0], weight.sizes[0], *positions)
    keeps_channels_last = is_channels_last(input.sizes, input.strides) or is_channels_last(
        weight.sizes, weight.strides
    )
    strides = channels_last_strides(sizes) if keeps_channels_last else None
    return Form(_sums_of(input, weight), sizes, strides)


@primitive(_convolution_rule)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    groups: int,
    fill: int = 0,
) -> Any:
    """`[batch, channels, *space]` with `[outputs, channels / groups, *kernel]`; `fill` pads."""
    at = _geometry(input.sizes, weight.sizes, stride, padding, dilation, groups)
    reserve(prod(at.padded) + prod(at.columns), width=input.dtype.size)
    if at.inside:
        padded = (
            np.full(at.padded, fill, np.uint8) if fill else np.zeros(at.padded, input.dtype.numpy)
        )
        padded[at.inside] = input.array
    else:
        padded = np.ascontiguousarray(input.array)
    windows = strided_array(padded, input.dtype, at.windows, at.window_strides, 0)
    columns = np.ascontiguousarray(windows).reshape(at.columns)
    result = multiplied(weight.array.reshape(at.filters), columns).reshape(at.result)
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
