"""Idioms of published programs stay native on values that no earlier call has had."""

import contextlib
import io
import sys

import numpy as np
import pytest
from support.against_cpython import define
from support.against_torch import check, check_raises
from support.comparing import assert_same
from support.engines import load, no_fallback, saved
from support.optional_torch import torch
from support.values import RNG, floats, to_numpy, to_torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import relight
from relight.interpreter.engine import PythonEngine
from relight.native.host.excerpts import Excerpt


def settled(script, make_args):
    archive = saved(script)
    return settle(load(archive), torch.jit.load(io.BytesIO(archive)), make_args)


def settle(ours, theirs, make_args):
    """Gives `ours`, whose last calls have agreed with PyTorch and needed no Python."""
    for number in range(12):
        args = make_args()
        with torch.jit.optimized_execution(False):
            expected = to_numpy(theirs(*to_torch(args)))
        with no_fallback() if number >= 8 else contextlib.nullcontext():
            assert_same(ours(*args), expected, scale=10)
    return ours


def regions_of(module):
    return [each.function.graph for each in module.forward._dispatcher.regions]


class Halves(nn.Module):
    def forward(self, x):
        half = x.size(1) // 2
        turned = torch.cat([-x[:, half:], x[:, :half]], 1).to(x.device)
        return (turned.view(x.size(0), 2, half) * 0.5).flatten(1)


