"""What the families of tensor operators share: promotion, half types and argument checks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from relight.errors import runtime_error, unsupported
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, FLOAT32, DType
from relight.tensor.layout import Dims, channels_last_strides
from relight.tensor.pointwise import Operand
from relight.tensor.primitive import read
from relight.tensor.promotion import as_tensor, cast, cast_operand, result_type
from relight.tensor.reductions import product

P = ParamSpec("P")
R = TypeVar("R")

CONTIGUOUS_FORMAT, PRESERVE_FORMAT, CHANNELS_LAST, CHANNELS_LAST_3D = range(4)


def promoted(formula: Callable[..., Tensor], *operands: Operand, floating: bool = False) -> Tensor:
    """Applies `formula` in the common dtype of `operands`; with `floating`, at least float32."""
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
        dtype = FLOAT32
    work = dtype.computed_as
    ready = [cast_operand(cast(o, dtype) if isinstance(o, Tensor) else o, work) for o in operands]
    if not any(isinstance(operand, Tensor) for operand in ready):
        ready[-1] = as_tensor(ready[-1], work)
    result = formula(*ready)
    return result if result.dtype is BOOL else cast(result, dtype)


def inexact(function: Callable[P, R]) -> Callable[P, R]:
    """Like `floating`, for an operator that takes complex tensors too."""
    return floating(function, takes_complex=True)


def floating(function: Callable[P, R], takes_complex: bool = False) -> Callable[P, R]:
    """For an operator whose first argument must be floating. Half types compute in float32."""

    @functools.wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> R:
        first = args[0]
        assert isinstance(first, Tensor)
        if first.dtype.is_complex and not takes_complex:
            raise unsupported(f"{function.__name__.strip('_')} of complex tensors")
        if not first.dtype.is_inexact:
            raise runtime_error(f"{function.__name__} needs a floating dtype, not {first.dtype}")
        if not first.dtype.is_half:
            return function(*args, **keywords)
        widened: Callable[..., R] = function
        result: R = _recast(widened(*_recast(args, first.dtype, FLOAT32)), FLOAT32, first.dtype)
        return result

    return checked


def _recast(value: Any, old: DType, new: DType) -> Any:
    if isinstance(value, (tuple, list)):
        return type(value)(_recast(item, old, new) for item in value)
    return cast(value, new) if isinstance(value, Tensor) and value.dtype is old else value


def require_same_dtype(operation: str, **tensors: Tensor | None) -> None:
    (first_name, first), *others = tensors.items()
    assert first is not None
    for name, other in others:
        if other is not None and other.dtype is not first.dtype:
            raise runtime_error(
                f"{operation}: `{first_name}` is {first.dtype} but `{name}` is {other.dtype}; "
                "they must have the same dtype"
            )


def require_real(operation: str, *tensors: Tensor) -> None:
    """For what needs an order, which NumPy would make up for complex numbers."""
    if any(tensor.dtype.is_complex for tensor in tensors):
        raise runtime_error(f"{operation} does not take complex tensors")


def require_shape(operation: str, name: str, tensor: Tensor | None, sizes: Dims) -> None:
    if tensor is not None and tensor.sizes != sizes:
        raise runtime_error(
            f"{operation}: `{name}` has shape {list(tensor.sizes)}, expected {list(sizes)}"
        )


def require_rank(operation: str, name: str, tensor: Tensor, *ranks: int) -> None:
    if tensor.ndim not in ranks:
        expected = " or ".join(map(str, ranks))
        raise runtime_error(
            f"{operation}: `{name}` has shape {list(tensor.sizes)}, expected {expected} dimensions"
        )


def holds_everywhere(holds: Tensor) -> bool:
    """Depends on values rather than shapes, so a plan checks it on each call."""
    return bool(read(product(holds, tuple(range(holds.ndim)))))


def require_all(holds: Tensor, complaint: str) -> None:
    if not holds_everywhere(holds):
        raise runtime_error(complaint)


def format_strides(sizes: Dims, memory_format: int) -> Dims | None:
    """The strides of a memory format; None for the contiguous one."""
    if memory_format == CONTIGUOUS_FORMAT:
        return None
    if memory_format not in (CHANNELS_LAST, CHANNELS_LAST_3D):
        raise unsupported(f"memory format {memory_format} here")
    if len(sizes) != memory_format + 2:
        raise runtime_error(f"this channels-last format needs {memory_format + 2} dimensions")
    return channels_last_strides(sizes)
