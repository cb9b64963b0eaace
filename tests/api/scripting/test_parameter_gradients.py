"""Parameters that require grad, the caller's gradient mode, and what lasts from call to call."""

import contextlib
import copy
import io
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from support.against_cpython import define
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback, saved
from support.values import floats, to_numpy
from torch import Tensor, nn

import relight
from relight.tensor.gradients.tape import Tape

engines = pytest.mark.parametrize("engine", ENGINES)
MODES = torch.enable_grad, torch.no_grad, torch.inference_mode


def beside_pytorch(module, engine):
    archive = saved(module)
    return load(archive, engine), torch.jit.load(io.BytesIO(archive))


def agree(mine, theirs, *args):
    with torch.jit.optimized_execution(False):
        expected = to_numpy(theirs(*copy.deepcopy(args)))
    assert_same(to_numpy(mine(*copy.deepcopy(args))), expected)


def no_tape():
    return mock.patch.object(Tape, "start", side_effect=AssertionError)


def the(gradient: Tensor | None) -> Tensor:
    assert gradient is not None
    return gradient


class Layered(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(3))
        self.layer = nn.Linear(3, 3)
        self.register_buffer("b", torch.randn(3))

    def forward(self, x):
        return self.layer(x * self.w + self.b).tanh()


class Asking(Layered):
    @torch.jit.export
    def flags(self, x):
        y, filled = self.w * x, torch.zeros(2, 3)
        filled[0] = self.w
        with torch.no_grad():
            off = self.w * x
        asked = [
            self.w,
            self.b,
            x,
            y,
            self.w[1:],
            y.sign(),
            y.detach(),
            off,
            y > 0,
            filled,
            self.forward(x),
        ]
        return [each.requires_grad for each in asked], self.w.is_leaf, y.is_leaf

    @torch.jit.export
    def by_parameters(self, x):
        return torch.autograd.grad([self.forward(x).sum()], [self.w, self.layer.weight])

    @torch.jit.export
    def by_activation(self, x):
        hidden = self.layer(x)
        return torch.autograd.grad([(hidden.sin() * x.requires_grad_()).sum()], [x, hidden])

    @torch.jit.export
    def marked_late(self, x):
        hidden = self.layer(x)
        early = hidden.sin()
        return torch.autograd.grad([(early * hidden.requires_grad_()).sum()], [hidden])

    @torch.jit.export
    def second_order(self, x):
        force = torch.autograd.grad([self.forward(x.requires_grad_()).sum()], [x], None, True, True)
        return torch.autograd.grad([the(force[0]).square().sum()], [self.w])


@engines
def test_requires_grad_follows_the_parameters_and_the_mode(engine):
    mine, theirs = beside_pytorch(Asking(), engine)
    x = torch.randn(3)
    for flag in (True, False, True):
        mine.requires_grad_(flag)
        for parameter in theirs.parameters():
            parameter.requires_grad_(flag)
        for mode in MODES:
            with mode():
                agree(mine.flags, theirs.flags, x)
                agree(mine.flags, theirs.flags, x)


@engines
@pytest.mark.parametrize("name", ["by_parameters", "by_activation", "marked_late", "second_order"])
def test_gradients_by_parameters(name, engine):
    mine, theirs = (getattr(each, name) for each in beside_pytorch(Asking(), engine))
    agree(mine, theirs, torch.randn(2, 3))
    with no_fallback() if engine == "native" else contextlib.nullcontext():
        agree(mine, theirs, torch.randn(2, 3))
    with torch.no_grad(), pytest.raises(relight.ExecutionError, match="no_grad"):
        mine(torch.randn(2, 3))


class Marked(Layered):
    def forward(self, x):
        return self.w.requires_grad, (self.w * x).requires_grad


class Branching(Layered):
    def forward(self, x):
        y = (self.w * x).sum()
        return torch.autograd.grad([y], [self.w])[0] if y.requires_grad else x * 0


@engines
def test_scripted_copied_saved_and_frozen_modules_keep_their_own_flags(engine):
    x, eager = floats(3), Branching()
    module = relight.script(eager, engine=engine)
    assert_same(module(x), x)
    assert_same(copy.deepcopy(module)(x), x)
    assert_same(load(module.save_to_buffer(), engine)(x), x)
    assert relight.freeze(load(Marked(), engine).eval())(x) == (False, False)
    assert not load(module.requires_grad_(False).save_to_buffer(), engine)(x).any()
    module.w = floats(3)
    assert_same(module(x), x)
    assert not relight.script(eager.requires_grad_(False), engine=engine)(x).any()


class Training(Layered):
    def forward(self, x):
        (self.w * x).square().sum().backward()
        return x

    @torch.jit.export
    def gradient(self):
        return self.w.grad.clone()

    @torch.jit.export
    def step(self, x):
        with torch.no_grad():
            self.w.sub_(0.1 * self.w.grad)
            self.w.grad.zero_()
        return self.w * x


