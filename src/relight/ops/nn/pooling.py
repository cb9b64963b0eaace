"""Max, average and adaptive pooling, done one dimension at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from math import prod
from typing import Any

from relight.errors import runtime_error
from relight.ops.nn.sliding import (
    Window,
    laid_out_like,
    place_windows,
    require_space,
    slide,
    take,
)
from relight.ops.pointwise.arithmetic import between
from relight.ops.registry.table import register
from relight.ops.support import (
    floating,
    refuse_bool,
    require_all,
    require_rank,
    require_same_dtype,
    require_shape,
)
from relight.ops.tensors.reductions import average
from relight.ops.tensors.shapes import unbind
from relight.tensor import views
from relight.tensor.core import Tensor, current_tape
from relight.tensor.dtypes import INT64
from relight.tensor.layout import Dims, has_negative, replaced
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import gather, positions
from relight.tensor.primitives.reductions import extreme_index, largest, smallest, total
from relight.tensor.promotion import cast, size_as
from relight.tensor.sizes import is_one, is_symbolic, most, same

# For windows of up to this many taps, pointwise steps over shifted views beat a reduction.
_MOST_UNROLLED_TAPS = 8


def _windows(
    operation: str,
    count: int,
    input: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> list[tuple[int, Window]]:
    """Each pooled dimension with its window, the last dimension first."""
    require_space(operation, input, count)
    refuse_bool(operation, input.dtype)
    windows = place_windows(
        operation, input.sizes[-count:], kernel, stride or kernel, padding, dilation, ceil_mode
    )
    if any(window.padding > window.kernel // 2 for window in windows):
        raise runtime_error(f"{operation}: padding {padding} is over half of the kernel {kernel}")
    return list(enumerate(windows, input.ndim - count))[::-1]


def _is_short(taps: int) -> bool:
    return not is_symbolic(taps) and taps <= _MOST_UNROLLED_TAPS


def _keeps_layout(count: int) -> Dims:
    """The ranks at which average and adaptive pooling leave channels last. Volumes never do."""
    return (count + 2,) if count < 3 else ()


def _larger(best: Tensor, later: Tensor) -> Tensor:
    if current_tape() is None:
        return p.maximum(best, later)
    # `maximum` would share the gradient among equals, and it all belongs to the first.
    wins = p.greater(later, best)
    if best.dtype.is_floating:
        wins = p.bitwise_or(wins, p.not_equal(later, later))
    return p.where(wins, later, best)


def _winning_tap(candidates: Tensor, dim: int) -> Tensor:
    """The last NaN along `dim`, or else the first largest element."""
    first = extreme_index(candidates, dim, True)
    if not candidates.dtype.is_floating:
        return first
    taps = views.along(positions(candidates.sizes[dim]), dim, candidates.ndim)
    return largest(p.where(p.not_equal(candidates, candidates), taps, first), (dim,))


def max_pool(count: int, input: Tensor, *geometry: Any) -> Tensor:
    result = cast(input, input.dtype.computed_as)
    for dim, window in _windows(f"max_pool{count}d", count, input, *geometry):
        slid, last = slide(result, dim, window, input.dtype.bound(False)), input.ndim
        if _is_short(window.kernel):
            result = functools.reduce(_larger, unbind(slid, last))
        elif current_tape() is None:
            result = views.select(largest(slid, (last,)), last, 0)
        else:
            result = views.select(gather(slid, last, extreme_index(slid, last, True)), last, 0)
    return laid_out_like(input, result, input.dtype, (count + 2,) if count > 1 else ())


def _extremes(
    input: Tensor, tables: Sequence[tuple[int, Tensor]], ranks: Dims
) -> tuple[Tensor, Tensor]:
    """The largest element of each window, and its index in the flattened space.

    A table is `[..., place, tap]`, and has positions along its dimension. Any leading
    dimensions stand for the batch and the channels.
    """
    space = input.sizes[-len(tables) :]
    values = cast(input, input.dtype.computed_as)
    indices = views.broadcast(views.reshape(positions(prod(space)), space), input.sizes)
    for dim, table in tables:
        *leading, count, taps = table.sizes
        shape = replaced((*leading, *[1] * (input.ndim - len(leading))), dim, count * taps)
        places = views.broadcast(
            views.reshape(table, shape), replaced(values.sizes, dim, count * taps)
        )
        split = (*values.sizes[:dim], count, taps, *values.sizes[dim + 1 :])
        candidates = [views.reshape(gather(each, dim, places), split) for each in (values, indices)]
        winner = _winning_tap(candidates[0], dim + 1)
        values, indices = (
            views.select(gather(each, dim + 1, winner), dim + 1, 0) for each in candidates
        )
    values = laid_out_like(input, values, input.dtype, ranks)
    return values, laid_out_like(input, indices, None, ranks)


def _taps_inside(window: Window) -> Tensor:
    """A tap in the padding repeats its nearest neighbour inside, which changes no maximum."""
    taps, last = window.taps, window.size - 1
    if window.dilation == 1:
        return between(taps, 0, last)
    is_inside = p.bitwise_and(p.greater_equal(taps, 0), p.less_equal(taps, last))
    require_all(
        total(is_inside, (1,)),
        "max pooling has no index for a window that lies wholly in the padding",
    )
    first = smallest(p.where(is_inside, taps, last), (1,))
    return between(taps, first, largest(p.where(is_inside, taps, 0), (1,)))


def max_pool_with_indices(count: int, input: Tensor, *geometry: Any) -> tuple[Tensor, Tensor]:
    windows = _windows(f"max_pool{count}d", count, input, *geometry)
    return _extremes(input, [(dim, _taps_inside(window)) for dim, window in windows], (count + 2,))


def _sum_of_taps(slid: Tensor) -> Tensor:
    last = slid.ndim - 1
    if _is_short(slid.sizes[last]):
        return functools.reduce(p.add, unbind(slid, last))
    return views.select(total(slid, (last,)), last, 0)


def _counted_taps(window: Window, counts_padding: bool) -> Tensor:
    """For each place, or once if they are all alike."""
    if not window.ceil_mode and (counts_padding or not window.padding):
        return size_as(window.kernel, INT64)
    margin, starts = window.padding if counts_padding else 0, window.starts
    ends = p.minimum(p.add(starts, window.kernel), window.size + margin)
    return p.subtract(ends, p.maximum(starts, -margin))


def avg_pool(
    count: int,
    input: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Tensor:
    name = f"avg_pool{count}d"
    if not input.dtype.is_floating and input.dtype is not INT64:
        raise runtime_error(f"{name} needs a floating dtype or int64, not {input.dtype}")
    if divisor_override == 0:
        raise runtime_error(f"{name} needs a divisor other than 0")
    sums, divisor = cast(input, input.dtype.computed_as), size_as(divisor_override or 1, INT64)
    for dim, window in _windows(name, count, input, kernel, stride, padding, [1], ceil_mode):
        if count == 3 and window.size < window.kernel:
            raise runtime_error(f"{name}: shape {list(input.sizes)} is smaller than {kernel}")
        sums = _sum_of_taps(slide(sums, dim, window))
        if not divisor_override:
            counted = _counted_taps(window, count_include_pad)
            divisor = p.multiply(divisor, views.along(counted, dim, input.ndim))
    divide = p.divide if input.dtype.is_floating else p.truncating_divide
    return laid_out_like(
        input, divide(sums, cast(divisor, sums.dtype)), input.dtype, _keeps_layout(count)
    )


def _adaptive_dims(
    name: str, count: int, input: Tensor, output: list[int]
) -> list[tuple[int, int]]:
    require_rank(name, "input", input, count + 1, count + 2)
    if len(output) != count or has_negative(output) or 0 in input.sizes[-count:]:
        raise runtime_error(f"{name} cannot pool shape {list(input.sizes)} to {output}")
    return list(enumerate(output, input.ndim - count))[::-1]


def adaptive_taps(size: int, count: int) -> tuple[Tensor, Tensor]:
    """`[place, tap]`, where a short window repeats its last tap, and each window's length."""
    places, parts = views.unsqueeze(positions(count), 1), most(count, 1)
    starts = p.floor_divide(p.multiply(places, size), parts)
    lasts = p.floor_divide(p.add(p.multiply(places, size), size - 1), parts)
    # A window starts at most `parts - step` of `parts` into an element.
    step = 1 if is_symbolic(size, count) else math.gcd(size, parts)
    taps = p.add(starts, positions((size - 1 + parts - step) // parts + 1))
    return p.minimum(taps, lasts), p.add(p.subtract(lasts, starts), 1)


@floating
def adaptive_avg_pool(input: Tensor, output: list[int], count: int) -> Tensor:
    # The mean of a whole image or volume may have any number of leading dimensions.
    is_global = count > 1 and input.ndim >= count and same(tuple(output), (1,) * count)
    pooled = [] if is_global else _adaptive_dims(f"adaptive_avg_pool{count}d", count, input, output)
    if all(map(is_one, output)):
        means = average(input, tuple(range(input.ndim - count, input.ndim)))
        return laid_out_like(input, means)
    result = input
    for dim, places in pooled:
        size = input.sizes[dim]
        if not is_symbolic(size, places) and places and not size % places:
            width = size // places
            slid = slide(result, dim, Window(size, width, width, 0, 1, places))
            result = p.divide(_sum_of_taps(slid), float(width))
            continue
        taps, lengths = adaptive_taps(size, places)
        width = taps.sizes[1]
        is_counted = views.along(p.less(positions(width), lengths), dim, input.ndim)
        taken = p.where(is_counted, take(result, dim, taps), 0.0)
        step = taken.strides[dim]
        slid = taken.view(
            (*replaced(taken.sizes, dim, places), width),
            (*replaced(taken.strides, dim, step * width), step),
        )
        counts = views.along(cast(lengths, input.dtype), dim, input.ndim)
        result = p.divide(_sum_of_taps(slid), counts)
    return laid_out_like(input, result, None, _keeps_layout(count))


@floating
def adaptive_max_pool(input: Tensor, output: list[int], count: int) -> tuple[Tensor, Tensor]:
    pooled = _adaptive_dims(f"adaptive_max_pool{count}d", count, input, output)
    return _extremes(
        input,
        [(dim, adaptive_taps(input.sizes[dim], n)[0]) for dim, n in pooled],
        _keeps_layout(count),
    )


def _fractional_taps(samples: Tensor, size: int, kernel: int, count: int) -> Tensor:
    """Evenly spaced starts, shifted by each channel's sample. The last window ends the input."""
    number = samples.dtype.numpy.type
    spacing = float(number(size - kernel) / number(max(count - 1, 1)))
    places, samples = positions(count), views.unsqueeze(samples, samples.ndim)
    shifted = cast(p.multiply(p.add(cast(places, samples.dtype), samples), spacing), INT64)
    starts = p.subtract(shifted, cast(p.multiply(samples, spacing), INT64))
    starts = p.where(p.equal(places, count - 1), size - kernel, starts)
    return p.add(views.unsqueeze(starts, starts.ndim), positions(kernel))


@floating
def fractional_max_pool(
    input: Tensor, kernel: list[int], output: list[int], samples: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    name = f"fractional_max_pool{count}d"
    require_space(name, input, count)
    require_same_dtype(name, input=input, random_samples=samples)
    batch = input.sizes[0] if input.ndim == count + 2 else 1
    require_rank(name, "random_samples", samples, 3)
    wanted = (max(batch, samples.sizes[0]), input.sizes[-count - 1], count)
    require_shape(name, "random_samples", samples, wanted)
    samples = views.reshape(views.narrow(samples, 0, 0, batch), (*input.sizes[:-count], count))
    tables = []
    for dim, places in _adaptive_dims(name, count, input, output):
        axis, size = dim - input.ndim + count, input.sizes[dim]
        if len(kernel) != count or not 0 < kernel[axis] <= size - places + 1:
            raise runtime_error(f"{name}: {output} kernels of {kernel} do not fit the input")
        # An image's samples come width first, and a volume's width last.
        drawn = views.select(samples, samples.ndim - 1, 1 - axis if count == 2 else axis)
        tables.append((dim, _fractional_taps(drawn, size, kernel[axis], places)))
    return _extremes(input, tables, ())


for _n in (1, 2, 3):
    _start = f"Tensor self, int[{_n}] kernel_size, int[{_n}] stride=[], int[{_n}] padding=0"
    _geometry = f"{_start}, int[{_n}] dilation=1, bool ceil_mode=False"
    register(f"aten::max_pool{_n}d({_geometry}) -> Tensor", functools.partial(max_pool, _n))
    register(
        f"aten::max_pool{_n}d_with_indices({_geometry}) -> (Tensor, Tensor)",
        functools.partial(max_pool_with_indices, _n),
    )
    _divisor = ", int? divisor_override=None" if _n > 1 else ""
    register(
        f"aten::avg_pool{_n}d({_start}, bool ceil_mode=False, bool count_include_pad=True{_divisor}) -> Tensor",
        functools.partial(avg_pool, _n),
    )
    for _prefix in ("", "_") if _n > 1 else ("",):
        register(
            f"aten::{_prefix}adaptive_avg_pool{_n}d(Tensor self, SymInt[{_n}] output_size) -> Tensor",
            lambda self, output, count=_n: adaptive_avg_pool(self, output, count),
        )
    register(
        f"aten::adaptive_max_pool{_n}d(Tensor self, int[{_n}] output_size) -> (Tensor, Tensor)",
        lambda self, output, count=_n: adaptive_max_pool(self, output, count),
    )
for _n in (2, 3):
    register(
        f"aten::fractional_max_pool{_n}d(Tensor self, int[{_n}] kernel_size, int[{_n}] output_size, Tensor random_samples) -> (Tensor, Tensor)",
        lambda self, kernel, output, samples, count=_n: fractional_max_pool(
            self, kernel, output, samples, count
        ),
    )
