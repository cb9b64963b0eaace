"""One plan serves a size that keeps changing, and only where that gives PyTorch's answers."""

import io
import operator
import pickle
import random

import numpy as np
import pytest
import torch
from support.against_torch import check, torch_call
from support.comparing import assert_same
from support.engines import load, no_fallback, saved
from support.size_formulas import evaluator
from support.values import RNG, floats, to_torch
from torch import nn

import relight
from relight.native.entry_protocol import MISS
from relight.native.llvm import jit
from relight.native.shapes.symbols import Symbols
from relight.tensor.sizes import least, most

LENGTHS = (21, 26, 37, 19, 53, 130, 23, 37)


def plans(module):
    return module.forward._dispatcher.family.plans_made


def check_one_plan(script, make_args, lengths=LENGTHS, scale=4):
    """After two calls, every size is served with no recording and no compiling."""
    archive = script if isinstance(script, bytes) else saved(script)
    ours, theirs, counts = load(archive), torch.jit.load(io.BytesIO(archive)), set()
    for number, length in enumerate(lengths):
        args = make_args(length)
        expected, _ = torch_call(theirs, args)
        with no_fallback():
            assert_same(ours(*args), expected, scale)
        if number:
            counts.add((plans(ours), len(jit._kernels)))
    assert len(counts) == 1
    return ours


@pytest.mark.parametrize("seed", range(40))
def test_a_formula_of_symbols_is_right_wherever_its_guards_pass(seed):
    choose = random.Random(seed)
    functions = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
    functions += [
        max,
        least,
        most,
        lambda a, b: a if a == b else abs(a - 2 * b),
    ]
    program = [(choose.choice(functions), choose.random(), choose.random()) for _ in range(9)]

    def run(*values):
        values = [*values, 3, -2, 8]
        for function, *picks in program:
            a, b = (values[int(pick * len(values))] for pick in picks)
            values.append(function(a, b) if b else a)
        return values

    symbols = Symbols()
    evaluate = evaluator(symbols, run(symbols.symbol(11), symbols.symbol(5)))
    assert evaluate((11, 5)) == run(11, 5)
    for given in ((a, b) for a in range(-6, 25) for b in range(-6, 25)):
        assert evaluate(given) in (None, run(*given))


@pytest.mark.parametrize(
    "result",
    [
        "x.softmax(0), x.mean(0), x.var(0), x.argmax(0), x.cumsum(0)",
        "(x @ x.t()).softmax(1) @ x",
        "x[1:-2] * x[:-3], x[::2], x[-1], x.flip(0)",
        "torch.cat([x, x[:3], x]).view(-1, 4).t().contiguous()",
        "torch.arange(x.size(0)).unsqueeze(1) * x / x.size(0) ** 0.5",
        "x.size(0) * 2 + 1, list(x.shape), x.numel() / 4",
        "torch.ones(x.size(0), x.size(0)).tril() @ x",
        "torch.zeros(x.size(0) // 2, 12).index_add(0, torch.arange(x.size(0) - 1) // 2, x[1:])",
        "torch.conv1d(x.t()[None], x[:9].t().reshape(3, 12, 3), None, 2, 1)",
        "torch.max_pool1d(x.t(), 3, 2, 1), torch.constant_pad_nd(x, [0, 0, 2, 1])",
        "x.sort(0)[0], torch.einsum('ij,ik->jk', x, x)",
        "x.chunk(2, 1)[1].reshape(x.size(0), 2, 3).sum(2)",
    ],
)
def test_operators_keep_a_size_symbolic(result):
    check_one_plan(f"def f(x):\n  return {result}", lambda length: (floats(length, 12),), scale=30)


@pytest.mark.parametrize(
    "result",
    [
        "x * 2 if x.size(0) % 2 == 0 else x + 1",
        "x[:25].sum(0), x[30:]",
        "{x.size(0): 1, 21: 2, 37: 3}",
        "str(x.size(0)), x.size(0) in [19, 53], sorted([x.size(0), 30])",
        "[row.sum() for row in x[:9]][(x.size(0) - 1) % 9]",
        "torch.linspace(0, 1, x.size(0)), torch.tensor([x.size(0), 2])",
        "x[: int(x.size(0) * 0.5)], x.split(10)",
        "torch.eye(x.size(0)) @ x, torch.full([2], x.size(0))",
        "x + x.new_ones(26, 1)[: x.size(0)].sum()",
    ],
)
def test_what_needs_the_very_size_is_still_right(result):
    source = f"def f(x):\n  return {result}"
    check(source, *[(floats(n, 12),) for n in (*LENGTHS, 1, 2, 12, 26)], native=False, scale=4)


def test_a_product_takes_any_number_of_columns():
    source = "def f(x):\n  return (x @ x.t() + x[:, 0]).tanh()"
    check_one_plan(source, lambda n: (floats(n, 3),), (40, 41, 4, 7, 8, 9, 15, 16, 17, 70))


