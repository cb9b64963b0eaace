"""A trace of code with Python state is right on later calls, or is refused."""

import collections
import dataclasses
import functools
import itertools
import random
import threading
import types

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.values import floats, to_numpy, to_torch
from torch import nn

import relight

pytestmark = pytest.mark.filterwarnings("ignore::relight.TracerWarning")

STEP = 0
TOTAL = torch.zeros(3)


class Stateful(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x)


def module(body, **attributes):
    """A function that makes a module with these lines as `forward`, and attributes from source."""
    lines = "".join(f"\n    {line}" for line in body.split("; "))
    names = dict(globals())
    exec(f"def step(self, x):{lines}", names)
    return lambda: Stateful(names["step"], **{k: eval(v, names) for k, v in attributes.items()})


def trace(original, shape=(4, 3), **options):
    return relight.trace(original, torch.zeros(shape), engine="python", **options)


@dataclasses.dataclass(slots=True)
class Clock:
    ticks: int = 0


# What the attributes below are made of.
USED = collections, itertools, threading, types


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (module("self.n += 1; return x * self.n", n="0"), "n"),
        (module("self.n += 1; return x * 2 if self.n > 1000 else x", n="0"), "n"),
        (module("y = x + self.phase; self.n += 1; self.phase = self.n // 99; return y", n="0", phase="0"), "n"),
        (module("self.odd = not self.odd; return -x if self.odd is True else x", odd="False"), "odd"),
        (module("y = x + self.first; self.first = False; return y", first="True"), "first"),
        (module("self.seen.append(x); return sum(self.seen)", seen="[]"), "seen"),
        (module("self.seen.append(0); return x + (len(self.seen) > 50)", seen="collections.deque()"), "seen"),
        (module("self.h = x if self.h is None else self.h + x; return self.h", h="None"), "h"),
        (module("y = x + self.pair[0]; self.pair = x, 1; return y", pair="torch.zeros(4, 3), 1"), "pair"),
        (module("if self.mean is None: self.mean = x.mean(); return x - self.mean", mean="None"), "mean"),
        (module("if self.r is None: self.r = torch.rand(3); return x * self.r", r="None"), "r"),
        (module("if self.a is None: self.a = torch.zeros(3); return self.a.add_(1) * x", a="None"), "a"),
        (module("self.o.k[0] += 1; return x * self.o.k[0]", o="types.SimpleNamespace(k=[0])"), r"o.k\[0\]"),
        (module("self.c.ticks += 1; return x * self.c.ticks", c="Clock()"), "c.ticks"),
        (module("self.c = self.c or Clock(); self.c.ticks += 1; return x * (self.c.ticks > 99)", c="None"), "c.ticks"),
        (module("self.t.n = getattr(self.t, 'n', 0) + 1; return x * (self.t.n > 99)", t="threading.local()"), "t.n"),
        (module("self.a[0] += 1; return x * float(self.a[0])", a="np.zeros(1)"), "a"),
        (module("return x * next(self.ids)", ids="itertools.count()"), "ids"),
        (module("return x * next(self.ids)", ids="(n for n in range(9))"), "ids"),
        (module("global STEP; STEP += 1; return x * STEP"), "STEP"),
        (module("return x if random.random() < 1 - 1e-9 else -x"), "random"),
        (module("order = [0]; random.shuffle(order); random.random(); return x[order]"), "random"),
        (module("return x + torch.from_numpy(np.random.rand(3))"), "numpy.random"),
        (module("return x * self.rng.random()", rng="np.random.default_rng(0)"), "rng"),
        (module("return x * self.source.rand()", source="np.random"), "numpy.random"),
    ],
)  # fmt: skip
def test_state_that_affects_later_results_is_refused(make, name):
    original, streams = make(), (random.getstate(), np.random.get_state()[1].tolist())
    before = repr(vars(original))
    with pytest.raises(relight.CompileError, match=f"later calls: the code changes .*`{name}`"):
        trace(original, check_trace=False)
    assert repr(vars(original)) == before
    assert (random.getstate(), np.random.get_state()[1].tolist()) == streams


def test_state_in_closures_classes_and_defaults_is_refused():
    count = 0

    def counting(x):
        nonlocal count
        count += 1
        return x * count

    def remembering(x, seen=[]):  # noqa: B006
        seen.append(1)
        return x * len(seen)

    class Shared(nn.Module):
        made = 0

        @torch.no_grad()
        def forward(self, x):
            type(self).made += 1
            return x * self.made

    for original, name in [(counting, "count"), (remembering, "defaults"), (Shared(), "made")]:
        with pytest.raises(relight.CompileError, match=name):
            trace(original)
    assert (count, remembering.__defaults__, Shared.made) == (0, ([],), 0)


def test_one_method_cannot_change_what_another_reads():
    class Switched(nn.Module):
        gain = 1

        def boost(self, x):
            self.gain = 2
            return x

        def forward(self, x):
            return x * self.gain

    with pytest.raises(relight.CompileError, match="`gain`"):
        relight.trace_module(Switched(), dict.fromkeys(["forward", "boost"], torch.zeros(2)))


