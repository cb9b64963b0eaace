"""Floats that are computed from sizes on the way to another, as in `math.ceil(n / stride)`.

The runtime repeats each operation in doubles, since rounding decides the result: `int(10 * 0.7)`
is 7, though 0.7 is a little less than seven tenths.
"""

from __future__ import annotations

import math
from typing import Any

from relight.native.shapes.operations import Operation, bits_of
from relight.native.shapes.symbolic import apply


class Real:
    """Passes for a float, even with `isinstance`.

    `bits` are those of a finite double, as an int that may be symbolic. Arithmetic raises an
    `ArithmeticError` or a `ValueError` if its result is not finite.
    """

    def __init__(self, bits: Any) -> None:
        self.bits = bits

    @staticmethod
    def of(value: Any) -> Real:
        if isinstance(value, Real):
            return value
        return Real(
            bits_of(value) if type(value) is float else apply(Operation.TO_FLOAT, value + 0)
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __float__(self) -> float:
        raise ValueError("a float that is computed from sizes has no one value")

    def after(self, operation: Operation, *others: Real) -> Real:
        return Real(apply(operation, self.bits, *(other.bits for other in others)))

    def __add__(self, other: Real) -> Real:
        return self.after(Operation.FLOAT_ADD, other)

    def __sub__(self, other: Real) -> Real:
        return self + -other

    def __mul__(self, other: Real) -> Real:
        return self.after(Operation.FLOAT_MULTIPLY, other)

    def __truediv__(self, other: Real) -> Real:
        # A guard, so that a call raises even if the quotient is never used.
        if not other:
            raise ZeroDivisionError
        return self.after(Operation.FLOAT_DIVIDE, other)

    def __neg__(self) -> Real:
        return self * Real.of(-1.0)

    def __pos__(self) -> Real:
        return self

    def __lt__(self, other: Any) -> bool:
        return bool(apply(Operation.FLOAT_LESS, self.bits, Real.of(other).bits))

    def __le__(self, other: Any) -> bool:
        return not Real.of(other) < self

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self != Real.of(0.0)

    def __eq__(self, other: Any) -> bool:
        return not (self < other or other < self)

    def __abs__(self) -> Real:
        return -self if self < Real.of(0.0) else self + Real.of(0.0)

    def floor(self) -> Real:
        return self.after(Operation.FLOOR)

    def ceil(self) -> Real:
        return -(-self).floor()

    def trunc(self) -> Real:
        return Real.of(math.trunc(self))

    def __floor__(self) -> Any:
        return math.trunc(self.floor())

    def __ceil__(self) -> Any:
        return math.trunc(self.ceil())

    def __trunc__(self) -> Any:
        return apply(Operation.TRUNCATE, self.bits)
