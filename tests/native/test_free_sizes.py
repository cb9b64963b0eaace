"""A free size holds from 0 up, whatever it was when the plan was recorded."""

import io
import math

import numpy as np
import pytest
import torch
from support.against_torch import torch_call
from support.comparing import assert_same
from support.engines import load, no_fallback, poisoned_memory, saved
from support.size_formulas import evaluator
from support.values import RNG, floats
from torch import Tensor, nn
from torch.nn import functional

import relight
from relight.native.shapes.reals import Real
from relight.native.shapes.symbols import Symbols
from relight.tensor.sizes import same, scaled


def plans(module):
    return module._relight_model.engine.family.plans_made


def count_plans(script, make_args, sizes):
    """How many plans follow the first call's. Each answer is held to PyTorch's."""
    archive = saved(script)
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    for size in sizes:
        args = make_args(size)
        expected, _ = torch_call(theirs, args)
        with no_fallback(), poisoned_memory():
            assert_same(ours(*args), expected, 30)
    return plans(ours) - 1


@pytest.mark.parametrize("recorded", [0, 1])
@pytest.mark.parametrize(
    "result",
    [
        "(x @ w).relu(), x.t() @ x, (x @ x.t()).softmax(1) @ x",
        "x.sum(0), x.mean(0), x.prod(0), x.logsumexp(0), (x > 0).all(), x.cumsum(0)",
        "x[1:] - x[:-1], x[::2] * 2, x[:5] * 2, x[-3:] * 2, x.flip(0), x.roll(1, 0)",
        "torch.cat([x[:, 0], x[:3, 1]]), torch.stack([x, x], 1).transpose(0, 1).reshape(-1) * 2",
        "torch.where(x > 0, x, x.size(0)), x.clamp(max=x.size(0)), torch.full([2], x.size(0))",
        "x.masked_fill(x > 0, x.size(0)), torch.tensor([x.size(0), 2]), x.abs() ** (x.size(0) % 3)",
        "torch.sub(x, x.exp(), alpha=x.size(0)), x[: int(x.size(0) * 0.7)] * 2, torch.ones(math.ceil(x.size(0) / 4))",
        "torch.eye(x.size(0)).tril() @ x, torch.diag_embed(x[:, 0]), torch.einsum('ij,ik->jk', x, x)",
    ],
)
def test_one_plan_serves_every_size_from_0_up(result, recorded):
    weight = floats(12, 12)
    source = f"def f(x, w):\n  return {result}"
    assert (
        count_plans(source, lambda n: (floats(n, 12), weight), (5, recorded, 10, 0, 1, 2, 3, 70))
        == 1
    )


@pytest.mark.parametrize(
    "result",
    [
        "aten.max_pool2d(x, [2], [2], [0], [1], True), aten.avg_pool2d(x, [3], [2], [1], True, False)",
        "aten.adaptive_avg_pool2d(x, [3, 2]), aten.adaptive_max_pool2d(x, [3, 2])",
        "aten.upsample_nearest2d(x, None, [2., 2.]), aten.upsample_nearest2d(x, [5, x.size(2) + 3])",
        "aten.upsample_bilinear2d(x, None, False, [1.7, 2.]), aten.upsample_bicubic2d(x, [6, 8], True)",
        "aten._upsample_bilinear2d_aa(x, [6, 8], False)",
    ],
)
def test_one_plan_resamples_and_pools_any_image(result):
    source = f"def f(x):\n  return {result}"
    assert count_plans(source, lambda n: (floats(1, 3, n, n + 2),), (9, 2, 3, 4, 10, 31)) == 1


def test_a_product_picks_its_tile_as_it_runs():
    layers = nn.Sequential(nn.Linear(200, 300), nn.GELU(), nn.Linear(300, 70)).eval()
    assert count_plans(layers, lambda n: (floats(n, 200),), (4, 1, 0, 2, 3, 5, 17, 500, 1)) == 1


def test_a_recurrent_layer_is_rolled_however_few_its_steps():
    layer = torch.jit.trace(nn.GRU(5, 7), torch.zeros(9, 3, 5))
    assert count_plans(layer, lambda n: (floats(n, 3, 5),), (4, 2, 1, 3, 15, 16, 40)) == 1


def test_sizes_that_are_equal_by_chance_stay_apart():
    source = "def f(x, y):\n  return x[:, None] * y, torch.cat([x, y])"
    shapes = [(3, 3), (5, 5), (6, 7), (1, 4), (0, 2), (8, 1)]
    assert count_plans(source, lambda pair: tuple(map(floats, pair)), shapes) == 1


def test_sizes_that_must_be_equal_fuse_as_one():
    module = load("def f(x, y):\n  return (x.tanh() * y.exp() + x).sum(1)")
    module(floats(3, 4), floats(3, 4))
    assert len(module.explain(floats(5, 4), floats(5, 4)).steps) == 1


def test_strides_may_change_with_a_size():
    def make_args(length):
        return (floats(2, length + 3, 3, 8)[:, :length].transpose(0, 2, 1, 3)[..., :6],)

    source = "def f(x):\n  return (x @ x.transpose(2, 3)).sum(3)"
    assert count_plans(source, make_args, (4, 5, 1, 0, 2, 30)) == 1


