"""The steps of Fourier transforms, whose operands `recording.fourier` has laid out."""

from __future__ import annotations

import math
from math import prod
from typing import Any

import numpy as np

from relight.native.kernels import fourier as kernels
from relight.native.kernels.abi import CACHE_LINE
from relight.native.kernels.batched import Passed
from relight.native.kernels.fourier import SPARE, Kind, complex_points, padded_length
from relight.native.regions.constants import folded
from relight.native.regions.planning.batches import (
    Planner,
    Scratch,
    for_each,
    routine_step,
    temporary,
)
from relight.native.regions.planning.steps import Step
from relight.native.regions.trace import Call, Node, Operand, RecentValues
from relight.tensor.core import Array
from relight.tensor.dtypes import DType
from relight.tensor.layout import coalesce, without
from relight.tensor.primitive import Primitive
from relight.tensor.primitives import fourier
from relight.tensor.sizes import actual, hint, is_symbolic, least, most

# Longer signals are transformed one by one, since side by side they would not fit in cache.
_LONGEST_SIDE_BY_SIDE = 4096
# At most, as multiples of the length: the padded length, and the numbers in the table.
_MOST_PADDING, _LARGEST_TABLE = 3, 15


def _roots(powers: Array, order: int) -> Array:
    return np.exp(-2j * math.pi / order * powers)


class _Table(Node):
    """For a fixed length, what `kernels.fill_table` computes for one that changes."""

    name = "roots of unity"

    def __init__(self, dtype: DType, length: int, points: int) -> None:
        self.length, self.points, self.padded = length, points, padded_length(points)
        pairs = points * (points < length) + self.padded
        pairs += (points + self.padded) * (self.padded > points)
        super().__init__(dtype, (2 * pairs,), None)

    def compute(self, *arrays: Array) -> Any:
        length, points, padded = self.length, self.points, self.padded
        parts = [_roots(np.arange(points), length)] if points < length else []
        parts.append(_roots(np.arange(padded), padded))
        if padded > points:
            chirp = _roots(np.arange(points) ** 2 % (2 * points), 2 * points)
            taps = np.concatenate([chirp, np.zeros(padded - 2 * points + 1), chirp[:0:-1]])
            parts += [chirp, np.fft.fft(taps.conj()).conj() / padded]
        return np.concatenate(parts).view(np.float64)


def _scratch(room: int, dtype: DType) -> Scratch:
    return Scratch(4 * (room + SPARE) * dtype.size)


def _steps(node: Call, source: Operand, dim: int, length: int, kind: Kind) -> list[Step]:
    """One for whole groups of lines, which threads may share, and one for the lines left over."""
    dtype, steps, rank = node.dtype, [], len(source.sizes) - (kind is not Kind.FROM_REAL)
    batch, strides = (without(each[:rank], dim) for each in (source.sizes, source.strides))
    rows, pitch = prod(batch), (coalesce(batch, [strides])[1][0] or [0])[0]
    time = length * hint(length).bit_length() // 4 + 10
    if is_symbolic(length):
        padded, table = _MOST_PADDING * length, temporary(dtype, _LARGEST_TABLE * length)
        args: tuple[Any, ...] = table, length, int(kind), _scratch(padded, dtype), Passed.LANES
        filling = routine_step(node, kernels.fill_table, (), *args, nanoseconds=time)
        steps.append(filling._replace(description=f"{_Table.name} for {actual(length)} points"))
    else:
        recipe = _Table(dtype, length, complex_points(length, kind >= Kind.FROM_REAL))
        padded, table = recipe.padded, folded(recipe, RecentValues()).whole
    is_long = hint(length) > 2 * _LONGEST_SIDE_BY_SIDE
    group = 1 if is_long or (not is_symbolic(rows) and rows == 1) else CACHE_LINE // dtype.size
    room = most(padded, least(padded, _LONGEST_SIDE_BY_SIDE) * group)
    target_pitch = length // 2 + 1 if kind is Kind.FROM_REAL else length
    whole = rows // group
    for first, count, each in ((0, whole, group), (whole * group, 1, rows - whole * group)):
        if not is_symbolic(count * each) and count * each == 0:
            continue
        target = node.whole.viewed((count,), (group * target_pitch,), first * target_pitch)
        lines = source.viewed((count,), (group * pitch,), first * pitch)
        args = target, node.strides[-1], lines, source.strides[dim], source.strides[-1], pitch
        args += each, length, int(kind)
        args += for_each((count,), table), _scratch(room, dtype), room, Passed.LANES
        cost = time * group // (1 if group == 1 else 3)
        steps.append(routine_step(node, kernels.transform_lines, (count,), *args, nanoseconds=cost))
    return steps


PLANNERS: dict[Primitive, Planner] = {
    fourier.fourier: lambda node, pairs, dim, is_inverse: _steps(
        node, pairs, dim, pairs.sizes[dim], Kind.INVERSE if is_inverse else Kind.FORWARD
    ),
    fourier.real_fourier: lambda node, signal: _steps(
        node, signal, len(signal.sizes) - 1, signal.sizes[-1], Kind.FROM_REAL
    ),
    fourier.inverse_real_fourier: lambda node, pairs, length: _steps(
        node, pairs, len(pairs.sizes) - 2, length, Kind.TO_REAL
    ),
}
