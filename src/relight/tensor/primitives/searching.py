"""Primitives that look values up among others."""

from __future__ import annotations

import math

import numpy as np

from relight.tensor.budget import spend
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import BOOL, INT64
from relight.tensor.primitive import Form, primitive


@primitive(lambda ordered, values, is_right: Form(INT64, values.sizes))
def insertion_points(ordered: Tensor, values: Tensor, is_right: bool) -> Array:
    """Bisects all the rows at once, by PyTorch's steps, so unsorted rows get its answers too."""
    rows = ordered.array.reshape(math.prod(ordered.sizes[:-1]), ordered.sizes[-1])
    if not (values.numel and rows.size):
        return np.zeros(values.sizes, np.int64)
    sought, last = values.array.reshape(len(rows), -1), rows.shape[1] - 1
    low, high = np.zeros(sought.shape, np.int64), np.full(sought.shape, last + 1)
    for _ in range((last + 1).bit_length()):
        middle = (low + high) >> 1
        found = np.take_along_axis(rows, np.minimum(middle, last), 1)
        is_before = (low == high) | (found > sought if is_right else found >= sought)
        low, high = np.where(is_before, low, middle + 1), np.where(is_before, middle, high)
    return low.reshape(values.sizes)


@primitive(lambda elements, others: Form(BOOL, elements.sizes))
def membership(elements: Tensor, others: Tensor) -> Array:
    """`others` is a vector."""
    return np.isin(elements.array, others.array)


@primitive(lambda boxes, threshold: Form(BOOL, boxes.sizes[:1]))
def unsuppressed(boxes: Tensor, threshold: Tensor) -> Array:
    """Which boxes overlap no earlier one that is itself kept. `threshold` is one float64."""
    low, high = boxes.array[:, :2], boxes.array[:, 2:]
    areas = (high - low).prod(1)
    is_kept, waiting = np.zeros(len(areas), bool), np.arange(len(areas))
    while waiting.size:
        spend(0)
        best, waiting = waiting[0], waiting[1:]
        is_kept[best] = True
        sides = np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting])
        shared = np.fmax(sides, 0).prod(1)
        overlap = shared / (areas[best] + areas[waiting] - shared)
        waiting = waiting[~(overlap.astype(np.float64) > threshold.array)]
    return is_kept
