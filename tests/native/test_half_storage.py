"""float16 and bfloat16 tensors in plans, with the processor's conversions and without them."""

import io
import re

import numpy as np
import pytest
import torch
from support.engines import load, no_fallback, saved
from support.targets import CPUS, FOREIGN_TARGETS, object_code, use_cpu
from torch import nn

HALVES = [torch.float16, torch.bfloat16]


def natively(module, *args):
    assert module.explain(*args).fallbacks == ()
    with no_fallback():
        return module(*args)


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    assert torch.equal(actual.isnan(), expected.isnan())
    bits = {2: torch.int16, 4: torch.int32}[expected.element_size()]
    assert torch.equal(*(each.view(bits)[~expected.isnan()] for each in (actual, expected)))


@pytest.mark.parametrize("cpu", CPUS[:2])
@pytest.mark.parametrize("dtype", HALVES)
def test_every_value_and_every_tie_converts_as_in_pytorch(monkeypatch, dtype, cpu):
    use_cpu(monkeypatch, cpu)
    every = torch.arange(-(1 << 15), 1 << 15).short().view(dtype)
    ties = (every[1:].double() + every[:-1].double()).div(2).float()
    extremes = torch.tensor([65519.99, 65520, 1e30, 3.4e38, -3.4e38, 1e-45, 2**-25, 3e-8])
    near = [(ties.view(torch.int32) + step).view(torch.float32) for step in (-1, 0, 1)]
    wide = torch.cat([*near, every.float(), extremes])
    f = load("def f(narrow, wide):\n  return narrow.float(), wide.to(narrow.dtype)")
    for actual, expected in zip(natively(f, every, wide), (every.float(), wide.to(dtype))):
        assert_same_bits(actual, expected)


MIXED = """def f(x, y, index, state):
    state[1:3] += x[:2] * 3
    state.index_add_(0, index, y[:3])
    chain = (x * y + 0.1 - y / 3).relu().clamp(max=1.5)
    chosen = torch.where(x > y, -x, y.abs())
    moved = torch.cat([x.t(), y.t()])[index]
    return [chain, chosen, moved, x.amax(1), x.argmin(0), (x * 9).long(), x.to(torch.bool), x.double(),
        index.to(x.dtype), torch.full_like(x, 0.3), x.masked_fill(x < 0, float("-inf"))]
"""


def mixed_arguments(dtype):
    x, y, state = torch.randn(3, 5, 37, generator=torch.Generator().manual_seed(0)).to(dtype)
    return x, y, torch.tensor([4, 0, 2]), state.clone()


@pytest.mark.parametrize("dtype", HALVES)
def test_each_operator_rounds_as_in_pytorch(dtype):
    ours, theirs = mixed_arguments(dtype), mixed_arguments(dtype)
    expected = torch.jit.load(io.BytesIO(saved(MIXED)))(*theirs)
    torch.testing.assert_close(natively(load(MIXED), *ours), expected, rtol=0, atol=0)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.seeing = nn.Sequential(nn.Conv2d(3, 16, 3), nn.SiLU(), nn.Conv2d(16, 20, 3, 1, 1))
        self.norm, self.recurrent = nn.LayerNorm(20), nn.GRU(20, 7, batch_first=True)

    def forward(self, image):
        tokens = self.norm(self.seeing(image).flatten(2).transpose(1, 2))
        return self.recurrent(tokens)[0].softmax(2).cumsum(2).mean(1)


@pytest.mark.parametrize("dtype", HALVES)
def test_layers_agree_with_pytorch_at_changing_sizes(dtype):
    torch.manual_seed(0)
    layers = Layers().to(dtype).eval()
    module, step = load(layers), torch.finfo(dtype).eps
    for width in (9, 12, 14):
        image = torch.randn(2, 3, 8, width).to(dtype)
        with torch.no_grad():
            torch.testing.assert_close(natively(module, image), layers(image), rtol=0, atol=step)


def test_arrays_of_float16_go_in_and_come_out():
    x = np.arange(12, dtype=np.float16).reshape(3, 4)
    result = natively(load("def f(x):\n  return x[:, ::2] * 0.5"), x)
    assert (result.dtype, result.tolist()) == (np.float16, [[0, 1], [2, 3], [4, 5]])


@pytest.mark.parametrize("target", FOREIGN_TARGETS)
def test_no_target_needs_compiler_rt(monkeypatch, target):
    f = load(
        "def f(x):\n  return (x.double() * 3).half() + 1, x.long().to(torch.bfloat16).double()"
    )
    code = object_code(monkeypatch, target, f, np.ones(40, np.float16))
    assert b"kernel" in code
    assert not re.search(rb"__(extend|trunc|gnu_|fix|float)", code)
