"""Faults in work that only makes a call faster. The call goes on without that work."""

from __future__ import annotations

from relight.errors.exceptions import LimitError
from relight.errors.signals import raise_if_from_handler


def note_fault(error: Exception, activity: str) -> str:
    """Gives the reason for `explain`, and logs the traceback of what may be a bug in relight."""
    raise_if_from_handler(error)
    if isinstance(error, MemoryError):
        return f"there is no memory for {activity}"
    summary = str(error).partition("\n")[0]
    if isinstance(error, LimitError):
        return f"{activity} runs into a limit: {summary}"
    import logging  # Slow to import, and rarely needed.

    logging.getLogger("relight.faults").debug("%s failed", activity, exc_info=error)
    return f"{activity} failed with {type(error).__name__}: {summary}"
