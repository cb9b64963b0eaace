"""Embeddings that are pooled in bags, or whose rows are held to a norm."""

from __future__ import annotations

import math
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.updating import update_operator, updating_self
from relight.ops.support import (
    floating,
    require_rank,
    require_same_dtype,
    require_shape,
    without_grad,
)
from relight.ops.tensors.indexing import embedding, for_each_line, wrapped_indices
from relight.ops.tensors.reductions import norm
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, FLOAT64, INT32, INT64, Scalar, promote
from relight.tensor.padding import extended
from relight.tensor.primitive import Form, read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import (
    full,
    gather,
    positions,
    scatter,
    scatter_extreme,
)
from relight.tensor.primitives.reductions import product, running_total
from relight.tensor.promotion import as_tensor, cast, duplicate
from relight.tensor.updates import Update, put

_SUM, _MEAN, _MAX = range(3)


def _bounds(offsets: Tensor, count: int, includes_end: bool) -> Tensor:
    """Where each bag starts, and the last one ends."""
    bounds = extended(cast(offsets, INT64), 0, 0, 1, count)
    starts, ends = (views.narrow(bounds, 0, first, offsets.numel) for first in (0, 1))
    is_ordered = product(p.less_equal(starts, ends), (0,))
    is_valid = p.bitwise_and(is_ordered, p.equal(views.narrow(bounds, 0, 0, 1), 0))
    if (not offsets.numel and includes_end) or (offsets.numel and not read(is_valid).item()):
        raise runtime_error(f"embedding_bag: `offsets` must rise from 0 to at most {count}")
    if includes_end and not read(p.equal(views.select(starts, 0, offsets.numel - 1), count)).item():
        # Some of PyTorch's kernels would leave the remaining indices out, and some would not.
        raise unsupported("embedding_bag with a last offset short of the number of indices")
    return starts if includes_end else bounds


def _summed(values: Tensor, owners: Tensor, bags: int) -> Tensor:
    """The sum of each bag's rows. A spare last bag takes the rows when there are no bags."""
    places = views.broadcast(views.unsqueeze(owners, 1), values.sizes)
    zeros = full(Form(values.dtype, (bags + 1, values.sizes[1])), 0)
    return views.narrow(scatter(zeros, 0, places, values, True), 0, 0, bags)


def _largest(
    rows: Tensor, is_kept: Tensor, indices: Tensor, owners: Tensor, bags: int
) -> list[Tensor]:
    """Each bag's largest values and the indices that they came from; 0 for an empty bag."""
    count, values = indices.numel, rows.detached()
    places, numbers = (
        views.broadcast(views.unsqueeze(each, 1), rows.sizes) for each in (owners, positions(count))
    )

    def extremes(counts: Tensor, among: Tensor, otherwise: Scalar, is_largest: bool) -> Tensor:
        start = full(Form(among.dtype, (bags + 1, rows.sizes[1])), otherwise)
        return scatter_extreme(start, 0, places, p.where(counts, among, otherwise), is_largest)

    # A NaN wins only as a bag's first member.
    is_first = p.equal(numbers, gather(extremes(is_kept, numbers, count, False), 0, places))
    is_number = p.equal(values, values)
    competes = p.bitwise_and(is_kept, p.bitwise_or(is_first, is_number))
    best = gather(extremes(competes, values, -math.inf, True), 0, places)
    wins = p.bitwise_and(competes, p.bitwise_or(p.equal(values, best), p.bitwise_not(is_number)))
    winners = views.narrow(extremes(wins, numbers, count, False), 0, 0, bags)
    sources = views.broadcast(views.unsqueeze(indices, 1), rows.sizes)
    return [gather(extended(each, 0, 0, 1), 0, winners) for each in (rows, sources)]


_START = "Tensor weight, Tensor indices, Tensor offsets"
_OPTIONS = "bool scale_grad_by_freq=False, int mode=0, bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False"
_RESULTS = "(Tensor, Tensor, Tensor, Tensor)"


