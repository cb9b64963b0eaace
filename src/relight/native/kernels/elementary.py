"""Vectorised exp, log, sine and their relatives, to within a few units in the last place.

NaN, infinities and subnormals come out as from the C library. No fast-math flags are used.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from relight.native.llvm.builder import Ty, Val
from relight.tensor.primitives.special import ERF_COEFFICIENTS, ERF_LIMIT


class _Format(NamedTuple):
    integer: str
    mantissa_bits: int
    bias: int
    # ln 2 in two parts. The first has few bits, so that its multiples are exact.
    ln2: tuple[float, float]
    # (expm1(r) - r) / r**2 for |r| <= ln(2) / 2, the highest power first.
    expm1: Sequence[float]
    log_terms: int
    # Beyond these, exp is 0 and infinite, and tanh and -expm1(-x) are 1.
    underflow: float
    overflow: float
    saturation: float

    @property
    def rounder(self) -> float:
        """Adding this rounds a float to a whole number, and leaves that number in the low bits."""
        return 1.5 * 2.0**self.mantissa_bits


_FORMATS = {
    "float": _Format(
        *("i32", 23, 127),
        ln2=(0.693359375, math.log(2) - 0.693359375),
        # Made by tools/fit_polynomials.py.
        expm1=(0.00139464721, 0.00836659639, 0.0416662817, 0.166665429, 0.500000006),
        log_terms=5,
        underflow=-104.0,
        overflow=89.0,
        saturation=20.0,
    ),
    "double": _Format(
        *("i64", 52, 1023),
        ln2=(0xB17217F7 / 2**32, 1.9082149292705877e-10),
        expm1=[1 / math.factorial(power) for power in range(13, 1, -1)],
        log_terms=11,
        underflow=-746.0,
        overflow=710.0,
        saturation=40.0,
    ),
}
_HALF_PI = 0x6487ED51 / 2**30, 6.077100506506192e-11
# Up to here, a multiple of the first part of pi / 2 is exact in float64.
_LARGEST_REDUCED_ANGLE = 2.0**20
# The second part again, in two, of which the first has exact multiples too.
_HALF_PI_TAIL = float.fromhex("0x1.0b4611a6p-34"), float.fromhex("0x1.3198a2e037073p-69")
# For each format, the series of the sine and of the cosine.
_WAVES = {
    scalar: [
        [(-1) ** (power // 2) / math.factorial(power) for power in range(last, -1, -2)]
        for last in lasts
    ]
    for scalar, lasts in {"float": (9, 10), "double": (17, 16)}.items()
}
# atan(r) / r in powers of r**2, for |r| <= tan(pi / 8).
_ARCTANGENT = [(-1) ** term / (2 * term + 1) for term in range(8, -1, -1)]


def lane_by_lane(name: str, *args: Val) -> Val:
    """Calls the C library's function of this name."""
    function, vector = args[0].function, args[0].type
    scalar, name = Ty(vector.scalar), f"{name}f" if vector.scalar == "float" else name
    lanes = [[arg.lane(lane) for arg in args] for lane in range(vector.lanes)]
    return function.vector([function.call(scalar, name, *parts) for parts in lanes])


def _format(x: Val) -> _Format:
    return _FORMATS[x.type.scalar]


def _bits(x: Val) -> Val:
    return x.cast("bitcast", _format(x).integer)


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


def nearest_byte(x: Val) -> Val:
    """Of a value in a byte's range. Ties go to the even one."""
    return _bits(x + _format(x).rounder).cast("trunc", "i8")


def _reduced(x: Val, period: tuple[float, float]) -> tuple[Val, Val]:
    """The nearest whole number of periods, and what is left."""
    rounder = x.like(_format(x).rounder)
    shifted = _fma(x, 1 / sum(period), rounder)
    whole = shifted - rounder
    return _bits(shifted) - _bits(rounder), _fma(whole, -period[1], _fma(whole, -period[0], x))


def _split_exponent(x: Val) -> tuple[Val, Val]:
    """An integer n and a small q for which exp(x) = 2**n * (1 + q)."""
    exponent, rest = _reduced(x, _format(x).ln2)
    return exponent, _fma(rest * rest, _polynomial(rest, _format(x).expm1), rest)


def _power_of_two(exponent: Val, like: Val) -> Val:
    bits = (exponent + _format(like).bias).binary("shl", _format(like).mantissa_bits)
    return bits.cast("bitcast", like.type.scalar)


def exp(x: Val) -> Val:
    exponent, small = _split_exponent(_clamped(x, _format(x).underflow, _format(x).overflow))
    # In two factors, each in range, so that the product overflows and underflows as it should.
    half = exponent.binary("ashr", 1)
    first = _power_of_two(half, x)
    return _fma(small, first, first) * _power_of_two(exponent - half, x)


def expm1(x: Val) -> Val:
    exponent, small = _split_exponent(_clamped(x, -_format(x).saturation, _format(x).overflow))
    # At half scale, since the largest exponent has no power of two.
    half = _power_of_two(exponent - 1, x)
    return exponent.equals(0).select(small, _fma(small, half, half - 0.5) * 2.0)


def sigmoid(x: Val) -> Val:
    # With one factor: only an exp that is too small to change the sum could need two.
    exponent, small = _split_exponent(_clamped(-x, -_format(x).saturation, _format(x).overflow))
    half = _power_of_two(exponent - 1, x)
    return x.like(1.0) / _fma(_fma(small, half, half), 2.0, 1.0)


