"""Reads images and volumes at computed positions."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.ops.linalg.matrix_products import matmul
from relight.ops.pointwise.arithmetic import polynomial
from relight.ops.registry.table import operator
from relight.ops.support import (
    floating,
    require_floating,
    require_rank,
    require_same_dtype,
    require_shape,
)
from relight.tensor import views
from relight.tensor.array_counter import reserve
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64
from relight.tensor.layout import has_negative
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import gather, literal
from relight.tensor.promotion import cast, size_as

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_SHARPNESS = -0.75


class Tap(NamedTuple):
    """A neighbour along one dimension. Its place is in range even where it is not inside."""

    place: Tensor
    is_inside: Tensor
    weight: Tensor | None


def tap_at(position: Tensor, size: int, weight: Tensor | None) -> Tap:
    is_inside = p.bitwise_and(p.greater_equal(position, 0.0), p.less(position, size))
    return Tap(cast(p.where(is_inside, position, 0.0), INT64), is_inside, weight)


def blend(
    fetch: Callable[[Tensor], Tensor], axes: Sequence[Sequence[Tap]], steps: Sequence[int]
) -> Tensor:
    """Sums every combination of one tap from each axis. `fetch` reads at flattened indices."""

    def term(*taps: Tap) -> Tensor:
        index = functools.reduce(p.add, map(p.multiply, (tap.place for tap in taps), steps))
        is_inside = functools.reduce(p.bitwise_and, (tap.is_inside for tap in taps))
        values = p.where(is_inside, fetch(index), 0.0)
        weights = [tap.weight for tap in taps if tap.weight]
        return p.multiply(values, functools.reduce(p.multiply, weights)) if weights else values

    return functools.reduce(p.add, itertools.starmap(term, itertools.product(*axes)))


def _reflected(distance: Tensor, span: int, is_volume: bool) -> Tensor:
    if not is_volume:
        along_cycle = p.fmod(distance, 2 * span)
        return p.minimum(along_cycle, p.subtract(2 * span, along_cycle))
    # For a volume, PyTorch counts the reflections, in a rounded quotient that it takes as an int32.
    rest, count = p.fmod(distance, span), p.floor(p.divide(distance, span))
    is_odd = p.bitwise_and(p.equal(p.fmod(count, 2.0), 1.0), p.less(count, 2.0**31))
    return p.where(is_odd, p.subtract(span, rest), rest)


def _brought_inside(
    position: Tensor, size: int, padding: int, align_corners: bool, is_volume: bool
) -> Tensor:
    if padding == _ZEROS:
        return position
    span, edge = (size - 1, 0.0) if align_corners else (size, -0.5)
    if padding == _REFLECTION and span:
        distance = p.absolute(p.subtract(position, edge))
        position = p.add(_reflected(distance, span, is_volume), edge)
    # Not `maximum`, since a NaN goes to 0.
    position = p.where(p.greater(position, 0.0), position, 0.0)
    return p.where(p.less(position, size - 1), position, size - 1)


def _cubic_weights(fraction: Tensor) -> Iterator[Tensor]:
    near = (_SHARPNESS + 2, -_SHARPNESS - 3, 0.0, 1.0)
    far = (_SHARPNESS, -5 * _SHARPNESS, 8 * _SHARPNESS, -4 * _SHARPNESS)
    yield polynomial(p.add(fraction, 1.0), *far)
    yield polynomial(fraction, *near)
    yield polynomial(p.subtract(1.0, fraction), *near)
    yield polynomial(p.subtract(2.0, fraction), *far)


def _taps(
    grid: Tensor, size: int, mode: int, padding: int, align_corners: bool, is_volume: bool
) -> list[Tap]:
    inside = functools.partial(
        _brought_inside,
        size=size,
        padding=padding,
        align_corners=align_corners,
        is_volume=is_volume,
    )
    position = p.multiply(
        p.add(grid, 1.0), p.divide(size_as(size - align_corners, grid.dtype), 2.0)
    )
    position = position if align_corners else p.subtract(position, 0.5)
    position = position if mode == _CUBIC else inside(position)
    if mode == _NEAREST:
        return [tap_at(p.round_to_even(position), size, None)]
    first = p.floor(position)
    fraction = p.subtract(position, first)
    if mode == _LINEAR:
        return [
            tap_at(first, size, p.subtract(1.0, fraction)),
            tap_at(p.add(first, 1.0), size, fraction),
        ]
    return [
        tap_at(inside(p.add(first, float(offset))), size, weight)
        for offset, weight in enumerate(_cubic_weights(fraction), -1)
    ]


def _weightless_outside(tap: Tap) -> Tap:
    return tap._replace(weight=tap.weight and p.where(tap.is_inside, tap.weight, 0.0))


@operator(
    *(
        f"aten::{name}(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners) -> Tensor"
        for name in ("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
    )
)
def grid_sampler(
    input: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool
) -> Tensor:
    require_same_dtype("grid_sample", input=input, grid=grid)
    require_floating("grid_sample", input.dtype)
    if input.dtype.is_half:
        # PyTorch rounds every step on the way to a position, and so may read another pixel.
        raise unsupported("grid_sample in half precision")
    require_rank("grid_sample", "input", input, 4, 5)
    require_rank("grid_sample", "grid", grid, input.ndim)
    batch, channels, *space = input.sizes
    require_shape("grid_sample", "grid", grid, (batch, *grid.sizes[1:-1], len(space)))
    if 0 in space or mode not in range(3 if len(space) == 2 else 2) or padding not in range(3):
        raise runtime_error(
            f"grid_sample cannot read shape {list(input.sizes)} in mode {mode} with padding {padding}"
        )
    points = views.reshape(grid, (batch, 1, prod(grid.sizes[1:-1]), len(space)))
    # A point is (x, y, z), and so begins with the last dimension.
    axes = [
        _taps(views.select(points, 3, axis), size, mode, padding, align_corners, len(space) == 3)
        for axis, size in enumerate(reversed(space))
    ]
    if len(space) == 3:
        # A volume is 0 at a position that is not finite, where an image is NaN.
        axes = [[_weightless_outside(tap) for tap in taps] for taps in axes]
    steps = [prod(space[len(space) - axis :]) for axis in range(len(space))]
    table = views.reshape(input, (batch, channels, prod(space)))
    sizes = (batch, channels, points.sizes[2])
    result = blend(lambda index: gather(table, 2, views.broadcast(index, sizes)), axes, steps)
    return views.reshape(views.contiguous(result), (batch, channels, *grid.sizes[1:-1]))


@operator("aten::affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor")
@floating
def affine_grid(theta: Tensor, size: list[int], align_corners: bool) -> Tensor:
    if len(size) not in (4, 5) or has_negative(size):
        raise runtime_error(f"affine_grid needs the shape of an image or a volume, not {size}")
    batch, _, *space = size
    require_shape("affine_grid", "theta", theta, (batch, len(space), len(space) + 1))
    reserve(*(n + 1 for n in space))
    lines = [(2 * np.arange(n) + 1 - n) / max(n - align_corners, 1) for n in space]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(space)], -1)
    base = literal(points.reshape(prod(space), len(space) + 1), theta.dtype)
    return views.reshape(matmul(base, views.transpose(theta, 1, 2)), (batch, *space, len(space)))
