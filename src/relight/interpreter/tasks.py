"""Runs forked calls on a pool of threads."""

from __future__ import annotations

import contextvars
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from relight.errors import raise_if_from_handler, runtime_error
from relight.tensor.modes import GRAD_MODE
from relight.types.structural import Type
from relight.values.futures import Future

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Set where no task may outlast the call that forked it. Each then runs as it is forked.
SERIAL = contextvars.ContextVar("serial", default=False)


@functools.cache
def _pool() -> Executor:
    from concurrent.futures import ThreadPoolExecutor  # Only a model that forks pays for this.

    return ThreadPoolExecutor(thread_name_prefix="relight-fork")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


class _Task:
    """Run by a worker or by a waiter, whichever comes first."""

    def __init__(self, value_type: Type, call: Callable[[], Any]) -> None:
        self.future = Future(value_type, self.run)
        self._call: Callable[[], Any] = call
        # From process to the claim that won there. `setdefault` is atomic, and needs no lock.
        self._claims: dict[int, object] = {}

    def run(self) -> None:
        claim = object()
        if self._claims.setdefault(os.getpid(), claim) is claim and not self.future.is_done:
            # An earlier claim was made by a thread that this process did not inherit.
            call, self._call = self._call if len(self._claims) == 1 else _lost, _lost
            self.future.complete_with(call)


def _lost() -> None:
    raise runtime_error("the task was running when the process forked, and cannot finish here")


def fork(value_type: Type, function: Callable[..., Any], *args: Any) -> Future:
    # NumPy keeps its error state in the context too.
    context = contextvars.copy_context()
    # The caller's gradient mode belongs to this thread.
    context.run(GRAD_MODE.set, GRAD_MODE.get())
    task = _Task(value_type, functools.partial(context.run, function, *args))
    if SERIAL.get():
        task.run()
        return task.future
    try:
        _pool().submit(task.run)
    except RuntimeError as error:  # Python is shutting down, or the system has no thread to spare.
        raise_if_from_handler(error)
        task.run()
    return task.future
