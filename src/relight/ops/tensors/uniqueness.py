"""The distinct elements or slices of a tensor."""

from __future__ import annotations

import math

import numpy as np

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.support import require_real
from relight.ops.tensors.indexing import index_select
from relight.ops.tensors.rearranging import movedim
from relight.ops.tensors.shapes import existing_dim
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64
from relight.tensor.layout import without
from relight.tensor.primitive import Form, forbid_tracing
from relight.tensor.primitives.movement import full, literal
from relight.tensor.promotion import cast

# The distinct values, which of them each original is, and how often each occurs.
Distinct = tuple[Tensor, Tensor, Tensor]


def _distinct_slices(self: Tensor, dim: int, sorts: bool) -> Distinct:
    """Merges neighbours that are equal, which NaN never is."""
    forbid_tracing("the size of a result depends on how many values are distinct")
    require_real("unique", self)
    dim = existing_dim(self, dim)
    count, width = self.sizes[dim], math.prod(without(self.sizes, dim))
    if not width:
        raise runtime_error(f"unique cannot compare the empty slices of {self}")
    rows = np.moveaxis(cast(self, self.dtype.computed_as).array, dim, 0).reshape(count, width)
    order = np.lexsort(rows.T[::-1]) if sorts else np.arange(count)
    rows, is_first = rows[order], np.ones(count, bool)
    is_first[1:] = (rows[1:] != rows[:-1]).any(1)
    inverse = np.empty(count, np.int64)
    inverse[order] = np.cumsum(is_first) - 1
    chosen = index_select(movedim(self, [dim], [0]), 0, literal(order[is_first], INT64))
    values = movedim(chosen, [0], [dim])
    return values, literal(inverse, INT64), literal(np.bincount(inverse), INT64)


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
)
register(
    f"aten::_unique2(Tensor self, bool sorted=True, {_WANTED}) -> {_RESULTS}",
    lambda self, is_sorted, *wanted: _distinct_elements(self, True, *wanted),
)
register(
    f"aten::unique_dim(Tensor self, int dim, bool sorted=True, {_WANTED}) -> {_RESULTS}",
    lambda self, dim, *flags: _distinct_slices(self, dim, True),
)
register(
    f"aten::unique_dim_consecutive(Tensor self, int dim, {_WANTED}) -> {_RESULTS}",
    lambda self, dim, *flags: _distinct_slices(self, dim, False),
)


@operator(f"aten::unique_consecutive(Tensor self, {_WANTED}, int? dim=None) -> {_RESULTS}")
def unique_consecutive(
    self: Tensor, has_inverse: bool, has_counts: bool, dim: int | None
) -> Distinct:
    if dim is None or (dim == 0 and self.ndim == 1):
        return _distinct_elements(self, False, has_inverse, has_counts)
    return _distinct_slices(self, dim, False)
