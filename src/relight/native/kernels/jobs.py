"""Work for LLVM, which a thread does while the caller waits or goes on.

LLVM runs without the GIL, but the Python around it needs it. So that Python is kept short, and IR
is written by the caller. Even a job that is waited for runs on a thread, where no signal handler
does: a handler's exception would be lost in llvmlite's finalizers, or leave it half imported.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator

from relight.errors import raise_if_from_handler

# At Python's usual 5 ms, each handover of the GIL would hold up either the caller or the job.
_SWITCH_SECONDS = 0.0001
# On Windows, signals wait until a wait has ended.
_WAIT_SECONDS = 0.1

# Held for each stage of a job. A child forked within one would inherit LLVM's own locks, held.
_STAGE = threading.RLock()


class _Background:
    """Lets one thread at a time work on jobs."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._is_exiting = False
        # The program's switch interval, and ours, while ours is in force.
        self._intervals: tuple[float, float] | None = None

    def work_on(self, job: Job) -> None:
        with self._turn:
            with _STAGE:
                usual = sys.getswitchinterval()
                sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
                self._intervals = usual, sys.getswitchinterval()
            while self._advance(job):
                pass

    def _advance(self, job: Job) -> bool:
        with _STAGE:
            if job.is_finished or self._is_exiting:
                self._restore_interval()
                return False
            job.advance()
            return True

    def _restore_interval(self) -> None:
        if self._intervals and sys.getswitchinterval() == self._intervals[1]:
            # Python truncates to whole microseconds, so the value as it was read may lose one.
            sys.setswitchinterval(self._intervals[0] + 1e-7)
        self._intervals = None

    def after_fork(self) -> None:
        self._turn = threading.Lock()
        self._restore_interval()
        _STAGE.release()

    def at_exit(self) -> None:
        """No thread may be in LLVM when its static objects are destroyed."""
        self._is_exiting = True
        with _STAGE:
            pass


_BACKGROUND = _Background()
atexit.register(_BACKGROUND.at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_STAGE.acquire, after_in_parent=_STAGE.release, after_in_child=_BACKGROUND.after_fork
    )


class Job:
    """`work` yields between its stages, and may be begun again. With None, it is finished."""

    def __init__(self, work: Callable[[], Iterator[None]] | None) -> None:
        self.is_finished = work is None
        self._work = work
        self._stages: Iterator[None] | None = None
        self._error: Exception | None = None
        self._thread: threading.Thread | None = None

    def poll(self) -> bool:
        """Whether `wait` would return at once. If not, a thread is working on it."""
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
        """Raises what the work raised."""
        if not self.poll():
            while (thread := self._thread) and thread.is_alive():
                thread.join(_WAIT_SECONDS)
            self._finish()  # The thread gives up once Python is exiting.
        if self._error:
            raise self._error

    def _finish(self) -> None:
        while not self.is_finished:
            with _STAGE:
                self.advance()

    def advance(self) -> None:
        if self._work is None:
            return
        # Put back only after the stage, so that an interrupted job starts over.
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
