"""The distinct elements or slices of a tensor."""

from __future__ import annotations

import math

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import require_real
from relight.ops.tensors.indexing import index_select
from relight.ops.tensors.rearranging import movedim
from relight.ops.tensors.shapes import existing_dim
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64
from relight.tensor.layout import without
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.compaction import places_of, row_order
from relight.tensor.primitives.movement import concatenate, full, gather, positions, scatter
from relight.tensor.primitives.reductions import largest, running_total, sorting_order
from relight.tensor.promotion import cast
from relight.tensor.sizes import is_symbolic

# The distinct values, which of them each original is, and how often each occurs.
Distinct = tuple[Tensor, Tensor, Tensor]
# Rows of up to this many columns are sorted once by each, which a plan has a kernel for.
_MOST_SORTS = 8


def _sorted_order(rows: Tensor) -> Tensor:
    count, width = rows.sizes
    if is_symbolic(width) or width > _MOST_SORTS:
        return row_order(rows)
    *earlier, last = (views.select(rows, 1, column) for column in range(width))
    order = sorting_order(last, 0, False, count)
    for column in reversed(earlier):
        order = gather(order, 0, sorting_order(gather(column, 0, order), 0, False, count))
    return order


def _distinct_slices(self: Tensor, dim: int, sorts: bool) -> Distinct:
    """Merges neighbours that are equal, which NaN never is."""
    require_real("unique", self)
    dim = existing_dim(self, dim)
    count, width = self.sizes[dim], math.prod(without(self.sizes, dim))
    if not width:
        raise runtime_error(f"unique cannot compare the empty slices of {self}")
    slices, places = movedim(self, [dim], [0]), positions(count)
    rows = views.reshape(cast(slices.detached(), self.dtype.computed_as), (count, width))
    order = _sorted_order(rows) if sorts else places
    rows = index_select(rows, 0, order) if sorts else rows
    previous = index_select(rows, 0, p.maximum(p.subtract(places, 1), 0))
    differs = views.flat(largest(p.not_equal(rows, previous), (1,)))
    is_first = p.bitwise_or(differs, p.equal(places, 0))
    starts, ranks = places_of(is_first), p.subtract(running_total(cast(is_first, INT64), 0), 1)
    values = movedim(index_select(slices, 0, gather(order, 0, starts)), [0], [dim])
    inverse = scatter(full(Form(INT64, (count,)), 0), 0, order, ranks, False) if sorts else ranks
    edges = concatenate([starts, full(Form(INT64, (1,)), count)], 0, None)
    return values, inverse, p.subtract(views.narrow(edges, 0, 1, starts.numel), starts)


def _distinct_elements(self: Tensor, sorts: bool, has_inverse: bool, has_counts: bool) -> Distinct:
    values, inverse, counts = _distinct_slices(views.flat(self), 0, sorts)
    nothing = full(Form(INT64, (0,)), 0)
    return (
        values,
        views.reshape(inverse, self.sizes) if has_inverse else nothing,
        counts if has_counts else nothing,
    )


_WANTED = "bool return_inverse=False, bool return_counts=False"
_RESULTS = "(Tensor, Tensor, Tensor)"

# On the CPU, PyTorch sorts whatever `sorted` says, and along a dimension gives all three results.
register(
    "aten::_unique(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)",
    lambda self, is_sorted, has_inverse: _distinct_elements(self, True, has_inverse, False)[:2],
    traits=Trait.SIZES_FROM_DATA,
)
register(
    f"aten::_unique2(Tensor self, bool sorted=True, {_WANTED}) -> {_RESULTS}",
    lambda self, is_sorted, *wanted: _distinct_elements(self, True, *wanted),
    traits=Trait.SIZES_FROM_DATA,
)
register(
    f"aten::unique_dim(Tensor self, int dim, bool sorted=True, {_WANTED}) -> {_RESULTS}",
    lambda self, dim, *flags: _distinct_slices(self, dim, True),
    traits=Trait.SIZES_FROM_DATA,
)
register(
    f"aten::unique_dim_consecutive(Tensor self, int dim, {_WANTED}) -> {_RESULTS}",
    lambda self, dim, *flags: _distinct_slices(self, dim, False),
    traits=Trait.SIZES_FROM_DATA,
)


@operator(
    f"aten::unique_consecutive(Tensor self, {_WANTED}, int? dim=None) -> {_RESULTS}",
    traits=Trait.SIZES_FROM_DATA,
)
def unique_consecutive(
    self: Tensor, has_inverse: bool, has_counts: bool, dim: int | None
) -> Distinct:
    if dim is None or (dim == 0 and self.ndim == 1):
        return _distinct_elements(self, False, has_inverse, has_counts)
    return _distinct_slices(self, dim, False)
