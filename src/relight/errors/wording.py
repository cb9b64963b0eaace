"""The grammar of messages."""

from __future__ import annotations

import re

# A vowel, but for the "you" of `Union`, or an initial whose name starts with one, as in `LSTM`.
_VOWEL_SOUND = r"(?i:[aeio]|u(?!ni|s[aeu]|int))|[FHLMNRSX][A-Z]"


def counted(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def an(name: object) -> str:
    """The name of a type, quoted and with its article: a `str`, an `int`."""
    return f"{'an' if re.match(_VOWEL_SOUND, str(name)) else 'a'} `{name}`"
