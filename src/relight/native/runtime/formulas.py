"""Works out a plan's sizes, and checks its guards on them. `shapes.formulas` writes the code."""

from __future__ import annotations

import enum
from typing import NamedTuple

from relight.native.routines.language import (
    Int32,
    Pointer,
    add_with_overflow,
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


class Instruction(NamedTuple):
    """All but the opcode are positions among the values."""

    opcode: Int32
    result: Int32
    a: Int32
    b: Int32
    c: Int32


_LOWEST = -(1 << 63)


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
        elif rarely(a == b):
            return False
    return True
