"""Copies that PyTorch would not make at some sizes.

`x.t().contiguous()` copies, unless `x` has one row: then it is `x`'s own memory. A plan for free
sizes always copies. That can show only if one of the two is written and the other then read, or if
both outlive the call, so only then are the sizes guarded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relight.native.regions.recording.tracer import TracedStorage


class PossibleAliases:
    """A storage and its copies. Each test says whether PyTorch makes a view in this call."""

    def __init__(self, first: TracedStorage, on_view: Callable[[], None]) -> None:
        self._on_view = on_view
        self._view_tests: list[Callable[[], bool]] = []
        # By id, since the storages hold this.
        self._written: set[int] = set()
        self._lasting = {id(first)} if first.real else set()

    def add(self, is_view: Callable[[], bool]) -> None:
        self._view_tests.append(is_view)

    def note_write(self, storage: TracedStorage) -> None:
        self._written.add(id(storage))
        if self._lasting - {id(storage)}:
            self.settle()

    def note_read(self, storage: TracedStorage) -> None:
        if self._written - {id(storage)}:
            self.settle()

    def note_escape(self, storage: TracedStorage) -> None:
        self._lasting.add(id(storage))
        if (self._written | self._lasting) - {id(storage)}:
            self.settle()

    def settle(self) -> None:
        tests, self._view_tests = self._view_tests, []
        if any(is_view() for is_view in tests):
            self._on_view()
