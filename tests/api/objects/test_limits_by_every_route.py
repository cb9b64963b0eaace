"""A module's limits hold by whatever way its code is reached, and keep it to its arguments."""

import pickle

import numpy as np
import pytest
from support.archives.records import handwritten
from support.engines import load
from support.optional_torch import torch

import relight
from relight import LimitError, Limits


@pytest.mark.parametrize("engine", ["python", "native"])
@pytest.mark.parametrize(
    "expression",
    [
        "x.as_strided([3], [1])",
        "x[0].as_strided([1], [1], 2)",
        "x.detach().resize_([3])",
        "x.as_strided_copy([3], [1])",
    ],
)
def test_under_limits_nothing_reaches_what_an_argument_skips(expression, engine):
    module = load(f"def f(x):\n  return {expression} + 0", engine, limits=Limits(seconds=600))
    whole = np.arange(12, dtype=np.float32).reshape(3, 4)
    for dense in (whole, whole[:2], whole.T, np.broadcast_to(whole, (2, 3, 4))):
        assert module(dense)[-1] == 2
    for skipping in (whole[:, :2], whole[:, ::2], whole[::2]):
        with pytest.raises(RuntimeError, match="skips elements"):
            module(skipping)


COUNTING = """def f(size: int, trips: int) -> int:
  total = int(torch.ones(size).cumsum(0)[-1])
  for i in range(trips):
    total = (total * 3 + i) % 1009
  return total"""


def calling_script(inner):
    @relight.script
    def script(size: int, trips: int):
        return inner(size, trips)

    return script


def calling_module(inner):
    class Outer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = inner

        def forward(self, size: int, trips: int) -> int:
            return self.inner(size, trips)

    return relight.script(Outer())


@pytest.mark.parametrize("wrap", [calling_script, calling_module])
def test_a_script_has_the_limits_of_the_modules_that_it_calls(wrap):
    outer = wrap(load(COUNTING, limits=Limits(memory=8 << 20)))
    assert [outer(2, 1) for _ in range(40)] == [6] * 40
    with pytest.raises(LimitError, match="memory"):
        outer(4 << 20, 0)
    inner = load(COUNTING, limits=Limits(seconds=600))
    inner._relight_model.limits = Limits(seconds=0.05)
    with pytest.raises(LimitError, match="seconds"):
        wrap(inner)(1, 1 << 60)


@pytest.mark.parametrize("save", [pickle.dumps, lambda module: module.save_to_buffer()])
def test_saving_runs_getstate_under_the_limits(save):
    members = """\
def __getstate__(self: __torch__.Model) -> int:
  return torch.numel(torch.ones([4000000]))
def __setstate__(self: __torch__.Model, state: int) -> NoneType:
  return None"""
    archive = handwritten(members=members, state=b"K\x01")
    assert save(load(archive, limits=Limits(memory=32 << 20)))
    with pytest.raises(LimitError, match="memory"):
        save(load(archive, limits=Limits(memory=8 << 20)))
