"""Runs a table of steps, which `table_layout` describes.

    work = claim(context, table, symbols)   # None if a guard fails
    work.arrays[0] = address_of_first_input
    status = run(context, work)
    ...                                     # read work.outputs and work.words
    release(work)

Nothing here collects, so the outputs need no roots until the caller does.
"""

from __future__ import annotations

from relight.native.routines.language import (
    Address,
    Decline,
    Pointer,
    address_of,
    convert,
    is_below,
    rarely,
    routine,
    size_of,
    stack,
)
from relight.native.runtime.atomics import compare_and_set, load_acquire, store_release
from relight.native.runtime.c_library import free, memcpy
from relight.native.runtime.context import Context, Status
from relight.native.runtime.formulas import evaluate
from relight.native.runtime.making import ALIGNMENT, new_storage
from relight.native.runtime.memory import MOST_BYTES, allocate, deallocate
from relight.native.runtime.sites import spend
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
from relight.native.runtime.values import Storage

IS_GLUE = True
_NANOSECONDS_PER_TRIP = 5
# The status of a call that a poll has stopped between two steps. No store is undone then.
_STOPPED = 3


@routine
def _new_workspace(context: Context, table: TableData, link: Address) -> Workspace | None:
    """It is taken, and on the list that starts at `link`."""
    count = table.word_count + table.value_count + table.base_count + table.outputs
    work = convert(Workspace, allocate(context, size_of(Workspace) + 8 * count))
    if not work:
        return None
    work.words = convert(Pointer[int], convert(Address, work) + size_of(Workspace))
    work.values = work.words + table.word_count
    work.bases = convert(Pointer[Address], work.values + table.value_count)
    work.arrays = work.bases + FIRST_ARRAY_BASE
    work.outputs = convert(Pointer[Storage], work.bases + table.base_count)
    memcpy(work.words, table.words, 8 * table.word_count)
    memcpy(work.values, table.values, 8 * table.value_count)
    memcpy(work.bases, table.bases, 8 * table.base_count)
    work.is_taken, work.next, work.table, work.is_filled = 1, None, table, False
    work.arena, work.arena_bytes = None, 0
    while not compare_and_set(link, 0, convert(int, work)):
        link = address_of(convert(Workspace, load_acquire(link)).next)
    return work


@routine(inline=True)
def _fill(work: Workspace, stage: Pointer[Stage]) -> bool:
    """Whether the stage's guards hold."""
    table, words, values = work.table, work.words, work.values
    if not evaluate(table.instructions + stage[0].first_instruction, stage[0].instructions, values):
        return False
    fills = table.fills + stage[0].first_fill
    for number in range(stage[0].fills):
        words[fills[number].word] = values[fills[number].value]
    return True


@routine
def claim(context: Context, table: TableData, symbols: Pointer[int]) -> Workspace | None:
    """A workspace with the words for these sizes, unless a guard fails."""
    link: Address = address_of(table.workspaces)
    if context.workspaces:
        link = context.workspaces + table.number
    work: Workspace | None = convert(Workspace, load_acquire(link))
    while work and not compare_and_set(address_of(work.is_taken), 0, 1):
        work = convert(Workspace, load_acquire(address_of(work.next)))
    if not work:
        work = _new_workspace(context, table, link)
    if not work:
        return None
    for number in range(table.symbols):
        work.is_filled &= work.values[number] == symbols[number]
        work.values[number] = symbols[number]
    if not work.is_filled:
        work.is_filled = _fill(work, convert(Pointer[Stage], work.words + table.first_stage))
        if not work.is_filled:
            release(work)
            return None
    return work


@routine(inline=True)
def release(work: Workspace) -> None:
    store_release(address_of(work.is_taken), 0)


