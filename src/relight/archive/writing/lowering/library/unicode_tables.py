"""What this Python knows of Unicode, as strings that saved code can search."""

from __future__ import annotations

import functools
import sys
import unicodedata
from collections.abc import Callable
from typing import Any, Final

SEPARATOR: Final = ";"
# Added to a code point, so that all have as many digits, and their texts sort as they do.
OFFSET: Final = 10**7
WIDTH: Final = len(str(OFFSET))

_MAPPINGS = ("lower", "upper", "title", "casefold")
# The properties that are no method of `str`.
_PROPERTIES: dict[str, Callable[[str], bool]] = {
    "continues_identifier": lambda letter: f"a{letter}".isidentifier(),
    "is_case_ignorable": lambda letter: (
        f"aΣ{letter}".lower()[1] == "ς" and f"aΣ{letter}a".lower()[1] == "σ"  # noqa: RUF001
    ),
}


@functools.cache
def _assigned() -> str:
    every = map(chr, range(sys.maxunicode + 1))
    return "".join(each for each in every if unicodedata.category(each) not in ("Cn", "Co", "Cs"))


@functools.cache
def table_of(name: str) -> str:
    """A mapping is `;aA;bB;`. A property is the code points at which it comes and goes."""
    function: Any = _PROPERTIES.get(name) or getattr(str, name)
    if name in _MAPPINGS:
        pairs = (each + function(each) for each in _assigned() if function(each) != each)
        return SEPARATOR.join(["", *pairs, ""])
    codes = set(map(ord, filter(function, _assigned())))
    return "".join(str(OFFSET + bound) for bound in sorted(codes ^ {code + 1 for code in codes}))
