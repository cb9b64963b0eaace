"""Numbers, strings and containers as archives mean them. PyTorch gives the answers."""

import io
import itertools
import math

import numpy as np
import pytest
import torch
from support import ENGINES, assert_same, check, floats, load, saved

import relight

INTS = [0, 1, -1, 7, -3, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.1, 2.5, -7.5, 3.0, 2.0**53, 1e300, math.inf, -math.inf, math.nan]
VALUES = {"int": INTS, "float": FLOATS}


def compare_on(source, calls):
    """Exactly, but for the last digit of the C library's functions."""
    archive = saved(source)
    theirs = torch.jit.load(io.BytesIO(archive))
    modules = [load(archive, engine) for engine in ENGINES]
    for args in calls:
        try:
            expected = theirs(*args)
        except Exception:
            for module in modules:
                with pytest.raises(relight.ExecutionError):
                    module(*args)
            continue
        for module in modules:
            actual = module(*args)
            if isinstance(expected, float) and math.isfinite(expected) and expected:
                assert type(actual) is float and actual == pytest.approx(expected, rel=4e-16), args
            else:
                assert repr(actual) == repr(expected), args


@pytest.mark.parametrize("kinds", list(itertools.product(VALUES, repeat=2)), ids="-".join)
@pytest.mark.parametrize(
    "expression",
    [
        *(
            "a + b",
            "a - b",
            "a * b",
            "a / b",
            "a // b",
            "a % b",
            "a ** b",
            "max(a, b)",
            "min(a, b)",
        ),
        *("a == b", "a != b", "a < b", "a >= b", "math.fmod(a, b)", "math.atan2(a, b)"),
    ],
)
def test_binary_arithmetic(expression, kinds):
    calls = list(itertools.product(*(VALUES[kind] for kind in kinds)))
    if kinds == ("int", "int") and expression in ("a // b", "a % b"):
        # These kill PyTorch's process, or overflow in C++.
        calls = [(a, b) for a, b in calls if b and max(abs(a), abs(b)) < 2**62]
    compare_on(f"def f(a: {kinds[0]}, b: {kinds[1]}):\n  return {expression}", calls)


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize(
    "expression",
    [
        *("-a", "abs(a)", "float(a)", "bool(a)", "round(a)", "str(a)"),
        *("math.sqrt(a)", "math.log(a)", "math.exp(a)", "math.tanh(a)"),
    ],
)
def test_unary_arithmetic(expression, kind):
    compare_on(f"def f(a: {kind}):\n  return {expression}", [(value,) for value in VALUES[kind]])


@pytest.mark.parametrize("expression", ["int(a)", "math.floor(a)", "math.ceil(a)"])
def test_rounding_to_an_int(expression):
    compare_on(f"def f(a: float):\n  return {expression}", [(a,) for a in FLOATS if abs(a) < 2**62])


def test_an_integer_divided_by_zero_raises():
    with pytest.raises(ZeroDivisionError):
        load("def f(a: int):\n  return 1 % a")(0)


def test_floats_are_shown_as_pytorch_shows_them():
    compare_on(
        "def f(a: float):\n  return str(a)",
        [(s * 10.0**n,) for n in range(-7, 25) for s in (1, -1.5)],
    )


@pytest.mark.parametrize(
    "expression",
    [
        *(
            "len(s)",
            "s + s",
            "s[:2]",
            "s[-1:] if s == 'ab' else s[::1]",
            "s < 'b'",
            "s.upper()",
            "s[0] == 'a'",
        ),
        *(
            "'<{}|{}>{x}'.format(s, [s])",
            "'{} {}'.format(s)",
            "'-'.join([s, s])",
            "str({s: (1.0, None)})",
        ),
    ],
)
def test_strings_are_bytes(expression):
    compare_on(f"def f(s: str):\n  return {expression}", [("",), ("ab",), ("é",), ("ab€",)])


@pytest.mark.parametrize(
    "body",
    [
        *(
            "return xs[i]",
            "return xs[i:]",
            "return xs[::-1], xs[i::-2], xs[:i:2]",
            "return xs * abs(i) + [i]",
        ),
        *(
            "return xs.pop(i), xs",
            "xs.insert(i, 9)\n  return xs",
            "del xs[i]\n  return xs",
            "xs[i] = 0\n  return xs",
        ),
        *(
            "return i in xs, xs.count(i), xs == [i]",
            "return xs.index(i)",
            "return max(xs), min(xs), sum(xs)",
        ),
        *(
            "xs.sort(reverse=i > 0)\n  return xs",
            "ys = xs\n  ys += [i]\n  return xs, sorted(xs), any(xs), all(xs)",
        ),
        "a, b, c = xs\n  return c, b, a",
        "d = {x: str(x) for x in xs}\n  return d[i], d.keys(), d.values(), d.items()",
        "d = {x: x for x in xs}\n  d[i] = -1\n  return d, d.get(2), d.get(2, 5), 2 in d, len(d)",
        "d = {x: x for x in xs}\n  return d.setdefault(9, 1), d.pop(i, 0), d.pop(9)",
        "return (4, 5, 6)[i]",
    ],
)
def test_containers(body):
    calls = itertools.product([[], [3, 1, 2], [1, 1, 0, 5]], [-5, -1, 0, 2, 4])
    compare_on(f"def f(xs: List[int], i: int):\n  {body}", list(calls))


def test_tensors_are_shown_as_pytorch_shows_them():
    shapes = [(), (0, 2), (3,), (2, 3), (2, 25), (2, 2, 2), (2, 1, 2, 12)]
    tensors = [
        floats(*shape) * np.float32(scale) for shape in shapes for scale in (1, 1e-3, 1e3, 1e8)
    ]
    tensors += [
        np.array([1e-9, 1.5, np.inf, np.nan]),
        np.array([[1234567, -2]]),
        np.array([2**40]),
        np.array([True]),
    ]
    check(
        "def f(x):\n  return str(x)", *[(np.asarray(tensor),) for tensor in tensors], native=False
    )


def test_lists_of_tensors_compare_by_truth():
    module = load("def f(a: List[Tensor], b: List[Tensor]):\n  return a == b")
    assert_same(module([np.array(1.0)], [np.array(1)]), True)
    with pytest.raises(relight.ExecutionError, match="2 elements is ambiguous"):
        module([np.ones(2)], [np.ones(2)])