def _tanh_of_half(x: Val) -> Val:
    """For an `x` from 0 to a little past saturation."""
    exponent, small = _split_exponent(x)
    scale = _power_of_two(exponent, x)
    growth = _fma(small, scale, scale - 1.0)
    return growth / (growth + 2.0)


def tanh(x: Val) -> Val:
    doubled = _at_most(x.intrinsic("fabs") * 2.0, _format(x).saturation)
    return _tanh_of_half(doubled).intrinsic("copysign", x)


def erf(x: Val) -> Val:
    """float32 only."""
    size = _at_most(x.intrinsic("fabs"), ERF_LIMIT)
    doubled = size * _polynomial(size * size, [2 * each for each in ERF_COEFFICIENTS])
    return _tanh_of_half(doubled).intrinsic("copysign", x)


def log(x: Val) -> Val:
    form = _format(x)
    digits, terms, (ln2_high, ln2_low) = form.mantissa_bits, form.log_terms, form.ln2
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = _bits(is_subnormal.select(x * 2.0**digits, x))
    # x = 2**exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    exponent = (bits - _bits(x.like(math.sqrt(0.5)))).binary("ashr", digits)
    mantissa = (bits - exponent.binary("shl", digits)).cast("bitcast", x.type.scalar)
    exponent = is_subnormal.select(exponent - digits, exponent)
    narrow = exponent if exponent.type.scalar == "i32" else exponent.cast("trunc", "i32")
    whole = narrow.cast("sitofp", x.type.scalar)
    # log(m) = 2 * atanh((m - 1) / (m + 1)), by its series.
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * _polynomial(
        ratio * ratio, [2 / power for power in range(2 * terms - 1, 0, -2)]
    )
    result = _fma(whole, ln2_high, _fma(whole, ln2_low, series))
    outside = x.equals(0.0).select(x.like(-math.inf), (x > 0.0).select(x, math.nan))
    return ((x > 0.0) & (x < math.inf)).select(result, outside)


def log1p(x: Val) -> Val:
    rounded = x + 1.0
    # What the addition lost, to first order.
    correction = (x - (rounded - 1.0)) / rounded
    return log(rounded) + ((rounded > 0.0) & (rounded < math.inf)).select(correction, 0.0)


def _quarter_turns(x: Val) -> tuple[Val, Val]:
    """Like `_reduced` by pi / 2, with all the digits that are left near a multiple of that."""
    if x.type.scalar == "float":
        turns, rest = _reduced(x.cast("fpext", "double"), _HALF_PI)
        return turns.cast("trunc", "i32"), rest.cast("fptrunc", "float")
    rounder = x.like(_format(x).rounder)
    shifted = _fma(x, 2 / math.pi, rounder)
    for part in (_HALF_PI[0], *_HALF_PI_TAIL):
        x = _fma(shifted - rounder, -part, x)
    return _bits(shifted), x


def _wave(name: str, x: Val, quarter_turns: int) -> Val:
    """The rare vector with a huge angle goes to the C library."""
    (turns, rest), (sine, cosine) = _quarter_turns(x), _WAVES[x.type.scalar]
    turns, square = turns + quarter_turns, rest * rest
    size = (
        (turns & 1).equals(0).select(rest * _polynomial(square, sine), _polynomial(square, cosine))
    )
    result = x.function.variable((turns & 2).equals(0).select(size, -size))
    is_huge = x.intrinsic("fabs") > _LARGEST_REDUCED_ANGLE
    with x.function.when(is_huge.any(), is_rare=True):
        result.set(is_huge.select(lane_by_lane(name, x), result.get()))
    return result.get()


def sin(x: Val) -> Val:
    return _wave("sin", x, 0)


def cos(x: Val) -> Val:
    return _wave("cos", x, 1)


def hypot(x: Val, y: Val) -> Val:
    """float32 only, whose squares neither overflow nor underflow in float64."""
    a, b = (each.cast("fpext", "double") for each in (x, y))
    length = _fma(a, a, b * b).intrinsic("sqrt").cast("fptrunc", "float")
    is_infinite = x.intrinsic("fabs").equals(math.inf) | y.intrinsic("fabs").equals(math.inf)
    return is_infinite.select(x.like(math.inf), length)


def atan2(y: Val, x: Val) -> Val:
    """float32 only. It works in the first octant, and then reflects the angle."""
    run, rise = x.intrinsic("fabs"), y.intrinsic("fabs")
    is_steep = rise > run
    slope = is_steep.select(run, rise) / is_steep.select(rise, run)
    # Two zeros and two infinities have an angle, though their quotient is NaN.
    slope = run.equals(rise).select(run.equals(0.0).select(run, 1.0), slope)
    is_far = slope > math.tan(math.pi / 8)
    rest = is_far.select((slope - 1.0) / (slope + 1.0), slope)
    angle = _fma(
        rest, _polynomial(rest * rest, _ARCTANGENT), is_far.select(x.like(math.pi / 4), 0.0)
    )
    angle = is_steep.select(x.like(math.pi / 2) - angle, angle)
    return (_bits(x) < 0).select(x.like(math.pi) - angle, angle).intrinsic("copysign", y)
