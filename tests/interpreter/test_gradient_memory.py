"""What the Python engine and its tape keep alive, counted in activations."""

import re
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.engines import load
from support.values import floats, to_numpy
from torch import nn

ACTIVATION = np.ones((1 << 15, 16), np.float32)
DEPTH = 6


def peak(module):
    module(ACTIVATION[:2])
    tracemalloc.start()
    try:
        module(ACTIVATION)
        return tracemalloc.get_traced_memory()[1] / ACTIVATION.nbytes
    finally:
        tracemalloc.stop()


class Field(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.net = nn.Sequential(*[m for _ in range(DEPTH) for m in (nn.Linear(16, 16), make())])

    def forward(self, x):
        if not x.requires_grad:
            x.requires_grad_()
        return torch.autograd.grad([self.net(x).sum()], [x])[0]


@pytest.mark.parametrize(
    "make", [nn.Identity, nn.Tanh, nn.ReLU, nn.Softplus, nn.SiLU, nn.GELU, lambda: nn.LayerNorm(16)]
)
def test_a_force_field_keeps_nothing_for_its_weights(make):
    """The slope of each activation needs one tensor, and that of a linear layer none."""
    assert peak(load(Field(make), "python")) < (4 if make is nn.Identity else DEPTH + 3)


class Nest(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        if x.dim() == 2:
            x = [x + 1, x + 2][0]
            for _ in range(2):
                x = x * 2
        return self.inner(x + 1)


def test_arguments_lists_branches_and_loops_hold_no_dead_tensor():
    module = nn.Identity()
    for _ in range(DEPTH):
        module = Nest(module)
    assert peak(load(module, "python")) < 4


@pytest.mark.parametrize(
    "expression",
    [
        "x.tanh() / (w * w + 1) + torch.atan2(w, x) + x.relu() + x[:1].exp() ** x[:, :1]",
        "torch.gelu(x.transpose(0, 2)) + torch.softplus(x * w).transpose(0, 2)",
        "torch.layer_norm(x, [5], w, w) + torch.layer_norm(x, x.shape) + torch.rms_norm(x, [5], w)",
        "torch.group_norm(x.transpose(1, 2), 1, w, w)",
        "torch.scaled_dot_product_attention(x, x[:1].sin(), x * w, x[0, :, :4])",
        "torch.gelu(w.expand(7, 4, 5)) * x",
    ],
)
@pytest.mark.parametrize("order", [1, 2])
def test_gradients_worked_in_blocks_are_pytorchs(expression, order):
    expression = re.sub(r"torch\.(gelu|softplus|scaled)", r"torch._C._nn.\1", expression)
    source = f"""def f(x, w):
  both = [x.requires_grad_(), w.requires_grad_()]
  y = {expression}
  for _ in range({order}):
    a, b = torch.autograd.grad([y.sin().sum()], both, None, True, {order > 1})
    assert a is not None and b is not None
    y = a + b
  return y"""
    args, names = (floats(7, 4, 5, dtype=float), floats(5, dtype=float)), {"torch": torch}
    exec(source, names)
    expected = to_numpy(names["f"](*map(torch.tensor, args)))
    with mock.patch("relight.tensor.gradients.blocks._BLOCK_ELEMENTS", 40):
        assert_same(load(source, "python")(*args), expected, np.abs(expected).max())
