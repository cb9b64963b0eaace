"""Plans share what they compute from weights, free it with the last of them, and count it."""

import gc
import tracemalloc
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
from support.against_torch import check, torch_call
from support.comparing import assert_same
from support.engines import load
from support.values import floats
from torch import nn
from torch.nn import functional

import relight
from relight.native.dispatch import variants
from relight.native.regions import constants, trace
from relight.native.regions.planning import packing

LARGE = 10_000


class Search(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("index", torch.randn(300, 64))
        self.register_buffer("order", torch.randperm(300))

    def forward(self, queries: list[torch.Tensor]):
        return torch.stack(queries) @ functional.normalize(self.index[self.order]).t()

    @torch.jit.export
    def best(self, queries: list[torch.Tensor]):
        return self.forward(queries).sort(1)[0]


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Conv2d(40, 40, 3), nn.BatchNorm2d(40).eval()

    def forward(self, images: list[torch.Tensor]):
        return self.norm(functional.conv2d(torch.stack(images), self.layer.weight.tanh()))


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("angles", torch.randn(LARGE))

    def forward(self, items: list[torch.Tensor]):
        return torch.stack(items) * self.angles.cos()


def large_constants(*methods):
    """Those that the plans keep."""
    plans = [plan for method in methods for plan in method._dispatcher.variants.plans.values()]
    owned = [each for plan in plans for each in plan.table.owned]
    return {each for each in owned if isinstance(each, trace.Constant) and each.count >= LARGE}


@pytest.mark.parametrize(
    ("class_", "shape", "count"),
    [(Search, (64,), 1), (Convolution, (40, 14, 14), 2), (Table, (LARGE,), 1)],
)
def test_later_plans_compute_and_keep_nothing_more(class_, shape, count):
    model = class_()
    module = load(model)
    module([floats(*shape)])
    fill, filled = trace.Node.fill, []

    def counted(node, data, arrays):
        filled.extend(array.size for array in (data, *arrays))
        fill(node, data, arrays)

    with mock.patch.object(trace.Node, "fill", counted), mock.patch.object(packing, "_panels"):
        for length in (2, 3, 5):
            args = ([floats(*shape) for _ in range(length)],)
            assert_same(module(*args), torch_call(model, args)[0], scale=4)
    assert max(filled, default=0) < LARGE
    assert (
        len(module.forward._dispatcher.variants.plans) == 4
        and len(large_constants(module.forward)) == count
    )


def test_methods_share_and_the_last_plan_frees():
    module = load(Search())
    gc.disable()
    try:
        module([floats(64)])
        module.best([floats(64)] * 2)
        (packed,) = (weakref.ref(c.data) for c in large_constants(module.forward, module.best))
        module.forward._dispatcher.clear()
        assert packed() is not None
        del module
        assert packed() is None
    finally:
        gc.enable()


def test_a_step_in_numpy_keeps_no_argument():
    module, x = load("def f(x):\n  return (x + 1).frexp()[1]"), floats(9)
    module(x)
    argument = weakref.ref(x)
    del x
    gc.collect()
    assert argument() is None


def test_new_weights_give_new_constants():
    model, args = Search(), ([floats(64)],)
    module = load(model)
    for _ in range(3):
        assert_same(module(*args), torch_call(model, args)[0])
        model.index.normal_()
        module.load_state_dict({name: value.numpy() for name, value in model.state_dict().items()})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("w + 1", "w + 2"),
        ("1 / (w * 0.0)", "1 / (w * -0.0)"),
        ("w.sin()", "w.cos()"),
        ("w.cumsum(0)", "w.cumsum(1)"),
        ("w.sum(0)", "w.sum(1)"),
        ("w[:-1].exp()", "w[1:].exp()"),
        ("w.t() - w", "w - w.t()"),
        ("w.sort(0)[0]", "w.sort(0, True)[0]"),
        ("w.flip(0)", "w.flip(1)"),
        ("torch.cat([w, -w])", "torch.cat([-w, w])"),
        ("w.int()", "w.long()"),
    ],
)
def test_constants_that_differ_are_told_apart(first, second):
    source = f"""def f(x):
  w = (torch.arange({LARGE}) % 7 + 1).view(100, 100) / 3
  return x * ({first}), x * ({second})"""
    check(source, (floats(100),), engines=["native"], scale=4)


def test_a_bad_index_among_constants_raises_each_time():
    module = load(f"def f(x):\n  return x + torch.ones({LARGE})[torch.arange({LARGE + 1})].dim()")
    for _ in range(2):
        with pytest.raises(relight.ExecutionError, match="out of range"):
            module(floats(2))


def test_the_bound_on_plans_counts_their_own_constants(monkeypatch, no_outlining):
    monkeypatch.setattr(variants, "MOST_ARENA_BYTES", 22 * LARGE)
    module = load(f"def f(x, names: List[str]):\n  return x + torch.arange({LARGE}.0) * len(names)")
    for length in range(2, 14):
        assert module(np.float32([0]), ["a"] * length)[1] == length
    assert (
        len(module.forward._dispatcher.variants.plans) == len(large_constants(module.forward)) == 5
    )


def test_constants_that_all_plans_share_evict_none(monkeypatch, no_outlining):
    monkeypatch.setattr(variants, "MOST_ARENA_BYTES", LARGE)
    module = load(Search())
    for length in range(1, 6):
        module([floats(64)] * length)
    assert len(module.forward._dispatcher.variants.plans) == 5


def test_arenas_that_grow_later_are_counted(monkeypatch):
    monkeypatch.setattr(variants, "MOST_ARENA_BYTES", 100_000)
    module = load("def f(x, name: str):\n  return (x @ x) @ x")
    for size in (4, 5, 100):
        for name in "abcde":
            assert_same(module(np.eye(size), name), np.eye(size))
            plans = module.forward._dispatcher.variants.plans.values()
            sizes = [plan.table.arena_bytes for plan in plans]
            assert sum(sizes) <= max(100_000, 2 * max(sizes))


def test_one_plan_holds_no_constant_for_each_trip(monkeypatch, no_outlining):
    monkeypatch.setattr(constants, "_MOST_BYTES", 0)
    module = load(
        f"""def f(x):
  for i in range(12):
    x = x + torch.ones({LARGE}).cumsum(0) * i
  return x"""
    )
    assert module(np.float32([0]))[0] == 66
    assert "its constants would take" in module.explain(np.float32([0])).fallbacks[0]


def test_recording_a_branch_holds_few_of_the_values_before_it(monkeypatch):
    monkeypatch.setattr(trace, "_MOST_RECENT_BYTES", 0)
    lines = ["def f(x):", *["x = x + 1"] * 100, "return x if bool(x.min() > 0) else -x"]
    module, x = load("\n  ".join(lines)), np.zeros(1 << 17)
    module.explain(np.zeros(1))
    tracemalloc.start()
    try:
        assert module.explain(x).is_native
        assert tracemalloc.get_traced_memory()[1] < 10 * x.nbytes
    finally:
        tracemalloc.stop()
