"""A library of a quantized or half model has the kernels that a process has, and its answers."""

import platform
import shutil
import subprocess

import numpy as np
import pytest
import torch
from support.engines import load
from torch import nn
from torch.ao import quantization

import relight
from relight.native.llvm import target

pytest.importorskip("ziglang")
pytestmark = pytest.mark.filterwarnings("ignore")


def static(x):
    layers = nn.Conv2d(32, 32, 3), nn.Conv2d(32, 32, 3, groups=32), nn.Conv2d(32, 19, 1)
    network = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    network.qconfig = quantization.get_default_qconfig("x86")
    quantization.prepare(network, inplace=True)(x)
    return quantization.convert(network)


def dynamic(x):
    return quantization.quantize_dynamic(nn.Sequential(nn.Linear(13, 50), nn.Linear(50, 21)))


def half(x):
    return nn.Linear(13, 50).half()


@pytest.mark.parametrize("make", [static, dynamic, half])
def test_it_gives_the_very_answers_of_a_plan(make, tmp_path):
    example, x = torch.randn(2, 1, 32, 12, 13).to(torch.half if make is half else torch.float)
    module, path = load(torch.jit.trace(make(example), example)), tmp_path / "libreduced.so"
    relight.compile(module, path, [("forward", (example.numpy(),))])
    assert module.explain(x.numpy()).is_native
    assert np.array_equal(relight.load_library(path)(x.numpy()), module(x.numpy()))
    if target.host().has("avx2") and platform.system() == "Linux" and shutil.which("objdump"):
        listing = subprocess.check_output(["objdump", "-d", path], text=True)
        wanted = {static: "vpmaddwd", dynamic: "vpmaddubsw", half: "vcvtph2ps"}[make]
        assert wanted in listing or "vpdpbusd" in listing
