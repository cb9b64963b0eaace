"""`relight.Limits`, and the default limit on call depth."""

import contextlib
import copy
import io
import itertools
import pickle
import resource
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.against_torch import torch_call
from support.archives.records import rewritten
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback, saved
from support.values import floats
from torch import nn

import relight
from relight import LimitError, Limits
from relight.api import limits
from relight.tensor.array_counter import ArrayCounter

MEMORY = 8 << 20


@pytest.fixture
def running_out(monkeypatch):
    """The limits' clock stands still, except that it races from a moment into this block."""
    clock = SimpleNamespace(now=0.0, step=0.0)

    def monotonic():
        clock.now += clock.step
        return clock.now

    monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=monotonic))

    @contextlib.contextmanager
    def block():
        timer = threading.Timer(0.05, setattr, (clock, "step", 100.0))
        timer.start()
        try:
            with pytest.raises(LimitError, match="limit of 1 seconds"):
                yield
        finally:
            timer.join()
            clock.step = 0.0

    return block


def spin(x, n: int):
    total = 0
    for i in range(n):
        total = (total * 3 + i) % 7
    return total


def spin_within(x, n: int):
    return x + spin(x, n)


def spin_forked(x, n: int):
    return x + torch.jit.wait(torch.jit.fork(spin, x, n))


ENDLESS = {
    "scalar": spin,
    "scalar within": spin_within,
    "rolled": "def f(x, n: int):\n  for i in range(n):\n    x = (x * 0.5).tanh() + 1\n  return x",
    "text": "def f(x, n: int):\n  for i in range(n):\n    x = x + len(str(i))\n  return x",
    "forked": spin_forked,
    "folded": "def f(x, n: int):\n  y = torch.ones(3)\n  for i in range(n):\n    y = y.cos()\n  return x * int(y.sum())",
    "one operator": "def f(x, n: int):\n  return x + math.factorial(n)",
}


@pytest.mark.parametrize("engine", [*ENGINES, "auto"])
@pytest.mark.parametrize("name", ENDLESS)
def test_time_runs_out_and_the_module_goes_on(name, engine, running_out):
    archive, x = saved(ENDLESS[name]), floats(3)
    module = load(archive, engine, limits=Limits(seconds=1))
    expected, _ = torch_call(torch.jit.load(io.BytesIO(archive)), (x, 9))
    for _ in range(2):
        assert_same(module(x, 9), expected)
        with running_out():
            module(x, 1 << 50)
    assert_same(module(x, 9), expected)


@pytest.mark.parametrize("name", ["scalar", "rolled"])
def test_time_runs_out_in_native_code(name, monkeypatch):
    module, ticks = load(ENDLESS[name], limits=Limits(seconds=1)), itertools.count(100, 100)
    compiled = module.forward._dispatcher.entries
    clock = SimpleNamespace(monotonic=lambda: next(ticks) if compiled else 0)
    monkeypatch.setattr(limits, "time", clock)
    with no_fallback(), pytest.raises(LimitError):
        module(floats(3), 2_000_000_000)


def test_time_runs_out_between_the_steps_of_a_plan(running_out):
    source = "def f(x):\n" + "  x = (x @ x).tanh()\n" * 200 + "  return x"
    module = load(source, limits=Limits(seconds=1))
    for size in (100, 200):
        module(floats(size, size))
    x = floats(1500, 1500)
    with no_fallback(), running_out():
        module(x)


def test_time_runs_out_in_a_native_loop_of_slow_trips(running_out):
    source = """def f(n: int, trips: int):
      xs = [0] * n
      for i in range(trips):
        xs.append(xs.pop(0))
      return len(xs)"""
    module = load(source, limits=Limits(seconds=1))
    assert module(3, 3) == 3
    with no_fallback(), running_out():
        module(3_000_000, 1 << 50)


def test_planning_is_not_charged_to_the_call(monkeypatch):
    from relight.native.regions import plan

    clock, schedule = SimpleNamespace(now=0.0), plan.schedule
    monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(
        plan, "schedule", lambda *args: (setattr(clock, "now", 9), schedule(*args))[1]
    )
    module = load("def f(x):\n  return [x + 1]", limits=Limits(seconds=1))
    assert (module(np.zeros(2))[0].tolist(), clock.now) == ([1, 1], 9)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


