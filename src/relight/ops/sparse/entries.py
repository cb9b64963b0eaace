"""A sparse tensor of any layout as the coordinates and values of its entries, and back."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from relight.errors import runtime_error, unsupported
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, INT64, DType, Scalar
from relight.tensor.layout import Dims
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.compaction import measured, places_of, repeated_positions
from relight.tensor.primitives.movement import concatenate, full, gather, positions, scatter
from relight.tensor.primitives.reductions import running_total, sorting_order, total
from relight.tensor.primitives.searching import insertion_points
from relight.tensor.promotion import cast
from relight.tensor.sparse import COO, CSC, Sparse, check_indices, check_starts


def as_sparse(operation: str, self: Tensor, *layouts: int) -> Sparse:
    if not isinstance(self, Sparse):
        raise runtime_error(f"{operation} needs a sparse tensor")
    if layouts and self.layout not in layouts:
        raise runtime_error(f"{operation} needs a sparse tensor of another layout")
    return self


def spread(vector: Tensor, sizes: Dims) -> Tensor:
    """The same along all but the first dimension."""
    return views.broadcast(views.along(vector, 0, len(sizes)), sizes)


def rows_at(table: Tensor, index: Tensor) -> Tensor:
    return gather(table, 0, spread(index, (index.numel, *table.sizes[1:])))


def filled_rows(count: int, like: Tensor, value: Scalar = 0) -> Tensor:
    return full(Form(like.dtype, (count, *like.sizes[1:])), like.dtype.wrap(value))


def added_at(table: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    work = table.dtype.computed_as
    summed = scatter(cast(table, work), 0, spread(index, rows.sizes), cast(rows, work), True)
    return cast(summed, table.dtype)


def tally(index: Tensor, size: int) -> Tensor:
    """How often each number below `size` occurs."""
    return added_at(filled_rows(size, index), index, filled_rows(index.numel, index, 1))


def expanded_starts(starts: Tensor, count: int) -> Tensor:
    """The row of each of the `count` entries of a CSR tensor."""
    check_starts(starts, count)
    starts, rows = cast(starts, INT64), starts.numel - 1
    lengths = p.subtract(views.narrow(starts, 0, 1, rows), views.narrow(starts, 0, 0, rows))
    return repeated_positions(lengths, count)


def compressed_rows(rows: Tensor, size: int) -> Tensor:
    """Where each row starts, given the sorted rows of the entries."""
    return concatenate([filled_rows(1, rows), running_total(tally(rows, size), 0)], 0, None)


def equal_pairs(keys: Tensor, ascending: Tensor) -> tuple[Tensor, Tensor]:
    """The positions in each vector of all pairs of equal elements, in the order of `keys`."""
    starts, ends = (insertion_points(ascending, keys, is_end) for is_end in (False, True))
    lengths = p.subtract(ends, starts)
    count = measured(total(lengths, (0,)), is_size=True)
    in_keys = repeated_positions(lengths, count)
    offsets = rows_at(p.subtract(ends, running_total(lengths, 0)), in_keys)
    return in_keys, p.add(positions(count), offsets)


class Entries(NamedTuple):
    sizes: Dims
    # An int64 vector for each sparse dimension. These come first among `sizes`.
    coordinates: Sequence[Tensor]
    values: Tensor
    # Whether they are sorted, and no two are in one place.
    is_coalesced: bool = False

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.values.sizes[0]

    @property
    def sparse_sizes(self) -> Dims:
        return self.sizes[: len(self.coordinates)]

    def places(self) -> Tensor:
        """Where each would be, were the sparse dimensions flattened."""
        result = full(Form(INT64, (self.count,)), 0)
        for coordinate, size in zip(self.coordinates, self.sizes):
            result = p.add(p.multiply(result, size), coordinate)
        return result

    def picked(self, index: Tensor) -> Entries:
        coordinates = [rows_at(each, index) for each in self.coordinates]
        return Entries(self.sizes, coordinates, rows_at(self.values, index))

    def permuted(self, order: Sequence[int]) -> Entries:
        """`order` has just the sparse dimensions."""
        sizes = (*(self.sizes[dim] for dim in order), *self.sizes[len(order) :])
        return Entries(sizes, [self.coordinates[dim] for dim in order], self.values)

    def grouped(self) -> tuple[Tensor, Tensor]:
        """For each place in order, its first entry. And for each entry, the rank of its place."""
        places, count = self.places(), self.count
        if not count:
            return places, places
        order = sorting_order(places, 0, False, count)
        places = rows_at(places, order)
        earlier, later = (views.narrow(places, 0, start, count - 1) for start in (0, 1))
        is_first = concatenate([full(Form(BOOL, (1,)), True), p.not_equal(earlier, later)], 0, None)
        ranks = p.subtract(running_total(cast(is_first, INT64), 0), 1)
        return rows_at(order, places_of(is_first)), scatter(ranks, 0, order, ranks, False)

    def coalesced(self) -> Entries:
        if self.is_coalesced:
            return self
        firsts, ranks = self.grouped()
        values = added_at(filled_rows(firsts.numel, self.values), ranks, self.values)
        coordinates = [rows_at(each, firsts) for each in self.coordinates]
        return Entries(self.sizes, coordinates, values, is_coalesced=True)

    def dense(self) -> Tensor:
        zeros = filled_rows(prod(self.sparse_sizes), self.values)
        return views.reshape(added_at(zeros, self.places(), self.values), self.sizes)

    def within(self, dense: Tensor) -> Tensor:
        """The elements of `dense`, which broadcasts to their sizes, that are in their places."""
        dense = views.broadcast(dense, self.sizes)
        # Only dimensions that `dense` really has are flattened, so that nothing grows to full size.
        kept = [dim for dim in range(len(self.coordinates)) if dense.strides[dim] != 0]
        dims = [*kept, *range(len(self.coordinates), dense.ndim)]
        own = self.permuted(kept)
        table = views.reshape(
            views.pick(dense, dims), (prod(own.sparse_sizes), *self.values.sizes[1:])
        )
        return rows_at(table, own.places())

    def tensor(self, layout: int = COO, index_dtype: DType = INT64) -> Sparse:
        """It has indices of its own."""
        if layout == COO:
            lines = [views.unsqueeze(each, 0) for each in self.coordinates]
            indices = concatenate(lines or [full(Form(INT64, (0, self.count)), 0)], 0, None)
            return Sparse(COO, self.sizes, [indices, self.values], self.is_coalesced)
        if len(self.coordinates) != 2:
            raise unsupported("a compressed sparse tensor that is not a matrix")
        by_rows = self.permuted((1, 0)) if layout == CSC else self
        sizes, (rows, columns), values, _ = by_rows.coalesced()
        parts = compressed_rows(rows, sizes[0]), views.copied(columns)
        starts, plain = (cast(each, index_dtype) for each in parts)
        return Sparse(
            layout, self.sizes, [starts, plain, values.view(values.sizes, values.strides)]
        )


def entries_of(self: Sparse) -> Entries:
    """They share its memory where they can."""
    if self.layout == COO:
        check_indices(self)
        coordinates = [views.select(self.parts[0], 0, dim) for dim in range(self.sparse_rank)]
        return Entries(self.sizes, coordinates, self.values, self.is_coalesced)
    starts, plain, values = self.parts
    if starts.ndim > 1:
        raise unsupported("computing with a batch of compressed sparse tensors")
    check_indices(self)
    coordinates = [expanded_starts(starts, self.count), cast(plain, INT64)]
    return Entries(self.sizes, coordinates[:: -1 if self.layout == CSC else 1], values)


def entries_of_dense(self: Tensor, sparse_rank: int) -> Entries:
    """Those that are not all zeros."""
    if not (0 < sparse_rank <= self.ndim or sparse_rank == self.ndim):
        raise runtime_error(f"shape {list(self.sizes)} cannot have {sparse_rank} sparse dimensions")
    leading, rest = self.sizes[:sparse_rank], self.sizes[sparse_rank:]
    table = views.reshape(self, (prod(leading), *rest))
    nonzero = cast(table, BOOL)
    if rest:
        nonzero = views.flat(p.greater(total(cast(nonzero, INT64), tuple(range(1, table.ndim))), 0))
    places = places_of(nonzero)
    coordinates = [
        p.remainder(p.floor_divide(places, prod(leading[dim + 1 :]) or 1), size or 1)
        for dim, size in enumerate(leading)
    ]
    return Entries(self.sizes, coordinates, rows_at(table, places), is_coalesced=True)


def with_values(self: Sparse, values: Tensor) -> Sparse:
    """It has indices of its own."""
    parts = [*map(views.copied, self.parts[:-1]), values]
    return Sparse(self.layout, self.sizes, parts, self.is_coalesced)
