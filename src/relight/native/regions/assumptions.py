"""What a plan takes for granted of a module, and so does not check in each call.

Each fact is about a *place*, such as `receiver.slots[3].slots[0]`, and not about the object that
the recording found there. So a plan serves any copy of the module of which the same facts hold.
"""

from __future__ import annotations

import itertools
import struct
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from relight.tensor.composite import Composite
from relight.tensor.core import Storage, Tensor
from relight.tensor.weights import Watcher, Watchers, Weight, add_weakly, living
from relight.values.objects import Object
from relight.values.traversal import ATOMS

# What each place holds for one receiver.
Values = dict[Hashable, Any]

_ABSENT = object()
_COPIED = (Tensor, Object, list, dict, tuple)


def is_same_value(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, (float, complex)):
        # `==` cannot tell the signs of zeros or of NaNs apart.
        return len({struct.pack("dd", each.real, each.imag) for each in (first, second)}) == 1
    return bool(first == second)


def _is_equal(found: Any, expected: Any) -> bool:
    return found is expected or (type(found) in ATOMS and is_same_value(found, expected))


def _part(owner: Any, index: int) -> Any:
    if isinstance(owner, Object):
        owner = owner.slots
    elif isinstance(owner, Composite):
        owner = owner.parts
    elif isinstance(owner, dict):
        return next(itertools.islice([*owner.values()], index, None), _ABSENT)
    elif not isinstance(owner, (list, tuple)):
        return _ABSENT
    try:
        return owner[index]
    except IndexError:
        return _ABSENT


def _kind(value: Any) -> object:
    if isinstance(value, Object):
        return value.type
    if isinstance(value, Composite):
        return value.form()
    return (type(value), len(value)) if isinstance(value, tuple) else type(value)


def _form(tensor: Tensor) -> object:
    return tensor.dtype, tensor.sizes, tensor.strides, tensor.offset, tensor.marks.summary()


class Reliance:
    """One module's use of a plan. The module tells it before a fact stops holding."""

    __slots__ = ("__weakref__", "is_valid", "on_broken")

    def __init__(self) -> None:
        self.is_valid = True
        self.on_broken: Callable[[], None] | None = None

    def before_change(self, changed: object) -> None:
        self.is_valid = False
        if self.on_broken:
            self.on_broken()


def _is_relied_on(watchers: list[weakref.ref[Watcher]] | None) -> bool:
    return any(isinstance(each, Reliance) and each.is_valid for each in living(watchers or ()))


class Fit(NamedTuple):
    """A module of which the facts hold, with the parts of it that first have to become state."""

    values: Values
    slots: list[tuple[Object, int]]
    storages: list[Storage]

    @property
    def cost(self) -> int:
        return len(self.slots) + len(self.storages)

    @property
    def breaks_plans(self) -> bool:
        watchers = [owner.watchers_of(slot) for owner, slot in self.slots]
        return any(map(_is_relied_on, [*watchers, *(each.watchers for each in self.storages)]))


