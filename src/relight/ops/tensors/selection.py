"""Operators that pick elements by flat position, by mask or by count."""

from __future__ import annotations

import numpy as np

from relight.errors import runtime_error
from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.ops.support import require_all, require_rank
from relight.ops.tensors.indexing import (
    as_index,
    checked_positions,
    coordinates,
    gather_,
    index_,
    index_put,
    index_select,
    rows_to_read,
    true_coordinates,
)
from relight.ops.tensors.shapes import broadcast_tensors, existing_dim
from relight.tensor import views
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import BOOL, FLOAT64, INT64, Scalar
from relight.tensor.layout import broadcast_sizes, replaced
from relight.tensor.padding import each_repeated
from relight.tensor.primitive import Form, primitive
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.compaction import measured, places_of, repeated_positions
from relight.tensor.primitives.movement import concatenate, full, gather, positions
from relight.tensor.primitives.reductions import largest, total
from relight.tensor.promotion import as_tensor, cast
from relight.tensor.sizes import is_empty, is_symbolic, most


@operator("aten::take(Tensor self, Tensor index) -> Tensor")
def take(self: Tensor, index: Tensor) -> Tensor:
    places = checked_positions(as_index("take", index), self.numel)
    table, places = rows_to_read(*coordinates(views.flat(places), self))
    return views.reshape(gather(table, 0, places), index.sizes)


@operator("aten::take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor")
def take_along_dim(self: Tensor, index: Tensor, dim: int | None) -> Tensor:
    index = as_index("take_along_dim", index)
    if dim is None:
        return gather(views.flat(self), 0, views.flat(index))
    require_rank("take_along_dim", "indices", index, self.ndim)
    dim = existing_dim(self, dim)
    size, count = self.sizes[dim], index.sizes[dim]
    lines = broadcast_sizes(replaced(self.sizes, dim, 1), replaced(index.sizes, dim, 1))
    # PyTorch wraps any index around, however far out it lies.
    places = views.broadcast(p.remainder(index, most(size, 1)), replaced(lines, dim, count))
    return gather_(views.broadcast(self, replaced(lines, dim, size)), dim, places, False)


@operator("aten::masked_select(Tensor self, Tensor mask) -> Tensor", traits=Trait.SIZES_FROM_DATA)
def masked_select(self: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype is not BOOL:
        raise runtime_error(f"masked_select needs a bool mask, not {mask.dtype}")
    self, mask = map(views.flat, broadcast_tensors([self, mask]))
    return gather(self, 0, places_of(mask))


@operator(
    "aten::where(Tensor condition) -> Tensor[]",
    "aten::nonzero_numpy(Tensor self) -> Tensor[]",
    traits=Trait.SIZES_FROM_DATA,
)
def nonzero_by_dimension(self: Tensor) -> list[Tensor]:
    return true_coordinates(self)


@primitive(lambda tensor, count, filler: Form(INT64, (count, tensor.ndim)))
def first_nonzero(tensor: Tensor, count: int, filler: int) -> Array:
    result, found = np.full((count, tensor.ndim), filler), np.argwhere(tensor.array)[:count]
    result[: len(found)] = found
    return result


@operator("aten::nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor")
def nonzero_static(self: Tensor, count: int, filler: int) -> Tensor:
    if count < 0:
        raise runtime_error(f"nonzero_static cannot give {count} rows")
    return first_nonzero(self, count, filler)


@operator("aten::one_hot(Tensor self, int num_classes=-1) -> Tensor")
def one_hot(self: Tensor, count: int) -> Tensor:
    if self.dtype is not INT64:
        raise runtime_error(f"one_hot needs int64 classes, not {self.dtype}")
    if count == -1 and self.numel:
        count = most(places_needed(self), 1)
    if count <= 0:
        raise runtime_error(f"one_hot of {self} needs a positive number of classes, not {count}")
    classes = positions(count)
    # Looking the classes up checks their range.
    checked = views.reshape(gather(classes, 0, views.flat(self)), (*self.sizes, 1))
    return cast(p.equal(checked, classes), INT64)


def places_needed(index: Tensor) -> int:
    """The size of the smallest dimension that has room for every index."""
    if is_empty(index.sizes):
        return 0
    places = cast(views.flat(index), INT64)
    if is_symbolic(index.numel):
        places = concatenate([places, full(Form(INT64, (1,)), -1)], 0, None)
    return measured(largest(places, (0,))) + 1


@operator(
    "aten::repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
    traits=Trait.SIZES_FROM_DATA,
)
def repeat_positions(repeats: Tensor, output_size: int | None) -> Tensor:
    require_rank("repeat_interleave", "repeats", repeats, 1)
    counts = as_index("repeat_interleave", repeats)
    # Both engines trust the sum of the counts, so it must not wrap around.
    is_small = p.less(total(cast(counts, FLOAT64), (0,)), 2.0**62)
    require_all(
        p.bitwise_and(p.greater_equal(counts, 0), is_small),
        "repeat_interleave cannot repeat a negative number of times, nor 2**62 times in all",
    )
    length = measured(total(counts, (0,)), is_size=True)
    _require_length(length, output_size)
    return cast(repeated_positions(counts, length), repeats.dtype)


def _require_length(length: int, output_size: int | None) -> None:
    if output_size is not None and output_size != length:
        raise runtime_error(f"repeat_interleave gives {length} elements, not {output_size}")


@operator(
    "aten::repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, SymInt? output_size=None) -> Tensor",
    "aten::repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, SymInt? output_size=None) -> Tensor",
    traits=Trait.SIZES_FROM_DATA,
)
def repeat_interleave(
    self: Tensor, repeats: Tensor | int, dim: int | None, output_size: int | None = None
) -> Tensor:
    self, dim = (views.flat(self), 0) if dim is None else (self, existing_dim(self, dim))
    size = self.sizes[dim]
    if isinstance(repeats, Tensor):
        counts = views.broadcast(repeats, (size,))
        return index_select(self, dim, repeat_positions(counts, output_size))
    if repeats < 0:
        raise runtime_error("repeat_interleave cannot repeat a negative number of times")
    _require_length(size * repeats, output_size)
    result = each_repeated(self, dim, repeats)
    return views.copied(result) if result.storage is self.storage else result


def _clamped(self: Tensor, indices: list[Tensor | None]) -> list[Tensor | None]:
    return [
        index and p.minimum(p.maximum(as_index("indexing", index), -size), size - 1)
        for index, size in zip(indices, self.sizes)
    ]


@operator(
    "aten::_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill) -> Tensor"
)
def masked_index(self: Tensor, mask: Tensor, indices: list[Tensor | None], fill: Scalar) -> Tensor:
    if not self.numel:
        # Nothing can be read, so a stand-in gives the result its shape.
        indexed = [dim for dim, index in enumerate(indices) if index]
        sizes = tuple(max(n, 1) if dim in indexed else n for dim, n in enumerate(self.sizes))
        self = full(Form(self.dtype, sizes), fill)
    return p.where(
        cast(mask, BOOL), index_(self, _clamped(self, indices)), as_tensor(fill, self.dtype)
    )


@operator(
    "aten::_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, Tensor values) -> Tensor"
)
def masked_accumulate(
    self: Tensor, mask: Tensor, indices: list[Tensor | None], values: Tensor
) -> Tensor:
    if not self.numel:
        return views.copied(self)
    kept = p.where(cast(mask, BOOL), values, as_tensor(0, values.dtype))
    return index_put(self, _clamped(self, indices), kept, True)
