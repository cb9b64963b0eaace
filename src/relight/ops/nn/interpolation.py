"""Resizing. Along each dimension in turn, an output is a weighted sum of a few inputs.

Positions are worked out in the precision that PyTorch uses, since rounding decides which
neighbour is nearest.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.ops.nn.pooling import adaptive_avg_pool
from relight.ops.nn.sliding import constant_along, laid_out_like, require_space, take
from relight.ops.registry.table import register
from relight.ops.support import require_floating, require_rank
from relight.tensor import views
from relight.tensor.array_counter import reserve
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import FLOAT32, FLOAT64, UINT8
from relight.tensor.layout import channels_last_strides, same_places
from relight.tensor.padding import each_repeated
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.reductions import total
from relight.tensor.promotion import cast

# A filter with more taps than this is applied as one reduction, and not tap by tap.
_MOST_UNROLLED_TAPS = 4
# The most fractional bits in a fixed-point weight for resizing uint8.
_MOST_BITS = 22


class Axis(NamedTuple):
    """One dimension, going from `size` elements to `outputs`."""

    size: int
    outputs: int
    factor: float | None
    align_corners: bool
    number: type[np.floating[Any]]

    @property
    def step(self) -> np.floating[Any]:
        """How far apart the outputs lie in the input."""
        if self.align_corners:
            return self.number(self.size - 1) / self.number(self.outputs - 1 or math.inf)
        if self.factor and self.factor > 0:
            return self.number(1 / self.factor)
        return self.number(self.size) / self.number(self.outputs)

    def scaled(self, offset: float, shift: float = 0) -> Array:
        """`step * (place + offset) + shift` for every output, rounded once."""
        reserve(self.outputs)
        return (float(self.step) * (np.arange(self.outputs) + offset) + shift).astype(self.number)

    @property
    def sources(self) -> Array:
        return self.scaled(0) if self.align_corners else self.scaled(0.5, -0.5)


# `[tap, output]`: positions in the input, and their weights unless there is one tap.
Taps = tuple[Array, Array | None]


def _nearest(offset: float, axis: Axis) -> Taps:
    return np.floor(axis.scaled(offset).astype(np.float32))[None], None


def _linear(axis: Axis) -> Taps:
    if axis.size == axis.outputs:
        return np.arange(axis.size)[None], None
    sources = np.maximum(axis.sources, 0)
    first = np.minimum(np.floor(sources), axis.size - 1)
    fraction = np.clip(sources - first, 0, 1)
    return np.stack([first, first + 1]), np.stack([1 - fraction, fraction])


def _cubic_filter(distance: Array, sharpness: float) -> Array:
    """Keys' cubic convolution kernel."""
    x = np.abs(distance)
    near = ((sharpness + 2) * x - (sharpness + 3)) * x * x + 1
    far = (((x - 5) * x + 8) * x - 4) * sharpness
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def _cubic(axis: Axis) -> Taps:
    first = np.minimum(np.floor(axis.sources), axis.size - 1)
    offsets = np.arange(-1, 3)[:, None]
    return first + offsets, _cubic_filter(np.clip(axis.sources - first, 0, 1) - offsets, -0.75)


def _antialiased(radius: int, curve: Callable[[Array], Array], axis: Axis) -> Taps:
    """The filter widens as the image shrinks, and is normalised where it meets an edge."""
    if axis.size == axis.outputs:
        return np.arange(axis.size)[None], None
    widening, centres = max(axis.step, axis.number(1)), axis.scaled(0.5)
    first = np.maximum(np.trunc((centres - radius * widening).astype(float) + 0.5), 0)
    end = np.minimum(np.trunc((centres + radius * widening).astype(float) + 0.5), axis.size)
    reserve(int((end - first).max()), axis.outputs)
    places = first + np.arange(max(int((end - first).max()), 1))[:, None]
    weights = np.where(places < end, curve((places - centres + 0.5) / widening), 0)
    sums = weights.sum(0)
    return np.minimum(places, end - 1), weights / np.where(sums == 0, 1, sums)


_FILTERS: dict[str, Callable[[Axis], Taps]] = {
    "nearest": functools.partial(_nearest, 0),
    "nearest_exact": functools.partial(_nearest, 0.5),
    "linear": _linear,
    "cubic": _cubic,
    "linear_aa": functools.partial(_antialiased, 1, lambda x: np.maximum(1 - np.abs(x), 0)),
    "cubic_aa": functools.partial(_antialiased, 2, lambda x: _cubic_filter(x, -0.5)),
    "lanczos_aa": functools.partial(
        _antialiased, 3, lambda x: np.where(np.abs(x) < 3, np.sinc(x) * np.sinc(x / 3), 0)
    ),
}


