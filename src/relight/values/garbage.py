"""Pauses Python's cycle collector for work that makes very many objects."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused(*, then_collect: bool) -> Iterator[None]:
    """Collections double the time of parsing, and take a fifth of the time of compiling.

    `then_collect` is for work that leaves garbage, as compiling does: cycles that hold the module
    and its weights. The pause keeps them in the youngest generation, so collecting them looks at
    nothing else.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if then_collect:
            gc.collect(0)
        if was_enabled:
            gc.enable()