@routine
def _grow_arena(context: Context, work: Workspace, needed: int, kept: int) -> int:
    """Steps reach the arena only through its base, so it can move between two of them."""
    if not is_below(needed, min(MOST_BYTES, max(context.room(context) - context.used, 0))):
        context.lacks_memory = True
        return Status.MISS
    size = max(needed, work.arena_bytes + work.arena_bytes // 2)
    arena = allocate(context, size + ALIGNMENT)
    if not arena:
        return Status.MISS
    start = arena + (-convert(int, arena) & (ALIGNMENT - 1))
    if kept:
        memcpy(start, work.bases[ARENA_BASE], kept)
    deallocate(context, work.arena)
    work.arena, work.arena_bytes, work.bases[ARENA_BASE] = arena, size, start
    handle = work.table.on_growth
    return context.call_back(context, handle, work.words, work.bases) if handle else Status.DONE


@routine(inline=True)
def _allocate(context: Context, work: Workspace, stage: Pointer[Stage], kept: int) -> int:
    if rarely(is_below(work.arena_bytes, stage[0].arena_bytes)):
        status = _grow_arena(context, work, stage[0].arena_bytes, kept)
        if status != Status.DONE:
            return status
    allocations = convert(Pointer[Allocation], stage + 1)
    try:
        for number in range(stage[0].outputs):
            output, size = allocations[number]
            storage = new_storage(context, size)
            work.outputs[output], work.arrays[work.table.inputs + output] = storage, storage.data
    except Decline:
        return Status.MISS
    return Status.DONE


@routine
def _measure(context: Context, work: Workspace, words: Pointer[int]) -> int:
    stage = convert(Pointer[Stage], words + 2)
    work.values[stage[0].measured] = convert(Pointer[int], work.bases[words[0]] + words[1])[0]
    return _allocate(context, work, stage, work.arena_bytes) if _fill(work, stage) else Status.MISS


@routine(inline=True)
def _run_step(context: Context, work: Workspace, record: Pointer[StepRecord]) -> int:
    kernel, position, units, nanoseconds, shared_from, _ = record[0]
    words, bases = work.words + position, work.bases
    if rarely(kernel < 0):
        return _act(context, work, kernel, words)
    if rarely(units <= 0):
        return Status.DONE
    code = work.table.kernels[kernel]
    if rarely(nanoseconds >= shared_from and units > 1):
        chunks = min(units, nanoseconds // NANOSECONDS_PER_CHUNK)
        failure = context.share(context, convert(Address, code), words, bases, units, chunks)
    else:
        failure = code(words, bases, 0, units)
    return Status.MISS if rarely(failure != 0) else Status.DONE


@routine
def _act(context: Context, work: Workspace, action: int, words: Pointer[int]) -> int:
    if action == Action.REPEAT:
        return _repeat(context, work, convert(Pointer[Repetition], words))
    if action == Action.MEASURE:
        return _measure(context, work, words)
    return context.call_back(context, work.bases[words[0]], words + 1, work.bases)


@routine(inline=True)
def _copy(target: Address, source: Address, size: int) -> None:
    if size > 0 and target != source:
        memcpy(target, source, size)


@routine
def _repeat(context: Context, work: Workspace, loop: Pointer[Repetition]) -> int:
    position, steps, trips, buffers, first_base, arena_base, arena_offset = loop[0]
    records, bases = convert(Pointer[StepRecord], work.words + position), work.bases
    movements, places = convert(Pointer[Movement], loop + 1), bases + first_base + 1
    previous = stack(Address, buffers)
    bases[first_base] = bases[arena_base] + arena_offset
    for buffer in range(buffers):
        each = movements[buffer]
        places[buffer] = bases[each.home_base] + each.home_offset
        _copy(places[buffer], bases[each.initial_base] + each.initial_offset, each.copied_in)
    for _trip in range(trips):
        for number in range(steps):
            if spend(context, records[number].nanoseconds) != Status.DONE:
                return _STOPPED
            status = _run_step(context, work, records + number)
            if rarely(status != Status.DONE):
                return status
        for buffer in range(buffers):
            previous[buffer] = places[buffer]
        for buffer in range(buffers):
            places[buffer] = previous[movements[buffer].follows] + movements[buffer].step
        if spend(context, _NANOSECONDS_PER_TRIP) != Status.DONE:
            return _STOPPED
    for buffer in range(buffers):
        each = movements[buffer]
        _copy(bases[each.home_base] + each.home_offset, places[buffer], each.copied_home)
    return Status.DONE


@routine
def _undo(context: Context, work: Workspace, undoing: Pointer[StepRecord], stores: int) -> None:
    for number in range(stores - 1, -1, -1):
        _run_step(context, work, undoing + number)


@routine
def run(context: Context, work: Workspace) -> int:
    """Gives `MISS` if a check fails or memory runs out, and has then taken back its stores."""
    table = work.table
    status = _allocate(context, work, convert(Pointer[Stage], work.words + table.first_stage), 0)
    if rarely(status != Status.DONE):
        return status
    records, steps = convert(Pointer[StepRecord], work.words + table.records), table.steps
    for number in range(steps):
        if spend(context, records[number].nanoseconds) != Status.DONE:
            return Status.RAISED
        status = _run_step(context, work, records + number)
        if rarely(status != Status.DONE):
            if status == _STOPPED:
                return Status.RAISED
            if table.failures and table.failures[number]:
                context.failure = table.failures[number]
            _undo(context, work, records + steps, records[number].stores)
            return status
    return Status.DONE


@routine
def free_workspaces(table: TableData) -> None:
    work, table.workspaces = table.workspaces, None
    while work:
        following = work.next
        free(work.arena)
        free(work)
        work = following
