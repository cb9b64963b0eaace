"""The layout of a table of steps. `regions.planning.table` writes one, and `tables` runs it.

A table never changes, but for its list of workspaces. A call borrows a `Workspace`, which has a
copy of the table's words, and fills in those that depend on sizes. The words begin with the sizes
that the caller wants, and hold the records below at the positions that other records give.

An address is two words: the number of a base, and an offset in bytes. The bases are the arena, the
inputs, the outputs, and then those of constants, callbacks and loops.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import NamedTuple

from relight.native.routines.language import Address, Int32, Pointer, Struct
from relight.native.runtime.formulas import Instruction
from relight.native.runtime.values import Storage

ARENA_BASE, FIRST_ARRAY_BASE = 0, 1
# Waking a thread takes a few microseconds, so a share of work has to be well above that.
NANOSECONDS_PER_CHUNK = 20_000

KernelCode = Callable[[Pointer[int], Pointer[Address], int, int], Int32]


class Action(enum.IntEnum):
    """What a step does if it calls no kernel, and what its words are."""

    # A `Repetition`, and then a `Movement` for each loop buffer.
    REPEAT = -1
    # The number of the base that is its handle, and then words like a kernel's.
    CALL_BACK = -2
    # The address of an int that is a size from now on, and then the `Stage` that depends on it.
    MEASURE = -3


class StepRecord(NamedTuple):
    # The number of a kernel, or an `Action`.
    kernel: int
    words: int
    units: int
    nanoseconds: int
    # Threads share the step if it takes at least this long.
    shared_from: int
    # How many stores to undo if the step fails. The records that undo them follow the last step's.
    stores: int


class Stage(NamedTuple):
    """What is worked out when sizes become known: at the start, and after each measurement."""

    # The position of the measured size among the values.
    measured: int
    first_instruction: int
    instructions: int
    first_fill: int
    fills: int
    arena_bytes: int
    # An `Allocation` for each follows this record.
    outputs: int


class Allocation(NamedTuple):
    output: int
    size: int


class Fill(NamedTuple):
    word: Int32
    value: Int32


class Repetition(NamedTuple):
    """A loop. The nested steps have bases from `first_base` on: an arena, then the loop buffers."""

    records: int
    steps: int
    trips: int
    buffers: int
    first_base: int
    arena_base: int
    arena_offset: int


class Movement(NamedTuple):
    """As in `repetition.LoopBuffer`, but in bytes. `follows` is the number of a loop buffer."""

    home_base: int
    home_offset: int
    initial_base: int
    initial_offset: int
    follows: int
    step: int
    copied_in: int
    copied_home: int


class Workspace(Struct):
    """All that one call of a table writes, besides its outputs. It is kept for the next call."""

    is_taken: int
    next: Workspace | None
    table: TableData
    words: Pointer[int]
    values: Pointer[int]
    bases: Pointer[Address]
    # The bases of the inputs, and then those of the outputs.
    arrays: Pointer[Address]
    outputs: Pointer[Storage]
    # Whether the first stage's words are right for the symbols among the values.
    is_filled: bool
    arena: Address
    arena_bytes: int


class TableData(Struct):
    workspaces: Workspace | None
    # Its position in the `workspaces` of a context that has those.
    number: int
    # What a workspace starts with.
    words: Pointer[int]
    word_count: int
    values: Pointer[int]
    value_count: int
    bases: Pointer[Address]
    base_count: int
    symbols: int
    inputs: int
    outputs: int
    instructions: Pointer[Instruction]
    fills: Pointer[Fill]
    kernels: Pointer[KernelCode]
    # Positions among the words.
    first_stage: int
    records: int
    steps: int
    # The handle of a callback that hears when an arena has grown, or null.
    on_growth: Address
    # Null, or for each step, null or what tells the context's owner why it has failed.
    failures: Pointer[Address]
