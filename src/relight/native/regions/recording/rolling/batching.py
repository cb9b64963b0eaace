"""Restates a primitive so that it is applied to all the trips of a loop at once.

Operands come with a leading dimension for the trips, whose stride is 0 if they do not change.
A primitive with no rule here stays in the loop.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relight.native.regions.recording.tracer import Tracer
from relight.native.regions.trace import Operand
from relight.tensor.layout import Dims
from relight.tensor.primitive import Form, Primitive
from relight.tensor.primitives import contraction, movement, reductions
from relight.tensor.primitives.pointwise import Pointwise

# Where the dimension that a primitive works along is among its arguments.
_DIM_POSITIONS = {movement.concatenate: 1, movement.gather: 1, reductions.extreme_index: 1}


def batched(tracer: Tracer, primitive: Primitive, form: Form, args: list[Any]) -> Operand | None:
    """`form` is that of the result for all trips."""
    if isinstance(primitive, Pointwise):
        args = [_aligned(arg, len(form.sizes)) for arg in args]
    elif isinstance(primitive, reductions.Reduction):
        args = [args[0], tuple(dim + 1 for dim in args[1])]
    elif primitive in _DIM_POSITIONS:
        args = [a + 1 if i == _DIM_POSITIONS[primitive] else a for i, a in enumerate(args)]
    elif primitive in _RULES:
        return _RULES[primitive](tracer, form, *args)
    elif primitive is not movement.convert:
        return None
    return tracer.lower(primitive, form, args)


def _aligned(arg: Any, rank: int) -> Any:
    """Broadcasting adds its dimensions after that of the trips."""
    if not isinstance(arg, Operand):
        return arg
    (count, *sizes), (step, *strides) = arg.sizes, arg.strides
    added = rank - len(arg.sizes)
    return arg.viewed((count, *[1] * added, *sizes), (step, *[0] * added, *strides))


def _unchanging(operand: Operand) -> Operand:
    return operand.viewed(operand.sizes[1:], operand.strides[1:])


def _matmul(
    tracer: Tracer, form: Form, left: Operand, right: Operand, bias: Operand | None
) -> Operand | None:
    if bias and bias.strides[0]:
        return None
    right = _aligned(right, len(form.sizes)) if right.strides[0] else _unchanging(right)
    args = [_aligned(left, len(form.sizes)), right, bias and _unchanging(bias)]
    return tracer.lower(contraction.matmul, form, args)


def _convolution(
    tracer: Tracer, form: Form, input: Operand, weight: Operand, bias: Operand | None, *rest: Dims
) -> Operand | None:
    """The trips join the batch."""
    if weight.strides[0] or (bias and bias.strides[0]):
        return None
    count, batch, *sizes = form.sizes
    if batch != 1 and input.strides[0] != batch * input.strides[1]:
        input = tracer.copy(input, None)
    stride = input.strides[0 if batch == 1 else 1]
    images = input.viewed((count * batch, *input.sizes[2:]), (stride, *input.strides[2:]))
    result = tracer.lower(
        contraction.convolution,
        Form(form.dtype, (count * batch, *sizes)),
        [images, _unchanging(weight), bias and _unchanging(bias), *rest],
    )
    return result.viewed(form.sizes, (batch * result.strides[0], *result.strides))


_RULES: dict[Primitive, Callable[..., Operand | None]] = {
    contraction.matmul: _matmul,
    contraction.convolution: _convolution,
}
