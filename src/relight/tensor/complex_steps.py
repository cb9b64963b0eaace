"""Restates primitives on complex tensors as work on their parts.

Plans hold only real tensors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relight.tensor import parts, views
from relight.tensor.core import Tensor, adopt
from relight.tensor.dtypes import BOOL, DType
from relight.tensor.layout import Dims, contiguous_strides
from relight.tensor.parts import as_pairs, for_both_parts, from_pairs
from relight.tensor.primitive import Form, Primitive, UntraceableError
from relight.tensor.primitives import contraction, movement, reductions
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Operand

_LARGE = 1e37
_SMALL_EXPONENTS = frozenset(range(-16, 17)) - {0}


def is_complex(arg: Any) -> bool:
    """Whether an argument is, or holds, a complex tensor or dtype."""
    if isinstance(arg, (list, tuple)):
        return any(map(is_complex, arg))
    dtype = arg.dtype if isinstance(arg, Tensor) else arg
    return isinstance(dtype, DType) and dtype.is_complex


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
    if any(isinstance(arg, list) and is_complex(arg) for arg in args):
        raise UntraceableError(f"{primitive} of complex tensors has no native kernel")
    dtypes = [arg.dtype if isinstance(arg, Tensor) and is_complex(arg) else None for arg in args]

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
    """Pairs with all the real parts first in memory, so that work on either part fills vectors."""
    sizes = p.result_layout([real, imaginary])[0]
    planes = [views.unsqueeze(views.broadcast(part, sizes), 0) for part in (real, imaginary)]
    return views.pick(movement.concatenate(planes, 0, None), [*range(1, len(sizes) + 1), 0])


def _multiply(form: Form, first: Operand, second: Operand) -> Tensor:
    (a, b), (c, d) = _split(_pairs(form, first)), _split(_pairs(form, second))
    return _joined(
        p.subtract(p.multiply(a, c), p.multiply(b, d)), p.add(p.multiply(a, d), p.multiply(b, c))
    )


def _divide(form: Form, first: Operand, second: Operand) -> Tensor:
    """Smith's method, which squares nothing and so does not overflow early."""
    (a, b), (c, d) = _split(_pairs(form, first)), _split(_pairs(form, second))
    is_flat = p.greater_equal(p.absolute(c), p.absolute(d))
    larger, smaller = p.where(is_flat, c, d), p.where(is_flat, d, c)
    ratio = p.divide(smaller, p.where(p.equal(larger, 0.0), 1.0, larger))
    divisor = p.add(larger, p.multiply(smaller, ratio))
    ar, br = p.multiply(a, ratio), p.multiply(b, ratio)
    return _joined(
        p.divide(p.where(is_flat, p.add(a, br), p.add(ar, b)), divisor),
        p.divide(p.where(is_flat, p.subtract(b, ar), p.subtract(br, a)), divisor),
    )


def _exp(form: Form, z: Tensor) -> Tensor:
    length, angle = p.exp(parts.real(z)), parts.imaginary(z)
    # The result on the real axis stays there, even if it is infinite.
    is_lost = p.bitwise_and(p.equal(angle, 0.0), p.equal(length, math.inf))
    height = p.multiply(p.where(is_lost, 1.0, length), p.sin(angle))
    return _joined(p.multiply(length, p.cos(angle)), height)


