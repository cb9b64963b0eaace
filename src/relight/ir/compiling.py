"""The lock under which graphs and classes are built on first use, in whichever thread."""

from __future__ import annotations

import enum
import functools
import os
import threading
from typing import TypeVar

T = TypeVar("T")


class ForkOrder(enum.IntEnum):
    """A thread that holds one of these locks may wait for a later one, but not for an earlier."""

    TASKS = 0
    GRAPHS = 1
    LLVM = 2
    SITES = 3


_FORK_LOCKS: dict[ForkOrder, threading.RLock] = {}
_held_for_fork: list[threading.RLock] = []


def hold_across_fork(lock: threading.RLock, order: ForkOrder) -> None:
    """A child that was forked while another thread held it would wait for ever."""
    _FORK_LOCKS[order] = lock


def _before_fork() -> None:
    # Looked up one by one, since the work that it waits for may add a lock.
    for order in ForkOrder:
        if lock := _FORK_LOCKS.get(order):
            lock.acquire()
            _held_for_fork.append(lock)


def _after_fork() -> None:
    held, _held_for_fork[:] = _held_for_fork[::-1], []
    for lock in held:
        lock.release()


COMPILING = threading.RLock()
hold_across_fork(COMPILING, ForkOrder.GRAPHS)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


class CompiledProperty(functools.cached_property[T]):
    """Computed under `COMPILING`, so that no fork inherits 3.11's `cached_property` lock held."""

    def __get__(self, instance: object, owner: type | None = None) -> T:  # type: ignore[override]
        with COMPILING:
            return super().__get__(instance, owner)