def check_later_calls(make, shapes):
    traced, eager = trace(make()), make()
    for x in (floats(*shape) for shape in [(4, 3), (4, 3), *shapes]):
        assert_same(traced(x), to_numpy(eager(to_torch(x))), 4)
    return traced


GRID = "torch.arange(x.size(0))[:, None] * x.size(1) + torch.arange(x.size(1))"
TABLE = "torch.arange(x.size(0))[:, None].cos()"


@pytest.mark.parametrize(
    "make",
    [
        module("self.n += 1; self.last = x; self.log.append(x.sum()); return x * 2", n="0", log="[]"),
        module("self.s['rows'] = max(self.s['rows'], self.n); self.n += 1; return -x", s="{'rows': 0}", n="0"),
        module("self.total = self.total + x.sum(); self.id = next(self.ids); return -x", total="0", ids="itertools.count()"),
        module("self.kept.clear(); self.kept.append(x * 2); return self.kept[0]", kept="[]"),
        module("p = random.uniform(0, 1) + np.random.rand(); return -x if self.drops and p < 1 else x", drops="False"),
        module("if self.w is None: self.w = torch.ones(1) * 3; return x * self.w", w="None"),
        module(f"if self.grid[0].shape != x.shape: self.grid[0] = {GRID}; return x + self.grid[0]", grid="[torch.empty(0)]"),
        module(f"if self.grid.shape != x.shape: self.grid = {GRID}; return x + self.grid", grid="torch.zeros(1)"),
        module(f"if self.key != x.shape: self.key, self.grid = x.shape, {GRID}; return x + self.grid", key="None"),
        module(f"if x.size(0) > self.n: self.n, self.t = x.size(0), {TABLE}; return x * self.t[: x.size(0)]", n="0"),
        module("self.sums[0] += x.sum(); return x + self.sums[0]", sums="[torch.zeros(2, 1, 1)]"),
    ],
)  # fmt: skip
def test_caches_and_state_without_effect_trace_for_any_size(make):
    check_later_calls(make, [(9, 3), (2, 3), (4, 5), (4, 3)])


@pytest.mark.parametrize(
    "make",
    [
        module("if self.n is None: self.n = x.size(0); return x / self.n", n="None"),
        module(f"if self.t is None: self.t = {TABLE}; return x * self.t", t="None"),
        module("y = x * self.n; self.n = x.size(0); return y", n="4"),
        module("n = x.size(0); if n > len(self.t): self.t = torch.linspace(0, 1, n); return x * self.t[:n, None]", t="[]"),
        module(f"n = x.size(0); if n not in self.t: self.t[n] = {TABLE}; return x * self.t[n]", t="{}"),
    ],
)  # fmt: skip
def test_a_cache_that_fits_one_size_is_checked(make):
    traced = check_later_calls(make, [(4, 6)])
    with pytest.raises(ValueError, match="does not fit the trace"):
        traced(floats(2, 3))


def test_lru_cache_keeps_nothing_of_a_recording():
    ramp = functools.lru_cache(lambda n: torch.arange(n)[:, None])
    check_later_calls(lambda: lambda x: x + ramp(x.size(0)), [(4, 6)])
    assert ramp(4).tolist() == [[0], [1], [2], [3]]


def test_a_global_tensor_is_written_in_the_trace_alone():
    traced = trace(lambda x: x + TOTAL.add_(1), (3,))
    assert [traced(np.zeros(3, np.float32))[0] for _ in range(2)] == [1, 2]
    assert not TOTAL.any()


def test_a_trace_that_fits_only_a_first_call_is_refused():
    make = module("if not self.ready: self.ready.fill_(1); return -x", ready="torch.zeros(())")
    with pytest.raises(relight.CompileError, match="on a second call"):
        trace(make())


def test_code_that_seeds_its_own_draws_is_refused():
    with pytest.raises(relight.CompileError, match="seed"):
        trace(module("torch.manual_seed(0); return x + torch.rand(3)")())


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(3)])
@pytest.mark.parametrize("mode", [False, True])
def test_another_mode_raises_where_it_would_matter(layer, mode):
    traced, x = trace(nn.Sequential(nn.ReLU(), layer).train(mode)), floats(4, 3)
    for _ in range(3):
        traced(x)
    for switched in (traced, getattr(traced, "1")):
        switched.train(not mode)
        with pytest.raises(ValueError, match=r"`self\.1` is in \w+ mode"):
            traced(x)
        traced.train(mode)(x)


def test_another_mode_is_fine_where_it_would_not():
    original, x = nn.GRU(3, 2), floats(4, 3)
    assert_same(trace(original).eval()(x), to_numpy(original.eval()(to_torch(x))), 4)


def test_the_check_allows_for_half_precision():
    relight.trace(nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64)).bfloat16(),
                  torch.randn(8, 64).bfloat16())  # fmt: skip
