"""`torch.autograd.Function` and `checkpoint` in source, beside eager PyTorch."""

import numpy as np
import pytest
import torch
from support.against_eager import archive_of, cases, check_answers, made, sample
from torch import nn
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import relight

CASES = []
case = cases(CASES)


class RoundThrough(Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Reverse(Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient.neg() * ctx.factor, None


class Clipped(Function):
    """Its `backward` is not linear, and writes to its argument."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        gradient[x < 0] = 0
        return gradient.clamp(-0.5, 0.5)


class Exponential(Function):
    @staticmethod
    def forward(x, scale=3.0):
        return (x / scale).exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.scale = inputs[1]
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0] / ctx.scale, None


class Affine(Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(ctx, x, weight, bias=None):
        ctx.save_for_backward(x, weight, bias)
        return x * weight if bias is None else x * weight + bias

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, gradient):
        x, weight, bias = ctx.saved_tensors
        by_x = by_weight = by_bias = None
        if ctx.needs_input_grad[0] and x.requires_grad:
            by_x = 2 * gradient * weight
        if ctx.needs_input_grad[1]:
            by_weight = 3 * gradient * x
        if bias is not None and ctx.needs_input_grad[2]:
            by_bias = 4 * gradient
        return by_x, by_weight, by_bias


class Several(Function):
    @staticmethod
    def forward(ctx, x):
        mask = (x > 0).float()
        ctx.mark_non_differentiable(mask)
        return x + 1, x * 2, mask, x.argmax(), "text"

    @staticmethod
    def backward(ctx, first, second, *others):
        return first * 5 + second * 7


class Unmaterialized(Function):
    @staticmethod
    def forward(ctx, *tensors):
        ctx.set_materialize_grads(False)
        return tuple(each * 2 for each in tensors)

    @staticmethod
    def backward(ctx, first, second):
        return first, (first * 9 if second is None else second)


class InPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        return gradient * 11


class Twice(Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return Twice.apply(gradient) + 1


round_through = RoundThrough.apply


@case
def straight_through(x):
    return round_through(x * 3) * x + RoundThrough().apply(x)


@case
def with_a_number(x):
    return Reverse.apply(x.sin(), 0.25) * x


@case
def not_linear(x):
    return Clipped.apply(x) ** 2 + x


@case
def with_setup_context(x):
    return Exponential.apply(x * x) + Exponential.apply(x, 5.0)


@case
def with_optional_tensors(x):
    return Affine.apply(x + 1, x[0]) + Affine.apply(x, torch.ones(4), x.sum())


@case
def with_several_results(x):
    first, second, mask, place, text = Several.apply(x)
    return first * second * mask + Several.apply(x)[1] * len(text) + place


@case
def with_unused_results(x):
    return Unmaterialized.apply(*[x, x * x])[0]


@case
def in_place(x):
    y = x.cos()
    InPlace.apply(y)
    return y


@case
def used_by_its_own_backward(x):
    return Twice.apply(x) * x


@case
class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.stack = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))

    def scaled(self, x, mask, by=1.0):
        return x * by if mask is None else x * mask

    def forward(self, x):
        def closure(*inputs):
            return self.layer(inputs[0]) + inputs[1]

        x = checkpoint(self.layer, x, use_reentrant=False)
        x = torch.utils.checkpoint.checkpoint(self.scaled, x, None, use_reentrant=False, by=2.0)
        x = checkpoint(closure, x, x, use_reentrant=False, preserve_rng_state=False)
        x = checkpoint_sequential([self.layer, torch.sin], 2, x, use_reentrant=False)
        return checkpoint_sequential(self.stack, 2, x, use_reentrant=False)


pytestmark = pytest.mark.filterwarnings("ignore:.*should not be instantiated")


def slope(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)[0]


@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients(case):
    scripted, x = check_answers(case), sample()
    expected = slope(made(case), x)
    found = relight.grad(scripted, mode="vjp")(x, torch.ones_like(x))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(slope(relight.to_torch(scripted), x), expected)


def curvature(x):
    x = x.detach().requires_grad_()
    (first,) = torch.autograd.grad(Exponential.apply(x * x).sum(), x, create_graph=True)
    return torch.autograd.grad(first.sum(), x)[0]


def test_a_second_gradient():
    torch.testing.assert_close(relight.script(curvature)(sample()), curvature(sample()))


def test_a_program_that_takes_such_a_gradient_is_not_saved():
    with pytest.raises(relight.SaveError, match=r"a gradient through an `autograd\.Function`"):
        relight.script(curvature).save_to_buffer()


@pytest.mark.parametrize("case", [straight_through, in_place])
def test_an_archive_refuses_the_gradient(case):
    scripted = relight.script(case)
    with pytest.warns(relight.SaveWarning, match=r"autograd\.Function"):
        scripted.save_to_buffer()
    with pytest.raises(RuntimeError, match="derivative"):
        slope(torch.jit.load(archive_of(scripted)), sample())
    loaded, cause = relight.load(archive_of(scripted)), "the archive does not hold its `backward`"
    with pytest.raises(NotImplementedError, match=cause):
        relight.grad(loaded, mode="vjp")(sample(), sample())
    with pytest.raises(NotImplementedError, match=cause):
        slope(relight.to_torch(loaded), sample())


class Foreign(RoundThrough):
    @staticmethod
    def backward(ctx, gradient):
        return gradient * np.cbrt(2.0)


class ForwardOnly(Function):
    @staticmethod
    def forward(ctx, x):
        return x + 1


class Misshapen(RoundThrough):
    @staticmethod
    def backward(ctx, gradient):
        return gradient[:2]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (Foreign, r"`Foreign`, whose `backward` does not compile at .*test_autograd_functions"),
        (ForwardOnly, "`ForwardOnly`, which has no `backward`"),
        (Misshapen, r"gradient of shape \[2, 4\] for an input of shape \[3, 4\]"),
    ],
)
def test_a_faulty_backward_fails_only_a_gradient(function, cause):
    def total(x):
        return function.apply(x).sum()

    scripted = check_answers(total)
    with pytest.raises(relight.ExecutionError, match=cause):
        relight.grad(scripted)(sample())


def test_once_differentiable_refuses_a_second_gradient():
    def total(x):
        return (in_place(x) ** 2).sum()

    def steepness(x):
        return torch.autograd.grad(total(x), x, create_graph=True)[0].sum()

    with pytest.raises(NotImplementedError, match="once_differentiable"):
        relight.grad(relight.script(steepness))(sample())


def test_a_module_with_backward_hooks_is_saved():
    class Hooked(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(4, 4))
            self[0].register_full_backward_hook(lambda module, inner, outer: (inner[0] * 2,))

    with pytest.raises(RuntimeError, match="derivative"):
        slope(torch.jit.load(archive_of(check_answers(Hooked))), sample())
