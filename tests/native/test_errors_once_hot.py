"""An error that a cold call raises, a hot one raises too, whatever becomes of the result."""

import io

import numpy as np
import pytest
from support.against_torch import torch_call
from support.comparing import assert_same
from support.engines import finish_compiling, load, saved
from support.optional_torch import torch
from support.values import floats

import relight

GOOD, TOO_LARGE, WITH_ZERO = np.array([1, 2, 1]), np.array([1, 2, 99]), np.array([1, 2, 0])
# An expression of `x`, a 3 x 3 identity matrix, and `i`; and the `i` for which it fails.
FAILING = {
    "embedding": ("torch.embedding(x, i)", TOO_LARGE),
    "negative embedding": ("torch.embedding(x, i)", -GOOD),
    "index": ("x[i]", TOO_LARGE),
    "two indices": ("x[i, i - 1]", TOO_LARGE),
    "index_select": ("x.index_select(1, i)", TOO_LARGE),
    "gather": ("x.gather(1, i.view(3, 1))", TOO_LARGE),
    "take": ("x.take(i)", TOO_LARGE),
    "scatter": ("x.scatter(1, i.view(3, 1), 2.0)", TOO_LARGE),
    "scatter_add": ("x.scatter_add(1, i.view(3, 1), x)", TOO_LARGE),
    "index_add": ("x.index_add(0, i, x)", TOO_LARGE),
    "index_put": ("x.index_put([i], x[0])", TOO_LARGE),
    "index_fill": ("x.index_fill(0, i, 1.0)", TOO_LARGE),
    "one_hot": ("aten.one_hot(i, 3)", TOO_LARGE),
    "nll_loss": ("aten.nll_loss(x, i, None, 0, -100)", TOO_LARGE),
    "cross_entropy": ("aten.cross_entropy_loss(x, i, None, 0)", TOO_LARGE),
    "binary_cross_entropy": ("aten.binary_cross_entropy(i / 2, x[0], None, 0)", TOO_LARGE),
    "floor_divide": ("torch.div(i + 6, i, rounding_mode='floor')", WITH_ZERO),
    "remainder": ("(i + 6) % i", WITH_ZERO),
    "fmod": ("torch.fmod(i + 6, i)", WITH_ZERO),
    "cholesky": ("aten.linalg_cholesky(x * i)", WITH_ZERO),
    "inverse": ("torch.inverse(x * i)", WITH_ZERO),
    "svdvals": ("aten.linalg_svdvals(x / i)", WITH_ZERO),
}
USES = {
    "shape": "x + y.size(0)",
    "zeros_like": "torch.zeros_like(y)",
    "first item": "y[0] + 1",
    "empty slice": "y[:0] + 1",
    "overwritten": "y.fill_(1)",
}


def check_still_raises(module, good, bad, calls=2):
    for _ in range(calls):
        module(*good)
    with pytest.raises(relight.ExecutionError):
        module(*bad)


def program(failing, use):
    return f"def f(x, i):\n  y = {failing}\n  return {use}"


@pytest.mark.parametrize("name", FAILING)
def test_a_plan_raises_whatever_is_read(name):
    (failing, bad), x = FAILING[name], np.eye(3, dtype=np.float32)
    for use in USES.values():
        archive = saved(program(failing, use))
        theirs, module = torch.jit.load(io.BytesIO(archive)), load(archive)
        with pytest.raises((RuntimeError, IndexError)):
            torch_call(theirs, (x, bad))
        assert_same(module(x, GOOD), torch_call(theirs, (x, GOOD))[0])
        assert module.explain(x, GOOD).steps
        check_still_raises(module, (x, GOOD), (x, bad))


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(3, 4)

    def forward(self, i):
        return torch.zeros_like(self.table(i)), self.table(i - 1).dim()


@pytest.mark.parametrize("bad", [TOO_LARGE, WITH_ZERO])
@pytest.mark.parametrize("engine", ["python", "native"])
def test_a_frozen_module_raises(engine, bad):
    check_still_raises(relight.freeze(load(Lookup().eval(), engine)), (GOOD,), (bad,))


def test_a_module_that_turns_hot_by_itself_raises():
    module = load(Lookup(), "auto")
    for size in (*range(2, 6),) * 40:
        module(np.ones(size, np.int64))
        finish_compiling()
    check_still_raises(module, (GOOD,), (TOO_LARGE,))


@pytest.mark.parametrize(
    "failing",
    [
        "x[i[t : t + 1]]",
        "total[i[t : t + 1]]",
        "x[i]",
        "total.long() % (i[t] - 99)",
    ],
)
def test_a_loop_that_is_recorded_once_raises(failing):
    module = load(
        f"""def f(x, i):
  total = x
  for t in range(40):
    total = total + {failing.join("()")}.dim()
  return total"""
    )
    good, bad = np.ones(40, np.int64), np.array([1] * 39 + [99])
    assert any(step.startswith("repeat") for step in module.explain(floats(3), good).steps)
    check_still_raises(module, (floats(3), good), (floats(3), bad))


def test_a_loop_looks_up_no_index_that_the_program_does_not():
    module = load(
        """def f(x, i):
  total = x[:1]
  for t in range(40):
    if t < 20:
      total = total.tanh() + x[i[t : t + 1]]
  return total"""
    )
    x, i = floats(3), np.array([1] * 20 + [99] * 20)
    module(x, i)
    assert module.forward._entries[0]((x, i), lambda value: value).shape == (1,)


@pytest.mark.parametrize(
    "failing", ["x[int(i[t])]", "i[0] % (i[t] - 99)", "i[0] + 7 // (int(i[t]) - 99)"]
)
def test_scalar_code_raises(failing):
    module = load(
        f"""def f(x, i):
  total = 0
  for t in range(i.size(0)):
    total += ({failing}).dim()
  return total"""
    )
    assert "a host program" in str(module.explain(floats(3), GOOD))
    check_still_raises(module, (floats(3), GOOD), (floats(3), TOO_LARGE))


def test_a_scatter_into_nothing_raises():
    module = load("def f(x, i):\n  return x[:0].scatter(0, i, 1.0)")
    with pytest.raises(relight.ExecutionError):
        module(floats(3), GOOD)


@pytest.mark.parametrize(
    ("failing", "good", "bad"),
    [
        ("i // n", 3, 0),
        ("i + 7 % n", 3, 0),
        ("x[n]", 0, 9),
        ("x.narrow(0, n, 1)", 0, 9),
        ("torch.zeros(n)", 2, -1),
        ("i.byte().masked_fill(i > 1, n)", 2, 300),
        ("torch.full([2], n, dtype=torch.int8)", 2, 300),
        ("i.char().clamp(0, n)", 2, 300),
        ("i.pow(n)", 2, -1),
    ],
)
def test_a_number_that_changes_is_checked(failing, good, bad):
    archive = saved(f"def f(x, i, n: int):\n  return torch.zeros_like({failing})")
    x, module = floats(3), load(archive)
    with pytest.raises(relight.ExecutionError):
        load(archive, "python")(x, GOOD, bad)
    for n in range(good, good + 3):
        module(x, GOOD, n)
    check_still_raises(module, (x, GOOD, good), (x, GOOD, bad))
