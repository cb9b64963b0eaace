"""Kernels that can fail: a check of a recorded assumption, gather and scatter."""

from __future__ import annotations

from typing import NamedTuple

from relight.native.kernels.abi import Kernel, stored_type
from relight.native.kernels.llvm import I8, I64, Function, Val
from relight.native.kernels.target import Target
from relight.tensor.dtypes import BOOL, DType


class CheckSpec(NamedTuple):
    """Words: the address of a bool that has to be true."""

    def generate(self, target: Target) -> Function:
        kernel = Kernel()
        kernel.fail_if(kernel.address().load(I8).equals(0))
        return kernel.finish()


class IndexedSpec(NamedTuple):
    """Moves elements between a plain operand and a table that is indexed along one dimension.

    Words: the addresses of the plain operand, the table and the indices; the table's size and
    stride along that dimension; the sizes; then the strides of those three operands.
    """

    dtype: DType
    rank: int
    writes_table: bool
    accumulates: bool

    def generate(self, target: Target) -> Function:
        kernel, element = Kernel(), stored_type(self.dtype)
        starts = [kernel.address() for _ in range(3)]
        limit, step = kernel.integers(2)
        sizes = kernel.integers(self.rank)
        strides = [kernel.integers(self.rank) for _ in starts]

        def move(plain: Val, table: Val, indices: Val) -> None:
            index = indices.load(I64)
            # Unsigned, so that a negative index is out of range as well.
            kernel.fail_if(index.compare("uge", limit))
            entry = table.at(element, index * step)
            if not self.writes_table:
                plain.store(entry.load(element))
            elif not self.accumulates:
                entry.store(plain.load(element))
            else:
                old, new = entry.load(element), plain.load(element)
                entry.store(old | new if self.dtype is BOOL else old + new)

        def nest(dim: int, cursors: list[Val]) -> None:
            if dim == self.rank:
                move(*cursors)
                return
            with kernel.loop(0, sizes[dim]) as index:
                operands = zip(cursors, (element, element, I64), strides)
                nest(dim + 1, [at.at(type_, index * steps[dim]) for at, type_, steps in operands])

        nest(0, starts)
        return kernel.finish()
