"""Deeply nested code, by every way in and out, and at the limit."""

import io

import pytest
import torch
from support.archives.records import elif_chain, handwritten
from support.engines import ENGINES, load, saved

import relight
from relight.archive import bounds


class Heads(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = torch.nn.ModuleList([torch.nn.ReLU(), torch.nn.Tanh()] * 52)

    def forward(self, x, which: int):
        for i, head in enumerate(self.heads):
            if i == which:
                return head(x) + i
        return x


def test_early_returns_run_print_and_save():
    eager, x = Heads().eval(), torch.tensor([-1.0, 2.0])
    archive = saved(eager)
    modules = [load(archive, engine) for engine in ENGINES]
    frozen = relight.freeze(modules[0])
    modules += [relight.to_torch(modules[0]), frozen, load(frozen.save_to_buffer(), "python")]
    modules += [torch.jit.load(io.BytesIO(each.save_to_buffer())) for each in (modules[0], frozen)]
    for module in modules:
        for which in (0, 103, 104):
            with torch.jit.optimized_execution(False):
                torch.testing.assert_close(module(x, which), eager(x, which))
    assert modules[0].code.count("torch.eq(") == str(modules[0].graph).count("aten::eq") == 104


def test_the_deepest_chain():
    count = bounds.BLOCK_NESTING - 2
    module = load(handwritten(elif_chain(count, "y = torch.absent(n)")), "python")
    assert [module(n) for n in (0, 999, count - 1)] == [0, 999**2, (count - 1) ** 2]
    with pytest.raises(relight.ExecutionError, match=rf"(?s)aten::absent.*py:{3 * count + 4}\b"):
        module(count)
    with pytest.raises(relight.LimitError, match="nesting of its code is past the limit of 2,000"):
        load(handwritten(elif_chain(count + 1)))
