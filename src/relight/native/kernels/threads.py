"""The native thread pool that shares out large steps.

The caller gives each thread a share of a step, as a count of unclaimed chunks. A thread takes its
own share first, so it meets the same rows in one step after another, and then helps with the
others: the step finishes even if no worker wakes. Idle workers spin briefly, then sleep on a lock.
The locks and threads are CPython's own portable ones, which need no GIL.
"""

from __future__ import annotations

import ctypes
import enum
import os
import platform
import threading

from relight.native.llvm.builder import I32, I64, PTR, VOID, Function, Val
from relight.native.llvm.jit import python_api
from relight.native.llvm.linker import never_freed

MOST_THREADS = 1024
_CHUNKS_PER_THREAD = 4
# How often a waiting thread spins before it sleeps or yields. That is about 100 us, which is longer
# than the gap between two large steps of one call.
_MOST_SPINS = 6_000
# Words that different threads write are this far apart, so as not to share a cache line.
_LINE = 16


class Word(enum.IntEnum):
    """The pool's shared memory."""

    THREADS = 0
    IS_BUSY = 1
    KERNEL = _LINE
    WORDS = _LINE + 1
    BASES = _LINE + 2
    UNITS = _LINE + 3
    SHARES = _LINE + 4
    CHUNKS_PER_SHARE = _LINE + 5
    FINISHED = 2 * _LINE
    FAILED = 2 * _LINE + 1
    # Per thread: thread `n` has these words `n * _LINE` further on. The caller is thread 0.
    UNCLAIMED = 3 * _LINE
    IS_ASLEEP = 3 * _LINE + 1
    LOCK = 3 * _LINE + 2


