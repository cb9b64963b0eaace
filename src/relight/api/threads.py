"""How many threads native code may use."""

from __future__ import annotations

import numbers

from relight.errors import program_error


def set_num_threads(count: int) -> None:
    """Sets how many threads one call of native code may use, for the whole process."""
    from relight.native.kernels.threads import MOST_THREADS, POOL

    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MOST_THREADS:
        raise program_error(
            ValueError, f"a thread count is from 1 to {MOST_THREADS}, not {count!r}"
        )
    POOL.resize(int(count))


def get_num_threads() -> int:
    """The current setting. At first it is the number of CPUs that the process may run on."""
    from relight.native.kernels.threads import POOL

    return POOL.wanted
