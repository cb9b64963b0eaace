"""Keeps a short loop over a very long list from paying to import the list.

Native code works on a copy of each list that it reads, which takes time in proportion to the list.
So such a call stays in Python until it has taken as long as the copying would. For lists that come
from a caller, see `trials`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from relight.native.entry_protocol import MISS, Entry, site_of
from relight.types.structural import ListType, Type
from relight.values.objects import Object

_SECONDS_PER_ITEM = 10e-9
# A list costs as much as this many numbers in one.
_ITEMS_PER_LIST = 20
# Below this, copying is cheaper than looking for a better way.
MOST_ITEMS = 8192
_SAMPLED_ITEMS = 4
# The adapter keeps a copy of a flat attribute or constant, and checks it this much faster.
_SPEEDUP_IF_KEPT = 32

# An argument's position, and then a slot of each object on the way.
Path = tuple[int, ...]


def _estimated_items(value: Any) -> int:
    """The cost of importing it, in numbers, estimated from a few items of each list."""
    if type(value) is not list:
        return sum(map(_estimated_items, value)) if isinstance(value, tuple) else 0
    if not value or type(value[0]) in (int, float):
        return _ITEMS_PER_LIST + len(value)
    sampled = value[:: len(value) // _SAMPLED_ITEMS + 1] + value[-1:]
    inner = sum(map(_estimated_items, sampled)) * len(value) // max(len(sampled), 1)
    return _ITEMS_PER_LIST + len(value) + inner


def _has_lists(type_: Type) -> bool:
    return any(isinstance(part, ListType) for part in type_.walk())


class ListsRead:
    """Where a program's lists are: in arguments, in the `slots` that it reads, and in constants."""

    def __init__(
        self,
        samples: Sequence[Any],
        types: Sequence[Type],
        slots: Collection[tuple[Type, int]],
        constants: Sequence[Any],
        changes_lists: bool,
    ) -> None:
        self._changes_lists, self._count = changes_lists, len(types)
        self.trials: Callable[[tuple[Any, ...]], Any] | None = None
        seen: set[int] = set()

        def paths(path: Path, value: Any, type_: Type) -> Iterator[Path]:
            if _has_lists(type_):
                yield path
            elif isinstance(value, Object) and id(value) not in seen:
                seen.add(id(value))
                for slot, held in enumerate(value.type.slot_types):
                    if (value.type, slot) in slots:
                        yield from paths((*path, slot), value.slots[slot], held)

        self._paths = [p for n, pair in enumerate(zip(samples, types)) for p in paths((n,), *pair)]
        self._constants = [each for each in constants if type(each) is list]

    def __bool__(self) -> bool:
        return bool(self._paths or self._constants)

    def _items_of_state(self, value: Any) -> int:
        is_flat = type(value) is list and bool(value) and type(value[0]) in (int, float, str)
        is_kept = is_flat and not self._changes_lists
        return len(value) // _SPEEDUP_IF_KEPT if is_kept else _estimated_items(value)

    def seconds(self, inputs: Sequence[Any], counts_arguments: bool = True) -> float:
        """The time to import them, or 0 if that is too short to matter."""
        items = sum(map(self._items_of_state, self._constants))
        for position, *slots in self._paths:
            value: Any = inputs[position] if slots or counts_arguments else None
            for slot in slots:
                is_there = isinstance(value, Object) and slot < len(value.slots)
                value = value.slots[slot] if is_there else None
            items += self._items_of_state(value) if slots else _estimated_items(value)
        return items * _SECONDS_PER_ITEM if items > MOST_ITEMS else 0.0

    def gated(
        self,
        native: Entry,
        leading: Callable[[], tuple[Any, ...]],
        interpret: Callable[[tuple[Any, ...]], Any],
        shares_arguments: bool,
    ) -> Entry:
        """`leading` gives a method's receiver, and `interpret` makes a call in Python."""
        # The time that a call in Python takes, less what has gone on importing since; and the last
        # such time, since one alone may include compiling.
        credit = last = 0.0
        trials = self.trials if shares_arguments else None

        def entry(args: tuple[Any, ...], export: Callable[[Any], Any] | None) -> Any:
            nonlocal credit, last
            if len(inputs := leading() + args) != self._count:
                return MISS
            if trials and export and (result := trials(args)) is not MISS:
                return result
            # On the ordinary way to Python, a caller's lists take longer to check than to import.
            if (cost := self.seconds(inputs, counts_arguments=export is None)) <= credit:
                credit -= cost
                return native(args, export)
            if export:
                return MISS
            start = time.perf_counter()
            result = interpret(args)
            taken = time.perf_counter() - start
            credit, last = min(taken, last), taken
            return result

        vars(entry)["__self__"] = (site_of(native),)
        return entry
