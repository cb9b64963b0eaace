"""Kernels whose elements each follow from the last: running totals and products, and ramps."""

from __future__ import annotations

from typing import NamedTuple

from relight.native.kernels import scalars
from relight.native.kernels.abi import Kernel, digits, dot, stored_type
from relight.native.llvm.builder import I64, Function
from relight.native.llvm.target import Target
from relight.tensor.dtypes import WIDEST, DType
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Pointwise


class ScanSpec(NamedTuple):
    """Accumulates in the widest dtype, as PyTorch does. A unit of work is `lanes` lines.

    Words: the target's and the source's addresses, the sizes, then the strides of each. The last
    loop is the one that is scanned.
    """

    dtype: DType
    combine: Pointwise
    rank: int
    # If above 1, the loop before the last is consecutive and at least this long. Its last vector
    # may overlap the one before.
    lanes: int = 1

    def generate(self, target: Target) -> Function:
        kernel, lanes, wide = Kernel(), self.lanes, WIDEST[self.dtype.category]
        element = stored_type(self.dtype, lanes)
        starts = [kernel.address() for _ in range(2)]
        *sizes, length = kernel.integers(self.rank)
        strides = [kernel.integers(self.rank) for _ in starts]
        with kernel.loop(kernel.begin, kernel.end) as line:
            place = digits(line, [*sizes[:-1], (sizes[-1] + (lanes - 1)) / lanes][1:])
            place[-1] = (place[-1] * lanes).intrinsic("smin", sizes[-1] - lanes)
            total = kernel.variable(
                kernel.constant(stored_type(wide, lanes), self.combine is p.multiply)
            )
            with kernel.loop(0, length) as index:
                result, source = (
                    start.at(stored_type(self.dtype), dot([*place, index], steps))
                    for start, steps in zip(starts, strides)
                )
                term = scalars.convert(source.load(element), self.dtype, wide)
                total.set(scalars.known_lowering(self.combine, wide)(total.get(), term))
                result.store(scalars.convert(total.get(), wide, self.dtype))
        return kernel.finish()


class RampSpec(NamedTuple):
    """Words: the target's address, and the first int. A unit of work is one int."""

    def generate(self, target: Target) -> Function:
        kernel = Kernel()
        result, (start,) = kernel.address(), kernel.integers(1)
        with kernel.loop(kernel.begin, kernel.end) as index:
            result.at(I64, index).store(start + index)
        return kernel.finish()
