"""Arithmetic on bools, ints and floats, as archives mean it: C's, with ints that wrap."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.errors import program_error, runtime_error
from relight.ops.table import operator, register
from relight.tensor.dtypes import INT64, Scalar

_LOWEST, _HIGHEST = -(1 << 63), (1 << 63) - 1
_PAIRS = (("int", "int"), ("float", "float"), ("int", "float"), ("float", "int"))


def _wrapped(value: Any) -> Any:
    return value if _LOWEST <= value <= _HIGHEST or isinstance(value, float) else INT64.wrap(value)


def _binary(
    name: str,
    function: Callable[[Any, Any], Any],
    result: str = "",
    generic: str = "",
    mixed: bool = True,
) -> None:
    """Registers every pairing. Without a `result`, two ints give an int and the others a float."""
    for a, b in _PAIRS[: 4 if mixed else 2]:
        overload = a if a == b else f"{a}_{b}"
        register(
            f"{name}.{overload}({a} a, {b} b) -> {result or (a if a == b else 'float')}", function
        )
    register(f"{name}{generic}(Scalar a, Scalar b) -> {result or 'Scalar'}", function)


def _unary(name: str, function: Callable[[Any], Any], result: str = "") -> None:
    for kind in ("int", "float"):
        register(f"{name}.{kind}({kind} a) -> {result or kind}", function)
    register(f"{name}.Scalar(Scalar a) -> Scalar", function)


def _as_in_c(ufunc: Callable[..., Any]) -> Callable[..., float]:
    """Gives `inf` and `nan` where Python would raise."""
    return lambda *numbers: float(ufunc(*map(float, numbers)))


def divide(a: Scalar, b: Scalar) -> float:
    return float(a) / b if b else float(np.divide(float(a), float(b)))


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


def _choosing(prefers_second: Callable[[Any, Any], bool]) -> Callable[[Scalar, Scalar], Scalar]:
    def choose(a: Scalar, b: Scalar) -> Scalar:
        chosen = b if prefers_second(a, b) else a
        return float(chosen) if isinstance(a, float) or isinstance(b, float) else int(chosen)

    return choose


def _comparing(relation: Callable[[Any, Any], bool]) -> Callable[[Scalar, Scalar], bool]:
    """An int beside a float is rounded to a float first, where Python compares exactly."""
    return lambda a, b: relation(a, b) if type(a) is type(b) else relation(float(a), float(b))


_binary("aten::add", lambda a, b: _wrapped(a + b))
_binary("aten::sub", lambda a, b: _wrapped(a - b))
_binary("aten::mul", lambda a, b: _wrapped(a * b))
_binary("aten::div", divide, "float", mixed=False)
_binary("aten::floordiv", floor_divide)
_binary("aten::remainder", remainder)
_binary("aten::fmod", _as_in_c(np.fmod), "float")
_binary("aten::atan2", _as_in_c(np.arctan2), "float", ".Scalar_Scalar")
_binary("prim::max", _choosing(lambda a, b: not a > b))
_binary("prim::min", _choosing(lambda a, b: not a < b))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _binary(f"aten::{_name}", _comparing(getattr(python, _name)), "bool")


def power(a: Scalar, b: Scalar) -> float:
    if a == 0 and b < 0:
        raise runtime_error("0.0 cannot be raised to a negative power")
    return float(np.power(float(a), float(b)))


_binary("aten::pow", power, "float", ".Scalar_Scalar")


def to_int(value: Scalar) -> int:
    if not (math.isfinite(value) and _LOWEST <= value <= _HIGHEST):
        raise program_error(OverflowError, f"{value} cannot be converted to an int")
    return int(value)


_unary("aten::neg", lambda a: _wrapped(-a))
_unary("prim::abs", lambda a: _wrapped(abs(a)))
_unary("aten::floor", lambda a: to_int(np.floor(a)) if isinstance(a, float) else a, "int")
_unary("aten::ceil", lambda a: to_int(np.ceil(a)) if isinstance(a, float) else a, "int")
_unary("aten::round", _as_in_c(np.rint), "float")
for _name in (
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log10",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "fabs",
):
    _unary(f"aten::{_name}", _as_in_c(getattr(np, _name)), "float")
for _name in ("sin", "cos", "tan"):
    _unary(f"aten::a{_name}", _as_in_c(getattr(np, f"arc{_name}")), "float")
for _name in ("isnan", "isinf", "isfinite"):
    register(f"aten::{_name}.float(float a) -> bool", getattr(math, _name))

for _name, _function in {"and": python.and_, "or": python.or_, "xor": python.xor}.items():
    for _kind in ("bool", "int"):
        register(f"aten::__{_name}__.{_kind}({_kind} a, {_kind} b) -> {_kind}", _function)
register("aten::__not__(bool self) -> bool", python.not_)
register("aten::eq.bool(bool a, bool b) -> bool", python.eq)
register("aten::ne.bool(bool a, bool b) -> bool", python.ne)
# The processor takes a shift count modulo 64.
register("aten::__lshift__.int(int a, int b) -> int", lambda a, b: _wrapped(a << b % 64))
register("aten::__rshift__.int(int a, int b) -> int", lambda a, b: a >> b % 64)

for _kind in ("bool", "float", "Scalar"):
    register(f"aten::Int.{_kind}({_kind} a) -> int", to_int)
for _kind in ("bool", "int", "Scalar"):
    register(f"aten::Float.{_kind}({_kind} a) -> float", float)
for _kind in ("int", "float"):
    register(f"aten::Bool.{_kind}({_kind} a) -> bool", bool)


@operator("aten::__range_length(int lo, int hi, int step) -> int")
def range_length(start: int, end: int, step: int) -> int:
    if not step:
        raise runtime_error("range() needs a step other than 0")
    return max(0, -((start - end) // step))


register(
    "aten::__derive_index(int index, int start, int step) -> int",
    lambda index, start, step: _wrapped(start + index * step),
)
