"""Makes, clones, resets and frees instances, and changes their settings."""

from __future__ import annotations

from relight.native.kernels import draws
from relight.native.library.interface.copying import copied
from relight.native.library.interface.records import HELD_BLOCKS, Instance, Model, Text
from relight.native.library.interface.services import supply
from relight.native.library.interface.texts import fail, lack_memory
from relight.native.library.protocol import Result
from relight.native.routines.language import (
    Address,
    Decline,
    Int32,
    Pointer,
    address_of,
    convert,
    routine,
    size_of,
)
from relight.native.runtime.atomics import store_release
from relight.native.runtime.c_library import calloc, free, memcpy
from relight.native.runtime.collector import collect, free_all
from relight.native.runtime.context import Frame
from relight.native.runtime.making import cell_of
from relight.native.runtime.memory import deallocate, free_spare
from relight.native.runtime.pool import MOST_THREADS, Pool, Worker, start_workers, worker_at
from relight.native.runtime.table_layout import Workspace
from relight.native.runtime.values import Block, Tuple
from relight.tensor.primitives.randomness import STATE_WORDS

# PyTorch's own, in a process that never seeds.
_FIRST_SEED = 67280421310721
# The garbage that calls may leave, besides as much as the state takes. It stays in the cache.
_LEAST_GARBAGE = 8 << 10


@routine
def collect_garbage(instance: Instance) -> None:
    collect(instance)
    instance.most_used = 2 * instance.used + _LEAST_GARBAGE


@routine
def seed(instance: Instance | None, number: int) -> Int32:
    if not instance:
        return Result.BAD_ARGUMENT
    draws.seed(instance.generator, address_of(number))
    return Result.OK


@routine
def _start_from(instance: Instance, roots: Tuple) -> int:
    try:
        instance.roots = convert(Tuple, copied(instance, cell_of(roots)).word)
    except Decline:
        return lack_memory(instance)
    collect_garbage(instance)
    return Result.OK


@routine
def new_instance(model: Model, roots: Tuple, made: Pointer[Instance | None]) -> int:
    own_size = size_of(Instance) + size_of(Frame) + size_of(Text)
    instance = convert(Instance, calloc(1, own_size + 8 * model.table_count + model.method_count))
    if not instance:
        return Result.NO_MEMORY
    instance.model = model
    frame = convert(Frame, convert(Address, instance) + size_of(Instance))
    frame.count = HELD_BLOCKS
    frame.roots = convert(Pointer[Block | None], address_of(instance.roots))
    instance.frame = frame
    instance.message = convert(Text, convert(Address, frame) + size_of(Frame))
    instance.workspaces = convert(Pointer[Address], convert(Address, instance) + own_size)
    instance.is_warm = convert(Pointer[bool], instance.workspaces + model.table_count)
    supply(instance)
    seed(instance, _FIRST_SEED)
    if _start_from(instance, roots) != Result.OK:
        destroy(instance)
        return Result.NO_MEMORY
    made[0] = instance
    return Result.OK


@routine
def clone(original: Instance | None, made: Pointer[Instance | None]) -> Int32:
    if not made:
        return Result.BAD_ARGUMENT
    made[0] = None
    if not original:
        return Result.BAD_ARGUMENT
    status = new_instance(original.model, original.roots, made)
    instance = made[0]
    if instance:
        memcpy(instance.generator, original.generator, 4 * STATE_WORDS)
        instance.printer, instance.printer_data = original.printer, original.printer_data
    return status


@routine
def reset(instance: Instance | None) -> Int32:
    if not instance:
        return Result.BAD_ARGUMENT
    status = _start_from(instance, instance.model.roots)
    return seed(instance, _FIRST_SEED) if status == Result.OK else status


@routine(compact=True)
def _stop_threads(instance: Instance) -> None:
    pool, instance.pool = instance.pool, None
    if not pool:
        return
    store_release(address_of(pool.is_closing), 1)
    for number in range(1, pool.started + 1):
        pool.wake(worker_at(pool, number).lock)
    for number in range(1, pool.started + 1):
        instance.model.system.join(worker_at(pool, number))
    free(pool)


@routine
def set_threads(instance: Instance | None, count: int) -> Int32:
    if not instance:
        return Result.BAD_ARGUMENT
    if not 1 <= count <= MOST_THREADS:
        return fail(instance, Result.BAD_ARGUMENT, b"the number of threads is from 1 to 1024")
    _stop_threads(instance)
    if count == 1:
        return Result.OK
    pool, system = (
        convert(Pool, calloc(1, size_of(Pool) + count * size_of(Worker))),
        instance.model.system,
    )
    if pool:
        pool.start, pool.sleep, pool.wake = system.start, system.sleep, system.wake
        pool.yield_core, pool.pause = system.yield_core, system.pause
        pool.wanted, instance.pool = count, pool
        if start_workers(pool, count) == count:
            return Result.OK
    _stop_threads(instance)
    return fail(instance, Result.NO_MEMORY, b"the system would not start that many threads")


@routine
def set_printer(instance: Instance | None, printer: Address, user: Address) -> Int32:
    if not instance:
        return Result.BAD_ARGUMENT
    convert(Pointer[Address], address_of(instance.printer))[0] = printer
    instance.printer_data = user
    return Result.OK


@routine(compact=True)
def destroy(instance: Instance) -> None:
    _stop_threads(instance)
    free_all(instance)
    free_spare(instance)
    for table in range(instance.model.table_count):
        work: Workspace | None = convert(Workspace, instance.workspaces[table])
        while work:
            following = work.next
            deallocate(instance, work.arena)
            deallocate(instance, work)
            work = following
    reserve = instance.reserve
    while reserve:
        earlier = reserve.earlier
        free(reserve)
        reserve = earlier
    free(instance)
