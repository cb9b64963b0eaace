"""Torch results that share memory with the state, an argument or each other."""

import numpy as np
import pytest
import torch
from support.engines import ENGINES, load
from torch import nn

import relight

engines = pytest.mark.parametrize("engine", ENGINES)


def assert_autograd_notices(saved, change):
    loss = (torch.ones(saved.shape, requires_grad=True) * saved).sum()
    change()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.tensor([1.0, 2.0]))
        self.register_buffer("h", torch.zeros(2))

    def forward(self, x):
        return x * (self.w + 1)

    @torch.jit.export
    def weight(self, x):
        return self.w[1:]

    @torch.jit.export
    def advance(self, x):
        return self.h.add_(x)

    @torch.jit.export
    def replace(self, x):
        self.h = x * 2
        return self.h

    @torch.jit.export
    def keep(self, x):
        self.h = x
        return x * 2

    @torch.jit.export
    def count(self, n: int):
        for _ in range(n):
            self.h[0] += 1


@engines
@pytest.mark.parametrize("name", ["advance", "replace"])
def test_autograd_hears_of_each_kind_of_write_to_returned_state(name, engine):
    module = load(Stateful(), engine)
    changes = [
        lambda: module.advance(torch.ones(2)),
        lambda: module.advance(np.ones(2, np.float32)),
        lambda: module.count(3),
        lambda: module.load_state_dict(module.state_dict()),
        lambda: module.advance(torch.zeros(2)).zero_(),
    ]
    for change in changes * 2:
        assert_autograd_notices(getattr(module, name)(torch.ones(2)), change)


@engines
def test_a_call_that_writes_nothing_spoils_no_gradient(engine):
    module, weight = load(Stateful(), engine), torch.ones(2, requires_grad=True)
    sum((weight * module.replace(torch.full((2,), i + 1.0))).sum() for i in range(3)).backward()
    assert weight.grad.tolist() == [12, 12]


@engines
def test_autograd_hears_of_a_later_write_to_a_kept_argument(engine):
    module = load(Stateful(), engine)
    for x in torch.ones(3, 2).clone():
        module.keep(x)
        assert_autograd_notices(x, lambda: module.advance(np.ones(2, np.float32)))


@engines
def test_state_keeps_its_counter_through_inference_mode(engine):
    module = load(Stateful(), engine)

    def advance():
        with torch.inference_mode():
            return module.advance(torch.ones(2))

    for _ in range(2):
        advance()
        assert_autograd_notices(module.advance(torch.ones(2)), advance)


@engines
def test_a_write_to_a_returned_parameter_or_buffer_reaches_the_model(engine):
    for module in (load(Stateful(), engine), relight.script(Stateful(), engine=engine)):
        ones = torch.ones(2)
        assert module(ones).tolist() == [2, 3]
        held = module.weight(ones)
        for value in (5, 7):
            held.fill_(value)
            assert module(ones).tolist() == [2, value + 1]
            module.advance(ones).fill_(value)
            assert module.h.tolist() == [value, value]


def views(x):
    return x.view(-1)[:3], x.detach()[1], torch.view_as_real(x.view(torch.complex64))


def plain_views(x):
    return x.view(-1)[:3], x.detach()[1]


def halves(x):
    y = x * 2
    return y[1:], y, y[:1]


@engines
@pytest.mark.parametrize("function", [views, plain_views])
def test_a_view_of_an_argument_shares_its_counter(function, engine):
    for position in (0, 1, -1):
        program = relight.script(function, engine=engine) if position else None
        program = program or load(plain_views, engine)
        for _ in range(2):
            x = torch.ones(3, 2)
            assert_autograd_notices(program(x)[position], x.zero_)
            assert_autograd_notices(x, program(x)[position].zero_)


@engines
def test_autograd_follows_a_write_through_a_view_of_an_argument(engine):
    program = load(plain_views, engine)
    for _ in range(3):
        x, weight = torch.ones(2, 2), torch.ones(3, requires_grad=True)
        program(x)[0].add_(weight)
        (x * 2).sum().backward()
        assert weight.grad.tolist() == [2, 2, 2]


@engines
def test_results_on_one_storage_share_a_counter(engine):
    for program in (load(halves, engine), relight.script(halves, engine=engine)):
        for saved, written in ((0, 1), (1, 0), (1, 2), (2, 1)):
            results = program(torch.ones(2))
            assert_autograd_notices(results[saved], results[written].zero_)


@engines
def test_a_scripts_global_shares_its_counter(engine):
    total = torch.zeros(2)

    def add(x):
        return total.add_(x)[1:]

    script = relight.script(add, engine=engine)
    for _ in range(2):
        assert_autograd_notices(total, lambda: script(np.ones(2, np.float32)))
        assert_autograd_notices(script(torch.ones(2)), total.zero_)


def test_a_write_to_a_lazily_conjugated_argument_is_refused():
    with pytest.raises(relight.ExecutionError, match="read-only"):
        load("def f(x):\n  return x.add_(1)")(torch.ones(2, dtype=torch.complex64).conj())