@engines
def test_grad_adds_up_from_call_to_call(engine):
    mine, theirs = beside_pytorch(Training(), engine)
    for _ in range(3):
        for x in torch.randn(3, 3):
            mine.warmup(x)
            agree(mine, theirs, x)
            assert_same(mine.gradient(), to_numpy(theirs.gradient()))
        agree(mine.step, theirs.step, x)


class Remembering(Layered):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(3)

    def forward(self, x):
        self.last = self.w * x
        return x

    @torch.jit.export
    def toggle(self, x):
        self.b.requires_grad_(not self.b.requires_grad)
        return self.last.requires_grad, self.last.is_leaf, (self.b * x).requires_grad

    @torch.jit.export
    def by_buffer(self, x):
        return torch.autograd.grad([(self.b * self.b * x).sum()], [self.b])

    @torch.jit.export
    def through_last(self, x):
        return torch.autograd.grad([(self.last * self.w).sum()], [self.w])


@engines
def test_requires_grad_lasts_into_the_next_call(engine):
    mine, theirs = beside_pytorch(Remembering(), engine)
    x = torch.randn(3)
    for mode in (torch.enable_grad, torch.no_grad, torch.enable_grad):
        agree(mine.toggle, theirs.toggle, x)
        agree(mine.by_buffer, theirs.by_buffer, x)
        with mode():
            agree(mine, theirs, x)
        agree(mine.toggle, theirs.toggle, x)
    with pytest.raises(NotImplementedError, match="earlier call"):
        mine.through_last(x)


def accumulate(x):
    was_marked = x.requires_grad
    (x.requires_grad_() * x).sum().backward()
    return was_marked, x.grad.clone()


def asks(x):
    return x.requires_grad, torch.is_grad_enabled()


@engines
def test_a_torch_argument_brings_and_keeps_its_marks(engine):
    for program in (load(accumulate, engine), relight.script(accumulate, engine=engine)):
        for _ in range(2):
            mine, theirs = torch.ones(2), torch.ones(2)
            for clears in (False, False, True, False):
                assert_same(to_numpy(program(mine)), to_numpy(accumulate(theirs)))
                assert mine.grad.tolist() == theirs.grad.tolist()
                if clears:
                    mine.grad = theirs.grad = None
    program = load(asks, engine)
    with torch.no_grad():
        for flag in (False, False, True, False):
            assert program(torch.ones(1, requires_grad=flag)) == (flag, False)


class Silent(Layered):
    def forward(self, x):
        (self.w * x).sum().backward()
        return x


@engines
def test_backward_needs_no_reader(engine):
    agree(*beside_pytorch(Silent(), engine), torch.ones(3))


@engines
def test_a_global_parameter_is_seen_and_gets_its_gradient(engine):
    weight = nn.Parameter(torch.ones(2))

    def train(x):
        if weight.requires_grad:
            (weight * x).sum().backward()
        return weight.requires_grad

    script, x = relight.script(train, engine=engine), torch.tensor([1.0, 2.0])
    for _ in range(2):
        script.warmup(x)
        assert weight.grad is None
        for count in (1, 2, 3):
            assert script(x)
            assert weight.grad.tolist() == [count, 2 * count]
        weight.grad = None
    weight.requires_grad_(False)
    assert not script(x)


def mode_in_loop(n: int):
    count = 0
    for _ in range(n):
        count += int(torch.is_grad_enabled())
    return count


def mode_in_fork(n: int):
    return torch.jit.wait(torch.jit.fork(mode_in_loop, n))


@engines
@pytest.mark.parametrize("function", [mode_in_loop, mode_in_fork])
def test_the_mode_is_the_callers(function, engine):
    for program in (load(function, engine), relight.script(function, engine=engine)):
        for mode in MODES * 2:
            with mode():
                assert program(5) == mode_in_loop(5)


def test_without_torch_the_mode_is_on(tmp_path):
    (tmp_path / "m.pt").write_bytes(saved(Branching()))
    program = "import sys, numpy, relight\nprint(relight.load(sys.argv[1])(numpy.ones(3, 'f')))"
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "m.pt"], text=True)
    assert output == "[1. 1. 1.]\n"


@engines
def test_grad_works_under_any_mode(engine):
    gradient, x = relight.grad(load("def f(x):\n  return (x * x).sum()", engine)), floats(3)
    for mode in MODES:
        with mode():
            assert_same(gradient(x), 2 * x)


class Quiet(Layered):
    def forward(self, x):
        with torch.no_grad():
            return self.layer(x) * (self.w * 2)

    @torch.jit.export
    def other(self, x):
        return torch.autograd.grad([(self.w * x).sum()], [self.w])


