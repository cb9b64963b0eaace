"""Keeps Python's collector out of compiling, and frees a compiler's garbage straight afterwards."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collecting_afterwards() -> Iterator[None]:
    """Collections in between would take a fifth of the time, and would age the garbage.

    That garbage has circles which hold the module and its weights. While it is young, collecting
    it looks at nothing else.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        if was_enabled:
            gc.enable()
