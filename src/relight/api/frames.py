"""Reads the variables of a running Python frame."""

from __future__ import annotations

from types import FrameType
from typing import Any


def variables_of(frame: FrameType) -> dict[str, Any]:
    """For the frame of a function."""
    variables = frame.f_locals
    found = dict(variables)
    # Before Python 3.13 the frame keeps that dict, and so every value that is later deleted.
    if type(variables) is dict:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return found
