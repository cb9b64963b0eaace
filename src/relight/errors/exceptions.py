"""The exceptions that users see."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from relight.errors.source import Label, Span, printable


class Error(Exception):
    """The base of every exception that relight raises."""

    __module__ = "relight"


class ArchiveError(Error):
    """A file that is missing, damaged, or not a TorchScript archive."""

    __module__ = "relight"


class LimitError(Error):
    """An input past a stated limit."""

    __module__ = "relight"


class SaveError(Error):
    """A program that cannot be written as an archive."""

    __module__ = "relight"


class SaveWarning(UserWarning):
    """A name or a type that callers of a saved archive will find changed."""

    __module__ = "relight"


class LibraryWarning(UserWarning):
    """Calls that a compiled library has no code for, though its model would answer them."""

    __module__ = "relight"


class TracerWarning(UserWarning):
    """A trace that holds for fewer inputs than the code that it was made from."""

    __module__ = "relight"


class CompileError(Error):
    """Code that cannot be compiled."""

    __module__ = "relight"

    def __init__(
        self, message: str, at: Label | None = None, notes: Sequence[Label] = (), help: str = ""
    ) -> None:
        super().__init__(message)
        self.message = message
        self.at = at
        self.notes = notes
        self.help = help
        # The calls that were being compiled, innermost first.
        self.calls: list[Frame] = []

    def __str__(self) -> str:
        parts = [printable(self.message)]
        if self.at:
            span = self.at.span
            parts = [f"{span.location()}:{span.character + 1}: error: {parts[0]}"]
            parts += [note.span.excerpt("-", note.text) for note in self.notes]
            parts.append(span.excerpt("^", self.at.text))
        if self.help:
            parts.append(f"help: {printable(self.help)}")
        for function, span in self.calls:
            parts.append(
                f"{span.location()}: note: compiled for this call in `{printable(function)}`"
            )
            parts.append(span.excerpt("-"))
        return "\n".join(filter(None, parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return CompileError, (str(self),)


class UnsupportedError(CompileError):
    """Valid code that needs an operator or a feature which relight lacks."""

    def __init__(self, what: str, at: Label | None = None, help: str = "") -> None:
        super().__init__(f"relight does not support {what}", at, help=help)
        self.what = what


class Frame(NamedTuple):
    """One call in a program's stack."""

    function: str
    span: Span

    def __str__(self) -> str:
        original = self.span.original()
        place = original or self.span
        # A traced model keeps the original location, but not the text.
        excerpt = place.excerpt() or self.span.excerpt()
        heading = f"  {place.location()}, in {printable(self.function)}"
        return f"{heading}\n{textwrap.indent(excerpt, '    ')}".rstrip()


class ExecutionError(Error):
    """A call that failed. Where the cause is a built-in exception, this is one of those too."""

    __module__ = "relight"
    _builtin: type[Exception] = Exception
    # Whether relight lacks something. A program cannot catch that, since Python would not raise it.
    _is_refusal = False

    def __init__(self, message: str) -> None:
        Exception.__init__(self, message)
        self._frames: list[Frame] = []

    def __str__(self) -> str:
        message = printable(self.args[0])
        if not self._frames:
            return message
        stack = "\n".join(map(str, self._frames))
        return f"{message}\n\nCall stack of the model (most recent call last):\n{stack}"

    def __reduce__(self) -> tuple[Any, ...]:
        return program_error, (self._builtin, str(self))


_ERROR_CLASSES: dict[type[Exception], type[ExecutionError]] = {Exception: ExecutionError}


def program_error(builtin: type[Exception], message: str) -> ExecutionError:
    """An `ExecutionError` that is also an instance of `builtin`."""
    if builtin not in _ERROR_CLASSES:
        name = f"ExecutionError[{builtin.__name__}]"
        members = {"__module__": "relight", "_builtin": builtin}
        _ERROR_CLASSES[builtin] = type(name, (ExecutionError, builtin), members)
    return _ERROR_CLASSES[builtin](message)


def nearest_builtin(error: Exception) -> type[Exception]:
    return next(base for base in type(error).__mro__ if base.__module__ == "builtins")


def runtime_error(message: str) -> ExecutionError:
    return program_error(RuntimeError, message)


def index_error(message: str) -> ExecutionError:
    return program_error(IndexError, message)


def unsupported(what: str) -> ExecutionError:
    error = program_error(NotImplementedError, f"relight does not support {what}")
    error._is_refusal = True
    return error