GREEDY = {
    "zeros": "return torch.zeros(n).sum(0, True) + torch.ones(n)",
    "outer product": "y = torch.arange(n // 1000)\nreturn (y[:, None] * y).sum()",
    "expanded": "return x[:1].expand(n).sum()",
    "expanded product": "y = x[:1].expand(1, n)\nreturn aten.linear(y, y)",
    "overlapping write": "return torch.zeros(n // 500).as_strided([n // 1000] * 2, [1, 1]).fill_(1)",
    "many tensors": "return [x.repeat([n // 10000]) + i for i in range(n // 1000)]",
    "many masks": "y = torch.ones(n // 1000)\nreturn [y.nonzero() for i in range(n // 1000)]",
    "layer": "y = torch.ones(n // 1000, 1)\nreturn aten.linear(y, y)",
    "convolution": "y = torch.ones(1, 1, n // 2000)\nreturn torch.conv1d(y, y, None, 1, n // 4000)",
    "padded convolution": "return torch.conv1d(x[None, None], x[None, None], None, n, n)",
    "random": "return torch.rand(n).numel() + torch.randperm(n).numel()",
    "window": "return torch.hann_window(n)",
    "resized": "return aten.upsample_linear1d(x[None, None], [n], False)",
    "pooled": "return aten.adaptive_avg_pool1d(x[None, None], [n])",
    "triangle": "return torch.tril_indices(n // 1000, n // 1000)",
    "distances": "return torch.pdist(torch.ones(n // 1000, 1))",
    "grid": "return aten.affine_grid_generator(torch.ones(1, 2, 3), [1, 1, 2, n], False)",
    "many views": "return len(x[:1].expand(n).unbind(0))",
    "empty pieces": "return len(x[:0].chunk(n)), len(x.tensor_split(n))",
    "tolist": "xs: List[float] = x[:1].expand(n).tolist()\nreturn len(xs)",
    "repeated list": "return len([1.5] * n)",
    "appended list": "xs = [0]\nfor i in range(n):\n  xs.append(i)\nreturn len(xs)",
    "lists of lists": "return len([[i] * 1000 for i in range(n // 1000)])",
    "doubled list": "xs = [0]\nwhile len(xs) < n:\n  xs += xs\nreturn len(xs)",
    "shared lists": "return [[[0] * (n // 100000)] * (n // 100000)] * (n // 100000)",
    "their text": "return len(str([[[0] * (n // 100000)] * (n // 100000)] * (n // 100000)))",
    "doubled string": "s = 'a'\nwhile len(s) < n:\n  s = s + s\nreturn len(s)",
    "padded string": "return len('a'.center(n))",
    "replaced string": "s = 'a'.zfill(n // 1000)\nreturn len(s.replace('0', s))",
    "dict": "d = {0: 'a'}\nfor i in range(n):\n  d[i] = 'a'.zfill(500)\nreturn len(d)",
}


@pytest.fixture(params=[*ENGINES, "without LLVM"])
def metered_engine(request, monkeypatch):
    if request.param in ENGINES:
        return request.param
    monkeypatch.setattr(limits, "_counter_class", lambda: ArrayCounter)
    return "native"


@pytest.mark.parametrize("name", GREEDY)
def test_memory_is_refused_before_it_is_taken(name, metered_engine):
    body = GREEDY[name].replace("\n", "\n  ")
    archive, x = saved(f"def f(x, n: int):\n  {body}"), floats(3)
    module = load(archive, metered_engine, limits=Limits(memory=MEMORY))
    expected, _ = torch_call(torch.jit.load(io.BytesIO(archive)), (x, 2000))
    assert_same(module(x, 2000), expected)
    before = peak_bytes()
    with pytest.raises(LimitError, match=f"{MEMORY:,} bytes"):
        module(x, 10**8)
    # Each would take 100 MB at the least, and planning takes some of its own.
    assert peak_bytes() - before < 64 << 20
    assert_same(module(x, 2000), expected)


