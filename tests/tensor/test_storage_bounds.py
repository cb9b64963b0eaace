"""No read or write outside a storage, and no old memory in a result."""

import itertools

import numpy as np
import pytest
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback, poisoned_memory
from support.values import floats

import relight
from relight.ops.tensors import shapes
from relight.tensor.core import Storage, Tensor
from relight.tensor.dtypes import FLOAT32

WILD = [-(1 << 63), -(1 << 32), -7, -1, 0, 1, 2, 5, 6, 7, (1 << 32) + 1, 1 << 61, (1 << 63) - 1]
INSIDE, OUTSIDE = 1, 1000


def fenced(*shape):
    """Ones, in the middle of memory that nothing may read or write."""
    memory = np.full(3 * 64, OUTSIDE, np.float32)
    array = memory[64 : 64 + np.prod(shape)].reshape(shape)
    array[...] = INSIDE
    return array, memory


VIEWS = [
    "x.as_strided([m], [n])",
    "x.as_strided([2, 2], [m, n])",
    "x.as_strided([2], [m], n)",
    "x[:0].as_strided([m], [1], n)",
    "x[1].as_strided([m], [n])",
    "(x + 0).as_strided_([m], [1], n)",
    "x[1].resize_([m, n])",
    "x[:0].resize_([m, n])",
    "torch.zeros(0).set_(x[1]).resize_([m]).narrow(0, n, 1)",
    "x.view(-1).narrow(0, m, n)",
    "x.view(-1).unfold(0, m, n)",
    "x.view(-1)[m::n]",
    "x.diagonal(m).select(0, n)",
    "x.view([m, n])",
    "x.view(-1).split([m, n])[1]",
    "torch.empty_strided([2, 2], [m, n])",
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("view", VIEWS)
def test_wild_sizes_are_refused_or_stay_inside(view, engine):
    source = (
        f"def f(x, m: int, n: int):\n  v = {view}\n  old = v.clone()\n  v.fill_(0)\n  return old"
    )
    module, successes = load(source, engine, limits=relight.Limits(memory=1 << 20)), 0
    for m, n in itertools.product(WILD, repeat=2):
        x, memory = fenced(2, 3)
        try:
            assert np.isin(module(x, m, n), (0, INSIDE)).all()
            successes += 1
        except relight.Error:
            pass
        assert np.count_nonzero(memory == OUTSIDE) == memory.size - x.size
    assert 0 < successes < len(WILD) ** 2


INDEXED = [
    "x.index_select(0, i)",
    "aten.embedding(x, i)",
    "x.gather(1, i.view(2, 1))",
    "x.take(i)",
    "x[i]",
    "x.scatter_(1, i.view(2, 1), 0.0)",
    "x.scatter_add_(1, i.view(2, 1), x.clone())",
    "x.index_add_(0, i, x.clone())",
    "x.index_put_([i], x[0].clone())",
    "torch.stack([x[int(i[k % 2])] for k in range(100)])",
    "torch.stack([x.index_select(0, i + k // 99 * i) for k in range(100)])",
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("expression", INDEXED)
def test_a_plan_checks_every_index(expression, engine):
    module = load(f"def f(x, i):\n  return {expression}", engine)
    module(fenced(2, 3)[0], np.array([0, 0]))
    for index in (index for index in WILD if not -6 <= index < 6):
        x, memory = fenced(2, 3)
        before = memory.copy()
        with pytest.raises(relight.ExecutionError):
            module(x, np.array([0, index]))
        assert_same(memory, before)


@pytest.mark.parametrize("piece", ["x[i]", "x[2 * i - 50]", "x.narrow(0, i, 2).sum(0)"])
def test_a_rolled_loop_stays_inside_at_any_length(piece):
    module = load(
        f"def f(x, y):\n  for i in range(y.size(0)):\n    y = y.tanh() + {piece}\n  return y"
    )
    for length in (300, 310, 320):
        module(floats(length, 1), floats(length // 3))
    with pytest.raises(relight.ExecutionError):
        module(floats(330, 1), floats(331))


def test_no_plan_is_made_of_a_view_that_an_operator_let_through(monkeypatch):
    monkeypatch.setattr(shapes.views, "narrow", lambda x, *_: x.view((x.sizes[0] + 1,), (1,)))
    for use in ("v + 1", "v.fill_(0)"):
        module = load(f"def f(x):\n  v = x.narrow(0, 0, 1)\n  return {use}")
        x, memory = fenced(6)
        assert "outside its storage" in module.explain(x).fallbacks[0]
        with pytest.raises(relight.Error):
            module(x)
        assert memory[70] == OUTSIDE


@pytest.mark.parametrize(("count", "strides"), [(0, (1,)), (9, (1 << 60,))])
def test_views_that_numpy_would_let_through_are_refused(count, strides):
    with pytest.raises(relight.Error, match="outside"):
        Tensor(Storage(np.zeros(count, np.float32)), FLOAT32, (5,), strides).array  # noqa: B018


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "expression",
    [
        "torch.empty([5, 7])",
        "torch.empty_like(x)",
        "x.new_empty([9])",
        "torch.empty_strided([3, 3], [9, 2]).as_strided([23], [1])",
        "torch.zeros(0).resize_([50])",
        "torch.empty([40]).index_fill_(0, torch.tensor([3]), 0)",
        "torch.empty([4, 9])[:, ::2].copy_(x[:1] * 0).as_strided([36], [1])",
    ],
)
def test_empty_exposes_no_old_memory(expression, engine):
    module = load(f"def f(x):\n  return {expression}", engine)
    with poisoned_memory():
        assert not any(module(floats(3)).any() for _ in range(2))


def test_the_gaps_of_a_result_hold_no_old_memory():
    source = """def f(x):
      y = torch.empty([200, 4])
      for i in range(0, 200, 2):
        y[i, 1] = x[i].exp()
      return y[::2, 1]"""
    module = load(source)
    with poisoned_memory(), no_fallback():
        result = module(np.zeros(200, np.float32))
    assert sorted(result.base.ravel().tolist()) == [0] * 700 + [1] * 100
