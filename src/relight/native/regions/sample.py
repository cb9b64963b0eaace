"""The call that a function is compiled for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from relight.ir.function import Function
from relight.ir.graph import Node
from relight.values.objects import Object

# The longest list or dict that a recording reads.
MOST_ITEMS = 1024


class Sample(NamedTuple):
    function: Function
    receiver: Object | None
    args: Sequence[Any]
    # By id: each object, list and dict that the call can reach, and what it held at the start.
    snapshot: Mapping[int, tuple[Any, Any]] = MappingProxyType({})
    # Called with each loop or branch that the recorder enters, and whether it has read a tensor's
    # values by then. `note_pin` calls it with None. It may raise, to stop the recording.
    on_data: Callable[[Node | None, bool], None] | None = None
    # Passed on to the `Target` that its steps are scheduled for.
    may_use_bfloat16: bool = False

    def note_pin(self) -> None:
        """Says that the plan would hold for one value of a number that changes. It may raise."""
        if self.on_data:
            self.on_data(None, True)

    @property
    def values(self) -> tuple[Any, ...]:
        return (self.receiver, *self.args) if self.receiver else tuple(self.args)

    def lasting(self) -> Sample:
        """A sample that can be recorded after the call has gone on and changed the state.

        Elements of tensors are not copied. A plan checks whatever it assumes of them.
        """
        snapshot: dict[int, tuple[Any, Any]] = {}
        pending = [*self.values]
        while pending:
            if id(value := pending.pop()) in snapshot:
                continue
            held = value.slots if isinstance(value, Object) else value
            if isinstance(held, (list, dict, tuple)) and (
                held is not value or len(held) <= MOST_ITEMS
            ):
                held = held if isinstance(held, tuple) else held.copy()
                snapshot[id(value)] = value, held
                pending += held.values() if isinstance(held, dict) else held
        return self._replace(snapshot=snapshot)

    def contents(self, value: Any) -> Any:
        """An object's slots, or a list or a dict, as the call found them."""
        _, held = self.snapshot.get(
            id(value), (None, value.slots if isinstance(value, Object) else value)
        )
        return held
