"""Python's arithmetic for saved code. It raises where TorchScript's wraps or gives `inf` or `nan`.

`rules.arithmetic` chooses among these functions.
"""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.primitives import aten

_OVERFLOW = "the result does not fit in a 64-bit int"
_INT_LIMIT = 2.0**63
_EXACT_LIMIT = 2.0**53


def add(a: int, b: int) -> Any:
    total = aten("add", a, b)
    if (a ^ total) & (b ^ total) < 0:
        raise OverflowError(_OVERFLOW)
    return total


def sub(a: int, b: int) -> Any:
    difference = aten("sub", a, b)
    if (a ^ b) & (a ^ difference) < 0:
        raise OverflowError(_OVERFLOW)
    return difference


def mul(a: int, b: int) -> Any:
    product = aten("mul", a, b)
    # Overflow changes the product by a multiple of 2**64, far more than floats' rounding can.
    if abs(float(a) * float(b) - float(product)) > _INT_LIMIT:
        raise OverflowError(_OVERFLOW)
    return product


def absolute(a: int) -> int:
    return 0 - a if a < 0 else a


def truediv(a: float, b: float) -> Any:
    if b == 0:
        raise ZeroDivisionError("division by zero")
    return aten("div", a, b)


def int_truediv(a: int, b: int) -> Any:
    """Rounds once, where making floats of large ints first would round three times."""
    estimate = float(a) / float(b)
    if max(abs(float(a)), abs(float(b))) < _EXACT_LIMIT or a == 0 or abs(float(b)) == 1:
        return estimate
    # Long division, with both made negative, since not every negative int has an opposite.
    top, bottom = -a if a > 0 else a, -b if b > 0 else b
    quotient, rest, scale = top // bottom, top % bottom, 1.0
    while quotient < 1 << 55:
        is_one = rest <= bottom - rest
        quotient, scale = 2 * quotient + is_one, scale / 2
        rest = rest + (rest - bottom if is_one else rest)
    # A remainder sets the sticky bit, so that the conversion does not see a false tie.
    return aten("copysign", float(quotient | (rest != 0)) * scale, estimate)


def floordiv(a: int, b: int) -> Any:
    if b == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    return 0 - a if b == -1 else aten("floordiv", a, b)


