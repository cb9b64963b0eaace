"""Works out a plan's sizes, and checks its guards on them. `shapes.formulas` writes the code."""

from __future__ import annotations

import enum
from typing import NamedTuple

from relight.native.routines.language import (
    Float32,
    Int32,
    Pointer,
    add_with_overflow,
    bits_of,
    convert,
    float_from_bits,
    intrinsic,
    multiply_with_overflow,
    rarely,
    routine,
)


class Opcode(enum.IntEnum):
    """What an instruction does with its values `a`, `b` and `c`."""

    # a * b + c
    MULTIPLY_ADD = 0
    # a // b, and a >> b
    DIVIDE = 1
    SHIFT = 2
    # min(a, b, c), and max(a, b, c)
    LEAST = 3
    MOST = 4
    # Guards: b <= a <= c, and a != b.
    WITHIN = 5
    DIFFERS = 6
    # As in `shapes.operations`, on `a` and `b`.
    TO_FLOAT = 7
    TRUNCATE = 8
    FLOAT_LESS = 9
    FLOAT_ADD = 10
    FLOAT_MULTIPLY = 11
    FLOAT_DIVIDE = 12
    SQUARE_ROOT = 13
    FLOOR = 14
    ROUND_TO_EVEN = 15
    TO_SINGLE = 16


class Instruction(NamedTuple):
    """All but the opcode are positions among the values."""

    opcode: Int32
    result: Int32
    a: Int32
    b: Int32
    c: Int32


IS_GLUE = True
_LOWEST = -(1 << 63)
_INT_LIMIT, _INFINITY = 2.0**63, float("inf")


@routine
def _on_floats(opcode: int, a: int, b: int) -> tuple[int, bool]:
    """The result, and whether there is one."""
    x, y = float_from_bits(a), float_from_bits(b)
    if opcode == Opcode.FLOAT_LESS:
        return (1 if x < y else 0), True
    if opcode == Opcode.TRUNCATE:
        if abs(x) < _INT_LIMIT:
            return int(x), True
        return 0, False
    if opcode == Opcode.TO_FLOAT:
        x = float(a)
    elif opcode == Opcode.FLOAT_ADD:
        x = x + y
    elif opcode == Opcode.FLOAT_MULTIPLY:
        x = x * y
    elif opcode == Opcode.FLOAT_DIVIDE:
        x = x / y
    elif opcode == Opcode.SQUARE_ROOT:
        x = intrinsic("sqrt", x)
    elif opcode == Opcode.FLOOR:
        x = intrinsic("floor", x)
    elif opcode == Opcode.ROUND_TO_EVEN:
        x = intrinsic("rint", x)
    else:
        x = convert(float, convert(Float32, x))
    return bits_of(x), abs(x) < _INFINITY


@routine
def evaluate(code: Pointer[Instruction], count: int, values: Pointer[int]) -> bool:
    """Whether every guard holds, and nothing overflows or is divided by 0."""
    for number in range(count):
        each = code[number]
        opcode, a, b, c = each.opcode, values[each.a], values[each.b], values[each.c]
        if opcode == Opcode.MULTIPLY_ADD:
            product, is_too_large = multiply_with_overflow(a, b)
            values[each.result], overflows = add_with_overflow(product, c)
            if rarely(is_too_large | overflows):
                return False
        elif opcode == Opcode.SHIFT:
            values[each.result] = a >> b
        elif opcode == Opcode.MOST:
            values[each.result] = max(a, b, c)
        elif opcode == Opcode.WITHIN:
            if rarely(not b <= a <= c):
                return False
        elif opcode == Opcode.LEAST:
            values[each.result] = min(a, b, c)
        elif opcode == Opcode.DIVIDE:
            if rarely(b == 0 or (b == -1 and a == _LOWEST)):
                return False
            values[each.result] = a // b
        elif opcode == Opcode.DIFFERS:
            if rarely(a == b):
                return False
        else:
            values[each.result], has_result = _on_floats(opcode, a, b)
            if rarely(not has_result):
                return False
    return True
