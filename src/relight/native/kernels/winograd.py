"""The two transforms around Winograd's F(2x2, 3x3), which takes 16 products where there were 36.

Each output of this size depends on its own window alone, which is not so for larger tiles. But the
taps of a filter are mixed, so a large input under a small weight adds the rounding of a large
weight. Two more products therefore weigh each tile's error, for each filter:

    low  = sum over channels of (least tap)    * (the least of the four windows' greatest inputs)
    high = sum over channels of (greatest tap) * (the tile's greatest input)

in magnitudes. A direct sum's rounding goes with at least `low`, and Winograd's with at most `high`.
Where `high` is over `MOST_IMBALANCE` times `low`, the tile is summed directly instead.

Tiles are laid out as `[tile, point, channel]`, and a unit of work is one tile.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from relight.native.kernels.abi import Kernel, Strip, digits, dot, stored_type
from relight.native.kernels.formula import Evaluator, Formula
from relight.native.llvm.builder import Function, Ty, Val, Variable
from relight.native.llvm.target import Target
from relight.tensor.dtypes import DType

T = TypeVar("T")
# The 4 x 4 points of the transform, then `low` and `high`.
POINTS = 18
# Dense weights on ordinary images come to between 5 and 50.
MOST_IMBALANCE = 128
_ALONG_ONE_SIDE = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
# From the 9 taps of a filter to its 16 points.
FILTER_TRANSFORM = np.kron(_ALONG_ONE_SIDE, _ALONG_ONE_SIDE)


class Image(NamedTuple, Generic[T]):
    """The first integers of both kernels. There are at least a vector of channels."""

    height: T
    width: T
    channels: T
    tile_step: T


def _both_ways(
    transform: Callable[[Sequence[Val]], list[Val]], square: list[list[Val]]
) -> list[list[Val]]:
    return [transform(row) for row in zip(*map(transform, zip(*square)))]


def _larger(first: Val, second: Val) -> Val:
    return (first > second).select(first, second)


def _smaller(first: Val, second: Val) -> Val:
    return (first < second).select(first, second)


def _low_and_high(square: list[list[Val]]) -> list[Val]:
    def of_both_windows(line: Sequence[Val]) -> list[Val]:
        middle = _larger(line[1], line[2])
        return [_larger(line[0], middle), _larger(line[3], middle)]

    sizes = [[value.intrinsic("fabs") for value in row] for row in square]
    greatest = [value for row in _both_ways(of_both_windows, sizes) for value in row]
    return [functools.reduce(choose, greatest) for choose in (_smaller, _larger)]


def _lines(first: Val, size: Val, step: Val) -> list[Val]:
    """Where a tile's rows, or its columns, start in the padded input.

    Past an odd edge the first comes again. That reaches only outputs which are not stored, and
    gives them the inputs of those which are.
    """
    last = (first + 1 < size).select(first + 3, first)
    return [line * step for line in (first, first + 1, first + 2, last)]


def _corner(tile: Val, image: Image[Val]) -> tuple[Val, Val, Val]:
    entry, down, across = digits(tile, [(image.height + 1) / 2, (image.width + 1) / 2])
    return entry, down * 2, across * 2


class SpreadSpec(NamedTuple):
    """Words: the tiles' and the padded input's addresses, the `Image`, and the input's strides."""

    dtype: DType

    def generate(self, target: Target) -> Function:
        kernel, lanes = Kernel(target), target.lanes(self.dtype)
        element, vector = stored_type(self.dtype), stored_type(self.dtype, lanes)
        tiles, source = kernel.address(), kernel.address()
        image = Image(*kernel.integers(len(Image._fields)))
        entry_step, row_step, column_step = kernel.integers(3)
        with kernel.loop(kernel.begin, kernel.end) as tile:
            entry, top, left = _corner(tile, image)
            rows = _lines(top, image.height, row_step)
            columns = _lines(left, image.width, column_step)
            with kernel.loop(0, image.channels, lanes) as channel:
                channel = channel.intrinsic("smin", image.channels - lanes)
                start = source.at(element, entry * entry_step + channel)
                window = [
                    [start.at(element, row).at(element, column).load(vector) for column in columns]
                    for row in rows
                ]
                points = _both_ways(
                    lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]], window
                )
                place = tiles.at(element, tile * image.tile_step + channel)
                for point in (*(point for row in points for point in row), *_low_and_high(window)):
                    place.store(point)
                    place = place.at(element, image.channels)
        return kernel.finish()


