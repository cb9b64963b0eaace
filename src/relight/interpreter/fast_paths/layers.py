"""Layers in float32 or float64, with few passes over the input and no tensors in between."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from relight.tensor.array_counter import current_array_counter
from relight.tensor.core import Tensor, adopt
from relight.tensor.dtypes import FLOAT32, FLOAT64, INT64
from relight.tensor.layout import Dims
from relight.tensor.primitive import current_tracer
from relight.tensor.primitives.contraction import array_product
from relight.tensor.primitives.reductions import first_places


def _is_usual(input: Tensor, sizes: Dims, *parameters: Tensor | None) -> bool:
    """Whether the input has elements, and each parameter has its dtype and these sizes."""
    dtype = input.dtype
    if current_tracer() is not None or type(input) is not Tensor or 0 in input.sizes:
        return False
    if current_array_counter():  # It sees only what primitives make.
        return False
    for parameter in parameters:
        if parameter is not None and (parameter.dtype is not dtype or parameter.sizes != sizes):
            return False
    return dtype is FLOAT32 or dtype is FLOAT64


def linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    sizes = weight.sizes
    if type(weight) is not Tensor or len(sizes) != 2 or not _is_usual(input, sizes[:1], bias):
        return None
    if weight.dtype is not input.dtype or input.sizes[-1:] != sizes[1:]:
        return None
    result = array_product(input.array.reshape(-1, sizes[1]), weight.array.T)
    if bias is not None:
        result += bias.array
    return adopt(result.reshape(*input.sizes[:-1], sizes[0]), input.dtype)


def topk(
    self: Tensor, count: int, dim: int, largest: bool, is_sorted: bool
) -> tuple[Tensor, Tensor] | None:
    if not _is_usual(self, ()) or len(self.sizes) != 1:
        return None
    if dim not in (0, -1) or not 0 <= count <= self.sizes[0]:
        return None
    places = first_places(self.array, largest, count)
    return adopt(self.array[places], self.dtype), adopt(places, INT64)


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor | None:
    """Folds the vectors into one factor and one shift, as PyTorch does."""
    if training or mean is None or variance is None or type(input) is not Tensor:
        return None
    sizes = input.sizes
    if len(sizes) < 2 or not _is_usual(input, sizes[1:2], weight, bias, mean, variance):
        return None
    if not input.is_contiguous:
        return None
    factor = (1 if weight is None else weight.array) / np.sqrt(variance.array + eps)
    shift = (0 if bias is None else bias.array) - mean.array * factor
    result = input.array.reshape(*sizes[:2], -1) * factor[:, None]
    result += shift[:, None]
    return adopt(result.reshape(sizes), input.dtype)


def layer_norm(
    input: Tensor,
    shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor | None:
    last = tuple(shape)
    if not (last and _is_usual(input, last, weight, bias)) or input.sizes[-len(last) :] != last:
        return None
    count = prod(last)
    # Along contiguous rows NumPy sums pairwise, which needs no wider dtype.
    rows = np.ascontiguousarray(input.array).reshape(-1, count)
    result: Any = rows - np.add.reduce(rows, 1, keepdims=True) / count
    result /= np.sqrt(np.vecdot(result, result) / count + eps)[:, None]
    if weight is not None:
        result *= weight.array.reshape(count)
    if bias is not None:
        result += bias.array.reshape(count)
    return adopt(result.reshape(input.sizes), input.dtype)
