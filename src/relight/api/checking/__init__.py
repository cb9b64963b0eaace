"""Finds every compile error in a file, without running it."""

from __future__ import annotations

import tokenize
from pathlib import Path

from relight.api.checking.checker import Checker, Findings
from relight.errors import CompileError, LimitError
from relight.frontend.python.sources import parse_strictly, source_of

__all__ = ["Findings", "check_file"]


def check_file(path: str | Path) -> Findings:
    """A file that cannot be read or parsed has that as its one error."""
    try:
        with tokenize.open(path) as file:
            source = source_of(str(path), file.read())
    except (OSError, SyntaxError, UnicodeError) as fault:
        cause = getattr(fault, "strerror", None) or fault
        return Findings([CompileError(f"the file cannot be read: {cause}")], [], 0)
    try:
        return Checker(source, parse_strictly(source)).findings()
    except CompileError as error:
        return Findings([error], [], 0)
    except (LimitError, RecursionError):
        return Findings([CompileError("the code is nested too deeply")], [], 0)
