"""`relight.Limits`, and the meter that holds one call to them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import numbers
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from relight.api.frames import variables_of
from relight.errors import ArchiveError, LimitError, program_error
from relight.errors.signals import GENERATED_FILE
from relight.interpreter.tasks import SERIAL
from relight.tensor.array_counter import ArrayCounter, current_array_counter
from relight.tensor.budget import BUDGET, HOLDERS
from relight.values.footprint import held_size

if TYPE_CHECKING:
    from relight.native.cpython.allocator import CountingAllocator

T = TypeVar("T")

_MOST_BYTES = 1 << 60
# Python's objects are measured at least this often, unless that would take a tenth of the time.
_SECONDS_BETWEEN_MEASURES, _WORK_PER_MEASURE = 0.01, 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds the loading of an archive, and then each call, with `LimitError`.

    `seconds` are by the clock, and `memory` is in bytes. None is no bound.
    """

    __module__ = "relight"

    seconds: float | None = None
    memory: int | None = None

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if value is None:
                continue
            if not isinstance(value, numbers.Real) or isinstance(value, bool):
                raise program_error(TypeError, f"`{name}` is a number or None, not {value!r}")
            if not float(value) > 0:
                raise program_error(ValueError, f"`{name}` must be above 0, not {value!r}")


def tightest(first: Limits | None, second: Limits) -> Limits:
    pairs = zip(dataclasses.astuple(first or second), dataclasses.astuple(second))
    seconds, memory = (min(filter(None, pair), default=None) for pair in pairs)
    return Limits(seconds=seconds, memory=memory)


def within(limits: Limits | None, action: Callable[..., T], *args: Any) -> T:
    """Needs a context of its own, as `as_program` gives."""
    if limits is None:
        return action(*args)
    meter = Meter(limits)
    BUDGET.set(meter)
    # So no task outlasts the call, and all that the call holds is on this thread's stack.
    SERIAL.set(True)
    try:
        return action(*args)
    except (MemoryError, ArchiveError):  # The second is how a failed `__setstate__` comes out.
        if not meter.has_refused:
            raise
    raise meter.out_of_memory()


@functools.cache
def _counter_class() -> type[CountingAllocator | ArrayCounter]:
    from relight.native.cpython import allocator
    from relight.native.llvm import jit  # Only the limit on memory needs LLVM.

    try:
        allocator.prepare()
    except jit.LinkError:
        return ArrayCounter
    return allocator.CountingAllocator


class Meter:
    """A `CountingAllocator` counts NumPy's arrays exactly. With no LLVM, `ArrayCounter` stands in.

    Python's objects cannot be counted as they come and go. So the engines announce what they are
    about to make, and when that might matter, what the program still holds is measured.
    """

    def __init__(self, limits: Limits) -> None:
        self.memory = None if limits.memory is None else math.ceil(min(limits.memory, _MOST_BYTES))
        if self.memory:
            self._arrays = _counter_class()(self.memory)
        now, self._seconds = time.monotonic(), limits.seconds
        self._deadline = now + (self._seconds or math.inf)
        # An `ArrayCounter` would not see a plan's buffers.
        self.planning_seconds = 0 if current_array_counter() else self._seconds or math.inf
        self._next_measure = now + _SECONDS_BETWEEN_MEASURES
        self._announced = 0
        # The bytes of Python's objects when they were last measured, and those of native code.
        self._held = self._charged = 0

    def spend(self, size: int = 0) -> None:
        now = time.monotonic()
        if now > self._deadline:
            raise LimitError(f"it ran past the limit of {self._seconds} seconds")
        if self.memory and size > 0:
            self._announced += size
            room = self._arrays.room()
            is_due = self._announced > max(room // 2, self.memory // 16)
            if is_due or size > room or now > self._next_measure:
                self._measure(self.memory, now)
                if size > self._arrays.room():
                    raise self.out_of_memory()
                self._announced = size

    def charge(self, size: int) -> None:
        if self.memory:
            self._charged += size
            self._arrays.allow(self.memory - self._held - self._charged)

    def _measure(self, memory: int, start: float) -> None:
        self._held = held_size(_variables())
        self._arrays.allow(memory - self._held - self._charged)
        end = time.monotonic()
        self._next_measure = end + max(_SECONDS_BETWEEN_MEASURES, _WORK_PER_MEASURE * (end - start))

    @contextlib.contextmanager
    def planning(self) -> Iterator[None]:
        start, deadline = time.monotonic(), self._deadline
        self._deadline = start + self.planning_seconds
        try:
            yield
        finally:
            taken = time.monotonic() - start
            self.planning_seconds -= taken
            self._deadline = deadline + taken

    def room(self) -> int:
        return max(self._arrays.room(), 0) if self.memory else sys.maxsize

    @property
    def has_refused(self) -> bool:
        return bool(self.memory) and self._arrays.has_refused

    def out_of_memory(self) -> LimitError:
        return LimitError(f"it needs more memory than the limit of {self.memory:,} bytes")


def _variables() -> list[Any]:
    """The values in the program's frames on this thread."""
    found = [value for holder in HOLDERS for value in holder()]
    frame: Any = sys._getframe()
    while frame and frame.f_code is not within.__code__:
        if frame.f_code.co_filename == GENERATED_FILE:
            found += variables_of(frame).values()
        frame = frame.f_back
    return found
