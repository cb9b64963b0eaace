"""Says whether two results are the same, within a few roundings."""

import numpy as np
import pytest

from support.optional_torch import torch

# (relative, absolute): a few roundings of each type, as in `torch.testing`.
TOLERANCES = {"float16": (1e-3, 1e-3), "float32": (1e-5, 1e-5), "float64": (1e-10, 1e-10)}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}


def assert_same(actual, expected, scale=1):
    assert type(actual) is type(expected) or (
        isinstance(actual, tuple) and isinstance(expected, tuple)
    ), (actual, expected)
    if isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "fc":
            relative, absolute = TOLERANCES[expected.dtype.name]
            np.testing.assert_allclose(actual, expected, relative, absolute * scale)
        else:
            np.testing.assert_array_equal(actual, expected)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), scale)
    elif isinstance(expected, (tuple, list)):
        assert len(actual) == len(expected)
        for mine, theirs in zip(actual, expected):
            assert_same(mine, theirs, scale)
    elif isinstance(expected, (float, complex)):
        assert actual == pytest.approx(expected, rel=1e-6, nan_ok=True)
    else:
        assert actual == expected


def largest_magnitude(value):
    """Sums cancel, so their error goes with the largest value of a result and not with each."""
    arrays = [
        leaf for leaf in torch.utils._pytree.tree_leaves(value) if isinstance(leaf, np.ndarray)
    ]
    return max([1, *(np.abs(a[np.isfinite(a)].astype(complex)).max(initial=0) for a in arrays)])


def is_refusal(error):
    return "does not support" in str(error) or "cannot be a tensor" in str(error)
