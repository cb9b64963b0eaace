"""The lock that makes the calls which change a module's state take turns."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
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
        # In the order of arrival, each with its thread.
        self._calls: dict[object, tuple[int, MayWrite]] = {}
        self._has_left = threading.Condition()
        self._waiting = 0

    def run(self, may_write: MayWrite, action: Callable[..., T], *args: Any) -> T:
        key = object()
        try:
            self._enter(key, may_write)
            return action(*args)
        finally:
            self._leave(key)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        key = object()
        try:
            self._enter(key, writer)
            yield
        finally:
            self._leave(key)

    def _enter(self, key: object, may_write: MayWrite) -> None:
        self._calls[key] = threading.get_ident(), may_write
        if len(self._calls) > 1:
            self._wait(key, may_write)

    def _leave(self, key: object) -> None:
        self._calls.pop(key, None)
        if self._waiting:
            with self._has_left:
                self._has_left.notify_all()

    def _wait(self, key: object, may_write: MayWrite) -> None:
        earlier = self._calls.copy()
        while earlier.popitem()[0] is not key:
            pass
        thread = threading.get_ident()
        if self in HELD.get() or any(owner == thread for owner, _ in earlier.values()):
            return
        # In order, since a `MayWrite` reads the state, which earlier writers must be done with.
        for other, (_, other_may_write) in earlier.items():
            if other in self._calls and other_may_write():
                self._wait_for(other)
        for other in earlier:
            if other in self._calls and may_write():
                self._wait_for(other)

    def _wait_for(self, other: object) -> None:
        with self._has_left:
            self._waiting += 1
            try:
                self._has_left.wait_for(lambda: other not in self._calls)
            finally:
                self._waiting -= 1


# The locks of the running call. The tasks that it forks inherit them, and so do not wait for it.
HELD: ContextVar[tuple[StateLock, ...]] = ContextVar("held", default=())


def under(
    locks: Sequence[StateLock], may_write: MayWrite, action: Callable[..., T]
) -> Callable[..., T]:
    """`action` with the locks around it. They come sorted by `id`, so that none can deadlock."""
    for lock in reversed(locks):
        action = functools.partial(lock.run, may_write, action)
    return action
