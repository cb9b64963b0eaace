"""Operators that make evenly spaced numbers."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import require_rank
from relight.ops.tensors.creation import OPTIONS, chosen_dtype, new_form
from relight.ops.tensors.items import item
from relight.ops.tensors.shapes import size
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, FLOAT64, INT64, Category, DType, Scalar
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, positions
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import cast


def _stepping_dtype(
    default: DType | Category, start: Scalar, end: Scalar, step: Scalar, *options: Any
) -> DType:
    dtype = chosen_dtype(default, *options)
    if dtype.is_complex or complex in map(type, (start, end, step)):
        raise unsupported("a range of complex numbers")
    stride = step if dtype.is_floating or not math.isfinite(step) else int(step)
    if (
        not stride
        or not math.isfinite(end - start)
        or not (end - start) * step >= 0
        or dtype is BOOL
    ):
        raise runtime_error(f"a range cannot go from {start} to {end} in {dtype} steps of {step}")
    return dtype


def _stepped(start: Scalar, step: Scalar, count: int, dtype: DType) -> Tensor:
    """For an integer dtype, a float's fraction is dropped before any step is taken."""
    work = FLOAT64 if dtype.is_floating and float in (type(start), type(step)) else INT64
    return cast(
        p.add(p.multiply(cast(positions(count), work), work.wrap(step)), work.wrap(start)), dtype
    )


@operator(
    f"aten::arange.start_step(Scalar start, Scalar end, Scalar step=1, *, {OPTIONS}) -> Tensor",
    traits=Trait.SIZES_ANYWHERE,
)
def arange(start: Scalar, end: Scalar, step: Scalar, *options: Any) -> Tensor:
    has_float = float in map(type, (start, end, step))
    if all(isinstance(bound, int) for bound in (start, end, step)) and step > 0 and end >= start:
        # By arithmetic alone, which leaves a symbolic size symbolic.
        dtype = _stepping_dtype(INT64, 0, 0, 1, *options)
        counted = p.multiply(positions((end - start + step - 1) // step), step + 0)
        return cast(p.add(counted, start + 0), dtype)
    dtype = _stepping_dtype(Category.FLOATING if has_float else INT64, start, end, step, *options)
    if has_float and dtype is not INT64:
        return _stepped(start, step, math.ceil((end - start) / step), dtype)
    return _stepped(start, step, len(range(int(start), int(end), int(step))), dtype)


register(
    f"aten::arange(Scalar end, *, {OPTIONS}) -> Tensor",
    lambda end, *options: arange(0, end, 1, *options),
    traits=Trait.SIZES_ANYWHERE,
)
register(
    f"aten::arange.start(Scalar start, Scalar end, *, {OPTIONS}) -> Tensor",
    lambda start, end, *options: arange(start, end, 1, *options),
    traits=Trait.SIZES_ANYWHERE,
)


@operator(f"aten::range.step(Scalar start, Scalar end, Scalar step=1, *, {OPTIONS}) -> Tensor")
def closed_range(start: Scalar, end: Scalar, step: Scalar, *options: Any) -> Tensor:
    dtype = _stepping_dtype(Category.FLOATING, start, end, step, *options)
    if not dtype.is_floating:
        start, end, step = int(start), int(end), int(step)
    return _stepped(start, step, int((end - start) / step + 1), dtype)


register(
    f"aten::range(Scalar start, Scalar end, *, {OPTIONS}) -> Tensor",
    lambda start, end, *options: closed_range(start, end, 1, *options),
)


def spaced(start: Scalar, end: Scalar, steps: int, work: DType) -> Tensor:
    """Each half is measured from its own end, which makes both ends exact."""
    if steps <= 1:
        return full(Form(work, (steps,)), float(start))
    first, last = np.array([start, end], work.numpy)
    step = float((last - first) / work.numpy.type(steps - 1))
    index = positions(steps)
    is_early = p.less(index, steps // 2)
    # In float64, since PyTorch's multiplication and addition are fused, and round once.
    offsets = p.multiply(
        cast(p.where(is_early, index, p.subtract(index, steps - 1)), FLOAT64), step
    )
    return cast(p.where(is_early, p.add(offsets, float(first)), p.add(offsets, float(last))), work)


def _ends(
    name: str, start: Operand, end: Operand, steps: int, *options: Any
) -> tuple[Scalar, Scalar, DType]:
    dtype = new_form(Category.FLOATING, [steps], *options).dtype
    for each in (start, end):
        if isinstance(each, Tensor):
            require_rank(name, "start and end", each, 0)
    first, last = (item(each) if isinstance(each, Tensor) else each for each in (start, end))
    if dtype.is_complex or dtype.is_half or dtype is BOOL or complex in (type(first), type(last)):
        raise unsupported(f"{name} of complex, half-precision or bool values")
    return first, last, dtype


def linspace(start: Operand, end: Operand, steps: int, *options: Any) -> Tensor:
    first, last, dtype = _ends("linspace", start, end, steps, *options)
    work = dtype if dtype.is_floating else FLOAT64
    return cast(spaced(dtype.checked(first), dtype.checked(last), steps, work), dtype)


def logspace(start: Operand, end: Operand, steps: int, base: float, *options: Any) -> Tensor:
    first, last, dtype = _ends("logspace", start, end, steps, *options)
    if steps > 1:
        first, last = dtype.checked(first), dtype.checked(last)
    return cast(p.power(full(Form(FLOAT64, ()), base), spaced(first, last, steps, FLOAT64)), dtype)


for _start, _end in itertools.product(("Scalar", "Tensor"), repeat=2):
    _overload = "" if _start == _end == "Scalar" else f".{_start}_{_end}"
    _head = f"{_overload}({_start} start, {_end} end, int steps"
    register(f"aten::linspace{_head}, *, {OPTIONS}) -> Tensor", linspace)
    register(f"aten::logspace{_head}, float base=10., *, {OPTIONS}) -> Tensor", logspace)


register(
    "aten::_dim_arange(Tensor like, int dim) -> Tensor",
    lambda like, dim: positions(size(like, dim)),
)
