"""The less common pointwise functions, and the parts of a floating number."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from relight.errors import runtime_error
from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator, register, writing_to_self
from relight.ops.support import (
    floating,
    on_floats,
    promoted,
    refuse_bool,
    register_binary,
    register_of_tensors,
    register_unary,
    require_floating,
    require_real,
    require_same_dtype,
)
from relight.tensor import dtypes, parts
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT64, INT32, default_float
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Operand, Pointwise
from relight.tensor.promotion import as_tensor, cast, duplicate, result_type
from relight.tensor.views import contiguous

# Scaling by two to this power, down or up, takes any float64 to zero or to infinity.
_WIDEST_SHIFT = 2200.0

_exponent = Pointwise("exponent", lambda x: np.frexp(x)[1], INT32)


def _sinc(x: Tensor) -> Tensor:
    is_zero = p.equal(x, 0.0)
    angle = p.multiply(p.where(is_zero, 1.0, x), math.pi)
    return p.where(is_zero, 1.0, p.divide(p.sin(angle), angle))


def _real(name: str, formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def checked(*operands: Tensor) -> Tensor:
        require_real(name, operands[0])
        return formula(*operands)

    return on_floats(checked)


register_unary("exp2", on_floats(p.exp2))
register_unary("sinc", on_floats(_sinc))
register_unary("deg2rad", _real("deg2rad", lambda x: p.multiply(x, math.pi / 180)))
register_unary("rad2deg", _real("rad2deg", lambda x: p.multiply(x, 180 / math.pi)))
register_binary("copysign", functools.partial(promoted, p.copysign, floating=True))


@operator("aten::positive(Tensor(a) self) -> Tensor(a)")
def positive(self: Tensor) -> Tensor:
    refuse_bool("`+`", self.dtype)
    return self


@operator("aten::frac(Tensor self) -> Tensor", in_place=True)
@floating
def frac(self: Tensor) -> Tensor:
    return p.subtract(self, p.trunc(self))


@operator("aten::round.decimals(Tensor self, *, int decimals) -> Tensor", in_place=True)
@operator("aten::special_round(Tensor self, *, int decimals=0) -> Tensor")
def round_to(self: Tensor, decimals: int) -> Tensor:
    return _rounded(self, decimals) if decimals else arithmetic.round_(self)


@floating
def _rounded(self: Tensor, decimals: int) -> Tensor:
    there, back = (p.multiply, p.divide) if decimals > 0 else (p.divide, p.multiply)
    scale = float(np.power(10.0, abs(decimals)))
    return back(p.round_to_even(there(self, scale)), scale)


@operator("aten::logit(Tensor self, float? eps=None) -> Tensor", in_place=True)
def logit(self: Tensor, eps: float | None) -> Tensor:
    require_real("logit", self)
    x = self if self.dtype.is_floating else cast(self, default_float())
    # Step by step, since PyTorch rounds half types at each.
    if eps is not None and eps >= 0:
        low = x.dtype.checked(eps)
        high = x.dtype.wrap(float(1 - x.dtype.computed_as.numpy.type(low)))
        x = promoted(
            lambda x: p.where(p.less(x, low), low, p.where(p.greater(x, high), high, x)), x
        )
    return promoted(p.log, promoted(p.divide, x, promoted(p.subtract, 1.0, x)))


def _needing_floats(name: str, formula: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    require_floating(name, result_type(operands), takes_complex=True)
    return promoted(formula, *operands)


def _logaddexp(scale: float, a: Tensor, b: Tensor) -> Tensor:
    """`scale` is the natural logarithm of the base."""
    is_first = p.greater(parts.real(a), parts.real(b))
    larger, smaller = p.where(is_first, a, b), p.where(is_first, b, a)
    # Subtracting equal infinities would give NaN.
    is_tie = p.bitwise_and(p.equal(a, b), p.equal(parts.magnitude(a), math.inf))
    gap = p.where(is_tie, 0.0, p.subtract(smaller, larger))
    return p.add(larger, p.divide(p.log1p(p.exp(p.multiply(gap, scale))), scale))


logaddexp = functools.partial(_needing_floats, "logaddexp", functools.partial(_logaddexp, 1.0))
register_of_tensors("logaddexp", logaddexp, in_place=False)
register_of_tensors(
    "logaddexp2",
    functools.partial(_needing_floats, "logaddexp2", functools.partial(_logaddexp, math.log(2))),
    in_place=False,
)
register_of_tensors("hypot", functools.partial(_needing_floats, "hypot", p.hypot))


@operator("aten::nextafter(Tensor self, Tensor other) -> Tensor", in_place=True)
def nextafter(self: Tensor, other: Tensor) -> Tensor:
    dtype = result_type((self, other))
    require_floating("nextafter", dtype)
    # A half type steps by its own precision.
    return p.nextafter(cast(self, dtype), cast(other, dtype))


def _times_logarithm(name: str, logarithm: Pointwise, *operands: Operand) -> Tensor:
    """Zero times the logarithm of anything but NaN is zero. Elsewhere it keeps its slope."""
    dtype = result_type(operands)

    def formula(x: Tensor, y: Tensor) -> Tensor:
        is_unbounded = p.bitwise_not(p.less(p.absolute(logarithm(y)), math.inf))
        is_zero = p.bitwise_and(p.equal(x, 0.0), p.bitwise_and(is_unbounded, p.equal(y, y)))
        factor = logarithm(p.where(is_zero, 1.0, y))
        # PyTorch rounds the logarithm of a half type before it multiplies.
        factor = cast(cast(factor, dtype), x.dtype) if dtype.is_half else factor
        return p.where(is_zero, 0.0, p.multiply(x, factor))

    return _real(name, formula)(*operands)


xlogy = functools.partial(_times_logarithm, "xlogy", p.log)
xlog1py = functools.partial(_times_logarithm, "xlog1py", p.log1p)
register("aten::xlogy.Tensor(Tensor self, Tensor other) -> Tensor", xlogy, in_place=True)
register("aten::xlogy.Scalar_Other(Tensor self, Scalar other) -> Tensor", xlogy, in_place=True)
register("aten::xlogy.Scalar_Self(Scalar self, Tensor other) -> Tensor", xlogy)


@operator(
    "aten::addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
    in_place=True,
)
def addcdiv(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Operand) -> Tensor:
    def formula(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return p.add(x, p.divide(_times(a, value), b))

    if not (tensor1.dtype.is_inexact or tensor2.dtype.is_inexact):
        raise runtime_error("addcdiv does not divide integer tensors")
    return promoted(formula, self, tensor1, tensor2)


@operator(
    "aten::float_power.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor",
    "aten::float_power.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
    "aten::float_power.Scalar(Scalar self, Tensor exponent) -> Tensor",
)
def float_power(*operands: Operand) -> Tensor:
    dtype = dtypes.promote(result_type(operands), FLOAT64)
    return arithmetic.power(*(cast(o, dtype) if isinstance(o, Tensor) else o for o in operands))


def _float_power_in_place(self: Tensor, exponent: Operand) -> Tensor:
    if self.dtype.real is not FLOAT64:
        raise runtime_error(f"float_power_ needs a tensor of double precision, not {self.dtype}")
    return writing_to_self(float_power)(self, exponent)


for _kind in ("Tensor", "Scalar"):
    register(
        f"aten::float_power_.{_kind}(Tensor(a!) self, {_kind} exponent) -> Tensor(a!)",
        _float_power_in_place,
    )


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, since the power alone may overflow where the result does not."""
    exponent = arithmetic.between(exponent, -_WIDEST_SHIFT, _WIDEST_SHIFT)
    third = p.trunc(p.divide(exponent, 3.0))
    rest = p.subtract(exponent, p.multiply(third, 2.0))
    return functools.reduce(p.multiply, map(p.exp2, (third, third, rest)), x)


