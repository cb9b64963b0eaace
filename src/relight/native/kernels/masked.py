"""The kernel that stores where a mask holds, and touches no other element."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from relight.native.kernels.abi import (
    Kernel,
    Strip,
    each_vector,
    load_vector,
    store_vector,
    stored_type,
)
from relight.native.llvm.builder import I8, Function, Ty, Val
from relight.native.llvm.target import Target
from relight.tensor.dtypes import DType


class MaskedSpec(NamedTuple):
    """Words: the addresses of the target, the values and the mask; the sizes; then the strides of
    those three operands. The first loop is the unit of work.
    """

    dtype: DType
    rank: int
    # The operands' strides in the last loop, each 0 or 1, if that loop goes by vectors.
    last_strides: tuple[int, ...] | None

    def generate(self, target: Target) -> Function:
        kernel, element = Kernel(), stored_type(self.dtype)
        starts = [kernel.address() for _ in range(3)]
        sizes = kernel.integers(self.rank)
        strides = [kernel.integers(self.rank) for _ in starts]

        def bounds(dim: int) -> tuple[Val, Val]:
            return (kernel.word(0), sizes[dim]) if dim else (kernel.begin, kernel.end)

        def nest(dim: int, cursors: Sequence[Val]) -> None:
            if self.last_strides and dim == self.rank - 1:
                widths = [target.lanes(self.dtype)]
                is_whole_line = not self.last_strides[2]
                with (
                    kernel.when(cursors[2].load(I8).differs(0)) if is_whole_line else nullcontext()
                ):
                    each_vector(*bounds(dim), widths, lambda strip: self._store(cursors, strip))
            elif dim < self.rank:
                with kernel.loop(*bounds(dim)) as index:
                    places = zip(cursors, (element, element, I8), strides)
                    nest(dim + 1, [at.at(type_, index * steps[dim]) for at, type_, steps in places])
            else:
                with kernel.when(cursors[2].load(I8).differs(0)):
                    cursors[0].store(cursors[1].load(element))

        nest(0, starts)
        return kernel.finish()

    def _store(self, cursors: Sequence[Val], strip: Strip) -> None:
        assert self.last_strides
        element, steps = stored_type(self.dtype), self.last_strides

        def load(number: int, type_: Ty) -> Val:
            if not steps[number]:
                return cursors[number].load(type_).splat(strip.lanes)
            vector = Ty(type_.scalar, strip.lanes)
            return load_vector(cursors[number].at(type_, strip.start), vector, strip.mask)

        chosen = load(2, I8).differs(0)
        chosen = chosen & strip.mask if strip.mask else chosen
        # A masked store of no lanes can be slow on a page that was never touched.
        with chosen.function.when(chosen.any()):
            store_vector(cursors[0].at(element, strip.start), load(1, element), chosen)
