"""How large an archive's parts may be. SECURITY.md states these."""

from __future__ import annotations

from relight.errors import LimitError

ENTRIES = 100_000
DIRECTORY_BYTES = 32 << 20
# An archive may inflate to this many bytes, or to this many times its own size if that is more.
INFLATED_BYTES = 1 << 30
INFLATION = 100
# Once parsed, code and pickles take up to a few hundred times their size.
CODE_BYTES = 16 << 20
PICKLE_BYTES = 64 << 20
# Containers and objects inside each other.
NESTING = 100
# A pickle may mention a container many times, and each mention counts for all that is in it. It
# may come to this many values, and this many more for each of its bytes.
VALUES = 1 << 23
VALUES_PER_BYTE = 8


def check(amount: int, most: int, what: str) -> None:
    if amount > most:
        raise LimitError(f"{what} is past the limit of {most:,}")
