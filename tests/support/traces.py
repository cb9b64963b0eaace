"""Traces a function, and holds the trace to it."""

import copy
import io

import pytest
import torch

import relight
from support.comparing import assert_same
from support.values import mapped, to_numpy, to_torch


def trace(original, args, **options):
    return relight.trace(original, to_torch(args), engine="python", **options)


def under_torch(traced):
    return torch.jit.load(io.BytesIO(traced.save_to_buffer()))


def check_calls(traced, original, *calls):
    """In relight, and saved and loaded by PyTorch. What happens to arguments must agree too."""
    theirs = under_torch(traced)
    for args in calls:
        given, mine, loaded = to_torch(args), mapped(args, copy.copy), to_torch(args)
        with torch.no_grad(), torch.jit.optimized_execution(False):
            expected = to_numpy((original(*given), given))
            assert_same(to_numpy((theirs(*loaded), loaded)), expected, 4)
        assert_same((traced(*mine), mine), expected, 4)


def check_refused(traced, args, match):
    with pytest.raises(ValueError, match=match):
        traced(*args)
    with pytest.raises(torch.jit.Error, match=match):
        under_torch(traced)(*to_torch(args))
