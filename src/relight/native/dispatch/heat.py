"""Decides when a function, a region or a running loop is worth compiling. It is the only policy."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from relight.native.dispatch.outcomes import Refusal
from relight.native.regions.history import MOST_DEPTH, MOST_ITEMS
from relight.tensor.core import Tensor

_MOST_SIGNATURES = 256
# Calls are hot after this many, or after a few that took this long together.
_HOT_CALLS, _FEW_CALLS, _HOT_SECONDS = 100, 2, 0.02
# Variants in a row that may go unused before each next one has to wait twice as long.
_FREE_ATTEMPTS = 8
# A variant that has answered more often than this was worth making.
_USEFUL_RUNS = 8
# Slow calls wait for code for as long as this many of them take, in all. It is well under half of
# the first hundred, which must not cost twice what they do in the Python engine.
_WAITING_CALLS = 25


class Urgency(enum.IntEnum):
    # Calls have to show that they are hot.
    COLD = 0
    # They are known to be: the function has been compiled before, or is a region of one that has.
    HOT = 1
    # From here on, the caller waits: under the native engine, and in `warmup`, which always tries.
    EAGER = 2
    DEMANDED = 3


def _signature(value: Any, depth: int = 0) -> int:
    """A hash of dtypes and ranks, small whatever the arguments. A collision only shares a heat."""
    if isinstance(value, Tensor):
        return hash((value.dtype, len(value.sizes)))
    if isinstance(value, (tuple, list, dict)) and depth <= MOST_DEPTH:
        items = itertools.islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS)
        return hash(frozenset([_signature(item, depth + 1) for item in items]))
    return 0


class Heat:
    """The calls of one signature that the Python engine has answered since the last attempt."""

    def __init__(self) -> None:
        # Why the last attempt made nothing.
        self.refusal: Refusal | None = None
        self._doubt: Refusal | None = None
        self._calls = self._attempts = 0
        self._seconds = 0.0
        self._has_been_called = False
        self._quickest, self._waited = math.inf, 0.0
        self._last_runs: Callable[[], int] | None = None

    @property
    def is_refused(self) -> bool:
        return self.refusal is not None

    def wasted_attempts(self) -> int:
        """How many attempts there have been since one last proved useful."""
        if self._last_runs and self._last_runs() > _USEFUL_RUNS:
            self._attempts = 0
        return self._attempts

    @property
    def is_backing_off(self) -> bool:
        return not self.is_refused and self.wasted_attempts() > _FREE_ATTEMPTS

    def wants_code(self, urgency: Urgency) -> bool:
        """Whether the call that is starting should be compiled."""
        if urgency is Urgency.DEMANDED:
            return True
        if urgency is Urgency.EAGER or (urgency is Urgency.HOT and not self.is_refused):
            free = 0 if self.is_refused else _FREE_ATTEMPTS
            return self._calls + 1 >= 1 << max(self.wasted_attempts() - free, 0)
        patience = 1 << self.wasted_attempts()
        is_slow = self._calls >= _FEW_CALLS * patience and self._seconds >= _HOT_SECONDS * patience
        return is_slow or self._calls >= _HOT_CALLS * patience

    def forget_attempts(self) -> None:
        self._attempts = 0

    def note_call(self, seconds: float) -> None:
        # The first call also generates its Python code, which compiling would not save.
        self._seconds += seconds if self._has_been_called else 0
        self._quickest = min(self._quickest, seconds)
        self._calls, self._has_been_called = self._calls + 1, True

    def seconds_to_wait(self) -> float:
        """A slow call and the compiler compete for the GIL, so waiting ends both sooner."""
        is_slow = _HOT_SECONDS <= self._quickest < math.inf
        return max(self._quickest * _WAITING_CALLS - self._waited, 0) if is_slow else 0

    def note_wait(self, seconds: float) -> None:
        self._waited += seconds

    def note_trips(self, seconds: float) -> None:
        """For a running loop, which only its time makes hot."""
        self._seconds += seconds
        self._calls = _FEW_CALLS << self._attempts

    def note_variant(self, runs: Callable[[], int]) -> None:
        self._note_attempt(runs, None)

    def note_refusal(self, refusal: Refusal) -> None:
        self._note_attempt(None, refusal)

    def note_doubt(self, refusal: Refusal) -> None:
        """For a sample that raised. That is a refusal only if the next call does not raise too."""
        self._doubt = refusal

    def take_doubt(self) -> Refusal | None:
        doubt, self._doubt = self._doubt, None
        return doubt

    def _note_attempt(self, runs: Callable[[], int] | None, refusal: Refusal | None) -> None:
        self._attempts = self.wasted_attempts() + 1
        self._calls, self._seconds = 0, 0.0
        self._last_runs, self.refusal = runs, refusal


class HeatTable:
    def __init__(self) -> None:
        self._heats: dict[int, Heat] = {}
        # Whether any of them has led to an attempt.
        self.is_hot = False

    def of(self, args: tuple[Any, ...]) -> Heat:
        if len(self._heats) > _MOST_SIGNATURES:
            self._heats.clear()
        signature = hash(tuple(map(_signature, args)))
        return self._heats.get(signature) or self._heats.setdefault(signature, Heat())

    def refusals(self) -> Iterator[Refusal]:
        return (heat.refusal for heat in self._heats.values() if heat.refusal)
