"""The two transforms around Winograd's F(2x2, 3x3), which takes 16 products where there were 36.

On quantized codes it is exact: the filter's transform is doubled along each side, which makes it
integral, and the outputs are divided by four.

On floats, each output of this size depends on its own window alone, which is not so for larger
tiles. But the taps of a filter are mixed, so a large input under a small weight adds the rounding
of a large weight. Two more products therefore weigh each tile's error, for each filter:

    low  = sum over channels of (least tap)    * (the least of the four windows' greatest inputs)
    high = sum over channels of (greatest tap) * (the tile's greatest input)

in magnitudes. A direct sum's rounding goes with at least `low`, and Winograd's with at most `high`.
Where `high` is over `MOST_IMBALANCE` times `low`, the tile is summed directly instead.

A volume is transformed plane by plane, and an image is one plane. Tiles are laid out as
`[entry, down, across, plane, point, channel]`, so that a filter's depth takes in neighbouring ones.
A unit of work is one tile. The processor cannot foresee such jumps from plane to plane, so in a
volume each tile prefetches for its neighbour across.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from relight.native.kernels import scalars
from relight.native.kernels.abi import Kernel, Strip, digits, dot, prefetch, stored_type
from relight.native.kernels.formula import Evaluator, Formula
from relight.native.llvm.builder import Function, Ty, Val, Variable
from relight.native.llvm.target import Target
from relight.tensor.dtypes import INT16, DType

T = TypeVar("T")
# With dense weights and ordinary images, `high / low` lies between 5 and 50.
MOST_IMBALANCE = 128
_ALONG_ONE_SIDE = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
# From the 9 taps of a filter to its 16 points.
FILTER_TRANSFORM = np.kron(_ALONG_ONE_SIDE, _ALONG_ONE_SIDE)
POINTS = len(FILTER_TRANSFORM)
# Integer filters are transformed by `FILTER_TRANSFORM` times two to this power.
INTEGER_SHIFT = 2


def count_points(dtype: DType) -> int:
    """The 4 x 4 points of the transform, and for floats, `low` and `high`."""
    return POINTS + 2 if dtype.is_floating else POINTS


def transformed_dtype(dtype: DType) -> DType:
    """A transformed point is a sum of at most nine codes, and so fits an int16."""
    return dtype if dtype.is_floating else INT16


class Volume(NamedTuple, Generic[T]):
    """The first integers of both kernels. There are at least a vector of channels."""

    planes: T
    # Those of the output.
    height: T
    width: T
    channels: T
    tile_step: T


def _along_columns_and_rows(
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
    greatest = [value for row in _along_columns_and_rows(of_both_windows, sizes) for value in row]
    return [functools.reduce(choose, greatest) for choose in (_smaller, _larger)]


def _lines(first: Val, size: Val, step: Val) -> list[Val]:
    """Where a tile's rows, or its columns, start in the padded input.

    At an odd edge the fourth line would lie outside, so the first is read again. That changes only
    outputs which are not stored, and brings no new magnitude into `low` and `high`.
    """
    last = (first + 1 < size).select(first + 3, first)
    return [line * step for line in (first, first + 1, first + 2, last)]


def _corner(tile: Val, volume: Volume[Val]) -> tuple[Val, Val, Val, Val]:
    counts = (volume.height + 1) / 2, (volume.width + 1) / 2, volume.planes
    entry, down, across, plane = digits(tile, counts)
    return entry, plane, down * 2, across * 2


class InputTransformSpec(NamedTuple):
    """Words: the tiles' and the padded input's addresses, the `Volume`, and the input's strides."""

    dtype: DType
    has_planes: bool

    def generate(self, target: Target) -> Function:
        kernel, point_dtype = Kernel(target), transformed_dtype(self.dtype)
        lanes, given, made = (
            target.lanes(point_dtype),
            stored_type(self.dtype),
            stored_type(point_dtype),
        )
        tiles, source = kernel.address(), kernel.address()
        volume = Volume(*kernel.integers(len(Volume._fields)))
        entry_step, plane_step, row_step, column_step = kernel.integers(4)

        def load(place: Val) -> Val:
            return scalars.convert(place.load(given._replace(lanes=lanes)), self.dtype, point_dtype)

        with kernel.loop(kernel.begin, kernel.end) as tile:
            entry, plane, top, left = _corner(tile, volume)
            rows = _lines(top, volume.height, row_step)
            columns = _lines(left, volume.width, column_step)
            with kernel.loop(0, volume.channels, lanes) as channel:
                channel = channel.intrinsic("smin", volume.channels - lanes)
                start = source.at(given, entry * entry_step + plane * plane_step + channel)
                window = [
                    [load(start.at(given, row).at(given, column)) for column in columns]
                    for row in rows
                ]
                for row in rows if self.has_planes else ():
                    for ahead in (4, 5):
                        prefetch(start.at(given, row + (left + ahead) * column_step))
                square = _along_columns_and_rows(
                    lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]], window
                )
                bounds = _low_and_high(window) if point_dtype.is_floating else []
                place = tiles.at(made, tile * volume.tile_step + channel)
                for point in (*(point for row in square for point in row), *bounds):
                    place.store(point)
                    place = place.at(made, volume.channels)
        return kernel.finish()


class Loop(NamedTuple, Generic[T]):
    """One of the four loops of a direct sum: over a filter's planes, channels, rows and columns."""

    size: T
    input_step: T
    filter_step: T


