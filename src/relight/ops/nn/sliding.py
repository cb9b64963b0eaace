"""What the layers share that move over the last dimensions of a signal, an image or a volume."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relight.errors import runtime_error
from relight.ops.support import require_rank
from relight.tensor import views
from relight.tensor.array_counter import reserve
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import INT64, DType, Scalar
from relight.tensor.layout import Dims, channels_last_strides, replaced, same_places
from relight.tensor.padding import extended
from relight.tensor.primitives.movement import convert, gather, literal


class Window(NamedTuple):
    """Where a kernel stands along one dimension of `size` elements."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    places: int

    @property
    def reach(self) -> int:
        """From the first tap of the first place to the last tap of the last."""
        return (self.places - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def taps(self) -> Array:
        """`[place, tap]`: the position that is read, which may lie in the padding."""
        reserve(self.places, self.kernel)
        starts = np.arange(self.places) * self.stride - self.padding
        return starts[:, None] + np.arange(self.kernel) * self.dilation


def per_dimension(operation: str, name: str, values: Sequence[int], count: int, least: int) -> Dims:
    if len(values) not in (1, count) or min(values) < least:
        raise runtime_error(
            f"{operation}: `{name}` must be {count} numbers of at least {least}, not {list(values)}"
        )
    return tuple(values) * (count // len(values))


def require_space(operation: str, input: Tensor, count: int) -> None:
    """`[batch, channels, *space]`, where the batch alone may be empty or left out."""
    require_rank(operation, "input", input, count + 1, count + 2)
    if 0 in input.sizes[-count - 1 :]:
        raise runtime_error(f"{operation}: an input of shape {list(input.sizes)} has no elements")


def place_windows(
    operation: str,
    space: Dims,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool = False,
) -> list[Window]:
    windows = []
    for size, taps, step, margin, gap in zip(
        space,
        per_dimension(operation, "kernel_size", kernel, len(space), 1),
        per_dimension(operation, "stride", stride, len(space), 1),
        per_dimension(operation, "padding", padding, len(space), 0),
        per_dimension(operation, "dilation", dilation, len(space), 1),
    ):
        slack = size + 2 * margin - (taps - 1) * gap - 1
        count = (slack + (step - 1) * ceil_mode) // step + 1
        if ceil_mode and (count - 1) * step >= size + margin:
            count -= 1  # The last place would start in the padding.
        if count < 1:
            raise runtime_error(
                f"{operation}: the padded input {list(space)} is smaller than the kernel {list(kernel)}"
            )
        windows.append(Window(size, taps, step, margin, gap, count))
    return windows


def slide(tensor: Tensor, dim: int, window: Window, value: Scalar = 0) -> Tensor:
    """The places along `dim`, with the taps of each in a new last dimension."""
    after = window.reach - window.padding - window.size
    if type(after) is not int:
        # For a symbolic size: a margin that is enough whatever remainder the stride leaves.
        after = window.padding if after <= window.padding else window.padding + window.stride
    padded = extended(tensor, dim, window.padding, after, value)
    step = padded.strides[dim]
    return padded.view(
        (*replaced(padded.sizes, dim, window.places), window.kernel),
        (*replaced(padded.strides, dim, step * window.stride), step * window.dilation),
    )


def constant_along(values: Array, dtype: DType, dim: int, rank: int) -> Tensor:
    """A constant vector that broadcasts along `dim`."""
    return literal(values.reshape(replaced((1,) * rank, dim, values.size)), dtype)


def take(tensor: Tensor, dim: int, places: Array) -> Tensor:
    sizes = replaced(tensor.sizes, dim, places.size)
    return gather(
        tensor, dim, views.broadcast(constant_along(places, INT64, dim, tensor.ndim), sizes)
    )


def laid_out_like(
    input: Tensor, result: Tensor, dtype: DType | None = None, ranks: Dims = (4, 5)
) -> Tensor:
    """`result` in memory of its own.

    It is channels-last if `input` is and has one of these ranks, and otherwise contiguous.
    """
    dtype, sizes = dtype or result.dtype, input.sizes
    if (
        input.ndim in ranks
        and not input.is_contiguous
        and same_places(sizes, input.strides, channels_last_strides(sizes))
    ):
        return convert(result, dtype, channels_last_strides(result.sizes))
    if result.storage is input.storage or result.dtype is not dtype:
        return convert(result, dtype, None)
    return views.contiguous(result)
