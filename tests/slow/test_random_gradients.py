"""Random chains of views and in-place writes, differentiated twice, against PyTorch."""

import io
import random

import numpy as np
import pytest
import torch
from support.comparing import assert_same, largest_magnitude
from support.engines import ENGINES, load, saved
from support.values import to_numpy

VALUES = [
    *("{a}.transpose(0, -1)", "{a}[1:]", "{a}[::2]", "{a}.reshape(-1)", "{a}.diagonal()"),
    *("{a}.expand([2] + list({a}.shape))", "{a}.unfold(-1, 2, 1)", "{a}.narrow(-1, 1, 1)"),
    *("{a}.flip([0])", "{a}.contiguous()", "{a}.clone()", "torch.ones_like({a})"),
    *("{a} * {b}.mean()", "{a} + {b}.sum()", "{a}.sin()", "{a} * {a}"),
]
WRITES = [
    *("{a}.add_({b}.mean())", "{a}.mul_({b}.mean())", "{a}.copy_({b}.mean())"),
    *("{a}.mul_(1.5)", "{a}.zero_()", "{a}.tanh_()"),
]
START = ["c = torch.ones_like(x)", "d = c[1]", "x = x.requires_grad_()", "z = x * 1"]


def tensors_after(lines, x):
    names = {"x": torch.tensor(x)}
    exec("\n".join(lines), {"torch": torch}, names)
    return names


def overlaps(tensor):
    places = torch.arange(tensor.untyped_storage().nbytes()).as_strided(
        tensor.shape, tensor.stride()
    )
    return places.unique().numel() < tensor.numel()


def random_source(choices, x):
    lines = START
    for step in range(choices.randint(4, 12)):
        tensors = tensors_after(lines, x)
        a, b = choices.choices(list(tensors), k=2)
        # What PyTorch makes of a write to overlapping elements is open.
        is_write = choices.random() < 0.3 and not overlaps(tensors[a])
        line = choices.choice(WRITES) if is_write else f"v{step} = {choices.choice(VALUES)}"
        longer = [*lines, line.format(a=a, b=b)]
        try:
            if all(each.numel() for each in tensors_after(longer, x).values()):
                lines = longer
        except (RuntimeError, IndexError):
            continue
    tensors = tensors_after(lines, x)
    inputs = choices.sample([name for name in tensors if tensors[name].requires_grad], 2)
    terms = [f"({t} * torch.arange({t}.numel()).view({t}.shape)).cos().sum()" for t in tensors]
    ending = [
        f"loss = {' + '.join(terms)}",
        f"first = torch.autograd.grad([loss], [x, {', '.join(inputs)}], create_graph=True)",
        "slope = first[0]",
        "assert slope is not None",
        "return first, torch.autograd.grad([(slope * slope).sum()], [x])",
    ]
    return "\n  ".join(["def f(x: Tensor):", *lines, *ending])


@pytest.mark.parametrize("seed", range(100))
def test_is_right_or_refused(seed):
    x = np.random.default_rng(seed).uniform(0.1, 0.9, (3, 4))
    archive = saved(random_source(random.Random(seed), x))
    try:
        with torch.jit.optimized_execution(False):
            expected = to_numpy(torch.jit.load(io.BytesIO(archive))(torch.tensor(x)))
    except RuntimeError:
        pytest.skip("the program overwrites a value that PyTorch needs")
    for engine in ENGINES:
        try:
            actual = load(archive, engine)(x)
        except NotImplementedError as refusal:
            assert "overlap" in str(refusal)
            pytest.skip("it asks for the gradient by a tensor whose elements overlap")
        assert_same(actual, expected, largest_magnitude(expected))
