"""What loading one archive may take, apart from its tensors. The caller's limits hold as well."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Iterator

from relight.archive import bounds
from relight.errors import LimitError
from relight.tensor.budget import BUDGET, STEP_BYTES, current_budget, spend


class Allowance:
    """A `Budget`. Memory is counted by estimate, before it is taken, and is never given back.

    The counts keep the time short too. The processor's clock is for what they miss, such as keys
    that are chosen to collide. A caller who has a limit of time or of memory has that instead.
    """

    def __init__(self, seconds: float, most_bytes: int) -> None:
        self.outer = outer = current_budget()
        self.has_memory_limit = bool(outer and outer.memory)
        self.memory: int | None = outer.memory if outer and outer.memory else most_bytes
        self.planning_seconds = outer.planning_seconds if outer else math.inf
        seconds = seconds if self.planning_seconds == math.inf else math.inf
        self._most, self._taken = most_bytes, 0
        self._deadline = time.thread_time() + seconds
        # Thread time is slow to read, so it waits until the wall clock says that it may be up.
        self._next_check = time.monotonic() + seconds

    def take(self, size: int, briefly: int = 0) -> None:
        """Counts `size` bytes that the loader will keep. `briefly` more must fit, but are freed."""
        self._deadline += bounds.LOADING_SECONDS_PER_BYTE * size
        self._count(size, briefly)

    def _count(self, size: int, briefly: int = 0) -> None:
        self._taken += size
        self._check_time()
        if self.outer:
            # The whole total, since the caller's budget does not keep count of what was taken.
            self.outer.spend(self._taken + briefly)
        if self._taken + briefly > self._most and not self.has_memory_limit:
            raise self.out_of_memory()

    def spend(self, size: int = 0) -> None:
        """For the archive's own code. What a step makes without saying so is bounded by time."""
        if self.outer:
            self.outer.spend(size)
        if size > STEP_BYTES and not self.has_memory_limit:
            self._count(size - STEP_BYTES)
        else:
            self._check_time()

    def _check_time(self) -> None:
        if (now := time.monotonic()) > self._next_check:
            if (left := self._deadline - time.thread_time()) < 0:
                raise LimitError(
                    "it takes more processor time than the limit for a file of its contents; "
                    "`load` takes other `limits`"
                )
            self._next_check = now + left

    def allow_for_tensor(self, stored_bytes: int) -> None:
        """Restoring may convert or pack each weight, and a large file has more of them."""
        self._most += bounds.RESTORED_BYTES_PER_BYTE * stored_bytes
        self._deadline += bounds.RESTORING_SECONDS_PER_BYTE * stored_bytes

    def room(self) -> int:
        own = sys.maxsize if self.has_memory_limit else max(self._most - self._taken, 0)
        return min(own, self.outer.room()) if self.outer else own

    def charge(self, size: int) -> None:
        if self.outer:
            self.outer.charge(size)

    def out_of_memory(self) -> LimitError:
        if self.outer and self.has_memory_limit:
            return self.outer.out_of_memory()
        return LimitError(
            f"it needs more memory, beyond its tensors, than the limit of {self._most:,} "
            "bytes; `load` takes other `limits`"
        )

    def planning(self) -> contextlib.AbstractContextManager[None]:
        return self.outer.planning() if self.outer else contextlib.nullcontext()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For reading tensors, and for the caller's own Python."""
        start, token = time.thread_time(), BUDGET.set(self.outer)
        try:
            yield
        finally:
            BUDGET.reset(token)
            self._deadline += time.thread_time() - start


@contextlib.contextmanager
def allowing(seconds: float, most_bytes: int = bounds.LOADING_BYTES) -> Iterator[Allowance]:
    token = BUDGET.set(allowance := Allowance(seconds, most_bytes))
    try:
        yield allowance
    finally:
        BUDGET.reset(token)


def take(size: int, briefly: int = 0) -> None:
    """A file of code that loading does not need is parsed in a call, under that call's limits."""
    if isinstance(budget := current_budget(), Allowance):
        budget.take(size, briefly)
    else:
        spend(size + briefly)
