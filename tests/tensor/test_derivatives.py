"""First and second derivatives of primitives, operators, views and writes, against PyTorch's.

Compiling all of them takes long, so slow/test_native_derivatives.py has most of the native runs.
"""

import io

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.derivatives import (
    AWKWARD,
    AWKWARD_ONCE,
    LAYERS,
    SMOOTH,
    VIEWS,
    WRITES,
    check_at_awkward_points,
    check_derivatives,
    fractions,
)
from support.engines import load, saved
from support.values import to_numpy, to_torch


@pytest.mark.parametrize("body", SMOOTH)
def test_smooth_points(body):
    check_derivatives(body, fractions(3, 4), fractions(4), ["python"])


@pytest.mark.parametrize("body", VIEWS[1:4] + WRITES[1:5])
def test_views_and_writes_in_a_plan(body):
    check_derivatives(body, fractions(3, 4), fractions(4), ["native"])


@pytest.mark.parametrize("body", AWKWARD + AWKWARD_ONCE)
def test_kinks_ties_zeros_and_extremes(body):
    check_at_awkward_points(body, ["python"])


@pytest.mark.parametrize(("body", "x", "y"), LAYERS)
def test_layers(body, x, y):
    check_derivatives(body, fractions(*x), fractions(*y), ["python"])


def test_gradients_keep_the_dtypes_of_their_inputs():
    archive = saved("""
def f(x: Tensor, y: Tensor):
    x, y = x.requires_grad_(), y.requires_grad_()
    return torch.autograd.grad([(x * y).long().sum() + (x * y).tanh().sum()], [x, y])
""")
    args = fractions(3).astype(np.float16), fractions(3).astype(np.float32)
    expected = to_numpy(torch.jit.load(io.BytesIO(archive))(*to_torch(args)))
    assert_same(load(archive)(*args), expected)