def test_a_free_stride_is_not_taken_for_an_expanded_one():
    module = load("def f(x):\n  return x.add_(1)")
    for width in (5, 6):
        module(torch.zeros(3, width)[:, :4])
    with pytest.raises(relight.ExecutionError, match="expanded"):
        module(torch.zeros(4).expand(3, 4))


def test_an_int_that_is_expected_to_change_is_free_at_once():
    source = "def f(x, at: int):\n  return x[at] * 2, x[at : at + 2] * 2, torch.arange(at, at + 3)"
    module, x = load(source), floats(9, 4)
    module.forward._dispatcher.history.expect_changes([1])
    for at in (0, 1, 8, 4):
        assert_same(module(x, at), (x[at] * 2, x[at : at + 2] * 2, np.arange(at, at + 3)))
    assert plans(module) == 1


@pytest.mark.parametrize("order", [(4, 5, 1, 3), (4, 1, 5, 0)])
@pytest.mark.parametrize(
    "body",
    [
        "z = x * 2; y = z.t().contiguous(); y.add_(1); return z",
        "z = x * 2; y = z.t().reshape(-1); z.add_(1); return y",
        "y = x.t().contiguous(); y.add_(1); return y.sum()",
    ],
)
def test_a_copy_that_is_a_view_at_size_1_is_one(body, order):
    archive = saved("def f(x):\n  " + body.replace("; ", "\n  "))
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    for rows in order:
        x = floats(rows, 3)
        expected = torch_call(theirs, (x.copy(),))
        with no_fallback():
            assert_same((ours(x), (x,)), expected, 4)


def test_a_result_shares_its_argument_only_where_pytorch_does():
    module = load("def f(x):\n  return x.t().contiguous()")
    for rows in (4, 5, 1, 6):
        x = floats(rows, 3)
        assert np.shares_memory(module(x), x) == (rows == 1)


def test_gradients_take_no_rows():
    source = """def f(x, w):
  x = x.detach().requires_grad_(True)
  energy = ((x[:, None] - x[None]).square().sum(2).exp() @ (x @ w).tanh()).sum() + x[1:].sum()
  return torch.autograd.grad([energy], [x])[0]"""
    ours, theirs, w = load(source), torch.jit.CompilationUnit(source + "\n").f, floats(3, 3)
    for rows in (4, 1, 0, 2, 9):
        x = floats(rows, 3) / 4
        assert_same(ours(x, w), theirs(torch.tensor(x), torch.tensor(w)).numpy(), 100)
    assert plans(ours) == 2


def test_source_rounds_sizes_as_python_does():
    def f(x: Tensor):
        rows = x.shape[0]
        return torch.ones(math.ceil(rows / 3), int(rows * 0.7), max(rows - 4, 1), round(rows / 2))

    script = relight.script(f, engine="native")
    for rows in (5, 6, 0, 1, 3, 10, 30):
        assert script(floats(rows)).shape == f(torch.zeros(rows)).shape
    assert script._as_declared().host.engine.family.plans_made == 2


def test_floats_of_sizes_round_as_doubles_do():
    symbols = Symbols()
    size = symbols.symbol(7, is_size=True)
    ratios = RNG.uniform(0, 3, 4).round(1).tolist()
    wanted = [
        *(scaled(size, ratio) for ratio in ratios),
        math.ceil(Real.of(9.0) / Real.of(size)),
    ]
    evaluate = evaluator(symbols, wanted)
    for n in range(1, 200):
        assert evaluate([n]) == [*(int(n * ratio) for ratio in ratios), math.ceil(9 / n)]
    assert evaluate([0]) is None


def test_an_equation_makes_sizes_one():
    symbols = Symbols()
    n, m = symbols.symbol(4, is_size=True), symbols.symbol(5, is_size=True)
    area = m * 3
    assert not same(area, n * 3 + 3) and not symbols.guards
    assert m == n + 1
    assert same(area, n * 3 + 3)


class Pinning(nn.Module):
    def forward(self, x, y):
        text = str(x.size(1))
        return text, functional.relu(y)


def test_explain_names_each_pinned_size_with_its_line():
    module = load(Pinning())
    for size in range(3, 9):
        module(floats(2, size), floats(size))
        pins = module.explain(floats(2, size + 1), floats(size + 1)).pins
        line = Pinning.forward.__code__.co_firstlineno + 1
        assert len(pins) == 1 and pins[0].startswith("size 1 of `x`")
        assert f"test_free_sizes.py:{line}" in pins[0]


def test_explain_names_a_pinned_count():
    (pin,) = load("def f(x):\n  return str(x[x > 0].size(0))").explain(floats(9)).pins
    assert pin.startswith("a size that comes from data") and ":2" in pin


def test_aligned_corners_make_an_antialiased_filter_ignore_its_factors():
    def shrunk(x: Tensor):
        return torch.ops.aten._upsample_bilinear2d_aa(x, [3, 3], True, 1.7, 0.9)

    count_plans(shrunk, lambda size: (floats(1, 2, size, 2 * size),), [5, 7, 10, 30])
