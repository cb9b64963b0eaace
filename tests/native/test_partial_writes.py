"""A write to part of a tensor stores to that part alone, and costs no more than that part."""

import copy
import io
import mmap
import random
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from support.against_torch import check, torch_call
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback, saved
from support.values import floats

import relight

# Each row is a page of memory.
WIDTH = mmap.PAGESIZE // 4

# `i` is [5, 2, 5], `j` is [2, 5], `m` marks rows 2 and 5, and `y` has three rows.
WRITES = {
    "put rows": "x[j] = y[:2]",
    "negative indices": "x[j - x.size(0)] = y[:2]",
    "accumulate": "x.index_put_([i], y, accumulate=True)",
    "add to rows": "x[j] += y[:2]",
    "two indices": "x[i, i] = y[0, 0]",
    "transposed": "x.t()[j, j] = y[0, :2]",
    "two strided indices": "x[:, 1:9][i, i] = y[0, 0]",
    "index_copy_": "x.index_copy_(0, j, y[:2])",
    "index_add_": "x.index_add_(0, i, y, alpha=2)",
    "strided index_add_": "x[:, ::2].index_add_(0, i, y[:, ::2])",
    "index_fill_": "x.index_fill_(0, i, 3.0)",
    "index_reduce_ amax": "x.index_reduce_(0, i, y, 'amax', include_self=False)",
    "index_reduce_ mean": "x.index_reduce_(0, i, y, 'mean')",
    "scatter_": "x.scatter_(0, j.view(2, 1), y)",
    "scatter_ a value": "x.scatter_(0, i.view(3, 1), 2.0)",
    "scatter_add_": "x.scatter_add_(0, i.view(3, 1).repeat(1, 7), y)",
    "scatter_reduce_ prod": "x.scatter_reduce_(0, i.view(3, 1), y, 'prod')",
    "scatter_reduce_ mean": "x.scatter_reduce_(0, i.view(3, 1), y, 'mean', include_self=False)",
    "put_": "x.put_(i * x.size(1), y[0, :3], accumulate=True)",
    "strided put_": "x[:, :3].put_(j * 3 + 1, y[0, :2])",
    "embedding_renorm_": "torch.embedding_renorm_(x, i, 0.5, 2.0)",
    "slices": "x[2] = y[0]\n  x[5, 1:].add_(x[2, :-1])",
    "a clone from before": "old = x[2].clone()\n  x[2] = y[0]\n  x[5] = old",
    "a loop": "for t in range(20):\n    x[2, t] = y[0, t]\n    x[5] += y[1]",
    "a loop by index": "for t in range(20):\n    x[j] += y[:2] * t",
}
# For these, a plan sets aside as much room as the tensor has, or there is no plan.
COSTLY_WRITES = {
    "masked_fill_": "x.masked_fill_(m.unsqueeze(1), 1.5)",
    "strided masked_fill_": "x[:, ::3].masked_fill_(m.unsqueeze(1), y[0, 0])",
    "a mask and a value": "x[m] = 1.5",
    "a mask and rows": "x[m] = y[:2]",
    "masked_scatter_": "x.masked_scatter_(m.unsqueeze(1), y)",
    "a whole mask": "x.masked_fill_(m.unsqueeze(1) & (y[0] > 0), 2.0)",
    "tril_": "x[2:6].t()[:2].tril_(2)\n  x[2] = 1",
    "with gradients": "z = y.clone().requires_grad_()\n  x.detach().index_add_(0, i, z * 2)",
}
READS = "x[j].sum() + x[5].sum() + x[:, :2][j, j % 2].sum() + x[:, ::2].index_select(0, j).sum()"


def program(statements):
    return saved(f"def f(x, i, j, m, y):\n  {statements}\n  return {READS}")


def arguments(x):
    mask = np.isin(np.arange(len(x)), [2, 5])
    return x, np.array([5, 2, 5]), np.array([2, 5]), mask, floats(3, WIDTH)


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how private mappings follow a file")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", WRITES | COSTLY_WRITES)
def test_only_the_written_rows_are_stored_to(name, engine, tmp_path):
    """A page of a private mapping shows changes to its file until something stores to it."""
    archive, path = program((WRITES | COSTLY_WRITES)[name]), tmp_path / "rows"
    theirs, ours = torch.jit.load(io.BytesIO(archive)), load(archive, engine)
    floats(8, WIDTH).tofile(path)
    args = arguments(np.memmap(path, np.float32, "c", shape=(8, WIDTH)).view(np.ndarray))
    for _ in range(3):
        result, after = torch_call(theirs, args)
        assert_same(ours(*args), result, scale=1000)
        assert_same(args, after, scale=10)
    np.memmap(path, np.float32, "r+")[:] = 99
    assert np.flatnonzero((args[0] != 99).any(1)).tolist() == [2, 5]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", WRITES)
