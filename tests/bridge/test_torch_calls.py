"""Torch tensors as the arguments and results of loaded modules and scripts."""

import subprocess
import sys
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from support.engines import ENGINES, load, saved
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import relight
from relight.api.conversion.arguments import Importer


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([1.0, 2.0]))

    def forward(
        self,
        xs: list[torch.Tensor],
        named: dict[str, torch.Tensor],
        bias: torch.Tensor | None = None,
        scale: float = 2.0,
    ):
        total = (xs[0] + xs[1] * named["a"]) * self.weight * scale
        return [total], {"b": total if bias is None else total + bias}

    @torch.jit.export
    def pair(self, x):
        return Pair(x - 1, x + 1)


def scaled(x):
    return x * 2 + 1


def views(x):
    return x, x[1:]


def bump(x):
    x.add_(1)
    return x


def both_ways(function, engine="native"):
    return load(function, engine), relight.script(function, engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_tensors_go_in_and_out_of_containers(engine):
    eager = Nested()
    module = load(eager, engine)
    for keywords in ({}, {}, {"bias": torch.ones(2)}, {"bias": torch.ones(2)}, {"scale": 3.0}):
        args = [torch.randn(2), torch.randn(2)], {"a": torch.randn(2)}
        assert_close(module(*args, **keywords), eager(*args, **keywords))
    for x in torch.randn(2, 3):
        assert_close(module.pair(x).high, x + 1)


@pytest.mark.parametrize("engine", ENGINES)
def test_nothing_is_copied(engine):
    for model in both_ways(views, engine):
        for _ in range(3):
            x = torch.randn(3, 4).t()
            same, rest = model(x)
            assert same.data_ptr() == x.data_ptr()
            assert (rest.data_ptr(), rest.stride()) == (x[1:].data_ptr(), x.stride())


def test_a_steady_call_converts_nothing_and_numpy_stays_numpy():
    for model in both_ways(scaled):
        model(torch.ones(3))
        with mock.patch.object(Importer, "_convert", side_effect=AssertionError):
            assert_close(model(torch.arange(3.0)), torch.tensor([1.0, 3, 5]))
            assert type(model(np.ones(3, np.float32))) is np.ndarray


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8, torch.complex64])
def test_other_dtypes(dtype):
    for model in both_ways(scaled):
        for _ in range(2):
            x = torch.arange(4).to(dtype).conj()
            assert_close(model(x), scaled(x))


def test_a_write_reaches_the_caller_and_autograd():
    for model in both_ways(bump):
        for _ in range(3):
            mask, weight = torch.zeros(2), torch.ones(2, requires_grad=True)
            loss = (weight * mask).sum()
            assert model(mask) is mask
            assert mask.tolist() == [1, 1]
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()


def test_a_call_that_needs_pytorch_says_how_to_make_it():
    for model in both_ways(scaled):
        x = torch.ones(3, requires_grad=True)
        for _ in range(2):
            with torch.no_grad():
                assert model(x).tolist() == [3, 3, 3]
        attempts = [
            lambda m=model, x=x: m(x),
            lambda m=model: m(torch.ones(3, device="meta")),
            lambda m=model: m(torch.ones(3).to_mkldnn()),
            lambda m=model: m(forward_ad.make_dual(torch.ones(3), torch.ones(3))),
        ]
        for attempt in attempts:
            with forward_ad.dual_level(), pytest.raises(relight.Error, match="to_torch"):
                attempt()
        with pytest.raises(relight.Error, match="to_torch"):
            model(x)
        with pytest.raises(relight.Error, match="to_torch"):
            torch.func.grad(lambda x, m=model: m(x).sum())(torch.ones(3))
        relight.to_torch(model)(x).sum().backward()
        assert x.grad.tolist() == [2, 2, 2]


def test_an_assigned_parameter_is_copied():
    module, weight = load(Nested()), nn.Parameter(torch.tensor([3.0, 4.0]))
    module.weight = weight
    weight.data.zero_()
    assert module.weight.tolist() == [3, 4]


def test_torch_is_not_imported_for_a_caller_who_has_not(tmp_path):
    (tmp_path / "f.pt").write_bytes(saved(scaled))
    program = (
        "import sys, numpy, relight\n"
        "relight.load(sys.argv[1])(numpy.ones(2)), relight.to_torch\n"
        "print('torch' in sys.modules)"
    )
    command = [sys.executable, "-c", program, tmp_path / "f.pt"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "False\n"


def bump_if(x, wanted: bool):
    if wanted:
        x.add_(1)
    return x * 2


def test_autograd_hears_of_a_write_by_a_plan_that_arrays_made():
    for model in both_ways(bump_if):
        model(torch.zeros(2), False)
        model(np.zeros(2, np.float32), True)
        mask, weight = torch.zeros(2), torch.ones(2, requires_grad=True)
        loss = (weight * mask).sum()
        assert model(mask, True).tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