def mod(a: int, b: int) -> Any:
    return 0 if b == -1 else aten("sub", a, aten("mul", a // b, b))


def float_mod(a: float, b: float) -> Any:
    if b == 0:
        raise ZeroDivisionError("float modulo by zero")
    rest = aten("fmod", a, b)
    if rest == 0:
        return aten("copysign", 0.0, b)
    return rest + b if (rest < 0) != (b < 0) else rest


def float_floordiv(a: float, b: float) -> Any:
    rest = aten("fmod", a, b)
    quotient = (a - rest) / b
    if rest != 0 and (rest < 0) != (b < 0):
        quotient -= 1.0
    return aten("round", quotient) if quotient != 0 else aten("copysign", 0.0, a / b)


def lshift(a: int, count: int) -> Any:
    if count < 0:
        raise ValueError("negative shift count")
    shifted = aten("__lshift__", a, min(count, 63))
    if a != 0 and (count > 63 or shifted >> count != a):
        raise OverflowError(_OVERFLOW)
    return shifted


def rshift(a: int, count: int) -> Any:
    if count < 0:
        raise ValueError("negative shift count")
    return aten("__rshift__", a, min(count, 63))


def power(base: int, exponent: int) -> Any:
    if exponent < 0:
        return float_power(float(base), float(exponent))
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        exponent //= 2
        if exponent:
            base *= base
    return result


def _product_modulo(a: int, b: int, modulus: int) -> int:
    """`a * b % modulus` by doubling and adding, so that no step exceeds the modulus."""
    result = 0
    while b:
        if b & 1:
            result = (result - (modulus - a)) % modulus
        a, b = (a - (modulus - a)) % modulus, b // 2
    return result


def _inverse_modulo(a: int, modulus: int) -> int:
    rest, next_rest, factor, next_factor = modulus, a, 0, 1
    while next_rest:
        times = rest // next_rest
        rest, next_rest = next_rest, rest % next_rest
        factor, next_factor = next_factor, factor - times * next_factor
    if rest != 1:
        raise ValueError("base is not invertible for the given modulus")
    return factor % modulus


def modular_power(base: int, exponent: int, modulus: int) -> int:
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    size = abs(modulus)
    base, result = base % size, 1 % size
    if exponent < 0:
        base, exponent = _inverse_modulo(base, size), -exponent
    while exponent:
        if exponent & 1:
            result = _product_modulo(result, base, size)
        base, exponent = _product_modulo(base, base, size), exponent // 2
    return result % modulus


def float_power(base: float, exponent: float) -> Any:
    if base == 0 and exponent < 0:
        if aten("isinf", exponent):
            return -exponent
        raise ZeroDivisionError("0.0 cannot be raised to a negative power")
    return checked(aten("pow", base, exponent), base, exponent)


def math_power(base: float, exponent: float) -> Any:
    if base == 0 and exponent < 0 and aten("isfinite", exponent):
        raise ValueError("math domain error")
    return float_power(base, exponent)


def checked(result: float, x: float, y: float) -> float:
    """`result`, of a function of `x` and `y`, unless Python raises in its place."""
    # No function overflows at 0, 1 or -1, so an infinity there is a pole.
    is_pole = aten("isinf", result) and (x == 0 or abs(x) == 1) and aten("isfinite", y)
    if is_pole or (result != result and x == x and y == y):
        raise ValueError("math domain error")
    if aten("isinf", result) and aten("isfinite", x) and aten("isfinite", y):
        raise OverflowError("math range error")
    return result


def to_int(x: float) -> Any:
    if x != x:
        raise ValueError("cannot convert float NaN to integer")
    if not -_INT_LIMIT <= x < _INT_LIMIT:
        raise OverflowError(_OVERFLOW)
    return aten("Int", x)


def excess(a: int, x: float) -> float:
    """A float with the sign of the exact `a - x`, for comparing an int with a float."""
    if float(a) != x:
        return float(a) - x
    return -1.0 if x >= _INT_LIMIT else float(a - int(x))


def rounded(x: float) -> int:
    return int(aten("round", x))


def round_int(a: int, digits: int) -> int:
    if digits >= 0:
        return a
    if digits < -19 or (digits == -19 and -5 * 10**18 <= a <= 5 * 10**18):
        return 0
    unit = int(10**-digits)
    quotient, rest = a // unit, a % unit
    return (quotient + (rest > unit - rest or (rest == unit - rest and quotient % 2 == 1))) * unit


def _halves(x: float) -> tuple[float, float]:
    """Two floats of 26 bits that add up to `x`, so that products of them are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _lost_from_product(a: float, b: float) -> float:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def rounded_product(a: float, b: float) -> Any:
    """The whole float nearest to the exact `a * b`. Rounding that first can make a false tie."""
    product = a * b
    nearest = aten("round", product)
    if abs(product - nearest) != 0.5:
        return nearest
    lost = _lost_from_product(a, b)
    return aten("round", product + aten("copysign", 0.5, lost)) if lost else nearest


def round_float(x: float, digits: int) -> Any:
    """`round(x, digits)`, for `digits` whose power of ten a float holds exactly."""
    scale = aten("pow", 10.0, float(digits))
    return rounded_product(x, scale) / scale if abs(x * scale) < _EXACT_LIMIT else x


def floor(x: float) -> int:
    whole = int(x)
    return whole - 1 if float(whole) > x else whole


def ceil(x: float) -> int:
    whole = int(x)
    return whole + 1 if float(whole) < x else whole


def log2(x: float) -> Any:
    """Exact for the powers of two."""
    mantissa, exponent = aten("frexp", x)
    if 0.5 <= x < 2:
        return checked(aten("log", x) / aten("log", 2.0), x, x)
    return checked(aten("log", 2 * mantissa) / aten("log", 2.0) + (exponent - 1), x, x)


def ldexp(x: float, exponent: int) -> Any:
    """libtorch cuts the exponent to 32 bits. Past 4096 it makes no difference."""
    result = aten("ldexp", x, max(-4096, min(exponent, 4096)))
    if aten("isinf", result) and aten("isfinite", x):
        raise OverflowError("math range error")
    return result


def factorial(n: int) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    result = 1
    for factor in range(n):
        result *= factor + 1
    return result


def gcd(a: int, b: int) -> int:
    while b:
        a, b = b, a % b
    return abs(a)


def lcm(a: int, b: int) -> int:
    return abs(a // gcd(a, b) * b) if a and b else 0


def hypot(sides: list[float]) -> Any:
    """Corrects the root by what rounding lost, so that it is the nearest float, as Python's is."""
    largest = max([0.0] + [abs(side) for side in sides if side == side])
    if aten("isinf", largest) or not largest or any(side != side for side in sides):
        return largest if aten("isinf", largest) else sum([abs(side) for side in sides], 0.0)
    exponent, total, lost = aten("frexp", largest)[1], 0.0, 0.0
    for side in sides:
        scaled = aten("ldexp", side, -exponent)
        square = scaled * scaled
        after = total + square
        lost += _lost_from_product(scaled, scaled) + (
            max(total, square) - after + min(total, square)
        )
        total = after
    root = aten("sqrt", total)
    lost += total - root * root - _lost_from_product(root, root)
    return aten("ldexp", root + lost / (2 * root), exponent)


def isqrt(n: int) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(aten("sqrt", float(n)))
    return root - 1 if root and root > n // root else root


def isclose(a: float, b: float, relative: float, absolute: float) -> Any:
    if relative < 0 or absolute < 0:
        raise ValueError("tolerances must be non-negative")
    allowed = max(relative * max(abs(a), abs(b)), absolute)
    return a == b or (aten("isfinite", a) and aten("isfinite", b) and abs(a - b) <= allowed)


def bit_length(a: int) -> int:
    count, rest = 0, abs(a)
    while rest:
        count, rest = count + 1, rest // 2
    return count


def is_integer(x: float) -> Any:
    return aten("isfinite", x) and aten("round", x) == x
