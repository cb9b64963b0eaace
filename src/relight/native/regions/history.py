"""What the calls of one function have shown to change: scalars, and the sizes of tensors."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from relight.errors import Frame
from relight.tensor.composite import Composite
from relight.tensor.core import Tensor
from relight.values.traversal import ATOMS, parts_of

# After how many different values a scalar becomes an input. Ints often take a second value once,
# when a model leaves its initial state, and then keep it.
_VALUES_BEFORE_INPUT = {int: 3, float: 2}
SIZES_BEFORE_SYMBOL = 2
# After how many different contents a list or a dict is refused. A short one is often a shape.
_SHORT, _SHORT_CONTENTS, _LONG_CONTENTS = 8, 24, 5
# A size that was pinned at this many values is no longer made a symbol.
_MOST_PINS = 3
# How far into the arguments a call that is not recorded is looked at.
MOST_ITEMS, MOST_DEPTH = 64, 3
_MOST_PLACES = 1 << 14
# The key of the sizes that a call takes from data.
FROM_DATA = "data"


class Place(NamedTuple):
    """Where a symbol comes from: an int, or with a `dim`, a size or a stride of a tensor."""

    key: Hashable
    dim: int | None = None
    is_stride: bool = False


class History:
    """Keys name places: an argument's position, or a pair of an owner's key and an item's."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, set[Any]] = defaultdict(set)
        self._pins: dict[Place, set[object]] = defaultdict(set)
        # The line that last needed the value in each place, or None if the planner did.
        self.pinned_at: dict[Place, Frame | None] = {}
        self.largest: dict[Place, int] = {}
        self._expected: set[Hashable] = set()
        # Whether the function can tell a view from a copy; see `recording.possible_aliases`.
        self.shows_views = False

    def __deepcopy__(self, memo: object) -> History:
        """Shares the keys and the lines, which do not change."""
        other = copy.copy(self)
        other._seen = defaultdict(set, {key: {*seen} for key, seen in self._seen.items()})
        other._pins = defaultdict(set, {key: {*seen} for key, seen in self._pins.items()})
        other._expected, other.pinned_at = {*self._expected}, {**self.pinned_at}
        other.largest = {**self.largest}
        return other

    def expect_changes(self, keys: Iterable[Hashable]) -> None:
        """Makes the ints and floats in these places inputs from the first recording on."""
        self._expected.update(keys)

    def _has_had(self, key: Hashable, value: Hashable, count: int) -> bool:
        # The keys of a dict, and the objects that attributes hold, may be new in every call.
        if len(self._seen) >= _MOST_PLACES and key not in self._seen:
            self._seen.clear()
            self._pins.clear()
            self.pinned_at.clear()
            self.largest.clear()
        seen = self._seen[key]
        if len(seen) < count:
            seen.add(value)
        return len(seen) >= count

    def scalar_changes(self, key: Hashable, value: Any) -> bool:
        limit = _VALUES_BEFORE_INPUT.get(type(value))
        return bool(limit and (key in self._expected or self._has_had(key, repr(value), limit)))

    def size_changes(self, key: Hashable, dim: int, size: int) -> bool:
        place = Place(key, dim)
        self.largest[place] = max(self.largest.get(place, 0), size)
        return self._has_had((key, dim, "size"), size, SIZES_BEFORE_SYMBOL)

    def stride_changes(self, key: Hashable, dim: int, stride: int) -> bool:
        return self._has_had((key, dim, "stride"), stride, SIZES_BEFORE_SYMBOL)

    def contents_change(self, key: Hashable, container: list[Any] | dict[Any, Any]) -> bool:
        """Whether so many recordings have found other lengths, keys or numbers that more will."""
        contents = hash(
            tuple(part if type(part) in ATOMS else None for part in parts_of(container))
        )
        limit = _SHORT_CONTENTS if len(container) <= _SHORT else _LONG_CONTENTS
        return self._has_had((key, "contents"), contents, limit)

    def may_be_symbol(self, place: Place) -> bool:
        return len(self._pins.get(place, ())) < _MOST_PINS

    def note_pin(self, place: Place, value: int) -> None:
        """Being 0 or 1 is often a case of its own, which says nothing of the other sizes."""
        if value not in (0, 1):
            self._pins[place].add(value)

    def note_arguments(self, args: Iterable[Any]) -> None:
        """For a call that is not recorded."""
        for position, value in enumerate(args):
            self._note(position, value)

    def _note(self, key: Hashable, value: Any, depth: int = 0) -> None:
        if isinstance(value, Tensor) and not isinstance(value, Composite):
            for dim, size in enumerate(value.sizes):
                self.size_changes(key, dim, size)
                self.stride_changes(key, dim, value.strides[dim])
        elif (
            isinstance(value, (tuple, list, dict))
            and len(value) <= MOST_ITEMS
            and depth < MOST_DEPTH
        ):
            for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                if type(name) in (int, str) and len(self._seen) < MOST_ITEMS**2:
                    self._note((key, name), item, depth + 1)
