"""Python's hashes of numbers and tuples, as its documentation and `tupleobject.c` give them."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.primitives import aten

_BITS = 61
_MODULUS = (1 << _BITS) - 1
_OF_INFINITY, _OF_IMAGINARY_UNIT = 314159, 1000003
# The primes of xxHash, as signed ints.
_PRIME_1, _PRIME_2 = 11400714785074694791 - (1 << 64), 14029467366897019727 - (1 << 64)
_PRIME_5 = 2870177450012600261


def of_int(number: int) -> int:
    rest = number % (_MODULUS if number >= 0 else -_MODULUS)
    return -2 if rest == -1 else rest


def of_float(x: float) -> int:
    if x != x:
        raise ValueError("the hash of a NaN goes by its identity, which saved code lacks")
    if not aten("isfinite", x):
        return _OF_INFINITY if x > 0 else -_OF_INFINITY
    fraction, exponent = aten("frexp", abs(x))
    mantissa, shift = int(fraction * 2.0**53), (exponent - 53) % _BITS
    # Modulo this prime, doubling rotates the bits.
    rest = aten("__lshift__", mantissa, shift) & _MODULUS | mantissa >> (_BITS - shift)
    return of_int(rest if x > 0 else -rest)


def of_complex(z: complex) -> Any:
    total = aten("add", of_float(z.real), aten("mul", _OF_IMAGINARY_UNIT, of_float(z.imag)))
    return -2 if total == -1 else total


def of_tuple(hashes: list[int]) -> Any:
    total = _PRIME_5
    for each in hashes:
        total = aten("add", total, aten("mul", each, _PRIME_2))
        rotated = aten("__lshift__", total, 31) | (total >> 33) & ((1 << 31) - 1)
        total = aten("mul", rotated, _PRIME_1)
    total = aten("add", total, len(hashes) ^ _PRIME_5 ^ 3527539)
    return 1546275796 if total == -1 else total
