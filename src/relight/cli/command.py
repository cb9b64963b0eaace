"""What every command has in common.

A command is a module with `DESCRIPTION`, `EXAMPLES`, `add_arguments(parser)` and
`run(options) -> Report`. It raises `relight.Error` for what stops it, and prints nothing itself.
"""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from relight.errors import printable

# Text, or text with the name of a `rich` style for it.
Piece = str | tuple[str, str]
Line = str | list[Piece]


class Report(NamedTuple):
    """`--json` prints `data`. Otherwise `lines(data)` is, with control characters escaped."""

    data: Any
    lines: Callable[[Any], Iterable[Line]]
    has_failed: bool = False


class Command(Protocol):
    DESCRIPTION: str
    EXAMPLES: str

    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...

    def run(self, options: argparse.Namespace) -> Report: ...


def parser_of(name: str, command: Command) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"relight {name}",
        description=command.DESCRIPTION,
        epilog=f"examples:\n{command.EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        # Or a new flag could break a script that abbreviates an old one.
        allow_abbrev=False,
    )
    # Otherwise argparse takes `-1e-3` and `-inf` for options.
    parser._negative_number_matcher = re.compile(r"-\.?\d|-inf$")
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def number(kind: type[int] | type[float], may_be_zero: bool = False) -> Callable[[str], Any]:
    """The type of an option that is finite and above 0."""

    def read(text: str) -> Any:
        if not (0 < (value := kind(text)) < math.inf or (may_be_zero and value == 0)):
            least = "0 or more" if may_be_zero else "above 0"
            raise argparse.ArgumentTypeError(f"it must be a number {least}, not {text}")
        return value

    # argparse names it in its own error.
    read.__name__ = kind.__name__
    return read


def table(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
    """`alignments` has a `<` or a `>` for each column. No cell can start a line of its own."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        padded = (f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths))
        yield "  ".join(padded).rstrip()


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
