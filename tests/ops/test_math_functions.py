"""`math` and complex numbers as archives mean them. PyTorch gives the answers."""

import math
from itertools import product

import numpy as np
import pytest
from support.against_torch import check
from support.scalars import FLOATS, INTS, VALUES, compare_on

PARTS = [0.0, -0.0, 1.0, -2.5, math.inf, math.nan]
COMPLEX = [complex(*parts) for parts in product(PARTS, repeat=2)]
OPERANDS = {"int": [0, 2, -3], "float": [*PARTS, -math.inf], "complex": COMPLEX}


@pytest.mark.parametrize(
    "name",
    [
        *("erf", "erfc", "gamma", "lgamma", "degrees", "radians", "angle"),
        *("asinh", "acosh", "atanh", "asin", "log1p", "log10", "fabs"),
    ],
)
@pytest.mark.parametrize("kind", VALUES)
def test_functions_of_one_number(name, kind):
    values = VALUES[kind] + ([-1.0, 1.0001, -200.5, 171.5] if kind == "float" else [])
    compare_on(f"def f(a: {kind}):\n  return math.{name}(a)", [(value,) for value in values])


@pytest.mark.parametrize("kinds", list(product(VALUES, repeat=2)), ids="-".join)
@pytest.mark.parametrize("name", ["log", "copysign", "mathremainder", "divmod", "polar"])
def test_functions_of_two_numbers(name, kinds):
    calls = list(product(*(VALUES[kind] for kind in kinds)))
    if name == "divmod":
        # This kills PyTorch's process.
        calls = [call for call in calls if call != (-(2**63), -1)]
    compare_on(f"def f(a: {kinds[0]}, b: {kinds[1]}):\n  return math.{name}(a, b)", calls)


def test_a_nan_has_a_sign():
    compare_on("def f(a: float):\n  return math.angle(a), math.copysign(2, a)", [(-math.nan,)])


def test_the_parts_of_a_float():
    compare_on(
        "def f(a: float, n: int):\n  return math.modf(a), math.frexp(a), math.ldexp(a, n)",
        product([*FLOATS, 5e-324], [*INTS, 2000, -1074, 2**32 + 1]),
    )


def test_factorial():
    compare_on("def f(a: int):\n  return math.factorial(a)", [(n,) for n in range(-2, 140)])


@pytest.mark.parametrize("name", ["gcd", "__round_to_zero_floordiv"])
def test_functions_of_two_ints(name):
    values = [*INTS[:-1], 12, -18]
    calls = [(a, b) for a, b in product(values, repeat=2) if b or name == "gcd"]
    compare_on(f"def f(a: int, b: int):\n  return math.{name}(a, b)", calls)


@pytest.mark.parametrize(
    "expression", ["math.log(a, b)", "math.log(b, a)", "math.copysign(a, b)", "divmod(a, b)"]
)
def test_plans_follow_numbers_that_change(expression):
    calls = [(np.ones(2), a, b) for a, b in product([8.0, 2.5, 100.0], [2.0, 10.0, 0.5])]
    check(f"def f(x, a: float, b: float):\n  return x * a, {expression}", *calls, native=False)


@pytest.mark.parametrize(
    "expression",
    [
        *(f"math.{name}(a)" for name in ("exp", "log", "log10", "sqrt", "angle")),
        *(
            f"math.{inverse}{name}{hyperbolic}(a)"
            for inverse, name, hyperbolic in product(["", "a"], ["sin", "cos", "tan"], ["", "h"])
        ),
        *("math.isnan(a), math.isinf(a), math.isfinite(a)", "-a", "abs(a)", "str(a)"),
        *("sum([a, 1.5 - 2j])", "complex(a)", "math.erf(a)", "float(a)", "int(a)"),
    ],
)
def test_functions_of_a_complex_number(expression):
    compare_on(f"def f(a: complex):\n  return {expression}", [(a,) for a in COMPLEX])


@pytest.mark.parametrize(
    "kinds", [kinds for kinds in product(OPERANDS, repeat=2) if "complex" in kinds], ids="-".join
)
@pytest.mark.parametrize(
    "expression",
    ["a + b", "a - b", "a * b", "a / b", "a ** b", "a == b, a != b", "a < b", "math.log(a, b)"],
)
def test_complex_arithmetic(expression, kinds):
    calls = product(*(OPERANDS[kind] for kind in kinds))
    compare_on(f"def f(a: {kinds[0]}, b: {kinds[1]}):\n  return {expression}", calls)


def test_complex_numbers_from_their_parts():
    parts = ", ".join(f"complex({a}, {b})" for a, b in product("bnfx", repeat=2))
    check(
        f"def f(b: bool, n: int, f: float, x: Tensor):\n  return {parts}, complex(n)",
        (True, -3, 0.5, np.array(2.25)),
        (False, 4, -1.5, np.array([7])),
        native=False,
    )
