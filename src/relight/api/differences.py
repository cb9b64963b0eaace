"""How far a result is from the one that was expected."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from relight.errors import an
from relight.tensor.interop import copy_of, to_numpy
from relight.tensor.sparse import LAYOUTS, Sparse, SparseArray


class Tolerance(NamedTuple):
    """A share of an array's largest magnitude, since the error of a sum goes with that.

    Values that are all below `least_scale` are held to the same absolute error as it is.
    """

    share: float
    least_scale: float
    # The share for each dtype that has one of its own.
    by_dtype: tuple[tuple[str, float], ...] = ()


class Gap(NamedTuple):
    """`error` is relative to the largest magnitude there. `fault` is empty if it is tolerated."""

    error: float
    fault: str


def gaps(actual: Any, expected: Any, place: str, tolerance: Tolerance) -> Iterator[Gap]:
    actual, expected = (v.name if isinstance(v, enum.Enum) else v for v in (actual, expected))
    if _kind(actual) != _kind(expected):
        yield Gap(math.inf, f"{place} is {_kind(actual)}, not {_kind(expected)}")
    elif isinstance(actual, (dict, list, tuple)):
        for key in actual if isinstance(actual, dict) else range(len(actual)):
            yield from gaps(actual[key], expected[key], f"{place}[{key!r}]", tolerance)
    elif isinstance(actual, SparseArray):
        ours, theirs = map(_coalesced_parts, (actual, expected))
        for name in ours:
            yield from gaps(ours[name], theirs[name], f"{place}.{name}", tolerance)
    elif isinstance(actual, (np.ndarray, float, complex)):
        yield _array_gap(np.asarray(actual), np.asarray(expected), place, tolerance)
    elif actual != expected:
        yield Gap(math.inf, f"{place} is {actual!r}, not {expected!r}")


def _kind(value: Any) -> str:
    if isinstance(value, dict):
        return f"a dict of {list(value)}"
    if isinstance(value, (list, tuple)):
        return f"a sequence of {len(value)}"
    if isinstance(value, SparseArray):
        return f"sparse {value.layout} {value.dtype.name}{list(value.shape)}"
    if isinstance(value, (np.ndarray, np.generic, bool, int, float, complex)):
        return f"{np.asarray(value).dtype.name}{list(np.shape(value))}"
    return an(type(value).__name__)


def _coalesced_parts(array: SparseArray) -> dict[str, Any]:
    """Equal tensors may hold their entries in other orders, or with several in one place."""
    from relight.ops.sparse.entries import entries_of  # Few results are sparse.

    # A batch of compressed tensors is never computed with, so its entries keep their order.
    if array.layout == "coo" or array.indices[0].ndim == 1:
        parts = [*map(copy_of, (*array.indices, array.values))]
        sparse = Sparse(LAYOUTS[array.layout], array.shape, parts)
        array = to_numpy(entries_of(sparse).coalesced().tensor())
    return {"indices": array.indices, "values": array.values}


def _array_gap(actual: Any, expected: Any, place: str, tolerance: Tolerance) -> Gap:
    if actual.dtype.kind in "biu":
        count = np.count_nonzero(actual != expected)
        fault = f"{place} differs in {count:,} of {actual.size:,} elements"
        return Gap(math.inf, fault) if count else Gap(0, "")
    share = dict(tolerance.by_dtype).get(actual.dtype.name, tolerance.share)
    wide = np.complex128 if actual.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return Gap(math.inf, f"{place} has NaN or infinity in other places")
    largest = np.abs(expected[finite]).max(initial=0)
    distance = np.abs(actual[finite] - expected[finite]).max(initial=0)
    error = float(distance / max(largest, tolerance.least_scale))
    fault = f"{place} is off by up to {distance:.3g}, where its values reach {largest:.3g}"
    return Gap(error, fault if error > share else "")
