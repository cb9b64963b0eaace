"""Random programs of views, copies and in-place writes, which is where a plan could go wrong.

The first kind has fixed sizes and is held to TorchScript. The second takes any size, has layers
large enough to be fused, and is held to eager PyTorch.
"""

import copy
import re

import pytest
from random_programs.any_size import Sizeless
from random_programs.views_and_writes import PROGRAMS, program
from support.against_torch import check, torch_call
from support.comparing import assert_same, largest_magnitude
from support.engines import ENGINES, load, poisoned_memory
from support.values import floats

import relight
from relight.tensor.interop import share

GENEROUS = relight.Limits(seconds=600, memory=1 << 30)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_agrees_with_pytorch(seed):
    source, shapes = program(seed)
    print(source)
    calls = [tuple(floats(*shape) for shape in shapes) for _ in range(2)]
    calls.append(tuple(floats(*shape[::-1]).T for shape in shapes))
    try:
        check(source, *calls, scale=10)
    except RuntimeError as error:
        # The last call's layout can make one of PyTorch's own views impossible.
        assert "view size is not compatible" in str(error)
        check(source, *calls[:2], scale=10)


@pytest.mark.parametrize("seed", range(PROGRAMS // 6))
def test_agrees_with_eager_pytorch_as_sizes_change(seed):
    program = Sizeless(seed)
    print(program.source, program.shapes)
    archive, calls = program.archive(), program.calls()
    expected = [torch_call(program.eager, args) for args in calls]
    for engine in ENGINES:
        module = load(archive, engine, limits=GENEROUS if seed % 3 == 2 else None)
        for args, wanted in zip(copy.deepcopy(calls), expected):
            with poisoned_memory():
                assert_same((module(*args), args), wanted, largest_magnitude(wanted))
        assert engine == "python" or module._relight_model.engine.family.plans_made


@pytest.mark.parametrize("seed", range(PROGRAMS // 6, PROGRAMS // 3))
def test_sizes_from_0_up_share_a_plan(seed):
    program = Sizeless(seed)
    print(program.source, program.shapes)
    module, calls = load(program.archive()), program.calls()
    for args in calls:
        module.forward._dispatcher.history.note_arguments(map(share, args))
    for args in calls:
        wanted = torch_call(program.eager, copy.deepcopy(args))
        with poisoned_memory():
            assert_same((module(*args), args), wanted, largest_magnitude(wanted))
    plans = module._relight_model.engine.family.plans_made
    # One element makes one chunk, and at sizes 0 and 1 some copies are views.
    assert 1 <= plans <= (4 if re.search("chunk|reshape|flatten|contiguous", program.source) else 1)
