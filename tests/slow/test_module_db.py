"""PyTorch's own samples of `torch.nn` modules, scripted by PyTorch and run by relight.

An entry passes if relight answers all its float32 samples as PyTorch does. No sample of any entry
may be answered wrongly.
"""

import functools
import warnings

import pytest
import torch
from support.torch_samples.modules import UNSCRIPTABLE, as_case
from support.torch_samples.verdicts import Verdict
from torch.testing._internal.common_modules import module_db

# Entries that count, and do not pass, each with its reason.
LEFT_OUT = {}


def judged(info):
    samples = info.module_inputs_func(
        info, "cpu", torch.float32, requires_grad=False, training=False
    )
    verdict = Verdict()
    verdict.add(list(samples), functools.partial(as_case, info))
    return verdict


@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_passes_or_is_left_out(info):
    warnings.simplefilter("ignore")
    verdict = judged(info)
    verdict.assert_none_wrong()
    assert verdict.passes == (info.name not in UNSCRIPTABLE | LEFT_OUT), str(verdict)
    assert not (verdict.refused and info.name in UNSCRIPTABLE), "PyTorch can script it"


def test_nineteen_entries_in_twenty_pass():
    """The test above holds the tables to the truth."""
    assert {*UNSCRIPTABLE, *LEFT_OUT} <= {info.name for info in module_db}
    assert 1 - len(LEFT_OUT) / (len(module_db) - len(UNSCRIPTABLE)) >= 0.95
