"""A worker has one copy of each module, so the calls that use it take turns."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Iterable, Iterator

from relight.api.remote.cluster import distributed

_CHANGED = threading.Condition()
# The digests of the modules that running calls have.
_taken: set[str] = set()


class _Turn:
    def __init__(self, digests: set[str]) -> None:
        self.digests = digests
        self.has_seceded = False

    def end(self) -> None:
        with _CHANGED:
            _taken.difference_update(self.digests)
            self.digests.clear()
            _CHANGED.notify_all()


_CURRENT: contextvars.ContextVar[_Turn | None] = contextvars.ContextVar("turn", default=None)


@contextlib.contextmanager
def turn_with(digests: Iterable[str]) -> Iterator[None]:
    turn = _Turn(set(digests))
    with _CHANGED:
        _CHANGED.wait_for(lambda: _taken.isdisjoint(turn.digests))
        _taken.update(turn.digests)
    token = _CURRENT.set(turn)
    try:
        yield
    finally:
        _CURRENT.reset(token)
        turn.end()


def step_aside() -> None:
    """Before a call waits for another, which may need its thread or its modules.

    The worker starts another thread, and loads another copy of a module if one is asked for.
    """
    if (turn := _CURRENT.get()) and not turn.has_seceded:
        turn.has_seceded = True
        turn.end()
        distributed.secede()
