"""The derivative of each primitive, written in primitives so that it has derivatives too.

A formula takes the result's gradient `g`, the result `y`, and the primitive's arguments.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.gradient_overrides import Rule, reading, reads
from relight.tensor.gradients import accumulations, convolution, linalg, special
from relight.tensor.gradients.formulas import is_nan, sign, square, times
from relight.tensor.layout import Dims
from relight.tensor.matrices.linalg import transposed
from relight.tensor.padding import extended
from relight.tensor.primitive import Form, Primitive
from relight.tensor.primitives import contraction, movement, reductions
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Operand, add, divide, multiply, negate, subtract
from relight.tensor.promotion import as_tensor, cast

# The formulas of these get a `Form` in place of each tensor.
_LINEAR = frozenset(
    (
        *(add, subtract, negate, p.floor, p.ceil, p.trunc, p.round_to_even),
        *(movement.convert, movement.concatenate, reductions.total, reductions.running_total),
    )
)


# The formulas of these hold for complex tensors too, given the conjugate of the gradient.
ANALYTIC = _LINEAR | {
    *(multiply, divide, p.power, p.where, p.conjugate, p.sqrt, p.exp, p.exp2, p.expm1, p.sigmoid),
    *(p.log, p.log1p, p.log2, p.log10, p.sin, p.cos, p.tan, p.sinh, p.cosh, p.tanh),
    *(p.asin, p.acos, p.atan, p.asinh, p.atanh, reductions.product, reductions.running_product),
    *(movement.gather, movement.scatter, contraction.matmul, contraction.convolution),
}


def gains_by_blocks(primitive: Primitive) -> bool:
    """Whether it is pointwise, with formulas that may take several steps."""
    is_one_step = primitive in _LINEAR or primitive in (multiply, p.where)
    return isinstance(primitive, p.Pointwise) and not is_one_step


def needs_values(primitive: Primitive, args: Sequence[Any]) -> bool:
    is_scaling = primitive in (multiply, divide) and not isinstance(args[1], Tensor)
    return not (is_scaling or primitive in _LINEAR)


@reads("")
def _same(g: Tensor, *unused: Any) -> Tensor:
    return g


@reads("")
def _negated(g: Tensor, *unused: Any) -> Tensor:
    return negate(g)


@reads("")
def _flat(*unused: Any) -> None:
    return None


def _over(inverse_slope: Callable[[Tensor], Tensor]) -> Rule:
    return [reading("x", lambda g, y, x: divide(g, inverse_slope(x)))]


@reads("base exponent")
def _power_by_base(g: Tensor, y: Tensor, base: Tensor, exponent: Operand) -> Tensor | None:
    if not isinstance(exponent, Tensor):
        lower = p.power(base, exponent - 1.0)
        return multiply(g, multiply(lower, exponent)) if exponent else None
    slope = multiply(exponent, p.power(base, subtract(exponent, 1.0)))
    return p.where(p.equal(exponent, 0.0), 0.0, multiply(g, slope))


def _power_by_exponent(g: Tensor, y: Tensor, base: Operand, exponent: Tensor) -> Tensor:
    base = as_tensor(base, y.dtype)
    is_flat = p.bitwise_and(p.equal(base, 0.0), p.greater_equal(exponent, 0.0))
    return multiply(g, p.where(is_flat, 0.0, multiply(y, p.log(base))))


def _extreme(loses: p.Pointwise) -> Rule:
    """Tied tensors share the gradient. A number wins a tie, as the 0 of `relu` does."""

    def share(g: Tensor, mine: Tensor, other: Operand) -> Tensor:
        tied = multiply(g, 0.5) if isinstance(other, Tensor) else 0.0
        return p.where(loses(mine, other), 0.0, p.where(p.equal(mine, other), tied, g))

    return [
        reading("a b", lambda g, y, a, b: share(g, a, b)),
        reading("a b", lambda g, y, a, b: share(g, b, a)),
    ]


def _squared_distance(a: Operand, b: Operand, like: Tensor) -> Tensor:
    """Infinite at the origin, where PyTorch gives `atan2` no gradient."""
    distance = add(square(as_tensor(a, like.dtype)), square(as_tensor(b, like.dtype)))
    return p.where(p.equal(distance, 0.0), math.inf, distance)


def _among_ties(g: Tensor, y: Tensor, x: Tensor, dims: Dims) -> Tensor:
    holds_it = cast(p.bitwise_or(p.equal(x, y), is_nan(x)), g.dtype)
    return multiply(divide(g, reductions.total(holds_it, dims)), holds_it)


@reads("x")
def _product(g: Tensor, y: Tensor, x: Tensor, dims: Dims) -> Tensor:
    """With no division, since an element may be zero."""
    for dim in dims:
        g, x = multiply(g, _product_of_others(x, dim)), reductions.product(x, (dim,))
    return g


def _product_of_others(x: Tensor, dim: int) -> Tensor:
    size = x.sizes[dim]
    if size <= 1:
        return movement.full(Form(x.dtype, x.sizes), 1.0)
    half = (size + 1) // 2
    first, second = views.narrow(x, dim, 0, half), extended(x, dim, -half, size % 2, 1.0)
    others = _product_of_others(multiply(first, second), dim)
    both = movement.concatenate([multiply(others, second), multiply(others, first)], dim, None)
    return views.narrow(both, dim, 0, size)


def _split(g: Tensor, y: Form, parts: Sequence[Form], dim: int, strides: Any) -> list[Tensor]:
    lengths = [part.sizes[dim] for part in parts]
    starts = itertools.accumulate(lengths, initial=0)
    return [views.narrow(g, dim, start, length) for start, length in zip(starts, lengths)]


def _zeros(like: Tensor, sizes: Dims) -> Tensor:
    return movement.full(Form(like.dtype, sizes), 0.0)


@reads("index")
def _gather_by_source(g: Tensor, y: Form, source: Form, dim: int, index: Tensor) -> Tensor:
    return movement.scatter(_zeros(g, source.sizes), dim, index, g, True)


@reads("index")
def _scatter_by_base(
    g: Tensor, y: Tensor, base: Tensor, dim: int, index: Tensor, values: Tensor, accumulate: bool
) -> Tensor:
    return g if accumulate else movement.scatter(g, dim, index, _zeros(g, index.sizes), False)


@reads("right")
def _matmul_by_left(g: Tensor, y: Tensor, left: Tensor, right: Tensor, bias: Any) -> Tensor:
    return contraction.matmul(g, transposed(right), None)


@reads("left")
def _matmul_by_right(g: Tensor, y: Tensor, left: Tensor, right: Tensor, bias: Any) -> Tensor:
    if right.ndim == 2:
        # One product over the whole batch, and not one for each item and then their sum.
        rows = math.prod(left.sizes[:-1])
        left, g = (views.reshape(each, (rows, each.sizes[-1])) for each in (left, g))
    return contraction.matmul(transposed(left), g, None)


RULES: dict[Primitive, Rule] = {
    **linalg.RULES,
    **special.RULES,
    add: [_same, _same],
    subtract: [_same, _negated],
    multiply: [
        reading("b", lambda g, y, a, b: multiply(g, b)),
        reading("a", lambda g, y, a, b: multiply(g, a)),
    ],
    divide: [
        reading("b", lambda g, y, a, b: divide(g, b)),
        reading("y b", lambda g, y, a, b: multiply(negate(g), divide(y, b))),
    ],
    p.floor_divide: [_flat, _flat],
    p.remainder: [_same, lambda g, y, a, b: multiply(negate(g), p.floor_divide(a, b))],
    p.fmod: [_same, lambda g, y, a, b: multiply(negate(g), p.trunc(divide(a, b)))],
    p.power: [_power_by_base, _power_by_exponent],
    p.maximum: _extreme(p.less),
    p.minimum: _extreme(p.greater),
    p.atan2: [
        lambda g, y, a, b: divide(multiply(g, b), _squared_distance(a, b, g)),
        lambda g, y, a, b: divide(multiply(negate(g), a), _squared_distance(a, b, g)),
    ],
    p.hypot: [
        reading("y a", lambda g, y, a, b: multiply(g, divide(a, y))),
        reading("y b", lambda g, y, a, b: multiply(g, divide(b, y))),
    ],
    p.nextafter: [lambda g, y, a, b: p.where(p.equal(a, b), 0.0, g), _flat],
    p.conjugate: [reading("", lambda g, y, x: p.conjugate(g))],
    p.where: [
        None,
        reading("condition", lambda g, y, condition, a, b: p.where(condition, g, 0.0)),
        reading("condition", lambda g, y, condition, a, b: p.where(condition, 0.0, g)),
    ],
    negate: [_negated],
    p.absolute: times(lambda x, y: sign(x), "x"),
    **{rounding: [_flat] for rounding in (p.floor, p.ceil, p.trunc, p.round_to_even)},
    p.sqrt: [reading("y", lambda g, y, x: divide(g, multiply(y, 2.0)))],
    p.exp: times(lambda x, y: y, "y"),
    p.expm1: times(lambda x, y: add(y, 1.0), "y"),
    p.log: _over(lambda x: x),
    p.log1p: _over(lambda x: add(x, 1.0)),
    p.log2: _over(lambda x: multiply(x, math.log(2))),
    p.log10: _over(lambda x: multiply(x, math.log(10))),
    p.sigmoid: times(lambda x, y: multiply(y, subtract(1.0, y)), "y"),
    p.sin: times(lambda x, y: p.cos(x), "x"),
    p.cos: times(lambda x, y: negate(p.sin(x)), "x"),
    p.tan: times(lambda x, y: add(square(y), 1.0), "y"),
    p.asin: _over(lambda x: p.sqrt(subtract(1.0, square(x)))),
    p.acos: _over(lambda x: negate(p.sqrt(subtract(1.0, square(x))))),
    p.atan: _over(lambda x: add(square(x), 1.0)),
    p.sinh: times(lambda x, y: p.cosh(x), "x"),
    p.cosh: times(lambda x, y: p.sinh(x), "x"),
    p.tanh: times(lambda x, y: subtract(1.0, square(y)), "y"),
    p.asinh: _over(lambda x: p.sqrt(add(square(x), 1.0))),
    p.acosh: _over(lambda x: p.sqrt(subtract(square(x), 1.0))),
    p.atanh: _over(lambda x: subtract(1.0, square(x))),
    reductions.total: [lambda g, y, x, dims: views.broadcast(g, x.sizes)],
    reductions.product: [_product],
    reductions.largest: [_among_ties],
    reductions.peak: [_among_ties],
    reductions.smallest: [_among_ties],
    reductions.running_total: [
        lambda g, y, x, dim: views.reverse(
            reductions.running_total(views.reverse(g, dim), dim), dim
        )
    ],
    reductions.running_product: [accumulations.running_product],
    reductions.running_log_total: [accumulations.running_log_total],
    movement.scatter_product: [
        accumulations.product_by_base,
        None,
        None,
        accumulations.product_by_values,
    ],
    movement.scatter_extreme: accumulations.EXTREME,
    movement.convert: [_same],
    movement.concatenate: [_split],
    movement.gather: [_gather_by_source],
    movement.scatter: [
        _scatter_by_base,
        None,
        None,
        reading("index", lambda g, y, base, dim, index, *rest: movement.gather(g, dim, index)),
    ],
    contraction.matmul: [
        _matmul_by_left,
        _matmul_by_right,
        _same,
    ],
    contraction.convolution: [convolution.by_input, convolution.by_weight, convolution.by_bias],
}
