"""Arithmetic on bools, ints and floats, as archives mean it: C's, with ints that wrap."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from relight.errors import program_error, runtime_error

# Imported first, so that the complex overloads are tried before those for any `Scalar`.
from relight.ops.builtins import complex_numbers  # noqa: F401
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.tensor.dtypes import INT64, Scalar
from relight.tensor.sizes import least, most

LOWEST, HIGHEST = -(1 << 63), (1 << 63) - 1
_PAIRS = (("int", "int"), ("float", "float"), ("int", "float"), ("float", "int"))
_PLAIN = Trait.NEVER_RAISES | Trait.FORMULA


def _wrapped(value: Any) -> Any:
    return value if isinstance(value, float) or LOWEST <= value <= HIGHEST else INT64.wrap(value)


def overflow() -> NoReturn:
    """Python source raises this where an archive's int arithmetic would wrap."""
    raise OverflowError("the result does not fit in a 64-bit int")


def real_only(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A `Scalar` may be complex, but PyTorch takes those only in overloads that say so."""

    def checked(*numbers: Any) -> Any:
        if complex in map(type, numbers):
            given = ", ".join(type(number).__name__ for number in numbers)
            raise program_error(TypeError, f"`{name}` cannot take ({given}) as real numbers")
        return function(*numbers)

    return checked


def register_binary(
    name: str,
    function: Callable[[Any, Any], Any],
    result: str = "",
    generic: str = "",
    mixed: bool = True,
    generic_result: str = "",
    traits: Trait = Trait.NONE,
) -> None:
    """Registers every pairing. Without a `result`, two ints give an int and the others a float.

    The overload on `Scalar` raises for a complex number, whatever the `traits` say.
    """
    for a, b in _PAIRS[: 4 if mixed else 2]:
        overload = a if a == b else f"{a}_{b}"
        register(
            f"{name}.{overload}({a} a, {b} b) -> {result or (a if a == b else 'float')}",
            function,
            traits=traits,
        )
    returns = generic_result or result or "Scalar"
    register(
        f"{name}{generic}(Scalar a, Scalar b) -> {returns}",
        real_only(name, function),
        traits=traits & ~Trait.NEVER_RAISES,
    )


def register_unary(
    name: str, function: Callable[[Any], Any], result: str = "", traits: Trait = Trait.NONE
) -> None:
    for kind in ("int", "float"):
        register(f"{name}.{kind}({kind} a) -> {result or kind}", function, traits=traits)
    register(
        f"{name}.Scalar(Scalar a) -> Scalar",
        real_only(name, function),
        traits=traits & ~Trait.NEVER_RAISES,
    )


def as_in_c(ufunc: Callable[..., Any]) -> Callable[..., float]:
    """Gives `inf` and `nan` where Python would raise."""
    return lambda *numbers: float(ufunc(*map(float, numbers)))


def divide(a: Scalar, b: Scalar) -> float:
    return (
        (a if isinstance(a, float) else float(a)) / b if b else float(np.divide(float(a), float(b)))
    )


def _both_ints(a: Scalar, b: Scalar) -> bool:
    if isinstance(a, float) or isinstance(b, float):
        return False
    if not b:
        raise program_error(ZeroDivisionError, "integer division by zero")
    return True


def floor_divide(a: Scalar, b: Scalar) -> Any:
    return _wrapped(a // b) if _both_ints(a, b) else float(np.floor(divide(a, b)))


def remainder(a: Scalar, b: Scalar) -> Scalar:
    return a % b if _both_ints(a, b) else float(np.fmod(b + np.fmod(float(a), b), b))


def _choosing(
    of_ints: Callable[..., int], beats: Callable[[Any, Any], bool]
) -> Callable[[Scalar, Scalar], Scalar]:
    def choose(a: Scalar, b: Scalar) -> Scalar:
        if isinstance(a, float) or isinstance(b, float):
            return float(a if beats(a, b) else b)
        return of_ints(a, b) + 0

    return choose


def _comparing(relation: Callable[[Any, Any], bool]) -> Callable[[Scalar, Scalar], bool]:
    """An int beside a float is rounded to a float first, where Python compares exactly."""

    def compare(a: Scalar, b: Scalar) -> bool:
        if type(a) is type(b) or not (isinstance(a, float) or isinstance(b, float)):
            return relation(a, b)
        return relation(float(a), float(b))

    return compare


register_binary("aten::add", lambda a, b: _wrapped(a + b), traits=_PLAIN)
register_binary("aten::sub", lambda a, b: _wrapped(a - b), traits=_PLAIN)
register_binary("aten::mul", lambda a, b: _wrapped(a * b), traits=_PLAIN)
register_binary("aten::div", divide, "float", mixed=False, traits=Trait.FLOAT_FORMULA)
register_binary("aten::floordiv", floor_divide, traits=Trait.INT_FORMULA)
register_binary("aten::remainder", remainder, traits=Trait.INT_FORMULA)
register_binary("prim::max", _choosing(most, python.gt), traits=Trait.INT_FORMULA)
register_binary("prim::min", _choosing(least, python.lt), traits=Trait.INT_FORMULA)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    register_binary(f"aten::{_name}", _comparing(getattr(python, _name)), "bool", traits=_PLAIN)


def power(a: Scalar, b: Scalar) -> float:
    if a == 0 and b < 0:
        raise runtime_error("0.0 cannot be raised to a negative power")
    return float(np.power(float(a), float(b)))


register_binary("aten::pow", power, "float", ".Scalar_Scalar")


def to_int(value: Scalar | complex, rounding: Callable[[float], int] = math.trunc) -> int:
    if isinstance(value, complex):
        if value.imag:
            raise program_error(
                TypeError, f"{value} is not real, and cannot be converted to an int"
            )
        value = value.real
    if not LOWEST <= value <= HIGHEST:
        raise program_error(OverflowError, f"{value} cannot be converted to an int")
    return rounding(value)


register_unary("aten::neg", lambda a: _wrapped(-a), traits=_PLAIN)
register_unary("prim::abs", lambda a: _wrapped(abs(a)), traits=Trait.FORMULA)
register_unary(
    "aten::floor",
    lambda a: to_int(a, math.floor) if isinstance(a, float) else a,
    "int",
    Trait.FORMULA,
)
register_unary(
    "aten::ceil",
    lambda a: to_int(a, math.ceil) if isinstance(a, float) else a,
    "int",
    Trait.FORMULA,
)
register_unary("aten::round", as_in_c(np.rint), "float")

for _name, _function in {"and": python.and_, "or": python.or_, "xor": python.xor}.items():
    for _kind in ("bool", "int"):
        register(
            f"aten::__{_name}__.{_kind}({_kind} a, {_kind} b) -> {_kind}",
            _function,
            traits=Trait.NEVER_RAISES,
        )
register("aten::__not__(bool self) -> bool", python.not_, traits=Trait.NEVER_RAISES)
register("aten::eq.bool(bool a, bool b) -> bool", python.eq, traits=Trait.NEVER_RAISES)
register("aten::ne.bool(bool a, bool b) -> bool", python.ne, traits=Trait.NEVER_RAISES)
# The processor takes a shift count modulo 64.
register("aten::__lshift__.int(int a, int b) -> int", lambda a, b: _wrapped(a << b % 64))
register("aten::__rshift__.int(int a, int b) -> int", lambda a, b: a >> b % 64)

for _kind in ("bool", "float", "Scalar"):
    register(
        f"aten::Int.{_kind}({_kind} a) -> int", to_int, traits=Trait.CONVERTS | Trait.FLOAT_FORMULA
    )
for _kind in ("bool", "int"):
    register(
        f"aten::Float.{_kind}({_kind} a) -> float",
        float,
        traits=Trait.CONVERTS | Trait.NEVER_RAISES,
    )
register("aten::Float.Scalar(Scalar a) -> float", lambda a: float(a.real), traits=Trait.CONVERTS)
for _kind in ("int", "float"):
    register(
        f"aten::Bool.{_kind}({_kind} a) -> bool", bool, traits=Trait.CONVERTS | Trait.NEVER_RAISES
    )


@operator("aten::__round_to_zero_floordiv.int(int a, int b) -> int", traits=Trait.INT_FORMULA)
def truncating_divide(a: int, b: int) -> Any:
    quotient = floor_divide(abs(a), abs(b))
    return _wrapped(quotient if (a < 0) == (b < 0) else -quotient)


@operator("aten::__range_length(int lo, int hi, int step) -> int", traits=Trait.INT_FORMULA)
def range_length(start: int, end: int, step: int) -> int:
    if not step:
        raise runtime_error("range() needs a step other than 0")
    return max(0, -((start - end) // step))


register(
    "aten::__derive_index(int index, int start, int step) -> int",
    lambda index, start, step: _wrapped(start + index * step),
    traits=Trait.INT_FORMULA,
)
