"""How compiled code is called. An *entry* runs a plan or scalar code, if its guards pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Takes the arguments and `export`, which converts the result for a caller outside the program.
Entry = Callable[[tuple[Any, ...], Callable[[Any], Any] | None], Any]

# What an entry returns for a call that it does not fit.
MISS: Any = object()
# An entry has this attribute if it writes to an array that it is given.
WRITES_ARGUMENTS = "writes_arguments"
# An entry has this attribute if it matters whether an argument requires grad or has a `.grad`.
SEES_MARKS = "sees_marks"


def site_of(entry: Entry) -> Any:
    """What has those attributes."""
    return getattr(entry, "__self__", (entry,))[-1]
