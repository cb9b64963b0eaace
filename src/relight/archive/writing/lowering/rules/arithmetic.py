"""Rules for Python's arithmetic, conversions and `math`.

They choose the code by the operands' types. `library.python_arithmetic` has what that code calls.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.library import decimals, python_arithmetic, text
from relight.archive.writing.problems import UnsavableError
from relight.errors import an
from relight.ir.graph import Value
from relight.passes.magnitudes import bits_of_result
from relight.tensor import dtypes
from relight.types.nominal import EnumType
from relight.types.structural import BOOL, COMPLEX, FLOAT, INT, STR, TENSOR, ListType, TupleType

_INT_BITS = 63
# The powers of ten that a float holds exactly.
_EXACT_POWERS = range(23)
# No size or count has more bits, even that of an expanded tensor.
_SIZE_BITS = 60
_ON_INTS = {
    name: getattr(python_arithmetic, name)
    for name in ("add", "sub", "mul", "floordiv", "mod", "lshift", "rshift")
} | {"pow": python_arithmetic.power}
_ON_FLOATS = {
    "truediv": python_arithmetic.truediv,
    "floordiv": python_arithmetic.float_floordiv,
    "mod": python_arithmetic.float_mod,
    "pow": python_arithmetic.float_power,
}


def real(e: Emitter, value: Value) -> Value:
    """`value` as an int or a float."""
    if isinstance(value.type, EnumType):
        return real(e, e.apply("field", e.form(value.type).value_type, value, "_value_"))  # type: ignore[attr-defined]
    if value.type not in (BOOL, INT, FLOAT):
        raise UnsavableError(f"this arithmetic on {an(value.type)}")
    return e.op("Int", INT, value) if value.type is BOOL else value


def as_float(e: Emitter, value: Value) -> Value:
    if value.is_constant and value.type is INT:
        return e.value(float(value.constant))
    return value if value.type is FLOAT else e.op("Float", FLOAT, real(e, value))


def complex_part(e: Emitter, value: Value, name: str) -> Value:
    """TorchScript has `real` and `imag` only for tensors."""
    held = e.op("scalar_tensor", TENSOR, value, dtype=dtypes.COMPLEX128.code)
    return e.op("Float", FLOAT, e.op(name, TENSOR, held))


def _as_operand(e: Emitter, value: Value) -> Value:
    """An operand of complex arithmetic. Python before 3.14 converts a real one, as `inf` shows."""
    if value.type is COMPLEX:
        return value
    return as_float(e, value) if sys.version_info >= (3, 14) else _to_complex(e, value)


def _is_power_of_two(value: Value) -> bool:
    return value.is_constant and value.constant > 0 and value.constant.bit_count() == 1


def _binary(name: str, e: Emitter, a: Value, b: Value) -> Value:
    if COMPLEX in (a.type, b.type) and name in ("add", "sub", "mul"):
        return e.op(name, COMPLEX, *(_as_operand(e, v) for v in (a, b)))
    if name in ("and", "or", "xor") and a.type is b.type is BOOL:
        return e.op(f"__{name}__", BOOL, a, b)
    a, b = real(e, a), real(e, b)
    is_positive = b.is_constant and 0 < b.constant < 1 << 62
    if name == "truediv" and a.type is b.type is INT and not _is_power_of_two(b):
        return e.call(python_arithmetic.int_truediv, a, b)
    if name == "truediv" or FLOAT in (a.type, b.type):
        a, b = as_float(e, a), as_float(e, b)
        if name == "truediv" and is_positive:
            return e.op("div", FLOAT, a, b)
        return e.call(_ON_FLOATS[name], a, b) if name in _ON_FLOATS else e.op(name, FLOAT, a, b)
    if name in ("and", "or", "xor"):
        return e.op(f"__{name}__", INT, a, b)
    if name in ("floordiv", "mod") and is_positive:
        return e.op("remainder" if name == "mod" else name, INT, a, b)
    if name in ("add", "sub", "mul") and bits_of_result(name, (a, b), _SIZE_BITS) <= _INT_BITS:
        return e.op(name, INT, a, b)
    return e.call(_ON_INTS[name], a, b)


for _name in {*_ON_INTS, *_ON_FLOATS, "and", "or", "xor"}:
    rule(_name, splits=2)(functools.partial(_binary, _name))


@rule("neg", splits=1)
def _negate(e: Emitter, a: Value) -> Value:
    return e.op("neg", a.type, a) if a.type in (FLOAT, COMPLEX) else e.apply("sub", INT, 0, a)


@rule("abs", splits=1)
def _absolute(e: Emitter, a: Value) -> Value:
    if a.type in (FLOAT, COMPLEX):
        return e.op("prim::abs", FLOAT, a)
    return e.call(python_arithmetic.absolute, real(e, a))


rule("pos", splits=1)(real)


@rule("index", splits=1)
def _index(e: Emitter, value: Value) -> Value | int:
    if value.type is not FLOAT:
        return real(e, value)
    e.fail(TypeError, "'float' object cannot be interpreted as an integer")
    return 0


rule("invert", splits=1)(lambda e, a: e.op("__xor__", INT, real(e, a), -1))


@rule("int", "math_trunc", splits=1)
def _to_int(e: Emitter, a: Value, base: Any = 10) -> Value:
    if a.type is STR:
        return e.call(text.parse_int, a, base)
    return e.call(python_arithmetic.to_int, a) if a.type is FLOAT else real(e, a)


@rule("float", splits=1)
def _to_float(e: Emitter, a: Value) -> Value:
    return e.call(text.parse_float, a) if a.type is STR else as_float(e, a)


@rule("complex", splits=2)
def _to_complex(e: Emitter, *parts: Value) -> Value:
    return e.op("Complex", COMPLEX, *[*(as_float(e, part) for part in parts), 0.0, 0.0][:2])


@rule("round", splits=1)
def _round(e: Emitter, a: Value, digits: Value | None = None) -> Value:
    if (a := real(e, a)).type is INT:
        return e.call(python_arithmetic.round_int, a, digits) if digits else a
    if digits is None:
        return e.call(python_arithmetic.rounded, a)
    is_quick = digits.is_constant and digits.constant in _EXACT_POWERS
    return e.call(python_arithmetic.round_float if is_quick else decimals.round_to, a, digits)


@rule("divmod", splits=2)
def _divmod(e: Emitter, a: Value, b: Value) -> Value:
    type_ = FLOAT if FLOAT in (a.type, b.type) else INT
    return e.make_tuple([e.apply(name, type_, a, b) for name in ("floordiv", "mod")])


def _from_c(name: str, e: Emitter, *args: Value) -> Value:
    floats = [as_float(e, each) for each in args]
    if name == "log" and args[1:]:
        return e.apply("truediv", FLOAT, *(e.apply("math_log", FLOAT, each) for each in floats))
    return e.call(python_arithmetic.checked, e.op(name, FLOAT, *floats), floats[0], floats[-1])


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "erfc", "exp"),
    *("expm1", "fabs", "gamma", "lgamma", "log", "log10", "log1p", "sin", "sinh", "sqrt", "tan"),
    *("tanh", "atan2", "copysign", "fmod"),
):
    rule(f"math_{_name}", splits=2)(functools.partial(_from_c, _name))


def _on_floats(function: Any, e: Emitter, *args: Value) -> Value:
    floats = [e.apply("float", FLOAT, each) for each in args]
    if not isinstance(function, str):
        return e.call(function, *floats)
    if isinstance(e.result, TupleType):
        return e.make_tuple(e.emit(f"aten::{function}", floats, *e.result.parts).outputs)
    return e.op(function, e.result, *floats)


def _classify(name: str, e: Emitter, x: Value) -> Value:
    """`isnan` or `isinf`. Numbers are compared, since many builds of libtorch give them an int."""
    if x.type is TENSOR:
        return e.op(name, TENSOR, x)
    if x.type is COMPLEX:
        parts = [_classify(name, e, complex_part(e, x, part)) for part in ("real", "imag")]
        return e.op("__or__", BOOL, *parts)
    size = e.op("prim::abs", FLOAT, as_float(e, x))
    if name == "isinf":
        return e.op("gt", BOOL, size, sys.float_info.max)
    return e.op("__not__", BOOL, e.op("ge", BOOL, size, 0.0))


for _name in ("isinf", "isnan"):
    rule(f"aten::{_name}", splits=1)(functools.partial(_classify, _name))
    rule(f"math_{_name}")(lambda e, x, name=_name: _classify(name, e, e.apply("float", FLOAT, x)))
for _name in ("degrees", "radians", "isfinite", "modf", "frexp"):
    rule(f"math_{_name}")(functools.partial(_on_floats, _name))
for _name in ("log2", "isclose"):
    rule(f"math_{_name}")(functools.partial(_on_floats, getattr(python_arithmetic, _name)))
rule("math_pow")(functools.partial(_on_floats, python_arithmetic.math_power))
rule("math_floor", splits=1)(
    lambda e, a: e.call(python_arithmetic.floor, a) if a.type is FLOAT else real(e, a)
)
rule("math_ceil", splits=1)(
    lambda e, a: e.call(python_arithmetic.ceil, a) if a.type is FLOAT else real(e, a)
)
rule("modular_pow")(lambda e, *args: e.call(python_arithmetic.modular_power, *args))
rule("math_factorial")(lambda e, n: e.call(python_arithmetic.factorial, n))
rule("math_ldexp")(lambda e, x, i: e.call(python_arithmetic.ldexp, e.apply("float", FLOAT, x), i))
rule("math_isqrt")(lambda e, n: e.call(python_arithmetic.isqrt, n))
rule("int_bit_length")(lambda e, n: e.call(python_arithmetic.bit_length, n))
rule("float_is_integer")(lambda e, x: e.call(python_arithmetic.is_integer, x))


@rule("math_hypot")
def _hypot(e: Emitter, *args: Value) -> Value:
    sides = [e.apply("float", FLOAT, each) for each in args]
    return e.call(python_arithmetic.hypot, e.make_list(sides, ListType(FLOAT)))


def _folding(function: Any, start: int, e: Emitter, *args: Value) -> Value:
    result = e.value(start)
    for each in args:
        result = e.call(function, result, e.apply("index", INT, each))
    return result


rule("math_gcd")(functools.partial(_folding, python_arithmetic.gcd, 0))
rule("math_lcm")(functools.partial(_folding, python_arithmetic.lcm, 1))