class Assumptions:
    """A recording adds the facts, and names each place by its register. After `finish`, it holds
    no part of the recorded module that a copy would have its own of."""

    def __init__(self) -> None:
        # Breaks if the module changes while it is recorded, as when the call itself changes it.
        self.recorded = Reliance()
        self._receiver: Hashable = None
        # The places that hold the same for every receiver.
        self._given: Values = {}
        # The owner and the index of each other place that the receiver leads to, owners first.
        self._parts: dict[Hashable, tuple[Hashable, int]] = {}
        self._equal: list[tuple[Hashable, Any]] = []
        self._kinds: list[tuple[Hashable, object]] = []
        # The first place of each mutable value, and the pairs of places that hold the same one.
        self._distinct: list[Hashable] = []
        self._aliases: list[tuple[Hashable, Hashable]] = []
        self._weights: list[tuple[Hashable, weakref.ref[Weight], object]] = []
        # By the place of the owner and the slot.
        self._watched: list[tuple[Hashable, int, Hashable]] = []
        self._assigned: list[tuple[Hashable, int]] = []
        self._changing: list[tuple[Hashable, int]] = []
        self._written: list[Hashable] = []
        # By the value's id. The value is kept too, so that its id is not reused.
        self._first_places: dict[int, tuple[Hashable, Any]] = {}
        # The place of each of the plan's constants that is a part of the module, by its index.
        self.own_constants: dict[int, Hashable] = {}

    def note_receiver(self, place: int) -> None:
        self._receiver = place

    def note_part(self, place: Hashable, owner: Hashable, index: int) -> None:
        if self._is_reached(owner):
            self._parts[place] = owner, index

    def note_assigned(self, owner: int, slot: int) -> None:
        self._assigned.append((owner, slot))

    def note_changing(self, owner: int, slot: int) -> None:
        self._changing.append((owner, slot))

    def note_written(self, place: int) -> None:
        if self._is_reached(place):
            self._written.append(place)

    def _is_reached(self, place: Hashable) -> bool:
        return place == self._receiver or place in self._parts or place in self._given

    def expect(self, place: Hashable, value: Any) -> None:
        """Notes that the place must hold `value`, or a copied module's own copy of it."""
        is_given = not self._is_reached(place)
        if not isinstance(value, _COPIED):
            self._equal += () if is_given else [(place, value)]
            return
        if is_given:
            self._given[place] = value
        self._kinds.append((place, _kind(value)))
        if not isinstance(value, tuple):
            first, _ = self._first_places.setdefault(id(value), (place, value))
            if first == place:
                self._distinct.append(place)
            else:
                self._aliases.append((first, place))

    def watch_slot(self, owner: Object, owner_place: int, slot: int, place: Hashable) -> None:
        owner.watch(slot, self.recorded)
        self._watched.append((owner_place, slot, place))

    def watch_weight(self, tensor: Tensor, watchers: Watchers, place: int) -> None:
        add_weakly(watchers, self.recorded)
        self._weights.append((place, weakref.ref(watchers.weight), _form(tensor)))

    def finish(self, constants: list[Any]) -> None:
        """Takes the parts of the module out of the plan's `constants`."""
        for index, constant in enumerate(constants):
            if found := self._first_places.get(id(constant)):
                self.own_constants[index], constants[index] = found[0], None
        self._first_places.clear()
        needed = {*self._written, *(place for place, _ in (*self._equal, *self._kinds))}
        for place in reversed([*self._parts]):
            if place in needed:
                needed.add(self._parts[place][0])
            else:
                del self._parts[place]

    @property
    def weights(self) -> list[Weight | None]:
        """The weights that the plan relies on, with None for each that has been freed."""
        return [weight() for _, weight, _ in self._weights]

    def _values(self, receiver: Object | None) -> Values:
        values = {**self._given, self._receiver: receiver}
        for place, (owner, index) in self._parts.items():
            values[place] = _part(values[owner], index)
        return values

    def _has_weights(self, values: Values) -> bool:
        for place, weight, form in self._weights:
            watchers = (tensor := values[place]).storage.watchers
            if watchers is None or watchers.weight is not weight() or _form(tensor) != form:
                return False
        return True

    def _has_slots(self, values: Values) -> bool:
        return all(
            slot not in values[owner].volatile and values[owner].slots[slot] is values[place]
            for owner, slot, place in self._watched
        )

    def fit(self, receiver: Object | None) -> Fit | None:
        values = self._values(receiver)
        if not (
            all(_is_equal(values[place], expected) for place, expected in self._equal)
            and all(_kind(values[place]) == kind for place, kind in self._kinds)
            and all(values[first] is values[second] for first, second in self._aliases)
            and len({id(values[place]) for place in self._distinct}) == len(self._distinct)
            and self._has_weights(values)
            and self._has_slots(values)
        ):
            return None
        assigned = [(values[owner], slot) for owner, slot in self._assigned]
        written = [values[place] for place in self._written if type(values[place]) is Tensor]
        return Fit(
            values,
            [(owner, slot) for owner, slot in assigned if slot not in owner.volatile],
            [tensor.storage for tensor in written if tensor.storage.is_fixed],
        )

    def rely(self, fit: Fit) -> Reliance:
        reliance, values = Reliance(), fit.values
        for owner, slot in fit.slots:
            owner.make_volatile(slot)
        for storage in fit.storages:
            storage.release()
        for place, slot, _ in self._watched:
            values[place].watch(slot, reliance)
        for place, _, _ in self._weights:
            if (watchers := values[place].storage.watchers) is not None:
                add_weakly(watchers, reliance)
        # Another thread may have changed something before it was watched.
        if not (self._has_weights(values) and self._has_slots(values)):
            reliance.is_valid = False
        return reliance

    def settings(self, receiver: Object | None) -> Iterator[tuple[Object, int]]:
        """The attributes that the plan reads in each call, and those in which `receiver` differs.

        A parameter or a buffer with other values is not one, since it is worth packing anew.
        """
        values, equal = self._values(receiver), dict(self._equal)
        weights = {place: weight() for place, weight, _ in self._weights}
        found = [*self._changing]
        for owner, slot, place in self._watched:
            value = values[place]
            if place in equal and type(value) in ATOMS and not _is_equal(value, equal[place]):
                found.append((owner, slot))
            elif place in weights and type(value) is Tensor and isinstance(values[owner], Object):
                watchers, class_ = value.storage.watchers, values[owner].type
                kept = (class_.slots.get(name) for name in (*class_.parameters, *class_.buffers))
                if (watchers is None or watchers.weight is not weights[place]) and slot not in kept:
                    found.append((owner, slot))
        kinds = dict(self._kinds)
        for owner, slot in found:
            held = values[owner]
            if _kind(held) is kinds[owner] and not _is_relied_on(held.watchers_of(slot)):
                yield held, slot
