"""Compiles on another thread, one task at a time, while calls are answered in some other way."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from relight.errors import raise_if_from_handler
from relight.ir.compiling import ForkOrder, hold_across_fork
from relight.ir.pacing import PACE, Cancelled, Pace
from relight.tensor.modes import context_with_modes

T = TypeVar("T")

# The GIL's switch interval while a task runs. At the usual 5 ms, each handover would stall a call.
_SWITCH_SECONDS = 0.0001


class Task(Generic[T]):
    """`stages` is a generator that returns the result, and raises no `Exception`."""

    def __init__(self, stages: Generator[None, None, T]) -> None:
        self._stages = stages
        self._pace = Pace()
        self._has_ended = threading.Event()
        self.is_finished = self.was_started = False
        # None if it was cancelled.
        self.result: T | None = None

    def advance(self) -> None:
        """Runs one stage on this thread."""
        try:
            next(self._stages)
        except StopIteration as end:
            self.result, self.is_finished = end.value, True

    def finish(self) -> None:
        while not self.is_finished:
            self.advance()

    def start(self) -> None:
        """Leaves the other stages to the background, where they see the caller's modes."""
        self._context = context = context_with_modes()
        context.run(np.seterr, all="ignore")
        context.run(PACE.set, self._pace)
        self.was_started = True
        _WORKER.add(self)

    def poll(self) -> bool:
        """Whether it is finished. A forked child has its parent's tasks, but not their thread."""
        if not self.is_finished:
            _WORKER.wake()
        return self.is_finished

    def wait(self, seconds: float) -> None:
        if not self.poll():
            self._has_ended.wait(seconds)

    def cancel(self) -> None:
        self._pace.is_cancelled = True
        _WORKER.remove(self)

    def _work(self) -> None:
        try:
            self._context.run(self.finish)
        except Cancelled:
            self.is_finished = True
        finally:
            del self._context, self._stages
            self._has_ended.set()


@contextlib.contextmanager
def _switching_often() -> Iterator[None]:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if sys.getswitchinterval() == ours:
            # Python truncates to whole microseconds, so the value as it was read may lose one.
            sys.setswitchinterval(usual + 1e-7)


class _Worker:
    """Its thread lasts only while there are tasks.

    The newest goes first, since a function that is hot makes the code for its callees needless.
    """

    def __init__(self) -> None:
        self._tasks: deque[Task[Any]] = deque()
        self._current: Task[Any] | None = None
        self._thread: threading.Thread | None = None
        self._changing = threading.RLock()
        # Held during a task. A child that was forked then would inherit half-made caches and locks.
        self.working = threading.RLock()

    def add(self, task: Task[T]) -> None:
        self._tasks.append(task)
        self.wake()

    def remove(self, task: Task[T]) -> None:
        with self._changing:
            if task in self._tasks:
                self._tasks.remove(task)

    def wake(self) -> None:
        with self._changing:
            if self._thread or not self._tasks:
                return
            thread = threading.Thread(target=self._serve, name="relight compiler", daemon=True)
            try:
                thread.start()
            except RuntimeError as fault:  # The process may have no more threads.
                raise_if_from_handler(fault)
                self._tasks.pop()._work()
            else:
                self._thread = thread

    def _serve(self) -> None:
        while True:
            with self.working, _switching_often():
                with self._changing:
                    self._current = self._tasks.pop() if self._tasks else None
                    if not self._current:
                        self._thread = None
                        return
                self._current._work()
                self._current = None

    def after_fork(self) -> None:
        self._thread, self._changing = None, threading.RLock()

    def at_exit(self) -> None:
        """No thread may be in NumPy or LLVM while their libraries shut down."""
        self._tasks.clear()
        if current := self._current:
            current.cancel()
        with self.working:
            pass


_WORKER = _Worker()
hold_across_fork(_WORKER.working, ForkOrder.TASKS)
atexit.register(_WORKER.at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_WORKER.after_fork)
