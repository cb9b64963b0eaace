"""A worker has one copy of each module, so a call locks the modules that it uses."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Iterable, Iterator

from relight.api.remote.cluster import distributed

_CHANGED = threading.Condition()
# The digests of the modules that running calls have locked.
_locked: set[str] = set()


class _ModuleLock:
    def __init__(self, digests: set[str]) -> None:
        self.digests = digests
        self.has_seceded = False

    def release(self) -> None:
        with _CHANGED:
            _locked.difference_update(self.digests)
            self.digests.clear()
            _CHANGED.notify_all()


_CURRENT: contextvars.ContextVar[_ModuleLock | None] = contextvars.ContextVar(
    "module_lock", default=None
)


@contextlib.contextmanager
def locking_modules(digests: Iterable[str]) -> Iterator[None]:
    lock = _ModuleLock(set(digests))
    with _CHANGED:
        _CHANGED.wait_for(lambda: _locked.isdisjoint(lock.digests))
        _locked.update(lock.digests)
    token = _CURRENT.set(lock)
    try:
        yield
    finally:
        _CURRENT.reset(token)
        lock.release()


def secede() -> None:
    """Gives up the call's modules and thread before it waits for a call that may need them.

    The worker starts another thread, and loads another copy of a module if one is asked for.
    """
    if (lock := _CURRENT.get()) and not lock.has_seceded:
        lock.has_seceded = True
        lock.release()
        distributed.secede()
