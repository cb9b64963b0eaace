"""What a mistyped name may have been meant for."""

from __future__ import annotations

from collections.abc import Iterable


def suggestion(name: str, known: Iterable[str]) -> str:
    """Empty if nothing is close."""
    import difflib

    def likeness(other: str) -> float:
        return difflib.SequenceMatcher(None, other, name).ratio()

    # Of equals, the first: `forward__0` before `forward__1`.
    best = max(
        sorted(difflib.get_close_matches(name, list(known), 5, 0.7)), key=likeness, default=""
    )
    return best and f"did you mean `{best}`?"


def with_suggestion(message: str, name: str, known: Iterable[str]) -> str:
    hint = suggestion(name, known)
    return f"{message}; {hint}" if hint else message
