"""What a mistyped name may have been meant for."""

from __future__ import annotations

from collections.abc import Iterable


def suggestion(name: str, known: Iterable[str]) -> str:
    """Empty if nothing is close."""
    import difflib

    close = difflib.get_close_matches(name, list(known), 1, 0.7)
    return f"did you mean `{close[0]}`?" if close else ""


def with_suggestion(message: str, name: str, known: Iterable[str]) -> str:
    hint = suggestion(name, known)
    return f"{message}; {hint}" if hint else message
