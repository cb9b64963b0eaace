"""Random programs mean after the passes what they mean to PyTorch.

In a widened run, a few programs in a thousand meet faults of PyTorch's own: an internal assertion,
or a write through `type_as` that it drops as dead. The unoptimised module then disagrees too.
"""

import copy
import io

import pytest
import torch
from random_programs.lists_and_branches import Writer, stateful_module
from random_programs.views_and_writes import PROGRAMS, program
from support.against_torch import torch_call
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.graphs import verify_graph
from support.values import floats

import relight
from relight.passes.pipeline import PASSES


@pytest.fixture(autouse=True)
def verified_passes(monkeypatch):
    def verifying(run):
        def run_and_verify(graph):
            has_changed = run(graph)
            verify_graph(graph)
            return has_changed

        return run_and_verify

    for name, run in PASSES.items():
        monkeypatch.setitem(PASSES, name, verifying(run))


def check_frozen(archive, calls, engines):
    theirs, plain = torch.jit.load(io.BytesIO(archive)), load(archive, "python")
    modules = [relight.freeze(load(archive, engine).eval()) for engine in engines]
    for args in calls:
        try:
            expected = torch_call(theirs, args)
        except RuntimeError:
            # PyTorch has one class for every failure, so the unoptimised program says which it is.
            with pytest.raises(relight.ExecutionError) as unoptimised:
                plain(*copy.deepcopy(args))
            for module in modules:
                with pytest.raises(type(unoptimised.value)) as raised:
                    module(*copy.deepcopy(args))
                assert raised.value.args == unoptimised.value.args
        else:
            for module in (plain, *modules):
                given = copy.deepcopy(args)
                assert_same((module(*given), given), expected, scale=10)


@pytest.mark.parametrize("seed", range(PROGRAMS // 3))
def test_views_and_writes(seed):
    source, shapes = program(seed)
    calls = [tuple(floats(*shape) for shape in shapes) for _ in range(2)]
    print(source)
    check_frozen(saved(source), calls, ["python"] if seed % 4 else ENGINES)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_lists_branches_and_loops(seed):
    calls = [(n, m, (floats(2) * 4).round()) for n, m in ((1, 2), (0, 0), (-1, 3), (1, 2))]
    source, module = Writer(seed).program(), torch.jit.script(stateful_module())
    print(source)
    module.define(source)
    check_frozen(saved(module), calls, ["python"] if seed % 4 else ENGINES)
