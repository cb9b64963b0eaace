"""What the layers share that move over the last dimensions of a signal, an image or a volume."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from relight.errors import runtime_error
from relight.ops.support import require_rank
from relight.ops.tensors.indexing import for_each_line
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType, Scalar
from relight.tensor.layout import Dims, channels_last_strides, replaced, same_places
from relight.tensor.padding import extended
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import convert, gather, positions
from relight.tensor.sizes import is_symbolic, least


class Window(NamedTuple):
    """Where a kernel stands along one dimension of `size` elements."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    places: int
    ceil_mode: bool = False

    @property
    def reach(self) -> int:
        """From the first tap of the first place to the last tap of the last."""
        return (self.places - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def starts(self) -> Tensor:
        """The position of each place's first tap, which may lie in the padding."""
        return p.subtract(p.multiply(positions(self.places), self.stride), self.padding)

    @property
    def taps(self) -> Tensor:
        """`[place, tap]`: the position that is read."""
        offsets = p.multiply(positions(self.kernel), self.dilation)
        return p.add(views.unsqueeze(self.starts, 1), offsets)


def per_dimension(
    operation: str, name: str, values: Sequence[int], count: int, lowest: int
) -> Dims:
    if len(values) not in (1, count) or least(*values) < lowest:
        raise runtime_error(
            f"{operation}: `{name}` must be {count} numbers of at least {lowest}, not {list(values)}"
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
        if ceil_mode:
            # The last place may not start in the padding.
            count = least(count, (size + margin - 1) // step + 1)
        if count < 1:
            raise runtime_error(
                f"{operation}: the padded input {list(space)} is smaller than the kernel {list(kernel)}"
            )
        windows.append(Window(size, taps, step, margin, gap, count, ceil_mode))
    return windows


def slide(tensor: Tensor, dim: int, window: Window, value: Scalar = 0) -> Tensor:
    """The places along `dim`, with the taps of each in a new last dimension."""
    after = window.reach - window.padding - window.size
    if is_symbolic(after):
        # A margin that is enough whatever remainder the stride leaves.
        after = window.padding + (window.stride - 1) * window.ceil_mode
    padded = extended(tensor, dim, window.padding, after, value)
    step = padded.strides[dim]
    return padded.view(
        (*replaced(padded.sizes, dim, window.places), window.kernel),
        (*replaced(padded.strides, dim, step * window.stride), step * window.dilation),
    )


def take(tensor: Tensor, dim: int, places: Tensor) -> Tensor:
    """The elements at `places`, which are taken as one line, along `dim`."""
    return gather(tensor, dim, for_each_line(places, dim, tensor))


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
