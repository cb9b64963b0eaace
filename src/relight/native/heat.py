"""Decides when calls are worth a plan."""

from __future__ import annotations

import itertools
import weakref
from typing import TYPE_CHECKING, Any

from relight.native.regions.history import MOST_DEPTH, MOST_ITEMS, History
from relight.tensor.core import Tensor

if TYPE_CHECKING:
    from relight.native.regions.plan import Plan

_MOST_SIGNATURES = 256
# Under `auto`, calls are hot after this many, or after a few that took this long together.
_HOT_CALLS, _FEW_CALLS, _HOT_SECONDS = 100, 2, 0.02
_SLOW_FIRST_SECONDS = 0.1
# Plans in a row that may go unused before each next one has to wait twice as long.
_FREE_ATTEMPTS = 8


def _signature(value: Any, has_sizes: bool, depth: int = 0) -> int:
    """A hash, which is small whatever the arguments. Calls that collide only share their heat."""
    if isinstance(value, Tensor):
        return hash((value.dtype, value.sizes if has_sizes else len(value.sizes)))
    if isinstance(value, (tuple, list, dict)) and depth <= MOST_DEPTH:
        items = itertools.islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS)
        return hash((len(value), *[_signature(item, has_sizes, depth + 1) for item in items]))
    return 0


class Heat:
    """The calls of one signature that no plan has served since the last attempt at one."""

    def __init__(self) -> None:
        self.has_tried = self.is_refused = False
        # What went wrong in the last attempt, where a draft would not show it.
        self.fault: str | None = None
        # Whether the one call so far was so slow that the next is likely to make these hot.
        self.is_warming = False
        self._calls = 0
        self._seconds = 0.0
        self._attempts = 0
        self._last_plan: weakref.ref[Plan] | None = None

    def wasted_attempts(self) -> int:
        """How many attempts there have been since a plan last proved useful."""
        last_plan = self._last_plan and self._last_plan()
        if last_plan and last_plan.runs() > _FREE_ATTEMPTS:
            self._attempts = 0
        return self._attempts

    def wants_plan(self, is_eager: bool) -> bool:
        free = _FREE_ATTEMPTS if is_eager and not self.is_refused else 0
        patience = 1 << max(self.wasted_attempts() - free, 0)
        if is_eager:
            return self._calls + 1 >= patience
        is_slow = self._calls >= _FEW_CALLS * patience and self._seconds >= _HOT_SECONDS * patience
        return is_slow or self._calls >= _HOT_CALLS * patience

    @property
    def is_backing_off(self) -> bool:
        return not self.is_refused and self.wasted_attempts() > _FREE_ATTEMPTS

    def note_call(self, seconds: float) -> None:
        # The first call also generates its Python code, which no plan would save.
        self._seconds += seconds if self._calls else 0
        self.is_warming = not self._calls and seconds > _SLOW_FIRST_SECONDS
        self._calls += 1

    def note_attempt(self, plan: Plan | None, fault: str | None = None) -> None:
        self._calls, self._seconds = 0, 0.0
        self._attempts, self.has_tried = self._attempts + 1, True
        self.is_refused, self.fault = plan is None, fault
        self._last_plan = weakref.ref(plan) if plan else None


class HeatTable:
    """The heat of one function's calls, by the dtypes and sizes of their tensors.

    Calls whose sizes have not been seen before count together, by ranks, since one plan may
    serve them all.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._heats: dict[int, Heat] = {}
        self._families: dict[int, Heat] = {}

    def last_fault(self, args: tuple[Any, ...]) -> str | None:
        """The fault that ended the last attempt at a plan for such a call, if one did."""
        heats = self._heats.get(_signature(args, True)), self._families.get(_signature(args, False))
        return next((heat.fault for heat in heats if heat and heat.has_tried), None)

    def of(self, args: tuple[Any, ...], is_eager: bool) -> Heat:
        signature = _signature(args, has_sizes=True)
        if heat := self._heats.get(signature):
            return heat
        for table in (self._heats, self._families):
            if len(table) > _MOST_SIGNATURES:
                table.clear()
        heat = self._heats[signature] = Heat()
        if is_eager:
            return heat
        self._history.note_arguments(args)
        return self._families.setdefault(_signature(args, has_sizes=False), heat)