@operator("aten::ldexp.Tensor(Tensor self, Tensor other) -> Tensor")
def ldexp(self: Tensor, other: Tensor) -> Tensor:
    if self.dtype.is_floating and not other.dtype.is_inexact:
        return cast(_times_power_of_two(cast(self, FLOAT64), cast(other, FLOAT64)), self.dtype)
    return arithmetic.mul(self, arithmetic.power(2.0, other))


register("aten::ldexp_(Tensor(a!) self, Tensor other) -> Tensor(a!)", writing_to_self(ldexp))


@operator("aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)")
@floating
def frexp(self: Tensor) -> tuple[Tensor, Tensor]:
    exponent = _exponent(self)
    return ldexp(self, p.negate(exponent)), exponent


@operator(
    "aten::lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor",
    "aten::lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor",
    in_place=True,
)
def lerp(self: Tensor, end: Tensor, weight: Operand) -> Tensor:
    require_same_dtype("lerp", self=self, end=end)
    if not isinstance(weight, Tensor):
        require_floating("lerp", self.dtype, takes_complex=True)
        work = self.dtype.computed_as
        weight = as_tensor(work.checked(weight), work)
        return promoted(lambda a, b: _interpolated(a, b, weight), self, end)
    return _needing_floats("lerp", _interpolated, self, end, weight)


def _interpolated(self: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    gap = p.subtract(end, self)
    # Measured from the nearer end, so that a weight of 1 gives `end` exactly.
    is_small = p.less(parts.magnitude(weight), 0.5)
    step = p.multiply(gap, p.where(is_small, weight, p.subtract(weight, 1.0)))
    return p.add(step, p.where(is_small, self, end))


def _times(x: Tensor, value: Operand) -> Tensor:
    """A plan gives a value that changes as a tensor, which it has checked."""
    return p.multiply(x, value if isinstance(value, Tensor) else x.dtype.checked(value))


@operator(
    "aten::addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
    in_place=True,
)
def addcmul(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Operand) -> Tensor:
    def formula(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return p.add(x, p.multiply(_times(a, value), b))

    return promoted(formula, self, tensor1, tensor2)


@operator(
    "aten::nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) -> Tensor",
    in_place=True,
)
def nan_to_num(
    self: Tensor, nan: float | None, posinf: float | None, neginf: float | None
) -> Tensor:
    if self.dtype.is_complex:
        pairs = nan_to_num(parts.as_pairs(self), nan, posinf, neginf)
        return parts.from_pairs(contiguous(pairs))
    if not self.dtype.is_floating:
        return duplicate(self, self.dtype)
    largest = self.dtype.largest

    def formula(x: Tensor) -> Tensor:
        result = p.where(p.not_equal(x, x), nan or 0.0, x)
        result = p.where(p.equal(x, math.inf), largest if posinf is None else posinf, result)
        return p.where(p.equal(x, -math.inf), -largest if neginf is None else neginf, result)

    return promoted(formula, self)
