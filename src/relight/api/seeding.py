"""`relight.manual_seed`."""

from __future__ import annotations

import numbers

from relight.errors import program_error
from relight.tensor.primitives.randomness import seed_process


def manual_seed(seed: int) -> None:
    """Seeds the draws of every model in the process, which are then PyTorch's for that seed.

    A call that is given torch tensors draws from PyTorch's CPU generator, so this seeds that too
    if torch has been imported.
    """
    if not isinstance(seed, numbers.Integral):
        raise program_error(TypeError, f"a seed is an int, not {type(seed).__name__}")
    if not -(1 << 63) <= int(seed) < 1 << 64:
        raise program_error(ValueError, "a seed has to fit in 64 bits")
    seed_process(int(seed))
