"""Finds every compile error in a file, without running it. This is `relight check`.

Start with `checker.py`. `reading.py` reads the file, `marks.py` finds what it scripts, and
`omissions.py` picks the statements to leave out so that compiling gets past an error.
"""

from __future__ import annotations

import tokenize
from pathlib import Path

from relight.api.checking.checker import Checker, Findings
from relight.errors import CompileError, LimitError
from relight.frontend.python.source.definitions import parse_strictly, source_of

__all__ = ["Findings", "check_file"]


def check_file(path: str | Path) -> Findings:
    """A file that cannot be read or parsed has that as its one error."""
    if Path(path).suffix == ".ipynb":
        # Its JSON would pass for one expression, and so for a file with no errors.
        return _failure("the file is a notebook", "export it as a Python file first")
    try:
        with tokenize.open(path) as file:
            source = source_of(str(path), file.read())
    except OSError as fault:
        return _failure(f"the file cannot be read: {fault.strerror}")
    except (SyntaxError, UnicodeError) as fault:
        return _failure(f"the file is not Python source: {fault}")
    try:
        return Checker(source, parse_strictly(source)).findings()
    except CompileError as error:
        return Findings([error], [], 0)
    except (LimitError, RecursionError):
        return _failure("the code is nested too deeply")


def _failure(message: str, help: str = "") -> Findings:
    return Findings([CompileError(message, help=help)], [], 0)
