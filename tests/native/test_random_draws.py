"""Plans draw PyTorch's stream, in order, and share it with the Python engine and each other."""

import io
import threading

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.engines import load, no_fallback, saved
from support.targets import CPUS, FOREIGN_TARGETS, object_code, use_cpu
from support.values import floats, to_numpy, to_torch

import relight

SEED = load("def f(n: int):\n  torch.manual_seed(n)", "python")
NEXT = "def f():\n  return torch.randn(1, dtype=torch.float64), torch.randint(1 << 30, [2])"
NEXT_IN_PYTHON, NEXT_IN_TORCH = load(NEXT, "python"), torch.jit.load(io.BytesIO(saved(NEXT)))


def seed_both(number):
    SEED(number)
    torch.manual_seed(number)


def assert_streams_agree():
    """It also leaves a spare normal number, or takes one."""
    assert_same(NEXT_IN_PYTHON(), to_numpy(NEXT_IN_TORCH()))


def check_draws(source, calls, exactly=False):
    archive = saved(source)
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    seed_both(5)
    for args in calls:
        with torch.jit.optimized_execution(False):
            expected = to_numpy(theirs(*to_torch(args)))
        with no_fallback():
            actual = ours(*args)
        assert_same(actual, expected)
        assert not exactly or all(map(np.array_equal, actual, expected))
        assert_streams_agree()
    assert ours.explain(*args).fallbacks == ()
    return ours.forward._dispatcher.family.plans_made


COUNTS = [40, 41, 5, 15, 16, 17, 6, 32, 255, 256, 257, 623, 624, 1300]
EXACT = """def f(x):
    n = x.size(0)
    return [torch.rand(n), torch.rand(n, dtype=torch.float64), torch.rand_like(x.half()),
        torch.randint(-3, n, [n]), torch.randint(-5, 1 << 62, [n]), torch.randperm(n),
        torch.bernoulli(x.sigmoid().round() * 0.75), torch.dropout(x, 0.5, True),
        x.long().random_(-9223372036854775807 - 1, None), x.int().random_()]
"""
ROUNDED = """def f(x):
    n = x.size(0)
    return [torch.randn(n), torch.randn(n, dtype=torch.float64), torch.randn_like(x.half()),
        torch.zeros(n, 2)[:, 0].normal_(1.0, 3.0), torch.normal(x, x.abs()), torch.normal(x, 2.0),
        x.clone().exponential_(2.0), x.clone().uniform_(-2.0, 5.0), x.clone().geometric_(0.3),
        torch.randn(n, dtype=torch.complex64).imag]
"""


@pytest.mark.parametrize(("source", "exactly"), [(EXACT, True), (ROUNDED, False)], ids=["", "~"])
def test_one_plan_draws_any_count(source, exactly):
    assert check_draws(source, [(floats(count),) for count in COUNTS], exactly) == 2


@pytest.mark.parametrize("cpu", CPUS[1:2])
def test_older_processors_draw_the_same(monkeypatch, cpu):
    use_cpu(monkeypatch, cpu)
    check_draws("def f(x):\n  return torch.randn_like(x)", [(floats(700),)])


@pytest.mark.parametrize("target", FOREIGN_TARGETS)
def test_draws_compile_for_other_processors(monkeypatch, target):
    module = load("def f(x):\n  return torch.randn_like(x)")
    assert b"draws" in object_code(monkeypatch, target, module, floats(40))


def test_categories():
    source = """def f(w):
        return [torch.multinomial(w, 1), torch.multinomial(w[0], 3), torch.multinomial(w, 300, True)]
    """
    check_draws(source, [(np.abs(floats(2, count)),) for count in (7, 50, 30000)], exactly=True)


def test_a_seed_that_changes_takes_no_new_plan():
    source = "def f(x, seed: int):\n  a = torch.randn(3)\n  torch.manual_seed(seed)\n  return a, torch.randn_like(x)"
    seeds = [1, 2, 3, 4, -9, 1 << 40, 2, 0]
    assert check_draws(source, [(floats(3), seed) for seed in seeds]) <= 3