@operator(
    f"aten::embedding_bag({_START}, {_OPTIONS}) -> {_RESULTS}",
    f"aten::embedding_bag.padding_idx({_START}, bool scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, bool include_last_offset, int? padding_idx) -> {_RESULTS}",
)
@floating
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    factors: Tensor | None,
    includes_end: bool,
    padding: int | None = None,
) -> tuple[Tensor, ...]:
    """The bags, then what a gradient needs: each index's bag, the bags' sizes, and the winners."""
    require_rank("embedding_bag", "weight", weight, 2)
    require_rank("embedding_bag", "indices", indices, 1)
    require_rank("embedding_bag", "offsets", offsets, 1)
    require_same_dtype("embedding_bag", weight=weight, per_sample_weights=factors)
    require_shape("embedding_bag", "per_sample_weights", factors, indices.sizes)
    known, count = weight.sizes[0], indices.numel
    if mode not in range(3) or (factors and mode != _SUM):
        raise runtime_error(f"embedding_bag: mode {mode} is unknown, or takes no sample weights")
    if offsets.dtype not in (INT32, INT64):
        raise runtime_error(f"embedding_bag needs int64 or int32 offsets, not {offsets.dtype}")
    if padding is not None and not -known <= padding < known:
        raise runtime_error(f"embedding_bag: `padding_idx` {padding} is not among {known} rows")
    is_fused = padding is None and weight.dtype is not FLOAT64 and weight.strides[1] == 1
    rows, bounds = embedding(weight, indices), _bounds(offsets, count, includes_end)
    bags, index_dtype = bounds.numel - 1, promote(indices.dtype, offsets.dtype)
    indices = cast(indices, INT64)
    ones = views.broadcast(as_tensor(1, INT64), (bags,))
    marks = scatter(
        full(Form(INT64, (count + 1,)), 0), 0, views.narrow(bounds, 0, 1, bags), ones, True
    )
    owners = views.narrow(running_total(marks, 0), 0, 0, count)
    is_kept = full(Form(BOOL, (count, 1)), True)
    if factors:
        rows = p.multiply(rows, views.unsqueeze(factors, 1))
    if padding is not None:
        is_kept = p.not_equal(views.unsqueeze(indices, 1), padding % known)
        rows = p.where(is_kept, rows, 0.0)
    sizes = _summed(cast(is_kept, INT64), owners, bags)
    winners = counts = views.select(sizes, 1, 0)
    if mode == _MAX:
        result, winners = _largest(rows, is_kept, indices, owners, bags)
    else:
        result = _summed(rows, owners, bags)
    if mode == _MEAN:
        result = p.divide(result, cast(p.maximum(sizes, 1), rows.dtype))
    if mode == _SUM:
        # For a sum, PyTorch fills in only those extra results that its gradient needs.
        winners = counts = full(Form(INT64, offsets.sizes), 0)
        if is_fused:
            owners = full(Form(INT64, (0,)), 0)
    return (result, *(duplicate(each, index_dtype) for each in (owners, counts, winners)))


_PADDED = f"{_START}, {_OPTIONS}, int padding_idx=-1"


@operator(f"aten::_embedding_bag_forward_only({_PADDED}) -> {_RESULTS}")
def embedding_bag_forward(*args: Any) -> tuple[Tensor, ...]:
    """A negative `padding_idx` means that there is none."""
    *given, padding = args
    if padding >= 0:
        given.append(padding)
    return embedding_bag(*given)


@operator(f"aten::_embedding_bag({_PADDED}) -> {_RESULTS}")
def embedding_bag_for_training(*args: Any) -> tuple[Tensor, ...]:
    """Its last two results have an entry for each bag, and never one for a final offset."""
    result, owners, *by_bag = embedding_bag_forward(*args)
    return (result, owners, *(views.narrow(each, 0, 0, result.sizes[0]) for each in by_bag))


@floating
def _renorm(rows: Tensor, limit: float, order: float) -> Tensor:
    norms = norm(rows, order, [1], True)
    shrunk = p.multiply(rows, p.divide(limit, p.add(norms, 1e-7)))
    return p.where(p.greater(norms, limit), shrunk, rows)


@update_operator(
    "aten::embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type) -> Tensor"
)
def embedding_renorm(self: Tensor, indices: Tensor, limit: float, order: float) -> Update:
    require_rank("embedding_renorm", "weight", self, 2)
    if indices.dtype not in (INT32, INT64):
        raise runtime_error(f"embedding_renorm needs int64 or int32 indices, not {indices.dtype}")
    places = for_each_line(wrapped_indices(cast(indices, INT64), self.sizes[0]), 0, self)
    rows = _renorm(gather(self, 0, places), limit, order)
    return Update(lambda: scatter(self, 0, places, rows, False), lambda: put(self, 0, places, rows))


register(
    "aten::_no_grad_embedding_renorm_(Tensor weight, Tensor input, float max_norm, float norm_type) -> Tensor",
    without_grad(updating_self(embedding_renorm)),
)
