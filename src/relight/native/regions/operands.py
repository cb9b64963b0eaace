"""Small constructions on trace operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relight.native.regions.trace import Constant, Operand
from relight.tensor.dtypes import DType
from relight.tensor.layout import (
    Dims,
    broadcast_strides,
    contiguous_strides,
    memory_order,
    strides_in_order,
)
from relight.tensor.sizes import hint, is_one, is_symbolic, is_zero, same

_LONGEST_SHORT_LINE = 3


def constant(values: Any, dtype: DType) -> Operand:
    array = np.array(values, dtype.numpy, order="C")
    return Operand(
        Constant(dtype, array.reshape(-1)), 0, array.shape, contiguous_strides(array.shape)
    )


def broadcast(operand: Operand, sizes: Dims) -> Operand:
    if same(operand.sizes, sizes):
        return operand
    return operand.viewed(sizes, broadcast_strides(operand.sizes, operand.strides, sizes))


def without_repeats(operand: Operand, whole: int = 0) -> Operand:
    """With size 1 wherever it is broadcast, except in the last `whole` dimensions."""
    rank = len(operand.sizes) - whole
    sizes = [
        1 if is_zero(stride) else size
        for size, stride in zip(operand.sizes[:rank], operand.strides)
    ]
    return operand.viewed((*sizes, *operand.sizes[rank:]), operand.strides)


def is_packable(weights: Operand, outer: int) -> bool:
    """Whether a product's right operand is the same constant at every size.

    Its first `outer` dimensions are those of the result, and may be broadcast.
    """
    dims = enumerate(zip(weights.sizes, weights.strides))
    sizes = (size for dim, (size, stride) in dims if dim >= outer or not is_zero(stride))
    is_fixed = not is_symbolic(weights.offset, *weights.strides, *sizes)
    return isinstance(weights.node, Constant) and is_fixed


def preferred_strides(sizes: Dims, operands: Sequence[Operand]) -> Dims:
    """The layout in which a result is cheapest to make: that of the operands which change."""
    ranked = sorted(operands, key=lambda operand: isinstance(operand.node, Constant))
    # The stride of a dimension of size 1 is arbitrary, and must have no say.
    votes = [
        tuple(hint(s) if hint(n) > 1 else 0 for n, s in zip(each.sizes, each.strides))
        for each in ranked
    ]
    return strides_in_order(sizes, memory_order(tuple(map(hint, sizes)), votes))


def short_line(table: Operand, dim: int, index: Operand) -> int | None:
    """The dimension along which one index reaches a few consecutive elements, as of a point."""
    for other, size in enumerate(index.sizes):
        is_short = not is_symbolic(size) and 1 < size <= _LONGEST_SHORT_LINE
        if (
            is_short
            and other != dim
            and is_zero(index.strides[other])
            and is_one(table.strides[other])
        ):
            return other
    return None
