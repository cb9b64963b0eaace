"""The functions of `math` on ints and floats, which give C's answers where Python would raise."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable

import numpy as np

from relight.errors import program_error
from relight.ops.builtins.complex_numbers import polar
from relight.ops.builtins.number_arithmetic import (
    as_in_c,
    divide,
    real_only,
    register_binary,
    register_unary,
    to_int,
)
from relight.ops.registry.table import operator, register
from relight.tensor.budget import spend
from relight.tensor.c_library import c_library
from relight.tensor.dtypes import INT32, INT64, Scalar


@functools.cache
def _c_function(name: str, arity: int) -> Callable[..., float]:
    return ctypes.CFUNCTYPE(*[ctypes.c_double] * (1 + arity))((name, c_library()))


def _from_c(name: str) -> Callable[..., float]:
    """For what NumPy lacks, and Python rounds otherwise or refuses at the poles."""
    return lambda *numbers: _c_function(name, len(numbers))(*map(float, numbers))


for _name in ("sqrt", "exp", "expm1", "log", "log1p", "log10", "fabs"):
    register_unary(f"aten::{_name}", as_in_c(getattr(np, _name)), "float")
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    register_unary(f"aten::{_name}", as_in_c(getattr(np, _name)), "float")
    register_unary(f"aten::a{_name}", as_in_c(getattr(np, f"arc{_name}")), "float")
for _name in ("erf", "erfc", "degrees", "radians"):
    register_unary(f"aten::{_name}", getattr(math, _name), "float")
register_unary("aten::gamma", _from_c("tgamma"), "float")
register_unary("aten::lgamma", _from_c("lgamma"), "float")
register_unary("aten::angle", lambda a: math.pi if math.copysign(1, a) < 0 else 0.0, "float")
for _name in ("isnan", "isinf", "isfinite"):
    register(f"aten::{_name}.float(float a) -> bool", getattr(math, _name))


def _logarithm(a: Scalar, base: Scalar) -> float:
    return divide(float(np.log(float(a))), float(np.log(float(base))))


for _a in ("int", "float"):
    for _b in ("int", "float"):
        register(f"aten::log.{_a}_{_b}({_a} a, {_b} b) -> float", _logarithm)
register("aten::log.Scalar_Scalar(Scalar a, Scalar b) -> float", real_only("aten::log", _logarithm))
register_binary("aten::fmod", as_in_c(np.fmod), "float")
register_binary("aten::atan2", as_in_c(np.arctan2), "float", ".Scalar_Scalar")
register_binary("aten::copysign", math.copysign, "float")
register_binary("aten::mathremainder", _from_c("remainder"), "float")
register_binary("aten::polar", polar, "complex", ".Scalar_Scalar", generic_result="Scalar")

register("aten::modf(float a) -> (float, float)", math.modf)
register("aten::frexp(float a) -> (float, int)", math.frexp)
register(
    "aten::ldexp(float x, int i) -> float",
    lambda x, exponent: float(np.ldexp(x, np.int32(INT32.wrap(exponent)))),
)
register("aten::gcd.int(int a, int b) -> int", lambda a, b: INT64.wrap(math.gcd(a, b)))


@operator("aten::factorial.int(int a) -> int")
def factorial(count: int) -> Scalar:
    """The odd factors wrap, and the twos come last, as one shift whose count is modulo 64."""
    if count < 0:
        raise program_error(ValueError, f"factorial() needs 0 or more, not {count}")
    odd = 1
    for factor in range(3, count + 1):
        spend(0)
        odd = odd * (factor // (factor & -factor)) % (1 << 64)
    return INT64.wrap(odd << (count - count.bit_count()) % 64)


def _require_divisor(divisor: Scalar) -> None:
    if not divisor:
        raise program_error(ZeroDivisionError, "divmod() by zero")


@operator("aten::divmod.int(int x, int y) -> (int, int)")
def divmod_ints(x: int, y: int) -> tuple[Scalar, int]:
    _require_divisor(y)
    return INT64.wrap(x // y), x % y


@operator("aten::divmod.float(float x, float y) -> (float, float)")
def divmod_floats(x: float, y: float) -> tuple[float, float]:
    _require_divisor(y)
    rest = float(np.fmod(x, y))
    if rest and (x < 0) != (y < 0):
        rest += y
    return (x - rest) / y, rest


@operator(
    "aten::divmod.int_float(int x, float y) -> (float, float)",
    "aten::divmod.float_int(float x, int y) -> (float, float)",
)
def divmod_mixed(x: Scalar, y: Scalar) -> tuple[float, float]:
    """PyTorch narrows both operands to 32 bits, and divides in float32."""
    x, y = (INT32.wrap(a) if isinstance(a, int) else float(np.float32(a)) for a in (x, y))
    _require_divisor(y)
    quotient = float(to_int(float(np.floor(np.float32(x) / np.float32(y)))))
    return quotient, x - quotient * y
