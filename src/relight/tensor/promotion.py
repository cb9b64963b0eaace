"""Brings operands to the dtype that PyTorch would compute in."""

from __future__ import annotations

from collections.abc import Sequence

from relight.tensor import dtypes
from relight.tensor.core import Number, Tensor
from relight.tensor.dtypes import DType, promote
from relight.tensor.primitive import Form
from relight.tensor.primitives.movement import convert, full
from relight.tensor.primitives.pointwise import Operand, result_layout


def result_type(operands: Sequence[Operand]) -> DType:
    """Tensors with dimensions outrank 0-d ones, which outrank numbers.

    A lower rank counts only where it is of a higher category: bool, integer, floating, complex.
    """
    ranks: list[DType | None] = [None, None, None]
    for operand in operands:
        if not isinstance(operand, Tensor):
            rank, dtype = 2, dtypes.of_scalar(operand)
        elif type(operand) is Number:
            rank, dtype = 2, dtypes.FLOAT32 if operand.dtype.is_floating else operand.dtype
        else:
            rank, dtype = (0 if operand.sizes else 1), operand.dtype
        known = ranks[rank]
        ranks[rank] = promote(known, dtype) if known else dtype
    result: DType | None = None
    for candidate in ranks:
        if candidate and (result is None or candidate.category > result.category):
            if result and result.is_floating:
                # A complex operand of lower rank leaves the precision as it is.
                result = result.complex
            elif candidate.is_inexact and candidate not in ranks[:2]:
                result = dtypes.default_of(candidate.category)
            else:
                result = candidate
    assert result is not None
    return result


def cast(tensor: Tensor, dtype: DType) -> Tensor:
    """`tensor` itself if it has this dtype, and otherwise a copy in the same memory order."""
    return tensor if tensor.dtype is dtype else duplicate(tensor, dtype)


def duplicate(tensor: Tensor, dtype: DType) -> Tensor:
    if dtype is dtypes.FLOAT16 and tensor.dtype is dtypes.FLOAT64:
        tensor = duplicate(tensor, dtypes.FLOAT32)  # PyTorch rounds twice, and NumPy once.
    return convert(tensor, dtype, None if tensor.is_contiguous else result_layout([tensor])[1])


def cast_operand(operand: Operand, dtype: DType) -> Operand:
    return cast(operand, dtype) if isinstance(operand, Tensor) else dtype.wrap(operand)


def size_as(size: int, dtype: DType) -> Tensor:
    """A 0-d tensor of a size. Unlike `float(size)`, it leaves a free size free."""
    return full(Form(dtype, ()), size)


def as_tensor(operand: Operand, dtype: DType) -> Tensor:
    if isinstance(operand, Tensor):
        return cast(operand, dtype)
    return full(Form(dtype, ()), dtype.wrap(operand))
