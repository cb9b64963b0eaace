"""What the Python engine and its tape keep alive, counted in activations."""

import tracemalloc

import numpy as np
import pytest
import torch
from support import load
from torch import nn

ACTIVATION = np.ones((8192, 16), np.float32)
DEPTH = 12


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
    ("make", "kept"), [(nn.Identity, 0), (nn.Tanh, 1), (nn.ReLU, 1), (nn.Softplus, 1)]
)
def test_a_force_field_keeps_nothing_for_its_weights(make, kept):
    """The slope of each activation needs one tensor, and that of a linear layer none."""
    assert peak(load(Field(make), "python")) < kept * DEPTH + 7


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
