import cmath
import math
import sys
from math import inf, sqrt
from typing import List


def arithmetic(a, b):
    return [a + b, a - b, a * b, a / b, a // b, a % b, divmod(a, b), -a, +a, abs(a), a < b, a == b]


def case_every_pairing():
    values = [7, -7, 2.5, -0.5, True]
    return (
        [arithmetic(a, b) for a in values for b in values],
        arithmetic(-7, 2),
        arithmetic(7.5, -2.0),
    )


def power(a: int, b: int):
    return a**b


def case_powers():
    return [
        power(3, 39),
        power(2, -1),
        power(-2, 63),
        power(0, 0),
        2.0**3,
        4**0.5,
        pow(3, 4, 5),
        10**-2,
    ]


def case_bits():
    n, flag = -77, True
    return [
        n << 3,
        n >> 2,
        n >> 99,
        n & 0xF,
        n | 8,
        n ^ -1,
        ~n,
        flag & flag,
        flag | 2,
        flag + flag,
        n.bit_length(),
    ]


def case_augmented():
    n = 100
    n += 3
    n -= 1
    n *= 3
    n //= 4
    n %= 50
    n **= 2
    n <<= 2
    n >>= 1
    n |= 5
    n &= 0xFFF
    n ^= 9
    whole = n
    n /= 8
    return whole, n


def half(x: float) -> float:
    return x // 2


def total(xs: List[float]) -> float:
    result: float = 0
    for x in xs:
        result += x
    return result


def case_an_int_stays_an_int_where_a_float_is_declared():
    mixed: List[float] = [1, 2.5]
    mixed.append(3)
    return (
        half(5),
        half(5.0),
        total([1, 2]),
        total([]),
        total(mixed),
        mixed,
        max(3, 2.5),
        min(1, 1.0),
    )


def case_rounding():
    return (
        [round(x) for x in (0.5, 1.5, -2.5)],
        round(2.675, 2),
        round(1234, -2),
        round(True),
        int(-2.9),
        int(" 1_0 "),
    )


def attempt(action):
    try:
        return action()
    except (ArithmeticError, ValueError) as error:
        return f"{type(error).__name__}: {error}"


def case_errors_are_pythons():
    zero, nan = 0, math.nan
    return [
        attempt(lambda: 1 / zero),
        attempt(lambda: 1 // zero),
        attempt(lambda: 1.0 % zero),
        attempt(lambda: zero**-1),
        attempt(lambda: 1 << -1 - zero),
        attempt(lambda: sqrt(-1.0)),
        attempt(lambda: math.log(zero)),
        attempt(lambda: math.exp(1000)),
        attempt(lambda: 10.0**400),
        attempt(lambda: int(nan)),
        attempt(lambda: math.floor(inf)),
        attempt(lambda: float("x")),
        attempt(lambda: list(range(0, 1, zero))),
    ]


def case_math():
    xs = [0.1] * 10
    return [
        (
            math.comb(10, 3),
            math.perm(5, 2),
            math.lcm(4, 6, 10),
            math.gcd(*[12, 18]),
            math.isqrt(99),
        ),
        (math.fsum(xs), sum(xs), sum(x for x in xs), math.dist((0, 0), [3, 4]), math.log(8, 2)),
        (math.prod([]), math.prod([2, 0.5], start=3), math.floor(3), math.ceil(True), math.tau),
        (
            math.isclose(1, 1.05, rel_tol=0.1),
            math.ldexp(1.5, 3),
            math.remainder(7, 4),
            math.hypot(1, 2, 2),
        ),
    ]


def case_complex():
    z = complex(1, -2) * 2j + 1
    return [
        z,
        z / (1 + 1j),
        z**2,
        abs(z),
        z.real,
        z.conjugate(),
        z == 5 + 2j,
        cmath.sqrt(-4),
        cmath.polar(z),
        str(z),
    ]


def case_nan_and_zero():
    nan = math.nan
    return [
        max(nan, 1.0),
        max(1.0, nan),
        min([nan, 0.0]),
        nan == nan,
        max(0.0, -0.0),
        max(-0.0, 0.0),
        -0.0 + 0,
        bool(nan),
    ]


def case_int_against_float_is_exact():
    n = 2**53 + 1
    return (
        n == float(n),
        n > float(n),
        n / 1,
        (2**62 + 1) / 3,
        9007199254740993 > 9007199254740992.0,
    )


def case_limits():
    low = -9223372036854775808
    return sys.float_info.epsilon, low, low + 1, -(low + 1), 9223372036854775807 // -1, (-1) ** 9999
