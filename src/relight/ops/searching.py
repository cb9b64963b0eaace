"""Operators that look values up among others, and count them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from relight.errors import runtime_error
from relight.ops.creation import spaced
from relight.ops.indexing import as_index
from relight.ops.selection import places_needed
from relight.ops.support import (
    floating,
    require_rank,
    require_real,
    require_same_dtype,
    require_shape,
)
from relight.ops.table import operator, register
from relight.tensor import pointwise as p
from relight.tensor import views
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Category, Scalar
from relight.tensor.movement import full, gather, scatter
from relight.tensor.pointwise import Operand
from relight.tensor.primitive import Form, primitive, read
from relight.tensor.promotion import as_tensor, cast, result_type
from relight.tensor.reductions import everywhere, largest, smallest, total


@primitive(lambda ordered, values, is_right: Form(INT64, values.sizes))
def insertion_points(ordered: Tensor, values: Tensor, is_right: bool) -> Array:
    """Bisects all the rows at once, by PyTorch's steps, so unsorted rows get its answers too."""
    rows = ordered.array.reshape(math.prod(ordered.sizes[:-1]), ordered.sizes[-1])
    if not (values.numel and rows.size):
        return np.zeros(values.sizes, np.int64)
    sought, last = values.array.reshape(len(rows), -1), rows.shape[1] - 1
    low, high = np.zeros(sought.shape, np.int64), np.full(sought.shape, last + 1)
    for _ in range((last + 1).bit_length()):
        middle = (low + high) >> 1
        found = np.take_along_axis(rows, np.minimum(middle, last), 1)
        is_before = (low == high) | (found > sought if is_right else found >= sought)
        low, high = np.where(is_before, low, middle + 1), np.where(is_before, middle, high)
    return low.reshape(values.sizes)


def _in_common_dtype(*operands: Operand) -> list[Tensor]:
    dtype = result_type(operands)
    return [cast(as_tensor(each, dtype), dtype.computed_as) for each in operands]


_SEARCH = "*, bool out_int32=False, bool right=False"


@operator(
    f"aten::searchsorted.Tensor(Tensor sorted_sequence, Tensor self, {_SEARCH}, str? side=None, Tensor? sorter=None) -> Tensor",
    f"aten::searchsorted.Scalar(Tensor sorted_sequence, Scalar self, {_SEARCH}, str? side=None, Tensor? sorter=None) -> Tensor",
)
def searchsorted(
    ordered: Tensor,
    self: Operand,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if side not in ((None, "right") if right else (None, "left", "right")):
        raise runtime_error(f"searchsorted cannot take side={side!r} with right={right}")
    ordered, self = _in_common_dtype(ordered, self)
    require_real("searchsorted", self)
    if ordered.ndim != 1 and (ordered.ndim < 2 or ordered.sizes[:-1] != self.sizes[:-1]):
        raise runtime_error(f"searchsorted cannot look for the rows of {self} in {ordered}")
    if sorter:
        require_shape("searchsorted", "sorter", sorter, ordered.sizes)
        ordered = gather(ordered, ordered.ndim - 1, as_index("searchsorted", sorter))
    found = insertion_points(ordered, self, right or side == "right")
    return cast(found, INT32 if out_int32 else INT64)


@operator(
    f"aten::bucketize.Tensor(Tensor self, Tensor boundaries, {_SEARCH}) -> Tensor",
    f"aten::bucketize.Scalar(Scalar self, Tensor boundaries, {_SEARCH}) -> Tensor",
)
def bucketize(self: Operand, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    require_rank("bucketize", "boundaries", boundaries, 1)
    return searchsorted(boundaries, self, out_int32, right)


@primitive(lambda elements, others: Form(BOOL, elements.sizes))
def membership(elements: Tensor, others: Tensor) -> Array:
    return np.isin(elements.array, others.array)


def isin(elements: Operand, others: Operand, assume_unique: bool, invert: bool) -> Tensor:
    for each in (elements, others):
        if result_type([each]).category in (Category.BOOL, Category.COMPLEX):
            raise runtime_error(f"isin does not take {result_type([each])} values")
    found = membership(*_in_common_dtype(elements, others))
    return p.bitwise_not(found) if invert else found


for _signature in (
    "Tensor_Tensor(Tensor elements, Tensor test_elements",
    "Tensor_Scalar(Tensor elements, Scalar test_element",
    "Scalar_Tensor(Scalar element, Tensor test_elements",
):
    register(
        f"aten::isin.{_signature}, *, bool assume_unique=False, bool invert=False) -> Tensor", isin
    )


def _tally(bins: Tensor, weights: Tensor, count: int) -> Tensor:
    return scatter(full(Form(weights.dtype, (count,)), 0), 0, bins, weights, True)


@operator("aten::bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor")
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
    return _tally(cast(self, INT64), weights, max(places_needed(self), least_length))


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


def _histogram(
    self: Tensor, ends: list[Operand], bins: Tensor, weights: Tensor, count: int
) -> Tensor:
    """Leaves out the values beyond `ends`. The last bin takes its right edge too."""
    is_inside = p.bitwise_and(p.greater_equal(self, ends[0]), p.less_equal(self, ends[1]))
    bins = p.where(is_inside, p.minimum(bins, count - 1), 0)
    return _tally(bins, p.where(is_inside, weights, 0.0), count)


@operator("aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor")
@floating
def histc(self: Tensor, count: int, low: Scalar, high: Scalar) -> Tensor:
    self, given = views.flat(self), [float(low), float(high)]
    ends = _histogram_range(self, count, None if low == high and self.numel else given, 1)
    first, last = np.array(ends, self.dtype.numpy)
    scaled = p.divide(p.multiply(p.subtract(self, float(first)), float(count)), float(last - first))
    return _histogram(
        self, [*ends], cast(scaled, INT64), full(Form(self.dtype, self.sizes), 1), count
    )


_HISTOGRAM = "Tensor? weight=None, bool density=False) -> (Tensor hist, Tensor bin_edges)"


@operator(f"aten::histogram.bins_tensor(Tensor self, Tensor bins, *, {_HISTOGRAM}")
@floating
def histogram(
    self: Tensor, edges: Tensor, weights: Tensor | None, density: bool
) -> tuple[Tensor, Tensor]:
    require_same_dtype("histogram", self=self, bins=edges, weight=weights)
    if edges.ndim != 1 or edges.numel < 2:
        raise runtime_error(f"a histogram needs a vector of at least 2 edges, not {edges}")
    self, count = views.flat(self), edges.numel - 1
    weights = views.flat(weights) if weights else full(Form(self.dtype, self.sizes), 1)
    require_shape("histogram", "weight", weights, self.sizes)
    bins = p.subtract(insertion_points(edges, self, True), 1)
    ends: list[Operand] = [views.select(edges, 0, 0), views.select(edges, 0, count)]
    heights = _histogram(self, ends, bins, weights, count)
    if density:
        widths = p.subtract(views.narrow(edges, 0, 1, count), views.narrow(edges, 0, 0, count))
        heights = p.divide(p.divide(heights, total(heights, (0,))), widths)
    return heights, views.copied(edges)


@operator(f"aten::histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, {_HISTOGRAM}")
@floating
def even_histogram(
    self: Tensor, count: int, ends: list[float] | None, *rest: Any
) -> tuple[Tensor, Tensor]:
    given = [0.0, 1.0] if ends is None and not self.numel else ends
    first, last = _histogram_range(views.flat(self), count, given, 0.5)
    return histogram(self, spaced(first, last, count + 1, self.dtype), *rest)
