"""Makes names that saved code can spell, from a model's own."""

from __future__ import annotations

import re


def as_identifier(text: str) -> str:
    """In ASCII. It may still be a keyword."""
    return re.sub(r"\W|^(?=\d|$)", "_", text, flags=re.ASCII)


class ClassNames:
    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def qualify(self, name: str) -> str:
        """A name that no other class has, numbered in PyTorch's way."""
        name = as_identifier(name[:100])
        count = self._counts[name] = self._counts.get(name, -1) + 1
        return f"__torch__.___torch_mangle_{count}.{name}" if count else f"__torch__.{name}"
