"""The time and memory that the running call may take, if it has limits."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Protocol

from relight.errors import LimitError
from relight.tensor.core import Tensor


class Budget(Protocol):
    """What the engines ask of `api.limits.Meter`."""

    memory: int | None
    planning_seconds: float

    def spend(self, size: int = 0) -> None:
        """Raises `LimitError` if time is up, or if `size` bytes of Python objects do not fit."""

    def room(self) -> int:
        """How many bytes are left."""

    def charge(self, size: int) -> None:
        """Counts memory that native code holds. A negative size gives it back."""

    def out_of_memory(self) -> LimitError: ...

    def planning(self) -> AbstractContextManager[None]:
        """Time within it comes out of `planning_seconds`, so that planning makes no call fail."""


BUDGET: ContextVar[Budget | None] = ContextVar("budget", default=None)
current_budget = BUDGET.get

# Each lists values that the running call holds where Python's frames do not show them.
HOLDERS: list[Callable[[], list[object]]] = []

# What an operator may make without saying so: a tensor's header, or an item of a container.
STEP_BYTES = 256


def spend(size: int = STEP_BYTES) -> None:
    if (budget := current_budget()) is not None:
        budget.spend(size)


def room() -> int:
    budget = current_budget()
    return sys.maxsize if budget is None else budget.room()


def may_plan() -> bool:
    budget = current_budget()
    return budget is None or budget.planning_seconds > 0


def planning() -> AbstractContextManager[None]:
    budget = current_budget()
    return nullcontext() if budget is None else budget.planning()


def admit(*args: object) -> None:
    """Checks the limits before an operator, which cannot be interrupted and whose time grows with
    its operands."""
    if (budget := current_budget()) is None:
        return
    budget.spend(STEP_BYTES)
    if (most := budget.memory) is None:
        return
    for arg in args:
        # A nested tensor has no sizes to ask for.
        if type(arg) is Tensor and arg.numel > most and arg.numel > arg.storage.count(arg.dtype):
            raise LimitError(
                f"an expanded view of shape {list(arg.sizes)} has more elements than "
                f"the limit of {most:,} bytes could hold"
            )