class _DirectSum:
    """Reads the filters where the model has them, since a packed copy would seldom be used.

    Words: the addresses of the padded input, the filters and their scales; the input's stride from
    entry to entry, and the filters' from one to the next; each `Loop`.
    """

    def __init__(self, kernel: Kernel, vector: Ty) -> None:
        self._kernel, self._vector, self._element = kernel, vector, Ty(vector.scalar)
        self._input, self._filters, self._scales = (kernel.address() for _ in range(3))

    def read_integers(self) -> None:
        self._entry_step, self._filter_step = self._kernel.integers(2)
        self._loops = [Loop(*self._kernel.integers(len(Loop._fields))) for _ in range(4)]

    def fill(self, sums: Sequence[tuple[Variable, Sequence[Val]]], first_filter: Val) -> None:
        """Sets each variable to the sum over the window at its entry, plane, row and column."""
        kernel, element, lanes = self._kernel, self._element, self._vector.lanes
        planes, channels, rows, columns = self._loops
        steps = self._entry_step, *(loop.input_step for loop in (planes, rows, columns))
        windows = [self._input.at(element, dot(place, steps)) for _, place in sums]
        for total, _ in sums:
            total.set(kernel.constant(self._vector, 0))
        with (
            kernel.loop(0, planes.size) as plane,
            kernel.loop(0, channels.size) as channel,
            kernel.loop(0, rows.size) as row,
            kernel.loop(0, columns.size) as column,
        ):
            _, *strides = zip(*self._loops)
            shift, tap = (dot((plane, channel, row, column), each) for each in strides)
            taps = (tap + (first_filter + lane) * self._filter_step for lane in range(lanes))
            weights = kernel.vector([self._filters.at(element, at).load(element) for at in taps])
            weights *= self._scales.at(element, first_filter).load(self._vector)
            for (total, _), window in zip(sums, windows):
                value = window.at(element, shift).load(element).splat(lanes)
                total.set(value.intrinsic("fmuladd", weights, total.get()))


class OutputTransformSpec(NamedTuple):
    """Words: the epilogue's addresses, and those of the tiles and the bias; the `Volume`; the
    epilogue's strides. For floats, those of a `_DirectSum` follow the bias and the `Volume`.

    A sum that is not finite is made directly too, since an infinity may have cancelled with itself.
    """

    dtype: DType
    has_planes: bool
    epilogue: Formula

    def generate(self, target: Target) -> Function:
        kernel, lanes = Kernel(target), target.lanes(self.dtype)
        element, vector = stored_type(self.dtype), stored_type(self.dtype, lanes)
        epilogue = Evaluator(kernel, self.epilogue, lanes)
        tiles, bias = kernel.address(), kernel.address()
        direct = _DirectSum(kernel, vector) if self.dtype.is_floating else None
        volume = Volume(*kernel.integers(len(Volume._fields)))
        if direct:
            direct.read_integers()
        epilogue.read_strides(4)
        # An output past an odd edge is clamped onto the last one, so that one is stored last.
        sums = {
            (down, across): kernel.variable(kernel.constant(vector, 0))
            for down in (1, 0)
            for across in (1, 0)
        }
        with kernel.loop(kernel.begin, kernel.end) as tile:
            entry, plane, top, left = _corner(tile, volume)
            places = {
                (down, across): (
                    entry,
                    plane,
                    (top + down).intrinsic("smin", volume.height - 1),
                    (left + across).intrinsic("smin", volume.width - 1),
                )
                for down, across in sums
            }
            lines = {key: epilogue.moved(epilogue.starts, 0, *places[key]) for key in sums}
            with kernel.loop(0, volume.channels, lanes) as first:
                channel = first.intrinsic("smin", volume.channels - lanes)
                start = tiles.at(element, tile * volume.tile_step + channel)
                points = [
                    start.at(element, volume.channels * n).load(vector)
                    for n in range(count_points(self.dtype))
                ]
                outputs = _along_columns_and_rows(
                    lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
                    [points[n : n + 4] for n in range(0, POINTS, 4)],
                )
                strip, shift = Strip(channel, lanes), bias.at(element, channel).load(vector)
                for (down, across), total in sums.items():
                    output = outputs[down][across]
                    total.set(output if direct else output.binary("ashr", INTEGER_SHIFT))
                if direct:
                    with kernel.when(
                        _needs_direct_sum(outputs, *points[POINTS:], bias=shift), is_rare=True
                    ):
                        direct.fill([(sums[key], places[key]) for key in sums], channel)
                for key, line in lines.items():
                    if self.has_planes:
                        epilogue.prefetch(epilogue.moved(line, 3, tile.like(2)), channel)
                    result = sums[key].get() + shift, self.dtype
                    value = epilogue.value(line, epilogue.invariants(line), strip, result)
                    epilogue.store(line, strip, value)
        return kernel.finish()


def _needs_direct_sum(outputs: list[list[Val]], *bounds: Val, bias: Val) -> Val:
    """`high` comes divided by `MOST_IMBALANCE`. A folded scale may have made both negative."""
    low, high = (each.intrinsic("fabs") for each in bounds)
    every = outputs[0][0] + outputs[0][1] + (outputs[1][0] + outputs[1][1])
    margin = low + bias.intrinsic("fabs") - high
    # Zero times a sum that is not finite is NaN, for which an unordered comparison holds.
    return every.intrinsic("fmuladd", 0.0, margin).compare("ult", 0.0).any()
