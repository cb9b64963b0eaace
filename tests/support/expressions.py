"""Turns lists of expressions over a few named inputs into functions to compare with PyTorch."""

import functools
import re

import numpy as np

from support.against_torch import check_raises, check_twice
from support.engines import load, saved
from support.values import RNG, floats


def _with_nans():
    values = floats(4, 6)
    values[0, 1] = values[0, 4] = values[2] = np.nan
    return values


INPUTS = {
    "x": lambda: floats(4, 6),
    "y": lambda: floats(4, 6),
    "g": _with_nans,
    "v": lambda: floats(6),
    "c": lambda: floats(2, 4, 6),
    "d": lambda: floats(4, 6, dtype=np.float64),
    "s": lambda: floats(),
    "n": lambda: RNG.integers(-9, 9, (4, 6)),
    "k": lambda: RNG.integers(0, 3, (4, 6)),
    "j": lambda: RNG.integers(0, 3, 4),
    "i": lambda: RNG.permutation(4),
    "m": lambda: RNG.random((4, 6)) > 0.5,
}


def split(text):
    return [part.strip() for part in re.split(r"[;\n]", text) if part.strip()]


def function_over(inputs, text):
    """Statements may come first, each ended by ` then `."""
    *statements, result = text.split(" then ")
    names = [name for name in inputs if re.search(rf"(?<![.\w']){name}\b(?!=)", text)]
    source = "\n  ".join([f"def f({', '.join(names)}):", *statements, f"return {result}"])
    return source, lambda: tuple(inputs[name]() for name in names)


as_function = functools.partial(function_over, INPUTS)


def check_values(text):
    check_twice(*as_function(text), native=False)


def check_planned(text):
    """The call gets a plan, whose steps may go back to NumPy."""
    source, make_args = as_function(text)
    archive = saved(source)
    check_twice(archive, make_args, native=False)
    assert all("through NumPy" in each for each in load(archive).explain(*make_args()).fallbacks)


def check_rejected(text, cause):
    source, make_args = as_function(text)
    check_raises(source, make_args(), cause)
