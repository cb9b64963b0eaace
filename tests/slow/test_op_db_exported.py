"""PyTorch's own operator samples, in plain and in decomposed `.pt2` files.

An entry passes if relight answers both programs as PyTorch does. The decomposed one, whose
operators archives seldom hold, also runs natively and is saved as TorchScript for PyTorch to run.
Exporting is slow, so one program holds a few samples of each dtype.
"""

import gc
import warnings

import pytest
from support.torch_samples.exported import ExportedCase, plain_case
from support.torch_samples.operators import ENTRIES, counted_dtypes, is_random, names
from support.torch_samples.verdicts import Verdict, spread

MOST_OF_FIRST_DTYPE = 6
MOST_OF_OTHER_DTYPES = 2

# Entries of which there is no program to compare with.
NOT_EXPORTED = {
    "it branches on its data": "allclose corrcoef cov equal nn.functional.gaussian_nll_loss",
    "export cannot tell its sizes": "linalg.lstsq linalg.lstsq.grad_oriented nn.functional.ctc_loss",
    "NumPy has no half-precision complex dtype": "chalf",
}
# PyTorch fails to decompose these.
NOT_DECOMPOSED = ["take"]
REFUSED = {
    "only PyTorch's own backward pass calls it": "_softmax_backward_data native_dropout_backward",
    "relight lacks it": "hash_tensor",
    "it calls an operator that torch.nn defines in Python": """
        nn.functional.linear_cross_entropy.chunked nn.functional.linear_cross_entropy.chunked_none
    """,
}


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """A fifth of the time would go in searching PyTorch's own objects for garbage."""
    gc.freeze()
    yield
    gc.unfreeze()


def chosen_samples(op):
    for place, dtype in enumerate(counted_dtypes(op)):
        samples = [sample for sample in op.sample_inputs("cpu", dtype) if not is_random(sample)]
        yield from spread(samples, MOST_OF_OTHER_DTYPES if place else MOST_OF_FIRST_DTYPE)


@pytest.mark.parametrize("op", ENTRIES, ids=lambda op: op.full_name)
def test_passes_or_is_listed(op):
    warnings.simplefilter("ignore")
    plain, samples = plain_case(op, list(chosen_samples(op)))
    assert (plain is None) == (op.full_name in names(NOT_EXPORTED))
    if plain is None:
        pytest.skip("there is no program of it")
    verdict = Verdict()
    verdict.judge(plain, "the plain program", ["python"])
    if op.full_name not in NOT_DECOMPOSED:
        decomposed = ExportedCase(op, samples, plain)
        verdict.judge(decomposed, "the decomposed program", ["python", "native", "saved"])
    verdict.assert_none_wrong()
    assert verdict.passes == (op.full_name not in names(REFUSED)), str(verdict)
