"""Operators that make evenly spaced numbers."""

from __future__ import annotations

import itertools
import math
from typing import Any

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
from relight.tensor.promotion import as_tensor, cast
from relight.tensor.sizes import is_symbolic, most

_EXACT_FLOATS = 1 << 53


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


def _whole_steps(*bounds: Scalar) -> tuple[int, int, int] | None:
    """The start, count and step of a valid range of whole numbers."""
    whole = []
    for bound in bounds:
        is_exact = type(bound) is float and bound.is_integer() and abs(bound) < _EXACT_FLOATS
        if not (isinstance(bound, int) or (is_exact and is_symbolic(*bounds))):
            return None
        whole.append(bound + 0 if isinstance(bound, int) else int(bound.real))
    start, end, step = whole
    span, stride = (end - start, step) if step > 0 else (start - end, -step)
    return (start, (span + stride - 1) // stride, step) if stride and span >= 0 else None


@operator(
    f"aten::arange.start_step(Scalar start, Scalar end, Scalar step=1, *, {OPTIONS}) -> Tensor",
    traits=Trait.SIZES_ANYWHERE,
)
def arange(start: Scalar, end: Scalar, step: Scalar, *options: Any) -> Tensor:
    has_float = float in map(type, (start, end, step))
    if (whole := _whole_steps(start, end, step)) is not None:
        # By arithmetic alone, which leaves a symbolic size symbolic.
        dtype = _stepping_dtype(Category.FLOATING if has_float else INT64, 0, 0, 1, *options)
        first, count, stride = whole
        return cast(p.add(p.multiply(positions(count), stride), first), dtype)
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


def spaced(start: Operand, end: Operand, steps: int, work: DType) -> Tensor:
    """Each half is measured from its own end, which makes both ends exact."""
    first, last, gaps = (
        full(Form(work, ()), each) if is_symbolic(each) else as_tensor(each, work)
        for each in (start, end, most(steps - 1, 1))
    )
    step = p.divide(p.subtract(last, first), gaps)
    # A lone element is the start, even if the step is not finite.
    step = p.where(p.less(full(Form(INT64, ()), steps), 2), 0.0, cast(step, FLOAT64))
    index = positions(steps)
    is_early = p.less(index, most(steps // 2, 1))
    # In float64, since PyTorch's multiplication and addition are fused, and round once.
    offsets = p.multiply(
        cast(p.where(is_early, index, p.subtract(index, steps - 1)), FLOAT64), step
    )
    return cast(p.add(offsets, cast(p.where(is_early, first, last), FLOAT64)), work)


def _spacing_dtype(name: str, start: Operand, end: Operand, steps: int, *options: Any) -> DType:
    dtype = new_form(Category.FLOATING, [steps], *options).dtype
    is_complex = dtype.is_complex
    for each in (start, end):
        if isinstance(each, Tensor):
            require_rank(name, "start and end", each, 0)
        is_complex |= each.dtype.is_complex if isinstance(each, Tensor) else type(each) is complex
    if is_complex or dtype.is_half or dtype is BOOL:
        raise unsupported(f"{name} of complex, half-precision or bool values")
    return dtype


def _endpoint(value: Operand, dtype: DType, is_checked: bool = True) -> Operand:
    """Its value is needed only where it may not fit the dtype."""
    if isinstance(value, Tensor):
        if dtype is FLOAT64 or (dtype.is_floating and value.dtype is not FLOAT64):
            return value.detached()
        value = item(value)
    return (
        value
        if not is_checked or (dtype.is_floating and is_symbolic(value))
        else dtype.checked(value)
    )


def linspace(start: Operand, end: Operand, steps: int, *options: Any) -> Tensor:
    dtype = _spacing_dtype("linspace", start, end, steps, *options)
    work = dtype if dtype.is_floating else FLOAT64
    return cast(spaced(_endpoint(start, dtype), _endpoint(end, dtype), steps, work), dtype)


def logspace(start: Operand, end: Operand, steps: int, base: float, *options: Any) -> Tensor:
    dtype = _spacing_dtype("logspace", start, end, steps, *options)
    first, last = (_endpoint(each, dtype, is_checked=steps > 1) for each in (start, end))
    return cast(p.power(full(Form(FLOAT64, ()), base), spaced(first, last, steps, FLOAT64)), dtype)


for _start, _end in itertools.product(("Scalar", "Tensor"), repeat=2):
    _overload = "" if _start == _end == "Scalar" else f".{_start}_{_end}"
    _head = f"{_overload}({_start} start, {_end} end, int steps"
    register(
        f"aten::linspace{_head}, *, {OPTIONS}) -> Tensor", linspace, traits=Trait.SIZES_ANYWHERE
    )
    register(f"aten::logspace{_head}, float base=10., *, {OPTIONS}) -> Tensor", logspace)


register(
    "aten::_dim_arange(Tensor like, int dim) -> Tensor",
    lambda like, dim: positions(size(like, dim)),
)
