"""A step is one call of a kernel, or of NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from relight.errors import Frame
from relight.native.llvm.jit import KernelSpec
from relight.native.regions.trace import Operand, Store
from relight.native.shapes.reasoning import is_plain_unless_empty, moving_sizes, reaches
from relight.tensor.layout import coalesce
from relight.tensor.sizes import actual, hint, is_symbolic

if TYPE_CHECKING:
    from relight.native.regions.planning.memory import Memory

# A size and a stride.
Dim = tuple[int, int]

_LEAST_NANOSECONDS, _CALLBACK_NANOSECONDS, _MOST_NANOSECONDS = 10, 10_000, 1 << 40
# Sizes that change may well grow.
_EXPECTED_GROWTH = 16


class Step(NamedTuple):
    """Loops, callbacks and measurements have no `kernel`. Operands give addresses only."""

    kernel: KernelSpec | None
    target: Operand
    sources: Sequence[Operand]
    integers: Sequence[int]
    description: str
    frame: Frame | None
    units: int = 1
    # A rough time on one core, which decides how many threads are worth waking.
    nanoseconds: int = 0
    # For a step that may join a chain: each operand's `pitch`, and how many units it likes at once.
    pitches: Sequence[int | None] = ()
    grain: int = 1
    # How many units each pitch is for.
    bundle: int = 1
    nested: Nested | None = None
    # The write to an input that this step makes.
    store: Store | None = None
    # The symbol whose value this step reads from its target. It starts a stage.
    measured: int | None = None

    @property
    def is_callback(self) -> bool:
        """Whether NumPy fills the target's node."""
        return self.kernel is None and not self.nested and self.measured is None


class Nested(NamedTuple):
    """The steps that a loop's step runs in each trip, and the places of their buffers."""

    steps: Sequence[Step]
    memory: Memory


def duration(step: Step) -> int:
    """A rough time in nanoseconds, also for a step that threads cannot share."""
    if is_symbolic(step.nanoseconds):
        return step.nanoseconds + _LEAST_NANOSECONDS
    if step.nanoseconds:
        return min(step.nanoseconds, _MOST_NANOSECONDS) + _LEAST_NANOSECONDS
    return prod(step.target.sizes) + (
        _CALLBACK_NANOSECONDS if step.is_callback else _LEAST_NANOSECONDS
    )


def every_step(steps: Sequence[Step]) -> Iterator[Step]:
    """Each loop's step is followed by its nested ones."""
    for step in steps:
        yield step
        if step.nested:
            yield from every_step(step.nested.steps)


def expected(size: int) -> int:
    """A hint for choices that cost little at a small size, and gain much at a large one."""
    return hint(size) * (_EXPECTED_GROWTH if is_symbolic(size) else 1)


def describe(names: Sequence[str], operand: Operand) -> str:
    return f"{', '.join(names)} over {operand.dtype}{[*map(actual, operand.sizes)]}"


def loop_nest(
    sizes: Sequence[int], operand_strides: Sequence[Sequence[int]]
) -> tuple[list[int], list[list[int]]]:
    """Like `coalesce`, but a single element still gets a loop, since a kernel needs one."""
    merged, strides = coalesce(sizes, operand_strides)
    return (merged, strides) if merged else ([1], [[0] for _ in strides])


def pitch(offset: int, units: Sequence[Dim], within: Sequence[Dim]) -> int | None:
    """The `p` for which unit `u` touches only elements `u * p` to `(u + 1) * p` of a buffer.

    `units` are the loops that number the units, and `within` those that one unit runs.
    """
    _, (steps,) = coalesce([size for size, _ in units], [[stride for _, stride in units]])
    if len(steps) != 1 or hint(steps[0]) <= 0:
        return None
    sizes, strides = [size for size, _ in within], [stride for _, stride in within]
    back, forward = reaches(sizes, strides)
    margins = offset - back, steps[0] - 1 - offset - forward
    return steps[0] if is_plain_unless_empty(margins, moving_sizes(sizes, strides)) else None
