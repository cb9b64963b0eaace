"""Ints and floats at their edges, and an exact comparison with PyTorch on them."""

import copy
import io
import math

import pytest
import torch

import relight
from support.engines import ENGINES, load, saved

INTS = [0, 1, -1, 7, -3, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.1, 2.5, -7.5, 3.0, 2.0**53, 1e300, math.inf, -math.inf, math.nan]
VALUES = {"int": INTS, "float": FLOATS}


def compare_on(source, calls):
    """Exactly, but for the last digit of the C library's functions."""
    archive = saved(source)
    theirs = torch.jit.load(io.BytesIO(archive))
    modules = [load(archive, engine) for engine in ENGINES]
    for args in calls:
        try:
            expected = theirs(*copy.deepcopy(args))
        except Exception:
            for module in modules:
                with pytest.raises(relight.ExecutionError):
                    module(*copy.deepcopy(args))
            continue
        for module in modules:
            actual = module(*copy.deepcopy(args))
            if isinstance(expected, float) and math.isfinite(expected) and expected:
                assert type(actual) is float and actual == pytest.approx(expected, rel=4e-16), args
            else:
                assert repr(actual) == repr(expected), args
