"""Like `expressions`, over inputs whose rows are longer than a vector of the processor."""

import functools

import numpy as np

from support.expressions import function_over
from support.values import RNG, floats

INPUTS = {
    "x": lambda: floats(3, 20),
    "y": lambda: floats(3, 20),
    "v": lambda: floats(20),
    "w": lambda: floats(20, 5),
    "c": lambda: floats(2, 4, 9),
    "d": lambda: floats(3, 20, dtype=np.float64),
    "n": lambda: RNG.integers(-9, 9, (3, 20)),
    "u": lambda: RNG.integers(0, 256, (3, 20)).astype(np.uint8),
    "i": lambda: RNG.permutation(3),
    "m": lambda: RNG.random((3, 20)) > 0.5,
    "s": lambda: floats(),
}


as_function = functools.partial(function_over, INPUTS)
