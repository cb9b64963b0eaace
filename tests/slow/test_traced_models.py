"""Traces made by relight, held to eager PyTorch at other sizes, in relight and once saved.

The first run downloads two networks from Hugging Face.
"""

import warnings

import pytest
import torch
from support.comparing import assert_same, largest_magnitude
from support.engines import no_fallback
from support.traces import under_torch
from support.values import RNG, floats, to_numpy, to_torch
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_map_only

import relight


def tokens(batch, length):
    lengths = RNG.integers(2, length + 1, (batch, 1))
    return RNG.integers(0, 30_000, (batch, length)), (range(length) < lengths).astype(int)


@pytest.mark.parametrize(
    ("name", "example", "calls"),
    [
        ("minilm", (1, 8), [(1, 8), (3, 21), (1, 37)]),
        ("resnet50", (1, 224), [(2, 224), (1, 160)]),
    ],
)
def test_published_networks_run_at_other_sizes(name, example, calls):
    published = pytest.importorskip("support.published_networks")
    network = getattr(published, name)()[0].eval()
    make = tokens if name == "minilm" else lambda batch, side: (floats(batch, 3, side, side),)
    traced = relight.trace(network, make(*example), engine="native")
    assert list(traced.state_dict()) == list(network.state_dict())
    theirs = under_torch(traced)
    for args in (make(*sizes) for sizes in calls):
        with torch.no_grad(), torch.jit.optimized_execution(False):
            expected, loaded = (to_numpy(each(*to_torch(args))) for each in (network, theirs))
        assert traced.explain(*args).fallbacks == ()
        with no_fallback():
            assert_same((traced(*args), loaded), (expected, expected), largest_magnitude(expected))


def doubled(args, dim):
    def double(tensor):
        return torch.cat([tensor, tensor.flip(dim)], dim) if tensor.dim() else tensor

    return tree_map_only(torch.Tensor, double, args)


def check_sample(info, sample):
    """At each size that PyTorch takes, the trace is right, or has warned that it would refuse."""
    built, called = sample.constructor_input, sample.forward_input
    module = info.module_cls(*built.args, **built.kwargs).float().eval()
    count, names = len(called.args), list(called.kwargs)
    example = (*called.args, *called.kwargs.values())

    def call(*args):
        return module(*args[:count], **dict(zip(names, args[count:])))

    call(*example)  # A lazy module makes its parameters.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", relight.TracerWarning)
        traced = relight.trace(call if names else module, example, None, False, engine="python")
    theirs = under_torch(traced)
    for args in (example, doubled(example, 0), doubled(example, -1)):
        try:
            expected = to_numpy(call(*tree_map_only(torch.Tensor, torch.clone, args)))
        except (RuntimeError, ValueError, AssertionError, IndexError):
            continue
        try:
            actual = traced(*to_numpy(args))
        except ValueError as error:
            if args is example or not caught or "does not fit the trace" not in str(error):
                raise
            continue
        with torch.jit.optimized_execution(False):
            loaded = to_numpy(theirs(*tree_map_only(torch.Tensor, torch.clone, args)))
        assert_same((actual, loaded), (expected, expected), 4 * largest_magnitude(expected))


@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_modules_trace_and_run_at_other_sizes(info):
    warnings.simplefilter("ignore")
    samples = info.module_inputs_func(info, "cpu", torch.float32, False, training=False)
    spread = samples[:: -(-len(samples) // 3)]
    with torch.no_grad():
        for sample in spread:
            check_sample(info, sample)
