"""Special functions that NumPy lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.tensor.core import Array

# In float32, erf(x) = tanh(x * P(x**2)) to within rounding, and is 1 from ERF_LIMIT on. P is a
# minimax fit, highest power first, made by tools/fit_polynomials.py.
ERF_LIMIT = 4.0
ERF_COEFFICIENTS = (
    *(6.20089753e-09, 7.28942391e-09, -4.59890539e-06, 8.37112942e-05),
    *(-0.000612878523, -0.000197301362, 0.102770674, 2 / math.sqrt(math.pi)),
)


def _one_by_one(function: Callable[[float], float]) -> Callable[[Array], Any]:
    ufunc = np.frompyfunc(function, 1, 1)
    return lambda x: np.asarray(ufunc(x), x.dtype)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


_exact_erf = _one_by_one(math.erf)
erfc = _one_by_one(math.erfc)
lgamma = _one_by_one(_lgamma)


def erf(x: Array) -> Any:
    if x.dtype != np.float32:
        return _exact_erf(x)
    clamped = np.clip(x, -ERF_LIMIT, ERF_LIMIT).astype(np.float64)
    return np.tanh(clamped * np.polyval(ERF_COEFFICIENTS, clamped * clamped)).astype(np.float32)