def _shrunk(z: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Where the modulus might overflow, and the parts, of which a quarter is left there."""
    a, b = _split(as_pairs(z))
    is_large = p.greater(p.add(p.absolute(a), p.absolute(b)), _LARGE)
    return is_large, [p.where(is_large, p.multiply(part, 0.25), part) for part in (a, b)]


def _log(form: Form, z: Tensor) -> Tensor:
    is_large, scaled = _shrunk(z)
    size = p.log(p.hypot(*scaled))
    angle = p.atan2(parts.imaginary(z), parts.real(z))
    return _joined(p.where(is_large, p.add(size, math.log(4)), size), angle)


def _sqrt(form: Form, z: Tensor) -> Tensor:
    """The larger part comes from a sum, which cannot cancel, and the other from a quotient."""
    (a, b), (is_large, scaled) = _split(as_pairs(z)), _shrunk(z)
    larger = p.sqrt(p.multiply(p.add(p.absolute(scaled[0]), p.hypot(*scaled)), 0.5))
    larger = p.where(is_large, p.add(larger, larger), larger)
    smaller = p.divide(p.absolute(b), p.where(p.equal(larger, 0.0), 1.0, p.add(larger, larger)))
    is_infinite, is_left = p.equal(p.absolute(b), math.inf), p.less(a, 0.0)
    real, height = (
        p.where(is_infinite, math.inf, p.where(is_left, *choices))
        for choices in ((smaller, larger), (larger, smaller))
    )
    return _joined(real, p.copysign(height, b))


def _power(form: Form, z: Operand, exponent: Operand) -> Tensor | None:
    """By squaring, as in NumPy, which has other ways for other exponents."""
    if isinstance(exponent, Tensor) or exponent not in _SMALL_EXPONENTS:
        return None
    assert isinstance(z, Tensor)
    result = z
    for digit in f"{abs(int(exponent.real)):b}"[1:]:
        result = p.multiply(result, result)
        result = p.multiply(result, z) if digit == "1" else result
    return as_pairs(p.divide(1.0, result) if exponent.real < 0 else result)


def _comparison(compare: Primitive, combine: Primitive) -> Callable[..., Tensor]:
    def formula(form: Form, *operands: Operand) -> Tensor:
        sides = (
            (parts.real(each), parts.imaginary(each))
            if isinstance(each, Tensor)
            else (each.real, each.imag)
            for each in operands
        )
        return combine(*(compare(*pair) for pair in zip(*sides)))

    return formula


def _matmul(form: Form, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    (a, b), (c, d) = _split(as_pairs(left)), _split(as_pairs(right))
    ac, bd, ad, bc = (contraction.matmul(*each, None) for each in ((a, c), (b, d), (a, d), (b, c)))
    result = _joined(p.subtract(ac, bd), p.add(ad, bc))
    return p.add(result, as_pairs(bias)) if bias else result


def _where(form: Form, condition: Tensor, *choices: Operand) -> Tensor:
    return p.where(views.unsqueeze(condition, condition.ndim), *(_pairs(form, c) for c in choices))


def _convert(form: Form, source: Tensor, dtype: DType, strides: Dims | None) -> Tensor:
    if not dtype.is_complex:
        return p.not_equal(source, 0.0) if dtype is BOOL else parts.real(source)
    if source.dtype.is_complex:
        return as_pairs(source)
    real = movement.convert(source, dtype.real, None)
    return _joined(real, movement.full(Form(dtype.real, ()), 0.0))


# Each gives a complex result as pairs. `restated` then converts its dtype.
_FORMULAS: dict[Primitive, Callable[..., Tensor | None]] = {
    **{each: _on_each_part(each) for each in (p.add, p.subtract, p.negate)},
    p.multiply: _multiply,
    p.divide: _divide,
    p.exp: _exp,
    p.log: _log,
    p.sqrt: _sqrt,
    p.power: _power,
    p.equal: _comparison(p.equal, p.bitwise_and),
    p.not_equal: _comparison(p.not_equal, p.bitwise_or),
    contraction.matmul: _matmul,
    movement.gather: lambda form, z, dim, index: movement.gather(
        as_pairs(z), dim, for_both_parts(index)
    ),
    movement.scatter: lambda form, z, dim, index, values, accumulate: movement.scatter(
        as_pairs(z), dim, for_both_parts(index), as_pairs(values), accumulate
    ),
    p.conjugate: lambda form, z: _joined(parts.real(z), p.negate(parts.imaginary(z))),
    p.where: _where,
    reductions.total: lambda form, z, dims: reductions.total(as_pairs(z), dims),
    reductions.running_total: lambda form, z, dim: reductions.running_total(as_pairs(z), dim),
    movement.convert: _convert,
    movement.full: lambda form, _, value: views.broadcast(_pairs(form, value), (*form.sizes, 2)),
    movement.concatenate: lambda form, tensors, dim, _: movement.concatenate(
        list(map(as_pairs, tensors)), dim, None
    ),
}
