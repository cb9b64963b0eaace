"""The native thread pool that shares out large steps.

The caller posts a step as a count of unclaimed chunks, and takes chunks like any worker, so the
step finishes even if no worker wakes. Idle workers spin briefly, then sleep on a lock. The locks
and threads are CPython's own portable ones, which need no GIL.
"""

from __future__ import annotations

import ctypes
import enum
import os
import threading

from relight.native.kernels.jit import never_freed
from relight.native.kernels.llvm import I32, I64, PTR, VOID, Function, Val

MOST_THREADS = 1024
_CHUNKS_PER_THREAD = 4
# About 100 us: longer than the gap between two large steps of one call.
_IDLE_SPINS = 200_000


class Word(enum.IntEnum):
    """The pool's shared memory. A (lock, is asleep) pair for each thread follows it."""

    THREADS = 0
    IS_BUSY = 1
    KERNEL = 2
    WORDS = 3
    BASES = 4
    UNITS = 5
    CHUNKS = 6
    UNCLAIMED = 7
    FINISHED = 8
    FAILED = 9
    SLEEPERS = 10


def available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * (Word.SLEEPERS + 2 * MOST_THREADS))()
        never_freed(self.words)
        self.wanted = min(available_cpus(), MOST_THREADS)
        self._worker = 0
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _reset(self) -> None:
        ctypes.memset(self.words, 0, ctypes.sizeof(self.words))
        self.words[Word.THREADS] = self._started = 1
        self._lock = threading.Lock()

    def _after_fork(self) -> None:
        self._reset()
        self.resize(self.wanted)

    def activate(self, worker: int) -> None:
        """Threads start once a plan has a step worth sharing. `worker` is their code."""
        self._worker = worker
        self.resize(self.wanted)

    def resize(self, count: int) -> None:
        with self._lock:
            self.wanted = count
            while self._worker and self._started < count and self._start_worker(self._started):
                self._started += 1
            self.words[Word.THREADS] = min(count, self._started)

    def _start_worker(self, number: int) -> bool:
        pointer, api = ctypes.c_void_p, ctypes.pythonapi
        lock = ctypes.PYFUNCTYPE(pointer)(("PyThread_allocate_lock", api))()
        ctypes.PYFUNCTYPE(ctypes.c_int, pointer, ctypes.c_int)(("PyThread_acquire_lock", api))(
            lock, 0
        )
        self.words[Word.SLEEPERS + 2 * number] = lock
        start = ctypes.PYFUNCTYPE(ctypes.c_long, pointer, pointer)(
            ("PyThread_start_new_thread", api)
        )
        return bool(start(self._worker, number) != -1)


POOL = Pool()


class _Shared:
    """Atomic access to the pool's words from generated code."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._start = function.pointer(ctypes.addressof(POOL.words))

    def get(self, word: Val | int) -> Val:
        return self._function.emit(
            I64, f"load atomic i64, {self._start.at(I64, word)} acquire, align 8"
        )

    def set(self, word: Val | int, value: Val | int) -> None:
        value = value if isinstance(value, Val) else self._function.constant(I64, value)
        self._function.line(f"store atomic {value}, {self._start.at(I64, word)} release, align 8")

    def update(self, operation: str, word: Val | int, value: Val | int) -> Val:
        """Gives the old value."""
        value = value if isinstance(value, Val) else self._function.constant(I64, value)
        return self._function.emit(
            I64, f"atomicrmw {operation} {self._start.at(I64, word)}, {value} acq_rel"
        )


def _take_chunk() -> Function:
    """Runs one chunk if any is unclaimed, and says whether it did."""
    function = Function("take_chunk", I64, [])
    shared = _Shared(function)
    with function.when(shared.get(Word.UNCLAIMED) > 0):
        # Losers of a race take the count below 0, which posting the next step overwrites.
        ticket = shared.update("sub", Word.UNCLAIMED, 1)
        with function.when(ticket > 0):
            units, chunks = shared.get(Word.UNITS), shared.get(Word.CHUNKS)
            chunk = chunks - ticket
            kernel, words, bases = (
                shared.get(word).cast("inttoptr", "ptr")
                for word in (Word.KERNEL, Word.WORDS, Word.BASES)
            )
            status = function.call(
                I32, kernel, words, bases, units * chunk / chunks, units * (chunk + 1) / chunks
            )
            shared.update("or", Word.FAILED, status.cast("zext", "i64"))
            shared.update("add", Word.FINISHED, 1)
            function.return_(ticket.like(1))
    function.return_(function.constant(I64, 0))
    return function


def _worker() -> Function:
    function = Function("worker", VOID, [PTR])
    shared, number = _Shared(function), function.parameters[0].cast("ptrtoint", "i64")
    lock = number * 2 + Word.SLEEPERS
    with function.while_(lambda: number > 0):
        patience = function.variable(number.like(_IDLE_SPINS))
        with function.while_(lambda: (patience.get() > 0) & (number < shared.get(Word.THREADS))):
            has_worked = function.call(I64, "take_chunk") > 0
            patience.set(has_worked.select(number.like(_IDLE_SPINS), patience.get() - 1))
        shared.set(lock + 1, 1)
        wait = function.constant(I32, 1)
        function.call(I32, "PyThread_acquire_lock", shared.get(lock).cast("inttoptr", "ptr"), wait)
    function.return_()
    return function


def _run_step() -> Function:
    """`(kernel, words, bases, units, most chunks)`, giving the kernel's status."""
    function = Function("run_step", I32, [PTR, PTR, PTR, I64, I64])
    kernel, words, bases, units, most_chunks = function.parameters
    shared = _Shared(function)
    threads = shared.get(Word.THREADS)
    # While another caller has the pool, this one works alone.
    with (
        function.when((most_chunks > 1) & (threads > 1)),
        function.when(shared.update("xchg", Word.IS_BUSY, 1).equals(0)),
    ):
        chunks = most_chunks.intrinsic("smin", threads * _CHUNKS_PER_THREAD)
        for word, pointer in ((Word.KERNEL, kernel), (Word.WORDS, words), (Word.BASES, bases)):
            shared.set(word, pointer.cast("ptrtoint", "i64"))
        shared.set(Word.UNITS, units)
        shared.set(Word.CHUNKS, chunks)
        shared.set(Word.FINISHED, 0)
        shared.set(Word.FAILED, 0)
        shared.set(Word.UNCLAIMED, chunks)
        with function.loop(1, threads.intrinsic("smin", chunks)) as number:
            lock = number * 2 + Word.SLEEPERS
            with function.when(shared.update("xchg", lock + 1, 0) > 0):
                function.call(
                    VOID, "PyThread_release_lock", shared.get(lock).cast("inttoptr", "ptr")
                )
        with function.while_(lambda: shared.get(Word.FINISHED) < chunks):
            function.call(I64, "take_chunk")
        status = shared.get(Word.FAILED).cast("trunc", "i32")
        shared.set(Word.IS_BUSY, 0)
        function.return_(status)
    function.return_(function.call(I32, kernel, words, bases, units.like(0), units))
    return function


def pool_functions() -> list[Function]:
    """The worker's code comes first, and `run_step` last."""
    return [_worker(), _take_chunk(), _run_step()]
