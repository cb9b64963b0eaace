"""How far relight's answer is from PyTorch's."""

from __future__ import annotations

import copy
import enum
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from relight.api.method import ScriptMethod
from relight.cli.arguments import Call
from relight.cli.calls import advising
from relight.cli.results import settled

DEFAULT_TOLERANCE = 1e-4
# The half types have only three and two digits.
_HALF_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
# Smaller values are held to the same absolute error as this one.
_LEAST_SCALE = 1e-2


class Gap(NamedTuple):
    """`error` is relative to the largest magnitude there. `fault` is empty if it is tolerated."""

    error: float
    fault: str


def outcome_of(method: ScriptMethod, call: Call) -> tuple[Any, Any, Any]:
    """The result, and the arguments and keywords as the call left them. `call` is untouched."""
    args, keywords = copy.deepcopy(call)
    with advising(call):
        return copy.deepcopy(settled(method(*args, **keywords))), args, keywords


def gaps(
    method: ScriptMethod, ours: tuple[Any, ...], theirs: tuple[Any, ...], tolerance: float | None
) -> Iterator[Gap]:
    """Between two outcomes of a call."""
    yield from _gaps(ours[0], settled(theirs[0]), "the result", tolerance)
    names = [formal.name for formal in method._formals]
    mine, others = ({**dict(zip(names, args)), **named} for _, args, named in (ours, theirs))
    for name, value in mine.items():
        if isinstance(value, np.ndarray):
            yield from _gaps(value, others[name], f"`{name}` after the call", tolerance)


def _gaps(ours: Any, theirs: Any, place: str, tolerance: float | None) -> Iterator[Gap]:
    ours, theirs = _comparable(ours), _comparable(theirs)
    if _kind(ours) != _kind(theirs):
        yield Gap(math.inf, f"{place} is {_kind(ours)}, and PyTorch's is {_kind(theirs)}")
    elif isinstance(ours, (dict, list, tuple)):
        for key in ours if isinstance(ours, dict) else range(len(ours)):
            yield from _gaps(ours[key], theirs[key], f"{place}[{key!r}]", tolerance)
    elif isinstance(ours, (np.ndarray, float, complex)):
        yield _array_gap(np.asarray(ours), np.asarray(theirs), place, tolerance)
    elif ours != theirs:
        yield Gap(math.inf, f"{place} is {ours!r}, and PyTorch's is {theirs!r}")


def _comparable(value: Any) -> Any:
    return value.name if isinstance(value, enum.Enum) else value


def _kind(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name}{list(value.shape)}"
    if isinstance(value, dict):
        return f"a dict of {list(value)}"
    if isinstance(value, (list, tuple)):
        return f"a {type(value).__name__} of {len(value)}"
    return f"a `{type(value).__name__}`"


def _array_gap(ours: Any, theirs: Any, place: str, tolerance: float | None) -> Gap:
    if ours.dtype.kind in "biu":
        count = np.count_nonzero(ours != theirs)
        fault = f"{place} differs in {count:,} of {ours.size:,} elements"
        return Gap(math.inf, fault) if count else Gap(0, "")
    if tolerance is None:
        tolerance = _HALF_TOLERANCES.get(ours.dtype.name, DEFAULT_TOLERANCE)
    wide = np.complex128 if ours.dtype.kind == "c" else np.float64
    ours, theirs = ours.astype(wide), theirs.astype(wide)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return Gap(math.inf, f"{place} has NaN or infinity in other places than PyTorch's")
    scale = np.abs(theirs[finite]).max(initial=_LEAST_SCALE)
    distance = np.abs(ours[finite] - theirs[finite]).max(initial=0)
    fault = f"{place} is off by {distance:.3g}, where its values reach {scale:.3g}"
    return Gap(float(distance / scale), fault if distance > tolerance * scale else "")
