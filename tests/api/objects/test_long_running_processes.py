"""What a long-running process relies on: threads, forks, pickles, memory, and plans that hold."""

import _thread
import copy
import io
import multiprocessing
import pickle
import pickletools
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.against_torch import torch_call
from support.comparing import assert_same
from support.engines import ENGINES, finish_compiling, load, no_fallback, saved
from support.values import floats
from torch import nn

import relight


class Mixed(nn.Module):
    """Has a plan, a rolled loop, a step in NumPy and scalar code."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.cell = nn.Linear(8, 16), nn.LayerNorm(16), nn.GRU(16, 4)

    def forward(self, x):
        fraction, power = self.cell(self.norm(self.first(x)).softmax(-1))[0].sort(0)[0].frexp()
        return fraction * 2.0**power

    @torch.jit.export
    def count(self, n: int):
        return sum([i * i % 7 for i in range(n)])


@pytest.fixture
def quick_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    finish_compiling()
    sys.setswitchinterval(usual)


@pytest.mark.parametrize("limits", [None, relight.Limits(seconds=600, memory=64 << 20)])
@pytest.mark.parametrize("engine", ["native", "auto"])
def test_threads_share_a_module_from_its_first_call(engine, limits, quick_switches):
    theirs = torch.jit.script(Mixed().eval())
    inputs = [floats(length, 2, 8) for length in (1, 2, 3, 5, 20, 33, 40, 47)]
    expected = [torch_call(theirs, (x,))[0] for x in inputs]
    module = load(theirs, engine, limits=limits)

    def work(number):
        which = number * 5 % len(inputs)
        assert_same(module(inputs[which]), expected[which])
        assert module.count(number) == sum(i * i % 7 for i in range(number))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(240)))
    assert module._relight_model.engine.family.plans_made or engine == "auto"


def test_a_module_goes_on_after_an_interrupt():
    module = load("def f(x, n: int):\n  for _ in range(n):\n    x = x.cos()\n  return x")
    x, (expected, _) = floats(3), torch_call(torch.cos, (np.zeros(3, np.float32),))
    with no_fallback():
        module(x, 1)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, _thread.interrupt_main).start()
            module(x, 2_000_000_000)
        assert_same(module(x * 0, 1), expected)


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.calls, self.seen = nn.Linear(3, 3), 0, [0]
        self.register_buffer("total", torch.zeros(3))
        self.last = self.total[1:]

    def forward(self, x):
        self.calls += 1
        self.seen.append(self.calls)
        self.total += self.layer(x)
        return self.last * len(self.seen)


def call_in_child(module, x):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put([module(x), module(x)]))
    child.start()
    child.join()
    assert child.exitcode == 0
    return results.get()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("way", ["fork", "pickle", "deepcopy"])
def test_a_module_survives_with_its_state(way, engine):
    theirs, x = torch.jit.script(Summing()), floats(3)
    module = load(theirs, engine)
    expected = [torch_call(theirs, (x,))[0] for _ in range(5)]
    assert_same([module(x) for _ in range(3)], expected[:3])
    if way == "fork":
        later = call_in_child(module, x)
    else:
        twin = pickle.loads(pickle.dumps(module)) if way == "pickle" else copy.deepcopy(module)
        assert twin._relight_model.engine.mode == engine
        later = [twin(x), twin(x)]
    assert_same(later, expected[3:])
    assert_same(module(x), expected[3])


def test_a_pickle_is_an_archive():
    theirs, x = nn.Sequential(nn.Linear(3, 2), nn.Tanh()), floats(3)
    for module, eager in (
        (relight.script(theirs), theirs),
        (getattr(load(theirs), "0"), theirs[0]),
    ):
        pickled, (expected, _) = pickle.dumps(module), torch_call(eager, (x,))
        assert_same(pickle.loads(pickled)(x), expected)
        (archive,) = (arg for _, arg, _ in pickletools.genops(pickled) if isinstance(arg, bytes))
        assert_same(torch_call(torch.jit.load(io.BytesIO(archive)), (x,))[0], expected)


@pytest.mark.parametrize("engine", [*ENGINES, "auto"])
def test_dropping_a_module_frees_all_that_its_calls_made(engine):
    archive = saved(Mixed().eval())

    def use():
        module = load(archive, engine)
        for length in (2, 3, 30, 31):
            module.warmup(floats(length, 2, 8))
            module(floats(length, 2, 8))
        module.count(1000)
        finish_compiling()
        plans = module.forward._dispatcher.variants.plans.values()
        tables = [plan.table for plan in plans]
        weights = [array.base for array in module.state_dict().values()]
        return [*map(weakref.ref, [module._relight_object, *plans, *tables, *weights])]

    references = use()
    assert [reference() for reference in references] == [None] * len(references)


class Exposed(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.zeros(4))

    def forward(self, x):
        self.state += 1
        return x * 2

    @torch.jit.export
    def get(self):
        return self.state


@pytest.mark.parametrize("engine", ENGINES)
def test_an_argument_may_alias_the_state(engine):
    module = load(Exposed(), engine)
    for _ in range(2):
        assert module(np.ones(4, np.float32)).tolist() == [2] * 4
    assert module(module.get()).tolist() == [6] * 4
    assert module(module.state).tolist() == [8] * 4
    assert module(module.get()[:2]).tolist() == [10] * 2
    assert module(np.ones(4, np.float32)).tolist() == [2] * 4


@pytest.mark.parametrize("engine", ENGINES)
def test_odd_arrays_follow_a_plan_for_plain_ones(engine):
    module = load("def f(x):\n  return x * 2 + x.sum()", engine)
    plain, frozen = floats(4, 3), floats(4, 3)
    frozen.flags.writeable = False
    odd = [
        *(floats(3, 4).T, floats(4, 6)[:, ::2], plain[::-1], frozen, plain.astype(">f4")),
        *(np.broadcast_to(plain[0], (4, 3)), floats(0, 3), floats(4, 0), floats(), floats(1, 1)),
    ]
    for x in [floats(5, 3), floats(6, 2), *odd, *odd]:
        for each in (plain, x):
            assert_same(module(each), np.asarray(each * 2 + each.sum(), np.float32))