def available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * (Word.UNCLAIMED + _LINE * MOST_THREADS))()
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
        """Starts the threads, once a plan has a step worth sharing. They run the code `worker`."""
        self._worker = worker
        self.resize(self.wanted)

    def resize(self, count: int) -> None:
        with self._lock:
            self.wanted = count
            while self._worker and self._started < count and self._start_worker(self._started):
                self._started += 1
            self.words[Word.THREADS] = min(count, self._started)

    def _start_worker(self, number: int) -> bool:
        pointer = ctypes.c_void_p
        lock = python_api("PyThread_allocate_lock", pointer)()
        python_api("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 0)
        self.words[Word.LOCK + _LINE * number] = lock
        start = python_api("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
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
        value = self._function.word(value)
        self._function.line(f"store atomic {value}, {self._start.at(I64, word)} release, align 8")

    def update(self, operation: str, word: Val | int, value: Val | int) -> Val:
        """An atomic read-modify-write, which gives the old value."""
        value = self._function.word(value)
        return self._function.emit(
            I64, f"atomicrmw {operation} {self._start.at(I64, word)}, {value} acq_rel"
        )


def _pause(function: Function) -> None:
    """Leaves the core to its other hardware thread for a moment."""
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        function.call(VOID, "llvm.x86.sse2.pause")
    elif machine in ("aarch64", "arm64"):
        # `isb`, because most cores treat `yield` as a no-op.
        function.call(VOID, "llvm.aarch64.isb", function.constant(I32, 15))


def _take_chunks() -> Function:
    """Runs unclaimed chunks, starting with those of the given thread, and gives their number."""
    function = Function("take_chunks", I64, [I64])
    shared, (number,) = _Shared(function), function.parameters
    shares, taken = shared.get(Word.SHARES), function.variable(number.like(0))
    with function.loop(0, shares) as distance:
        share = (number + distance) % shares
        unclaimed = share * _LINE + Word.UNCLAIMED
        with function.while_(lambda: shared.get(unclaimed) > 0):
            # Decrementing the count claims a chunk if the old count, the ticket, was above 0.
            # Threads that lose the race leave it negative, until the next step overwrites it.
            ticket = shared.update("sub", unclaimed, 1)
            with function.when(ticket > 0):
                _run_chunk(shared, share, ticket)
                taken.set(taken.get() + 1)
    function.return_(taken.get())
    return function


def _run_chunk(shared: _Shared, share: Val, ticket: Val) -> None:
    """Runs the chunk of `share` that `ticket` has claimed.

    The step's parameters are read here, after the claim. A step cannot end while a claimed chunk is
    unfinished, but a value read before the claim might belong to an earlier step.
    """
    function = share.function
    units, per_share = shared.get(Word.UNITS), shared.get(Word.CHUNKS_PER_SHARE)
    chunks, chunk = shared.get(Word.SHARES) * per_share, (share + 1) * per_share - ticket
    kernel, words, bases = (
        shared.get(word).cast("inttoptr", "ptr") for word in (Word.KERNEL, Word.WORDS, Word.BASES)
    )
    begin, end = units * chunk / chunks, units * (chunk + 1) / chunks
    with function.when(function.call(I32, kernel, words, bases, begin, end).differs(0)):
        shared.set(Word.FAILED, 1)


def _worker() -> Function:
    function = Function("worker", VOID, [PTR])
    shared, number = _Shared(function), function.parameters[0].cast("ptrtoint", "i64")
    unclaimed, is_asleep, lock = (
        number * _LINE + word for word in (Word.UNCLAIMED, Word.IS_ASLEEP, Word.LOCK)
    )
    with function.while_(lambda: number > 0):
        spins_left = function.variable(number.like(_MOST_SPINS))
        with function.while_(lambda: spins_left.get() > 0):
            _pause(function)
            spins_left.set(spins_left.get() - 1)
            with function.when(shared.get(unclaimed) > 0):
                shared.update("add", Word.FINISHED, function.call(I64, "take_chunks", number))
                spins_left.set(number.like(_MOST_SPINS))
        # No wake-up is lost: the caller posts work and then swaps `IS_ASLEEP`, while the worker
        # swaps it and then looks for work. So at least one of them sees the other's write.
        shared.update("xchg", is_asleep, 1)
        waits = function.variable(number.like(1))
        with function.when(shared.get(unclaimed) > 0):
            # Work has come, so stay awake. If the caller has cleared the flag first, it releases
            # the lock too, and the worker has to take the lock to use up that wake-up.
            waits.set(waits.get() - shared.update("xchg", is_asleep, 0))
        with function.when(waits.get() > 0):
            held = shared.get(lock).cast("inttoptr", "ptr")
            function.call(I32, "PyThread_acquire_lock", held, function.constant(I32, 1))
    function.return_()
    return function


def _run_step() -> Function:
    """`run_step(kernel, words, bases, units, most_chunks)` runs a step and gives its status."""
    function = Function("run_step", I32, [PTR, PTR, PTR, I64, I64])
    kernel, words, bases, units, most_chunks = function.parameters
    shared = _Shared(function)
    threads = shared.get(Word.THREADS)
    # While another caller has the pool, this one works alone.
    with (
        function.when((most_chunks > 1) & (threads > 1)),
        function.when(shared.update("xchg", Word.IS_BUSY, 1).equals(0)),
    ):
        shares = most_chunks.intrinsic("smin", threads)
        per_share = (most_chunks / shares).intrinsic("smin", _CHUNKS_PER_THREAD)
        for word, pointer in ((Word.KERNEL, kernel), (Word.WORDS, words), (Word.BASES, bases)):
            shared.set(word, pointer.cast("ptrtoint", "i64"))
        shared.set(Word.UNITS, units)
        shared.set(Word.SHARES, shares)
        shared.set(Word.CHUNKS_PER_SHARE, per_share)
        shared.set(Word.FINISHED, 0)
        shared.set(Word.FAILED, 0)
        with function.loop(0, shares) as number:
            _post(shared, number * _LINE, per_share)
        _await(shared, shares * per_share - function.call(I64, "take_chunks", units.like(0)))
        status = shared.get(Word.FAILED).cast("trunc", "i32")
        shared.set(Word.IS_BUSY, 0)
        function.return_(status)
    function.return_(function.call(I32, kernel, words, bases, units.like(0), units))
    return function


def _post(shared: _Shared, line: Val, chunks: Val) -> None:
    """Gives a thread its share of a step, and wakes it if it is asleep."""
    shared.set(line + Word.UNCLAIMED, chunks)
    with line.function.when(shared.update("xchg", line + Word.IS_ASLEEP, 0) > 0):
        lock = shared.get(line + Word.LOCK).cast("inttoptr", "ptr")
        line.function.call(VOID, "PyThread_release_lock", lock)


def _await(shared: _Shared, chunks: Val) -> None:
    """Waits for the chunks that workers have claimed."""
    function = chunks.function
    spins_left = function.variable(chunks.like(_MOST_SPINS))
    with function.while_(lambda: shared.get(Word.FINISHED) < chunks):
        _pause(function)
        spins_left.set(spins_left.get() - 1)
        # With more threads than cores, a worker with a chunk may be waiting for this core.
        with function.when(spins_left.get() < 0):
            function.call(I32, "SwitchToThread" if os.name == "nt" else "sched_yield")


def pool_functions() -> list[Function]:
    """The worker's code comes first, and `run_step` last."""
    return [_worker(), _take_chunks(), _run_step()]
