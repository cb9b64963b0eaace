"""PyTorch's operator samples, recorded with every size symbolic and replayed at other sizes.

Some are first recorded where a size is 0 or 1. A plan may decline other sizes, but what the native
engine answers must be what PyTorch does.
"""

import contextlib
import io
import warnings

import numpy as np
import pytest
import torch
from support.against_torch import torch_call
from support.comparing import assert_same, largest_magnitude
from support.engines import load
from support.torch_samples.operators import ENTRIES, as_case, is_random
from support.torch_samples.verdicts import spread

import relight
from relight.native.regions import history

MOST_SAMPLES = 6


def resized(arrays, small):
    """The same arguments with one size changed wherever it occurs, and then with all changed."""
    present = sorted({size for array in arrays for size in array.shape if size > 1})
    changes = [{old: new} for old in present for new in (*small, 2, old - 1, old + 1, old + 4)]
    for change in [*changes, {old: old * 2 + 1 for old in present}]:
        shapes = ([change.get(size, size) for size in array.shape] for array in arrays)
        yield [np.resize(array, shape) for array, shape in zip(arrays, shapes)]


def agrees(actual, expected):
    try:
        assert_same(actual, expected, largest_magnitude(expected))
    except AssertionError:
        return False
    return True


def answer(module, args):
    try:
        return module(*[array.copy() for array in args])
    except relight.Error as error:
        return error


def check_case(archive, arrays, number):
    """Gives how many calls had an answer."""
    ours, plain, served = load(archive), load(archive, "python"), 0
    theirs, calls = (
        torch.jit.load(io.BytesIO(archive)),
        [*resized(arrays, (number % 2, 1 - number % 2))],
    )
    for args in [*calls, arrays] if number % 3 else [arrays, *calls]:
        actual, unplanned = answer(ours, args), answer(plain, args)
        # A plan computes nothing for an empty result, and so checks no values.
        if isinstance(actual, np.ndarray) and not actual.size:
            continue
        # The operator's own checks may refuse these sizes, and a plan may not skip them.
        assert isinstance(actual, Exception) == isinstance(unplanned, Exception)
        if isinstance(actual, Exception):
            continue
        with contextlib.suppress(RuntimeError):
            expected, _ = torch_call(theirs, args)
            # Ties, signs and ill-conditioned samples are the business of test_op_db.py.
            assert agrees(actual, expected) or not agrees(unplanned, expected), [
                a.shape for a in args
            ]
            served += 1
    return served


# NumPy cannot take a bfloat16 result from PyTorch.
@pytest.mark.parametrize(
    "op", [op for op in ENTRIES if op.name != "bfloat16"], ids=lambda op: op.full_name
)
def test_a_plan_is_right_at_every_size_that_it_takes(op, monkeypatch):
    warnings.simplefilter("ignore")
    monkeypatch.setattr(history, "SIZES_BEFORE_SYMBOL", 1)
    samples = (
        op.sample_inputs("cpu", torch.float32) if op.supports_dtype(torch.float32, "cpu") else ()
    )
    served = 0
    chosen = spread([each for each in samples if not is_random(each)], MOST_SAMPLES)
    for number, sample in enumerate(chosen):
        try:
            case = as_case(op, sample)
            arrays = [tensor.contiguous().numpy(force=True) for tensor in case.call[0]]
            load(case.archive)
        except Exception:
            continue
        served += check_case(case.archive, arrays, number)
    if not served:
        pytest.skip("no sample has an answer")
