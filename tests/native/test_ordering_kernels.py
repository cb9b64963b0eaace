"""Sorting and searching in native code: ties, NaN, strides, and keys chosen to be awkward."""

import numpy as np
import pytest
import torch
from support.engines import load, no_fallback, poisoned_memory, saved
from support.values import RNG

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1e-45, 1.0]


def lines(dtype, *sizes):
    """Arrays with distinct values, many ties, extremes, runs, and a cluster beside each scale."""
    count = int(np.prod(sizes))
    if np.dtype(dtype).kind == "f":
        spread, extremes = RNG.standard_normal(count), SPECIAL
    else:
        low, high = (0, 1) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        spread, extremes = RNG.integers(low, high, count, endpoint=True), [low, high, 0, 1]
    scales = 1 << RNG.integers(0, 63, count) * (RNG.random(count) < 0.2)
    for values in (
        spread,
        RNG.integers(0, 3, count),
        RNG.choice(extremes, count),
        np.sort(spread),
        scales + RNG.integers(0, 2, count),
    ):
        yield values.astype(dtype).reshape(sizes)


def check(source, calls, reference=None, tolerance=0.0):
    """Results are PyTorch's for `reference`, and the Python engine's, and nothing leaves the plan."""
    archive = saved(source)
    native, python = load(archive), load(archive, "python")
    reference = reference or torch.jit.CompilationUnit(source + "\n").f
    for number, args in enumerate(calls):
        if not number:
            assert native.explain(*args).fallbacks == ()
        with no_fallback(), poisoned_memory():
            actual = native(*args)
        given = [torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in args]
        for expected in (reference(*given), python(*args)):
            for ours, theirs in zip(actual, expected, strict=True):
                np.testing.assert_allclose(
                    ours, np.asarray(theirs), tolerance, tolerance, strict=True
                )
                assert tolerance or np.array_equal(ours, theirs, equal_nan=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int16, np.uint8, bool])
def test_a_sort_is_stable_either_way_and_along_any_dimension(dtype):
    source = """def f(x):
  return x.sort(stable=True, dim=1) + x.t().sort(stable=True, dim=0, descending=True)"""
    lengths = (7, 8, 25, 96, 97, 700, 9000, 1, 0)
    check(source, [(x,) for length in lengths for x in lines(dtype, 3, length)])


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_topk_gives_the_start_of_a_stable_sort(dtype):
    def reference(x, k):
        both = (x.sort(stable=True, descending=each) for each in (True, False))
        return [part[:, :k] for pair in both for part in pair]

    shapes = [(500, 5), (63, 2), (64, 2), (5000, 100), (5001, 619), (90, 90), (300, 1), (300, 0)]
    calls = [(x, k) for length, k in shapes for x in lines(dtype, 2, length)]
    check("def f(x, k: int):\n  return x.topk(k) + x.topk(k, largest=False)", calls, reference)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_order_statistics(dtype):
    source = """def f(x):
  return x.median(0)[0], x.nanmedian(0)[0], x.median(), x.kthvalue(3, 0)[0], x.kthvalue(2, 1)[0]"""
    check(source, [(x,) for length in (5, 50, 201, 4000) for x in lines(dtype, length, 4)])


def test_modes_and_quantiles():
    source = """def f(x):
  levels = torch.tensor([0.0, 0.3, 1.0])
  return x.round().mode(1)[0], x.quantile(levels, 1), x.nanquantile(0.6)"""
    calls = [(RNG.standard_normal((4, n), np.float32),) for n in (5, 50, 333)]
    check(source, calls, tolerance=1e-5)


@pytest.mark.filterwarnings("ignore:torch.searchsorted")
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_searches_agree_even_on_unsorted_rows(dtype):
    source = """def f(x, y):
  return (torch.searchsorted(x, y), torch.searchsorted(x, y, right=True),
    torch.bucketize(y.t(), x[1]), torch.isin(y, x), torch.isin(x, y[0], invert=True))"""
    pairs = (zip(lines(dtype, 3, n), lines(dtype, 3, 40)) for n in (9, 16, 300, 1, 0))
    check(source, [pair for each in pairs for pair in each])


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_running_extremes(dtype):
    calls = [(x,) for length in (9, 40, 1) for x in lines(dtype, 5, length)]
    check("def f(x):\n  return x.cummax(1) + x.cummin(0)", calls)


def test_logcumsumexp_neither_overflows_nor_loses_infinities():
    calls = [(x * 300,) for x in lines(np.float64, 50, 4)]
    check("def f(x):\n  return x.logcumsumexp(1), x.logcumsumexp(0)", calls, tolerance=1e-13)
