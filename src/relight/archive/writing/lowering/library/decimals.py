"""Floats as decimal digits, worked out exactly in strings of ASCII."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.primitives import aten

# Long numbers are lists of limbs, least first, of nine digits each.
_LIMB = 10**9
# Five to this power is less than a limb.
_LONGEST_STEP = 12
_MANTISSA_BITS = 53
_LEAST_EXPONENT = -1074


def _before(digits: str, place: int) -> Any:
    return aten("slice", digits, 0, place, 1)


def _after(digits: str, place: int) -> Any:
    return aten("slice", digits, place, None, 1)


def _binary(x: float) -> tuple[int, int]:
    """The mantissa and the exponent, where `abs(x)` is `mantissa * 2**exponent`."""
    fraction, power = aten("frexp", abs(x))
    exponent = max(power - _MANTISSA_BITS, _LEAST_EXPONENT)
    return int(fraction * 2.0 ** (power - exponent)), exponent


def _expanded(mantissa: int, exponent: int) -> Any:
    """The digits of `mantissa * 2**exponent`. A negative exponent counts those after the point."""
    limbs, left = [mantissa % _LIMB, mantissa // _LIMB], abs(exponent)
    while left:
        step = min(left, _LONGEST_STEP)
        factor, carry = int((2 if exponent > 0 else 5) ** step), 0
        for place in range(len(limbs)):
            product = aten("add", aten("mul", limbs[place], factor), carry)
            limbs[place], carry = product % _LIMB, product // _LIMB
        if carry:
            limbs.append(carry)
        left -= step
    return aten("lstrip", "".join([aten("zfill", str(limb), 9) for limb in reversed(limbs)]), "0")


def _decimal(x: float) -> tuple[str, int]:
    """The digits and the exponent, where `abs(x)` is `0.digits * 10**exponent`."""
    mantissa, exponent = _binary(x)
    digits = _expanded(mantissa, exponent)
    return digits, aten("len", digits) + min(exponent, 0) if x else 1


def _incremented(digits: str) -> Any:
    """The first digit must be a 0, to take a carry."""
    stem = aten("rstrip", digits, "9")
    last = aten("chr", aten("ord", _after(stem, -1)) + 1)
    return aten("ljust", _before(stem, -1) + last, aten("len", digits), "0")


def _rounded(digits: str, count: int) -> Any:
    """The first `count` digits, with a tie going to even. The first must be a 0."""
    kept = aten("ljust", _before(digits, count), count, "0")
    rest = aten("rstrip", _after(digits, count), "0")
    is_odd = aten("ord", _after(kept, -1)) % 2 == 1
    return _incremented(kept) if rest > "5" or (rest == "5" and is_odd) else kept


def _fewest_digits(x: float) -> tuple[str, int]:
    """As `_decimal`, of the shortest number that reads back as `x`, which is not 0."""
    mantissa, exponent = _binary(x)
    # What reads back as `x` reaches halfway to each neighbour, which is nearer below a power of 2.
    is_lopsided = mantissa == 1 << (_MANTISSA_BITS - 1) and exponent > _LEAST_EXPONENT
    high = "0" + _expanded(4 * mantissa + 2, exponent - 2)
    width, has_ends = aten("len", high), mantissa % 2 == 0
    exact = aten("zfill", _expanded(4 * mantissa, exponent - 2), width)
    low = aten("zfill", _expanded(4 * mantissa - 2 + is_lopsided, exponent - 2), width)
    chosen, count = "", 0
    while not chosen:
        count += 1
        down = aten("ljust", _before(exact, count), width, "0")
        up = aten("ljust", _incremented(_before(exact, count)), width, "0")
        may_fall = down > low or (has_ends and down == low)
        may_rise = up < high or (has_ends and up == high)
        if may_fall and may_rise:
            chosen = aten("ljust", _rounded(exact, count), width, "0")
        elif may_fall or may_rise:
            chosen = down if may_fall else up
    digits = aten("lstrip", chosen, "0")
    return aten("rstrip", digits, "0"), aten("len", digits) + min(exponent - 2, 0)


def _sign(x: float) -> str:
    return "-" if aten("copysign", 1.0, x) < 0 else ""


def _special(x: float) -> str:
    return "nan" if x != x else _sign(x) + "inf"


def _with_point(digits: str, place: int) -> Any:
    whole, fraction = aten("lstrip", _before(digits, place), "0") or "0", _after(digits, place)
    return whole + "." + fraction if fraction else whole


def _with_exponent(digits: str, exponent: int) -> Any:
    start = "e-" if exponent < 0 else "e+"
    return _with_point(digits, 1) + start + aten("zfill", str(abs(exponent)), 2)


def fixed(x: float, places: int) -> Any:
    if not aten("isfinite", x):
        return _special(x)
    digits, exponent = _decimal(x)
    point = max(exponent, 0) + 1
    return _sign(x) + _with_point(
        _rounded("0" * (point - exponent) + digits, point + places), point
    )


def scientific(x: float, places: int) -> Any:
    if not aten("isfinite", x):
        return _special(x)
    digits, exponent = _decimal(x)
    kept = _rounded("0" + digits, places + 2)
    if kept >= "1":
        return _sign(x) + _with_exponent(_before(kept, -1), exponent)
    return _sign(x) + _with_exponent(_after(kept, 1), exponent - 1)


def shortest(x: float) -> Any:
    if not aten("isfinite", x):
        return _special(x)
    digits, exponent = _fewest_digits(x) if x else ("0", 1)
    if not -4 < exponent <= 16:
        return _sign(x) + _with_exponent(digits, exponent - 1)
    padded = "0" * -exponent + aten("ljust", digits, max(exponent + 1, 0), "0")
    return _sign(x) + _with_point(padded, max(exponent, 0))


def round_to(x: float, places: int) -> Any:
    if not aten("isfinite", x):
        return x
    digits, exponent = _decimal(x)
    if places >= aten("len", digits) - exponent:
        return x
    if places < -exponent:
        return aten("copysign", 0.0, x)
    return aten("Float", f"{_sign(x)}{_rounded('0' + digits, exponent + places + 1)}e{-places}")
