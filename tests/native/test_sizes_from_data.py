"""One plan serves every count that a mask or a computed int may give, from 0 up."""

import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.against_torch import check
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback, saved
from support.values import floats, to_numpy, to_torch

import relight

# The rows of `x`, and how many of them the mask `m` keeps. The first two calls are recorded.
CALLS = [(5, 1), (6, 1), (150, 70), (9, 0), (0, 0), (1, 1), (200, 200), (9, 2), (64, 63)]


def arguments(rows, kept):
    """`k` has an int from 0 to 4 for each row, and 0 wherever `m` is false."""
    rng = np.random.default_rng(rows + kept)
    mask = rng.permutation(rows) < kept
    return floats(rows, 3), mask, rng.integers(1, 5, rows) * mask


def check_one_plan(body, calls=CALLS, scale=30):
    archive = saved("def f(x, m, k):\n  " + body.replace("; ", "\n  "))
    ours, theirs, plans = load(archive), torch.jit.load(io.BytesIO(archive)), set()
    for number, call in enumerate(calls):
        args = arguments(*call)
        written = to_torch(args)
        with torch.jit.optimized_execution(False):
            expected = to_numpy((theirs(*written), written))
        with no_fallback():
            assert_same((ours(*args), args), expected, scale)
        if number:
            plans.add(ours.forward._dispatcher.family.plans_made)
    assert len(plans) == 1
    assert ours.explain(*arguments(*calls[1])).fallbacks == ()
    return ours


@pytest.mark.parametrize(
    "body",
    [
        "return x[m], x[m].sum(0), x[~m] * 2, x.t()[:, m], x[m].size(0)",
        "y = x * m[:, None]; return y[y > 0], y.t()[y.t() < 0], x.masked_select(m[:, None])",
        "y = x * m[:, None]; return y.nonzero(), torch.where(y.t() > 0), m.argwhere()",
        "y = x * 1.5; y[y >= 1] -= 1; y[m] = x[m].flip(1); return y",
        "x[m] = x[m] * 2; return x[x > 1]",
        "return x[m][x[m][:, 0] > 0].softmax(1) @ x[~m].t()",
        "return x.masked_scatter(m[:, None], x[m] + 1)",
        "return torch._unique2(k[m], True, True, True), torch.unique_consecutive(k, True, True)",
        "return aten.unique_dim((x[m] > 0).long(), 0, True, True, True)",
        "return x.repeat_interleave(k, 0), torch.repeat_interleave(k)",
        "return k[m].bincount(), k.bincount(None, 3)",
        "return aten.one_hot(torch.cat([k, torch.zeros(1, dtype=torch.long)]))",
        "n = x[m].size(0); return torch.triu_indices(n, n, 1), torch.tril_indices(n, 5, -2)",
        "n = int(m.sum()); return torch.linspace(-1, n, n), torch.arange(n, 0, -2)",
        "n = int(m.sum()); return torch.arange(0., n), x[:n], x[n:], torch.ones(n, 2), [n + 1]",
        "n = m.sum(); return x[:n].sum(0), torch.zeros(int(m.float().sum()))",
        "return torch.cat([x, torch.ones(1, 3)])[int(m.sum())]",
        "return torch.zeros(5, 3).index_add(0, k[m], x[m]), x[m].sort(0)[0], x[m].cumsum(0)",
        "y = torch.cat([x, x[:, :1]], 1); z = y.repeat([1, 2]); return y[m], z.index_put([m], z[m], True)",
    ],
)
def test_one_plan_serves_every_count(body):
    check_one_plan(body)


@pytest.mark.parametrize(
    "energy",
    [
        "x[m].sin().sum() + x[x > 0].square().sum()",
        "(x.masked_select(m[:, None]).exp().sum() + 1).log()",
        "x.repeat_interleave(k, 0).cos().sum() + x.masked_scatter(m[:, None], x[m] * 2).sum()",
        "torch.zeros(5, 3).index_add(0, k[m], x[m].norm(2, 1, True) * x[m]).tanh().sum()",
        "x.index_put([m], x[m].square()).sin().sum()",
    ],
)
def test_gradients_pass_through_every_count(energy):
    check_one_plan(
        f"x = x.detach().requires_grad_(True); return torch.autograd.grad([{energy}], [x])"
    )


@pytest.mark.parametrize("name", ["triu_indices", "tril_indices"])
def test_one_plan_serves_every_triangle(name):
    source = f"def f(x, y, k):\n  return torch.{name}(x.size(0), y.size(0), int(k))"
    modules = [load(source, engine) for engine in ENGINES]
    for rows, columns, offset in itertools.product((3, 4, 0, 1), (2, 5, 0), (-9, -2, 0, 1, 4)):
        expected = getattr(torch, name)(rows, columns, offset).numpy()
        for module in modules:
            assert_same(module(floats(rows), floats(columns), np.array(offset)), expected)
    assert modules[1].forward._dispatcher.family.plans_made <= 3


def test_an_operator_that_needs_the_very_count_is_still_right():
    source = "def f(x, m, k):\n  n = x[m].size(0)\n  return str(n), [i * i for i in range(n)]"
    check(source, *[arguments(9, kept) for kept in (2, 2, 3, 0, 2)], native=False)


def test_counts_that_were_equal_may_part():
    check_one_plan("return x[m][:, None] * x[~m]", [(4, 2), (6, 3), (6, 1), (7, 7), (9, 4)])


def test_a_guard_that_fails_after_a_store_leaves_the_argument_alone():
    module = load("def f(x, m, k):\n  x[0] += 1\n  return x[m] + x[:2]")
    for rows in (5, 6, 7):
        module(*arguments(rows, 2))
    x, mask, counts = arguments(8, 3)
    before = x.copy()
    with pytest.raises(RuntimeError, match="broadcast"):
        module(x, mask, counts)
    assert_same(x, np.concatenate([before[:1] + 1, before[1:]]))


@pytest.mark.parametrize("size", [-1, 1 << 62, -(1 << 63)])
def test_a_computed_size_that_is_absurd_is_an_error(size):
    module = load("def f(n):\n  return torch.ones(int(n), 4).cumsum(0)")
    for n in (3, 4):
        assert module(np.array(n)).shape == (n, 4)
    with pytest.raises((relight.Error, MemoryError)):
        module(np.array(size))
    with no_fallback():
        assert_same(module(np.array(9))[-1], np.full(4, 9, np.float32))


def test_concurrent_calls_have_their_own_counts():
    module = check_one_plan("return (x[m] @ x[m].t()).sum(1)")

    def agrees(number):
        x, mask, counts = arguments(300, number)
        return np.allclose(module(x, mask, counts), (x[mask] @ x[mask].T).sum(1), atol=1e-2)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(300)))
