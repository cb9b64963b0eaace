"""Assembles the table that the driver runs, and owns all that the table points to."""

from __future__ import annotations

from collections.abc import Sequence

from relight.native.kernels import driver
from relight.native.kernels.driver import Header, InputWord, StepWord
from relight.native.kernels.repeat import Preamble
from relight.native.llvm import jit
from relight.native.llvm.target import Target
from relight.native.regions.planning.callbacks import CallbackSpec, callback
from relight.native.regions.planning.memory import Memory
from relight.native.regions.planning.schedule import Schedule
from relight.native.regions.planning.steps import Nested, Step, duration, every_step
from relight.native.regions.trace import Constant, Input, Trace
from relight.tensor.sizes import least, most

# Waking a thread takes a few microseconds, so a share of work has to be well above that.
_NANOSECONDS_PER_CHUNK = 20_000


class Program:
    """`words` may have symbolic sizes among them, and have no arena yet."""

    def __init__(
        self, trace: Trace, schedule: Schedule, inputs: Sequence[Input], target: Target
    ) -> None:
        steps, memory = schedule.steps, Memory(schedule, [*inputs, *trace.outputs])
        self.owned: list[object] = []
        # The records of fixed size, and after them the lists of words that they refer to.
        self._records = [len(inputs), len(steps), 0, memory.arena_bytes, 0]
        self._lists: list[int] = []
        undoing = schedule.undoing
        step_words = (len(steps) + len(undoing)) * StepWord.SIZE
        self._lists_start = Header.SIZE + len(inputs) * InputWord.SIZE + step_words
        written = trace.written()
        for node in inputs:
            self._add_input(node, node in written)
        stores = 0
        for step in (*steps, *undoing.values()):
            self._records += self._step_record(step, memory, target, stores)
            stores += step.store in undoing
        self.words = self._records + self._lists
        self.most_chunks = most(1, *map(_most_chunks, every_step(steps)))

    def _add_list(self, words: Sequence[int]) -> int:
        self._lists += words
        return self._lists_start + len(self._lists) - len(words)

    def _add_input(self, node: Input, is_written: bool) -> None:
        (_, sizes, strides), item = node.form, node.dtype.size
        flags = driver.ALIGNED_FLAG | (driver.WRITEABLE_FLAG if is_written else 0)
        dims = self._add_list(
            [n for size, step in zip(sizes, strides) for n in (size, step * item)]
        )
        self._records += [id(node.dtype.numpy), len(sizes), flags, node.count * item, dims]

    def _step_record(
        self, step: Step, memory: Memory, target: Target, stores: int = 0
    ) -> list[int]:
        operands = (step.target, *step.sources)
        self.owned += [operand.node for operand in operands if isinstance(operand.node, Constant)]
        kernel = jit.kernel_address(kernel_of(step), target)
        addresses = [word for operand in operands for word in memory.address(operand)]
        preamble: Sequence[int] = ()
        if step.nested:
            preamble = self._add_nested(step.nested, len(step.sources) // 2, target)
        elif step.kernel is None:
            self.owned.append(callback(step))
            preamble = [id(self.owned[-1])]
        words = self._add_list([*preamble, *addresses, *step.integers])
        return [kernel, words, step.units, _most_chunks(step), duration(step), stores]

    def _add_nested(self, nested: Nested, buffers: int, target: Target) -> Preamble:
        """Gives the start of the loop's own words, which must be the next list."""
        steps, memory = nested
        records = [word for step in steps for word in self._step_record(step, memory, target)]
        end = self._add_list(records) + len(records)
        return Preamble(driver.run_step_address(), end, len(records), len(steps), buffers)


def kernel_of(step: Step) -> jit.KernelSpec:
    return CallbackSpec() if step.kernel is None else step.kernel


def _most_chunks(step: Step) -> int:
    return least(step.units, step.nanoseconds // _NANOSECONDS_PER_CHUNK)
