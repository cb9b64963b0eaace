"""Restates primitives on complex tensors as work on their parts, which is all that a plan holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relight.tensor import movement, parts, reductions, views
from relight.tensor import pointwise as p
from relight.tensor.core import Tensor, adopt
from relight.tensor.dtypes import BOOL, DType
from relight.tensor.layout import Dims, contiguous_strides
from relight.tensor.parts import as_pairs, from_pairs
from relight.tensor.pointwise import Operand
from relight.tensor.primitive import Form, Primitive, UntraceableError


def _is_complex(arg: Any) -> bool:
    if isinstance(arg, list):
        return any(map(_is_complex, arg))
    return isinstance(arg, Tensor) and arg.dtype.is_complex


def is_needed(form: Form, args: Sequence[Any]) -> bool:
    return form.dtype.is_complex or any(map(_is_complex, args))


def restated(primitive: Primitive, form: Form, args: Sequence[Any]) -> Tensor:
    formula = _FORMULAS.get(primitive)
    result = (formula and formula(form, *args)) or _by_numpy(primitive, form, args)
    # A copy costs a plan nothing. This one gives the layout that the program expects.
    strides = form.strides or contiguous_strides(form.sizes)
    if not form.dtype.is_complex:
        return movement.convert(result, form.dtype, strides)
    doubled = (*(2 * stride for stride in strides), 1)
    return from_pairs(movement.convert(result, form.dtype.real, doubled))


def _by_numpy(primitive: Primitive, form: Form, args: Sequence[Any]) -> Tensor:
    if any(isinstance(arg, list) and _is_complex(arg) for arg in args):
        raise UntraceableError(f"{primitive} of complex tensors has no native kernel")
    dtypes = [arg.dtype if _is_complex(arg) else None for arg in args]

    def body(*given: Any) -> Any:
        joined = (
            adopt(np.array(arg.array, order="C").view(dtype.numpy)[..., 0], dtype) if dtype else arg
            for arg, dtype in zip(given, dtypes)
        )
        result = adopt(primitive.body(*joined), form.dtype).array
        return result[..., None].view(form.dtype.real.numpy) if form.dtype.is_complex else result

    paired = Form(form.dtype.real, (*form.sizes, 2) if form.dtype.is_complex else form.sizes)
    on_pairs = Primitive(primitive.name, lambda *given: paired, body)
    return on_pairs(*(as_pairs(arg) if dtype else arg for arg, dtype in zip(args, dtypes)))


def _pairs(form: Form, operand: Operand) -> Tensor:
    if isinstance(operand, Tensor):
        return as_pairs(operand)
    return movement.literal(np.array([operand.real, operand.imag]), form.dtype.real)


def _on_each_part(primitive: Primitive) -> Callable[..., Tensor]:
    return lambda form, *operands: primitive(*(_pairs(form, operand) for operand in operands))


def _split(pairs: Tensor) -> list[Tensor]:
    return [views.select(pairs, pairs.ndim - 1, part) for part in (0, 1)]


def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    return as_pairs(parts.from_parts(real, imaginary))


def _multiply(form: Form, first: Operand, second: Operand) -> Tensor:
    (a, b), (c, d) = _split(_pairs(form, first)), _split(_pairs(form, second))
    return _joined(
        p.subtract(p.multiply(a, c), p.multiply(b, d)), p.add(p.multiply(a, d), p.multiply(b, c))
    )


def _where(form: Form, condition: Tensor, *choices: Operand) -> Tensor:
    return p.where(views.unsqueeze(condition, condition.ndim), *(_pairs(form, c) for c in choices))


def _convert(form: Form, source: Tensor, dtype: DType, strides: Dims | None) -> Tensor | None:
    if not dtype.is_complex:
        return None if dtype is BOOL else parts.real(source)
    if source.dtype.is_complex:
        return as_pairs(source)
    real = movement.convert(source, dtype.real, None)
    return _joined(real, movement.full(Form(dtype.real, ()), 0.0))


# Each gives a complex result as pairs. `restated` then converts its dtype.
_FORMULAS: dict[Primitive, Callable[..., Tensor | None]] = {
    **{each: _on_each_part(each) for each in (p.add, p.subtract, p.negate)},
    p.multiply: _multiply,
    p.conjugate: lambda form, z: _joined(parts.real(z), p.negate(parts.imaginary(z))),
    p.where: _where,
    reductions.total: lambda form, z, dims: reductions.total(as_pairs(z), dims),
    movement.convert: _convert,
    movement.full: lambda form, _, value: views.broadcast(_pairs(form, value), (*form.sizes, 2)),
    movement.concatenate: lambda form, tensors, dim, _: movement.concatenate(
        list(map(as_pairs, tensors)), dim, None
    ),
}
