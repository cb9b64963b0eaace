"""Writes to some elements of a tensor, which leave the others untouched.

Another thread may be writing to those others, and there may be millions of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, cast

import numpy as np

from relight.tensor import views
from relight.tensor.conjugates import CONJUGATES
from relight.tensor.core import Array, Tensor
from relight.tensor.parts import as_pairs, for_both_parts
from relight.tensor.primitive import current_tracer
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import renewing_conjugates, require_writable, scatter_into
from relight.tensor.primitives.pointwise import Pointwise

# How an old element and a new one may be combined.
COMBINERS: dict[Pointwise | None, np.ufunc | None] = {
    None: None,
    p.add: np.add,
    p.multiply: np.multiply,
    p.maximum: np.maximum,
    p.minimum: np.minimum,
}
_LONG_LINE = 64


class Update(NamedTuple):
    """One change to a tensor, stated in two ways. `sources` are the tensors that it brings in.

    `result` computes the whole tensor anew. It is the operator's plain form, and what gradients
    and a plan's own buffers use. `store` makes the change in place, by `put` and `write_where`.
    """

    result: Callable[[], Tensor]
    store: Callable[[], None]
    sources: Sequence[Tensor] = ()


class Storer(Protocol):
    """A tracer that calls `Update.store`. Operands have been broadcast."""

    def put(
        self, target: Tensor, dim: int, index: Tensor, values: Tensor, combine: Pointwise | None
    ) -> None: ...

    def write_where(self, target: Tensor, mask: Tensor, values: Tensor) -> None: ...


def write_part(target: Tensor, update: Update) -> None:
    require_writable(target)
    if CONJUGATES and id(target.storage) in CONJUGATES:
        return renewing_conjugates(target, lambda: write_part(target, update))
    if (tracer := current_tracer()) is None:
        update.store()
    else:
        tracer.write_part(target, update)


def _apart_from(target: Array, source: Tensor) -> Array:
    """The values as they are before any of `target` is written."""
    array = source.array
    return array.copy() if np.may_share_memory(array, target) else array


def put(
    target: Tensor, dim: int, index: Tensor, values: Tensor, combine: Pointwise | None = None
) -> None:
    """`scatter`, in place. It checks every index before it stores anything."""
    if tracer := current_tracer():
        values = views.broadcast(values, index.sizes)
        if target.dtype.is_complex and combine in (None, p.add):
            target, index, values = as_pairs(target), for_both_parts(index), as_pairs(values)
        cast(Storer, tracer).put(target, dim, index, values, combine)
        return
    target.storage.prepare_write()
    table = target.array
    indices, given = _apart_from(table, index), _apart_from(table, values)
    scatter_into(table, dim, indices, given, COMBINERS[combine])


def write_where(target: Tensor, mask: Tensor, values: Tensor) -> None:
    spread = views.broadcast(mask, target.sizes), views.broadcast(values, target.sizes)
    if tracer := current_tracer():
        if target.dtype.is_complex:
            target, spread = as_pairs(target), (for_both_parts(spread[0]), as_pairs(spread[1]))
        cast(Storer, tracer).write_where(target, *spread)
        return
    target.storage.prepare_write()
    array = target.array
    store_where(array, _apart_from(array, mask), _apart_from(array, values))


def store_where(target: Array, mask: Array, values: Array) -> None:
    if values.ndim or mask.size * _LONG_LINE > target.size or mask.size < 2:
        np.copyto(target, values, where=mask)
        return
    # Each element of the mask stands for many of the target, so only the chosen ones are visited.
    chosen = [found if n > 1 else slice(None) for n, found in zip(mask.shape, mask.nonzero())]
    target[(..., *chosen)] = values


def masked(target: Tensor, mask: Tensor, values: Tensor) -> Update:
    """`values` where `mask` holds. Both are broadcast."""
    return Update(
        lambda: p.where(mask, values, target), lambda: write_where(target, mask, values), [values]
    )
