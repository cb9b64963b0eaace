"""Vectorised float32 exp, log and their relatives, to within a few units in the last place.

NaN, infinities and subnormals come out as from the C library. No fast-math flags are used.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from relight.native.kernels.llvm import Val
from relight.tensor.special import ERF_COEFFICIENTS, ERF_LIMIT

# ln 2 in two parts. The first has few bits, so that its multiples are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds a float to a whole number, and leaves that number in the low bits.
_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = 0x4B400000
_MANTISSA_BITS = 23
# (expm1(r) - r) / r**2 for |r| <= ln(2) / 2, made by tools/fit_polynomials.py.
_EXPM1_COEFFICIENTS = (0.00139464721, 0.00836659639, 0.0416662817, 0.166665429, 0.500000006)
_SQRT_HALF_BITS = 0x3F3504F3


def _fma(a: Val, b: Val | float, c: Val | float) -> Val:
    return a.intrinsic("fmuladd", b, c)


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    result = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        result = _fma(result, x, coefficient)
    return result


def _at_most(x: Val, limit: float) -> Val:
    """NaN fails the comparison, and so passes through."""
    return (x > limit).select(x.like(limit), x)


def _clamped(x: Val, low: float, high: float) -> Val:
    return _at_most((x < low).select(x.like(low), x), high)


def _split_exponent(x: Val) -> tuple[Val, Val]:
    """An integer n and a small q for which exp(x) = 2**n * (1 + q)."""
    shifted = _fma(x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = _fma(whole, -_LN2_LOW, _fma(whole, -_LN2_HIGH, x))
    small = _fma(rest * rest, _polynomial(rest, _EXPM1_COEFFICIENTS), rest)
    return shifted.cast("bitcast", "i32") - _ROUNDER_BITS, small


def _power_of_two(exponent: Val) -> Val:
    return (exponent + 127).binary("shl", _MANTISSA_BITS).cast("bitcast", "float")


def exp(x: Val) -> Val:
    exponent, small = _split_exponent(_clamped(x, -104.0, 89.0))
    # In two factors, each in range, so that the product overflows and underflows as it should.
    half = exponent.binary("ashr", 1)
    first = _power_of_two(half)
    return _fma(small, first, first) * _power_of_two(exponent - half)


def expm1(x: Val) -> Val:
    exponent, small = _split_exponent(_clamped(x, -20.0, 89.0))
    # At half scale, since 2**128 is no float32.
    half = _power_of_two(exponent - 1)
    return exponent.equals(0).select(small, _fma(small, half, half - 0.5) * 2.0)


def tanh(x: Val) -> Val:
    exponent, small = _split_exponent(_at_most(x.intrinsic("fabs"), 10.0) * 2.0)
    scale = _power_of_two(exponent)
    growth = _fma(small, scale, scale - 1.0)
    return (growth / (growth + 2.0)).intrinsic("copysign", x)


def erf(x: Val) -> Val:
    x = _clamped(x, -ERF_LIMIT, ERF_LIMIT)
    return tanh(x * _polynomial(x * x, ERF_COEFFICIENTS))


def log(x: Val) -> Val:
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**_MANTISSA_BITS, x).cast("bitcast", "i32")
    # x = 2**exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    exponent = (bits - _SQRT_HALF_BITS).binary("ashr", _MANTISSA_BITS)
    mantissa = (bits - exponent.binary("shl", _MANTISSA_BITS)).cast("bitcast", "float")
    whole = is_subnormal.select(exponent - _MANTISSA_BITS, exponent).cast("sitofp", "float")
    # log(m) = 2 * atanh((m - 1) / (m + 1)), by its series.
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * _polynomial(ratio * ratio, (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0))
    result = _fma(whole, _LN2_HIGH, _fma(whole, _LN2_LOW, series))
    outside = x.equals(0.0).select(x.like(-math.inf), (x > 0.0).select(x, math.nan))
    return ((x > 0.0) & (x < math.inf)).select(result, outside)


def log1p(x: Val) -> Val:
    rounded = x + 1.0
    # What the addition lost, to first order.
    correction = (x - (rounded - 1.0)) / rounded
    return log(rounded) + ((rounded > 0.0) & (rounded < math.inf)).select(correction, 0.0)
