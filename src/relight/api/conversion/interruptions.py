"""Python code that runs in the middle of a script's call, and may read or change its globals."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# Takes the name of the Python code, and a function that runs it.
Interrupter = Callable[[str, Callable[[], Any]], Any]


def uninterrupted(name: str, run: Callable[[], Any]) -> Any:
    return run()


INTERRUPTER: ContextVar[Interrupter] = ContextVar("interrupter", default=uninterrupted)


def run_python(name: str, run: Callable[[], Any]) -> Any:
    return INTERRUPTER.get()(name, run)
