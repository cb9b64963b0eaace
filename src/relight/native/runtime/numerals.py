"""Writes numbers as decimal text and reads them back, exactly as Python rounds them.

The floats of everyday sizes need no more than 128 bits for that. The others are declined.
"""

from __future__ import annotations

import numpy as np

from relight.native.routines.language import (
    Byte,
    Decline,
    Pointer,
    bits_of,
    float_from_bits,
    multiply_wide,
    routine,
    shift_in_zeros,
)

# Room enough for any number that is written here.
MOST_DIGITS = 80
_FIVES = np.array([5**power for power in range(27)], np.int64)
_MOST_PLACES = len(_FIVES) - 1
_FRACTION_BITS, _BIAS = 52, 1023
_ZERO, _POINT, _MINUS, _PLUS = b"0.-+"


@routine
def write_digits(text: Pointer[Byte], number: int, base: int, least: int) -> int:
    """Writes a number's magnitude in at least that many digits, and gives how many."""
    # The lowest int has no positive counterpart, so the digits come from one that is 1 nearer to 0.
    rest, carry, count = (~number, 1, 0) if number < 0 else (number, 0, 0)
    while rest or carry or count < least:
        quotient = rest // 10 if base == 10 else rest // base
        digit = rest - quotient * base + carry
        rest, carry = quotient, int(digit == base)
        text[count] = b"0123456789abcdef0"[0 if carry else digit]
        count += 1
    for index in range(count >> 1):
        text[index], text[count - 1 - index] = text[count - 1 - index], text[index]
    return count


@routine(declines=True)
def _scaled(number: float, places: int) -> tuple[int, int, bool]:
    """`abs(number) * 10 ** places`, rounded down and rounded to the nearest.

    The flag says whether the nearest, read back as a decimal, gives `number` again.
    """
    bits = bits_of(abs(number))
    if not bits:
        return 0, 0, True
    if not 0 < bits >> _FRACTION_BITS < 2 * _BIAS or places > _MOST_PLACES:
        raise Decline
    mantissa = bits & ((1 << _FRACTION_BITS) - 1) | 1 << _FRACTION_BITS
    high, low = multiply_wide(mantissa, _FIVES[places])
    shift = _BIAS + _FRACTION_BITS - (bits >> _FRACTION_BITS) - places
    if shift <= 0:
        if high or shift < -8 or shift_in_zeros(low, 62 + shift):
            raise Decline
        return low << -shift, low << -shift, True
    is_exact = True
    while shift > 62:
        # The lowest bit remembers any that are dropped, so that a tie stays distinct.
        high, low = high >> 1, high << 63 | shift_in_zeros(low, 1) | low & 1
        shift, is_exact = shift - 1, False
    if high >> max(shift - 2, 0) or (shift == 1 and low < 0):
        raise Decline
    floor = high << (64 - shift) | shift_in_zeros(low, shift)
    rest, half = low & ((1 << shift) - 1), 1 << (shift - 1)
    goes_up = rest > half or (rest == half and floor & 1 == 1)
    error = 2 * half - rest if goes_up else rest
    return floor, floor + goes_up, is_exact and 2 * error < _FIVES[places]


@routine
def _write_decimal(text: Pointer[Byte], digits: int, places: int) -> int:
    count = write_digits(text, digits, 10, places + 1)
    for index in range(count, count - places, -1):
        text[index] = text[index - 1]
    text[count - places] = _POINT
    return count + 1


@routine(declines=True)
def write_fixed(text: Pointer[Byte], number: float, places: int) -> int:
    """The magnitude, with that many digits after the point."""
    return _write_decimal(text, _scaled(number, places)[1], places) - (places == 0)


@routine(declines=True)
def write_shortest(text: Pointer[Byte], number: float) -> int:
    """The magnitude as `repr` shows it, where that has no exponent."""
    if number and not 1e-4 <= abs(number) < 1e16:
        raise Decline
    places = 0
    while not _scaled(number, places)[2]:
        places += 1
    digits = _scaled(number, places)[1]
    return _write_decimal(text, digits if places else 10 * digits, max(places, 1))


@routine(declines=True)
def write_17_digits(text: Pointer[Byte], number: float) -> int:
    """The magnitude of a number with a fraction, as `%.17g` shows it where that has no exponent."""
    if not 1e-4 <= abs(number) < 1e16:
        raise Decline
    places = 0
    while _scaled(number, places)[0] < 10**16:
        places += 1
    count = _write_decimal(text, _scaled(number, places)[1], places)
    while text[count - 1] == _ZERO:
        count -= 1
    return count


@routine(inline=True)
def is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@routine(inline=True)
def _read_sign(text: Pointer[Byte], size: int) -> tuple[bool, int]:
    """Whether it is negative, and its size."""
    if not size or text[0] not in (_MINUS, _PLUS):
        return False, 0
    return text[0] == _MINUS, 1


@routine(declines=True)
def read_int(text: Pointer[Byte], size: int) -> int:
    """A sign and up to 18 digits."""
    is_negative, start = _read_sign(text, size)
    if not 0 < size - start <= 18:
        raise Decline
    number = 0
    for offset in range(start, size):
        if not is_digit(text[offset]):
            raise Decline
        number = 10 * number + text[offset] - _ZERO
    return -number if is_negative else number


@routine(inline=True)
def _times_power_of_two(number: float, power: int) -> float:
    return number * float_from_bits((_BIAS + power) << _FRACTION_BITS)


@routine(declines=True)
def _from_decimal(digits: int, exponent: int) -> float:
    """The float nearest to `digits * 10 ** exponent`."""
    if abs(exponent) > _MOST_PLACES:
        raise Decline
    fives = _FIVES[abs(exponent)]
    if max(digits, fives) < 1 << 53 or not digits:
        # Both are floats exactly, so there is one rounding.
        near = float(digits) / float(fives) if exponent < 0 else float(digits) * float(fives)
        return _times_power_of_two(near, exponent)
    if exponent > 0:
        raise Decline
    quotient, rest = digits // fives, digits % fives
    while quotient < 1 << 55:
        is_one = 2 * rest >= fives
        quotient, rest, exponent = 2 * quotient + is_one, 2 * rest - is_one * fives, exponent - 1
    return _times_power_of_two(float(quotient | int(rest != 0)), exponent)


@routine(declines=True)
def read_float(text: Pointer[Byte], size: int) -> float:
    """A sign, up to 18 significant digits with a point among them, and an exponent."""
    is_negative, offset = _read_sign(text, size)
    digits, count, exponent, has_point = 0, 0, 0, False
    while offset < min(size, MOST_DIGITS) and text[offset] | 0x20 != ord("e"):
        if text[offset] == _POINT and not has_point:
            has_point = True
        elif is_digit(text[offset]) and digits < 10**17:
            digits, count = 10 * digits + text[offset] - _ZERO, count + 1
            exponent -= has_point
        else:
            raise Decline
        offset += 1
    if not count or offset == MOST_DIGITS:
        raise Decline
    if offset < size:
        exponent += read_int(text + offset + 1, size - offset - 1)
    number = _from_decimal(digits, exponent)
    return -number if is_negative else number
