"""Runs functions as generated Python, and gives failures the model's own call stack."""

from __future__ import annotations

import contextvars
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from relight.errors import (
    Error,
    ExecutionError,
    Frame,
    LimitError,
    nearest_builtin,
    program_error,
    raise_if_from_handler,
)
from relight.interpreter.codegen import FindOsrHook, Link, generate
from relight.interpreter.writer import frames_at
from relight.ir.function import Function
from relight.tensor.modes import IS_IN_CALL

T = TypeVar("T")

# NumPy keeps its error state in the context. To set that directly costs a tenth of `np.errstate`.
_context = contextvars.Context()
_context.run(np.seterr, all="ignore")
_QUIET_NUMPY = tuple(_context.items())


class PythonEngine:
    """With a `link`, calls between functions go wherever that says.

    Code that `is_metered` answers to the call's budget.
    """

    def __init__(
        self,
        link: Link | None = None,
        find_osr_hook: FindOsrHook | None = None,
        is_metered: bool = False,
    ) -> None:
        self._is_metered = is_metered
        self._find_osr_hook = find_osr_hook
        self._link = link or (lambda function, in_loop: self.compiled(function))
        self._compiled: dict[Function, Callable[..., Any]] = {}

    def start_metering(self) -> None:
        if not self._is_metered:
            self._is_metered = True
            self._compiled.clear()

    def compiled(self, function: Function) -> Callable[..., Any]:
        if function not in self._compiled:
            self._compiled[function] = generate(
                function, self._link, self._find_osr_hook, self._is_metered
            )
        return self._compiled[function]

    def run(self, function: Function, args: tuple[Any, ...]) -> Any:
        return self.compiled(function)(*args)


def as_program(action: Callable[..., T], *args: Any) -> T:
    """Runs archive code on behalf of Python: whatever goes wrong comes out as a `relight.Error`."""
    try:
        return contextvars.copy_context().run(_as_call, action, args)
    except ExecutionError as error:
        error._frames[:0] = _model_frames(error)
        failure: Error = error.with_traceback(None)
    except (Error, Warning, OSError):
        raise
    except RecursionError as error:
        raise_if_from_handler(error)
        failure = LimitError(
            "the program's calls or expressions are nested too deeply "
            f"for Python's recursion limit of {sys.getrecursionlimit()}"
        )
    except Exception as error:
        raise_if_from_handler(error)
        builtin = nearest_builtin(error)
        failure = program_error(builtin, f"{builtin.__name__}: {error}")
        failure._frames = _model_frames(error)
    try:
        # Only the failure of a custom operator has a cause, which holds its Python traceback.
        raise failure from failure.__cause__
    finally:
        del failure  # Its traceback holds this frame, and that circle would hold the model.


def begin_call() -> None:
    """Marks the present context as a call's own, and silences NumPy's warnings in it."""
    IS_IN_CALL.set(True)
    for variable, value in _QUIET_NUMPY:
        variable.set(value)


def _as_call(action: Callable[..., T], args: tuple[Any, ...]) -> T:
    begin_call()
    return action(*args)


def _model_frames(error: BaseException) -> list[Frame]:
    places = traceback.walk_tb(error.__traceback__)
    found = (frames_at(frame.f_globals, line) for frame, line in places)
    return [frame for frames in found for frame in frames]
