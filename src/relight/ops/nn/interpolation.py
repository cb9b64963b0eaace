"""Resizing. Along each dimension in turn, an output is a weighted sum of a few inputs.

Positions are worked out in the precision that PyTorch uses, since rounding decides which
neighbour is nearest. They are tensors, so a plan folds them for fixed sizes and computes them for
free ones.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.ops.nn.pooling import adaptive_avg_pool
from relight.ops.nn.sliding import laid_out_like, require_space, take
from relight.ops.pointwise.arithmetic import between, polynomial
from relight.ops.registry.table import register
from relight.ops.support import require_floating, require_rank
from relight.ops.tensors.shapes import unbind
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32, FLOAT64, INT64, UINT8, DType
from relight.tensor.layout import channels_last_strides, same_places
from relight.tensor.padding import each_repeated
from relight.tensor.primitive import read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import literal, positions
from relight.tensor.primitives.reductions import largest, total
from relight.tensor.promotion import as_tensor, cast, size_as
from relight.tensor.sizes import is_symbolic, least, most, same, scaled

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
    dtype: DType

    @property
    def given_step(self) -> float | None:
        """That of the `factor`, unless the sizes decide."""
        return (
            1 / self.factor if self.factor and self.factor > 0 and not self.align_corners else None
        )

    @property
    def step(self) -> Tensor:
        """How far apart the outputs lie in the input."""
        span, parts = self.size, self.outputs
        if self.given_step is not None:
            return as_tensor(self.given_step, self.dtype)
        if self.align_corners:
            span, parts = (span - 1) * least(parts - 1, 1), most(parts - 1, 1)
        return p.divide(size_as(span, self.dtype), size_as(parts, self.dtype))

    def scaled(self, offset: float, shift: float = 0.0) -> Tensor:
        """`step * (place + offset) + shift` for every output, rounded once."""
        places = p.add(cast(positions(self.outputs), FLOAT64), offset)
        return cast(p.add(p.multiply(cast(self.step, FLOAT64), places), shift), self.dtype)

    @property
    def sources(self) -> Tensor:
        return self.scaled(0.0) if self.align_corners else self.scaled(0.5, -0.5)


# `[tap, output]`: positions in the input, and their weights unless there is one tap.
Taps = tuple[Tensor, Tensor | None]


def _offsets(first: int, count: int, dtype: DType) -> Tensor:
    """`[tap, 1]`."""
    return views.unsqueeze(cast(p.add(positions(count), first), dtype), 1)


def _nearest(offset: float, axis: Axis) -> Taps:
    return views.unsqueeze(p.floor(cast(axis.scaled(offset), FLOAT32)), 0), None


def _neighbours(axis: Axis, sources: Tensor, first: int, count: int) -> tuple[Tensor, Tensor]:
    """The places around each source, and how far it lies from each."""
    below = p.minimum(p.floor(sources), size_as(axis.size - 1, axis.dtype))
    fraction = between(p.subtract(sources, below), 0.0, 1.0)
    distance = p.subtract(cast(fraction, FLOAT64), _offsets(first, count, FLOAT64))
    return p.add(cast(below, INT64), _offsets(first, count, INT64)), p.absolute(distance)


def _linear(axis: Axis) -> Taps:
    places, distance = _neighbours(axis, p.maximum(axis.sources, 0.0), 0, 2)
    return places, p.subtract(1.0, distance)


def _cubic_filter(sharpness: float, x: Tensor) -> Tensor:
    """Keys' cubic convolution kernel."""
    near = polynomial(x, sharpness + 2, -sharpness - 3, 0.0, 1.0)
    far = p.multiply(polynomial(x, 1.0, -5.0, 8.0, -4.0), sharpness)
    return p.where(p.less(x, 1.0), near, p.where(p.less(x, 2.0), far, 0.0))


def _lanczos_filter(x: Tensor) -> Tensor:
    angle = p.multiply(x, math.pi)
    waves = p.multiply(p.sin(angle), p.sin(p.divide(angle, 3.0)))
    inside = p.divide(p.multiply(waves, 3.0), p.multiply(angle, angle))
    return p.where(p.equal(x, 0.0), 1.0, p.where(p.less(x, 3.0), inside, 0.0))


def _cubic(axis: Axis) -> Taps:
    places, distance = _neighbours(axis, axis.sources, -1, 4)
    return places, _cubic_filter(-0.75, distance)


