"""The `backward` of an `autograd.Function` as part of a native plan, beside eager PyTorch."""

import torch
from support.against_eager import sample
from support.engines import no_fallback

import relight


class Steeper(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        y = x.tanh()
        ctx.factor = factor
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, gradient):
        (y,) = ctx.saved_tensors
        return gradient * (1 - y * y) * ctx.factor, None


def derivatives(x):
    x = x.detach().requires_grad_()
    (first,) = torch.autograd.grad(Steeper.apply(x * x, len(x)).sum(), x, create_graph=True)
    return first.detach(), torch.autograd.grad(first.sum(), x)[0]


def test_two_derivatives_at_changing_sizes():
    scripted = relight.script(derivatives, engine="native")
    for x in map(sample, (3, 2, 5, 7)):
        with no_fallback():
            found = scripted(x.numpy())
        torch.testing.assert_close(tuple(map(torch.from_numpy, found)), derivatives(x))
