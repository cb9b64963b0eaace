"""The meanings that operators had in older archive formats."""

from __future__ import annotations

from typing import Any

from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator, register
from relight.ops.tensors.creation import OPTIONS, full_of
from relight.ops.tensors.ranges import linspace, logspace
from relight.tensor.core import Tensor
from relight.tensor.dtypes import Scalar
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import result_type

_DEFAULT_STEPS = 100


@operator(
    "legacy::div.Tensor(Tensor self, Tensor other) -> Tensor",
    "legacy::div.Scalar(Tensor self, Scalar other) -> Tensor",
    in_place=True,
    operands=("other",),
)
def div(self: Tensor, other: Operand) -> Tensor:
    """Integers divided to an integer."""
    return arithmetic.div(self, other, None if result_type((self, other)).is_inexact else "trunc")


@operator(f"legacy::full(SymInt[] size, Scalar fill_value, *, {OPTIONS}) -> Tensor")
def full(size: list[int], value: Scalar, dtype: int | None, *options: Any) -> Tensor:
    """An integer value still made a float tensor."""
    return full_of(size, float(value) if dtype is None else value, dtype, *options)


@operator(f"legacy::linspace(Scalar start, Scalar end, int? steps=None, *, {OPTIONS}) -> Tensor")
def linear_steps(start: Scalar, end: Scalar, steps: int | None, *options: Any) -> Tensor:
    """The number of steps could be left out."""
    return linspace(start, end, _DEFAULT_STEPS if steps is None else steps, *options)


@operator(
    f"legacy::logspace(Scalar start, Scalar end, int? steps=None, float base=10., *, {OPTIONS}) -> Tensor"
)
def logarithmic_steps(start: Scalar, end: Scalar, steps: int | None, *rest: Any) -> Tensor:
    return logspace(start, end, _DEFAULT_STEPS if steps is None else steps, *rest)


# The sizes of an adaptive pooling's result. None could not yet stand for the input's own size.
register(
    "legacy::list_with_default(int[] list, int[] defaults) -> int[]",
    lambda sizes, defaults: list(sizes),
)
