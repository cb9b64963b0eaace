"""The lock that makes the calls which change a module's state take turns."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from threading import get_ident
from typing import Any, TypeVar

T = TypeVar("T")

# Says whether a call may change the state. It is only asked when calls overlap, so it may be slow.
MayWrite = Callable[[], bool]


def reader() -> bool:
    return False


def writer() -> bool:
    return True


class StateLock:
    """A fair, re-entrant readers-writer lock. A call waits for earlier ones that conflict with it.

    A call that overlaps no other only adds itself to a dict, which is atomic, and leaves it again.
    """

    def __init__(self) -> None:
        # By thread, in the order of arrival.
        self._calls: dict[int, MayWrite] = {}
        self._has_left = threading.Condition()
        self._waiting = 0

    def around(self, may_write: MayWrite, action: Callable[..., T]) -> Callable[..., T]:
        """`action` with the lock held. Every steady call of a stateful model runs this closure."""
        calls = self._calls

        def locked(*args: Any) -> T:
            if (thread := get_ident()) in calls:
                return action(*args)
            try:
                calls[thread] = may_write
                if len(calls) > 1:
                    self._wait(thread)
                return action(*args)
            finally:
                del calls[thread]
                if self._waiting:
                    self._notify()

        return locked

    def parts(self) -> tuple[dict[int, MayWrite], Callable[[int], None], Callable[[], None]]:
        """What a native entry needs in order to do as `around` does."""
        return self._calls, self._wait, self._notify

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        if (thread := get_ident()) in self._calls:
            yield
            return
        try:
            self._calls[thread] = writer
            self._wait(thread)
            yield
        finally:
            del self._calls[thread]
            self._notify()

    def _notify(self) -> None:
        with self._has_left:
            self._has_left.notify_all()

    def _earlier(self, thread: int) -> dict[int, MayWrite]:
        calls = self._calls.copy()
        while calls.popitem()[0] != thread:
            pass
        return calls

    def _wait(self, thread: int) -> None:
        if self in HELD.get():
            return
        # In order, since a `MayWrite` reads the state, which earlier writers must be done with.
        for other, may_write in self._earlier(thread).items():
            if may_write():
                self._wait_for(other, thread)
        for other in self._earlier(thread):
            if self._calls[thread]():
                self._wait_for(other, thread)

    def _wait_for(self, other: int, thread: int) -> None:
        with self._has_left:
            self._waiting += 1
            try:
                while other in self._earlier(thread):
                    # Not for ever, since Ctrl-C can stop the other thread just before it notifies.
                    self._has_left.wait(timeout=1)
            finally:
                self._waiting -= 1


# The locks of the running call. The tasks that it forks inherit them, and so do not wait for it.
HELD: ContextVar[tuple[StateLock, ...]] = ContextVar("held", default=())


def under(
    locks: Sequence[StateLock], may_write: MayWrite, action: Callable[..., T]
) -> Callable[..., T]:
    """`action` with the locks around it. They come sorted by `id`, so that none can deadlock."""
    for lock in reversed(locks):
        action = lock.around(may_write, action)
    return action
