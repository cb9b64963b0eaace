"""What a plan takes for granted of a module, and so does not check in each call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relight.values.objects import Object


class Assumptions:
    """Watches weights and attributes, which tell it before they change."""

    def __init__(self) -> None:
        self.hold = True
        self.on_broken: Callable[[], None] | None = None
        self._unconfirmed: list[tuple[list[Any], int, Any]] = []

    def watch(self, owner: Object, slot: int, value: Any) -> None:
        owner.watch(slot, self)
        self._unconfirmed.append((owner.slots, slot, value))

    def confirm(self) -> bool:
        """Whether they hold. A slot may have changed before it was watched, while calls went on."""
        watched, self._unconfirmed = self._unconfirmed, []
        self.hold &= all(slots[slot] is value for slots, slot, value in watched)
        return self.hold

    def before_change(self, changed: object) -> None:
        self.hold = False
        if self.on_broken:
            self.on_broken()
