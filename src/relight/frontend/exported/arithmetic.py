"""Python's arithmetic on sizes and other numbers, by the names that export records."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from relight.frontend.builder import Builder
from relight.frontend.exported.control_flow import cond
from relight.frontend.exported.operands import operand, type_of_operand
from relight.ir.graph import Value
from relight.types.structural import BOOL, FLOAT, INT

_SAME_NAMES = (
    *("add", "sub", "mul", "floordiv", "neg", "pow", "eq", "ne", "lt", "le", "gt", "ge"),
    *("floor", "ceil", "round", "isnan", "sqrt"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan"),
)
_BITWISE = ("and_", "or_", "xor")
_OPERATORS = {
    **{name: f"aten::{name}" for name in _SAME_NAMES},
    **{name: f"aten::__{name.rstrip('_')}__" for name in (*_BITWISE, "lshift", "rshift")},
    "truediv": "aten::div",
    "mod": "aten::remainder",
    "abs": "prim::abs",
    "max": "prim::max",
    "min": "prim::min",
}
# These take any number of operands.
_ASSOCIATIVE = ("add", "mul", "max", "min")
_CONVERSIONS = {"int": INT, "trunc": INT, "float": FLOAT}


def compute(b: Builder, function: str, operands: Sequence[Any]) -> Value:
    """`function` is a name such as `floordiv`, `ceil` or `sym_max`. Operands may be constants."""
    name = function.removeprefix("_").removeprefix("sym_")
    match name, operands:
        case "ite", [condition, chosen, other]:
            return cond(
                b, condition, lambda _: [operand(b, chosen)], lambda _: [operand(b, other)]
            )[0]
        case "sum", [list() as terms]:
            return compute(b, "add", [0, *terms])
        case "sum", terms:
            return compute(b, "add", [0, *terms])
        case "not" | "not_", [only]:
            return b.call("aten::__not__", operand(b, only, BOOL))
        case "pos", [only]:
            return operand(b, only)
        case "log2", [only]:
            return b.call("aten::log", operand(b, only, FLOAT), b.constant(2.0))
        case _, [only] if name in _CONVERSIONS:
            return operand(b, only, _CONVERSIONS[name])
    if name not in _OPERATORS:
        raise b.unsupported(f"the function `{function}` of numbers")
    types = {type_of_operand(b, each) for each in operands if not isinstance(each, list)}
    common = FLOAT if FLOAT in types else BOOL if types == {BOOL} and name in _BITWISE else INT
    values = [operand(b, each, common) for each in operands]
    if name in _ASSOCIATIVE and values:
        return functools.reduce(functools.partial(b.call, _OPERATORS[name]), values)
    return b.call(_OPERATORS[name], *values)
