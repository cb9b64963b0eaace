"""The two transforms around Winograd's F(2x2, 3x3), which takes 16 products where there were 36.

Each output of this size depends on its own window alone, and is about as accurate as a direct sum.
Larger tiles have neither property. Tiles are laid out as `[tile, 4, 4, channel]`, and a unit of
work is one tile.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from relight.native.kernels.abi import Kernel, Span, digits, stored_type
from relight.native.kernels.formula import Evaluator, Formula
from relight.native.kernels.llvm import Function, Val
from relight.native.kernels.target import Target
from relight.tensor.dtypes import DType

T = TypeVar("T")
POINTS = 16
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


def _corner(tile: Val, image: Image[Val]) -> tuple[Val, Val, Val]:
    entry, down, across = digits(tile, [(image.height + 1) / 2, (image.width + 1) / 2])
    return entry, down * 2, across * 2


class SpreadSpec(NamedTuple):
    """Words: the tiles' and the padded input's addresses, the `Image`, and the input's strides."""

    dtype: DType

    def generate(self, target: Target) -> Function:
        kernel, lanes = Kernel(), target.lanes(self.dtype)
        element, vector = stored_type(self.dtype), stored_type(self.dtype, lanes)
        tiles, source = kernel.address(), kernel.address()
        image = Image(*kernel.integers(len(Image._fields)))
        entry_step, row_step, column_step = kernel.integers(3)
        with kernel.loop(kernel.begin, kernel.end) as tile:
            entry, top, left = _corner(tile, image)
            # What lies past an odd edge only reaches outputs that are not stored.
            rows = [(top + n).intrinsic("smin", image.height + 1) * row_step for n in range(4)]
            columns = [
                (left + n).intrinsic("smin", image.width + 1) * column_step for n in range(4)
            ]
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
                for point in (point for row in points for point in row):
                    place.store(point)
                    place = place.at(element, image.channels)
        return kernel.finish()


class CollectSpec(NamedTuple):
    """Words: the epilogue's addresses, the tiles' and the bias's; the `Image`; its strides.

    It fails on a sum that is not finite, since an infinity may have cancelled with itself.
    """

    dtype: DType
    epilogue: Formula

    def generate(self, target: Target) -> Function:
        kernel, lanes = Kernel(), target.lanes(self.dtype)
        element, vector = stored_type(self.dtype), stored_type(self.dtype, lanes)
        epilogue = Evaluator(kernel, self.epilogue, lanes)
        tiles, bias = kernel.address(), kernel.address()
        image = Image(*kernel.integers(len(Image._fields)))
        epilogue.read_strides(3)
        poison = kernel.variable(kernel.constant(vector, 0))
        with kernel.loop(kernel.begin, kernel.end) as tile:
            entry, top, left = _corner(tile, image)
            # Past an odd edge the last output is taken again, and the true one stored after it.
            lines = {
                (down, across): epilogue.moved(
                    epilogue.starts,
                    0,
                    entry,
                    (top + down).intrinsic("smin", image.height - 1),
                    (left + across).intrinsic("smin", image.width - 1),
                )
                for down in (1, 0)
                for across in (1, 0)
            }
            with kernel.loop(0, image.channels, lanes) as channel:
                channel = channel.intrinsic("smin", image.channels - lanes)
                start = tiles.at(element, tile * image.tile_step + channel)
                points = [
                    [
                        start.at(element, image.channels * (4 * row + n)).load(vector)
                        for n in range(4)
                    ]
                    for row in range(4)
                ]
                sums = _both_ways(lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]], points)
                span, shift = Span(channel, lanes), bias.at(element, channel).load(vector)
                every = sums[0][0] + sums[0][1] + (sums[1][0] + sums[1][1])
                poison.set(every.intrinsic("fmuladd", 0.0, poison.get()))
                for (down, across), line in lines.items():
                    total = sums[down][across] + shift, self.dtype
                    value = epilogue.value(line, epilogue.invariants(line), span, total)
                    epilogue.store(line, span, value)
        kernel.fail_if(poison.get().differs(0).any())
        return kernel.finish()
