"""PyTorch's own operator samples, called from source as eager PyTorch spells them.

relight may refuse a call. It may not answer wrongly.
"""

import functools
import linecache
import warnings
from unittest import mock

import pytest
import torch
from support.comparing import assert_same, is_refusal, largest_magnitude
from support.torch_samples.open_results import SETTLED
from support.torch_samples.operators import (
    ENTRIES,
    LEFT_OUT_OF_SOURCE,
    counted_dtypes,
    is_random,
)
from support.torch_samples.verdicts import as_arrays, copied, spread

import relight

MOST_SAMPLES = 12


def calling(function, sample):
    """The result of a script that makes the call."""
    values = [sample.input, *sample.args, *sample.kwargs.values()]
    names = [f"a{position}" for position in range(len(values))]
    count = len(values) - len(sample.kwargs)
    listed = [*names[:count], *map("=".join, zip(sample.kwargs, names[count:]))]
    # A flag is spelled out, as it decides the type of some results.
    flags = {name: repr(value) for name, value in zip(names, values) if isinstance(value, bool)}
    listed = [each.removesuffix(name) + flags.get(name, name) for each, name in zip(listed, names)]
    text = f"def call({', '.join(f'{name}: object' for name in names)}):\n return function({', '.join(listed)})\n"
    scope = {"function": function}
    exec(compile(text, "<sample>", "exec"), scope)
    with mock.patch.dict(linecache.cache, {"<sample>": (0, None, [text], "<sample>")}):
        script = relight.ScriptFunction(scope["call"], "python", {})
        return as_arrays(script(*copied(values)))


@pytest.mark.parametrize(
    "op",
    [op for op in ENTRIES if op.full_name not in LEFT_OUT_OF_SOURCE],
    ids=lambda op: op.full_name,
)
def test_is_right_or_refused(op):
    warnings.simplefilter("ignore")
    samples = [s for s in op.sample_inputs("cpu", counted_dtypes(op)[0]) if not is_random(s)]
    refusals = []
    for sample in spread(samples, MOST_SAMPLES):
        call = (sample.input, sample.args, sample.kwargs)
        first, args, keywords = copied(call)
        expected = as_arrays(op.op(first, *args, **keywords))
        try:
            with torch.no_grad():
                actual = calling(op.op, sample)
        except relight.Error as error:
            if not (is_refusal(error) or isinstance(error, relight.CompileError)):
                raise
            refusals.append(str(error).partition("\n")[0])
            continue
        settled = functools.partial(
            SETTLED.get(op.full_name, lambda *given: given[-1]), *as_arrays(call)
        )
        assert_same(settled(actual), settled(expected), largest_magnitude(expected))
    if refusals:
        pytest.skip(f"{op.full_name}: {refusals[0]}")
