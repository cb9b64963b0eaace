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


def _layouts(value: Any) -> list[tuple[np.dtype, tuple[int, ...]]]:
    return [(leaf.dtype, leaf.shape) for leaf in _leaves(value)]


def flattened(value: Any) -> np.ndarray:
    return np.concatenate([leaf.ravel() for leaf in _leaves(value)])


def difference(actual: Any, expected: Any, tolerance: float = TOLERANCE) -> str | None:
    """Floats may be off by `tolerance` times the largest of their array, or of 0.01."""
    if _layouts(actual) != _layouts(expected):
        return "the dtypes or shapes differ"
    for got, wanted in zip(_leaves(actual), _leaves(expected)):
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


def relative_error(actual: Any, exact: Any) -> float:
    """The root mean square of the differences, over that of `exact`."""
    got, wanted = (flattened(each).astype(np.float64) for each in (actual, exact))
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def require_as_accurate(runtime: str, actual: Any, exact: Any, most_error: float) -> float:
    """For reduced precision, where runtimes round differently. Gives the error against float32."""
    if _layouts(actual) != _layouts(exact):
        raise AssertionError(f"{runtime} disagrees with torch.jit: the dtypes or shapes differ")
    error = relative_error(actual, exact)
    if not error <= most_error:  # NaN fails too.
        raise AssertionError(f"{runtime} is {error:.2%} from float32, and may be {most_error:.2%}")
    return error
