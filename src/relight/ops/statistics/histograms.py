"""Operators that count values into bins."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import (
    require_floating,
    require_rank,
    require_same_dtype,
    require_shape,
)
from relight.ops.tensors.ranges import spaced
from relight.ops.tensors.selection import places_needed
from relight.ops.tensors.shapes import unbind
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, BY_NAME, FLOAT32, FLOAT64, INT64, Category, Scalar
from relight.tensor.primitive import Form, read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, scatter
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.primitives.reductions import everywhere, largest, smallest, total
from relight.tensor.primitives.searching import insertion_points
from relight.tensor.promotion import cast
from relight.tensor.sizes import most


def _bin_totals(bins: Tensor, weights: Tensor, count: int) -> Tensor:
    return scatter(full(Form(weights.dtype, (count,)), 0), 0, bins, weights, True)


@operator(
    "aten::bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor",
    traits=Trait.SIZES_FROM_DATA,
)
def bincount(self: Tensor, weights: Tensor | None, least_length: int) -> Tensor:
    require_rank("bincount", "self", self, 1)
    if self.dtype.category is not Category.INTEGER or not everywhere(p.greater_equal(self, 0)):
        raise runtime_error("bincount only counts integers that are not negative")
    if least_length < 0:
        raise runtime_error(f"bincount cannot have a `minlength` of {least_length}")
    if weights and self.numel:
        require_shape("bincount", "weights", weights, self.sizes)
        weights = cast(weights, FLOAT32 if weights.dtype is FLOAT32 else FLOAT64)
    else:
        weights = full(Form(INT64, self.sizes), 1)
    return _bin_totals(cast(self, INT64), weights, most(places_needed(self), least_length))


def _histogram_range(
    self: Tensor, count: int, given: list[float] | None, margin: float
) -> list[float]:
    """The outer edges. Where they would coincide, each moves outwards by `margin`."""
    if given is None:
        given = [
            float(read(extreme(self.detached(), (0,))).item()) for extreme in (smallest, largest)
        ]
    if count <= 0 or len(given) != 2 or not -math.inf < given[0] <= given[1] < math.inf:
        raise runtime_error(f"a histogram cannot have {count} bins over the range {given}")
    return given if given[0] < given[1] else [given[0] - margin, given[1] + margin]


def _require_exact_bins(self: Tensor) -> None:
    require_floating("a histogram", self.dtype)
    if self.dtype.is_half:
        # PyTorch rounds each step on the way to a bin, which moves values between bins.
        raise unsupported(f"a histogram of {self.dtype} values")


def _between(values: Tensor, low: Operand, high: Operand) -> Tensor:
    return p.bitwise_and(p.greater_equal(values, low), p.less_equal(values, high))


def _bin_totals_inside(is_inside: Tensor, bins: Tensor, weights: Operand, form: Form) -> Tensor:
    kept = p.where(is_inside, weights, full(Form(form.dtype, ()), 0))
    return views.reshape(
        _bin_totals(p.where(is_inside, bins, 0), kept, math.prod(form.sizes)), form.sizes
    )


@operator("aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor")
def histc(self: Tensor, count: int, low: Scalar, high: Scalar) -> Tensor:
    _require_exact_bins(self)
    self, given = views.flat(self), [float(low), float(high)]
    ends = _histogram_range(self, count, None if low == high and self.numel else given, 1)
    first, last = np.array(ends, self.dtype.numpy)
    if first == last:  # The dtype is too coarse to tell the ends apart.
        first, last = np.nextafter(first, -np.inf), np.nextafter(last, np.inf)
    if (last - first) * count == math.inf:
        first, last = np.float64(first), np.float64(last)
    offsets = p.subtract(cast(self, BY_NAME[first.dtype.name]), float(first))
    scaled = p.divide(p.multiply(offsets, float(count)), float(last - first))
    # The last bin takes its right edge too.
    bins = p.minimum(cast(scaled, INT64), count - 1)
    return _bin_totals_inside(_between(self, *ends), bins, 1.0, Form(self.dtype, (count,)))


def _edges(values: Tensor, bins: Tensor | int, ends: list[float] | None) -> Tensor:
    if isinstance(bins, int):
        given = [0.0, 1.0] if ends is None and not values.numel else ends
        first, last = _histogram_range(values, bins, given, 0.5)
        return spaced(first, last, bins + 1, values.dtype)
    require_same_dtype("histogram", self=values, bins=bins)
    if bins.ndim != 1 or bins.numel < 2:
        raise runtime_error(f"a histogram needs a vector of at least 2 edges, not {bins}")
    return views.copied(bins)


def histogram_of_points(
    self: Tensor,
    bins: list[Any] | int,
    ends: list[float] | None,
    weights: Tensor | None,
    density: bool,
) -> tuple[Tensor, list[Tensor]]:
    """The last dimension holds the coordinates, and `bins` a count or the edges for each."""
    _require_exact_bins(self)
    rank = self.sizes[-1] if self.ndim > 1 else 0
    bins = [bins] * rank if isinstance(bins, int) else bins
    if not rank or len(bins) != rank or (ends is not None and len(ends) != 2 * rank):
        raise runtime_error(f"a histogram of {self} needs bins, and any range, for each coordinate")
    require_same_dtype("histogram", self=self, weight=weights)
    require_shape("histogram", "weight", weights, self.sizes[:-1])
    coordinates = [views.flat(each) for each in unbind(self, -1)]
    edges = [_edges(coordinates[d], bins[d], ends and ends[2 * d : 2 * d + 2]) for d in range(rank)]
    is_inside, places = full(Form(BOOL, ()), True), full(Form(INT64, ()), 0)
    volumes = full(Form(self.dtype, ()), 1)
    for values, line in zip(coordinates, edges):
        count = line.numel - 1
        is_inside = p.bitwise_and(
            is_inside, _between(values, views.select(line, 0, 0), views.select(line, 0, count))
        )
        found = p.minimum(p.subtract(insertion_points(line, values, True), 1), count - 1)
        places = p.add(p.multiply(places, count), found)
        widths = p.subtract(views.narrow(line, 0, 1, count), views.narrow(line, 0, 0, count))
        volumes = p.multiply(views.unsqueeze(volumes, volumes.ndim), widths)
    heights = _bin_totals_inside(
        is_inside, places, views.flat(weights) if weights else 1.0, Form(self.dtype, volumes.sizes)
    )
    if density:
        heights = p.divide(p.divide(heights, total(heights, tuple(range(rank)))), volumes)
    return heights, edges


_WEIGHTING = "Tensor? weight=None, bool density=False"
for _overload, _bins in {"": "int[]", ".int_bins": "int", ".TensorList_bins": "Tensor[]"}.items():
    register(
        f"aten::histogramdd{_overload}(Tensor self, {_bins} bins, float[]? range=None, {_WEIGHTING}) -> (Tensor hist, Tensor[] bin_edges)",
        histogram_of_points,
    )
_COUNTED = f"Tensor self, int[] bins, *, float[]? range=None, {_WEIGHTING}"
register(
    f"aten::_histogramdd_bin_edges({_COUNTED}) -> Tensor[]",
    lambda *args: histogram_of_points(*args)[1],
)
register(
    f"aten::_histogramdd_from_bin_cts({_COUNTED}) -> Tensor",
    lambda *args: histogram_of_points(*args)[0],
)
register(
    f"aten::_histogramdd_from_bin_tensors(Tensor self, Tensor[] bins, *, {_WEIGHTING}) -> Tensor",
    lambda self, edges, *rest: histogram_of_points(self, edges, None, *rest)[0],
)


@operator(
    f"aten::histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, {_WEIGHTING}) -> (Tensor hist, Tensor bin_edges)"
)
def histogram(
    self: Tensor,
    bins: Tensor | int,
    ends: list[float] | None,
    weights: Tensor | None,
    density: bool,
) -> tuple[Tensor, Tensor]:
    points = views.reshape(self, (self.numel, 1))
    heights, (edges,) = histogram_of_points(
        points, [bins], ends, weights and views.flat(weights), density
    )
    return heights, edges


register(
    f"aten::histogram.bins_tensor(Tensor self, Tensor bins, *, {_WEIGHTING}) -> (Tensor hist, Tensor bin_edges)",
    lambda self, edges, *rest: histogram(self, edges, None, *rest),
)
