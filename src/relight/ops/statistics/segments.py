"""Reductions over consecutive segments of a dimension."""

from __future__ import annotations

import math

from relight.errors import runtime_error
from relight.ops.registry.table import operator
from relight.ops.support import floating
from relight.ops.tensors.indexing import as_index
from relight.ops.tensors.scattering import broadcast_leading, combine
from relight.ops.tensors.shapes import existing_dim
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import Scalar
from relight.tensor.layout import replaced
from relight.tensor.padding import extended
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, positions
from relight.tensor.primitives.reductions import everywhere, running_total
from relight.tensor.primitives.searching import insertion_points
from relight.tensor.promotion import cast

_SEGMENT_REDUCTIONS = {
    "sum": ("sum", 0.0),
    "mean": ("sum", 0.0),
    "prod": ("prod", 1.0),
    "max": ("amax", -math.inf),
    "amax": ("amax", -math.inf),
    "min": ("amin", math.inf),
    "amin": ("amin", math.inf),
}


def _edges(data: Tensor, axis: int, lengths: Tensor | None, offsets: Tensor | None) -> Tensor:
    """Where each segment starts, and where the last one ends."""
    given = offsets or lengths
    if not given or given.ndim != axis + 1 or given.sizes[:axis] != data.sizes[:axis]:
        raise runtime_error(f"segments along dimension {axis} of {data} cannot be given by {given}")
    given = as_index("segment_reduce", given)
    if not offsets:
        return running_total(extended(given, axis, 1, 0), axis)
    if not given.sizes[axis]:
        raise runtime_error("segment_reduce needs at least one offset")
    return given


@operator(
    "aten::segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None) -> Tensor"
)
@floating
def segment_reduce(
    data: Tensor,
    name: str,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    unsafe: bool,
    initial: Scalar | None,
) -> Tensor:
    if indices or name not in _SEGMENT_REDUCTIONS:
        raise runtime_error(
            f"segment_reduce takes no `indices`, and one of {', '.join(_SEGMENT_REDUCTIONS)}"
        )
    axis, (how, neutral) = existing_dim(data, axis), _SEGMENT_REDUCTIONS[name]
    edges, size = _edges(data, axis, lengths, offsets), data.sizes[axis]
    count = edges.sizes[axis] - 1
    counts = p.subtract(views.narrow(edges, axis, 1, count), views.narrow(edges, axis, 0, count))
    ends_well = p.less_equal if offsets or unsafe else p.equal
    if not (
        everywhere(p.greater_equal(counts, 0))
        and everywhere(ends_well(views.select(edges, axis, count), size))
    ):
        raise runtime_error(f"the segments must follow each other through {size} elements")
    # What lies before the first segment or after the last goes to a spare place at either end.
    ranks = views.broadcast(positions(size), data.sizes[: axis + 1])
    places = insertion_points(edges, ranks, True)
    base = full(
        Form(data.dtype, replaced(data.sizes, axis, count + 2)),
        neutral if initial is None else initial,
    )
    result = views.narrow(
        combine(how, True, base, axis, broadcast_leading(places, data.sizes), data), axis, 1, count
    )
    if name == "mean":
        divisor = counts if initial is None else p.maximum(counts, 1)
        result = p.divide(result, broadcast_leading(cast(divisor, data.dtype), result.sizes))
    return views.copied(result)