def _antialiased(radius: int, curve: Callable[[Tensor], Tensor], axis: Axis) -> Taps:
    """The filter widens as the image shrinks, and is normalised where it meets an edge."""
    widening, centres = p.maximum(axis.step, 1.0), axis.scaled(0.5)
    reach = p.multiply(widening, float(radius))
    first, end = (
        p.trunc(p.add(cast(move(centres, reach), FLOAT64), 0.5)) for move in (p.subtract, p.add)
    )
    first, end = p.maximum(first, 0.0), p.minimum(end, size_as(axis.size, FLOAT64))
    if is_symbolic(axis.size, axis.outputs):
        parts = most(axis.outputs - axis.align_corners, 1)
        widest = math.ceil(axis.given_step) if axis.given_step else -(-axis.size // parts)
        count = least(2 * radius * most(widest, 1) + 1, axis.size)
    else:
        count = max(int(read(largest(p.subtract(end, first), (0,))).item()), 1)
    places = p.add(first, _offsets(0, count, FLOAT64))
    distance = p.absolute(p.add(p.subtract(places, cast(centres, FLOAT64)), 0.5))
    weights = p.where(p.less(places, end), curve(p.divide(distance, cast(widening, FLOAT64))), 0.0)
    sums = total(weights, (0,))
    weights = p.divide(weights, p.where(p.equal(sums, 0.0), 1.0, sums))
    return p.minimum(places, p.subtract(end, 1.0)), weights


_FILTERS: dict[str, Callable[[Axis], Taps]] = {
    "nearest": functools.partial(_nearest, 0.0),
    "nearest_exact": functools.partial(_nearest, 0.5),
    "linear": _linear,
    "cubic": _cubic,
    "linear_aa": functools.partial(_antialiased, 1, lambda x: p.maximum(p.subtract(1.0, x), 0.0)),
    "cubic_aa": functools.partial(_antialiased, 2, functools.partial(_cubic_filter, -0.5)),
    "lanczos_aa": functools.partial(_antialiased, 3, _lanczos_filter),
}
# These leave a dimension as it is if its size stays.
_COPYING = ("linear", "linear_aa", "cubic_aa", "lanczos_aa")


def _repeats(axis: Axis, places: Tensor) -> int | None:
    """How many times in a row the places take each element, if they do just that."""
    if not is_symbolic(axis.size, axis.outputs):
        count = axis.outputs // axis.size
        return count if np.array_equal(read(places), np.arange(axis.size).repeat(count)) else None
    # With these, no position is rounded.
    counts = (n for n in (1, 2, 4, 8, 16) if axis.factor in (None, n))
    return next((n for n in counts if same(axis.outputs, n * axis.size)), None)


def _resampled(
    tensor: Tensor, dim: int, axis: Axis, places: Tensor, weights: Tensor | None
) -> Tensor:
    places = between(cast(places, INT64), 0, axis.size - 1)
    if weights is None:
        repeats = _repeats(axis, views.flat(places))
        return each_repeated(tensor, dim, repeats) if repeats else take(tensor, dim, places)

    def weighted(places: Tensor, weights: Tensor) -> Tensor:
        return p.multiply(take(tensor, dim, places), views.along(weights, dim, tensor.ndim))

    weights, count = cast(weights, tensor.dtype), places.sizes[0]
    if not is_symbolic(count) and count <= _MOST_UNROLLED_TAPS:
        return functools.reduce(p.add, map(weighted, unbind(places, 0), unbind(weights, 0)))
    split = (*tensor.sizes[:dim], *places.sizes, *tensor.sizes[dim + 1 :])
    return views.select(total(views.reshape(weighted(places, weights), split), (dim,)), dim, 0)


def _resampled_bytes(
    levels: Tensor, dim: int, axis: Axis, taps: Tensor, exact: Tensor | None
) -> Tensor:
    """PyTorch resizes uint8 with 16-bit fixed-point weights, and rounds after each dimension."""
    assert exact is not None
    places, weights = np.clip(read(taps), 0, int(axis.size) - 1), read(exact).copy()
    highest = weights[0].max()
    # Taps beyond an edge are one tap, whose weight is rounded once.
    for tap in range(1, len(places)):
        moved = weights[tap - 1] * (places[tap] == places[tap - 1])
        weights[tap - 1] -= moved
        weights[tap] += moved
        highest = max(highest, weights[tap].max())
    bits = next((n for n in range(_MOST_BITS) if highest * 2 ** (n + 1) + 0.5 >= 2**15), _MOST_BITS)
    rounded = np.trunc(weights * 2**bits + np.copysign(0.5, weights)) / 2**bits
    sums = p.floor(p.add(_resampled(levels, dim, axis, taps, literal(rounded, FLOAT64)), 0.5))
    return between(sums, 0.0, 255.0)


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
    if len(output) != count or least(*output) < 1:
        raise runtime_error(f"interpolate cannot resize shape {list(input.sizes)} to {output}")
    mixes_bytes = input.dtype is UINT8 and not kind.startswith("nearest")
    if input.dtype is not UINT8 or (mixes_bytes and count != 2):
        require_floating("interpolate", input.dtype)
    work = FLOAT64 if mixes_bytes else input.dtype.computed_as
    precision = FLOAT64 if work is FLOAT64 else FLOAT32
    resample = _resampled_bytes if mixes_bytes else _resampled
    result = cast(input, work)
    for dim, places, factor in reversed(list(zip(range(2, input.ndim), output, factors))):
        size = input.sizes[dim]
        is_whole = factor is None or (factor in (1, 2) and same(places, int(factor) * size))
        if kind == "nearest" and not is_whole and places in (size, 2 * size):
            factor = None if _takes_shortcuts(input, output) else factor
        if (mixes_bytes or kind in _COPYING) and places == size:
            continue
        axis = Axis(size, places, factor, align_corners, precision)
        result = resample(result, dim, axis, *_FILTERS[kind](axis))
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
    return [scaled(size, factor) for size, factor in zip(input.sizes[2:], factors)]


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