def _picked(tensor: Tensor, dim: int, places: Array) -> Tensor:
    size = tensor.sizes[dim]
    repeats = places.size // size
    if not np.array_equal(places, np.arange(size).repeat(repeats)):
        return take(tensor, dim, places)
    return each_repeated(tensor, dim, repeats)


def _resampled(tensor: Tensor, dim: int, places: Array, weights: Array | None) -> Tensor:
    places = np.clip(places, 0, tensor.sizes[dim] - 1).astype(np.int64)
    if weights is None:
        return _picked(tensor, dim, places[0])

    def weighted(places: Array, weights: Array) -> Tensor:
        return p.multiply(
            take(tensor, dim, places), constant_along(weights, tensor.dtype, dim, tensor.ndim)
        )

    if len(places) <= _MOST_UNROLLED_TAPS:
        return functools.reduce(p.add, map(weighted, places, weights))
    split = (*tensor.sizes[:dim], *places.shape, *tensor.sizes[dim + 1 :])
    return views.select(total(views.reshape(weighted(places, weights), split), (dim,)), dim, 0)


def _resampled_bytes(levels: Tensor, dim: int, places: Array, weights: Array | None) -> Tensor:
    """PyTorch resizes uint8 with 16-bit fixed-point weights, and rounds after each dimension."""
    if weights is None:
        return _resampled(levels, dim, places, None)
    places, weights = np.clip(places, 0, levels.sizes[dim] - 1), weights.copy()
    largest = weights[0].max()
    # Taps beyond an edge are one tap, whose weight is rounded once.
    for tap in range(1, len(places)):
        moved = weights[tap - 1] * (places[tap] == places[tap - 1])
        weights[tap - 1] -= moved
        weights[tap] += moved
        largest = max(largest, weights[tap].max())
    bits = next((n for n in range(_MOST_BITS) if largest * 2 ** (n + 1) + 0.5 >= 2**15), _MOST_BITS)
    rounded = np.trunc(weights * 2**bits + np.copysign(0.5, weights)) / 2**bits
    sums = p.floor(p.add(_resampled(levels, dim, places, rounded), 0.5))
    return p.minimum(p.maximum(sums, 0.0), 255.0)


def _takes_shortcuts(input: Tensor, output: Sequence[int]) -> bool:
    """Whether PyTorch would choose the nearest-neighbour kernel that has shortcuts.

    Where a size stays or doubles, that kernel ignores the given factor, even if that was 2.1.
    """
    if input.ndim == 4 and sum(output) <= 128:
        return True
    is_channels_last = same_places(input.sizes, input.strides, channels_last_strides(input.sizes))
    return input.ndim > 3 and is_channels_last and input.sizes[1] > 3


def resize(
    kind: str,
    input: Tensor,
    output: Sequence[int],
    align_corners: bool,
    factors: Sequence[float | None],
) -> Tensor:
    count = len(factors)
    require_rank("interpolate", "input", input, count + 2)
    require_space("interpolate", input, count)
    if len(output) != count or min(output) < 1:
        raise runtime_error(f"interpolate cannot resize shape {list(input.sizes)} to {output}")
    mixes_bytes = input.dtype is UINT8 and not kind.startswith("nearest")
    if input.dtype is not UINT8 or (mixes_bytes and count != 2):
        require_floating("interpolate", input.dtype)
    work = FLOAT64 if mixes_bytes else input.dtype.computed_as
    number = (FLOAT64 if work is FLOAT64 else FLOAT32).numpy.type
    resample = _resampled_bytes if mixes_bytes else _resampled
    ignores_whole_factors = kind == "nearest" and _takes_shortcuts(input, output)
    result = cast(input, work)
    for dim, places, factor in reversed(list(zip(range(2, input.ndim), output, factors))):
        if ignores_whole_factors and places in (input.sizes[dim], 2 * input.sizes[dim]):
            factor = None
        if mixes_bytes and places == input.sizes[dim]:
            continue
        axis = Axis(input.sizes[dim], places, factor, align_corners, number)
        result = resample(result, dim, *_FILTERS[kind](axis))
    return laid_out_like(input, result, input.dtype)


def _resize_either_way(
    kind: str,
    count: int,
    input: Tensor,
    output: list[int] | None,
    align_corners: bool,
    factors: list[float] | None,
) -> Tensor:
    if output is not None and factors is None:
        return resize(kind, input, output, align_corners, [None] * count)
    if output is not None or factors is None or len(factors) != count:
        raise runtime_error(f"interpolate needs either {count} sizes or {count} scale factors")
    return resize(kind, input, _scaled_sizes(input, factors), align_corners, factors)


