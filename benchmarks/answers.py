"""Compares the answers of two runtimes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

TOLERANCE = 1e-4


def _leaves(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _leaves(item)
    else:
        yield np.asarray(value)


def flattened(value: Any) -> np.ndarray:
    return np.concatenate([leaf.ravel() for leaf in _leaves(value)])


def difference(actual: Any, expected: Any, tolerance: float = TOLERANCE) -> str | None:
    """Floats may be off by `tolerance` times the largest of their array, or of 0.01."""
    mine, theirs = list(_leaves(actual)), list(_leaves(expected))
    if [(a.dtype, a.shape) for a in mine] != [(a.dtype, a.shape) for a in theirs]:
        return "the dtypes or shapes differ"
    for got, wanted in zip(mine, theirs):
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.01)
            if not np.allclose(got, wanted, 0, tolerance * scale, equal_nan=True):
                return f"off by {np.abs(got - wanted).max():.3g} at a scale of {scale:.3g}"
        elif not np.array_equal(got, wanted):
            return "the values differ"
    return None


def require_same(runtime: str, actual: Any, expected: Any, tolerance: float = TOLERANCE) -> None:
    if fault := difference(actual, expected, tolerance):
        raise AssertionError(f"{runtime} disagrees with torch.jit: {fault}")