def test_memory_that_is_freed_is_given_back(metered_engine):
    source = """def f(x):
      total = 0
      for i in range(40):
        x = (x + 1).sort()[0]
        total += len([i] * 50000) + len(str(i).zfill(1000000))
      return x, total"""
    module = load(source, metered_engine, limits=Limits(memory=MEMORY))
    for _ in range(2):
        result, total = module(np.zeros(100_000))
        assert (set(result.tolist()), total) == ({40}, 40 * 1_050_000)


def test_a_steady_plan_is_held_to_the_limit_at_any_size():
    module = load("def f(x):\n  return (x[:, None] * x).sum(0)", limits=Limits(memory=MEMORY))
    for size in (5, 6):
        module(np.ones(size))
    with no_fallback():
        assert module(np.ones(70)).tolist() == [70] * 70
    with pytest.raises(LimitError):
        module(np.ones(100_000))


@pytest.mark.parametrize("engine", ENGINES)
def test_the_limit_stays_within_the_call(engine):
    module = load("def f(x):\n  return x + 1", engine, limits=Limits(memory=MEMORY))
    result = module(np.zeros(100_000))
    assert np.zeros(2 * MEMORY).size and (result + np.ones((100, 1))).sum() == 2e7
    del module
    # Only NumPy's own memory goes back to the allocator that counted it.
    if engine == "python":
        result.resize(10, refcheck=False)
    assert result[:10].tolist() == [1] * 10


class Restoring(nn.Module):
    def __init__(self, trips, size):
        super().__init__()
        self.trips, self.size, self.table = trips, size, torch.zeros(1)

    @torch.jit.export
    def __getstate__(self):
        return self.trips, self.size, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[int, int, bool]):
        self.trips, self.size, self.training = state
        self.table = torch.zeros(self.size)
        for _ in range(self.trips):
            self.table += 1


def test_loading_is_bounded(running_out, metered_engine):
    both = Limits(seconds=1, memory=MEMORY)
    assert load(Restoring(3, 2), limits=both).table.tolist() == [3, 3]
    endless = saved(Restoring(1 << 50, 2))
    with running_out():
        load(endless, limits=both)
    for greedy in (Restoring(1, MEMORY), nn.Linear(1500, 1500)):
        with pytest.raises(LimitError, match="memory"):
            load(greedy, metered_engine, limits=both)
    padded = rewritten(endless, {"data.pkl": lambda data: data[:2] + b"]" * 10**6 + data[2:]})
    with pytest.raises(LimitError, match="memory"):
        load(padded, limits=both)


@pytest.mark.parametrize(
    "derive", [copy.deepcopy, relight.freeze, lambda module: pickle.loads(pickle.dumps(module))]
)
def test_copies_keep_the_limits(derive):
    module = load("def f(n: int):\n  return torch.ones(n)", limits=Limits(memory=MEMORY))
    twin = derive(module.eval())
    assert twin(2).tolist() == [1, 1]
    for call in (twin, twin.warmup):
        with pytest.raises(LimitError):
            call(MEMORY)


@pytest.mark.parametrize("value", [0, -1, float("nan"), "1", True])
def test_a_limit_is_a_positive_number(value):
    for name in ("seconds", "memory"):
        with pytest.raises(relight.Error, match=name):
            Limits(**{name: value})
    with pytest.raises(TypeError, match="Limits"):
        relight.load(io.BytesIO(), limits=value)


@pytest.mark.parametrize("engine", [*ENGINES, "auto"])
def test_calls_nest_100_deep_and_no_deeper_than_python_allows(engine):
    """PyTorch saves no recursion, so this edits what it saved."""
    archive = saved("def f(x, n: int):\n  if n > 0:\n    x = torch.neg(x)\n  return x")
    call = b"torch.add((self).forward(x, torch.sub(n, 1)), 1)"
    changes = {"code/__torch__.py": lambda code: code.replace(b"torch.neg(x)", call)}
    module = load(rewritten(archive, changes), engine)
    for _ in range(2):
        assert module(np.zeros(1), 100).tolist() == [100]
        with pytest.raises(LimitError, match="recursion limit"):
            module(np.zeros(1), 10**6)
