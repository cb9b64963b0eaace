"""The table of lowerings for pointwise primitives."""

from __future__ import annotations

import functools
from collections.abc import Callable

from relight.native.kernels import elementary, halves, integers
from relight.native.kernels.abi import stored_type
from relight.native.kernels.elementary import lane_by_lane
from relight.native.llvm.builder import Val
from relight.tensor.dtypes import BOOL, FLOAT32, INT64, UINT8, DType
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Pointwise

Lowering = Callable[..., Val]

_FROM_C_LIBRARY = {
    **{
        f: f.name for f in (p.exp, p.expm1, p.log, p.log1p, p.log2, p.log10, p.erf, p.atan2, p.fmod)
    },
    **{f: f.name for f in (p.sin, p.cos, p.tan, p.asin, p.acos, p.atan)},
    **{f: f.name for f in (p.sinh, p.cosh, p.tanh, p.asinh, p.acosh, p.atanh)},
    **{f: f.name for f in (p.hypot, p.nextafter, p.exp2, p.erfc, p.lgamma)},
    p.power: "pow",
}
_VECTORISED: dict[Pointwise, Lowering] = {
    p.exp: elementary.exp,
    p.expm1: elementary.expm1,
    p.log: elementary.log,
    p.log1p: elementary.log1p,
    p.tanh: elementary.tanh,
    p.sigmoid: elementary.sigmoid,
    p.sin: elementary.sin,
    p.cos: elementary.cos,
}
_FLOAT32: dict[Pointwise, Lowering] = _VECTORISED | {
    p.erf: elementary.erf,
    p.hypot: elementary.hypot,
    p.atan2: elementary.atan2,
}
_INTRINSICS = {
    p.absolute: "fabs",
    p.sqrt: "sqrt",
    p.floor: "floor",
    p.ceil: "ceil",
    p.trunc: "trunc",
    p.round_to_even: "rint",
}
_ORDERINGS = {p.less: "lt", p.less_equal: "le", p.greater: "gt", p.greater_equal: "ge"}
_ANY_DTYPE: dict[Pointwise, Lowering] = {
    p.add: Val.__add__,
    p.subtract: Val.__sub__,
    p.multiply: Val.__mul__,
    p.negate: Val.__neg__,
    p.equal: Val.equals,
    p.not_equal: Val.differs,
    p.bitwise_and: Val.__and__,
    p.bitwise_or: Val.__or__,
    p.bitwise_xor: lambda a, b: a.binary("xor", b),
    p.bitwise_not: Val.__invert__,
    p.where: Val.select,
}
# With a bound that is known not to be NaN, as in `relu`, these are one instruction.
AT_LEAST, AT_MOST = (Pointwise(each.name, each.function) for each in (p.maximum, p.minimum))
_ON_INTEGERS: dict[Pointwise, Lowering] = {
    p.floor_divide: integers.floor_quotient,
    p.truncating_divide: integers.quotient,
    p.remainder: integers.floor_rest,
    p.fmod: integers.rest,
    p.gcd: integers.gcd,
    p.integer_power: integers.power,
    p.shift_left: integers.shift_left,
    p.shift_right: integers.shift_right,
}
# Whoever uses one of these on ints checks that the divisor is not 0.
INTEGER_DIVISIONS = (p.floor_divide, p.truncating_divide, p.remainder, p.fmod)


def lowering(primitive: Pointwise, dtype: DType) -> Lowering | None:
    """How to compute `primitive` on vectors of `dtype`, if there is a way."""
    if dtype.is_half and primitive is not p.where:
        return _for_halves(primitive, dtype)
    sign = "u" if dtype in (BOOL, UINT8) else "s"
    if primitive in _ORDERINGS:
        predicate = ("o" if dtype.is_floating else sign) + _ORDERINGS[primitive]
        return lambda a, b: a.compare(predicate, b)
    if primitive is p.add and dtype is BOOL:
        return Val.__or__
    if primitive in _ANY_DTYPE:
        return _ANY_DTYPE[primitive]
    return (
        _for_floats(primitive, dtype)
        if dtype.is_floating
        else _for_integers(primitive, dtype, sign)
    )


def is_polynomial(primitive: Pointwise | None, dtype: DType) -> bool:
    """Whether it is computed by one of relight's own approximations."""
    return dtype.is_floating and primitive in (_FLOAT32 if dtype is FLOAT32 else _VECTORISED)


def known_lowering(primitive: Pointwise, dtype: DType) -> Lowering:
    found = lowering(primitive, dtype)
    assert found, f"{primitive} has no lowering for {dtype}"
    return found


def _for_halves(primitive: Pointwise, dtype: DType) -> Lowering | None:
    """Computes in float32, and rounds once."""
    compute = lowering(primitive, FLOAT32)
    if compute is None or primitive is p.nextafter:
        return None

    def rounded(*operands: Val) -> Val:
        result = compute(*(halves.widened(operand, dtype) for operand in operands))
        return result if primitive.result else halves.narrowed(result, dtype)

    return rounded


