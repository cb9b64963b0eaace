"""The meanings that operators had in older archive formats."""

from __future__ import annotations

import functools
from typing import Any

from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator, overloads, register
from relight.ops.tensors.creation import OPTIONS, full_of
from relight.tensor.core import Tensor
from relight.tensor.dtypes import Scalar
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import result_type

_DEFAULT_STEPS = 100
_OUT = "Tensor(a!) out) -> Tensor(a!)"
_RANGE = "Scalar start, Scalar end, int? steps=None"


@operator(
    "legacy::div.Tensor(Tensor self, Tensor other) -> Tensor",
    "legacy::div.Scalar(Tensor self, Scalar other) -> Tensor",
    in_place=True,
    operands=("other",),
)
def div(self: Tensor, other: Operand) -> Tensor:
    """Integers divided to an integer."""
    return arithmetic.div(self, other, None if result_type((self, other)).is_inexact else "trunc")


def _todays(full_name: str, *args: Any) -> Any:
    """Calls an overload by its name, since an `out=` form has no function to import."""
    family = overloads(full_name.partition(".")[0])
    return next(each for each in family if each.schema.full_name == full_name).function(*args)


@operator(f"legacy::div.out(Tensor self, Tensor other, *, {_OUT}")
def div_out(self: Tensor, other: Tensor, out: Tensor) -> Any:
    """A floating `out` made a true division of integers too."""
    is_inexact = any(each.dtype.is_inexact for each in (self, other, out))
    return _todays("aten::div.out_mode", self, other, None if is_inexact else "trunc", out)


@operator(f"legacy::full(SymInt[] size, Scalar fill_value, *, {OPTIONS}) -> Tensor")
def full(size: list[int], value: Scalar, dtype: int | None, *options: Any) -> Tensor:
    """An integer value still made a float tensor."""
    return full_of(size, float(value) if dtype is None else value, dtype, *options)


def _spaced(name: str, start: Scalar, end: Scalar, steps: int | None, *rest: Any) -> Any:
    """The number of steps could be left out."""
    return _todays(name, start, end, _DEFAULT_STEPS if steps is None else steps, *rest)


for _name, _arguments in (("linspace", _RANGE), ("logspace", f"{_RANGE}, float base=10.")):
    for _overload, _ending in (("", f"{OPTIONS}) -> Tensor"), (".out", _OUT)):
        register(
            f"legacy::{_name}{_overload}({_arguments}, *, {_ending}",
            functools.partial(_spaced, f"aten::{_name}{_overload}"),
        )

# The sizes of an adaptive pooling's result. None could not yet stand for the input's own size.
register(
    "legacy::list_with_default(int[] list, int[] defaults) -> int[]",
    lambda sizes, defaults: list(sizes),
)
