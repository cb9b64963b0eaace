"""Special functions that NumPy lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.errors import raise_if_from_handler
from relight.tensor.core import Array

# In float32, erf(x) = tanh(x * P(x**2)) to within rounding, and is 1 from ERF_LIMIT on. P is a
# minimax fit, highest power first, made by tools/fit_polynomials.py.
ERF_LIMIT = 4.0
ERF_COEFFICIENTS = (
    *(6.20089753e-09, 7.28942391e-09, -4.59890539e-06, 8.37112942e-05),
    *(-0.000612878523, -0.000197301362, 0.102770674, 2 / math.sqrt(math.pi)),
)
# A block of this many elements stays in the processor's cache over a formula's many passes.
_CACHED_ELEMENTS = 1 << 15


def _one_by_one(function: Callable[[float], float]) -> Callable[[Array], Any]:
    ufunc = np.frompyfunc(function, 1, 1)
    return lambda x: np.asarray(ufunc(x), x.dtype)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError) as error:
        raise_if_from_handler(error)
        return math.inf


_exact_erf = _one_by_one(math.erf)
erfc = _one_by_one(math.erfc)
lgamma = _one_by_one(_lgamma)


def erf(x: Array) -> Any:
    if x.dtype != np.float32:
        return _exact_erf(x)
    flat = np.ravel(x)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _CACHED_ELEMENTS):
        part = slice(start, start + _CACHED_ELEMENTS)
        clamped = flat[part].clip(-ERF_LIMIT, ERF_LIMIT)
        squares = clamped * clamped
        series = np.multiply(squares, ERF_COEFFICIENTS[0], result[part])
        for coefficient in ERF_COEFFICIENTS[1:-1]:
            series += coefficient
            series *= squares
        series += ERF_COEFFICIENTS[-1]
        series *= clamped
    return np.tanh(result, result).reshape(x.shape)
