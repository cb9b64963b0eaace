"""PyTorch's own samples of `torch.nn` modules, scripted by PyTorch and run by relight.

An entry passes if relight answers all its float32 samples as PyTorch does. No sample of any entry
may be answered wrongly.
"""

import functools
import warnings

import pytest
import torch
from support import saved
from torch.testing._internal.common_modules import module_db
from verdicts import Case, Verdict

# Entries of which PyTorch can script no sample. They count for nothing.
UNSCRIPTABLE = {
    **{f"nn.ConstantPad{n}d": "its samples pad with an int, where a float is due" for n in "123"},
    "nn.GaussianNLLLoss": "its source has a comprehension with an `if`",
    "nn.LinearCrossEntropyLoss": "it holds options whose `__init__` has no source",
}
# Entries that count, and do not pass, each with its reason.
LEFT_OUT = {}


class Recurrent(torch.nn.Module):
    """A recurrent layer's `forward` is overloaded, so only a caller of it can be scripted."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, input, hx: torch.Tensor | None = None):
        return self.layer(input, hx)


class RecurrentWithCell(Recurrent):
    def forward(self, input, hx: tuple[torch.Tensor, torch.Tensor] | None = None):
        return self.layer(input, hx)


def as_case(info, sample):
    built, called = sample.constructor_input, sample.forward_input
    module = info.module_cls(*built.args, **built.kwargs).float().eval()
    if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
        module(*called.args, **called.kwargs)  # Its first call makes its parameters.
    if isinstance(module, torch.nn.RNNBase):
        module = (RecurrentWithCell if module.mode == "LSTM" else Recurrent)(module)
    return Case(saved(module), called.args, called.kwargs)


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
