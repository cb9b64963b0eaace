"""What an atom of a size can be computed by. `runtime.formulas` does the same natively."""

from __future__ import annotations

import enum
import math
import operator
import struct
from collections.abc import Callable


class Operation(enum.Enum):
    # A symbol whose value comes with the call.
    GIVEN = enum.auto()
    # A symbol whose value a step of the plan writes, such as the count of a mask.
    MEASURED = enum.auto()
    # A large polynomial.
    SAME = enum.auto()
    QUOTIENT = enum.auto()
    LEAST = enum.auto()
    MOST = enum.auto()
    # These take or give floats, each as the 64 bits of a double. All results must be finite.
    TO_FLOAT = enum.auto()
    TRUNCATE = enum.auto()
    FLOAT_LESS = enum.auto()
    FLOAT_ADD = enum.auto()
    FLOAT_MULTIPLY = enum.auto()
    FLOAT_DIVIDE = enum.auto()
    SQUARE_ROOT = enum.auto()
    FLOOR = enum.auto()
    ROUND_TO_EVEN = enum.auto()
    # Rounds to the precision of a float32.
    TO_SINGLE = enum.auto()


def bits_of(value: float) -> int:
    if not math.isfinite(value):
        raise OverflowError("a float that is computed from sizes is not finite")
    return int.from_bytes(struct.pack("<d", value), "little", signed=True)


def float_of(bits: int) -> float:
    value: float = struct.unpack("<d", bits.to_bytes(8, "little", signed=True))[0]
    return value


def _on_floats(function: Callable[..., float]) -> Callable[..., int]:
    return lambda *operands: bits_of(function(*map(float_of, operands)))


def _truncate(bits: int) -> int:
    if abs(whole := int(float_of(bits))) >= 1 << 63:
        raise OverflowError("a float that is computed from sizes is too large for an int")
    return whole


# Each raises an `ArithmeticError` or a `ValueError` where the runtime's formulas fail.
COMPUTE: dict[Operation, Callable[..., int]] = {
    Operation.SAME: lambda value: value,
    Operation.QUOTIENT: operator.floordiv,
    Operation.LEAST: min,
    Operation.MOST: max,
    Operation.TO_FLOAT: lambda value: bits_of(float(value)),
    Operation.TRUNCATE: _truncate,
    Operation.FLOAT_LESS: lambda a, b: int(float_of(a) < float_of(b)),
    Operation.FLOAT_ADD: _on_floats(operator.add),
    Operation.FLOAT_MULTIPLY: _on_floats(operator.mul),
    Operation.FLOAT_DIVIDE: _on_floats(operator.truediv),
    Operation.SQUARE_ROOT: _on_floats(math.sqrt),
    Operation.FLOOR: _on_floats(lambda x: math.copysign(math.floor(x), x)),
    Operation.ROUND_TO_EVEN: _on_floats(lambda x: math.copysign(round(x), x)),
    Operation.TO_SINGLE: _on_floats(lambda x: struct.unpack("<f", struct.pack("<f", x))[0]),
}
