"""Sparse tensors: how they are held, checked, and shown to a caller who has only NumPy."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NoReturn

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.tensor import views
from relight.tensor.composite import Composite
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import INT32, INT64
from relight.tensor.layout import Dims, has_negative
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.reductions import everywhere
from relight.tensor.promotion import cast

# As TorchScript numbers layouts.
COO, CSR, CSC = 1, 2, 4
LAYOUT_NAMES = {COO: "coo", CSR: "csr", CSC: "csc"}
LAYOUTS = {name: layout for layout, name in LAYOUT_NAMES.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class SparseArray:
    """A sparse tensor as NumPy arrays.

    For the `layout` "coo", `indices` is one array with a row for each sparse dimension. For "csr"
    it is where each row starts, and then each entry's column. "csc" is the transpose of that.
    """

    layout: str
    shape: tuple[int, ...]
    indices: tuple[Array, ...]
    values: Array

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype


class Sparse(Composite):
    """Its parts are its indices, as in `SparseArray`, and then its values.

    Code may write to the indices, so whatever uses them checks their range again.
    """

    def __init__(
        self, layout: int, sizes: Dims, parts: Sequence[Tensor], is_coalesced: bool = False
    ) -> None:
        super().__init__(parts[-1].dtype, sizes, parts)
        self.layout = layout
        self.is_coalesced = is_coalesced

    @property
    def values(self) -> Tensor:
        return self.parts[-1]

    @property
    def count(self) -> int:
        """Of its stored entries."""
        return self.parts[-2].sizes[-1]

    @property
    def sparse_rank(self) -> int:
        return self.parts[0].sizes[0] if self.layout == COO else 2

    def refuse(self) -> NoReturn:
        raise unsupported("this operator on a sparse tensor; call `to_dense` on it first")

    def exported(self, to_array: Callable[[Tensor], Array]) -> SparseArray:
        *indices, values = map(to_array, self.parts)
        return SparseArray(LAYOUT_NAMES[self.layout], self.sizes, tuple(indices), values)

    def __repr__(self) -> str:
        return f"sparse {super().__repr__()}"


def checked_sparse(
    layout: int, sizes: Sequence[int], parts: Sequence[Tensor], is_coalesced: bool = False
) -> Sparse:
    """For parts that come from a file, a caller or a program."""
    if len(parts) != (2 if layout == COO else 3):
        raise runtime_error(f"a sparse tensor of this layout cannot have {len(parts)} parts")
    if has_negative(sizes) or prod(size for size in sizes if size) >= 1 << 63:
        raise runtime_error(f"a sparse tensor cannot have shape {list(sizes)}")
    result = Sparse(layout, tuple(sizes), parts)
    if isinstance(result.values, Sparse) or not _has_matching_parts(result):
        raise runtime_error(
            f"a sparse tensor of shape {list(sizes)} cannot have the indices "
            f"{' and '.join(map(repr, parts[:-1]))} with the values {parts[-1]!r}"
        )
    check_indices(result)
    result.is_coalesced = layout == COO and bool(is_coalesced or result.count < 2)
    return result


def _has_matching_parts(self: Sparse) -> bool:
    first, values, sizes = self.parts[0], self.values, self.sizes
    if self.layout == COO:
        if first.ndim != 2 or first.dtype is not INT64 or (rank := first.sizes[0]) > self.ndim:
            return False
        return values.sizes == (self.count, *sizes[rank:])
    plain, batches = self.parts[1], first.ndim - 1
    if not (0 <= batches <= self.ndim - 2 and plain.ndim == first.ndim):
        return False
    return (
        first.dtype is plain.dtype in (INT32, INT64)
        and first.sizes == (*sizes[:batches], sizes[batches + (self.layout == CSC)] + 1)
        and plain.sizes[:-1] == sizes[:batches]
        and values.sizes == (*plain.sizes, *sizes[batches + 2 :])
    )


def check_indices(self: Sparse) -> None:
    if self.layout == COO:
        for dim in range(self.sparse_rank):
            _check_range(views.select(self.parts[0], 0, dim), self.sizes[dim])
        return
    starts, plain, _ = self.parts
    check_starts(starts, self.count)
    _check_range(plain, self.sizes[starts.ndim - (self.layout == CSC)])


def _check_range(index: Tensor, size: int) -> None:
    index = cast(index, INT64)
    if not everywhere(p.bitwise_and(p.greater_equal(index, 0), p.less(index, size))):
        raise runtime_error(f"a sparse tensor has an index outside a dimension of size {size}")


def check_starts(starts: Tensor, count: int) -> None:
    """Of the rows of a CSR tensor, which must rise from 0 to its `count` of entries."""
    starts, last = cast(starts, INT64), starts.ndim - 1
    rows = starts.sizes[last] - 1
    earlier, later = (views.narrow(starts, last, start, rows) for start in (0, 1))
    ends = (
        p.equal(views.select(starts, last, 0), 0),
        p.equal(views.select(starts, last, rows), count),
    )
    if not all(map(everywhere, (*ends, p.less_equal(earlier, later)))):
        raise runtime_error(
            f"the compressed indices of a sparse tensor do not rise from 0 to its {count} entries"
        )
