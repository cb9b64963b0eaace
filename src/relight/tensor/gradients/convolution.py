"""The derivatives of a convolution, each of which is another convolution."""

from __future__ import annotations

import functools
from typing import Any

from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.gradient_overrides import reads
from relight.tensor.layout import Dims
from relight.tensor.primitive import Form
from relight.tensor.primitives.contraction import convolution
from relight.tensor.primitives.movement import full, write
from relight.tensor.primitives.reductions import total


def _swapped_in_groups(tensor: Tensor, grouped: int, groups: int) -> Tensor:
    """Swaps the first two dimensions within each group. The groups stay in dimension `grouped`."""
    first, second, *space = tensor.sizes
    rest = range(3, tensor.ndim + 1)
    if grouped == 0:
        split = views.reshape(tensor, (groups, first // groups, second, *space))
        swapped, sizes = views.pick(split, (0, 2, 1, *rest)), (groups * second, first // groups)
    else:
        split = views.reshape(tensor, (first, groups, second // groups, *space))
        swapped, sizes = views.pick(split, (2, 1, 0, *rest)), (second // groups, groups * first)
    return views.reshape(swapped, (*sizes, *space))


@reads("weight")
def by_input(
    g: Tensor,
    y: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    groups: int,
) -> Tensor | None:
    """The reversed filters go over the gradient, spread out with zeros between its elements."""
    if 0 in (*g.sizes, *input.sizes):
        return None
    space = range(2, g.ndim)
    margins = [(size - 1) * gap for size, gap in zip(weight.sizes[2:], dilation)]
    padded = [
        size + 2 * edge + margin for size, edge, margin in zip(input.sizes[2:], padding, margins)
    ]
    places = spread = full(Form(g.dtype, (*g.sizes[:2], *padded)), 0.0)
    for dim, margin, step in zip(space, margins, stride):
        places = views.narrow(places, dim, margin, g.sizes[dim], step)
    write(places, g)
    for dim, margin, edge in zip(space, margins, padding):
        spread = views.narrow(spread, dim, edge, input.sizes[dim] + margin)
    filters = _swapped_in_groups(functools.reduce(views.reverse, space, weight), 0, groups)
    ones, zeros = (1,) * len(space), (0,) * len(space)
    return convolution(spread, views.contiguous(filters), None, ones, zeros, dilation, groups)


@reads("input")
def by_weight(
    g: Tensor,
    y: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    groups: int,
) -> Tensor | None:
    """The gradient is the filter, and the batch is the channels."""
    if not (g.numel and input.numel):
        return None
    images, filters = _swapped_in_groups(input, 1, groups), views.transpose(g, 0, 1)
    result = convolution(images, filters, None, dilation, padding, stride, groups)
    for dim in range(2, g.ndim):
        result = views.narrow(result, dim, 0, weight.sizes[dim])
    return views.transpose(result, 0, 1)


@reads("")
def by_bias(g: Tensor, *unused: Any) -> Tensor:
    return views.pick(total(g, (0, *range(2, g.ndim))), (1,))
