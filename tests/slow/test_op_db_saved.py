"""PyTorch's own operator samples, called from source that is saved and then run by PyTorch.

Saving may refuse a call or warn of it. Otherwise the archive must load, and answer as eager does.
"""

import io
import linecache
import warnings
from unittest import mock

import pytest
import torch
from support.torch_samples.operators import ENTRIES, LEFT_OUT_OF_SOURCE, counted_dtypes, is_random
from support.torch_samples.verdicts import copied, spread

import relight

MOST_SAMPLES = 3


def script_of(function, sample):
    """A script whose one argument is the list of the call's tensors. The rest are its globals."""
    tensors, scope = [], {"function": function, "Tensor": torch.Tensor}

    def spelled(value):
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return f"tensors[{len(tensors) - 1}]"
        if type(value) in (list, tuple):
            items = "".join(f"{spelled(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        scope[f"given{len(scope)}"] = value
        return f"given{len(scope) - 1}"

    first, args, keywords = copied((sample.input, sample.args, sample.kwargs))
    listed = [*map(spelled, (first, *args)), *(f"{k}={spelled(v)}" for k, v in keywords.items())]
    text = f"def call(tensors: list[Tensor]):\n return function({', '.join(listed)})\n"
    exec(compile(text, "<sample>", "exec"), scope)
    with mock.patch.dict(linecache.cache, {"<sample>": (0, None, [text], "<sample>")}):
        return relight.script(scope["call"], engine="python"), tensors


@pytest.mark.parametrize(
    "op",
    [op for op in ENTRIES if op.full_name not in LEFT_OUT_OF_SOURCE and "empty" not in op.name],
    ids=lambda op: op.full_name,
)
def test_is_right_or_refused(op):
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", relight.SaveWarning)
    samples = [s for s in op.sample_inputs("cpu", counted_dtypes(op)[0]) if not is_random(s)]
    compared = 0
    for sample in spread(samples, MOST_SAMPLES):
        first, args, keywords = copied((sample.input, sample.args, sample.kwargs))
        expected = op.op(first, *args, **keywords)
        try:
            script, tensors = script_of(op.op, sample)
            data = script.save_to_buffer()
        except (relight.CompileError, relight.SaveError, relight.SaveWarning):
            continue
        try:
            actual = torch.jit.load(io.BytesIO(data))(tensors)
        except torch.jit.Error as error:
            assert "relight does not support" in str(error)
            continue
        torch.testing.assert_close(actual, expected, equal_nan=True)
        compared += 1
    if not compared:
        pytest.skip("every sample is refused")
