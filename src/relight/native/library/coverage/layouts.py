"""Converts between the strides of a tensor and those of a `Shaped`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relight.native.library.coverage.forms import Memory, Shaped, Step
from relight.tensor.core import Tensor
from relight.tensor.layout import Dims, contiguous_strides
from relight.tensor.sizes import is_one, is_zero, same


def shaped(tensor: Tensor, memory: Memory, form_of: Callable[[Any], Any] = int) -> Shaped:
    """Its sizes may be symbolic, if `form_of` takes those. This makes no guard."""
    sizes, strides = tensor.sizes, tensor.strides
    found = None
    if not tensor.is_contiguous:
        steps = (_step(sizes, strides, dim) for dim in range(tensor.ndim))
        found = tuple(form_of(own) if step is None else step for step, own in zip(steps, strides))
    return Shaped(tensor.dtype, tuple(map(form_of, sizes)), found, memory)


def _step(sizes: Dims, strides: Dims, dim: int) -> Step | None:
    stride = strides[dim]
    if is_zero(stride) or is_one(stride):
        return Step(int(is_one(stride)))
    inner = (other for other, size in enumerate(sizes) if other != dim and not is_one(size))
    over = next((other for other in inner if same(stride, strides[other] * sizes[other])), None)
    if over is None:
        return Step(1) if is_one(sizes[dim]) else None
    return Step(over=over)


def strides_of(form: Shaped, sizes: Sequence[Any], free_stride: Callable[[int], Any]) -> Dims:
    """For these values of its sizes. `free_stride` gives that of a dimension with no `Step`."""
    steps = form.strides
    if steps is None:
        return contiguous_strides(tuple(sizes))
    found: dict[int, Any] = {}

    def stride(dim: int) -> Any:
        if dim not in found:
            step = steps[dim]
            if not isinstance(step, Step):
                found[dim] = free_stride(dim)
            elif step.over is None:
                found[dim] = step.elements
            else:
                found[dim] = stride(step.over) * sizes[step.over]
        return found[dim]

    return tuple(map(stride, range(len(sizes))))
