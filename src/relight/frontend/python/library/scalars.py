"""The built-in functions on numbers and strings."""

from __future__ import annotations

import ast
import functools

from relight.errors import an
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.handlers import RAW, handles, splitting
from relight.frontend.python.datamodel import (
    containers,
    conversions,
    members,
    protocols,
    truthiness,
)
from relight.frontend.python.inference.bounds import is_numeric
from relight.frontend.python.objects import type_tests
from relight.frontend.python.operators import arithmetic, text
from relight.ir.graph import Value
from relight.types.structural import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    NEVER,
    NONE,
    STR,
    TENSOR,
    TupleType,
    Type,
    alternatives,
    union,
)


def _number(c: Compiler, value: Value, result: Type, *specials: str) -> Value:
    name = f"__{result}__"
    for special in (name, *specials):
        if members.has_special(value.type, special):
            return _number(c, c.call_method(value, special, Arguments()), result)
    value = conversions.plain(c, value)
    if value.type is result:
        return value
    if value.type is TENSOR:
        if result is FLOAT:
            return c.op("aten::Float", value)
        value = c.op("aten::item", value)
    elif (value.type, result) == (INT, FLOAT):
        return (
            c.constant(float(value.constant)) if value.is_constant else c.op("aten::Float", value)
        )
    elif not (is_numeric(value.type) or value.type is STR) or value.type is COMPLEX:
        raise c.error(f"{an(value.type)} cannot be converted to `{result}`")
    return c.op(f"py::{result}", value, result=result)


@handles(int)
@splitting
def _int(c: Compiler, value: Value | None = None, /, base: Value | None = None) -> Value:
    if value and base:
        digits = conversions.as_type(c, value, STR, "what `int` reads in a base")
        return c.op("py::int", digits, conversions.as_index(c, base), result=INT)
    return _number(c, value or c.constant(0), INT, "__index__")


@handles(float)
@splitting
def _float(c: Compiler, value: Value | None = None, /) -> Value:
    return _number(c, value or c.constant(0.0), FLOAT, "__index__")


@handles(complex)
def _complex(c: Compiler, real: Value | None = None, imag: Value | None = None) -> Value:
    parts = [conversions.plain(c, each) for each in (real or c.constant(0), imag) if each]
    given = [p if is_numeric(p.type) or p.type is STR else _number(c, p, FLOAT) for p in parts]
    return c.op("py::complex", *given, result=COMPLEX)


@handles(bool)
def _bool(c: Compiler, value: Value | None = None, /) -> Value:
    return truthiness.truth(c, value or c.constant(False))


@handles(str)
def _str(c: Compiler, object: Value | None = None) -> Value:
    return text.convert(c, object or c.constant(""), "str")


handles(repr)(lambda c, value, /: text.convert(c, value, "repr"))
handles(ascii)(lambda c, value, /: text.convert(c, value, "ascii"))
handles(len)(lambda c, value, /: containers.length(c, value))
handles(abs)(lambda c, value, /: arithmetic.unary(c, abs, value))
handles(id)(lambda c, value, /: c.op("py::id", value))
handles(chr)(lambda c, code, /: c.op("py::chr", conversions.as_index(c, code)))
handles(ord)(
    lambda c, one, /: c.op("py::ord", conversions.as_type(c, one, STR, "what `ord` takes"))
)
handles(print, style=RAW)(lambda c, args: text.print_(c, args))
handles(isinstance)(lambda c, value, classes, /: type_tests.isinstance_(c, value, classes))
handles(issubclass)(lambda c, class_, classes, /: type_tests.issubclass_(c, class_, classes))
for _function in (bin, oct, hex):
    handles(_function)(
        functools.partial(
            lambda name, c, n, /: c.op(f"aten::{name}", conversions.as_index(c, n)),
            _function.__name__,
        )
    )


@handles(format)
def _format(c: Compiler, value: Value, spec: Value | None = None, /) -> Value:
    return text.formatted(c, value, conversions.as_type(c, spec or c.constant(""), STR, "a format"))


@handles(hash)
def _hash(c: Compiler, value: Value, /) -> Value:
    return c.op("py::hash", protocols.as_key(c, value, NEVER, compares=False))


@handles(round)
@splitting
def _round(c: Compiler, number: Value, ndigits: Value | None = None) -> Value:
    if ndigits and c.must_split(ndigits):
        return c.split(ndigits, lambda one: _round(c, number, one))
    digits = [ndigits] if ndigits and ndigits.type is not NONE else []
    if members.has_special(number.type, "__round__"):
        return c.call_method(number, "__round__", Arguments(digits))
    number = conversions.plain(c, number)
    if not is_numeric(number.type) or number.type is COMPLEX:
        raise c.error(f"`round` cannot take {an(number.type)}")
    result = union(
        INT if part is BOOL or not digits else part for part in alternatives(number.type)
    )
    return c.op(
        "py::round", number, *(conversions.as_index(c, each) for each in digits), result=result
    )


@handles(divmod)
def _divmod(c: Compiler, a: Value, b: Value, /) -> Value:
    if members.has_special(a.type, "__divmod__"):
        return c.call_method(a, "__divmod__", Arguments([b]))
    a, b = conversions.plain(c, a), conversions.plain(c, b)
    if not all(is_numeric(each.type) and each.type is not COMPLEX for each in (a, b)):
        raise c.error(f"`divmod` cannot take {an(a.type)} and {an(b.type)}")
    pairs = ((x, y) for x in alternatives(a.type) for y in alternatives(b.type))
    part = union(FLOAT if FLOAT in pair else INT for pair in pairs)
    return c.op("py::divmod", a, b, result=TupleType(part, part))


@handles(pow)
def _pow(c: Compiler, base: Value, exp: Value, mod: Value | None = None) -> Value:
    if mod is None or mod.type is NONE:
        return arithmetic.binary(c, ast.Pow, base, exp)
    return c.op("py::modular_pow", *(conversions.as_index(c, each) for each in (base, exp, mod)))
