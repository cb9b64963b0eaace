"""Native code for Python's arithmetic and conversions.

Each function takes the node's exits, and then its operands.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.native.host.exits import Exits
from relight.native.host.number_operators import divide_ints, is_finite, to_int
from relight.native.host.python.c_library import from_c
from relight.native.host.tagged import (
    Real,
    as_float,
    as_whole,
    by_kind,
    either,
    has_kind,
    kinds_of,
)
from relight.native.host.values import NoNativeCodeError
from relight.native.llvm.builder import I1, Val
from relight.native.routines.arithmetic import with_overflow
from relight.types.structural import BOOL, FLOAT

# Up to here, every int is a float exactly.
_EXACT = 1 << 53


def checked(opcode: str, exits: Exits, a: Val, b: Val) -> Val:
    result, has_overflowed = with_overflow(opcode, a, b)
    exits.fail_if(has_overflowed)
    return result


def index(exits: Exits, value: Real) -> Val:
    exits.fail_if(has_kind(value, [FLOAT]))
    return as_whole(value)


def arithmetic(opcode: str, exits: Exits, a: Real, b: Real) -> Real:
    on_ints = functools.partial(checked, opcode, exits)
    return by_kind((a, b), on_ints, lambda x, y: x.binary(f"f{opcode}", y))


def _negate(exits: Exits, a: Real) -> Real:
    return by_kind([a], lambda n: checked("sub", exits, n.like(0), n), Val.__neg__)


def _unsigned_magnitude(a: Val) -> Val:
    return (a < 0).select(-a, a)


def magnitude(exits: Exits, a: Val) -> Val:
    exits.fail_if(a.equals(-1 << 63))
    return _unsigned_magnitude(a)


def _absolute(exits: Exits, a: Real) -> Real:
    return by_kind([a], functools.partial(magnitude, exits), lambda x: x.intrinsic("fabs"))


def divide_floats(exits: Exits, a: Val, b: Val) -> Val:
    exits.fail_if(b.equals(0))
    return a / b


def _divide(exits: Exits, a: Real, b: Real) -> Real:
    def on_ints(a: Val, b: Val) -> Val:
        # Python rounds once. So does this, if both convert exactly or the divisor only scales.
        are_exact = (a + _EXACT).compare("ule", 2 * _EXACT) & (b + _EXACT).compare(
            "ule", 2 * _EXACT
        )
        exits.decline_if(~are_exact & b.intrinsic("ctpop").differs(1))
        return divide_floats(exits, as_float(a), as_float(b))

    return by_kind((a, b), on_ints, functools.partial(divide_floats, exits))


def _floor_divide_floats(exits: Exits, a: Val, b: Val) -> tuple[Val, Val]:
    """The quotient comes from the exact remainder, since `floor(a / b)` can be one too many."""
    sign, rest, zero = divide_floats(exits, a, b), a % b, a.like(0.0)
    is_off = rest.differs(0) & (rest < 0).differs(b < 0)
    near = (a - rest) / b
    near = is_off.select(near - 1.0, near)
    floor = near.intrinsic("floor")
    quotient = (near - floor > 0.5).select(floor + 1.0, floor)
    return (
        near.equals(0).select(zero.intrinsic("copysign", sign), quotient),
        rest.equals(0).select(zero.intrinsic("copysign", b), is_off.select(rest + b, rest)),
    )


def _division_part(part: int, exits: Exits, a: Real, b: Real) -> Real:
    def on_ints(x: Val, y: Val) -> Val:
        if part == 0:
            exits.fail_if(y.equals(-1) & x.equals(-1 << 63))
        return divide_ints(exits, x, y)[part]

    return by_kind((a, b), on_ints, lambda x, y: _floor_divide_floats(exits, x, y)[part])


def _by_squaring(one: Val, base: Val, exponent: Val, multiply: Callable[[Val, Val], Val]) -> Val:
    function = base.function
    result, square, bits = map(function.variable, (one, base, exponent))
    with function.while_(lambda: bits.get() > 0):
        with function.when((bits.get() & 1) > 0):
            result.set(multiply(result.get(), square.get()))
        bits.set(bits.get().binary("lshr", 1))
        # Square the base only if bits remain: an unused square may overflow when the power fits.
        with function.when(bits.get() > 0):
            square.set(multiply(square.get(), square.get()))
    return result.get()


def _power(exits: Exits, a: Real, b: Real) -> Real:
    def on_floats(base: Val, exponent: Val) -> Val:
        return from_c("pow", exits, base, exponent)

    def on_ints(base: Val, exponent: Val) -> Real:
        multiply = functools.partial(checked, "mul", exits)
        return either(
            exponent < 0,
            lambda: on_floats(as_float(base), as_float(exponent)),
            lambda: _by_squaring(base.like(1), base, exponent, multiply),
        )

    return by_kind((a, b), on_ints, on_floats)


def _modular_power(exits: Exits, base: Val, exponent: Val, modulus: Val) -> Val:
    exits = exits.declining
    exits.fail_if((exponent < 0) | (modulus < 1))
    return _by_squaring(
        base.like(1) % modulus,
        divide_ints(exits, base, modulus)[1],
        exponent,
        lambda a, b: checked("mul", exits, a, b) % modulus,
    )


def _shift(is_left: bool, exits: Exits, a: Real, b: Real) -> Val:
    value, count = index(exits, a), index(exits, b)
    exits.fail_if(count < 0)
    bits = count.intrinsic("smin", 63)
    if not is_left:
        return value.binary("ashr", bits)
    shifted = value.binary("shl", bits)
    exits.fail_if(shifted.binary("ashr", bits).differs(value) | ((count > 63) & value.differs(0)))
    return shifted


def _bitwise(opcode: str, exits: Exits, a: Real, b: Real) -> Real:
    bits = index(exits, a).binary(opcode, index(exits, b))
    if BOOL not in kinds_of(a) & kinds_of(b):
        return bits
    return either(has_kind(a, [BOOL]) & has_kind(b, [BOOL]), lambda: bits.differs(0), lambda: bits)


def rounded(intrinsic: str, exits: Exits, a: Real, *digits: Real) -> Real:
    if digits:
        raise NoNativeCodeError
    return by_kind([a], lambda n: n, lambda x: to_int(exits, x.intrinsic(intrinsic)))


def _bit_length(exits: Exits, a: Val) -> Val:
    is_zero_undefined = a.function.constant(I1, False)
    return a.like(64) - _unsigned_magnitude(a).intrinsic("ctlz", is_zero_undefined)


OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"py::{name}": functools.partial(arithmetic, name) for name in ("add", "sub", "mul")},
    **{f"py::{name}": functools.partial(_bitwise, name) for name in ("and", "or", "xor")},
    "py::truediv": _divide,
    "py::floordiv": functools.partial(_division_part, 0),
    "py::mod": functools.partial(_division_part, 1),
    "py::divmod": lambda *args: (_division_part(0, *args), _division_part(1, *args)),
    "py::pow": _power,
    "py::modular_pow": _modular_power,
    "py::lshift": functools.partial(_shift, True),
    "py::rshift": functools.partial(_shift, False),
    "py::neg": _negate,
    "py::pos": lambda exits, a: by_kind([a], lambda n: n, lambda x: x),
    "py::abs": _absolute,
    "py::invert": lambda exits, a: ~index(exits, a),
    "py::index": index,
    "py::int": functools.partial(rounded, "trunc"),
    "py::round": functools.partial(rounded, "rint"),
    "py::float": lambda exits, a: as_float(a),
    "py::int_bit_length": _bit_length,
    "py::int_bit_count": lambda exits, a: _unsigned_magnitude(a).intrinsic("ctpop"),
    "py::float_is_integer": lambda exits, a: is_finite(a) & a.intrinsic("floor").equals(a),
}
