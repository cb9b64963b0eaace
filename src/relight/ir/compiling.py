"""The lock under which graphs and classes are built on first use, in whichever thread."""

from __future__ import annotations

import functools
import os
import threading
from typing import TypeVar

T = TypeVar("T")

COMPILING = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked in the middle would wait for ever on a thread that it did not inherit.
    os.register_at_fork(
        before=COMPILING.acquire,
        after_in_parent=COMPILING.release,
        after_in_child=COMPILING.release,
    )


class CompiledProperty(functools.cached_property[T]):
    """Computed under `COMPILING`, and so no fork finds the lock of Python 3.11's own class held."""

    def __get__(self, instance: object, owner: type | None = None) -> T:  # type: ignore[override]
        with COMPILING:
            return super().__get__(instance, owner)
