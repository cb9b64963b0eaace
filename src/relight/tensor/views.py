"""Views: other sizes and strides on the same storage. Dimensions here are already wrapped."""

from __future__ import annotations

from collections.abc import Sequence

from relight.tensor.core import Tensor
from relight.tensor.layout import Dims, broadcast_strides, replaced, reshaped_strides, without
from relight.tensor.primitives.movement import convert


def narrow(tensor: Tensor, dim: int, start: int, length: int, step: int = 1) -> Tensor:
    stride = tensor.strides[dim]
    strides = tensor.strides if step == 1 else replaced(tensor.strides, dim, stride * step)
    return tensor.view(replaced(tensor.sizes, dim, length), strides, start * stride)


def slice_bound(bound: int, size: int) -> int:
    return max(bound + size, 0) if bound < 0 else bound if bound <= size else size


def sliced(tensor: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    """Python's slice, with a positive step. Unlike `range`, it leaves a symbolic size symbolic."""
    size = tensor.sizes[dim]
    first = 0 if start is None else slice_bound(start, size)
    length = (max((size if end is None else slice_bound(end, size)) - first, 0) + step - 1) // step
    return narrow(tensor, dim, first, length, step if step > 1 and length > 1 else 1)


def select(tensor: Tensor, dim: int, index: int) -> Tensor:
    # A view even when 0-d: `x[0].add_(1)` has to reach `x`.
    shift = index * tensor.strides[dim]
    return tensor.view(without(tensor.sizes, dim), without(tensor.strides, dim), shift)


def reverse(tensor: Tensor, dim: int) -> Tensor:
    """Has a negative stride, as no tensor of a program may: copy it before returning it."""
    size = tensor.sizes[dim]
    return narrow(tensor, dim, max(size - 1, 0), size, -1)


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
    return tensor if tensor.is_contiguous else convert(tensor, tensor.dtype, None)


def copied(tensor: Tensor) -> Tensor:
    """Contiguous, and on a storage of its own."""
    return convert(tensor, tensor.dtype, None)


def reshape(tensor: Tensor, sizes: Dims) -> Tensor:
    """A view where the strides allow one, and otherwise a copy."""
    strides = reshaped_strides(tensor.sizes, tensor.strides, sizes)
    if strides is None:
        return reshape(contiguous(tensor), sizes)
    return tensor.view(sizes, strides)


def flat(tensor: Tensor) -> Tensor:
    return reshape(tensor, (tensor.numel,))


def along(values: Tensor, dim: int, rank: int) -> Tensor:
    """Its elements in a line, shaped to broadcast along `dim` of `rank` dimensions."""
    return reshape(values, replaced((1,) * rank, dim, values.numel))


def per_channel(vector: Tensor, rank: int) -> Tensor:
    """A vector shaped to broadcast along dimension 1 of a tensor with `rank` dimensions."""
    return reshape(vector, (vector.numel, *[1] * (rank - 2)))
