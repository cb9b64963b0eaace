"""This process's pool of threads. Its threads and locks are CPython's own portable ones."""

from __future__ import annotations

import ctypes
import os
import platform

import numpy as np

from relight.native.cpython import c_api as api
from relight.native.cpython.from_python import never_freed
from relight.native.cpython.objects import array_words, known
from relight.native.llvm.builder import I32
from relight.native.llvm.target import emit_pause
from relight.native.routines.kinds import layout_of
from relight.native.routines.language import (
    Address,
    Pointer,
    convert,
    macro,
    read_field,
    routine,
    write_field,
)
from relight.native.runtime.context import Context
from relight.native.runtime.pool import MOST_THREADS, Pool, Worker, share_step, work
from relight.native.runtime.table_layout import KernelCode

_SIZE = layout_of(Pool).size + MOST_THREADS * layout_of(Worker).size
_NO_THREAD = -1 if ctypes.sizeof(ctypes.c_ulong) == 8 else (1 << 32) - 1
# Workers may still be reading it while the interpreter shuts down.
_MEMORY = never_freed(np.zeros(_SIZE // 8, np.int64))


def available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """How many threads a step may use."""
    return read_field(_MEMORY.ctypes.data, Pool, "wanted")


def set_thread_count(count: int) -> None:
    write_field(_MEMORY.ctypes.data, Pool, "wanted", count)


def started_workers() -> int:
    return read_field(_MEMORY.ctypes.data, Pool, "started")


def _after_fork() -> None:
    """The child has none of the workers, and no step that another thread had begun."""
    for name in ("started", "is_full", "is_busy"):
        write_field(_MEMORY.ctypes.data, Pool, name, 0)
    _MEMORY[layout_of(Pool).size // 8 :] = 0


set_thread_count(min(available_cpus(), MOST_THREADS))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@macro(lambda function: function.call(I32, "SwitchToThread" if os.name == "nt" else "sched_yield"))
def _yield_to_system() -> None:
    raise NotImplementedError


@macro(lambda function: emit_pause(function, platform.machine()))
def _hint_spinning() -> None:
    raise NotImplementedError


@routine
def _pause() -> None:
    _hint_spinning()


@routine
def _start(worker: Worker) -> bool:
    worker.lock = api.PyThread_allocate_lock()
    if not worker.lock:
        return False
    api.PyThread_acquire_lock(worker.lock, 0)
    state = api.PyGILState_Ensure()
    thread = api.PyThread_start_new_thread(work, worker)
    api.PyGILState_Release(state)
    return thread != _NO_THREAD


@routine
def _sleep(lock: Address) -> None:
    api.PyThread_acquire_lock(lock, 1)


@routine
def _wake(lock: Address) -> None:
    api.PyThread_release_lock(lock)


@routine
def _yield_core() -> None:
    _yield_to_system()


@routine
def _share(
    context: Context,
    kernel: KernelCode,
    words: Pointer[int],
    bases: Pointer[Address],
    units: int,
    chunks: int,
) -> int:
    pool = convert(Pool, array_words(known(_MEMORY)))
    return share_step(pool, kernel, words, bases, units, chunks)


@routine
def supply_pool(context: Context) -> None:
    pool = convert(Pool, array_words(known(_MEMORY)))
    pool.start, pool.sleep, pool.wake, pool.yield_core = _start, _sleep, _wake, _yield_core
    pool.pause, context.share = _pause, _share
