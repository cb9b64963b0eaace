"""The derivatives of special functions and of Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable

from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.gradient_overrides import Rule, reading, reads
from relight.tensor.gradients.formulas import sign, square, times
from relight.tensor.padding import extended
from relight.tensor.primitive import Primitive
from relight.tensor.primitives import movement
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives import scipy_functions as scipy
from relight.tensor.primitives.fourier import fourier, inverse_real_fourier, real_fourier
from relight.tensor.primitives.pointwise import Operand, add, multiply, subtract

_ROOT_PI = math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _scaled_exp(x: Tensor, factor: float) -> Tensor:
    return multiply(p.exp(x), factor)


def _over_x(y: Tensor, x: Tensor) -> Tensor:
    """`i1(x) / x`, which is a half at 0."""
    is_zero = p.equal(x, 0.0)
    return p.where(is_zero, 0.5, p.divide(y, p.where(is_zero, 1.0, x)))


_SLOPES: dict[Primitive, Callable[[Tensor, Tensor], Tensor]] = {
    p.exp2: lambda x, y: multiply(y, math.log(2)),
    p.lgamma: lambda x, y: scipy.digamma(x),
    scipy.digamma: lambda x, y: scipy.zeta(2.0, x),
    scipy.erfinv: lambda x, y: _scaled_exp(square(y), _ROOT_PI / 2),
    scipy.erfcx: lambda x, y: subtract(multiply(multiply(x, y), 2.0), 2 / _ROOT_PI),
    scipy.ndtri: lambda x, y: _scaled_exp(multiply(square(y), 0.5), _ROOT_TWO_PI),
    scipy.log_ndtr: lambda x, y: _scaled_exp(
        subtract(multiply(square(x), -0.5), y), 1 / _ROOT_TWO_PI
    ),
    scipy.i0: lambda x, y: scipy.i1(x),
    scipy.i1: lambda x, y: subtract(scipy.i0(x), _over_x(y, x)),
    scipy.i0e: lambda x, y: subtract(scipy.i1e(x), multiply(sign(x), y)),
    scipy.i1e: lambda x, y: subtract(scipy.i0e(x), add(multiply(sign(x), y), _over_x(y, x))),
}


def _gamma_density(g: Tensor, y: Tensor, shape: Tensor, x: Tensor) -> Tensor:
    logarithm = subtract(multiply(subtract(shape, 1.0), p.log(x)), add(x, p.lgamma(shape)))
    return multiply(g, p.exp(logarithm))


def _zeta_by_offset(g: Tensor, y: Tensor, order: Operand, offset: Tensor) -> Tensor:
    higher = add(order, 1.0) if isinstance(order, Tensor) else order + 1.0
    return p.negate(multiply(multiply(g, order), scipy.zeta(higher, offset)))


@reads("")
def _of_real_fourier(g: Tensor, y: Tensor, signal: Tensor) -> Tensor:
    dim = signal.ndim - 1
    whole = extended(g, dim, 0, signal.sizes[dim] - g.sizes[dim], 0.0)
    return views.select(fourier(whole, dim, True), dim + 1, 0)


@reads("")
def _of_inverse_real_fourier(g: Tensor, y: Tensor, pairs: Tensor, length: int) -> Tensor:
    """A frequency counts twice where it also stands for its mirror image."""
    bins, spectrum = views.unsqueeze(movement.positions(pairs.sizes[-2]), 1), real_fourier(g)
    is_mirrored = p.bitwise_and(p.greater(bins, 0), p.less(bins, (length + 1) // 2))
    return p.where(is_mirrored, multiply(spectrum, 2.0), spectrum)


RULES: dict[Primitive, Rule] = {
    **{primitive: times(slope) for primitive, slope in _SLOPES.items()},
    p.erf: times(lambda x, y: _scaled_exp(p.negate(square(x)), 2 / _ROOT_PI), "x"),
    p.erfc: times(lambda x, y: _scaled_exp(p.negate(square(x)), -2 / _ROOT_PI), "x"),
    p.copysign: [lambda g, y, x, _: multiply(g, multiply(sign(x), sign(y))), lambda *unused: None],
    scipy.gammainc: [None, _gamma_density],
    scipy.gammaincc: [None, lambda *args: p.negate(_gamma_density(*args))],
    scipy.zeta: [None, _zeta_by_offset],
    fourier: [reading("", lambda g, y, pairs, dim, is_inverse: fourier(g, dim, not is_inverse))],
    real_fourier: [_of_real_fourier],
    inverse_real_fourier: [_of_inverse_real_fourier],
}
