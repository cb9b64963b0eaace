"""Published networks with their own weights, traced by PyTorch and run by relight.

The first run downloads about 700 MB from Hugging Face.
"""

import contextlib
import warnings

import numpy as np
import pytest
import torch
from support.against_torch import torch_call
from support.comparing import assert_same, largest_magnitude
from support.engines import ENGINES, load, no_fallback
from support.published_networks import (
    distilgpt2,
    minilm,
    resnet50,
    whisper_encoder,
)
from support.values import mapped, to_torch


def answers(make):
    """relight's answer for each engine and call, with PyTorch's in single and in double precision."""
    network, calls = make()
    with torch.no_grad():
        script = torch.jit.trace(network.eval(), to_torch(calls[0]), check_trace=False)
    archive, singles = script.save_to_buffer(), [torch_call(script, args)[0] for args in calls]
    doubled = mapped(calls, lambda each: each.astype(float) if each.dtype.kind == "f" else each)
    doubles = [torch_call(network.double(), args)[0] for args in doubled]
    for engine in ENGINES:
        module = load(archive, engine)
        for args, single, double in zip(calls, singles, doubles):
            assert engine != "native" or module.explain(*args).fallbacks == ()
            with no_fallback() if engine == "native" else contextlib.nullcontext():
                actual = module(*args)
            yield actual, single, double


def check_whisper():
    results = list(answers(whisper_encoder))
    # It amplifies rounding until PyTorch's own float32 answer is outside the usual bound of the
    # true one. So relight's error must be of the same order, and a miss of that bound is shown.
    for actual, single, double in results:
        assert (actual.dtype, actual.shape) == (single.dtype, single.shape)
        assert np.abs(actual - double).max() <= 2 * np.abs(single - double).max()
    try:
        for actual, single, _ in results:
            assert_same(actual, single, largest_magnitude(single))
    except AssertionError as miss:
        pytest.xfail(f"outside the usual bound: {miss}")


# In one test, so that parallel workers never hold several networks at once.
def test_they_match_pytorch_in_one_native_call(subtests):
    warnings.simplefilter("ignore")
    for make in (minilm, resnet50, distilgpt2):
        with subtests.test(make.__name__):
            for actual, single, _ in answers(make):
                assert_same(actual, single, largest_magnitude(single))
    with subtests.test("whisper_encoder"):
        check_whisper()
