"""What the families of tensor operators share: promotion, half types and argument checks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import register
from relight.tensor.core import Number, Tensor
from relight.tensor.dtypes import BOOL, FLOAT32, FLOAT64, UINT8, DType, default_float
from relight.tensor.layout import Dims
from relight.tensor.modes import GRAD_MODE
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.primitives.reductions import everywhere
from relight.tensor.promotion import as_tensor, cast, cast_operand, result_type

P = ParamSpec("P")
R = TypeVar("R")

# The options of a binary operator.
WITH_OTHER: dict[str, Any] = {"in_place": True, "operands": ("other",)}


def register_binary(name: str, function: Callable[[Tensor, Operand], Tensor]) -> None:
    for kind in ("Tensor", "Scalar"):
        register(
            f"aten::{name}.{kind}(Tensor self, {kind} other) -> Tensor", function, **WITH_OTHER
        )


def register_unary(name: str, function: Callable[[Tensor], Tensor], in_place: bool = True) -> None:
    register(f"aten::{name}(Tensor self) -> Tensor", function, in_place=in_place)


def register_of_tensors(name: str, function: Callable[..., Tensor], in_place: bool = True) -> None:
    """A binary operator that takes no number."""
    register(f"aten::{name}(Tensor self, Tensor other) -> Tensor", function, in_place=in_place)


def is_bool(operand: Operand) -> bool:
    return operand.dtype is BOOL if isinstance(operand, Tensor) else isinstance(operand, bool)


def is_one_value(operand: Operand) -> bool:
    """Whether it is a number, or a tensor whose elements all lie in one place."""
    if not isinstance(operand, Tensor):
        return True
    return all(not stride or size == 1 for size, stride in zip(operand.sizes, operand.strides))


def promoted(
    formula: Callable[..., Tensor], *operands: Operand, floating: bool = False, scales: bool = False
) -> Tensor:
    """Applies `formula` in the common dtype of `operands`; with `floating`, never in integers.

    For a half type, the operands are rounded to it, and the formula then runs in float32. With
    `scales`, a last operand of one value is not rounded, as in PyTorch's `mul` and `div`: a half
    zero times 1e9 is zero, although 1e9 as a half is infinite.
    """
    first, last = operands[0], operands[-1]
    if isinstance(first, Tensor) and len(operands) <= 2:
        dtype = first.dtype
        if dtype.is_floating and not dtype.is_half:
            if not isinstance(last, (Tensor, complex)):
                return formula(first, float(last))
            if isinstance(last, Tensor) and last.dtype is dtype:
                return formula(*operands)
    dtype = result_type(operands)
    if floating and not dtype.is_inexact:
        dtype = default_float()
    work = dtype.computed_as
    ready = [cast_operand(operand, dtype) for operand in operands]
    if dtype.is_half:
        if scales and ready[-1] is not last and is_one_value(last):
            ready[-1] = last
        ready = [cast_operand(operand, work) for operand in ready]
    if not any(isinstance(operand, Tensor) for operand in ready):
        ready[-1] = as_tensor(ready[-1], work)
    result = formula(*ready)
    return result if result.dtype is BOOL else cast(result, dtype)


def numeric(formula: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    """An operator that promotes, and rejects bools."""

    def function(*operands: Operand) -> Tensor:
        if all(map(is_bool, operands)):
            raise runtime_error(f"{name} does not take bool tensors")
        return promoted(formula, *operands)

    return function


def on_floats(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An operator that takes integers as floats. `formula` gets its numbers as 0-d tensors."""

    def of_tensors(*operands: Operand) -> Tensor:
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Tensor))
        return formula(*(as_tensor(operand, dtype) for operand in operands))

    return functools.partial(promoted, of_tensors, floating=True)


def inexact(function: Callable[P, R]) -> Callable[P, R]:
    """Like `floating`, for an operator that takes complex tensors too."""
    return floating(function, takes_complex=True)


