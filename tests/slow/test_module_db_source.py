"""PyTorch's own samples of `torch.nn` modules, scripted by relight and held to eager PyTorch.

Each is also saved by relight, and run by `torch.jit`. A sample may fail only if it does under
`torch.jit.script` too.
"""

import copy
import io
import os
import random
import warnings

import numpy as np
import pytest
import torch
from support.comparing import assert_same, largest_magnitude
from support.torch_samples.verdicts import as_arrays, copied
from torch.testing._internal.common_modules import module_db

import relight

# Of each entry. The first is also run natively.
MOST_SAMPLES = int(os.environ.get("RELIGHT_MODULE_SAMPLES", "4"))


def outcome(module, call, seed=0):
    """The result of a torch module, and its state afterwards."""
    torch.manual_seed(seed)
    result = module(*copied(call.args), **copied(call.kwargs))
    return as_arrays((result, dict(module.state_dict())))


def built(info, sample, is_training):
    given, call = sample.constructor_input, sample.forward_input
    module = info.module_cls(*given.args, **given.kwargs).float().train(is_training)
    if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
        module(*call.args, **call.kwargs)  # Its first call makes its parameters.
    return module


def is_random(module, call):
    torch.manual_seed(0)
    before = torch.get_rng_state()
    outcome(copy.deepcopy(module), call)
    return not torch.equal(before, torch.get_rng_state())


def pytorch_can_script(module, call):
    try:
        outcome(torch.jit.script(copy.deepcopy(module)), call)
    except Exception:
        return False
    return True


def check(module, call, engines):
    """Gives whether the values could be compared, and not only their shapes."""
    expected, is_exact = outcome(copy.deepcopy(module), call), not is_random(module, call)

    def compare(actual):
        if is_exact:
            assert_same(actual, expected, largest_magnitude(expected))
        else:
            assert_same(*(torch.utils._pytree.tree_map(np.shape, x) for x in (actual, expected)))

    for engine in engines:
        scripted = relight.script(module, engine=engine)
        args, keywords = as_arrays((call.args, call.kwargs))
        compare((scripted(*args, **keywords), scripted.state_dict()))
    archive = relight.script(module).save_to_buffer()
    with torch.jit.optimized_execution(False):
        compare(outcome(torch.jit.load(io.BytesIO(archive)), call))
    return is_exact


@pytest.mark.parametrize("is_training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_matches_eager(info, is_training):
    warnings.simplefilter("ignore")
    every = list(
        info.module_inputs_func(
            info, "cpu", torch.float32, requires_grad=False, training=is_training
        )
    )
    random.Random(0).shuffle(every)
    right = 0
    for index, sample in enumerate(every[:MOST_SAMPLES]):
        module, call = built(info, sample, is_training), sample.forward_input
        try:
            right += check(module, call, ("python", "native")[: 1 + (not index)])
        except (relight.CompileError, TypeError) as error:
            if not isinstance(error, relight.Error) or pytorch_can_script(module, call):
                raise
    assert right or is_training