def test_sizes_that_were_equal_may_part():
    shapes = [(3, 3), (5, 5), (6, 6), (6, 7), (7, 6), (1, 4), (0, 2), (8, 8)]
    source = "def f(x, y):\n  return x[:, None] * y, torch.cat([x, y])"
    check(source, *[(floats(a), floats(b)) for a, b in shapes])


def test_sizes_that_do_not_fit_are_an_error():
    module = check_one_plan("def f(x, y):\n  return x + y", lambda n: (floats(n), floats(n)))
    with pytest.raises(relight.ExecutionError, match="do not broadcast"):
        module(floats(9), floats(8))
    with pytest.raises(relight.Error):
        module("text", floats(8))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Embedding(200, 32)
        self.layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True)

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.words(tokens) + self.places.weight[:length] + self.places(torch.arange(length))
        return self.layer(x).view(batch * length, -1)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("is_traced", [False, True])
def test_a_transformer_takes_any_batch_and_length(is_traced):
    def make_args(length):
        return (RNG.integers(0, 50, (length % 4 + 5, length)),)

    module = Encoder().eval()
    script = (
        torch.jit.trace(module, to_torch(make_args(9)), check_trace=False) if is_traced else module
    )
    ours = check_one_plan(script, make_args)
    with pytest.raises(relight.ExecutionError):
        ours(*make_args(201))


def test_a_convolutional_network_takes_any_image():
    layers = [nn.Conv2d(3, 24, 3, 2, 1), nn.BatchNorm2d(24), nn.ReLU(), nn.Conv2d(24, 24, 3, 1, 1)]
    layers += [nn.Conv2d(24, 24, 3, groups=24), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)]
    network = nn.Sequential(*layers).eval()
    check_one_plan(network, lambda n: (floats(2, 3, n, n + 8),), (25, 29, 41, 33, 101))


def test_a_recurrent_layer_takes_any_length():
    check_one_plan(
        torch.jit.trace(nn.LSTM(5, 7, 2, bidirectional=True), torch.zeros(9, 3, 5)),
        lambda length: (floats(length, 3, 5),),
    )


def test_gradients_take_any_size():
    source = """def f(x, index):
  x = x.detach().requires_grad_(True)
  energy = (x[index[0]] - x[index[1]]).pow(2).sum(1).add(1).sqrt().sum()
  return torch.autograd.grad([energy], [x])[0]"""
    module, theirs = load(source), torch.jit.CompilationUnit(source + "\n").f
    for edges in LENGTHS:
        args = floats(6, 3), RNG.integers(0, 6, (2, edges))
        assert_same(module(*args), theirs(*to_torch(args)).numpy(), 4)
    assert plans(module) == 2


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(64, 8))
        self.register_buffer("past", torch.zeros(2, 8))
        self.position = 20

    def forward(self, x):
        self.cache[self.position] = x
        self.position += 1
        self.past = torch.cat([self.past, x[None]])
        return (self.cache[: self.position] @ x).softmax(0), self.past.sum(0)


def test_state_that_grows_needs_few_plans():
    archive = saved(Decoder())
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    for _ in range(44):
        x = floats(8)
        with no_fallback():
            assert_same(ours(x), torch_call(theirs, (x,))[0], 4)
    assert plans(ours) <= 6
    with pytest.raises(relight.ExecutionError, match="out of"):
        ours(x)


def test_source_keeps_a_size_symbolic():
    def f(x: torch.Tensor):
        rows, columns = x.shape
        return x[1 : rows - 1, :].reshape(rows - 2, 2, columns // 2), rows * columns

    script = relight.script(f, engine="native")
    for length in LENGTHS:
        x = floats(length, 6)
        with no_fallback():
            assert_same(script(x), (f(torch.from_numpy(x))[0].numpy(), length * 6))
    assert script._as_declared().host.engine.family.plans_made == 2


def test_calls_of_ever_new_sizes_get_hot_together():
    module = load(nn.Linear(4, 3), "auto")
    module.warmup(floats(1, 4))
    for length in range(5, 3000):
        module(floats(length, 4))
        if plans(module) > 1:
            break
    with no_fallback():
        module(floats(5000, 4))


def test_calls_of_all_sizes_share_an_arena():
    module = check_one_plan("def f(x):\n  return (x @ x.t()).sum(0)", lambda n: (floats(n, 2),))
    for length in range(300, 10, -1):
        module(np.zeros((length, 2), np.float32))
    plan = [*module.forward._dispatcher.variants.plans.values()][-1]
    assert 4 * 300**2 <= plan.table.arena_bytes < 2 * 4 * 300**2


def test_an_unpickled_array_is_taken_as_it_is():
    module, x = load("def f(x):\n  return x + 1"), floats(3)
    module(x)
    (entry,) = module.forward._entries
    assert_same(entry((pickle.loads(pickle.dumps(x)),), np.asarray), x + 1)
    assert entry((x.astype(">f4"),), np.asarray) is entry((x.view(np.int32),), np.asarray) is MISS
