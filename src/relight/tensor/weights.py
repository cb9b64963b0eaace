"""What lets plans, and the copies of a module, rely on values that no code has written."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

from relight.tensor.spilling import pages_of

T = TypeVar("T")

_next_serial = itertools.count().__next__


class Watcher(Protocol):
    """Something that relies on a value staying as it is."""

    def before_change(self, changed: object) -> None: ...


def add_weakly(references: list[weakref.ref[T]], item: T) -> None:
    """Such a list takes a tenth of the memory of a `WeakSet`, and any thread may add to it."""
    if len(references).bit_count() == 1:
        for dead in [each for each in references if each() is None]:
            with contextlib.suppress(ValueError):
                references.remove(dead)
    references.append(weakref.ref(item))


def living(references: Iterable[weakref.ref[T]]) -> list[T]:
    return [item for each in [*references] if (item := each()) is not None]


def notify(watchers: Iterable[weakref.ref[Watcher]], changed: object) -> None:
    for watcher in living(watchers):
        watcher.before_change(changed)


class Weight:
    """The values of a fixed storage and of its copies. It lasts while any of them is unwritten."""

    __slots__ = ("__weakref__", "data", "is_shared", "last_view", "pages", "serial")

    def __init__(self, data: Any) -> None:
        self.data = data
        # Like `id`, but never given to another.
        self.serial = _next_serial()
        # It stays set, since a caller may hold an array from a module that has been dropped.
        self.is_shared = False
        # A layout, and the NumPy view that has it.
        self.last_view: tuple[object, Any] = None, None
        # Set if it can be spilled.
        self.pages = pages_of(data)
        if self.pages is not None:
            self.pages.is_weight = True


class Watchers(list[weakref.ref[Watcher]]):
    """Those of one fixed storage."""

    __slots__ = ("weight",)

    def __init__(self, weight: Weight) -> None:
        self.weight = weight
