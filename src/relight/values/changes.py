"""What a program has changed in its copy of a container, so that only that reaches the original.

Another thread may have changed the rest of the original meanwhile. Items are compared by identity.
"""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from relight.values.objects import Object

_END = slice(sys.maxsize, None)


def _common_start(first: Iterable[Any], second: Iterable[Any]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] is pair[1], zip(first, second)))


def list_changes(before: Sequence[Any], after: Sequence[Any]) -> list[tuple[slice, list[Any]]]:
    """Assignments to slices, in order, that make `after` of `before`."""
    common = min(len(before), len(after))
    start = _common_start(before, after)
    rest = common - start
    if rest and _common_start(reversed(before), reversed(after)) >= rest:
        # Items were only inserted, or only removed, so those after them have merely moved.
        return [(slice(start, len(before) - rest), [*after[start : len(after) - rest]])]
    changes = []
    for is_same, run in itertools.groupby(range(start, common), lambda i: before[i] is after[i]):
        if not is_same:
            positions = [*run]
            changes.append((slice(positions[0], positions[-1] + 1), [after[i] for i in positions]))
    if len(after) != len(before):
        tail = _END if len(after) > common else slice(common, len(before))
        changes.append((tail, [*after[common:]]))
    return changes


def dict_changes(
    before: Mapping[Any, Any], after: Mapping[Any, Any]
) -> tuple[list[Any], dict[Any, Any]]:
    """The keys to remove, and then the items to set. A key that has moved is among both."""
    places, last = {key: place for place, key in enumerate(before)}, -1
    staying = set()
    for key in after:
        if places.get(key, -1) <= last:
            break
        last = places[key]
        staying.add(key)
    changed = {k: item for k, item in after.items() if k not in staying or item is not before[k]}
    return [key for key in before if key not in staying], changed


def store_changes(original: Any, before: Any, after: Any) -> None:
    """For a list, a dict or a set."""
    if isinstance(original, list):
        for place, items in list_changes(before, after):
            original[place] = items
    elif isinstance(original, dict):
        removed, changed = dict_changes(before, after)
        for key in removed:
            original.pop(key, None)
        original.update(changed)
    else:
        original -= before - after
        original |= after - before


def contents_of(container: Any) -> list[Any]:
    """A snapshot to compare by `same_items`: an object's slots, or a dict's keys and values."""
    if isinstance(container, Object):
        return container.slots.copy()
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def same_items(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))
