"""relight stands in for torch.jit: each of its names is accounted for, and none is needed."""

import contextlib
import inspect
import io
import re
from pathlib import Path
from unittest import mock

import torch
from support.comparing import assert_same
from support.engines import load
from support.values import floats, to_numpy, to_torch
from torch import nn

import relight

GUIDE = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()


def first_column(heading):
    section = GUIDE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}


def test_the_guide_accounts_for_every_name():
    had, lacked = (
        first_column("Names that relight has"),
        first_column("Names that it does not have"),
    )
    # Which submodules are there depends on what has been imported.
    public = {
        name
        for name, value in vars(torch.jit).items()
        if not name.startswith("_") and not inspect.ismodule(value)
    }
    assert public <= had | lacked
    assert public & set(relight.__all__) <= had <= public
    assert not lacked & set(relight.__all__)
    assert set(re.findall(r"`relight\.(\w+)", GUIDE)) <= set(relight.__all__)


def test_optimize_for_inference_freezes_in_eval_mode():
    original, x = nn.Sequential(nn.Linear(3, 2), nn.Dropout()), floats(4, 3)
    optimized = relight.optimize_for_inference(load(original, "python"))
    assert optimized.state_dict() == {}
    assert_same(optimized(x), to_numpy(original.eval()(to_torch(x))))


@contextlib.contextmanager
def without_torch_jit():
    """Wherever they are defined and imported, and the C++ under them."""
    homes = {
        torch.jit: ("script", "trace", "trace_module", "load", "save"),
        torch.jit._script: ("script", "_script_impl"),
        torch.jit._trace: ("trace", "trace_module", "_trace_impl"),
        torch.jit._serialization: ("load", "save"),
        torch._C: (
            *("_jit_script_compile", "_jit_script_class_compile", "_create_function_from_trace"),
            *("import_ir_module", "import_ir_module_from_buffer"),
        ),
    }
    with contextlib.ExitStack() as stack:
        patched = [
            stack.enter_context(mock.patch.object(home, name, side_effect=AssertionError(name)))
            for home, names in homes.items()
            for name in names
        ]
        yield
    assert not any(each.called for each in patched)


def clipped(x: torch.Tensor):
    return x.clamp(max=0.5) if x.size(0) > 2 else -x


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))

    def forward(self, x):
        return self.layers(x).view(x.size(0), 1, 2)


def test_nothing_needs_torch_jit():
    network, x, archives = Network().eval(), floats(5, 3), []
    with without_torch_jit(), torch.no_grad():
        made = [
            (relight.script(clipped), clipped),
            (relight.script(network), network),
            (relight.trace(network, torch.ones(1, 3)), network),
            (relight.trace(torch.tanh, torch.ones(1, 3)), torch.tanh),
        ]
        for compiled, original in made:
            archive, expected = io.BytesIO(), to_numpy(original(to_torch(x)))
            relight.save(compiled, archive)
            archives.append((archive.getvalue(), expected))
            for each in (compiled, load(archive.getvalue(), "python")):
                assert_same(each(x), expected)
                assert_same(to_numpy(relight.to_torch(each)(to_torch(x))), expected)
    for archive, expected in archives:
        assert_same(to_numpy(torch.jit.load(io.BytesIO(archive))(to_torch(x))), expected)