def test_nothing_as_large_as_the_tensor_is_made(name, engine):
    ours, args = load(program(WRITES[name]), engine), arguments(np.zeros((50_000, WIDTH), "f4"))
    if engine == "native":
        assert ours.explain(*args).fallbacks == ()
    assert peak_of(lambda: [ours(*args) for _ in range(3)]) < args[0].nbytes / 10


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Ring(torch.nn.Module):
    def __init__(self, length):
        super().__init__()
        self.register_buffer("keys", torch.zeros(2, length, 8))
        self.position = 0

    def forward(self, key):
        dropped = self.keys[:, self.position].clone()
        self.keys[:, self.position] = key
        self.position = (self.position + 1) % 7
        return self.keys[:, : self.position + 2].sum(1) - dropped


def test_a_ring_buffer():
    check(Ring(9), *[(floats(2, 8),) for _ in range(20)], native=False)
    ours, key = load(Ring(500_000)), floats(2, 8)
    ours(key)
    with no_fallback():
        assert peak_of(lambda: [ours(key) for _ in range(12)]) < 8_000_000


@pytest.mark.parametrize("engine", ENGINES)
def test_a_loop_over_two_far_rows_does_not_copy_those_between(engine):
    source = "def f(x, y):\n  for t in range(40):\n    x[0] += y\n    x[-1] += x[0]\n  return 0"
    ours, x = load(source, engine), np.zeros((50_000, WIDTH), np.float32)
    assert peak_of(lambda: ours(x, np.ones(WIDTH, np.float32))) < x.nbytes / 10
    assert (x[0, 0], x[1, 0], x[-1, 0]) == (40, 0, 820)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("write", ["x[i] = y", "x.index_add_(0, i, y)", "x[i, i] = y[:, 0]"])
def test_a_bad_index_stores_nothing(write, engine):
    ours = load(f"def f(x, i, y):\n  x[0] += 1\n  {write}\n  return 0", engine)
    x, y = np.zeros((6, 6), np.float32), np.ones((3, 6), np.float32)
    ours(x.copy(), np.array([1, 2, 3]), y)
    with pytest.raises(relight.ExecutionError, match="out of range"):
        ours(x, np.array([1, 2, 6]), y)
    assert x[0].tolist() == [1] * 6 and not x[1:].any()


def test_gradients_pass_through_a_write_to_an_argument():
    source = """def f(x, i, y):
  z = y.clone().requires_grad_()
  w = x.detach()
  w.index_add_(0, i, z * z)
  w.masked_fill_(w > 1, 0.5)
  w.t()[i, i] = z[0, :3] * 3
  g = torch.autograd.grad([(w * w).sum()], [z])[0]
  assert g is not None
  return g"""
    theirs = torch.jit.load(io.BytesIO(saved(source)))
    for engine in ENGINES:
        args = floats(5, 5), np.array([4, 0, 2]), floats(3, 5)
        given = [torch.tensor(each) for each in args]
        assert_same(load(source, engine)(*args), theirs(*given).numpy())
        assert_same(args[0], given[0].numpy())


STATEMENTS = [
    "{a}[{n}] = {row}",
    "{a}[:, {n}].add_({row})",
    "{a}[1:] = {b}[:-1].clone()",
    "{a}[k] = {row}",
    "{a}[i] = {row} + 1",
    "{a}.index_add_({d}, i, ({b}[:2] * 2).transpose(0, {d}))",
    "{a}.masked_fill_({row} > 0, {n})",
    "{a}.t().masked_fill_({b} > 1, -1)",
    "{a}.scatter_add_({d}, i.view(1, 2), {b} + 1)",
    "{a}.copy_({b}.flip(0))",
    "c = {a}.clone()",
    "r = {row}.clone()",
    "r = {row} - {row}",
    "r = {a}[i].sum(0)",
    "r = {row} @ ({b} > 0).double() + {row}",
    "if bool({row}.sum() > 0):\n    r = r + 1",
    "for t in range(16):\n    {a}[{n}] += r",
]


def random_program(chance):
    def statement():
        def name():
            return chance.choice("xxyc")

        template = chance.choice(STATEMENTS)
        while "{row}" in template:
            row = chance.choice(
                ["r", f"({name()}[{chance.randrange(4)}] * 1)", f"({name()}[k] * 1)"]
            )
            template = template.replace("{row}", row, 1)
        return template.format(a=name(), b=name(), n=chance.randrange(4), d=chance.randrange(2))

    body = "\n  ".join(statement() for _ in range(8))
    return f"def f(x, y, r, i, k: int):\n  c = x.clone()\n  {body}\n  return r, c, x[k] + y[0]"


@pytest.mark.parametrize("seed", range(25))
def test_random_reads_and_writes_with_checks_that_fail(seed):
    """Fresh values make the checks of earlier plans fail, after some of their stores."""
    chance = random.Random(seed)

    def whole(*shape):
        return np.round(floats(*shape, dtype=float) * 2)

    calls = [
        (whole(4, 4), whole(4, 4).T, whole(4), np.array(chance.sample(range(4), 2)), k)
        for k in (0, 1, 2, 3, 2)
    ]
    check(random_program(chance), *copy.deepcopy(calls), native=False)
