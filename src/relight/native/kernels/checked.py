"""Kernels that can fail: a check of a recorded assumption, gather and scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from relight.native.kernels import scalars
from relight.native.kernels.abi import (
    Kernel,
    Strip,
    each_vector,
    from_stored,
    load_vector,
    store_vector,
    stored_type,
    to_stored,
)
from relight.native.llvm.builder import I8, I64, Function, Val
from relight.native.llvm.target import Target
from relight.tensor.dtypes import DType
from relight.tensor.primitives.pointwise import Pointwise


class CheckSpec(NamedTuple):
    """Words: the address of a bool that has to be true."""

    def generate(self, target: Target) -> Function:
        kernel = Kernel()
        kernel.fail_if(kernel.address().load(I8).equals(0))
        return kernel.finish()


class IndexedSpec(NamedTuple):
    """Moves elements between a plain operand and a table that is indexed along one dimension.

    Words: the addresses of the one that is written, the other and the indices; the table's size and
    stride along that dimension; the sizes; then the strides of the plain operand, the table and the
    indices. The first loop is the unit of work.
    """

    dtype: DType
    rank: int
    # Whether one index serves the whole of the last loop, along which elements are consecutive.
    is_by_line: bool
    writes_table: bool
    # What a write does with the old element and the new one, unless it just replaces it.
    combine: Pointwise | None
    # If not 0, the constant size of a last loop that one index serves. A line is then one vector.
    unrolled: int = 0
    # If not 0, the table is a product's packed weights, and each index is a column of panels this
    # wide. The stride along that dimension is then from one panel to the next.
    panel_width: int = 0

    def generate(self, target: Target) -> Function:
        kernel, element = Kernel(), stored_type(self.dtype)
        written, read, indices = (kernel.address() for _ in range(3))
        starts = [read, written, indices] if self.writes_table else [written, read, indices]
        limit, step = kernel.integers(2)
        sizes = kernel.integers(self.rank)
        strides = [kernel.integers(self.rank) for _ in starts]

        def bounds(dim: int) -> tuple[Val, Val]:
            return (limit.like(0), sizes[dim]) if dim else (kernel.begin, kernel.end)

        def nest(dim: int, cursors: Sequence[Val]) -> None:
            if dim < self.rank - (self.is_by_line or self.unrolled > 0):
                with kernel.loop(*bounds(dim)) as index:
                    places = zip(cursors, (element, element, I64), strides)
                    nest(dim + 1, [at.at(type_, index * steps[dim]) for at, type_, steps in places])
                return
            plain, table, index = cursors[0], cursors[1], cursors[2].load(I64)
            # Unsigned, so that a negative index is out of range as well.
            kernel.fail_if(index.compare("uge", limit))
            if width := self.panel_width:
                first = (index - index % width).intrinsic("smin", limit - width)
                entry = table.at(element, index / width * step + (index - first))
            else:
                entry = table.at(element, index * step)
            if self.is_by_line and self.unrolled:
                self._move(plain, entry, Strip(limit.like(0), self.unrolled))
                return
            if self.is_by_line:
                widths = [target.lanes(self.dtype)]
                each_vector(*bounds(dim), widths, lambda strip: self._move(plain, entry, strip))
                return
            for number in range(self.unrolled or 1):
                near, far = strides[0][-1] * number, strides[1][-1] * number
                self._move(plain.at(element, near), entry.at(element, far), Strip(limit.like(0), 1))

        nest(0, starts)
        return kernel.finish()

    def _move(self, plain: Val, entry: Val, strip: Strip) -> None:
        vector = stored_type(self.dtype, strip.lanes)
        plain, entry = (each.at(stored_type(self.dtype), strip.start) for each in (plain, entry))
        source, target = (plain, entry) if self.writes_table else (entry, plain)
        value = load_vector(source, vector, strip.mask)
        if self.combine:
            old = from_stored(load_vector(target, vector, strip.mask), self.dtype)
            combine = scalars.known_lowering(self.combine, self.dtype)
            value = to_stored(combine(old, from_stored(value, self.dtype)), self.dtype)
        store_vector(target, value, strip.mask)
