"""Reductions over groups of elements: PyTorch's own, and those of the torch_scatter library."""

from __future__ import annotations

import functools
import math

import numpy as np

from relight.errors import runtime_error
from relight.ops.indexing import as_index
from relight.ops.scattering import combine, divide_by_counts
from relight.ops.searching import insertion_points
from relight.ops.selection import places_needed
from relight.ops.shapes import existing_dim
from relight.ops.support import floating, require_same_dtype, require_shape
from relight.ops.table import operator, register
from relight.tensor import pointwise as p
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, INT64, Scalar
from relight.tensor.layout import Dims, replaced
from relight.tensor.movement import concatenate, full, gather, literal, positions, write
from relight.tensor.primitive import Form
from relight.tensor.promotion import cast
from relight.tensor.reductions import everywhere, running_total


def _spread(index: Tensor, sizes: Dims) -> Tensor:
    """Broadcasts an index whose dimensions are the first ones."""
    return views.broadcast(
        views.reshape(index, index.sizes + (1,) * (len(sizes) - index.ndim)), sizes
    )


def _ranks(dim: int, sizes: Dims) -> Tensor:
    """Each element's position along `dim`."""
    return _spread(views.reshape(positions(sizes[dim]), (*[1] * dim, sizes[dim])), sizes)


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
    if offsets:
        return given
    start = full(Form(INT64, replaced(given.sizes, axis, 1)), 0)
    return running_total(concatenate([start, given], axis, None), axis)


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
    places = insertion_points(edges, _ranks(axis, data.sizes[: axis + 1]), True)
    base = full(
        Form(data.dtype, replaced(data.sizes, axis, count + 2)),
        neutral if initial is None else initial,
    )
    result = views.narrow(
        combine(how, True, base, axis, _spread(places, data.sizes), data), axis, 1, count
    )
    if name == "mean":
        divisor = counts if initial is None else p.maximum(counts, 1)
        result = p.divide(result, _spread(cast(divisor, data.dtype), result.sizes))
    return views.copied(result)


def _groups(
    source: Tensor, index: Tensor, dim: int, out: Tensor | None, count: int | None
) -> tuple[int, Tensor, Form]:
    """The dimension, the place of each element of `source`, and the form of the result."""
    dim = existing_dim(source, dim)
    if index.dtype is not INT64 or source.dtype is BOOL or source.dtype.is_complex:
        raise runtime_error(
            f"torch_scatter needs real numbers and int64 indices, not {source} and {index}"
        )
    if out:
        count = out.sizes[existing_dim(out, dim)]
        require_same_dtype("torch_scatter", src=source, out=out)
        require_shape("torch_scatter", "out", out, replaced(source.sizes, dim, count))
    elif count is None:
        count = places_needed(index)
    if count < 0:
        raise runtime_error(f"torch_scatter cannot make {count} groups")
    aligned = views.reshape(index, (*[1] * dim, index.numel)) if index.ndim == 1 else index
    return (
        dim,
        _spread(aligned, source.sizes),
        Form(source.dtype, replaced(source.sizes, dim, count)),
    )


def _delivered(result: Tensor, out: Tensor | None) -> Tensor:
    if out:
        write(out, result)
    return out or result


def _accumulate(
    how: str, source: Tensor, index: Tensor, dim: int, out: Tensor | None, count: int | None
) -> Tensor:
    dim, places, form = _groups(source, index, dim, out, count)
    # The library gives zeros for an empty source, even where it multiplies.
    base = out or full(form, int(how == "prod" and source.numel > 0))
    result = combine("prod" if how == "prod" else "sum", True, base, dim, places, source)
    return _delivered(divide_by_counts(result, dim, places, 0) if how == "mean" else result, out)


def _extreme(
    is_largest: bool, source: Tensor, index: Tensor, dim: int, out: Tensor | None, count: int | None
) -> tuple[Tensor, Tensor]:
    """The first element to beat all else wins, which NaN never does.

    A group with no winner gets 0, or keeps what `out` has, and an index past the end of `source`.
    """
    dim, places, form = _groups(source, index, dim, out, count)
    size, dtype, values = source.sizes[dim], source.dtype, source.detached()
    bound = np.array(dtype.bound(not is_largest), dtype.numpy)
    if dtype.is_floating:
        # The library starts from the last finite number.
        bound = np.asarray(np.nextafter(bound, np.zeros_like(bound)))
    start = out.detached() if out else views.broadcast(literal(bound, dtype), form.sizes)
    to_beat = gather(start, dim, places)
    beats = (p.greater if is_largest else p.less)(values, to_beat)
    best = combine(
        "amax" if is_largest else "amin", True, start, dim, places, p.where(beats, values, to_beat)
    )
    wins = p.bitwise_and(beats, p.equal(values, gather(best, dim, places)))
    candidates = p.where(wins, _ranks(dim, source.sizes), size)
    winners = combine("amin", True, full(Form(INT64, form.sizes), size), dim, places, candidates)
    padded = concatenate([source, full(Form(dtype, replaced(source.sizes, dim, 1)), 0)], dim, None)
    result = gather(padded, dim, winners)
    return _delivered(p.where(p.less(winners, size), result, out) if out else result, out), winners


_ARGUMENTS = "Tensor src, Tensor index, int dim, Tensor? optional_out, int? dim_size"
for _name, _how in {"sum": "sum", "mul": "prod", "mean": "mean"}.items():
    register(
        f"torch_scatter::scatter_{_name}({_ARGUMENTS}) -> Tensor",
        functools.partial(_accumulate, _how),
    )
for _name in ("max", "min"):
    register(
        f"torch_scatter::scatter_{_name}({_ARGUMENTS}) -> (Tensor, Tensor)",
        functools.partial(_extreme, _name == "max"),
    )
