"""Results whose size comes from data: first count, then `measured`, then fill in that many."""

from __future__ import annotations

from typing import Any

import numpy as np

from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import INT64
from relight.tensor.primitive import Form, current_tracer, primitive


def measured(count: Tensor, is_size: bool = False) -> int:
    """The value of one int64. In a plan it is a free size, which a step reads from the tensor.

    With `is_size`, it is never negative.
    """
    tracer = current_tracer()
    return tracer.measure(count, is_size) if tracer else int(count.array.item())


@primitive(lambda mask: Form(INT64, ()))
def count_true(mask: Tensor) -> Array:
    return np.array(np.count_nonzero(mask.array), np.int64)


@primitive(lambda mask, count: Form(INT64, (count,)))
def true_places(mask: Tensor, count: int) -> Array:
    return mask.array.nonzero()[0].astype(np.int64, copy=False)


def places_of(mask: Tensor) -> Tensor:
    """Where a bool vector is true, in order."""
    return true_places(mask, measured(count_true(mask), is_size=True))


@primitive(lambda counts, length: Form(INT64, (length,)))
def repeated_positions(counts: Tensor, length: int) -> Array:
    """Each position as often as its count says. `length` is the sum of those."""
    return np.repeat(np.arange(counts.numel), counts.array)


@primitive(lambda is_upper, rows, columns, offset, count: Form(INT64, (2, count)))
def triangle_places(is_upper: bool, rows: int, columns: int, offset: int, count: int) -> Any:
    """The row and the column of each of the `count` elements of a triangle."""
    if not count:
        return np.empty((2, 0), np.int64)
    # Only the rows that have elements, since the others may be countless.
    first, end = (0, min(rows, columns - offset)) if is_upper else (max(-offset, 0), rows)
    lines = np.arange(first, end)
    edges = np.clip(lines + (offset + (not is_upper)), 0, columns)
    starts, lengths = (edges, columns - edges) if is_upper else (0, edges)
    shifts = starts - (lengths.cumsum() - lengths)
    return np.stack([lines.repeat(lengths), np.arange(count) + shifts.repeat(lengths)])


@primitive(lambda rows: Form(INT64, rows.sizes[:1]))
def row_order(rows: Tensor) -> Any:
    """Where each row of a matrix comes from in a stable sort by its first column, then the next."""
    return np.lexsort(rows.array.T[::-1])