def test_inference_has_no_tape_and_one_plan_for_every_mode():
    module, x = load(Quiet(), "native"), floats(3)
    with no_tape():
        module(x)
        load(Quiet(), "python")(x)
        for mode in MODES:
            with mode(), mock.patch("relight.native.regions.plan.Plan", side_effect=SystemExit):
                module(x)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(4, 4)
        layer = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, x, padding):
        return self.encoder(self.embed(x), None, padding)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@engines
def test_a_transformer_takes_the_path_that_pytorch_does(engine):
    mine, theirs = beside_pytorch(Encoder().eval(), engine)
    args = torch.randn(2, 3, 4), torch.tensor([[False, False, True], [False] * 3])
    for frozen in ("", "encoder", "embed"):
        if frozen:
            getattr(mine, frozen).requires_grad_(False)
            for parameter in getattr(theirs, frozen).parameters():
                parameter.requires_grad_(False)
        for mode in MODES[:2]:
            with mode(), contextlib.nullcontext() if frozen == "encoder" else no_tape():
                agree(mine, theirs, *args)


STEPS = """
def mark(x: Tensor) -> Tensor:
    return x.requires_grad_().sin()

def forked(x: Tensor):
    return [torch.autograd.grad(torch.jit.wait(torch.jit.fork(mark, x)).sum(), x)[0]]

def yielding(x: Tensor):
    y = mark(x)
    with torch.no_grad():
        yield y.detach()
        constant = y * 2
    yield constant
    yield torch.autograd.grad((y * constant).sum(), x)[0]

def written_through_detach(x: Tensor):
    whole = x.requires_grad_() * 2
    row, other = whole[:2], whole[1:]
    early = row.sum()
    whole.detach().add_(1)
    first = torch.autograd.grad(early + (row * 3).sum(), [row, x], retain_graph=True)
    early = other.sum()
    whole.data.add_(1)
    return [*first, *torch.autograd.grad(early + (other * 3).sum(), [other])]

def at_the_origin(x: Tensor):
    zero = (x * 0).requires_grad_()
    both = torch.hypot(zero, zero).sum(), torch.complex(zero, zero).abs().sum()
    return [torch.autograd.grad(each, zero)[0] for each in both]

def product_at_a_zero(x: Tensor):
    values = (x * torch.tensor([0.0, 1.0, 1.0])).requires_grad_()
    y = torch.ones(1).scatter_reduce(0, torch.tensor([0, 0, 0]), values, "prod").exp()
    first = torch.autograd.grad(y, values, create_graph=True)[0]
    return list(torch.autograd.grad((first * x).sum(), values))

def prelu_at_zero(x: Tensor):
    both = [(x * torch.tensor([0.0, 1.0, -1.0])).requires_grad_(), x[:1].clone().requires_grad_()]
    first = torch.autograd.grad(torch.prelu(both[0], both[1]).exp().sum(), both, create_graph=True)
    return list(torch.autograd.grad(first[0].sum() + first[1].sum(), both))
"""


@engines
@pytest.mark.parametrize(
    "name",
    [
        "forked",
        "yielding",
        "written_through_detach",
        "at_the_origin",
        "product_at_a_zero",
        "prelu_at_zero",
    ],
)
def test_gradients_are_pytorchs_in_odd_places(name, engine):
    function, x = define(STEPS)[name], floats(3)
    expected = to_numpy(list(function(torch.tensor(x))))
    assert_same(list(relight.script(function, engine=engine)(x)), expected)


@engines
def test_overlapping_arguments_are_right_or_refused(engine):
    header = "def f(x, a, b):\n  x.requires_grad_()\n"
    ending = "\n  return torch.autograd.grad([y.sum()], [x])[0]"
    x, memory = floats(2), np.float32([1, 2, 3, 4])
    saved_first = load(f"{header}  y = x * b\n  a.zero_(){ending}", engine)
    assert_same(saved_first(x, memory[:2], memory[1:3]), np.float32([2, 3]))
    tracked = load(f"{header}  a.copy_(x)\n  y = a + b{ending}", engine)
    assert_same(tracked(x, memory[::2], memory[1::2]), np.float32([1, 1]))
    with pytest.raises(NotImplementedError, match="overlaps"):
        tracked(x, memory[:2], memory[1:3])


def test_as_strided_scatter_has_a_gradient_by_its_source_alone():
    module = load("def f(x, s):\n  return (x.as_strided_scatter(s, [2], [2], 1) * 3).sum()")
    assert_same(relight.grad(module, 1)(floats(5), floats(2)), np.float32([3, 3]))
    with pytest.raises(NotImplementedError, match="as_strided_scatter"):
        relight.grad(module)(floats(5), floats(2))
