"""Integer division, powers and shifts by any value, in native code."""

import itertools
import math

import numpy as np
import pytest
from support.against_torch import check
from support.engines import load, no_fallback

import relight

DTYPES = (np.int64, np.int32, np.int8, np.uint8)


def edge_pairs(dtype):
    limits = np.iinfo(dtype)
    edges = [0, 1, 2, 3, 7, 63, 64, 100, 2**31 - 1, 2**31, 2**53 + 1, limits.max, limits.max + 1]
    values = sorted({n for edge in edges for n in (edge, -edge) if limits.min <= n <= limits.max})
    return list(itertools.product(values, repeat=2))


def toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_division_is_exact_and_wraps_around(dtype):
    source = "def f(a, b):\n  return a // b, a % b, a.div(b, rounding_mode='trunc'), a.fmod(b)"
    pairs = [(a, b) for a, b in edge_pairs(dtype) if b]
    exact = [(a // b, a % b, toward_zero(a, b), a - toward_zero(a, b) * b) for a, b in pairs]
    expected = (np.array(exact, object) % 2**64).astype(np.uint64).astype(dtype).T
    model, args = load(source), np.array(pairs, dtype).T.copy()
    assert model.explain(*args).fallbacks == ()
    with no_fallback():
        np.testing.assert_array_equal(model(*args), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers_shifts_and_common_divisors(dtype):
    pairs = edge_pairs(dtype)
    check("def f(a, b):\n  return a.pow(b), a << b, a >> b", tuple(np.array(pairs, dtype).T.copy()))
    pairs = [pair for pair in pairs if min(pair) >= -np.iinfo(dtype).max]
    with no_fallback():
        found = load("def f(a, b):\n  return a.gcd(b)")(*np.array(pairs, dtype).T.copy())
    assert found.tolist() == [math.gcd(*pair) for pair in pairs]


def test_a_zero_divisor_raises_in_a_hot_call_even_if_the_result_is_unused():
    model = load("def f(a, b):\n  c = a % b\n  return (a // b)[:, :1]")
    dividends = np.arange(12).reshape(4, 3)
    model(dividends, np.array([1, 2, 3]))
    with pytest.raises(relight.ExecutionError, match="division by zero"):
        model(dividends, np.array([1, 2, 0]))
    assert model(dividends[:0], np.array([1, 2, 0])).shape == (0, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_divide_and_round_down_as_in_pytorch(dtype):
    values = [0.0, 0.1, 1.0, 0.3, 7.5, 1e30, np.inf, np.nan]
    pairs = itertools.product([*values, *np.negative(values)], repeat=2)
    check("def f(a, b):\n  return a // b", tuple(np.array([*pairs], dtype).T.copy()))
