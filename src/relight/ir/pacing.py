"""Keeps compiling on another thread from slowing the calls that the Python engine answers.

Two threads that both run Python share the GIL badly: each NumPy call gives it away, and then waits
to get it back. So long work calls `give_way` often, where the compiling thread sleeps for its turn.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar

# The compiling thread works for about this long, and then sleeps for a little longer. So a call
# takes under twice its usual time.
_TURN_SECONDS, _MOST_SLEEP_SECONDS = 0.001, 0.005
_SLEEP_PER_WORK = 1.3

# One item for each call that the Python engine is answering.
ANSWERING: list[None] = []


class Cancelled(BaseException):
    """Nothing wants the work any more. An `Exception` would be taken for a fault."""


class Pace:
    def __init__(self) -> None:
        self.is_cancelled = False
        self._turn_start = time.perf_counter()

    def give_way(self) -> None:
        if self.is_cancelled:
            raise Cancelled
        self.rest()

    def rest(self, *traced: object) -> None:
        worked = time.perf_counter() - self._turn_start
        if ANSWERING and worked < _TURN_SECONDS:
            return
        if ANSWERING:
            time.sleep(min(worked * _SLEEP_PER_WORK, _MOST_SLEEP_SECONDS))
        self._turn_start = time.perf_counter()


# Set only in the context of work on another thread.
PACE: ContextVar[Pace | None] = ContextVar("pace", default=None)


@contextlib.contextmanager
def giving_way_at_calls(pace: Pace | None) -> Iterator[None]:
    """For work that cannot call `give_way`, and must not be cancelled, such as an import."""
    tracer = sys.gettrace()
    if pace and not tracer:
        sys.settrace(pace.rest)
    try:
        yield
    finally:
        if not tracer:
            sys.settrace(None)


def give_way() -> None:
    if pace := PACE.get():
        pace.give_way()