class Direct(NamedTuple, Generic[T]):
    """The integers of a direct sum: the padded input's channels, and its strides."""

    channels: T
    entry_step: T
    row_step: T
    column_step: T


class CollectSpec(NamedTuple):
    """Words: the epilogue's addresses, and those of the tiles, the bias, the padded input and the
    filters; the `Image`; the `Direct`; the epilogue's strides.

    The filters are laid out as `[vector of outputs, 3, 3, channel, lane]`. A sum that is not finite
    is made directly too, since an infinity may have cancelled with itself.
    """

    dtype: DType
    epilogue: Formula

    def generate(self, target: Target) -> Function:
        kernel, lanes = Kernel(target), target.lanes(self.dtype)
        element, vector = stored_type(self.dtype), stored_type(self.dtype, lanes)
        epilogue = Evaluator(kernel, self.epilogue, lanes)
        tiles, bias, source, filters = (kernel.address() for _ in range(4))
        image = Image(*kernel.integers(len(Image._fields)))
        direct = Direct(*kernel.integers(len(Direct._fields)))
        epilogue.read_strides(3)
        # Past an odd edge the last output is taken again, and the true one stored after it.
        sums = {
            (down, across): kernel.variable(kernel.constant(vector, 0))
            for down in (1, 0)
            for across in (1, 0)
        }
        with kernel.loop(kernel.begin, kernel.end) as tile:
            entry, top, left = _corner(tile, image)
            places = {
                (down, across): (
                    entry,
                    (top + down).intrinsic("smin", image.height - 1),
                    (left + across).intrinsic("smin", image.width - 1),
                )
                for down, across in sums
            }
            lines = {key: epilogue.moved(epilogue.starts, 0, *places[key]) for key in sums}
            with kernel.loop(0, image.channels, lanes) as first:
                channel = first.intrinsic("smin", image.channels - lanes)
                start = tiles.at(element, tile * image.tile_step + channel)
                *points, low, high = (
                    start.at(element, image.channels * n).load(vector) for n in range(POINTS)
                )
                outputs = _both_ways(
                    lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
                    [points[n : n + 4] for n in range(0, 16, 4)],
                )
                strip, shift = Strip(channel, lanes), bias.at(element, channel).load(vector)
                for (down, across), total in sums.items():
                    total.set(outputs[down][across])
                with kernel.when(_is_in_doubt(outputs, low, high, shift), is_rare=True):
                    windows = [
                        (total, source.at(element, dot(places[key], direct[1:])))
                        for key, total in sums.items()
                    ]
                    taps = filters.at(element, first * direct.channels * 9)
                    _sum_directly(kernel, windows, taps, direct, vector)
                for key, line in lines.items():
                    result = sums[key].get() + shift, self.dtype
                    value = epilogue.value(line, epilogue.invariants(line), strip, result)
                    epilogue.store(line, strip, value)
        return kernel.finish()


def _is_in_doubt(outputs: list[list[Val]], low: Val, high: Val, bias: Val) -> Val:
    """`high` comes divided by `MOST_IMBALANCE`. A folded scale may have made both negative."""
    every = outputs[0][0] + outputs[0][1] + (outputs[1][0] + outputs[1][1])
    margin = low.intrinsic("fabs") + bias.intrinsic("fabs") - high.intrinsic("fabs")
    # Zero times a sum that is not finite is NaN, for which an unordered comparison holds.
    return every.intrinsic("fmuladd", 0.0, margin).compare("ult", 0.0).any()


def _sum_directly(
    kernel: Kernel, windows: list[tuple[Variable, Val]], taps: Val, direct: Direct[Val], vector: Ty
) -> None:
    """Sets each variable to the sum over the window that starts at its address."""
    element = Ty(vector.scalar)
    for total, _ in windows:
        total.set(kernel.constant(vector, 0))
    with kernel.loop(0, kernel.word(9)) as tap:
        shift = tap / 3 * direct.row_step + tap % 3 * direct.column_step
        with kernel.loop(0, direct.channels) as channel:
            weights = taps.at(element, (tap * direct.channels + channel) * vector.lanes).load(
                vector
            )
            for total, window in windows:
                value = window.at(element, shift + channel).load(element).splat(vector.lanes)
                total.set(value.intrinsic("fmuladd", weights, total.get()))
