"""Assembles the table that the driver runs, and owns all that the table points to."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from relight.native.kernels import driver, jit
from relight.native.kernels.driver import Header, InputWord, StepWord
from relight.native.kernels.target import Target
from relight.native.planning.memory import Memory
from relight.native.planning.schedule import Schedule
from relight.native.planning.steps import Step
from relight.native.trace import Constant, Input, Node, Trace
from relight.tensor.core import Array

# Waking a thread takes a few microseconds, so a share of work has to be well above that.
_NANOSECONDS_PER_CHUNK = 20_000

_WORDS = ctypes.POINTER(ctypes.c_int64)
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, _WORDS, _WORDS, ctypes.c_int64, ctypes.c_int64)


class _Table(np.ndarray[Any, np.dtype[np.int64]]):
    """The driver holds the table, and through `owned`, the memory and callbacks it points to."""

    owned: list[object]


class Program:
    """`run` takes the arrays of the inputs and then of the outputs, and gives a `driver.Status`."""

    def __init__(
        self, trace: Trace, schedule: Schedule, inputs: Sequence[Input], target: Target
    ) -> None:
        steps, memory = schedule.steps, Memory(schedule, [*inputs, *trace.outputs])
        arena = np.empty(memory.arena_bytes + driver.ALIGNMENT, np.uint8)
        self._owned: list[object] = [arena]
        head = [len(inputs), len(steps), arena.ctypes.data, memory.arena_bytes, 0, 0]
        tail_start = Header.SIZE + len(inputs) * InputWord.SIZE + len(steps) * StepWord.SIZE
        tail: list[int] = []
        written = {write.target.node for write in trace.writes}
        for node in inputs:
            flags = driver.ALIGNED_FLAG | driver.WRITEABLE_FLAG * (node in written)
            _, sizes, strides = node.form
            head += [
                id(node.dtype.numpy),
                len(sizes),
                flags,
                node.count * node.dtype.size,
                tail_start + len(tail),
            ]
            tail += [
                n for size, stride in zip(sizes, strides) for n in (size, stride * node.dtype.size)
            ]
        for step in steps:
            kernel = (
                jit.kernel_address(step.kernel, target)
                if step.kernel is not None
                else self._callback(step)
            )
            head += [kernel, tail_start + len(tail), step.units, _most_chunks(step)]
            operands = (step.target, *step.sources)
            tail += [
                *(word for operand in operands for word in memory.address(operand)),
                *step.integers,
            ]
            self._owned += [
                operand.node for operand in operands if isinstance(operand.node, Constant)
            ]
        self._table = np.array(head + tail, np.int64).view(_Table)
        self._table.owned = self._owned
        self.run = driver.bind(self._table, any(_most_chunks(step) > 1 for step in steps))

    @property
    def runs(self) -> int:
        return int(self._table[Header.RUNS])

    def _callback(self, step: Step) -> int:
        """A kernel that goes back to NumPy."""
        operands = (step.target, *step.sources)

        def buffer(node: Node, address: int) -> Array:
            memory = (ctypes.c_char * (node.count * node.dtype.size)).from_address(address)
            return np.frombuffer(memoryview(memory), node.dtype.numpy)

        def kernel(words: Any, bases: Any, begin: int, end: int) -> int:
            try:
                buffers = [
                    buffer(
                        each.node,
                        bases[words[2 * i]] + words[2 * i + 1] - each.offset * each.dtype.size,
                    )
                    for i, each in enumerate(operands)
                ]
                with np.errstate(all="ignore"):
                    arrays = [each.within(data) for each, data in zip(step.sources, buffers[1:])]
                    step.target.node.fill(buffers[0], arrays)
            except BaseException as error:
                # An error comes up again when the Python engine takes over; Ctrl-C would not.
                if not isinstance(error, Exception):
                    INTERRUPTS.pending = error
                return 1
            return 0

        callback = _KERNEL(kernel)
        self._owned.append(callback)
        return ctypes.cast(callback, ctypes.c_void_p).value or 0


def _most_chunks(step: Step) -> int:
    return min(step.units, int(step.nanoseconds // _NANOSECONDS_PER_CHUNK))


class _Interrupts(threading.local):
    """Holds a `KeyboardInterrupt` that arrived in a callback, which cannot raise through the driver."""

    pending: BaseException | None = None

    def reraise(self) -> None:
        if error := self.pending:
            self.pending = None
            raise error


INTERRUPTS = _Interrupts()
