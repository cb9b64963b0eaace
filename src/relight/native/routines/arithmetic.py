"""The operators of routines. Ints wrap around, and `//`, `%` and `>>` round down as in Python."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from relight.native.llvm.builder import I1, I8, I64, Function, Ty, Val
from relight.native.routines.kinds import BOOL, FLOAT, INT, PointerTo, Real, Reference, RoutineError
from relight.native.routines.values import Typed, coerced, common_kind, is_constant

# What each does to constants, and its opcodes for ints and for floats.
_BINARY: dict[type, tuple[Callable[[Any, Any], Any], str, str]] = {
    ast.Add: (operator.add, "add", "fadd"),
    ast.Sub: (operator.sub, "sub", "fsub"),
    ast.Mult: (operator.mul, "mul", "fmul"),
    ast.Div: (operator.truediv, "", "fdiv"),
    ast.FloorDiv: (operator.floordiv, "sdiv", ""),
    ast.Mod: (operator.mod, "srem", ""),
    ast.Pow: (operator.pow, "", ""),
    ast.LShift: (operator.lshift, "shl", ""),
    ast.RShift: (operator.rshift, "ashr", ""),
    ast.BitAnd: (operator.and_, "and", ""),
    ast.BitOr: (operator.or_, "or", ""),
    ast.BitXor: (operator.xor, "xor", ""),
}
_COMPARISONS: dict[type, tuple[Callable[[Any, Any], Any], str, str]] = {
    ast.Eq: (operator.eq, "eq", "oeq"),
    ast.NotEq: (operator.ne, "ne", "une"),
    ast.Is: (operator.is_, "eq", ""),
    ast.IsNot: (operator.is_not, "ne", ""),
    ast.Lt: (operator.lt, "slt", "olt"),
    ast.LtE: (operator.le, "sle", "ole"),
    ast.Gt: (operator.gt, "sgt", "ogt"),
    ast.GtE: (operator.ge, "sge", "oge"),
}


def element_address(pointer: Typed, index: Any) -> Val:
    if not isinstance(pointer.kind, PointerTo):
        raise RoutineError(f"{pointer.kind} is no pointer")
    index = coerced(pointer.val.function, index, INT)
    return pointer.val.at(I8, index.binary("mul nsw", pointer.kind.element.size))


def floor_divmod(a: Val, b: Val) -> tuple[Val, Val]:
    """Python's quotient and remainder of ints. It traps where the processor's division does."""
    quotient, rest = a.binary("sdiv", b), a.binary("srem", b)
    is_off = rest.differs(0) & (rest.binary("xor", b) < 0)
    return is_off.select(quotient - 1, quotient), is_off.select(rest + b, rest)


def with_overflow(opcode: str, a: Val, b: Val) -> tuple[Val, Val]:
    """The wrapped result of `add`, `sub` or `mul`, and whether it has overflowed."""
    function = a.function
    pair = function.call(Ty("{i64, i1}"), f"llvm.s{opcode}.with.overflow.i64", a, b)
    result = function.emit(I64, f"extractvalue {pair}, 0")
    return result, function.emit(I1, f"extractvalue {pair}, 1")


def binary(function: Function, operation: ast.operator, left: Any, right: Any) -> Any:
    fold, on_ints, on_floats = _BINARY[type(operation)]
    if is_constant((left, right)):
        return fold(left, right)
    if isinstance(left, Typed) and isinstance(left.kind, PointerTo) and on_ints in ("add", "sub"):
        count = coerced(function, right, INT)
        return Typed(
            element_address(left, Typed(count if on_ints == "add" else -count, INT)), left.kind
        )
    kind = common_kind(function, left, right)
    if kind == BOOL and on_ints not in ("and", "or", "xor"):
        kind = INT
    if kind == INT and isinstance(operation, ast.Div):
        kind = FLOAT
    opcode = on_floats if isinstance(kind, Real) else on_ints
    if not opcode or isinstance(kind, Reference):
        raise RoutineError(f"{kind} has no {type(operation).__name__}")
    first, second = (coerced(function, each, kind) for each in (left, right))
    if opcode not in ("sdiv", "srem"):
        return Typed(first.binary(opcode, second), kind)
    return Typed(floor_divmod(first, second)[opcode == "srem"], INT)


def compare(function: Function, operation: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(operation, (ast.In, ast.NotIn)):
        found: Any = False
        for candidate in right:
            found = binary(
                function, ast.BitOr(), found, compare(function, ast.Eq(), left, candidate)
            )
        return binary(function, ast.BitXor(), found, isinstance(operation, ast.NotIn))
    fold, on_ints, on_floats = _COMPARISONS[type(operation)]
    if is_constant((left, right)):
        return fold(left, right)
    kind = common_kind(function, left, right)
    kind = INT if kind == BOOL else kind
    first, second = (coerced(function, each, kind) for each in (left, right))
    return Typed(first.compare(on_floats if isinstance(kind, Real) else on_ints, second), BOOL)


def extreme(function: Function, operation: ast.cmpop, first: Any, *others: Any) -> Any:
    """Python's `min` or `max`, which keeps the earlier value unless a later one is better."""
    for other in others:
        is_better = compare(function, operation, other, first)
        if is_constant(is_better):
            first = other if is_better else first
            continue
        kind = common_kind(function, first, other)
        new, old = (coerced(function, each, kind) for each in (other, first))
        first = Typed(is_better.val.select(new, old), kind)
    return first
