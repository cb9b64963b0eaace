"""A future, as the caller holds it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relight.errors import unsupported
from relight.interpreter.engine import as_program
from relight.types.structural import Type
from relight.values.futures import Future


class ScriptFuture:
    """The result of a call that the model forked. It may be passed back to the model."""

    def __init__(self, future: Future, export: Callable[[Any, Type], Any]) -> None:
        self._future = future
        self._export = export

    def wait(self) -> Any:
        """The call's result, once it has one. Raises the call's error if it failed."""
        return self._export(as_program(self._future.wait), self._future.value_type)

    def done(self) -> bool:
        """Whether `wait` would answer at once."""
        return self._future.is_done

    def __reduce__(self) -> Any:
        raise unsupported("copying or pickling a future")

    def __repr__(self) -> str:
        return repr(self._future)
