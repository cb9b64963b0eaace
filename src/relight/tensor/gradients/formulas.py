"""The derivatives of operators whose primitives would give NaN, or differ from PyTorch's at a kink.

A formula takes the result's gradient `g`, the result `y`, and the operator's arguments.
"""

from __future__ import annotations

from relight.tensor import pointwise as p
from relight.tensor.core import Tensor
from relight.tensor.promotion import cast


def square(x: Tensor) -> Tensor:
    return p.multiply(x, x)


def sign(x: Tensor) -> Tensor:
    return p.subtract(cast(p.greater(x, 0.0), x.dtype), cast(p.less(x, 0.0), x.dtype))


def is_nan(x: Tensor) -> Tensor:
    return p.not_equal(x, x)
