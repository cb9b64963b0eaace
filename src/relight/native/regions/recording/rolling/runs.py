"""Lists with as many items as a loop has trips, at a cost that does not grow with their length.

One entry of a list may be a `Run`, which stands for many items. Code that does not know of
runs must first have the list expanded.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from relight.native.shapes.symbolic import BySize
from relight.tensor.budget import spend
from relight.tensor.core import Tensor
from relight.tensor.primitive import UntraceableError
from relight.values.footprint import TENSOR_BYTES
from relight.values.objects import Object
from relight.values.traversal import reachable


class Series:
    """Items that are made when they are asked for, and then stay the same objects.

    `rows` gives all of them as tensors with a leading dimension, or None if it cannot. Several
    such tensors take turns in supplying the items.
    """

    def __init__(
        self, count: int, make: Callable[[int], Any], rows: Callable[[], list[Tensor] | None]
    ) -> None:
        self.count = count
        self.rows = rows
        self._make = make
        self._made = BySize()

    def item(self, position: int) -> Any:
        return self._made.make(position, self._make)


@dataclass(frozen=True, eq=False)
class Run:
    """`count` items of a series from `first` on, with `direction` 1 or -1."""

    series: Series
    first: int
    count: int
    direction: int = 1

    def item(self, position: int) -> Any:
        return self.series.item(self.first + position * self.direction)

    def part(self, start: int, count: int) -> Run:
        return Run(self.series, self.first + start * self.direction, count, self.direction)

    def reversed(self) -> Run:
        last = self.first + (self.count - 1) * self.direction
        return Run(self.series, last, self.count, -self.direction)


@dataclass(frozen=True, eq=False)
class Earlier:
    """In the body of a loop, what a growing list holds from before this trip.

    `ask_for` has the next recording of the body spell out that many more of its last items.
    """

    count: Any
    ask_for: Callable[[int], None]


class DeferredTuple(list[Any]):
    """A tuple with runs. It is made a true tuple before it is stored or passed anywhere."""

    made: tuple[Any, ...] | None = None

    def forced(self) -> tuple[Any, ...]:
        self.made = self.made or tuple(spelt_out(self))
        return self.made


def has_runs(items: Sequence[Any]) -> bool:
    return not {Run, Earlier}.isdisjoint(map(type, items))


def groups(items: Sequence[Any]) -> Iterator[tuple[Run | Earlier | list[Any], Any]]:
    """Each run, and each list of the plain items between them, with its length."""
    for is_run, group in itertools.groupby(items, lambda item: type(item) in (Run, Earlier)):
        if is_run:
            yield from ((run, run.count) for run in group)
        else:
            plain = list(group)
            yield plain, len(plain)


def length(items: Sequence[Any]) -> Any:
    return sum(count for _, count in groups(items))


def _run(entry: Run | Earlier) -> Run:
    if isinstance(entry, Earlier):
        raise UntraceableError("it goes over a list that it also makes longer")
    return entry


def spelt_out(items: Sequence[Any]) -> list[Any]:
    result: list[Any] = []
    for group, count in groups(items):
        spend(count * TENSOR_BYTES)
        result += group if isinstance(group, list) else map(_run(group).item, range(count))
    return result


def backwards(items: Sequence[Any]) -> list[Any]:
    return [_run(item).reversed() if has_runs([item]) else item for item in reversed(items)]


def between(items: Sequence[Any], start: int, end: int) -> list[Any]:
    """The entries for the items from `start` to `end`."""
    result: list[Any] = []
    for group, count in groups(items):
        low, high = max(start, 0), min(end, count)
        if isinstance(group, list):
            result += group[low : max(high, 0)]
        elif low < high:
            result.append(_run(group).part(low, high - low))
        start, end = start - count, end - count
    return result


def _holds_no_list(value: Any) -> bool:
    """An object's attributes are with the recorder. A long list of numbers is quickly passed."""
    is_flat = type(value) is list and {*map(type, value)} <= {int, float, Tensor}
    return is_flat or isinstance(value, Object)


def expand(root: Any) -> None:
    """Spells out, in place, every list in `root`."""
    for part in reachable(root, prune=_holds_no_list):
        if type(part) is list and has_runs(part):
            part[:] = spelt_out(part)
