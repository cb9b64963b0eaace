"""Sets the outcome of a call beside PyTorch's."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from relight.api.differences import Gap, Tolerance, gaps
from relight.api.objects.method import ScriptMethod
from relight.cli.arguments import Call
from relight.cli.calls import advising
from relight.cli.results import Fields, settled
from relight.native.dispatch.engine import Precision

# The half types have only three and two digits.
_BFLOAT16_SHARE = 3e-2
_EXACT = Tolerance(1e-4, 1e-2, (("float16", 4e-3), ("bfloat16", _BFLOAT16_SHARE)))
# A result of any dtype may come from products that were rounded to bfloat16.
TOLERANCES: dict[Precision, Tolerance] = {
    "exact": _EXACT,
    "bfloat16": _EXACT._replace(share=_BFLOAT16_SHARE, by_dtype=()),
}


def outcome_of(method: ScriptMethod, call: Call) -> tuple[Any, Any, Any]:
    """The result, and the arguments and keywords as the call left them. `call` is untouched."""
    args, keywords = copy.deepcopy(call)
    with advising(call):
        return copy.deepcopy(settled(method(*args, **keywords))), args, keywords


def outcome_gaps(
    method: ScriptMethod, ours: tuple[Any, ...], theirs: tuple[Any, ...], tolerance: Tolerance
) -> Iterator[Gap]:
    yield from gaps(ours[0], _named_like(settled(theirs[0]), ours[0]), "the result", tolerance)
    names = [formal.name for formal in method._formals]
    mine, others = ({**dict(zip(names, args)), **named} for _, args, named in (ours, theirs))
    for name, value in mine.items():
        if isinstance(value, np.ndarray):
            yield from gaps(value, others[name], f"`{name}` after the call", tolerance)


def _named_like(theirs: Any, ours: Any) -> Any:
    """For a class of a `.pt2` file, PyTorch gives a tuple, which lacks the fields that are None."""
    if isinstance(ours, Fields) and isinstance(theirs, tuple) and len(theirs) <= len(ours):
        theirs = dict(itertools.zip_longest(ours, theirs))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {key: _named_like(item, ours.get(key)) for key, item in theirs.items()}
    if isinstance(ours, (list, tuple)) and isinstance(theirs, (list, tuple)):
        return list(map(_named_like, theirs, ours)) if len(theirs) == len(ours) else theirs
    return theirs
