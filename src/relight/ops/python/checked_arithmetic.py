"""Python's arithmetic and `math`, with ints that must fit in 64 bits."""

from __future__ import annotations

import cmath
import math
import operator as python
from collections.abc import Callable
from typing import Any

from relight.errors import unsupported
from relight.ops.builtins.number_arithmetic import HIGHEST, LOWEST, overflow
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait


def checked(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(checked, value))
    return overflow() if isinstance(value, int) and not LOWEST <= value <= HIGHEST else value


def _checking(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *numbers: checked(function(*numbers))


for _name, _traits in {
    **dict.fromkeys(("add", "sub", "mul"), Trait.FORMULA),
    "truediv": Trait.FLOAT_FORMULA,
    **dict.fromkeys(("floordiv", "mod"), Trait.INT_FORMULA),
    **dict.fromkeys(("rshift", "and", "or", "xor"), Trait.NONE),
}.items():
    register(
        f"py::{_name}(Any a, Any b) -> r",
        _checking(getattr(python, f"__{_name}__")),
        traits=_traits,
    )
for _name in ("neg", "pos", "abs"):
    register(f"py::{_name}(Any a) -> r", _checking(getattr(python, _name)), traits=Trait.FORMULA)
register("py::index(Any a) -> int", lambda a: int(python.index(a)), traits=Trait.CONVERTS)
register("py::invert(Any a) -> int", lambda a: ~int(a))
for _name in ("eq", "ne"):
    register(
        f"py::{_name}(Any a, Any b) -> bool",
        getattr(python, _name),
        traits=Trait.SIZES_IN_SEQUENCE | Trait.FORMULA,
    )
for _name in ("lt", "le", "gt", "ge"):
    register(f"py::{_name}(Any a, Any b) -> bool", getattr(python, _name), traits=Trait.FORMULA)
register("py::int(...) -> int", _checking(int), traits=Trait.CONVERTS)
register("py::float(...) -> float", float, traits=Trait.CONVERTS)
for _function in (complex, round, divmod):
    register(f"py::{_function.__name__}(...) -> r", _checking(_function))
register("py::bool(Any a) -> bool", bool, traits=Trait.CONVERTS)
register("py::sum(Any items, Any start) -> r", _checking(sum))
register("py::max(Any items) -> r", max, traits=Trait.SIZES_IN_SEQUENCE)
register("py::min(Any items) -> r", min, traits=Trait.SIZES_IN_SEQUENCE)
register("py::modular_pow(int base, int exponent, int modulus) -> int", pow)


@operator("py::lshift(Any a, Any b) -> int")
def shift_left(value: int, count: int) -> Any:
    return checked(value << min(count, 64))


@operator("py::pow(Any a, Any b) -> r")
def power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and exponent > 64 and abs(base) > 1:
        overflow()
    result = base**exponent
    if isinstance(result, complex) and complex not in (type(base), type(exponent)):
        raise unsupported("a negative float to a fractional power; write `complex(x) ** y`")
    return checked(result)


def _counting(function: Callable[..., int], factors: Callable[..., int]) -> Callable[..., Any]:
    """A product of over 64 factors is known to overflow, and might take hours to prove so."""
    return lambda *args: overflow() if factors(*args) > 64 else checked(function(*args))


_TO_FLOAT = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "degrees", "erf"),
    *("erfc", "exp", "exp2", "expm1", "fabs", "gamma", "lgamma", "log", "log10", "log1p", "log2"),
    *("radians", "sin", "sinh", "sqrt", "tan", "tanh", "ulp"),
)
_TO_INT = ("ceil", "floor", "trunc")
_REAL = "Scalar x"
# Each function of `math`: its parameters and result, one for each overload.
MATH = {
    **{name: [f"({_REAL}) -> float"] for name in _TO_FLOAT},
    **{
        name: [f"({_REAL}, Scalar y) -> float"]
        for name in ("atan2", "copysign", "fmod", "nextafter", "pow", "remainder")
    },
    **{name: [f"({_REAL}) -> int"] for name in _TO_INT},
    **{name: [f"({_REAL}) -> bool"] for name in ("isfinite", "isinf", "isnan")},
    "log": [f"({_REAL}) -> float", f"({_REAL}, Scalar base) -> float"],
    "modf": [f"({_REAL}) -> ((float, float))"],
    "frexp": [f"({_REAL}) -> ((float, int))"],
    "ldexp": [f"({_REAL}, int i) -> float"],
    "isqrt": ["(int n) -> int"],
    "factorial": ["(int n) -> int"],
    "comb": ["(int n, int k) -> int"],
    "perm": ["(int n, int? k=None) -> int"],
    "isclose": ["(Scalar a, Scalar b, *, Scalar rel_tol=1e-09, Scalar abs_tol=0.) -> bool"],
    # The frontend checks that these are given numbers, or sequences of them.
    **{name: ["(...) -> int"] for name in ("gcd", "lcm")},
    **{name: ["(...) -> float"] for name in ("hypot", "dist", "fsum")},
}
_BODIES: dict[str, Callable[..., Any]] = {
    "factorial": _counting(math.factorial, lambda n: n),
    "comb": _counting(math.comb, lambda n, k: min(k, n - k)),
    "perm": _counting(math.perm, lambda n, k: n if k is None else k * (k <= n)),
    "isclose": lambda a, b, rel_tol, abs_tol: math.isclose(a, b, rel_tol=rel_tol, abs_tol=abs_tol),
}
for _name, _overloads in MATH.items():
    _body = _BODIES.get(_name) or getattr(math, _name)
    for _signature, _suffix in zip(_overloads, ("", ".base")):
        _is_int = _signature.endswith("-> int")
        _traits = Trait.FLOAT_FORMULA if _name in _TO_INT else Trait.NONE
        register(
            f"py::math_{_name}{_suffix}{_signature}",
            _checking(_body) if _is_int else _body,
            traits=_traits,
        )

CMATH = {
    **dict.fromkeys(("sqrt", "exp", "log", "log10", "sin", "cos", "tan"), "complex"),
    **dict.fromkeys(("asin", "acos", "atan", "sinh", "cosh", "tanh"), "complex"),
    **dict.fromkeys(("asinh", "acosh", "atanh", "rect"), "complex"),
    **dict.fromkeys(("isfinite", "isinf", "isnan"), "bool"),
    "phase": "float",
    "polar": "((float, float))",
}
for _name, _result in CMATH.items():
    register(f"py::cmath_{_name}(...) -> {_result}", getattr(cmath, _name))

register("py::int_bit_length(int self) -> int", int.bit_length)
register("py::int_bit_count(int self) -> int", int.bit_count)
register("py::float_is_integer(float self) -> bool", float.is_integer)
register("py::float_hex(float self) -> str", float.hex)
register(
    "py::float_as_integer_ratio(float self) -> ((int, int))", _checking(float.as_integer_ratio)
)
register("py::complex_conjugate(complex self) -> complex", complex.conjugate)
