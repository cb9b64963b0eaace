"""What one trip hands to the next: loop variables, attributes, and the items of lists and dicts.

A first recording of the body takes all of it to stay as it is. Each difference found at the end is
noted as a `Change`, and the body is recorded again with a stand-in in that place, until a
recording finds just what it assumed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from relight.native.regions.recording.rolling import runs
from relight.native.regions.recording.rolling.affine import (
    Affine,
    Trips,
    affine,
    as_affine,
    as_program_value,
    is_whole,
)
from relight.native.regions.recording.rolling.loop_exit import LoopExit
from relight.native.regions.recording.rolling.runs import Earlier
from relight.native.regions.recording.varying_numbers import dtype_of
from relight.tensor.core import Number, Tensor
from relight.tensor.primitive import UntraceableError


class Replaced(NamedTuple):
    """A tensor or a number that takes any value, and keeps its dtype and layout."""


class Counting(NamedTuple):
    """An int that goes up by `step` in each trip."""

    step: int


class Parts(NamedTuple):
    """A tuple, list or dict that keeps its length, and whose items may have changes."""


class Growing(NamedTuple):
    """A list that gets `step` more items in each trip, and whose last `tail` are read."""

    step: int
    tail: int = 0


Change = Replaced | Counting | Parts | Growing
Path = tuple[Hashable, ...]


def _keys(container: Any) -> Iterable[Any]:
    return container if isinstance(container, dict) else range(len(container))


def _rebuilt(like: Any, item: Callable[[Any], Any]) -> Any:
    if isinstance(like, dict):
        return type(like)((key, item(key)) for key in like)
    return type(like)(item(key) for key in range(len(like)))


def _is_same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    first, second = as_affine(first), as_affine(second)
    if is_whole(first) and is_whole(second):
        difference = second - first
        return type(difference) is not Affine and not difference
    return (
        type(first) is type(second) and type(first) in (float, str) and repr(first) == repr(second)
    )


def has_same_items(first: Any, second: Any) -> bool:
    return list(_keys(first)) == list(_keys(second)) and all(
        first[key] is second[key] for key in _keys(first)
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, Number))


def _step(before: Any, after: Any) -> int | None:
    before, after = as_affine(before), as_affine(after)
    difference = after - before if is_whole(before) and is_whole(after) else None
    return None if type(difference) is Affine else difference


def _require_alike(before: Any, after: Any) -> None:
    """One stand-in has to serve for both."""
    if type(before) is type(after) is Tensor:
        forms = [(each.dtype, each.sizes, each.strides) for each in (before, after)]
        if forms[0] != forms[1]:
            what = "strides" if forms[0][:2] == forms[1][:2] else "shape or dtype"
            raise UntraceableError(f"a tensor that it carries changes its {what}")
    elif not (_is_number(before) and _is_number(after) and dtype_of(before) is dtype_of(after)):
        raise UntraceableError("it carries a changing value that is no tensor or number")


class State:
    """For one recording. `changes` outlasts it, and `has_learned` says that they grew.

    Each root goes through `enter`, `leave` and `final`. A list or dict that is changed in place is
    a root, and comes here as a copy.
    """

    def __init__(
        self,
        changes: dict[Path, Change],
        trips: Trips,
        exit_: LoopExit,
        is_outside: Callable[[Any], bool],
    ) -> None:
        self.has_learned = False
        # The lists and dicts that a trip replaces, as they were given to the first.
        self.replaced: list[Any] = []
        self._changes = changes
        self._trips = trips
        self._exit = exit_
        self._is_outside = is_outside
        # By id: what each list or dict that was made here held, and those that were handed on.
        self._entered: dict[int, tuple[Any, Any]] = {}
        self._left: set[int] = set()
        self._grown: dict[Path, tuple[list[Any], list[Any]]] = {}

    def _learn(self, path: Path, change: Change) -> None:
        self._changes[path], self.has_learned = change, True

    def enter(self, value: Any, path: Path) -> Any:
        """What the body is to see in the place of `value`."""
        match change := self._changes.get(path):
            case None:
                return value
            case Replaced():
                return self._exit.receive(value, dtype_of(value))
            case Counting(step):
                return as_program_value(as_affine(value) + affine(0, ((self._trips, step),)))
            case Parts():
                entered = _rebuilt(value, lambda key: self.enter(value[key], (*path, key)))
            case Growing():
                entered = self._enter_growing(value, path, change)
        if not isinstance(value, tuple):
            self.replaced.append(value)
            self._entered[id(entered)] = entered, entered.copy()
        return entered

    def _enter_growing(self, items: list[Any], path: Path, change: Growing) -> list[Any]:
        step, tail = change
        count = runs.length(items)
        if count < tail:
            raise UntraceableError("it reads further back in a list than that reaches at first")
        last = runs.spelt_out(runs.between(items, count - tail, count)) if tail else []
        earlier = Earlier(
            count - tail + affine(0, ((self._trips, step),)),
            lambda more: self._learn(path, Growing(step, tail + more)),
        )
        return [earlier, *(self.enter(item, (*path, i - tail)) for i, item in enumerate(last))]

    def leave(self, entered: Any, left: Any, path: Path) -> None:
        """Holds what the body left in a place to what was assumed of it."""
        change = self._changes.get(path)
        if change is None:
            if _is_same(entered, left):
                return
            self._learn(path, change := self._change(entered, left))
            if not isinstance(change, Parts):
                return
        match change:
            case Replaced():
                _require_alike(entered, left)
                self._exit.set_next(entered, left)
            case Counting(step) if _step(entered, left) != step:
                self._learn(path, Replaced())
            case Parts():
                self._require_new(entered, left)
                if list(_keys(entered)) != list(_keys(left)) or runs.has_runs([*entered, *left]):
                    raise UntraceableError("a list or dict that it carries changes its length")
                for key in _keys(entered):
                    self.leave(entered[key], left[key], (*path, key))
            case Growing():
                self._require_new(entered, left)
                self._leave_growing(entered, left, path, change)

    def _change(self, before: Any, after: Any) -> Change:
        if type(before) is type(after) is list:
            step = runs.length(after) - runs.length(before)
            if type(step) is not Affine and step > 0:
                return Growing(step)
        if type(before) is type(after) and isinstance(before, (tuple, list, dict)):
            return Parts()
        if isinstance(before, bool) and isinstance(after, bool):
            raise UntraceableError("a flag that it carries keeps changing")
        _require_alike(before, after)
        step = _step(before, after)
        return Replaced() if step is None else Counting(step)

    def _require_new(self, entered: Any, left: Any) -> None:
        """Each trip gets a list of its own, so none may be changed or seen from elsewhere."""
        if type(entered) is not type(left):
            raise UntraceableError("a value that it carries changes its type")
        if isinstance(left, tuple):
            return
        is_shared = self._is_outside(left) or id(left) in self._entered or id(left) in self._left
        if is_shared or not has_same_items(*self._entered.get(id(entered), ((), ()))):
            raise UntraceableError("it carries a list or dict whose aliases change")
        self._left.add(id(left))

    def _leave_growing(
        self, entered: list[Any], left: list[Any], path: Path, change: Growing
    ) -> None:
        start = next((i for i, item in enumerate(left) if item is entered[0]), len(left))
        end = start + len(entered)
        if not has_same_items(entered, left[start:end]):
            raise UntraceableError("it changes a list other than by adding to its ends")
        front, back = runs.spelt_out(left[:start]), runs.spelt_out(left[end:])
        if len(front) + len(back) != change.step:
            raise UntraceableError("it adds to a list unevenly")
        self._grown[path] = front, back
        self._exit.collect((*front, *back))
        last = [*entered, *back]
        for position in range(-change.tail, 0):
            self.leave(entered[position], last[position], (*path, position))

    def final(self, value: Any, left: Any, path: Path) -> Any:
        """What is in the place of `value` after the last trip."""
        match self._changes.get(path):
            case Replaced():
                return self._exit.at(left, self._trips.count - 1)
            case Counting(step):
                return as_program_value(as_affine(value) + step * self._trips.count)
            case Parts():
                return _rebuilt(value, lambda key: self.final(value[key], left[key], (*path, key)))
            case Growing():
                front, back = self._grown[path]
                in_front = runs.backwards(self._exit.items(front[::-1]))
                return [*in_front, *value, *self._exit.items(back)]
        return value