def _for_floats(primitive: Pointwise, dtype: DType) -> Lowering | None:
    if dtype is FLOAT32 and primitive in _FLOAT32:
        return _FLOAT32[primitive]
    if primitive in _VECTORISED:
        return functools.partial(_in_float64, primitive)
    if primitive in _INTRINSICS:
        return lambda x: x.intrinsic(_INTRINSICS[primitive])
    if primitive in _FROM_C_LIBRARY:
        return functools.partial(lane_by_lane, _FROM_C_LIBRARY[primitive])
    table: dict[Pointwise, Lowering] = {
        p.divide: Val.__truediv__,
        p.floor_divide: _floor_divide,
        p.copysign: lambda a, b: a.intrinsic("copysign", b),
        # The inner choice is one instruction, and passes on a NaN in `a`.
        p.maximum: lambda a, b: b.differs(b).select(b, (b > a).select(b, a)),
        p.minimum: lambda a, b: b.differs(b).select(b, (b < a).select(b, a)),
        AT_LEAST: lambda a, b: (b > a).select(b, a),
        AT_MOST: lambda a, b: (b < a).select(b, a),
        p.to_unsigned_byte: functools.partial(_saturated, 0, 255),
        p.to_signed_byte: functools.partial(_saturated, -128, 127),
        p.remainder: lambda a, b: _with_sign_of(b, lane_by_lane("fmod", a, b)),
    }
    return table.get(primitive)


def _saturated(lowest: int, highest: int, x: Val) -> Val:
    below = (x < highest).select(x, highest)
    return elementary.nearest_byte((below > lowest).select(below, lowest))


def _in_float64(primitive: Pointwise, x: Val) -> Val:
    """A single value may be a Python float, which has to come out just as from `math`."""
    if x.type.lanes == 1 and primitive in _FROM_C_LIBRARY:
        return lane_by_lane(_FROM_C_LIBRARY[primitive], x)
    return _VECTORISED[primitive](x)


def _for_integers(primitive: Pointwise, dtype: DType, sign: str) -> Lowering | None:
    if primitive in _ON_INTEGERS and dtype is not BOOL:
        return functools.partial(_ON_INTEGERS[primitive], is_signed=sign == "s")
    table: dict[Pointwise, Lowering] = {
        p.absolute: lambda x: integers.magnitude(x, sign == "s"),
        p.maximum: lambda a, b: a.compare(f"{sign}gt", b).select(a, b),
        p.minimum: lambda a, b: a.compare(f"{sign}lt", b).select(a, b),
    }
    return table.get(primitive)


def _floor_divide(a: Val, b: Val) -> Val:
    """As in Python, the quotient agrees with the remainder, which `floor(a / b)` may not."""
    rest, plain = lane_by_lane("fmod", a, b), a / b
    nearly = (a - rest) / b
    nearly = (rest.differs(0) & (rest < 0).differs(b < 0)).select(nearly - 1, nearly)
    whole = nearly.intrinsic("floor")
    whole = (nearly - whole > 0.5).select(whole + 1, whole)
    whole = nearly.equals(0).select(whole.intrinsic("copysign", plain), whole)
    return b.equals(0).select(plain, whole)


def _with_sign_of(divisor: Val, rest: Val) -> Val:
    return (rest.differs(0) & (rest < 0).differs(divisor < 0)).select(rest + divisor, rest)


def convert(value: Val, source: DType, target: DType) -> Val:
    if source is target:
        return value
    if source.is_half:
        return convert(halves.widened(value, source), FLOAT32, target)
    if target.is_half:
        return halves.narrowed(convert(value, source, FLOAT32), target)
    if target is BOOL:
        return value.differs(0)
    scalar, is_unsigned = stored_type(target).scalar, source in (BOOL, UINT8)
    if source.is_floating and target.is_floating:
        return value.cast("fpext" if target.size > source.size else "fptrunc", scalar)
    if target.is_floating:
        return value.cast("uitofp" if is_unsigned else "sitofp", scalar)
    if source.is_floating:
        value = _truncate(value, 64 if target is INT64 else 32)
    bits, wanted = int(value.type.scalar[1:]), target.size * 8
    if bits == wanted:
        return value
    widening = "zext" if is_unsigned else "sext"
    return value.cast("trunc" if wanted < bits else widening, scalar)


def _truncate(value: Val, bits: int) -> Val:
    """Out of range is undefined in LLVM; this gives what `movement.truncated` does."""
    fits = value.intrinsic("fabs") < 2.0 ** (bits - 1)
    return fits.select(value.cast("fptosi", f"i{bits}"), -(1 << bits - 1))
