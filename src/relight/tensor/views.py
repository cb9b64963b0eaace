"""Views: other sizes and strides on the same storage. Dimensions here are already wrapped."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from relight.tensor.core import Tensor
from relight.tensor.layout import (
    Dims,
    broadcast_strides,
    contiguous_strides,
    replaced,
    reshaped_strides,
    same_places,
    without,
)
from relight.tensor.primitives.movement import convert
from relight.tensor.sizes import is_one, is_symbolic, least, most, same

# Set while a call is recorded with free sizes. It is told of a tensor and its copy, with a function
# that says whether a view would do for the sizes at hand, and answers whether to take that view.
ON_COPY: ContextVar[Callable[[Tensor, Tensor, Callable[[], bool]], bool] | None] = ContextVar(
    "on_copy", default=None
)


def narrow(tensor: Tensor, dim: int, start: int, length: int, step: int = 1) -> Tensor:
    stride = tensor.strides[dim]
    strides = tensor.strides if is_one(step) else replaced(tensor.strides, dim, stride * step)
    return tensor.view(replaced(tensor.sizes, dim, length), strides, start * stride)


def slice_bound(bound: int, size: int) -> int:
    return most(bound + size, 0) if bound < 0 else least(bound, size)


def sliced(tensor: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    """Python's slice, with a positive step. Unlike `range`, it leaves a symbolic size symbolic."""
    size = tensor.sizes[dim]
    first = 0 if start is None else slice_bound(start, size)
    length = size - first if end is None else most(slice_bound(end, size) - first, 0)
    if is_one(step):
        return narrow(tensor, dim, first, length)
    length = (length + step - 1) // step
    # A step that is never taken may be large enough to overflow a stride.
    return narrow(tensor, dim, first, length, step if is_symbolic(length) or length > 1 else 1)


def select(tensor: Tensor, dim: int, index: int) -> Tensor:
    # A view even when 0-d: `x[0].add_(1)` has to reach `x`.
    shift = index * tensor.strides[dim]
    return tensor.view(without(tensor.sizes, dim), without(tensor.strides, dim), shift)


def reverse(tensor: Tensor, dim: int) -> Tensor:
    """Has a negative stride, as no tensor of a program may: copy it before returning it."""
    size = tensor.sizes[dim]
    return narrow(tensor, dim, size - 1 if is_symbolic(size) else max(size - 1, 0), size, -1)


def pick(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    """The dimensions `dims`, in that order. Those left out must have size 1."""
    sizes, strides = tensor.sizes, tensor.strides
    return tensor.view(tuple([sizes[dim] for dim in dims]), tuple([strides[dim] for dim in dims]))


def transpose(tensor: Tensor, first: int, second: int) -> Tensor:
    sizes, strides = list(tensor.sizes), list(tensor.strides)
    sizes[first], sizes[second] = sizes[second], sizes[first]
    strides[first], strides[second] = strides[second], strides[first]
    return tensor.view(tuple(sizes), tuple(strides))


def unsqueeze(tensor: Tensor, dim: int) -> Tensor:
    sizes, strides = tensor.sizes, tensor.strides
    stride = sizes[dim] * strides[dim] if dim < len(sizes) else 1
    return tensor.view((*sizes[:dim], 1, *sizes[dim:]), (*strides[:dim], stride, *strides[dim:]))


def broadcast(tensor: Tensor, sizes: Dims) -> Tensor:
    return tensor.view(sizes, broadcast_strides(tensor.sizes, tensor.strides, sizes))


def contiguous(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_contiguous else laid_out(tensor, contiguous_strides(tensor.sizes))


def laid_out(tensor: Tensor, strides: Dims) -> Tensor:
    """`tensor` itself if it has these dense strides wherever they matter, and otherwise a copy."""
    sizes, own = tensor.sizes, tensor.strides
    if same_places(sizes, own, strides):
        return tensor
    is_usual = same(strides, contiguous_strides(sizes))
    copy, tell = convert(tensor, tensor.dtype, None if is_usual else strides), ON_COPY.get()
    if tell and tell(tensor, copy, lambda: same_places(sizes, own, strides, operator.eq)):
        return tensor
    return copy


def copied(tensor: Tensor) -> Tensor:
    """Contiguous, and on a storage of its own."""
    return convert(tensor, tensor.dtype, None)


def reshape(tensor: Tensor, sizes: Dims) -> Tensor:
    """A view where the strides allow one, and otherwise a copy."""
    strides = reshaped_strides(tensor.sizes, tensor.strides, sizes)
    if strides is None:
        copy, tell, layout = copied(tensor), ON_COPY.get(), (tensor.sizes, tensor.strides, sizes)
        if not (tell and tell(tensor, copy, lambda: _is_view(*layout))):
            return copy.view(sizes, contiguous_strides(sizes))
        strides = reshaped_strides(*layout, operator.eq)
        assert strides is not None
    return tensor.view(sizes, strides)


def _is_view(sizes: Dims, strides: Dims, target: Dims) -> bool:
    return reshaped_strides(sizes, strides, target, operator.eq) is not None


def flat(tensor: Tensor) -> Tensor:
    return reshape(tensor, (tensor.numel,))


def along(values: Tensor, dim: int, rank: int) -> Tensor:
    """Its elements in a line, shaped to broadcast along `dim` of `rank` dimensions."""
    return reshape(values, replaced((1,) * rank, dim, values.numel))


def per_channel(vector: Tensor, rank: int) -> Tensor:
    """A vector shaped to broadcast along dimension 1 of a tensor with `rank` dimensions."""
    return reshape(vector, (vector.numel, *[1] * (rank - 2)))
