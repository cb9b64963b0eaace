"""Steps whose kernel is a routine, which is called once for each item of a batch.

    @routine
    def reverse(target: Pointer[Element], source: Pointer[Element], step: int, length: int): ...

    def reversal_steps(node: Call, source: Operand) -> list[Step]:
        *batch, length = source.sizes
        args = node.whole, source, source.strides[-1], length
        return [routine_step(node, reverse, batch, *args, nanoseconds=length)]

`calls` has the table that leads from a primitive to such a function.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from relight.native.kernels.abi import CACHE_LINE
from relight.native.kernels.batched import BatchedSpec, Passed
from relight.native.regions.planning.steps import Step, describe, loop_nest
from relight.native.regions.trace import Node, Operand
from relight.native.routines.definitions import STATIC, Routine
from relight.tensor.dtypes import UINT8, DType
from relight.tensor.layout import without
from relight.tensor.sizes import least, most

# Takes a `Call` and its arguments. Gives None to leave the work to NumPy.
Planner = Callable[..., list[Step] | None]

# Each unit of work has scratch memory of its own, so there are no more than threads can use.
_MOST_UNITS_WITH_SCRATCH, _LEAST_NANOSECONDS_PER_UNIT = 64, 20_000


class Scratch(NamedTuple):
    """An argument that points to this many bytes, whose contents last for one item."""

    size: int


class Fixed(NamedTuple):
    """An int argument that is compiled into the kernel, so that loops over it unroll."""

    value: int


def along(operand: Operand, dim: int) -> Operand:
    """The operand with `dim` last, so that the other dimensions are a batch of lines."""
    sizes, strides = ((*without(each, dim), each[dim]) for each in (operand.sizes, operand.strides))
    return operand.viewed(sizes, strides)


def for_each(batch: Sequence[int], operand: Operand) -> Operand:
    """An operand that every item of the batch is given whole."""
    return operand.viewed((*batch, *operand.sizes), (*[0] * len(batch), *operand.strides))


def temporary(dtype: DType, *sizes: int) -> Operand:
    """A contiguous buffer that carries values from one step of a node to a later one."""
    return Node(dtype, sizes, None).whole


def routine_step(
    node: Node, routine: object, batch: Sequence[int], *args: Any, nanoseconds: int
) -> Step:
    """`args` are the routine's. `nanoseconds` is a rough time for one item.

    An `Operand` is passed as the address of its item, so its first dimensions must be the batch.
    The first argument is the one that is written. `Element` and `Other` follow from the dtypes.
    """
    assert isinstance(routine, Routine)
    operands = [arg for arg in args if isinstance(arg, Operand)]
    sizes, strides = loop_nest(batch, [each.strides[: len(batch)] for each in operands])
    units, total = prod(sizes), prod(sizes) * nanoseconds
    if any(isinstance(arg, Scratch) for arg in args):
        wanted = least(units, total // _LEAST_NANOSECONDS_PER_UNIT, _MOST_UNITS_WITH_SCRATCH)
        units = most(wanted, 1)
    addressed, spacing = [], []
    passed: list[Any] = []
    integers: list[int] = []
    dtypes: dict[str, DType] = {}
    batch_strides = iter(strides)
    for formal, arg in zip(routine.formals.values(), args, strict=True):
        if isinstance(arg, Operand):
            addressed.append(arg)
            spacing += [stride * arg.dtype.size for stride in next(batch_strides)]
            passed.append(Passed.OPERAND)
            if isinstance(held := typing.get_args(formal)[0], typing.TypeVar):
                dtypes.setdefault(held.__name__, arg.dtype)
        elif isinstance(arg, Scratch):
            spacing.append((arg.size + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE)
            addressed.append(temporary(UINT8, units * spacing[-1]))
            passed.append(Passed.SCRATCH)
        elif isinstance(arg, Fixed):
            passed.append(arg.value)
        elif STATIC in getattr(formal, "__metadata__", ()):
            passed.append(arg)
        elif isinstance(arg, tuple):
            integers += arg
            passed.append(Passed.PAIR)
        else:
            integers.append(arg)
            passed.append(Passed.INTEGER)
    spec = BatchedSpec(routine, tuple(passed), tuple(dtypes.items()), len(sizes))
    words = [units, *sizes, *spacing, *integers]
    description = describe([node.name], node.operands[0] if node.operands else node.whole)
    return Step(spec, addressed[0], addressed[1:], words, description, node.frame, units, total)
