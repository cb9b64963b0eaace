"""PyTorch's own samples of `torch.nn` modules, scripted by PyTorch and run by relight.

relight may refuse a sample as unsupported. It may not answer wrongly.
"""

import io
import itertools
import warnings

import pytest
import torch
from support import check_unless_refused, saved, to_numpy
from torch.testing._internal.common_modules import module_db

MOST_SAMPLES = 25


def scripted(info, sample):
    """The sample's archive, its arguments, and the right answer."""
    built, called = sample.constructor_input, sample.forward_input
    archive = saved(info.module_cls(*built.args, **built.kwargs).eval())
    args, keywords = to_numpy(called.args), to_numpy(called.kwargs)
    with torch.no_grad(), torch.jit.optimized_execution(False):
        expected = torch.jit.load(io.BytesIO(archive))(*called.args, **called.kwargs)
    return archive, args, keywords, to_numpy(expected)


@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_is_right_or_refused(info):
    warnings.simplefilter("ignore")
    compared = 0
    samples = info.module_inputs_func(
        info, "cpu", torch.float32, requires_grad=False, training=False
    )
    for sample in itertools.islice(samples, MOST_SAMPLES):
        try:
            archive, args, keywords, expected = scripted(info, sample)
        except Exception:
            continue  # PyTorch cannot script, save or run it.
        compared += check_unless_refused(archive, expected, args, keywords)
    if not compared:
        pytest.skip("relight lacks what this module needs, or PyTorch cannot script it")
