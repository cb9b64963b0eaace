"""Lets `explain` see where a call leaves native code for the Python engine."""

from __future__ import annotations

from collections import Counter
from contextvars import ContextVar

# How often each dispatcher has missed, and each excerpt of a host program has been run.
DETOURS: ContextVar[Counter[object] | None] = ContextVar("detours", default=None)


def note_detour(cause: object) -> None:
    if (detours := DETOURS.get()) is not None:
        detours[cause] += 1
