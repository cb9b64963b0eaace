"""Native code for the `aten::` operators on bools, ints and floats. It mirrors `ops.builtins`.

`python.arithmetic` has the `py::` operators, which follow Python's rules.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from relight.native.host.exits import Exits
from relight.native.host.tagged import as_float
from relight.native.llvm.builder import F64, I1, Val
from relight.native.routines.arithmetic import floor_divmod


def is_finite(value: Val) -> Val:
    return value.intrinsic("fabs") < math.inf


def is_infinite(value: Val) -> Val:
    return value.intrinsic("fabs").equals(math.inf)


def is_nan(value: Val) -> Val:
    return value.differs(value)


def to_int(exits: Exits, value: Val) -> Val:
    if value.type != F64:
        return value.cast("zext", "i64") if value.type == I1 else value
    exits.fail_if(~(value.compare("oge", -(2.0**63)) & (value < 2.0**63)))
    return value.cast("fptosi", "i64")


def _from_c(name: str) -> Callable[..., Val]:
    return lambda *args: args[0].function.call(F64, name, *args)


def divide_ints(exits: Exits, a: Val, b: Val) -> tuple[Val, Val]:
    """Python's quotient and remainder, except that the one quotient which overflows wraps."""
    exits.fail_if(b.equals(0))
    # The processor would trap on that one. Dividing by 1 gives the wrapped answer.
    b = (b.equals(-1) & a.equals(-1 << 63)).select(b.like(1), b)
    return floor_divmod(a, b)


def _power(exits: Exits, a: Val, b: Val) -> Val:
    exits.fail_if(a.equals(0) & (b < 0))
    return a.intrinsic("pow", b)


def range_length(exits: Exits, start: Val, end: Val, step: Val) -> Val:
    is_backward = step < 0
    low, high = is_backward.select(end, start), is_backward.select(start, end)
    exits.fail_if(step.equals(0))
    count = (high - low - 1) / is_backward.select(-step, step) + 1
    return (low < high).select(count.intrinsic("umin", (1 << 63) - 1), 0)


def _ordering(predicate: str) -> Callable[[Val, Val], Val]:
    return lambda a, b: a.compare(("o" if a.type == F64 else "s") + predicate, b)


COMPARISONS: dict[str, Callable[[Val, Val], Val]] = {
    "eq": Val.equals,
    "ne": Val.differs,
    **{name: _ordering(name) for name in ("lt", "le", "gt", "ge")},
}
# On ints, or on floats if any argument is one.
_ON_EITHER: dict[str, Callable[..., Val]] = {
    "aten::add": Val.__add__,
    "aten::sub": Val.__sub__,
    "aten::mul": Val.__mul__,
    "aten::neg": Val.__neg__,
    **{f"aten::{name}": compare for name, compare in COMPARISONS.items()},
    "prim::max": lambda a, b: (a > b).select(a, b),
    "prim::min": lambda a, b: (a < b).select(a, b),
    "prim::abs": lambda a: a.intrinsic("fabs") if a.type == F64 else (a < 0).select(-a, a),
    "aten::Bool": lambda a: a.differs(0),
    "aten::__lshift__": lambda a, b: a.binary("shl", b & 63),
    "aten::__rshift__": lambda a, b: a.binary("ashr", b & 63),
    "aten::__derive_index": lambda index, start, step: start + index * step,
}
_ON_FLOATS: dict[str, Callable[..., Val]] = {
    "aten::Float": lambda a: a,
    "aten::div": Val.__truediv__,
    "aten::floordiv": lambda a, b: (a / b).intrinsic("floor"),
    "aten::remainder": lambda a, b: (b + a % b) % b,
    "aten::fmod": Val.__mod__,
    "aten::sqrt": lambda a: a.intrinsic("sqrt"),
    "aten::fabs": lambda a: a.intrinsic("fabs"),
    "aten::round": lambda a: a.intrinsic("rint"),
    "aten::isnan": is_nan,
    "aten::isinf": is_infinite,
    "aten::isfinite": is_finite,
    "aten::atan2": _from_c("atan2"),
}
_ON_ONE_FLOAT = {
    f"aten::{name}": _from_c(name)
    for name in (
        *("exp", "expm1", "log", "log1p", "log10", "sin", "cos", "tan"),
        *("asin", "acos", "atan", "sinh", "cosh", "tanh"),
    )
}
_ON_BITS: dict[str, Callable[..., Val]] = {
    "aten::__not__": Val.__invert__,
    "aten::__and__": Val.__and__,
    "aten::__or__": Val.__or__,
    "aten::__xor__": lambda a, b: a.binary("xor", b),
}


def compute(name: str, args: Sequence[Val], exits: Exits) -> Val | None:
    """None if the operator has no native code."""
    if name in _ON_BITS:
        return _ON_BITS[name](*args)
    has_float = any(arg.type == F64 for arg in args)
    args = [as_float(arg) if has_float else to_int(exits, arg) for arg in args]
    match name, args:
        case "aten::floordiv" | "aten::remainder", [a, b] if not has_float:
            return divide_ints(exits, a, b)[name == "aten::remainder"]
        case "aten::floor" | "aten::ceil", [a]:
            return to_int(exits, a.intrinsic(name.removeprefix("aten::")) if has_float else a)
        case "aten::Int", [a]:
            return to_int(exits, a)
        case "aten::pow", [a, b]:
            return _power(exits, as_float(a), as_float(b))
        case "aten::log", [a, b]:
            return _from_c("log")(as_float(a)) / _from_c("log")(as_float(b))
        case "aten::__range_length", [start, end, step]:
            return range_length(exits, start, end, step)
        case _, [a] if name in _ON_ONE_FLOAT:
            return _ON_ONE_FLOAT[name](as_float(a))
    if name in _ON_FLOATS:
        return _ON_FLOATS[name](*map(as_float, args))
    return _ON_EITHER[name](*args) if name in _ON_EITHER else None
