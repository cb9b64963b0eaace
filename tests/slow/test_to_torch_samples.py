"""PyTorch's own samples of operators and modules, saved by PyTorch and run through `to_torch`."""

import functools
import warnings

import pytest
import torch
from support.engines import load
from support.torch_samples import modules, operators
from support.torch_samples.verdicts import as_arrays, copied, spread
from torch.testing._internal.common_modules import module_db

import relight

MOST_SAMPLES = 2


def count_right(samples, make_case):
    """A sample that PyTorch cannot save, or run once saved, counts for nothing."""
    warnings.simplefilter("ignore")
    right, samples = 0, list(samples)
    for sample in [*spread(samples, MOST_SAMPLES), *samples[1:]]:
        if right == MOST_SAMPLES:
            break
        try:
            case = make_case(sample)
        except Exception:
            continue
        args, keywords = copied(case.call)
        with torch.no_grad():
            result = relight.to_torch(load(case.archive))(*args, **keywords)
        case.compare(as_arrays(result), case.expected)
        right += 1
    return right


_LEFT_OUT = {*operators.names(operators.LEFT_OUT)} - {*operators.ILL_CONDITIONED}


@pytest.mark.parametrize(
    "op",
    [op for op in operators.ENTRIES if op.full_name not in _LEFT_OUT],
    ids=lambda op: op.full_name,
)
def test_operator(op):
    samples = op.sample_inputs("cpu", operators.counted_dtypes(op)[0])
    fixed = [sample for sample in samples if not operators.is_random(sample)]
    assert count_right(fixed, functools.partial(operators.as_case, op))


@pytest.mark.parametrize(
    "info",
    [info for info in module_db if info.name not in modules.UNSCRIPTABLE],
    ids=lambda info: info.name,
)
def test_module(info):
    samples = info.module_inputs_func(
        info, "cpu", torch.float32, requires_grad=False, training=False
    )
    assert count_right(samples, functools.partial(modules.as_case, info))
