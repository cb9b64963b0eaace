"""Finds the paths of a region: records one, and then one that differs in each of its decisions.

For `x.squeeze(0) + y[:, -1]` with free sizes, the first path has decided that `x` has more than one
row and that `y` has a column. The opposites give a plan for one row, and one that raises.
"""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from relight.errors import Frame
from relight.native.library.coverage.choices import Decision, variable_of
from relight.native.library.coverage.conditions import Assignment, Condition
from relight.native.library.coverage.forms import Free
from relight.native.library.coverage.paths import Path, Recordings
from relight.native.library.coverage.world import Gap
from relight.tensor.budget import spend
from relight.tensor.core import Array

# A region that needs more than `_MANY_PLANS` is split. If it cannot be, it may have `_MOST_PLANS`.
_MANY_PLANS, _MOST_PLANS = 24, 48
_MOST_RAISING = 64
# A pinned size that can have this many values is taken to have any number.
_MANY_VALUES = 5
# How many values such a size gets a plan for, besides the examples'.
_MOST_PINNED, _MOST_PINNED_RAISING = 16, 2
_ORDINARY_SIZE = 7
_SWEPT = np.arange(260)


@dataclass
class Exploration:
    paths: list[Path] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    # Whether smaller regions may cover more, and the line that should then stand apart.
    wants_split: bool = False
    culprit: Frame | None = None

    def note(self, gap: Gap, wants_split: bool = True) -> None:
        self.gaps += [gap] * (gap not in self.gaps)
        if wants_split and not self.wants_split:
            self.wants_split, self.culprit = True, gap.frame


