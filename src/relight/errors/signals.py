"""Tells the exceptions of signal handlers from the faults of the code that they interrupt.

Python runs a handler between any two instructions of the main thread, and it may raise any class.
So an `except` clause that drops or converts a built-in class first calls `raise_if_from_handler`.
"""

from __future__ import annotations

import functools
import itertools
import os
from types import CodeType, FrameType
from typing import Any

# The file name of the functions that relight generates.
GENERATED_FILE = "<relight>"
_OUR_FILES = GENERATED_FILE, os.path.dirname(os.path.dirname(__file__)) + os.sep


def raise_if_from_handler(error: BaseException) -> None:
    """Raises `error` again if a signal's handler is among the frames that it has left."""
    entry = error.__traceback__
    while entry and (entry := entry.tb_next):
        frame = entry.tb_frame
        if not frame.f_code.co_filename.startswith(_OUR_FILES) and _is_handler(frame):
            raise error


def _is_handler(frame: FrameType) -> bool:
    """A handler may have removed itself, or deleted its arguments, so either sign will do."""
    import signal

    code, variables = frame.f_code, frame.f_locals
    named = [variables.get(name) for name in code.co_varnames]
    # `*args` is a tuple.
    values = (each for value in named for each in (value if type(value) is tuple else [value]))
    return any(
        type(number) is int and type(interrupted) is FrameType
        for number, interrupted in itertools.pairwise(values)
    ) or any(_code_of(signal.getsignal(number)) is code for number in signal.valid_signals())


def _code_of(handler: Any) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    if not callable(handler):
        return None  # `SIG_DFL` is an enum member, and its class's `__call__` makes members.
    function = handler if hasattr(handler, "__code__") else type(handler).__call__
    return getattr(function, "__code__", None)
