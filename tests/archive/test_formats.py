"""The forms in which PyTorch has saved archives."""

import enum
import io
import zipfile
from typing import NamedTuple

import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice, torch_call
from support.archives.old_formats import assembled
from support.archives.records import rewritten
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.values import floats
from torch import Tensor, nn

import relight


@pytest.mark.parametrize("version", range(1, 11))
def test_each_format_version_means_what_it_does_to_pytorch(version):
    steps = ", 3" * (version >= 8), ", 3" * (version >= 9)
    archive = assembled(
        "whole = torch.div(torch.to(x, 4), 2)\n"
        "filled = torch.full([2], 3)\n"
        f"spread = torch.cat([torch.linspace(0, 1{steps[0]}), torch.logspace(0, 1{steps[1]})])\n"
        "dtypes = torch.tensor([ops.prim.dtype(whole), ops.prim.dtype(filled)])\n"
        "return torch.cat([torch.gelu(x), whole, filled, spread, dtypes])",
        version=version,
    )
    check(archive, [np.array([7, -3], np.float32)], native=False)


WITH_OUT = """whole = torch.to(x, 4)
two = torch.full_like(whole, 2)
a = torch.div(whole, two, out=torch.zeros_like(whole))
b = torch.div(whole, two, out=torch.zeros_like(x))
c = torch.div(x, two, out=torch.zeros_like(x))
d = torch.div(whole, two, rounding_mode="floor", out=torch.zeros_like(whole))
e = torch.div(x, 2, rounding_mode="trunc")
f = torch.div_(torch.clone(whole), two, rounding_mode=annotate(Optional[str], "floor"))
g = torch.full([2], 3, out=torch.zeros_like(whole))
h = torch.linspace(0, 1, out=torch.zeros([0], dtype=7))
i = torch.linspace(0, 9, 4, out=torch.zeros([4], dtype=4))
j = torch.logspace(0, 1, out=torch.zeros([100]))
k = torch.logspace(0, 1, None, 2., out=torch.zeros([100]))
m = torch.gelu(x, out=torch.zeros_like(x))
return torch.to(torch.cat([a, b, c, d, e, f, g, h, i, j, k, m]), 6)"""


def test_old_meanings_hold_with_out_and_with_a_rounding_mode():
    archive, args = assembled(WITH_OUT, version=3), [np.array([7, -7], np.float32)]
    check(archive, args, args, native=False)
    expected = torch_call(torch.jit.load(io.BytesIO(archive)), args)
    # Freezing prints the code anew, in today's format.
    printed = relight.freeze(load(archive).eval()).save_to_buffer()
    for module in (torch.jit.load(io.BytesIO(printed)), relight.to_torch(load(archive))):
        assert_same(torch_call(module, args), expected)


def test_early_spellings_of_shapes_and_pooled_sizes():
    archive = assembled(
        "sizes = torch.list_with_default([2], ops.prim.shape(x))\n"
        "return torch.adaptive_avg_pool1d(x, sizes)",
        version=1,
    )
    x = floats(3, 6)
    for engine in ENGINES:
        assert_same(load(archive, engine)(x), x.reshape(3, 2, 3).mean(2))


def network():
    layers = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.ReLU(), nn.Linear(4, 2))
    layers(torch.randn(8, 2, 5))
    return layers.eval()


def inputs():
    return [floats(2, 2, 5)]


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("is_traced", [False, True])
def test_scripted_traced_and_frozen(is_traced, is_frozen):
    model = network()
    script = torch.jit.trace(model, torch.zeros(2, 2, 5)) if is_traced else torch.jit.script(model)
    check_twice(torch.jit.freeze(script) if is_frozen else script, inputs)


@pytest.mark.parametrize("engine", ENGINES)
def test_tensors_saved_on_a_gpu_load_on_the_cpu(engine):
    def moved(pickle):
        assert b"X\x03\0\0\0cpu" in pickle
        return pickle.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:1")

    archive, (x,) = rewritten(saved(network()), {"data.pkl": moved}), inputs()
    theirs = torch.jit.load(io.BytesIO(archive), map_location="cpu")
    assert_same(load(archive, engine)(x), theirs(torch.from_numpy(x)).detach().numpy())


@pytest.mark.filterwarnings("ignore")
def test_a_lite_archive_runs_from_its_code():
    # Traced, since scripts share functions, which PyTorch cannot export once it has optimised them.
    traced = torch.jit.trace(network(), torch.zeros(2, 2, 5))
    archive = traced._save_to_buffer_for_lite_interpreter({"note": "lite"})
    assert any(
        name.endswith("/bytecode.pkl") for name in zipfile.ZipFile(io.BytesIO(archive)).namelist()
    )
    check_twice(archive, inputs)
    wanted = {"note": ""}
    relight.load(io.BytesIO(archive), _extra_files=wanted)
    assert wanted == {"note": b"lite"}


class Mode(enum.Enum):
    ADD = "add"
    SCALE = "scale"


class Step(NamedTuple):
    mode: Mode
    operand: Tensor


@torch.jit.script
class Meter:
    def __init__(self, total: Tensor):
        self.total = total
        self.calls = 0

    def note(self, x: Tensor):
        self.total = self.total + x
        self.calls += 1


class Pipeline(nn.Module):
    steps: list[Step]
    last: Step | None

    def __init__(self):
        super().__init__()
        self.steps = [Step(Mode.SCALE, torch.randn(3)), Step(Mode.ADD, torch.randn(3))]
        self.skipped, self.last = Mode.ADD, None
        self.meters = {"in": Meter(torch.zeros(3)), "out": Meter(torch.ones(3))}

    def forward(self, x):
        self.meters["in"].note(x)
        for step in self.steps:
            if step.mode != self.skipped:
                x = x + step.operand if step.mode == Mode.ADD else x * step.operand
        last = self.last
        if last is not None:
            x = x - last.operand
        self.last = Step(self.skipped, x)
        self.skipped = Mode.SCALE if self.skipped == Mode.ADD else Mode.ADD
        out = self.meters["out"]
        out.note(x)
        return x, self.meters["in"].total * out.total, out.calls, self.skipped.name


def test_attributes_that_hold_enums_named_tuples_and_instances():
    check(Pipeline(), *([floats(3)] for _ in range(6)))