class Repeating(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = torch.jit.trace(Halves(), torch.ones(3, 4))

    def forward(self, x):
        while float(x.abs().max()) > 0.1:
            x = self.step(x)
        return x


def test_a_traces_arithmetic_on_sizes_splits_no_region():
    module = settled(Repeating().eval(), lambda: (floats(RNG.integers(2, 6), 6),))
    (step,) = [graph for graph in regions_of(module) if graph.has("prim::NumToTensor")]
    assert step.has("aten::cat") and step.has("aten::flatten")


def test_sequences_of_tokens_are_keys_and_tensors_on_the_inputs_device():
    settled(
        """def f(x):
  tokens: List[int] = []
  seen: Dict[str, Tensor] = {}
  while len(tokens) < 20 and float(x.sum()) < 40:
    tokens.append(int(x.argmin()) - 2)
    x = x.roll(1) + 1
    seen[str(tokens)] = torch.tensor([[t] for t in tokens], device=x.device)
  return seen""",
        lambda: (floats(5),),
    )


def test_each_gradient_of_a_loop_on_values_has_its_own_region():
    settled(
        """def f(x, size: float):
  x = x.detach().requires_grad_()
  best = (x * x).cosh().sum()
  slope = torch.autograd.grad([best], [x])[0]
  assert slope is not None
  for _ in range(6):
    trial = (x - size * slope).detach().requires_grad_()
    value = (trial * trial).cosh().sum()
    new_slope = torch.autograd.grad([value], [trial])[0]
    assert new_slope is not None
    if bool(value < best):
      x, best, slope = trial, value, new_slope
    else:
      size /= 2
  return x.detach(), best.detach()""",
        lambda: (RNG.uniform(0.7, 1.2, 4), RNG.uniform(0.3, 1)),
    )


def test_a_leaf_may_be_carried_from_the_trip_before():
    settled(
        """def f(start, bound: float):
  x = start.clone().detach()
  for _ in range(40):
    x.requires_grad_(True)
    loss = (x * x).cosh().sum()
    slope = torch.autograd.grad([loss], [x])[0]
    assert slope is not None
    if float(loss) > bound:
      break
    x = (x + 0.05 * slope.sign()).detach()
  return x.detach()""",
        lambda: (RNG.uniform(0.2, 0.6, 4), RNG.uniform(5, 9)),
    )


def test_a_carried_leaf_with_a_second_name_keeps_its_gradient():
    archive = saved(
        """def f(start):
  x = start.detach()
  twin = start * 1
  while float(twin.sum()) < 20:
    x.requires_grad_(True)
    slope = torch.autograd.grad([(x * twin).sum()], [x])[0]
    assert slope is not None
    x = (x + slope * 0.1).detach()
    twin = x
  return x.detach()"""
    )
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    for x in RNG.uniform(0.5, 2, (4, 3)):
        with torch.jit.optimized_execution(False):
            assert_same(ours(x), to_numpy(theirs(*to_torch((x,)))), scale=10)


AFTER_A_BRANCH = """def f(start):
  x = start.detach().requires_grad_()
  loss = (x * x).sum()
  slope = torch.autograd.grad([loss], [x])[0]
  assert slope is not None
  while float(slope.sum()) > 1:
    slope = slope / 2
  {}"""


def test_a_tensor_still_requires_grad_after_a_loop_on_values():
    module = load(saved(AFTER_A_BRANCH.format("return loss.requires_grad, slope.requires_grad")))
    for x in RNG.uniform(0.5, 9, (4, 3)):
        assert module(x) == (True, False)


@pytest.mark.parametrize("target", ["x", "x[:]"])
def test_a_leaf_is_not_written_after_a_loop_on_values(target):
    module = load(saved(AFTER_A_BRANCH.format(f"return {target}.add_(slope).detach()")))
    for x in RNG.uniform(0.5, 9, (4, 3)):
        with pytest.raises(relight.ExecutionError, match="leaf"):
            module(x)


def test_a_gradient_by_a_sum_counts_the_work_before_it_was_marked():
    archive = saved(
        """def f(x):
  x = x.detach().requires_grad_()
  while float(x.sum()) < 20:
    y = x + 1
    early = y * float(y.sum())
    slope = torch.autograd.grad([(early * y.requires_grad_()).sum()], [y])[0]
    assert slope is not None
    x = x + slope * 0.1
  return x.detach()"""
    )
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    for x in RNG.uniform(0.5, 2, (4, 3)):
        with torch.jit.optimized_execution(False):
            assert_same(ours(x), to_numpy(theirs(*to_torch((x,)))), scale=10)


def test_floats_from_tensors_go_back_into_one_and_a_clone_starts_a_gradient():
    settled(
        """def f(x):
  while float(x.abs().max()) > 0.1:
    y = x.clone().requires_grad_()
    slope = torch.autograd.grad([(y * y).sum()], [y])[0]
    assert slope is not None
    x = (x - 0.25 * slope).detach() * torch.tensor([float(x[0].cos()), 0.5, float(x[1].sin())])
  return x""",
        lambda: (floats(3),),
    )


def test_a_gradient_through_an_earlier_one_keeps_its_tape():
    archive = saved(
        """def f(x):
  x = x.detach().requires_grad_()
  y = x
  while float(y.sum()) < 20:
    z = y.detach().requires_grad_()
    slope = torch.autograd.grad([(z * z * x).sum()], [z], create_graph=True)[0]
    assert slope is not None
    y = y + slope
  total = torch.autograd.grad([y.sum()], [x])[0]
  assert total is not None
  return total"""
    )
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    for x in RNG.uniform(0.5, 2, (4, 3)):
        with torch.jit.optimized_execution(False):
            assert_same(ours(x), to_numpy(theirs(*to_torch((x,)))), scale=10)


def test_an_error_that_is_handled_leaves_the_tensor_work_native(monkeypatch):
    f = define(
        """def f(x: Tensor):
    refused = 0
    while float(x.sum()) > 1:
        try:
            if bool((x > 2).any()):
                raise ValueError("too large")
            x = x * 0.5
        except ValueError:
            x, refused = x * 0.75, refused + 1
    return x, refused"""
    )["f"]
    ours = relight.script(f, engine="native")
    for x in RNG.uniform(3, 9, (4, 3)):
        assert_same(ours(x), to_numpy(f(torch.from_numpy(x))))
    in_python, compiled = [], PythonEngine.compiled
    monkeypatch.setattr(
        PythonEngine, "compiled", lambda self, f: in_python.append(f) or compiled(self, f)
    )
    assert ours(np.full(3, 5.0))[1] == 4
    assert in_python and all(isinstance(each, Excerpt) for each in in_python)


class Tagger(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer(3, 4, 2, batch_first=True, bidirectional=True)

    def forward(self, x, lengths):
        outputs, state = self.layer(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return pad_packed_sequence(outputs, True, -1.0, x.size(1)), state


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_packed_sequences_of_any_lengths_share_a_plan(layer):
    def sentences():
        lengths = RNG.integers(1, 9, RNG.integers(1, 5))
        x = floats(len(lengths), 9, 3)
        x[np.arange(9) >= lengths[:, None]] = np.nan
        return x, lengths

    module = settled(Tagger(layer).eval(), sentences)
    for lengths, cause in (([3, 0], "above 0"), ([10, 2], "do not fit")):
        with pytest.raises(relight.ExecutionError, match=cause):
            module(floats(2, 9, 3), np.array(lengths))


def test_draws_in_a_loop_enter_python_no_more_often_than_one_does():
    module = load(
        """def f(x):
  while float(x) > 0:
    x = x - torch.rand(1) - 1
  return x"""
    )

    def calls_in_python(start):
        x, events = np.array([start], np.float32), []
        sys.setprofile(lambda frame, event, arg: events.append(event))
        try:
            module(x)
        finally:
            sys.setprofile(None)
        return len(events)

    for start in (30, 40, 50):
        module(np.array([start], np.float32))
    assert calls_in_python(200) == calls_in_python(0.5)


FROM_SOURCE = {
    "tensors as indices": """def f(x: Tensor):
    best = x.argmax()
    y = x.clone()
    y[best - len(x)] = 0
    return y * x[best], torch.tensor([[x[best], 2], [len(x), best]])""",
    "lists of tokens": """def f(x: Tensor):
    tokens = [int(x.argmax())]
    while float(x.sum()) < 1000:
        x = x.roll(1) + torch.tensor([tokens[-1]]) + 1
        values: List[float] = x.tolist()
        tokens.append(values.index(max(values)))
    return tokens""",
    "gradients": """def f(x: Tensor):
    while float(x.abs().max()) > 0.01:
        y = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad((y * y).sum(), y)
        z = (x - 0.1 * slope).requires_grad_()
        x = x - 0.25 * torch.autograd.grad([(z * z).sum()], [z])[0] * float(x.sum().cos().abs() + 1)
    return x""",
}


@pytest.mark.parametrize("name", FROM_SOURCE)
def test_idioms_of_eager_source(name):
    f = define(FROM_SOURCE[name])["f"]
    settle(relight.script(f, engine="native"), f, lambda: (floats(40),))


WITH_FLOATS = [
    "torch.linspace(a, b, x.size(0)) * x",
    "torch.linspace(0, b, 7, dtype=torch.float64)",
    "x.lerp(x * x, a)",
    "x.clone().addcmul_(x, x, value=a).addcdiv(x, x * x + 1, value=b)",
    "x.abs() ** a + b**x",
    "x.index_fill(0, torch.tensor([1]), a)",
]


@pytest.mark.parametrize("expression", WITH_FLOATS)
def test_floats_that_change_need_no_plan_each(expression):
    source = f"def f(x, a: float, b: float):\n  return {expression}"
    settled(source, lambda: (floats(RNG.integers(2, 9)), *RNG.uniform(0.6, 3, 2).tolist()))


def test_floats_that_change_keep_their_special_cases():
    x = np.array([-np.inf, -0.0, 0.0, 2.0, np.inf, np.nan], np.float32)
    exponents = (1.3, 1.7, 2.1, 0.5, -0.5, 2.0, 3.0, -1.0, 0.0, np.inf, np.nan, 1e300)
    check("def f(x, a: float):\n  return x**a", *[(x, a) for a in exponents], native=False)
    source = "def f(x, a: float):\n  return x.addcmul(x, x, value=a)"
    check_raises(source, (x, 1e300), "overflow")
    with pytest.raises(relight.ExecutionError, match="overflow"):
        settled(source, lambda: (floats(6), RNG.random()))(x, 1e300)
