"""The functions of `math` that can give CPython's very bits.

`gamma`, `lgamma`, `hypot`, `dist` and `fsum` are absent: CPython has its own algorithms for them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from relight.native.host.exits import Exits
from relight.native.host.number_operators import is_finite, is_infinite, is_nan
from relight.native.host.python import arithmetic
from relight.native.host.python.c_library import from_c
from relight.native.host.tagged import Real, as_float
from relight.native.llvm.builder import F64, I32, Val

_FROM_C = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "erf"),
    *("erfc", "exp", "exp2", "expm1", "fmod", "log10", "log1p", "log2", "nextafter", "pow"),
    *("remainder", "sin", "sinh", "tan", "tanh"),
)
# A power of two that takes every float out of range.
_BEYOND_FLOATS = 4096


def _on_float(compute: Callable[[Val], Any], exits: Exits, x: Real) -> Any:
    return compute(as_float(x))


def _square_root(exits: Exits, x: Real) -> Val:
    exits.fail_if(as_float(x) < 0)
    return as_float(x).intrinsic("sqrt")


def _logarithm(exits: Exits, *args: Real) -> Val:
    logarithm, *of_base = (from_c("log", exits, each) for each in args)
    return arithmetic.divide_floats(exits, logarithm, *of_base) if of_base else logarithm


def _copy_sign(exits: Exits, x: Real, sign: Real) -> Val:
    # LLVM is free to give a computed NaN either sign.
    exits.decline_if(is_nan(as_float(sign)))
    return as_float(x).intrinsic("copysign", as_float(sign))


def _fraction_and_whole(x: Val) -> tuple[Val, Val]:
    whole = x.intrinsic("trunc")
    return is_infinite(x).select(x.like(0.0), x - whole).intrinsic("copysign", x), whole


def _mantissa_and_exponent(x: Val) -> tuple[Val, Val]:
    exponent = x.function.variable(x.function.constant(I32, 0))
    mantissa = x.function.call(F64, "frexp", x, exponent.address)
    return mantissa, is_finite(x).select(exponent.get().cast("sext", "i64"), 0)


def _scaled(exits: Exits, x: Real, exponent: Val) -> Val:
    power = exponent.intrinsic("smax", -_BEYOND_FLOATS).intrinsic("smin", _BEYOND_FLOATS)
    result = exponent.function.call(F64, "ldexp", as_float(x), power.cast("trunc", "i32"))
    exits.fail_if(is_finite(as_float(x)) & ~is_finite(result))
    return result


def _is_close(exits: Exits, *args: Real) -> Val:
    a, b, relative, absolute = map(as_float, args)
    exits.fail_if((relative < 0) | (absolute < 0))
    gap = (b - a).intrinsic("fabs")
    bounds = ((relative * b).intrinsic("fabs"), (relative * a).intrinsic("fabs"), absolute)
    is_within = functools.reduce(Val.__or__, (gap.compare("ole", bound) for bound in bounds))
    return a.equals(b) | (is_within & ~is_infinite(a) & ~is_infinite(b))


def _whole_root(exits: Exits, n: Val) -> Val:
    exits.fail_if(n < 0)
    # Rounding can only carry the float's root up to the next int.
    root = as_float(n).intrinsic("sqrt").cast("fptosi", "i64")
    return (root * root).compare("ugt", n).select(root - 1, root)


def _factorial(exits: Exits, n: Val) -> Val:
    exits.fail_if(n < 0)
    product = n.function.variable(n.like(1))
    with n.function.loop(0, n) as below:
        product.set(arithmetic.checked("mul", exits, product.get(), below + 1))
    return product.get()


def _euclid(a: Val, b: Val) -> Val:
    larger, smaller = map(a.function.variable, (a, b))
    with a.function.while_(lambda: smaller.get().differs(0)):
        rest = larger.get() % smaller.get()
        larger.set(smaller.get())
        smaller.set(rest)
    return larger.get()


def _magnitudes(exits: Exits, args: tuple[Real, ...]) -> list[Val]:
    return [arithmetic.magnitude(exits.declining, arithmetic.index(exits, each)) for each in args]


def _greatest_divisor(exits: Exits, *args: Real) -> Val | int:
    return functools.reduce(_euclid, _magnitudes(exits, args)) if args else 0


def _least_multiple(exits: Exits, *args: Real) -> Val | int:
    def of_two(a: Val, b: Val) -> Val:
        # A later 0 would undo an overflow.
        return arithmetic.checked("mul", exits.declining, a / _euclid(a, b).intrinsic("smax", 1), b)

    return functools.reduce(of_two, _magnitudes(exits, args)) if args else 1


_ON_FLOATS: dict[str, Callable[[Val], Any]] = {
    "fabs": lambda x: x.intrinsic("fabs"),
    "degrees": lambda x: x * (180.0 / math.pi),
    "radians": lambda x: x * (math.pi / 180.0),
    "isfinite": is_finite,
    "isinf": is_infinite,
    "isnan": is_nan,
    "modf": _fraction_and_whole,
    "frexp": _mantissa_and_exponent,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(from_c, name) for name in _FROM_C},
    **{name: functools.partial(_on_float, compute) for name, compute in _ON_FLOATS.items()},
    **{name: functools.partial(arithmetic.rounded, name) for name in ("ceil", "floor", "trunc")},
    "sqrt": _square_root,
    "log": _logarithm,
    "copysign": _copy_sign,
    "ldexp": _scaled,
    "isclose": _is_close,
    "isqrt": _whole_root,
    "factorial": _factorial,
    "gcd": _greatest_divisor,
    "lcm": _least_multiple,
}
OPERATORS = {f"py::math_{name}": compute for name, compute in _FUNCTIONS.items()}
