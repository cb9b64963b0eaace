"""Calls a method for one file of a folder, here or on a worker. An error becomes a `Failure`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from relight.api.objects.isolation import call_isolated
from relight.api.objects.method import ScriptMethod
from relight.cli.arguments import Call
from relight.cli.calls import advising
from relight.cli.results import settled
from relight.errors import Error


class Failure(NamedTuple):
    message: str


def attempt(action: Callable[..., Any], *args: Any) -> Any:
    try:
        return action(*args)
    except Error as error:
        return Failure(str(error))
    except MemoryError:
        return Failure("there is not enough memory")


def answer(method: ScriptMethod, call: Call) -> Any:
    """From the archive's saved state, so that neither the order of files nor the worker matters."""
    with advising(call):
        return call_isolated(method, *call, keep=lambda result: copy.deepcopy(settled(result)))
