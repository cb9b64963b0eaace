"""PyTorch's own operator samples, traced or scripted by PyTorch and run by relight.

An entry passes if relight answers all its float32, int64 and bool samples as PyTorch does. Of the
other dtypes relight may refuse a sample. No sample of any entry may be answered wrongly.
"""

import functools
import warnings

import pytest
import torch
from support.torch_samples.operators import (
    ENTRIES,
    ILL_CONDITIONED,
    LEFT_OUT,
    OUT_OF_SCOPE,
    as_case,
    counted_dtypes,
    is_random,
    names,
    supported,
)
from support.torch_samples.verdicts import Verdict, spread
from torch.testing._internal.common_methods_invocations import op_db

OTHER_DTYPES = (torch.float64, torch.uint8, torch.float16, torch.complex64)
MOST_OF_OTHER_DTYPES = 40
# In float64, PyTorch has only 6 to 9 digits of these. test_pointwise.py holds them to mpmath.
ROUGH_IN_FLOAT64 = [f"special.bessel_{kind}" for kind in ("j0", "j1", "y0", "y1")]
ROUGH_IN_FLOAT64 += ["special.airy_ai"]


def judged(op, dtypes, choose=list):
    verdict = Verdict()
    for dtype in dtypes:
        samples = [sample for sample in op.sample_inputs("cpu", dtype) if not is_random(sample)]
        verdict.add(choose(samples), functools.partial(as_case, op))
    return verdict


@pytest.mark.parametrize("op", ENTRIES, ids=lambda op: op.full_name)
def test_passes_or_is_left_out(op):
    warnings.simplefilter("ignore")
    verdict = judged(op, counted_dtypes(op))
    verdict.assert_none_wrong()
    # How an ill-conditioned sample rounds depends on the processor.
    if op.full_name not in ILL_CONDITIONED:
        assert verdict.passes == (op.full_name not in names(LEFT_OUT)), str(verdict)


def test_nine_entries_in_ten_pass():
    """The test above holds the table to the truth."""
    assert {*names(OUT_OF_SCOPE)} <= {op.full_name for op in op_db}
    assert {*ILL_CONDITIONED} <= {*names(LEFT_OUT)} <= {op.full_name for op in ENTRIES}
    assert 1 - len(names(LEFT_OUT)) / len(ENTRIES) >= 0.9


@pytest.mark.parametrize("op", ENTRIES, ids=lambda op: op.full_name)
def test_other_dtypes_are_right_or_refused(op):
    warnings.simplefilter("ignore")
    choose = functools.partial(spread, most=MOST_OF_OTHER_DTYPES)
    is_rough = op.full_name in ROUGH_IN_FLOAT64
    dtypes = [dtype for dtype in OTHER_DTYPES if not (is_rough and dtype is torch.float64)]
    judged(op, supported(op, dtypes), choose).assert_none_wrong()
