"""Times the steps of a plan, by making another plan with a clock reading after each."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relight.errors import Frame
from relight.native.kernels.abi import Kernel
from relight.native.llvm.builder import I32, I64, PTR
from relight.native.llvm.target import Target
from relight.native.regions.planning.schedule import Schedule
from relight.native.regions.planning.steps import Step

_TIME_UTC = 1


class _TickSpec(NamedTuple):
    """Adds the nanoseconds since the last tick to a counter."""

    def generate(self, target: Target) -> Kernel:
        kernel = Kernel()
        kernel.address()
        last, counter = (word.cast("inttoptr", "ptr") for word in kernel.integers(2))
        time = kernel.emit(PTR, "alloca i64, i32 2")
        # The one clock that every C library has.
        kernel.call(I32, "timespec_get", time, kernel.constant(I32, _TIME_UTC))
        now = time.load(I64) * 10**9 + time.at(I64, 1).load(I32).cast("zext", "i64")
        counter.store(counter.load(I64) + now - last.load(I64))
        last.store(now)
        return kernel.finish()


class Stopwatch:
    """It must outlive the runs of the plans whose schedules it has timed."""

    def __init__(self) -> None:
        # What each counter times, and where that is in the source.
        self.rows: list[tuple[str, Frame | None]] = []
        self._counters: list[ctypes.c_int64] = []
        self._last, self._before_first = ctypes.c_int64(), ctypes.c_int64()

    def timed(self, schedule: Schedule) -> Schedule:
        start = [self._tick(first, self._before_first) for first in schedule.steps[:1]]
        return schedule._replace(steps=[*start, *self._with_ticks(schedule.steps)])

    def take_seconds(self) -> list[float]:
        """Those of each of `rows`, since they were last taken."""
        seconds = [counter.value / 1e9 for counter in self._counters]
        for counter in self._counters:
            counter.value = 0
        return seconds

    def _with_ticks(self, steps: Sequence[Step]) -> Iterator[Step]:
        for step in steps:
            counter = ctypes.c_int64()
            self.rows.append((step.description, step.frame))
            self._counters.append(counter)
            nested = step.nested and step.nested._replace(
                steps=list(self._with_ticks(step.nested.steps))
            )
            yield step._replace(nested=nested)
            yield self._tick(step, counter)

    def _tick(self, neighbour: Step, counter: ctypes.c_int64) -> Step:
        """A step needs a target. It takes its neighbour's, so that no buffer's lifetime changes."""
        addresses = [ctypes.addressof(self._last), ctypes.addressof(counter)]
        return Step(_TickSpec(), neighbour.target, [], addresses, "read the clock", None)
