"""Pointwise arithmetic on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register, writing_to_self
from relight.ops.support import (
    WITH_OTHER,
    checked_filler,
    is_bool,
    is_one_value,
    numeric,
    promoted,
    register_binary,
    register_of_tensors,
    register_unary,
    require_fit,
)
from relight.tensor import dtypes, parts
from relight.tensor.core import Number, Tensor
from relight.tensor.dtypes import BOOL, Scalar
from relight.tensor.gradient_overrides import derivative, reading
from relight.tensor.gradients import formulas
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import as_tensor, cast, duplicate, result_type


def _with_alpha(combine: p.Pointwise, first: Operand, second: Operand, alpha: Scalar) -> Tensor:
    if alpha == 1 and isinstance(alpha, int):
        return promoted(combine, first, second)
    dtype = result_type((first, second))
    if dtypes.of_scalar(alpha).category > max(dtype.category, dtypes.Category.INTEGER):
        raise runtime_error(
            f"`alpha` cannot be a {type(alpha).__name__} when the tensors are {dtype}"
        )
    # PyTorch subtracts by adding with `-alpha`, which is then what has to fit the dtype.
    dtype.checked(-alpha if combine is p.subtract else alpha)

    def formula(a: Operand, b: Operand) -> Tensor:
        return combine(a, p.multiply(as_tensor(b, dtype.computed_as), dtype.wrap(alpha)))

    return promoted(formula, first, second)


@operator(
    "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
    "aten::add.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
    **WITH_OTHER,
)
def add(self: Tensor, other: Operand, alpha: Scalar = 1) -> Tensor:
    return _with_alpha(p.add, self, other, alpha)


@operator(
    "aten::sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
    "aten::sub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
    **WITH_OTHER,
)
def sub(self: Operand, other: Operand, alpha: Scalar = 1) -> Tensor:
    if is_bool(self) or is_bool(other):
        raise runtime_error("bool tensors cannot be subtracted; use `^` or `logical_not`")
    return _with_alpha(p.subtract, self, other, alpha)


@operator(
    "aten::rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
    "aten::rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
    operands=("other",),
)
def rsub(self: Tensor, other: Operand, alpha: Scalar) -> Tensor:
    return sub(other, self, alpha)


def mul(self: Tensor, other: Operand) -> Tensor:
    return promoted(p.multiply, self, other, scales=True)


def true_divide(self: Tensor, other: Operand) -> Tensor:
    return promoted(p.divide, self, other, floating=True, scales=True)


def floor_divide(self: Tensor, other: Operand) -> Tensor:
    dtype = result_type((self, other))
    if not dtype.is_half:
        return numeric(p.floor_divide, "floor_divide")(self, other)
    if is_one_value(other):
        return promoted(p.floor_divide, self, other, scales=True)

    def rounded(x: Tensor) -> Tensor:
        return cast(cast(x, dtype), x.dtype)

    def formula(a: Tensor, b: Tensor) -> Tensor:
        """PyTorch rounds each of these steps, which shows in a quotient of many digits."""
        rest = p.fmod(a, b)
        is_below = p.not_equal(p.less(b, 0.0), p.less(rest, 0.0))
        quotient = rounded(p.divide(rounded(p.subtract(a, rest)), b))
        borrows = p.bitwise_and(p.not_equal(rest, 0.0), is_below)
        quotient = p.where(borrows, rounded(p.subtract(quotient, 1.0)), quotient)
        whole = p.floor(quotient)
        whole = p.where(p.greater(p.subtract(quotient, whole), 0.5), p.add(whole, 1.0), whole)
        is_plain = p.bitwise_or(p.equal(b, 0.0), p.equal(quotient, 0.0))
        return p.where(is_plain, p.floor_divide(a, b), whole)

    return promoted(formula, self, other)


remainder = numeric(p.remainder, "remainder")


@operator(
    "aten::div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor",
    "aten::div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode) -> Tensor",
    **WITH_OTHER,
)
def div(self: Tensor, other: Operand, rounding_mode: str | None) -> Tensor:
    if rounding_mode is None:
        return true_divide(self, other)
    if rounding_mode == "floor":
        return floor_divide(self, other)
    if rounding_mode != "trunc":
        raise runtime_error(f"rounding_mode is None, 'trunc' or 'floor', not {rounding_mode!r}")
    dtype = result_type((self, other))
    if dtype.is_half and is_one_value(other):
        return promoted(lambda a, b: p.trunc(p.divide(a, b)), self, other, scales=True)
    if dtype.is_floating:
        return promoted(p.trunc, true_divide(self, other))
    return numeric(p.truncating_divide, "div")(self, other)


def _times_rounded(self: Tensor, other: Operand) -> Tensor:
    return promoted(p.multiply, self, other)


register("aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", mul, **WITH_OTHER)
register("aten::mul.Scalar(Tensor self, Scalar other) -> Tensor", mul, operands=("other",))
# TorchScript's `x *= 0.1` rounds the number to a half type first. Eager PyTorch's does not, and
# source calls the second overload, which saved code never reaches.
for _overload, _function in {"Scalar": _times_rounded, "eager": mul}.items():
    register(
        f"aten::mul_.{_overload}(Tensor(a!) self, Scalar other) -> Tensor(a!)",
        writing_to_self(_function),
        operands=("other",),
    )
register_binary("div", true_divide)
register_binary("true_divide", true_divide)
register_binary("remainder", remainder)
register_binary("fmod", numeric(p.fmod, "fmod"))
register("aten::floor_divide(Tensor self, Tensor other) -> Tensor", floor_divide)
register(
    "aten::floor_divide.Scalar(Tensor self, Scalar other) -> Tensor", floor_divide, **WITH_OTHER
)
register(
    "aten::floor_divide_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)",
    writing_to_self(floor_divide),
)
register("aten::remainder.Scalar_Tensor(Scalar self, Tensor other) -> Tensor", remainder)


def reciprocal(x: Tensor) -> Tensor:
    return p.divide(1.0, x)


def rsqrt(x: Tensor) -> Tensor:
    return reciprocal(p.sqrt(x))


# PyTorch computes these powers by the same shortcuts, which differ from `pow` at -0 and -inf.
_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: lambda x: duplicate(x, x.dtype),
    2: lambda x: p.multiply(x, x),
    3: lambda x: p.multiply(p.multiply(x, x), x),
    0.5: p.sqrt,
    -0.5: rsqrt,
    -1: reciprocal,
    -2: lambda x: reciprocal(p.multiply(x, x)),
}


@operator(
    "aten::pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor",
    "aten::pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
    "aten::pow.Scalar(Scalar self, Tensor exponent) -> Tensor",
)
def power(self: Operand, exponent: Operand) -> Tensor:
    dtype = result_type((self, exponent))
    if not isinstance(exponent, Tensor):
        if not dtype.is_inexact and exponent < 0:
            raise runtime_error("integers cannot be raised to a negative integer power")
        if dtype is dtypes.BFLOAT16 and exponent in (3, -2):
            # PyTorch rounds the square on the way.
            square = power(self, 2)
            return mul(square, self) if exponent == 3 else power(square, -1)
        if shortcut := _POWERS.get(exponent):
            return promoted(lambda base, _: shortcut(base), self, exponent)
        if dtype.real is not dtypes.FLOAT32:
            dtype.checked(exponent)
    return numeric(p.power if dtype.is_inexact else p.integer_power, "pow")(self, exponent)


register(
    "aten::pow_.Tensor(Tensor(a!) self, Tensor exponent) -> Tensor(a!)", writing_to_self(power)
)
register(
    "aten::pow_.Scalar(Tensor(a!) self, Scalar exponent) -> Tensor(a!)", writing_to_self(power)
)
register_unary("square", lambda self: power(self, 2))

for _primitive in (
    *(p.sqrt, p.exp, p.expm1, p.log, p.log1p, p.log2, p.log10, p.erf, p.sigmoid),
    *(p.sin, p.cos, p.tan, p.asin, p.acos, p.atan),
    *(p.sinh, p.cosh, p.tanh, p.asinh, p.acosh, p.atanh),
):
    register_unary(_primitive.name, functools.partial(promoted, _primitive, floating=True))
register_unary("reciprocal", functools.partial(promoted, reciprocal, floating=True))
register_unary("rsqrt", functools.partial(promoted, rsqrt, floating=True))


def _rounding(primitive: p.Pointwise, x: Tensor) -> Tensor:
    return primitive(x) if x.dtype.is_inexact else duplicate(x, x.dtype)


for _primitive in (p.floor, p.ceil, p.trunc):
    _name = _primitive.name
    register_unary(_name, numeric(functools.partial(_rounding, _primitive), _name))

round_ = numeric(functools.partial(_rounding, p.round_to_even), "round")
register_unary("round", round_)

_real_absolute = numeric(p.absolute, "abs")


def absolute(self: Tensor) -> Tensor:
    return parts.magnitude(self) if self.dtype.is_complex else _real_absolute(self)


register_unary("neg", numeric(p.negate, "neg"))
register_unary("abs", absolute, in_place=False)
register("prim::abs(Tensor x) -> Tensor", absolute)


@operator("aten::abs_(Tensor(a!) self) -> Tensor(a!)")
def absolute_(self: Tensor) -> Tensor:
    if self.dtype.is_complex:
        raise runtime_error("the absolute value of a complex tensor cannot be taken in place")
    return writing_to_self(absolute)(self)


# `sign` is made of comparisons, so without this rule its result would not require grad.
@derivative(reading("", lambda g, y, x: None))
def _sign(x: Tensor) -> Tensor:
    return duplicate(x, BOOL) if x.dtype is BOOL else formulas.sign(x)


sign = functools.partial(promoted, _sign)
register_unary("sign", sign)
register_of_tensors("atan2", functools.partial(promoted, p.atan2, floating=True))

for _name, _primitive in {"max": p.maximum, "min": p.minimum}.items():
    for _each in (_primitive.name, f"{_name}.other"):
        register_of_tensors(_each, functools.partial(promoted, _primitive), in_place=False)


def polynomial(x: Tensor, first: float, *others: float) -> Tensor:
    result = p.add(p.multiply(x, first), others[0])
    for coefficient in others[1:]:
        result = p.add(p.multiply(result, x), coefficient)
    return result


def between(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = x if low is None else p.maximum(x, low)
    return x if high is None else p.minimum(x, high)


_clamped = derivative(formulas.clamp_by_input, formulas.clamp_by_low, formulas.clamp_by_high)(
    between
)


@operator(
    "aten::clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor",
    "aten::clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
    "aten::clip(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor",
    "aten::clip.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
    in_place=True,
    operands=("min", "max"),
)
def clamp(self: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    bounds = [bound for bound in (low, high) if bound is not None]
    if not bounds:
        raise runtime_error("clamp needs at least one of `min` and `max`")
    dtype = result_type((self, *bounds))
    for bound in bounds:
        # A plan does not check float32 bounds, so here too one out of range becomes infinite.
        if dtype is not dtypes.FLOAT32 and (not isinstance(bound, Tensor) or type(bound) is Number):
            checked_filler(bound, dtype)
    if high is None:
        return promoted(lambda x, lowest: _clamped(x, lowest, None), self, *bounds)
    if low is None:
        return promoted(lambda x, highest: _clamped(x, None, highest), self, *bounds)
    return promoted(_clamped, self, *bounds)


for _overload, _type in (("", "Scalar"), (".Tensor", "Tensor")):
    register(
        f"aten::clamp_min{_overload}(Tensor self, {_type} min) -> Tensor",
        lambda self, low: clamp(self, low, None),
        in_place=True,
        operands=("min",),
    )
    register(
        f"aten::clamp_max{_overload}(Tensor self, {_type} max) -> Tensor",
        lambda self, high: clamp(self, None, high),
        in_place=True,
        operands=("max",),
    )


@operator(
    "aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor",
    "aten::where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor",
    "aten::where.ScalarSelf(Tensor condition, Scalar self, Tensor other) -> Tensor",
    "aten::where.Scalar(Tensor condition, Scalar self, Scalar other) -> Tensor",
    operands=("self", "other"),
)
def where(condition: Tensor, self: Operand, other: Operand) -> Tensor:
    if condition.dtype.name not in ("bool", "uint8"):
        raise runtime_error(f"where needs a bool condition, not {condition.dtype}")
    for choice in (self, other):
        require_fit(choice, result_type((self, other)))
    return promoted(functools.partial(p.where, cast(condition, BOOL)), self, other)
