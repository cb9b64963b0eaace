"""A pool's threads and locks on Linux and macOS.

A lock is a mutex and a condition variable, since macOS has no unnamed semaphores.
"""

from __future__ import annotations

from typing import Annotated

from relight.native.routines.language import (
    Address,
    Inline,
    Int32,
    Pointer,
    Struct,
    address_of,
    convert,
    external,
    routine,
    size_of,
)
from relight.native.runtime.c_library import calloc, free
from relight.native.runtime.pool import Worker, work

# More than a mutex or a condition variable takes on any of these systems.
Opaque = Annotated[Pointer[int], Inline(16)]


class _Lock(Struct):
    mutex: Opaque
    changed: Opaque
    wake_ups: int
    thread: Address


@external
def pthread_create(
    thread: Address, attributes: Address, start: Address, argument: Address
) -> Int32:
    raise NotImplementedError


@external
def pthread_join(thread: Address, result: Address) -> Int32:
    raise NotImplementedError


@external
def pthread_mutex_init(mutex: Address, attributes: Address) -> Int32:
    raise NotImplementedError


@external
def pthread_mutex_lock(mutex: Address) -> Int32:
    raise NotImplementedError


@external
def pthread_mutex_unlock(mutex: Address) -> Int32:
    raise NotImplementedError


@external
def pthread_cond_init(condition: Address, attributes: Address) -> Int32:
    raise NotImplementedError


@external
def pthread_cond_wait(condition: Address, mutex: Address) -> Int32:
    raise NotImplementedError


@external
def pthread_cond_signal(condition: Address) -> Int32:
    raise NotImplementedError


@external
def sched_yield() -> Int32:
    raise NotImplementedError


@routine
def start(worker: Worker) -> bool:
    lock = worker.lock = convert(_Lock, calloc(1, size_of(_Lock)))
    if lock and not pthread_mutex_init(lock.mutex, None) | pthread_cond_init(lock.changed, None):
        if not pthread_create(address_of(lock.thread), None, work, worker):
            return True
    free(lock)
    return False


@routine
def sleep(address: Address) -> None:
    lock = convert(_Lock, address)
    pthread_mutex_lock(lock.mutex)
    while not lock.wake_ups:
        pthread_cond_wait(lock.changed, lock.mutex)
    lock.wake_ups -= 1
    pthread_mutex_unlock(lock.mutex)


@routine
def wake(address: Address) -> None:
    lock = convert(_Lock, address)
    pthread_mutex_lock(lock.mutex)
    lock.wake_ups += 1
    pthread_cond_signal(lock.changed)
    pthread_mutex_unlock(lock.mutex)


@routine
def yield_core() -> None:
    sched_yield()


@routine
def join(worker: Worker) -> None:
    """A mutex and a condition variable with the default attributes own nothing else."""
    pthread_join(convert(_Lock, worker.lock).thread, None)
    free(worker.lock)
