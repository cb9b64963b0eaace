"""Stretches that run on bare arrays must do just what their operators do."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
import shrinking_loops as loops
from support.against_torch import check
from support.engines import load
from support.values import RNG, floats

import relight
from relight.interpreter.stretches import stubs
from relight.tensor.primitive import Primitive


@pytest.fixture
def hot(monkeypatch):
    monkeypatch.setattr(stubs, "HOT_RUNS", 0)


def boxes(count):
    corners = RNG.uniform(0, 60, (count, 2))
    sides = RNG.uniform(10, 40, (count, 2))
    return np.concatenate([corners, corners + sides], 1).astype(np.float32), floats(count), 0.3


SUPPRESSIONS = [getattr(loops, name) for name in dir(loops) if name.startswith("suppress")]


@pytest.mark.parametrize("loop", SUPPRESSIONS)
def test_suppression_keeps_what_pytorch_keeps(loop):
    check(loop, *map(boxes, (200, 1, 150, 2)), engines=["python"])


def test_other_loops_whose_shapes_depend_on_data():
    check(loops.beam_search, (floats(30, 30), 4, 50), (floats(9, 9), 3, 50), engines=["python"])
    check(loops.masked_roots, (np.abs(floats(50)) * 20 + 1,), engines=["python"])
    check(loops.farthest_points, (floats(80, 3), 60), (floats(9, 2), 5), engines=["python"])


def test_a_hot_loop_reaches_no_primitive():
    module, args = load(loops.suppress_by_coordinates, "python"), boxes(200)
    kept = [module(*args) for _ in range(5)]
    with mock.patch.object(Primitive, "__call__", autospec=True) as call:
        call.side_effect = lambda primitive, *operands: primitive.run(*operands)
        assert module(*args) == kept[0]
    # Only what comes before the loop does.
    assert call.call_count < 10 < len(kept[0])


def test_a_tape_sees_a_stretch_that_ran_without_one(hot):
    module = load(
        """def f(x, tracks: bool):
  if tracks:
    x.requires_grad_(True)
  y = (x[1:] * x[:-1]).sum()
  return torch.autograd.grad([y], [x])[0] if tracks else y""",
        "python",
    )
    x = np.array([1, 2, 4], np.float32)
    assert module(x, False) == 10
    assert module(x, True).tolist() == [2, 5, 2]


def test_a_write_is_made_once_and_only_after_the_checks(hot):
    module = load("def f(x, i: int):\n  return x.add_(x[i] * 2)", "python")
    x = np.array([1, 2], np.float32)
    module(x, 0)
    with pytest.raises(relight.ExecutionError, match="index 2 is out of range"):
        module(x, 2)
    assert x.tolist() == [3, 4]
    x.flags.writeable = False
    with pytest.raises(relight.ExecutionError, match="read-only"):
        module(x, 0)


def test_a_long_stretch_holds_few_arrays_at_once(hot):
    module, x = load("def f(x):\n  return x" + " * 1.5" * 20, "python"), floats(1 << 18)
    tracemalloc.start()
    try:
        results = [module(x)[0] for _ in range(2)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert results == pytest.approx([x[0] * 1.5**20] * 2, rel=1e-5)
    assert peak < 6 * x.nbytes
