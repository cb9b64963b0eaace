"""How many threads a call may use."""

from __future__ import annotations

import numbers

from relight.errors import program_error


def set_num_threads(count: int) -> None:
    """Sets how many threads one call may use, for the whole process, NumPy's BLAS included."""
    from threadpoolctl import threadpool_limits

    from relight.native.cpython.threads import available_cpus, set_thread_count
    from relight.native.runtime.pool import MOST_THREADS

    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MOST_THREADS:
        raise program_error(
            ValueError, f"a thread count is from 1 to {MOST_THREADS}, not {count!r}"
        )
    set_thread_count(int(count))
    # The Python engine's products run there. BLAS starts every thread that it is allowed.
    threadpool_limits(min(int(count), available_cpus()), "blas")


def get_num_threads() -> int:
    """The current setting. At first it is the number of CPUs that the process may run on."""
    from relight.native.cpython.threads import thread_count

    return thread_count()
