"""Exceptions of the user's own classes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relight.types.nominal import Method


def derive_exception(original: type[BaseException], names: Sequence[str]) -> Any:
    """A subclass whose methods `names` run what is later put in its `relight_specials`."""
    specials: dict[str, Method] = {}

    def compiled(name: str) -> Callable[[BaseException], Any]:
        return lambda error: specials[name].run(error)

    members = {name: compiled(name) for name in names}
    own = {"__module__": "relight", "relight_specials": specials}
    return type(original.__name__, (original,), {**members, **own})
