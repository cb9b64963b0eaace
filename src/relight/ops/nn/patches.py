"""Operators that trade an image's space for channels, or shuffle its channels."""

from __future__ import annotations

from math import prod

from relight.errors import runtime_error
from relight.ops.nn.sliding import laid_out_like, per_dimension, place_windows, require_space, slide
from relight.ops.registry.table import operator
from relight.ops.support import require_rank
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.layout import Dims
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import convert, full, scatter


def _rearranged(self: Tensor, kept: int, split: Dims, order: Dims, merged: Dims) -> Tensor:
    """Splits all but the first `kept` dimensions, reorders the parts and merges them again."""
    parts = views.reshape(self, (*self.sizes[:kept], *split))
    moved = views.pick(parts, (*range(kept), *(kept + dim for dim in order)))
    return laid_out_like(self, views.reshape(views.copied(moved), (*self.sizes[:kept], *merged)))


@operator("aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor")
def pixel_shuffle(self: Tensor, factor: int) -> Tensor:
    if self.ndim < 3 or factor < 1 or self.sizes[-3] % factor**2:
        raise runtime_error(f"pixel_shuffle cannot enlarge shape {list(self.sizes)} by {factor}")
    channels, height, width = self.sizes[-3] // factor**2, *self.sizes[-2:]
    split = (channels, factor, factor, height, width)
    merged = (channels, height * factor, width * factor)
    return _rearranged(self, self.ndim - 3, split, (0, 3, 1, 4, 2), merged)


@operator("aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor")
def pixel_unshuffle(self: Tensor, factor: int) -> Tensor:
    if self.ndim < 3 or factor < 1 or any(size % factor for size in self.sizes[-2:]):
        raise runtime_error(f"pixel_unshuffle cannot shrink shape {list(self.sizes)} by {factor}")
    channels, height, width = self.sizes[-3], self.sizes[-2] // factor, self.sizes[-1] // factor
    split = (channels, height, factor, width, factor)
    merged = (channels * factor**2, height, width)
    return _rearranged(self, self.ndim - 3, split, (0, 2, 4, 1, 3), merged)


@operator(
    "aten::channel_shuffle(Tensor self, SymInt groups) -> Tensor",
    "aten::native_channel_shuffle(Tensor self, SymInt groups) -> Tensor",
)
def channel_shuffle(self: Tensor, groups: int) -> Tensor:
    if self.ndim < 3 or groups < 1 or self.sizes[1] % groups:
        raise runtime_error(f"channel_shuffle: shape {list(self.sizes)} has no {groups} groups")
    split = (groups, self.sizes[1] // groups, *self.sizes[2:])
    return _rearranged(self, 1, split, (1, 0, *range(2, self.ndim)), self.sizes[1:])


_GEOMETRY = "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride"


@operator(f"aten::im2col(Tensor self, {_GEOMETRY}) -> Tensor")
def im2col(
    self: Tensor, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Tensor:
    require_space("im2col", self, 2)
    rows, columns = place_windows("im2col", self.sizes[-2:], kernel, stride, padding, dilation)
    first = self.ndim - 2
    slid = slide(slide(self, first, rows), first + 1, columns)
    patches = views.pick(slid, (*range(first), first + 2, first + 3, first, first + 1))
    sizes = (*self.sizes[:-3], prod(patches.sizes[-5:-2]), rows.places * columns.places)
    return views.reshape(convert(patches, self.dtype, None), sizes)


@operator(f"aten::col2im(Tensor self, SymInt[2] output_size, {_GEOMETRY}) -> Tensor")
def col2im(
    self: Tensor,
    output: list[int],
    kernel: list[int],
    dilation: list[int],
    padding: list[int],
    stride: list[int],
) -> Tensor:
    require_rank("col2im", "input", self, 2, 3)
    space = per_dimension("col2im", "output_size", output, 2, 0)
    rows, columns = place_windows("col2im", space, kernel, stride, padding, dilation)
    *batch, depth, count = self.sizes
    channels, left_over = divmod(depth, rows.kernel * columns.kernel)
    if left_over or not channels or count != rows.places * columns.places:
        raise runtime_error(
            f"col2im: shape {list(self.sizes)} does not hold {rows.places} by {columns.places} "
            f"patches of {kernel}"
        )
    height, width = (each.size + 2 * each.padding for each in (rows, columns))
    down, across = (
        views.transpose(p.add(each.taps, each.padding), 0, 1) for each in (rows, columns)
    )
    down = views.reshape(p.multiply(down, width), (rows.kernel, 1, rows.places, 1))
    places = views.flat(p.add(down, views.unsqueeze(across, 1)))
    values = views.reshape(self, (*batch, channels, places.numel))
    index = views.broadcast(places, values.sizes)
    zeros = full(Form(self.dtype, (*batch, channels, height * width)), 0)
    sums = scatter(zeros, self.ndim - 1, index, values, True)
    image = views.reshape(sums, (*batch, channels, height, width))
    for dim, window in enumerate((rows, columns), self.ndim - 1):
        image = views.narrow(image, dim, window.padding, window.size)
    return views.contiguous(image)
