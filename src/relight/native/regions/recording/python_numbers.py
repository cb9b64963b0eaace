"""Python's arithmetic on scalars that change from call to call.

Where Python would raise, or the result might not be Python's, a plan fails a check instead.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from relight.native.regions.recording.size_operators import COMPARISONS, as_size
from relight.native.regions.recording.tracer import Tracer
from relight.tensor import dtypes
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, FLOAT64, INT64, DType
from relight.tensor.primitives import pointwise as p
from relight.tensor.promotion import as_tensor

# So far below 2**63 that no rounding of an estimate in floats can hide an overflow.
_SURELY_FITS = 9e18
# Below this, every int is a float exactly.
_EXACT = 2.0**53
# Below this, a power that is a few units off in the last place still rounds to the right int.
_ROUNDS_RIGHT = 2.0**48
_MOST_FACTORS = 8


class _NeedsValuesError(Exception):
    """This call's numbers are outside what can be recorded for any value."""


class Conditions:
    """What the recorded arithmetic takes for granted. One check covers it all."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._all_hold: Tensor | None = None

    def holds(self, condition: Tensor) -> bool:
        """The answer in this call, which every later one has to share."""
        # What depends on sizes alone becomes a guard.
        if (known := as_size(self._tracer.operand(condition), lambda leaf: None)) is not None:
            return bool(known)
        answer = bool(self._tracer.peek(condition))
        same = condition if answer else p.bitwise_not(condition)
        self._all_hold = same if self._all_hold is None else p.bitwise_and(self._all_hold, same)
        return answer

    def is_of_sizes(self, number: Tensor) -> bool:
        return as_size(self._tracer.operand(number), lambda leaf: None) is not None

    def require(self, condition: Tensor) -> None:
        if not self.holds(condition):
            raise _NeedsValuesError

    def require_below(self, value: Tensor, limit: float) -> Tensor:
        self.require(p.less_equal(p.absolute(value), math.nextafter(limit, 0)))
        return value

    def check(self) -> None:
        """It may come last: a plan writes only after its checks, and no arithmetic here traps."""
        if self._all_hold is not None:
            self._tracer.read(self._all_hold)


def dtype_of(value: Any) -> DType:
    return value.dtype if isinstance(value, Tensor) else dtypes.of_scalar(value, FLOAT64)


def _has_float(*values: Any) -> bool:
    return FLOAT64 in map(dtype_of, values)


def _float(value: Any) -> Tensor:
    return as_tensor(value, FLOAT64)


def _int(value: Any) -> Tensor:
    if _has_float(value):
        raise _NeedsValuesError
    return as_tensor(value, INT64)


def _exact_float(conditions: Conditions, value: Any) -> Tensor:
    return _float(value) if _has_float(value) else conditions.require_below(_float(value), _EXACT)


def _arithmetic(function: Callable[..., Tensor], conditions: Conditions, *args: Any) -> Tensor:
    estimate = function(*map(_float, args))
    if _has_float(*args):
        return estimate
    conditions.require_below(estimate, _SURELY_FITS)
    return function(*map(_int, args))


def _compare(relation: Callable[..., Tensor], conditions: Conditions, a: Any, b: Any) -> Tensor:
    if _has_float(a, b):
        return relation(_exact_float(conditions, a), _exact_float(conditions, b))
    return relation(_int(a), _int(b))


def _bitwise(function: Callable[..., Tensor], conditions: Conditions, a: Any, b: Any) -> Tensor:
    if dtype_of(a) is dtype_of(b) is BOOL:
        return function(as_tensor(a, BOOL), as_tensor(b, BOOL))
    return function(_int(a), _int(b))


def _divide(conditions: Conditions, a: Any, b: Any) -> Tensor:
    conditions.require(p.not_equal(_float(b), 0.0))
    if _has_float(a, b):
        return p.divide(_float(a), _float(b))
    return p.divide(_exact_float(conditions, a), _exact_float(conditions, b))


def _floor_divide(conditions: Conditions, a: Any, b: Any) -> Tensor:
    if type(b) is int and b > 0 and not _has_float(a):
        return p.floor_divide(_int(a), b)
    quotient = _divide(conditions, a, b)
    if not _has_float(a, b):
        # Kernels divide ints only by constants. The floor of this quotient is exact.
        return as_tensor(p.floor(quotient), INT64)
    # `floor(a / b)` can be one too many, so count what the remainder leaves.
    conditions.require_below(quotient, _ROUNDS_RIGHT)
    whole = p.subtract(_float(a), _modulo(conditions, a, b))
    count = p.round_to_even(p.divide(whole, conditions.require_below(_float(b), math.inf)))
    conditions.require_below(count, math.inf)
    return p.where(p.equal(count, 0.0), p.multiply(quotient, 0.0), count)


def _modulo(conditions: Conditions, a: Any, b: Any) -> Tensor:
    if not _has_float(a, b):
        return p.subtract(_int(a), p.multiply(_floor_divide(conditions, a, b), _int(b)))
    conditions.require(p.not_equal(_float(b), 0.0))
    rest = p.remainder(_float(a), _float(b))
    zero = p.where(p.less(_float(b), 0.0), _float(-0.0), _float(0.0))
    return p.where(p.equal(rest, 0.0), zero, rest)


def _finite(function: Callable[..., Tensor], conditions: Conditions, *args: Any) -> Tensor:
    """Every domain error and range error would give a NaN or an infinity."""
    return conditions.require_below(function(*map(_float, args)), math.inf)


def _logarithm(conditions: Conditions, *args: Any) -> Tensor:
    logarithm, *of_base = (_finite(p.log, conditions, each) for each in args)
    return _divide(conditions, logarithm, *of_base) if of_base else logarithm


def _power(conditions: Conditions, base: Any, exponent: Any) -> Tensor:
    if _has_float(base, exponent) or conditions.holds(p.less(_int(exponent), 0)):
        return _finite(p.power, conditions, base, exponent)
    if type(exponent) is int and exponent <= _MOST_FACTORS:
        multiply = functools.partial(_arithmetic, p.multiply, conditions)
        return functools.reduce(multiply, [base] * exponent, _int(1))
    near = conditions.require_below(p.power(_float(base), _float(exponent)), _ROUNDS_RIGHT)
    # The sign goes by the exponent's last bit.
    _exact_float(conditions, exponent)
    return as_tensor(p.round_to_even(near), INT64)


def _shift(scale: Callable[..., Tensor], conditions: Conditions, value: Any, count: Any) -> Tensor:
    conditions.require(p.greater_equal(_int(count), 0))
    factor = 1 << count if type(count) is int and count < 63 else _power(conditions, 2, count)
    return scale(conditions, _int(value), factor)


def _rounded(
    function: Callable[..., Tensor], conditions: Conditions, a: Any, *digits: Any
) -> Tensor:
    if digits:
        raise _NeedsValuesError
    if not _has_float(a):
        return _int(a)
    return as_tensor(conditions.require_below(function(a), _SURELY_FITS), INT64)


def _on_float(function: Callable[[Tensor], Tensor], conditions: Conditions, a: Any) -> Tensor:
    return function(_float(a))


_FROM_C = (
    *(p.sqrt, p.exp, p.expm1, p.log1p, p.log2, p.log10, p.erf, p.atan2, p.fmod),
    *(p.sin, p.cos, p.tan, p.asin, p.acos, p.atan),
    *(p.sinh, p.cosh, p.tanh, p.asinh, p.acosh, p.atanh),
)
_FAMILIES: dict[Callable[..., Tensor], dict[str, Callable[..., Tensor]]] = {
    _arithmetic: {
        "add": p.add,
        "sub": p.subtract,
        "mul": p.multiply,
        "neg": p.negate,
        "abs": p.absolute,
        "pos": lambda a: a,
    },
    _compare: COMPARISONS,
    _bitwise: {"and": p.bitwise_and, "or": p.bitwise_or, "xor": p.bitwise_xor},
    _shift: {"lshift": functools.partial(_arithmetic, p.multiply), "rshift": _floor_divide},
    _finite: {"math_pow": p.power, **{f"math_{each.name}": each for each in _FROM_C}},
    _rounded: {
        "int": p.trunc,
        "round": p.round_to_even,
        **{f"math_{each.name}": each for each in (p.floor, p.ceil, p.trunc)},
    },
    _on_float: {
        "float": lambda x: x,
        "bool": lambda x: p.not_equal(x, 0.0),
        "math_fabs": p.absolute,
        "math_degrees": lambda x: p.multiply(x, 180.0 / math.pi),
        "math_radians": lambda x: p.multiply(x, math.pi / 180.0),
        "math_isnan": lambda x: p.not_equal(x, x),
        "math_isinf": lambda x: p.equal(p.absolute(x), math.inf),
        "math_isfinite": lambda x: p.less(p.absolute(x), math.inf),
    },
}
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    **{
        f"py::{name}": functools.partial(family, function)
        for family, members in _FAMILIES.items()
        for name, function in members.items()
    },
    "py::truediv": _divide,
    "py::floordiv": _floor_divide,
    "py::mod": _modulo,
    "py::pow": _power,
    "py::math_log": _logarithm,
    "py::index": lambda conditions, a: _int(a),
    "py::invert": lambda conditions, a: p.bitwise_not(_int(a)),
}


def compute(name: str, args: Sequence[Any], conditions: Conditions) -> Tensor | None:
    """The operator's result for any like arguments, or None if it needs to know them."""
    try:
        return _OPERATORS[name](conditions, *args) if name in _OPERATORS else None
    except _NeedsValuesError:
        return None
