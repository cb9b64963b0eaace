"""A step is one call of a kernel, or of NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from relight.errors import Frame
from relight.native.kernels.jit import KernelSpec
from relight.native.sizes import hint
from relight.native.trace import Operand


class Step(NamedTuple):
    """`kernel` is None where NumPy fills the target's node. Operands give addresses only."""

    kernel: KernelSpec | None
    target: Operand
    sources: Sequence[Operand]
    integers: Sequence[int]
    description: str
    frame: Frame | None
    units: int = 1
    # A rough time on one core, which decides how many threads are worth waking.
    nanoseconds: int = 0


def describe(names: Sequence[str], operand: Operand) -> str:
    return f"{', '.join(names)} over {operand.dtype}{[*map(hint, operand.sizes)]}"
