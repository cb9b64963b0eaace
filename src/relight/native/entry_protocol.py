"""How compiled code is called. An *entry* runs a variant of a site, if any fits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Takes the arguments and `export`, which converts the result for a caller outside the program.
Entry = Callable[[tuple[Any, ...], Callable[[Any], Any] | None], Any]

# What an entry returns for a call that it does not fit.
MISS: Any = object()


def site_of(entry: Entry) -> Any:
    """The `Site` whose variants it runs. A wrapper of an entry copies its `__self__`."""
    return entry.__self__[-1]  # type: ignore[attr-defined]
