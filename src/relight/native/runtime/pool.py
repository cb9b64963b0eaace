"""The pool of threads that shares out large steps. Whoever makes it supplies threads and locks.

The caller gives each thread a share of a step, as a count of unclaimed chunks. A thread takes its
own share first, so it meets the same rows in one step after another, and then helps with the
others: the step finishes even if no worker wakes. Idle workers spin briefly, then sleep on a lock.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from relight.native.routines.language import (
    Address,
    Inline,
    Pointer,
    Struct,
    address_of,
    convert,
    routine,
    size_of,
)
from relight.native.runtime.atomics import exchange, fetch_add, load_acquire, store_release
from relight.native.runtime.table_layout import KernelCode

IS_GLUE = True
MOST_THREADS = 1024
_CHUNKS_PER_THREAD = 4
# How often a waiting thread spins before it sleeps or yields. That is about 100 us, which is longer
# than the gap between two large steps of one call.
_MOST_SPINS = 6_000
# Words that different threads write are this far apart, so as not to share a cache line.
Gap = Annotated[Pointer[int], Inline(16)]


class Worker(Struct):
    """The caller is number 0, and has no lock."""

    gap: Gap
    unclaimed: int
    is_asleep: int
    lock: Address
    pool: Pool
    number: int


class Pool(Struct):
    """It starts as zeros but for `wanted` and the services. `MOST_THREADS` workers follow it."""

    # How many threads a step may use. It may change at any time.
    wanted: int
    # The workers that have threads, and whether the system has refused one.
    started: int
    is_full: int
    is_busy: int
    # Gives a worker a `lock` that is held, and has a new thread call `work`. False if it cannot.
    start: Callable[[Worker], bool]
    # Acquire and release a lock.
    sleep: Callable[[Address], None]
    wake: Callable[[Address], None]
    # Lets another thread have this core.
    yield_core: Callable[[], None]
    # Leaves the core to its other hardware thread for a moment.
    pause: Callable[[], None]
    # Once it is set, a worker that is woken returns.
    is_closing: int

    first_gap: Gap
    kernel: KernelCode
    words: Pointer[int]
    bases: Pointer[Address]
    units: int
    shares: int
    chunks_per_share: int

    second_gap: Gap
    finished: int
    has_failed: int


@routine(inline=True)
def worker_at(pool: Pool, number: int) -> Worker:
    return convert(Worker, convert(Address, pool) + (size_of(Pool) + number * size_of(Worker)))


@routine(inline=True)
def _run_chunk(pool: Pool, share: int, ticket: int) -> None:
    """The step's parameters are read here, after the claim.

    A step cannot end while a claimed chunk is unfinished, but a value read before the claim might
    belong to an earlier step.
    """
    chunks = load_acquire(address_of(pool.shares)) * pool.chunks_per_share
    chunk = (share + 1) * pool.chunks_per_share - ticket
    begin, end = pool.units * chunk // chunks, pool.units * (chunk + 1) // chunks
    if pool.kernel(pool.words, pool.bases, begin, end):
        store_release(address_of(pool.has_failed), 1)


@routine
def _take_chunks(pool: Pool, number: int) -> int:
    """Runs unclaimed chunks, starting with those of the given thread, and gives their number."""
    shares, taken = load_acquire(address_of(pool.shares)), 0
    for distance in range(shares):
        share = (number + distance) % shares
        unclaimed = address_of(worker_at(pool, share).unclaimed)
        while load_acquire(unclaimed) > 0:
            # Decrementing the count claims a chunk if the old count, the ticket, was above 0.
            # Threads that lose the race leave it negative, until the next step overwrites it.
            ticket = fetch_add(unclaimed, -1)
            if ticket > 0:
                _run_chunk(pool, share, ticket)
                taken += 1
    return taken


@routine
def work(worker: Worker) -> None:
    pool, unclaimed = worker.pool, address_of(worker.unclaimed)
    while not load_acquire(address_of(pool.is_closing)):
        spins = 0
        while spins < _MOST_SPINS:
            pool.pause()
            spins += 1
            if load_acquire(unclaimed) > 0:
                fetch_add(address_of(pool.finished), _take_chunks(pool, worker.number))
                spins = 0
        # No wake-up is lost: the caller posts work and then swaps `is_asleep`, while the worker
        # swaps it and then looks for work. So at least one of them sees the other's write.
        exchange(address_of(worker.is_asleep), 1)
        # If work has come but the caller has cleared the flag first, it releases the lock too, and
        # the worker has to take the lock to use up that wake-up.
        if load_acquire(unclaimed) <= 0 or not exchange(address_of(worker.is_asleep), 0):
            pool.sleep(worker.lock)


@routine(inline=True)
def start_workers(pool: Pool, threads: int) -> int:
    """Starts workers as they are first needed. Gives how many threads there are, up to that."""
    while pool.started + 1 < threads and not pool.is_full:
        worker = worker_at(pool, pool.started + 1)
        worker.pool, worker.number = pool, pool.started + 1
        pool.is_full = not pool.start(worker)
        pool.started += not pool.is_full
    return min(pool.started + 1, threads)


@routine
def share_step(
    pool: Pool,
    kernel: KernelCode,
    words: Pointer[int],
    bases: Pointer[Address],
    units: int,
    most_chunks: int,
) -> int:
    """As `Context.share`. While another caller has the pool, this one works alone."""
    threads = min(load_acquire(address_of(pool.wanted)), most_chunks)
    if threads <= 1 or exchange(address_of(pool.is_busy), 1):
        return kernel(words, bases, 0, units)
    shares = start_workers(pool, threads)
    per_share = min(most_chunks // shares, _CHUNKS_PER_THREAD)
    pool.kernel, pool.words, pool.bases, pool.units = kernel, words, bases, units
    pool.chunks_per_share = per_share
    store_release(address_of(pool.shares), shares)
    store_release(address_of(pool.finished), 0)
    store_release(address_of(pool.has_failed), 0)
    for number in range(shares):
        worker = worker_at(pool, number)
        store_release(address_of(worker.unclaimed), per_share)
        if exchange(address_of(worker.is_asleep), 0):
            pool.wake(worker.lock)
    claimed_by_others, spins = shares * per_share - _take_chunks(pool, 0), 0
    while load_acquire(address_of(pool.finished)) < claimed_by_others:
        pool.pause()
        spins += 1
        # With more threads than cores, a worker with a chunk may be waiting for this core.
        if spins > _MOST_SPINS:
            pool.yield_core()
    status = load_acquire(address_of(pool.has_failed))
    store_release(address_of(pool.is_busy), 0)
    return status