def _scaled_sizes(input: Tensor, factors: Sequence[float]) -> list[int]:
    if not all(map(math.isfinite, factors)):
        raise runtime_error(f"interpolate cannot scale by {factors}")
    return [int(size * factor) for size, factor in zip(input.sizes[2:], factors)]


def _register(name: str, kind: str, count: int) -> None:
    has_corners = not kind.startswith("nearest")
    corners = "bool align_corners, " if has_corners else ""
    suffixes = ("_d", "_h", "_w")[-count:] if count > 1 else ("",)
    scales = ", ".join(f"float? scales{suffix}=None" for suffix in suffixes)
    register(
        f"aten::{name}.vec(Tensor input, SymInt[]? output_size, {corners}float[]? scale_factors) -> Tensor",
        lambda input, output, *rest: _resize_either_way(
            kind, count, input, output, has_corners and rest[0], rest[-1]
        ),
    )
    register(
        f"aten::{name}(Tensor self, SymInt[{count}] output_size, {corners}{scales}) -> Tensor",
        lambda self, output, *rest: resize(
            kind, self, output, has_corners and rest[0], rest[-count:]
        ),
    )


_LINEAR_MODES = ("linear", "bilinear", "trilinear")
for _n, _mode in enumerate(_LINEAR_MODES, 1):
    _register(f"upsample_nearest{_n}d", "nearest", _n)
    _register(f"_upsample_nearest_exact{_n}d", "nearest_exact", _n)
    _register(f"upsample_{_mode}{_n}d", "linear", _n)
_register("upsample_bicubic2d", "cubic", 2)
_register("_upsample_bilinear2d_aa", "linear_aa", 2)
_register("_upsample_bicubic2d_aa", "cubic_aa", 2)
_register("_upsample_lanczos2d_aa", "lanczos_aa", 2)


def interpolate(
    input: Tensor,
    size: list[int] | int | None,
    scale: list[float] | float | None,
    mode: str,
    align_corners: bool | None,
    recompute: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """The built-in that older archives call where newer ones hold `F.interpolate`'s own code."""
    require_rank("interpolate", "input", input, 3, 4, 5)
    count = input.ndim - 2
    if antialias:
        raise unsupported("antialiasing in `__interpolate`")
    if mode in ("nearest", "nearest-exact", "area") and align_corners is not None:
        raise runtime_error(f"interpolate: mode {mode!r} takes no `align_corners`")
    sizes = [size] * count if isinstance(size, int) else size
    factors = [float(scale)] * count if isinstance(scale, (int, float)) else scale
    if sizes is None and factors and len(factors) == count:
        # Unless told otherwise, it works the factors out again from the rounded sizes.
        if recompute is not False or mode == "area":
            sizes, factors = _scaled_sizes(input, factors), None
    if mode == "area" and sizes and factors is None:
        return adaptive_avg_pool(input, sizes, count)
    kinds = {"nearest": "nearest", "nearest-exact": "nearest_exact"}
    kinds |= {_LINEAR_MODES[count - 1]: "linear"} | ({"bicubic": "cubic"} if count == 2 else {})
    if mode not in kinds:
        raise runtime_error(f"interpolate: mode {mode!r} does not fit shape {list(input.sizes)}")
    return _resize_either_way(kinds[mode], count, input, sizes, bool(align_corners), factors)


_MODE = 'str mode="nearest", bool? align_corners=None'
for _overload, _size, _scale in (
    (".scale_list", "", "[]"),
    (".size_list_scale_list", "[]", "[]"),
    ("", "", ""),
    (".size_list", "[]", ""),
):
    _start = f"{_overload}(Tensor input, int{_size}? size=None"
    register(
        f"aten::__interpolate{_start}, float{_scale}? scale_factor=None, {_MODE}, bool? recompute_scale_factor=None, bool antialias=False) -> Tensor",
        interpolate,
    )
    _start += f", int{_scale}? scale_factor=None"
    register(
        f"aten::__upsample_bilinear{_start}) -> Tensor",
        functools.partial(interpolate, mode="bilinear", align_corners=True),
    )
    if not _scale:
        register(f"aten::__upsample{_start}, {_MODE}) -> Tensor", interpolate)
        register(
            f"aten::__upsample_nearest{_start}) -> Tensor",
            functools.partial(interpolate, mode="nearest", align_corners=None),
        )