class Explorer:
    """With `may_split`, it stops after the examples' paths once a split is called for."""

    def __init__(self, recordings: Recordings, frees: Sequence[Free], may_split: bool) -> None:
        self._recordings, self._may_split = recordings, may_split
        self._expressions = recordings.expressions
        self._seeds = _seeds(frees)
        sizes = (variable_of(each) for each in frees if each.kind is int)
        self._ordinary = dict.fromkeys(sizes, _ORDINARY_SIZE)
        self._found = Exploration()
        self._pending = deque(self._seeds)
        # A trie of the sequences of conditions that are explored or queued, so none is tried twice.
        self._prefixes: dict[tuple[int, Condition], int] = {}
        # For `_overlooked`, by a size in the first example: the values that no path takes yet, and
        # how many of the paths they have been tested against.
        self._unswept: dict[int, tuple[Array, int]] = {}
        self._pins: Counter[tuple[Frame | None, bool]] = Counter()

    def run(self) -> Exploration:
        found, seeds_left = self._found, len(self._seeds)
        while self._pending and (seeds_left > 0 or not (found.wants_split and self._may_split)):
            spend(0)
            assignment, seeds_left = self._pending.popleft(), seeds_left - 1
            if not any(self._admits(path, assignment) for path in found.paths):
                if self._is_full():
                    break
                path = self._recordings.record(assignment, self._seeds)
                found.paths.append(path)
                if path.gap:
                    found.note(path.gap, wants_split=not path.is_hopeless)
                self._branch_from(path)
                if path.is_pinned and self._may_split:
                    # The other examples would be pinned too.
                    break
            if not (self._pending or found.gaps):
                self._pending += self._overlooked()
        return found

    def _admits(self, path: Path, assignment: Assignment) -> bool:
        return not self._expressions.failing(
            [each.condition for each in path.decisions], assignment
        )

    def _overlooked(self) -> list[Assignment]:
        """The solver is not complete, so this tries every small value of each size or int.

        Those that are equal in the first example move together, as they may have to.
        """
        seed, paths, hold = self._seeds[0], self._found.paths, self._expressions.hold
        assumed = [each.condition for each in paths[0].decisions if each.is_assumed]
        for value in dict.fromkeys(map(seed.__getitem__, self._ordinary)):
            moved = [each for each in self._ordinary if seed[each] == value]
            left, seen = self._unswept.get(value, (_SWEPT, 0))
            for path in paths[seen:]:
                swept = seed | dict.fromkeys(moved, left)
                is_open = hold(assumed, swept) & np.logical_not(hold(_path_condition(path), swept))
                left = left[np.broadcast_to(is_open, left.shape)]
            self._unswept[value] = left[1:], len(paths)
            if len(left):
                return [seed | dict.fromkeys(moved, int(left[0]))]
        return []

    def _is_full(self) -> bool:
        paths = self._found.paths
        raising = sum(path.has_raised for path in paths)
        most = _MANY_PLANS if self._may_split else _MOST_PLANS
        if len(paths) - raising < most and raising < _MOST_RAISING:
            return False
        # Splitting at the middle decision turns a product of the halves' paths into a sum.
        longest = max(paths, key=lambda path: (not path.has_raised, len(path.decisions)))
        frames = [*dict.fromkeys(each.frame for each in longest.decisions if each.frame)]
        reason = f"its sizes and flags lead to more than {len(paths)} different courses"
        self._found.note(Gap(reason, frames[len(frames) // 2] if frames else None))
        return True

    def _branch_from(self, path: Path) -> None:
        prefix = 0
        before: dict[Condition, None] = {}
        for decision in path.decisions:
            condition = decision.condition
            if condition in before:
                continue
            is_new = (prefix, condition.opposite) not in self._prefixes
            self._prefixes.setdefault((prefix, condition.opposite), len(self._prefixes) + 1)
            if is_new and not decision.is_assumed:
                self._try_opposite(path, [*before], decision)
            prefix = self._prefixes.setdefault((prefix, condition), len(self._prefixes) + 1)
            before[condition] = None

    def _solve(self, path: Path, conditions: Sequence[Condition]) -> Assignment | None:
        starts = path.assignment, path.assignment | self._ordinary
        return self._expressions.solve(conditions, starts)

    def _try_opposite(self, path: Path, before: list[Condition], decision: Decision) -> None:
        if decision.is_pin:
            self._try_other_values(path, before, decision)
        elif (other := self._solve(path, [*before, decision.condition.opposite])) is not None:
            self._pending.append(other)

    def _try_other_values(self, path: Path, before: list[Condition], pin: Decision) -> None:
        expression, expressions = pin.condition.expression, self._expressions
        # Other values are likely to raise too, if it was pinned by the line that has raised.
        is_for_error = path.has_raised and pin.frame == path.last_frame
        if self._pins[pin.frame, is_for_error] > _MOST_PINNED:
            return
        wanted, others = [*before, pin.condition.opposite], list[Assignment]()
        small = Path(dict.fromkeys(self._ordinary, 1) | _without_ints(path.assignment), [])
        while len(others) < _MOST_PINNED:
            other = self._solve(small, wanted) or self._solve(path, wanted)
            if other is None:
                break
            others.append(other)
            excess = expressions.values([expression], other)[expression]
            wanted.append(Condition(expressions.sum([([expression], 1), ((), -excess)]), "!="))
            if len(others) == _MANY_VALUES and not is_for_error:
                reason = "it needs to know a size or an int that is free, and has only some values"
                self._found.note(Gap(reason, pin.frame))
                path.is_pinned = True
            if len(others) >= _MANY_VALUES and (self._may_split or is_for_error):
                del others[_MOST_PINNED_RAISING:]
                break
        self._pins[pin.frame, is_for_error] += _MOST_PINNED // 2 if is_for_error else 1
        self._pending += others[: _MOST_PINNED + 1 - self._pins[pin.frame, is_for_error]]


def _path_condition(path: Path) -> list[Condition]:
    """Its conditions, but for the values that it has pinned only to word an error."""
    decisions = itertools.takewhile(
        lambda each: not (each.is_pin and path.has_raised and each.frame == path.last_frame),
        path.decisions,
    )
    return [each.condition for each in decisions]


def _without_ints(assignment: Assignment) -> Assignment:
    """What is left are flags, floats, strings and the oracle's answers."""
    return {
        variable: value
        for variable, value in assignment.items()
        if getattr(variable.name, "kind", None) is not int
    }


def _seeds(frees: Sequence[Free]) -> list[Assignment]:
    """One assignment for each example."""
    seeds: list[Assignment] = []
    for number in range(max((len(each.values) for each in frees), default=1)):
        seed = {}
        for free in frees:
            value = free.values[number % len(free.values)]
            is_whole = free.kind in (int, bool)
            seed[variable_of(free)] = (
                int(value) if is_whole else [*dict.fromkeys(free.values)].index(value)
            )
        seeds += [seed] * (seed not in seeds)
    return seeds