def test_draws_that_look_alike_or_go_unused_still_happen():
    source = """def f(x):
        rank = torch.rand(700).dim() + torch.randn(3).dim()
        return rank, torch.rand(4) - torch.rand(4), torch.randn(0), torch.randperm(1)
    """
    check_draws(source, [(floats(1),)] * 3)


def test_each_trip_of_a_long_loop_draws_anew():
    source = """def f(x):
        rows = []
        for t in range(3000):
            x = 0.5 * x + torch.randn(3) + torch.rand(3)
            rows.append(x)
        return torch.stack(rows)
    """
    check_draws(source, [(floats(3),)] * 2)


def test_gradients_pass_through_dropout():
    source = """def f(x):
        x = x.detach().requires_grad_(True)
        gradient = torch.autograd.grad([(torch.dropout(x, 0.4, True) * x).sum()], [x])[0]
        assert gradient is not None
        return gradient
    """
    check_draws(source, [(floats(4, 5),)] * 2)


def test_a_plan_that_fails_has_drawn_nothing():
    source = """def f(x, index):
        noise = torch.randn(5)
        if bool(x.sum() > 0):
            noise = noise + torch.rand(5)
        return noise[index] + torch.rand(1)
    """
    ours, theirs = load(source), torch.jit.load(io.BytesIO(saved(source)))
    seed_both(1)
    for sign in (1, 1, -1, 1, -1, -1, 1):
        args = np.full(2, sign, np.float32), np.array([3])
        assert_same(ours(*args), to_numpy(theirs(*to_torch(args))))
    args = args[0], np.array([9])
    with pytest.raises(relight.ExecutionError, match="out of range"):
        ours(*args)
    with pytest.raises(RuntimeError):
        theirs(*to_torch(args))
    assert_streams_agree()


def test_an_unused_draw_that_no_memory_could_hold_fails_as_it_does_cold():
    module = load("def f(n: int):\n  return torch.rand(n).dim(), torch.rand(1)")
    for count in range(2, 8):
        module(count)
    with pytest.raises(relight.ExecutionError, match=r"(?i)memory|allocate"):
        module(1 << 50)


def test_control_flow_on_draws_keeps_their_order():
    source = """def f(weights, most: int):
        tokens: List[int] = []
        level = torch.zeros(3)
        while len(tokens) < most:
            noise = torch.randn(3)
            token = int(torch.multinomial(weights, 1))
            tokens.append(token)
            if token == 0:
                torch.manual_seed(len(tokens))
            elif float(torch.rand(1)) < 0.3:
                level = level + torch.rand(3)
            level = level + noise + torch.randn(3)
        return tokens, level
    """
    ours, theirs = load(source), torch.jit.load(io.BytesIO(saved(source)))
    seed_both(4)
    for most in (5, 30, 0, 12, 9):
        args = np.abs(floats(4)), most
        assert_same(ours(*args), to_numpy(theirs(*to_torch(args))))
        assert_streams_agree()


def test_explaining_draws_nothing():
    seed_both(2)
    assert load(NEXT).explain().fallbacks == ()
    assert_streams_agree()


def test_threads_share_out_one_stream():
    source = "def f(x):\n  return torch.randint(1 << 62, [700]) + (x @ x).sum().long()"
    modules, x, drawn = (
        [load(source), load(source), load(source, "python")],
        np.zeros((200, 200)),
        [],
    )
    for module in modules:
        module(x)
    seed_both(3)
    threads = [
        threading.Thread(target=lambda f: drawn.extend([f(x) for _ in range(60)]), args=(module,))
        for module in modules
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = [torch.randint(1 << 62, [700]).tolist() for _ in range(180)]
    assert sorted(each.tolist() for each in drawn) == sorted(expected)
