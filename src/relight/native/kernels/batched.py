"""A kernel that calls a routine for each item of a batch, such as a line or a matrix."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from relight.native.kernels.abi import Kernel, digits, dot
from relight.native.llvm.builder import I8, Function, Val
from relight.native.llvm.target import Target
from relight.native.routines.language import element_type, emit_call
from relight.tensor.dtypes import DType


class Passed(enum.Enum):
    """How the routine is given an argument that the planner does not fix."""

    # An address that moves from item to item.
    OPERAND = enum.auto()
    # The address of memory that no other thread uses meanwhile.
    SCRATCH = enum.auto()
    INTEGER = enum.auto()
    # Two ints as a tuple, such as the strides of a matrix.
    PAIR = enum.auto()
    # The lanes of a vector of `Element`: a constant that is known only with the target.
    LANES = enum.auto()


class BatchedSpec(NamedTuple):
    """A unit of work is a run of items. The step fails if the routine declines.

    Words: the addresses; the number of units; the batch's sizes; for each address, its strides in
    bytes along the batch, or for scratch memory, the bytes of one unit; then the integers.
    """

    routine: Any
    # For each parameter: a `Passed`, or a constant.
    arguments: tuple[Any, ...]
    # The dtype that each type variable stands for.
    dtypes: tuple[tuple[str, DType], ...]
    rank: int

    def generate(self, target: Target) -> Function:
        kernel = Kernel()
        starts = {
            place: kernel.address()
            for place, how in enumerate(self.arguments)
            if how in (Passed.OPERAND, Passed.SCRATCH)
        }
        units, *sizes = kernel.integers(1 + self.rank)
        args: list[Any] = [*self.arguments]
        strides: dict[int, list[Val]] = {}
        for place, start in starts.items():
            if args[place] is Passed.OPERAND:
                strides[place] = kernel.integers(self.rank)
            else:
                args[place] = start.at(I8, kernel.begin * kernel.integers(1)[0])
        for place, how in enumerate(self.arguments):
            if how is Passed.INTEGER:
                (args[place],) = kernel.integers(1)
            elif how is Passed.PAIR:
                args[place] = tuple(kernel.integers(2))
        if Passed.LANES in args:
            args[args.index(Passed.LANES)] = target.lanes(dict(self.dtypes)["Element"])
        count = sizes[0]
        for size in sizes[1:]:
            count *= size
        run = (count + units - 1) / units.intrinsic("smax", 1)
        with kernel.loop(kernel.begin * run, count.intrinsic("smin", kernel.end * run)) as item:
            index = digits(item, sizes[1:])
            for place, steps in strides.items():
                args[place] = starts[place].at(I8, dot(index, steps))
            kinds = {name: element_type(dtype) for name, dtype in self.dtypes}
            emit_call(kernel, self.routine, *args, on_decline=kernel.fail_if, **kinds)
        return kernel.finish()
