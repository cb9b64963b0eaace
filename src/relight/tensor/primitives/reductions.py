"""Primitives that combine elements along dimensions. Reduced dimensions stay, with size 1."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from relight.errors import index_error, runtime_error
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import INT64, WIDEST
from relight.tensor.layout import Dims, replaced
from relight.tensor.primitive import Form, Primitive, primitive, read

_WIDE = {"f": np.float64, "c": np.complex128}
# Below this many elements, a full sort is faster than selecting the first few.
_FEWEST_TO_SELECT = 1024
_FEWEST_TO_UNROLL = 100


def _reduced_sizes(tensor: Tensor, dims: Dims, needs_elements: bool) -> Dims:
    if needs_elements and tensor.dtype.is_complex:
        raise runtime_error("complex numbers have no order, and so no extreme")
    sizes = list(tensor.sizes)
    for dim in dims:
        if needs_elements and sizes[dim] == 0:
            raise index_error(
                f"a tensor of shape {list(tensor.sizes)} has no extreme along {list(dims)}"
            )
        sizes[dim] = 1
    return tuple(sizes)


class Reduction(Primitive):
    def __init__(self, name: str, ufunc: np.ufunc) -> None:
        super().__init__(name, self._rule, lambda tensor, dims: self.function(tensor.array, dims))
        self._ufunc = ufunc

    def _rule(self, tensor: Tensor, dims: Dims) -> Form:
        return Form(tensor.dtype, _reduced_sizes(tensor, dims, self._ufunc.identity is None))

    def function(self, values: Array, dims: Dims) -> Any:
        ufunc, dtype = self._ufunc, values.dtype
        if values.size > _FEWEST_TO_UNROLL and len(dims) == 1 and 1 < values.shape[dims[0]] < 5:
            # NumPy would start its loop anew for each short line.
            whole = (slice(None),) * dims[0]
            parts = [values[(*whole, slice(n, n + 1))] for n in range(values.shape[dims[0]])]
            return functools.reduce(ufunc, parts)
        # NumPy sums an outer dimension naively, which loses digits in float32.
        if ufunc is np.add and (wide := _WIDE.get(dtype.kind)):
            return ufunc.reduce(values, dims, wide, keepdims=True).astype(dtype, copy=False)
        return ufunc.reduce(values, dims, dtype, keepdims=True)


total = Reduction("total", np.add)
product = Reduction("product", np.multiply)
largest = Reduction("largest", np.maximum)
smallest = Reduction("smallest", np.minimum)


class _Peak(Reduction):
    """The largest of some floats, and -inf of none. It is for shifts, as in softmax."""

    def _rule(self, tensor: Tensor, dims: Dims) -> Form:
        return Form(tensor.dtype, _reduced_sizes(tensor, dims, False))

    def function(self, values: Array, dims: Dims) -> Any:
        if values.size:
            return super().function(values, dims)
        return np.maximum.reduce(values, dims, keepdims=True, initial=-np.inf)


peak = _Peak("largest", np.maximum)


def everywhere(condition: Tensor) -> bool:
    """Whether a bool tensor is all true. A plan checks that the answer stays the same."""
    return bool(read(product(condition, tuple(range(condition.ndim)))).item())


@primitive(lambda tensor, dim, is_largest: Form(INT64, _reduced_sizes(tensor, (dim,), True)))
def extreme_index(tensor: Tensor, dim: int, is_largest: bool) -> Any:
    """Where the first NaN is, or else the first largest or smallest element."""
    values = tensor.array
    return (values.argmax if is_largest else values.argmin)(dim, keepdims=True)


@primitive(lambda tensor, dim, descending, count: Form(INT64, replaced(tensor.sizes, dim, count)))
def sorting_order(tensor: Tensor, dim: int, descending: bool, count: int) -> Any:
    """Where the first `count` elements of a stable sort come from. NaN is the largest."""
    if tensor.dtype.is_complex:
        raise runtime_error("complex numbers have no order to sort by")
    return first_places(tensor.array.swapaxes(dim, -1), descending, count).swapaxes(dim, -1)


@primitive(lambda tensor, dim, ranks: Form(INT64, replaced(tensor.sizes, dim, 1)))
def ranked_index(tensor: Tensor, dim: int, ranks: Tensor) -> Any:
    """Where the element comes from that a stable sort would put at each line's one rank."""
    return np.take_along_axis(np.argsort(tensor.array, dim, kind="stable"), ranks.array, dim)


def first_places(lines: Array, descending: bool, count: int) -> Any:
    """`sorting_order` along the last dimension of an array."""
    places = _contenders(lines, descending, count)
    if places is None:
        return _stable_order(lines, descending, count)
    order = _stable_order(np.take_along_axis(lines, places, -1), descending, count)
    return np.take_along_axis(places, order, -1)


def _stable_order(lines: Array, descending: bool, count: int) -> Any:
    if not descending:
        return np.argsort(lines, kind="stable")[..., :count]
    # Sorting backwards and reading backwards leaves ties in their order.
    return lines.shape[-1] - 1 - np.argsort(lines[..., ::-1], kind="stable")[..., : -count - 1 : -1]


def _contenders(lines: Array, descending: bool, count: int) -> Array | None:
    """The rising indices of each line's `count` best elements, or None if a sort is needed."""
    size = lines.shape[-1]
    if lines.size < _FEWEST_TO_SELECT or not 0 < count <= size // 4:
        return None
    cut = size - count if descending else count - 1
    bound = np.partition(lines, cut)[..., cut, None]
    # The negated comparison counts NaN among the largest; `<=` keeps it from the smallest.
    places = np.flatnonzero(~(lines < bound) if descending else lines <= bound)
    if places.size != bound.size * count or (bound != bound).any():
        return None
    places %= size
    return places.reshape(*lines.shape[:-1], count)


@primitive(lambda tensor, dim: Form(tensor.dtype, tensor.sizes))
def running_total(tensor: Tensor, dim: int) -> Any:
    return np.cumsum(tensor.array, dim, _WIDE.get(tensor.array.dtype.kind))


@primitive(lambda tensor, dim: Form(tensor.dtype, tensor.sizes))
def running_product(tensor: Tensor, dim: int) -> Any:
    return np.cumprod(tensor.array, dim, WIDEST[tensor.dtype.category].numpy)


@primitive(lambda tensor, dim: Form(tensor.dtype, tensor.sizes))
def running_log_total(tensor: Tensor, dim: int) -> Any:
    """The logarithm of the running total of the exponentials, which are never formed."""
    return np.logaddexp.accumulate(tensor.array, dim, np.float64)


@primitive(lambda tensor, dim, is_largest: Form(INT64, tensor.sizes))
def running_extreme_index(tensor: Tensor, dim: int, is_largest: bool) -> Any:
    """Where the last NaN so far is, or else the last largest or smallest element."""
    values = tensor.array
    extremes = (np.maximum if is_largest else np.minimum).accumulate(values, dim)
    places = np.arange(tensor.sizes[dim]).reshape(
        replaced((1,) * tensor.ndim, dim, tensor.sizes[dim])
    )
    return np.maximum.accumulate(places * ((values == extremes) | (values != values)), dim)
