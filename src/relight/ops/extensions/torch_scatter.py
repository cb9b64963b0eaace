"""The reductions of the torch_scatter library, which graph networks call."""

from __future__ import annotations

import functools

import numpy as np

from relight.errors import runtime_error
from relight.ops.registry.table import register
from relight.ops.support import require_same_dtype, require_shape
from relight.ops.tensors.scattering import (
    Scattering,
    broadcast_leading,
    combine,
    divide_by_counts,
    store_from,
)
from relight.ops.tensors.selection import places_needed
from relight.ops.tensors.shapes import existing_dim
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, INT64
from relight.tensor.layout import replaced
from relight.tensor.padding import extended
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, gather, literal, positions
from relight.tensor.updates import Update, write_part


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
        broadcast_leading(aligned, source.sizes),
        Form(source.dtype, replaced(source.sizes, dim, count)),
    )


def _delivered(result: Tensor, out: Tensor | None, dim: int, places: Tensor) -> Tensor:
    """Gives `result`, or writes it to `out`, from which it differs at `places` alone."""
    if out:
        store = functools.partial(store_from, result, out, dim, places)
        write_part(out, Update(lambda: result, store, [result]))
    return out or result


def _accumulate(
    how: str, source: Tensor, index: Tensor, dim: int, out: Tensor | None, count: int | None
) -> Tensor:
    dim, places, form = _groups(source, index, dim, out, count)
    # The library gives zeros for an empty source, even where it multiplies.
    base = out or full(form, int(how == "prod" and source.numel > 0))
    way, operands = Scattering("prod" if how == "prod" else "sum"), (base, dim, places, source)
    if how == "mean":
        return _delivered(divide_by_counts(way.result(*operands), dim, places, 0), out, dim, places)
    if not out:
        return way.result(*operands)
    write_part(out, Update(lambda: way.result(*operands), lambda: way.store(*operands), [source]))
    return out


def _extreme(
    is_largest: bool, source: Tensor, index: Tensor, dim: int, out: Tensor | None, count: int | None
) -> tuple[Tensor, Tensor]:
    """Each group's largest or smallest element, and its index. Ties go to the first; NaN loses.

    A group with no winner gets 0, or keeps what `out` has, and an index past the end of `source`.
    """
    dim, places, form = _groups(source, index, dim, out, count)
    size, dtype, values = source.sizes[dim], source.dtype, source.detached()
    bound = np.array(dtype.bound(not is_largest), dtype.numpy)
    if dtype.is_floating:
        # torch_scatter starts from the most extreme finite number, and not from infinity.
        bound = np.asarray(np.nextafter(bound, np.zeros_like(bound)))
    start = out.detached() if out else views.broadcast(literal(bound, dtype), form.sizes)
    to_beat = gather(start, dim, places)
    beats = (p.greater if is_largest else p.less)(values, to_beat)
    best = combine(
        "amax" if is_largest else "amin", True, start, dim, places, p.where(beats, values, to_beat)
    )
    wins = p.bitwise_and(beats, p.equal(values, gather(best, dim, places)))
    candidates = p.where(wins, views.along(positions(size), dim, source.ndim), size)
    winners = combine("amin", True, full(Form(INT64, form.sizes), size), dim, places, candidates)
    result = gather(extended(source, dim, 0, 1), dim, winners)
    result = p.where(p.less(winners, size), result, out) if out else result
    return _delivered(result, out, dim, places), winners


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
