"""Writes a schedule as the table that `runtime.tables` runs, and owns all that it points to."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from relight.native.llvm import jit
from relight.native.llvm.target import Target
from relight.native.regions.planning.callbacks import callback
from relight.native.regions.planning.memory import Memory
from relight.native.regions.planning.schedule import Schedule
from relight.native.regions.planning.steps import Step, duration, every_step
from relight.native.regions.trace import Constant, Input, Operand, Trace
from relight.native.routines.definitions import Routine
from relight.native.routines.kinds import layout_of
from relight.native.routines.language import address_of_routine, read_field, write_field
from relight.native.runtime import tables
from relight.native.runtime.table_layout import (
    ARENA_BASE,
    FIRST_ARRAY_BASE,
    NANOSECONDS_PER_CHUNK,
    Action,
    Allocation,
    Movement,
    Repetition,
    Stage,
    StepRecord,
    TableData,
    Workspace,
)
from relight.native.shapes.formulas import Formulas
from relight.native.shapes.symbolic import Symbolic
from relight.native.shapes.symbols import Symbols
from relight.tensor.core import Array
from relight.tensor.sizes import is_symbolic

_NEVER = (1 << 63) - 1
_Addressing = Callable[[Operand], tuple[int, int]]


def kernels_of(schedule: Schedule) -> Iterator[jit.KernelSpec]:
    for step in every_step([*schedule.steps, *schedule.undoing.values()]):
        if step.kernel is not None:
            yield step.kernel


def runtime_code() -> list[jit.Code]:
    """What has to be loaded, besides its kernels, before a `Table` is made."""
    return [cast(Routine, tables.run).symbol.code()]


class TableContents:
    """A table that holds no address. Making one raises `OverflowError` as `Formulas` does."""

    def __init__(
        self,
        trace: Trace,
        schedule: Schedule,
        inputs: Sequence[Input],
        symbols: Symbols,
        wanted: Sequence[Any],
    ) -> None:
        self.words = list(wanted)
        self.kernels: dict[tuple[type, jit.KernelSpec], int] = {}
        # The base of each constant and callback.
        self.bases: dict[object, int] = {}
        self.base_count = FIRST_ARRAY_BASE + len(inputs) + len(trace.outputs)
        self.formulas = Formulas(symbols)
        self._outputs = trace.outputs
        self._memory = Memory(schedule, [*inputs, *trace.outputs])
        self._stages: list[int] = []
        first_stage = self._add(self._stage(0, 0))
        addressing = self._addressing(self._memory, ARENA_BASE)
        records, stores = list[int](), 0
        for step in (*schedule.steps, *schedule.undoing.values()):
            records += self._record(step, addressing, stores)
            stores += step.store in schedule.undoing
        first_record = self._add(records)
        self.instructions: list[tuple[int, ...]] = []
        self.fills: list[tuple[int, int]] = []
        self._finish_stages()
        # The fields of `TableData` that are numbers.
        self.counts = {
            "word_count": len(self.words),
            "value_count": len(self.formulas.values),
            "base_count": self.base_count,
            "symbols": len(symbols.symbols),
            "inputs": len(inputs),
            "outputs": len(trace.outputs),
            "first_stage": first_stage,
            "records": first_record,
            "steps": len(schedule.steps),
        }

    def arrays(self) -> dict[str, Array]:
        """The fields of `TableData` that point to numbers."""
        return {
            "words": np.array(self.words, np.int64),
            "values": np.array(self.formulas.values, np.int64),
            "instructions": np.array(self.instructions, np.int32),
            "fills": np.array(self.fills, np.int32),
        }

    def _add(self, words: Sequence[int]) -> int:
        self.words += words
        return len(self.words) - len(words)

    def _new_bases(self, count: int) -> int:
        self.base_count += count
        return self.base_count - count

    def _base(self, held: object) -> int:
        if held not in self.bases:
            self.bases[held] = self._new_bases(1)
        return self.bases[held]

    def _addressing(self, memory: Memory, arena_base: int) -> _Addressing:
        def address(operand: Operand) -> tuple[int, int]:
            if isinstance(operand.node, Constant):
                return self._base(operand.node), operand.offset * operand.dtype.size
            base, offset = memory.address(operand)
            return base - ARENA_BASE + arena_base, offset

        return address

    def _record(self, step: Step, address: _Addressing, stores: int = 0) -> StepRecord:
        addresses = [word for each in (step.target, *step.sources) for word in address(each)]
        words, nanoseconds = [*addresses, *step.integers], duration(step)
        kernel: int
        assert self._last_stage([*words, step.units, nanoseconds]) < len(self._stages)
        if step.nested:
            kernel, words, nanoseconds = Action.REPEAT, self._loop(step, addresses), 0
        elif step.measured is not None:
            measured = self.formulas.position(step.measured)
            kernel, words = Action.MEASURE, addresses + self._stage(measured, len(addresses))
        elif step.kernel is None:
            kernel, words = Action.CALL_BACK, [self._base(callback(step)), *words]
        else:
            kernel = self.kernels.setdefault((type(step.kernel), step.kernel), len(self.kernels))
        is_shared = is_symbolic(step.nanoseconds) or step.nanoseconds
        shared_from = 2 * NANOSECONDS_PER_CHUNK if is_shared else _NEVER
        return StepRecord(kernel, self._add(words), step.units, nanoseconds, shared_from, stores)

    def _last_stage(self, sizes: Sequence[Any]) -> int:
        formulas = self.formulas
        free = (size for size in sizes if type(size) is Symbolic)
        return max((formulas.stage_of[formulas.position(size)] for size in free), default=0)

    def _loop(self, step: Step, addresses: Sequence[int]) -> list[int]:
        """The addresses are the nested arena's, then each buffer's home and initial value."""
        assert step.nested
        (steps, memory), (trips, *movements) = step.nested, step.integers
        buffers = len(step.sources) // 2
        first_base = self._new_bases(1 + buffers)
        address = self._addressing(memory, first_base)
        records = self._add([word for each in steps for word in self._record(each, address)])
        words = [*Repetition(records, len(steps), trips, buffers, first_base, *addresses[:2])]
        for start in range(0, 4 * buffers, 4):
            words += Movement(*addresses[start + 2 : start + 6], *movements[start : start + 4])
        return words

    def _stage(self, measured: int, shift: int) -> list[int]:
        """The words of the next stage, which will be `shift` after the last of those so far."""
        number = len(self._stages)
        self._stages.append(len(self.words) + shift)
        allocations = [
            Allocation(output, node.count * node.dtype.size)
            for output, node in enumerate(self._outputs)
            if self._last_stage([node.count]) == number
        ]
        stage = Stage(measured, 0, 0, 0, 0, self._memory.stage_bytes[number], len(allocations))
        return [*stage, *(word for each in allocations for word in each)]

    def _finish_stages(self) -> None:
        formulas, words = self.formulas, self.words
        fills: list[list[tuple[int, int]]] = [[] for _ in self._stages]
        for place, word in enumerate(words):
            if type(word) is Symbolic:
                value, words[place] = formulas.position(word), 0
                fills[formulas.stage_of[value]].append((place, value))
        for start, code, filled in zip(self._stages, formulas.stages, fills):
            record = slice(start, start + len(Stage._fields))
            words[record] = Stage(*words[record])._replace(
                first_instruction=len(self.instructions),
                instructions=len(code),
                first_fill=len(self.fills),
                fills=len(filled),
            )
            self.instructions += code
            self.fills += filled


class Table:
    """`address` is that of a `TableData`, whose words begin with the values of `wanted`.

    It raises `OverflowError` if the recorded call's sizes need more than 64 bits.
    """

    def __init__(
        self,
        trace: Trace,
        schedule: Schedule,
        inputs: Sequence[Input],
        symbols: Symbols,
        wanted: Sequence[Any],
        target: Target,
    ) -> None:
        contents = TableContents(trace, schedule, inputs, symbols, wanted)
        self.owned = list(contents.bases)
        # The bytes of each constant that the model does not hold itself, by its address.
        self.constants = {
            each.data.ctypes.data: each.data.nbytes
            for each in self.owned
            if isinstance(each, Constant) and each.weight is None
        }
        bases = np.zeros(contents.base_count, np.uint64)
        for held, base in contents.bases.items():
            bases[base] = held.data.ctypes.data if isinstance(held, Constant) else id(held)
        kernels = [jit.kernel_address(spec, target) for _, spec in contents.kernels]
        self._arrays = contents.arrays() | {"bases": bases, "kernels": np.array(kernels, np.uint64)}
        fields = {name: array.ctypes.data for name, array in self._arrays.items()} | contents.counts
        data = np.zeros(layout_of(TableData).size // 8, np.int64)
        self.address: int = data.ctypes.data
        for name, word in fields.items():
            write_field(self.address, TableData, name, word)
        # While Python exits, a daemon thread may still be running the table.
        free = _FREE(address_of_routine(tables.free_workspaces))
        weakref.finalize(self, free, data.ctypes.data_as(ctypes.c_void_p)).atexit = False

    def watch_growth(self, on_growth: Callable[[], None]) -> None:
        """Has it called, from within a run, whenever an arena has grown. Call this only once."""

        def called_back(words: int, bases: int) -> int:
            on_growth()
            return 0

        self._on_growth = called_back
        write_field(self.address, TableData, "on_growth", id(called_back))

    @property
    def arena_bytes(self) -> int:
        total, work = 0, read_field(self.address, TableData, "workspaces")
        while work:
            total += read_field(work, Workspace, "arena_bytes")
            work = read_field(work, Workspace, "next")
        return total


_FREE = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