def floating(function: Callable[P, R], takes_complex: bool = False) -> Callable[P, R]:
    """For an operator whose first argument must be floating. Half types compute in float32."""

    @functools.wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> R:
        first = args[0]
        assert isinstance(first, Tensor)
        if first.dtype is FLOAT32:
            return function(*args, **keywords)
        name = function.__name__.strip("_")
        if first.dtype.is_complex and not takes_complex:
            raise unsupported(f"{name} of complex tensors")
        require_floating(name, first.dtype, takes_complex=True)
        if not first.dtype.is_half:
            return function(*args, **keywords)
        widened: Callable[..., R] = function
        result: R = _recast(widened(*_recast(args, first.dtype, FLOAT32)), FLOAT32, first.dtype)
        return result

    return checked


def _recast(value: Any, old: DType, new: DType) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_recast(item, old, new) for item in value)
    return cast(value, new) if isinstance(value, Tensor) and value.dtype is old else value


def without_grad(function: Callable[P, R]) -> Callable[P, R]:
    """For the operators that stand for a block under `torch.no_grad()`."""

    def untracked(*args: P.args, **keywords: P.kwargs) -> R:
        token = GRAD_MODE.set(False)
        try:
            return function(*args, **keywords)
        finally:
            GRAD_MODE.reset(token)

    return untracked


def require_same_dtype(operation: str, **tensors: Tensor | None) -> None:
    dtype = None
    for name, tensor in tensors.items():
        if tensor is not None and tensor.dtype is not (dtype := dtype or tensor.dtype):
            raise runtime_error(
                f"{operation}: `{next(iter(tensors))}` is {dtype} but `{name}` is {tensor.dtype}; "
                "they must have the same dtype"
            )


def require_floating(operation: str, dtype: DType, takes_complex: bool = False) -> None:
    if not (dtype.is_inexact if takes_complex else dtype.is_floating):
        raise runtime_error(f"{operation} needs a floating dtype, not {dtype}")


def refuse_bool(operation: str, dtype: DType) -> None:
    if dtype is BOOL:
        raise runtime_error(f"{operation} does not take bool tensors")


def require_real(operation: str, *tensors: Tensor) -> None:
    """For operators that compare elements. NumPy would order complex ones; PyTorch refuses."""
    if any(tensor.dtype.is_complex for tensor in tensors):
        raise runtime_error(f"{operation} does not take complex tensors")


def require_shape(operation: str, name: str, tensor: Tensor | None, sizes: Dims) -> None:
    if tensor is not None and tensor.sizes != sizes:
        raise runtime_error(
            f"{operation}: `{name}` has shape {list(tensor.sizes)}, expected {list(sizes)}"
        )


def require_rank(operation: str, name: str, tensor: Tensor, *ranks: int) -> None:
    if len(tensor.sizes) not in ranks:
        expected = " or ".join(map(str, ranks))
        raise runtime_error(
            f"{operation}: `{name}` has shape {list(tensor.sizes)}, expected {expected} dimensions"
        )


def require_all(holds: Tensor, complaint: str) -> None:
    if not everywhere(holds):
        raise runtime_error(complaint)


def require_fit(value: Operand, dtype: DType) -> None:
    """For a `Scalar` that a plan may have made a `Number` of. Other tensors are not checked."""
    if type(value) is Number:
        checked_filler(value, dtype)
    elif not isinstance(value, Tensor):
        dtype.filler(value)


def fits(value: Tensor, dtype: DType) -> Tensor:
    """Whether a 0-d tensor is within the range of a real dtype. Infinities fit a floating one."""
    wide = cast(value.detached(), FLOAT64)
    if dtype.is_floating:
        size = p.absolute(wide)
        overflows = p.bitwise_and(p.greater(size, dtype.largest), p.less(size, math.inf))
    else:
        lowest = -dtype.largest if dtype is UINT8 else dtype.bound(False)
        overflows = p.bitwise_or(p.less(wide, float(lowest)), p.greater(wide, float(dtype.largest)))
    return p.bitwise_not(overflows)


def overflow_text(dtype: DType) -> str:
    return f"the value cannot be converted to {dtype} without overflow"


def checked_filler(value: Operand, dtype: DType) -> Tensor:
    """A number or a 0-d tensor as a tensor of `dtype`, which it must fit."""
    if not isinstance(value, Tensor):
        return as_tensor(dtype.checked(value), dtype)
    if dtype is not BOOL and not dtype.is_complex and dtype.largest < value.dtype.largest:
        require_all(fits(value, dtype), overflow_text(dtype))
    return cast(value, dtype)
