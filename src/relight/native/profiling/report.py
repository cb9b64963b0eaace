"""A profile, and its text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from relight.errors import printable

_MOST_STEPS, _MOST_LINES = 25, 15


class Timing(NamedTuple):
    seconds: float
    description: str
    location: str


@dataclass(frozen=True, repr=False)
class Profile:
    """Where the time of one call goes. Print it for the slowest parts.

    `seconds` is the whole call's. `steps` times each step of its plans, in order, and last the rest
    of the call. `lines` times each source line, slowest first. `fallbacks` gives a reason for
    each part that is not native code.
    """

    _heading: str
    seconds: float
    steps: tuple[Timing, ...]
    lines: tuple[Timing, ...]
    fallbacks: tuple[str, ...]

    def __repr__(self) -> str:
        text = [self._heading, f"A call takes {duration(self.seconds)}."]
        if self.steps:
            text += ["", "By step:", *self._table(_alike_together(self.steps), _MOST_STEPS)]
        if self.lines:
            text += ["", "By source line:", *self._table(self.lines, _MOST_LINES)]
        if self.fallbacks:
            text += ["", *(f"not native: {reason}" for reason in dict.fromkeys(self.fallbacks))]
        return printable("\n".join(text))

    def _table(self, timings: Iterable[Timing], most: int) -> Iterator[str]:
        rows = sorted(timings, reverse=True)
        if rest := rows[most:]:
            rows[most:] = [Timing(sum(row.seconds for row in rest), f"{len(rest)} more", "")]
        for seconds, description, location in rows:
            share = seconds / (self.seconds or 1)
            place = f"  ({location})" if location else ""
            yield f"{duration(seconds):>11} {share:6.1%}  {description}{place}"


def _alike_together(steps: Iterable[Timing]) -> Iterator[Timing]:
    groups: dict[tuple[str, str], list[float]] = defaultdict(list)
    for seconds, description, location in steps:
        groups[description, location].append(seconds)
    for (description, location), each in groups.items():
        text = f"{len(each)} x {description}" if len(each) > 1 else description
        yield Timing(sum(each), text, location)


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.2f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
