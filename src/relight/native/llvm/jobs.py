"""Runs LLVM's work on a thread of its own, while the caller waits.

Signal handlers run only on the main thread, and a handler's exception would be lost in llvmlite's
finalizers, or leave it half imported.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Iterator

from relight.errors import raise_if_from_handler
from relight.ir.compiling import ForkOrder, hold_across_fork

# `wait` joins the thread in slices this long, since on Windows a signal cannot interrupt a join.
_WAIT_SECONDS = 0.1

# Held during each stage of a job, and taken before a fork. A child that was forked within a stage
# would inherit LLVM's internal locks while they are held.
_STAGE = threading.RLock()


class _Background:
    """Lets one thread at a time work on jobs."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._is_exiting = False

    def work_on(self, job: Job) -> None:
        with self._turn:
            while self._advance(job):
                pass

    def _advance(self, job: Job) -> bool:
        with _STAGE:
            if job.is_finished or self._is_exiting:
                return False
            job.advance()
            return True

    def after_fork(self) -> None:
        self._turn = threading.Lock()

    def at_exit(self) -> None:
        """Waits out the current stage: no thread may be in LLVM as its statics are destroyed."""
        self._is_exiting = True
        with _STAGE:
            pass


_BACKGROUND = _Background()
atexit.register(_BACKGROUND.at_exit)
hold_across_fork(_STAGE, ForkOrder.LLVM)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BACKGROUND.after_fork)


class Job:
    """A piece of background work. If `work` is None, the job is finished from the start.

    `work` is a generator function that yields between its stages. It must be safe to restart.
    """

    def __init__(self, work: Callable[[], Iterator[None]] | None) -> None:
        self.is_finished = work is None
        self._work = work
        self._stages: Iterator[None] | None = None
        self._error: Exception | None = None
        self._thread: threading.Thread | None = None

    def _poll(self) -> bool:
        """Whether the job is finished. If it is not, makes sure that a thread is working on it."""
        # A thread that was started may be gone, since a forked child has none of its parent's.
        if not self.is_finished and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(
                target=_BACKGROUND.work_on, args=(self,), name="relight compiler", daemon=True
            )
            try:
                self._thread.start()
            except RuntimeError as fault:  # The process may have no more threads.
                raise_if_from_handler(fault)
                self._finish()
        return self.is_finished

    def wait(self) -> None:
        """Waits for the job to finish, and raises any exception of its work."""
        if not self._poll():
            while (thread := self._thread) and thread.is_alive():
                thread.join(_WAIT_SECONDS)
            self._finish()  # The thread stops early if Python is exiting.
        if self._error:
            raise self._error

    def _finish(self) -> None:
        while not self.is_finished:
            with _STAGE:
                self.advance()

    def advance(self) -> None:
        if self._work is None:
            return
        # The generator is put back only after the stage, so that an interrupted job starts over.
        stages, self._stages = self._stages or self._work(), None
        try:
            next(stages)
        except StopIteration:
            self.is_finished, self._work = True, None
        except Exception as error:
            raise_if_from_handler(error)
            self._error, self.is_finished, self._work = error, True, None
        else:
            self._stages = stages
