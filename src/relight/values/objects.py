"""The kinds of value that Python has no class for."""

from __future__ import annotations

import re
import weakref
from dataclasses import dataclass
from typing import Any, Final

from relight.errors import runtime_error
from relight.tensor.weights import Watcher, add_weakly, notify
from relight.types.nominal import ClassType, EnumType


class _Uninitialized:
    """Stands where control flow guarantees that nothing will be read."""

    def __repr__(self) -> str:
        return "Uninitialized"


UNINITIALIZED: Final = _Uninitialized()
_NO_SLOTS: Final = frozenset[int]()
_NO_WATCHERS: Final[dict[int, list[weakref.ref[Watcher]]]] = {}


class Kin:
    """What an object and its deep copies have in common. Compiled code is shared by it."""

    __slots__ = ("__weakref__",)


class Object:
    """An instance of a class or a module.

    A plan that takes a slot's value for granted watches that slot. A slot that changes under a
    watcher becomes *volatile*, and later plans read it on every call.
    """

    __slots__ = ("__weakref__", "_kin", "_watchers", "slots", "type", "volatile")

    def __init__(self, type_: ClassType) -> None:
        self.type = type_
        self.slots: list[Any] = [UNINITIALIZED] * len(type_.slot_types)
        # Most objects are never watched, and share these until they are.
        self.volatile: frozenset[int] = _NO_SLOTS
        self._watchers: dict[int, list[weakref.ref[Watcher]]] = _NO_WATCHERS
        self._kin: Kin | None = None

    @property
    def kin(self) -> Kin:
        if self._kin is None:
            made = Kin()
            # Another thread may have been quicker.
            self._kin = self._kin or made
        return self._kin

    def new_relative(self) -> Object:
        """A shallow copy of the same kin."""
        result = object.__new__(type(self))
        result.type, result.slots, result._kin = self.type, self.slots.copy(), self._kin or self.kin
        result.volatile, result._watchers = self.volatile, _NO_WATCHERS
        return result

    def __getitem__(self, name: str) -> Any:
        return self.slots[self.type.slots[name]]

    def set(self, slot: int, value: Any) -> None:
        if slot in self._watchers and value is not self.slots[slot]:
            self.make_volatile(slot)
        self.slots[slot] = value

    def replace_constant(self, slot: int, value: Any) -> None:
        """Like `set`, for a value that is expected to last, such as a new weight."""
        notify(self._watchers.pop(slot, ()), self)
        self.slots[slot] = value

    def watch(self, slot: int, watcher: Watcher) -> None:
        if self._watchers is _NO_WATCHERS:
            self._watchers = {}
        add_weakly(self._watchers.setdefault(slot, []), watcher)

    def watchers_of(self, slot: int) -> list[weakref.ref[Watcher]] | None:
        return self._watchers.get(slot)

    def make_volatile(self, slot: int) -> None:
        self.volatile |= {slot}
        notify(self._watchers.pop(slot, ()), self)


def new_object(type_: ClassType) -> Object:
    result: Object = (type_.python_class or Object)(type_)
    return result


@dataclass(frozen=True)
class EnumMember:
    type: EnumType
    name: str

    @property
    def value(self) -> Any:
        return self.type.members[self.name]


@dataclass(frozen=True)
class Device:
    type: str
    index: int | None = None

    @staticmethod
    def parse(text: str) -> Device:
        found = re.fullmatch(r"([a-z]+)(?::([0-9]{1,9}))?", text)
        if not found:
            raise runtime_error(f"{text!r} does not name a device")
        return Device(found[1], int(found[2]) if found[2] else None)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"


CPU: Final = Device("cpu")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
