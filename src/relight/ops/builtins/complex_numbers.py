"""Arithmetic on complex numbers, as archives mean it: C++'s, which never raises."""

from __future__ import annotations

import cmath
import functools
import itertools
import math
import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.ops.registry.table import register
from relight.ops.tensors.items import item
from relight.tensor.core import Tensor


def _binary(
    name: str, function: Callable[[Any, Any], Any], *reals: str, result: str = "complex"
) -> None:
    """Registers two complex operands, and one on either side of each of the types `reals`."""
    both = "complex_complex" if name == "log" else "complex"
    register(f"aten::{name}.{both}(complex a, complex b) -> {result}", function)
    for real in reals:
        for a, b in ((real, "complex"), ("complex", real)):
            register(f"aten::{name}.{a}_{b}({a} a, {b} b) -> {result}", function)


def _as_in_c(ufunc: Callable[..., Any]) -> Callable[..., complex]:
    return lambda *numbers: complex(ufunc(*map(complex, numbers)))


# A real operand is not made complex first: its imaginary 0 would change signs and make NaNs.
def _add(a: complex, b: complex) -> complex:
    if not isinstance(a, complex):
        a, b = b, a
    return a + b if isinstance(b, complex) else complex(a.real + b, a.imag)


def _multiply(a: complex, b: complex) -> complex:
    if not isinstance(a, complex):
        a, b = b, a
    if not isinstance(b, complex):
        return complex(a.real * b, a.imag * b)
    # Spelled out, since Python 3.14 rescues infinities from a product and PyTorch does not.
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _subtract(a: complex, b: complex) -> complex:
    return _add(a, -b if isinstance(b, complex) else -float(b))


def _divide(a: complex, b: complex) -> complex:
    if isinstance(b, complex):
        return complex(np.divide(complex(a), b))
    return complex(np.divide(a.real, b), np.divide(a.imag, b))


def _log(a: complex) -> complex:
    return complex(np.log(a)) if isinstance(a, complex) else float(np.log(float(a)))


def polar(length: float, angle: float) -> complex:
    return complex(length * np.cos(float(angle)), length * np.sin(float(angle)))


def _direction(a: complex) -> complex:
    """`a` with NaNs as zeros; or if it is infinite, ones for its infinite parts and else zeros."""
    if cmath.isinf(a):
        return complex(*(math.copysign(math.isinf(part), part) for part in (a.real, a.imag)))
    return complex(
        *(math.copysign(0, part) if math.isnan(part) else part for part in (a.real, a.imag))
    )


def _power(a: complex, b: complex) -> complex:
    if not isinstance(b, complex):
        if not a.imag and a.real > 0:
            return complex(np.power(a.real, b))
        logarithm = _log(a)
        return polar(np.exp(b * logarithm.real), b * logarithm.imag)
    if not isinstance(a, complex) and a > 0:
        return polar(np.power(a, b.real), b.imag * np.log(a))
    logarithm = _log(complex(a))
    exponent = _multiply(b, logarithm)
    is_lost = math.isnan(exponent.real) and math.isnan(exponent.imag)
    if is_lost and (cmath.isinf(b) or cmath.isinf(logarithm)):
        # This product is the C library's, in which infinity times a nonzero number is infinite.
        exponent = _multiply(_multiply(_direction(b), _direction(logarithm)), math.inf)
    return complex(np.exp(exponent))


_binary("add", _add, "int", "float")
_binary("sub", _subtract, "int", "float")
_binary("mul", _multiply, "int", "float")
_binary("div", _divide)
_binary("pow", _power, "float")
_binary("log", lambda a, b: _divide(_log(a), _log(b)), "int", "float")
_binary("eq", python.eq, "float", result="bool")
_binary("ne", python.ne, "float", result="bool")

for _name in ("exp", "log", "sqrt"):
    register(f"aten::{_name}.complex(complex a) -> complex", _as_in_c(getattr(np, _name)))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    register(f"aten::{_name}.complex(complex a) -> complex", _as_in_c(getattr(np, _name)))
    register(f"aten::a{_name}.complex(complex a) -> complex", _as_in_c(getattr(np, f"arc{_name}")))
for _name in ("isnan", "isinf", "isfinite"):
    register(f"aten::{_name}.complex(complex a) -> bool", getattr(cmath, _name))
register("aten::log10.complex(complex a) -> complex", lambda a: _divide(_log(a), math.log(10)))
register("aten::neg.complex(complex a) -> complex", python.neg)
register("prim::abs.complex(complex a) -> float", lambda a: float(np.hypot(a.real, a.imag)))
register("aten::angle.complex(complex a) -> float", lambda a: math.atan2(a.imag, a.real))
register(
    "aten::sum.complex(complex[] self) -> complex", lambda items: functools.reduce(_add, items, 0j)
)


def _from_parts(*parts: Any) -> complex:
    return complex(*(item(part) if isinstance(part, Tensor) else part for part in parts))


register("aten::Complex.Scalar(Scalar a) -> complex", complex)
for _x, _y in itertools.product(("bool", "int", "float", "Tensor"), repeat=2):
    _first, _second = "ab" if _x == _y == "Tensor" else "xy"
    register(f"aten::Complex.{_x}_{_y}({_x} {_first}, {_y} {_second}) -> complex", _from_parts)
