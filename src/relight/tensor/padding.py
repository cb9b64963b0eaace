"""Makes one dimension longer, with margins or by repeating its elements."""

from __future__ import annotations

from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import Scalar
from relight.tensor.layout import replaced
from relight.tensor.primitive import Form
from relight.tensor.primitives.movement import concatenate, full
from relight.tensor.sizes import is_one, is_symbolic, is_zero, least, most, same


def extended(tensor: Tensor, dim: int, before: int, after: int, value: Scalar = 0) -> Tensor:
    """With margins of `value` along `dim`. A negative margin cuts instead."""
    size = tensor.sizes[dim]
    start = least(most(-before, 0), size)
    length = most(size - start - most(-after, 0), 0)
    total = before + size + after
    leading = least(most(before, 0), total)
    kept = views.narrow(tensor, dim, start, length)
    if same(length, total):
        return kept
    first, last = (
        []
        if is_zero(width)
        else [full(Form(tensor.dtype, replaced(tensor.sizes, dim, width)), value)]
        for width in (leading, total - leading - length)
    )
    return concatenate([*first, kept, *last], dim, None)


def each_repeated(tensor: Tensor, dim: int, times: int) -> Tensor:
    """Each element `times` in a row along `dim`. It is a view where the strides allow one."""
    single = views.unsqueeze(tensor, dim + 1)
    copies = views.broadcast(single, replaced(single.sizes, dim + 1, times))
    if is_symbolic(*tensor.sizes) and not is_one(times):
        copies = views.copied(copies)
    return views.reshape(copies, replaced(tensor.sizes, dim, tensor.sizes[dim] * times))
