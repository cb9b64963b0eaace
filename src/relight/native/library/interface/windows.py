"""A pool's threads and locks on Windows."""

from __future__ import annotations

from relight.native.routines.language import (
    Address,
    Int32,
    Struct,
    convert,
    external,
    routine,
    size_of,
)
from relight.native.runtime.c_library import calloc, free
from relight.native.runtime.pool import Worker, work

_FOREVER, _MOST_WAKE_UPS = -1, 1 << 30


class _Lock(Struct):
    semaphore: Address
    thread: Address


@external
def CreateThread(
    attributes: Address, stack: int, start: Address, argument: Address, flags: Int32, id_: Address
) -> Address:
    raise NotImplementedError


@external
def CreateSemaphoreW(attributes: Address, count: Int32, most: Int32, name: Address) -> Address:
    raise NotImplementedError


@external
def ReleaseSemaphore(semaphore: Address, count: Int32, earlier: Address) -> Int32:
    raise NotImplementedError


@external
def WaitForSingleObject(handle: Address, milliseconds: Int32) -> Int32:
    raise NotImplementedError


@external
def CloseHandle(handle: Address) -> Int32:
    raise NotImplementedError


@external
def SwitchToThread() -> Int32:
    raise NotImplementedError


@routine
def start(worker: Worker) -> bool:
    lock = worker.lock = convert(_Lock, calloc(1, size_of(_Lock)))
    if not lock:
        return False
    lock.semaphore = CreateSemaphoreW(None, 0, _MOST_WAKE_UPS, None)
    if lock.semaphore:
        lock.thread = CreateThread(None, 0, work, worker, 0, None)
        if lock.thread:
            return True
        CloseHandle(lock.semaphore)
    free(lock)
    return False


@routine
def sleep(lock: Address) -> None:
    WaitForSingleObject(convert(_Lock, lock).semaphore, _FOREVER)


@routine
def wake(lock: Address) -> None:
    ReleaseSemaphore(convert(_Lock, lock).semaphore, 1, None)


@routine
def yield_core() -> None:
    SwitchToThread()


@routine
def join(worker: Worker) -> None:
    lock = convert(_Lock, worker.lock)
    WaitForSingleObject(lock.thread, _FOREVER)
    CloseHandle(lock.thread)
    CloseHandle(lock.semaphore)
    free(lock)
