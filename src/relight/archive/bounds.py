"""How large an archive's parts may be. SECURITY.md states these."""

from __future__ import annotations

from relight.errors import LimitError

ENTRIES = 100_000
DIRECTORY_BYTES = 32 << 20
# The entries' extra fields, over which `zipfile` takes quadratic time.
EXTRA_FIELD_BYTES = 4 << 20
# An archive may inflate to this many bytes, or to this many times its own size if that is more.
INFLATED_BYTES = 1 << 30
INFLATION = 100
CODE_BYTES = 16 << 20
PICKLE_BYTES = 64 << 20
# Each JSON record of an exported program, and each of its guards and sizes.
JSON_BYTES = 128 << 20
EXPRESSION_CHARACTERS = 20_000
# Branches, loops and blocks inside each other, in an exported program.
GRAPH_NESTING = 50
# Ordinary code has a token for every three or four bytes.
CODE_TOKENS = 2_500_000
# A statement of a method, with its blocks. Python parses it in one go.
STATEMENT_TOKENS = 500_000
# Blocks of code inside each other.
BLOCK_NESTING = 2000
# For all that loading makes, but for tensors.
LOADING_BYTES = 1 << 30
# Processor time: so much, and more for each byte that is made. That is about twice what it takes.
LOADING_SECONDS = 4
LOADING_SECONDS_PER_BYTE = 7e-9
# What `__setstate__` may take besides, for each byte of tensors in the file.
RESTORED_BYTES_PER_BYTE = 8
RESTORING_SECONDS_PER_BYTE = 20e-9
# For all the debug records that are ever read, and for the time of each.
DEBUG_BYTES = 256 << 20
DEBUG_SECONDS = 2
# For a command that compiles an archive's methods only to describe them. Each MB of a
# traced model takes about three seconds.
VIEWING_SECONDS = 60
# Containers and objects inside each other.
NESTING = 100
DIMENSIONS = 64
# A pickle may mention a container many times, and each mention counts for all that is in it. It
# may come to this many values, and this many more for each of its bytes.
VALUES = 1 << 23
VALUES_PER_BYTE = 8


def check(amount: int, most: int, what: str) -> None:
    if amount > most:
        raise LimitError(f"{what} is past the limit of {most:,}")
