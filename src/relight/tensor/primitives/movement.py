"""Primitives that make, copy and rearrange elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relight.errors import index_error, runtime_error, unsupported
from relight.tensor.conjugates import CONJUGATES
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import BOOL, INT64, DType, Scalar
from relight.tensor.layout import Dims, broadcast_strides, contiguous_strides, replaced, without
from relight.tensor.primitive import Form, current_tracer, primitive
from relight.tensor.primitives.pointwise import conjugate, negate
from relight.tensor.sizes import is_zero
from relight.tensor.spilling import note_read


@primitive(lambda form, value: form)
def full(form: Form, value: Scalar) -> Array:
    return np.full(form.sizes, value, form.dtype.numpy)


@primitive(lambda values, dtype: Form(dtype, values.shape))
def literal(values: Array, dtype: DType) -> Array:
    return values.astype(dtype.numpy)


@primitive(lambda values, dtype: Form(dtype, values.shape))
def held(values: Array, dtype: DType) -> Array:
    """Like `literal`, but no copy: `values` must never change, nor the result reach the program."""
    note_read(values)
    return values


@primitive(lambda count: Form(INT64, (count,)))
def positions(count: int) -> Array:
    if count >> 62 > 0:  # Near 2**63, NumPy gives an empty array.
        raise runtime_error(f"a tensor cannot have {count} elements")
    return np.arange(count, dtype=np.int64)


@primitive(lambda tensor, dtype, strides: Form(dtype, tensor.sizes, strides))
def convert(tensor: Tensor, dtype: DType, strides: Dims | None) -> Array:
    """A copy, in another dtype or layout."""
    drops_imaginary = tensor.dtype.is_complex and not (dtype.is_complex or dtype is BOOL)
    values = tensor.array.real if drops_imaginary else tensor.array
    if truncates(tensor.dtype, dtype):
        return truncated(values, dtype.numpy)
    return values.astype(dtype.numpy, order="C" if strides is None else "K")


def truncates(source: DType, target: DType) -> bool:
    return source.is_inexact and not target.is_inexact and target is not BOOL


def truncated(values: Array, dtype: np.dtype[Any]) -> Array:
    """Floats as integers, the same on every processor and in native code.

    C leaves NaN and values out of range undefined. As on x86, they become the lowest int64 or
    int32, of which a narrower type keeps the low bits.
    """
    wide, lowest = (np.int64, -1 << 63) if dtype.itemsize == 8 else (np.int32, -1 << 31)
    result: Array = np.asarray(values).astype(wide)
    np.copyto(result, lowest, where=~(np.abs(values) < -float(lowest)))
    return result.astype(dtype, copy=False)


def require_writable(target: Tensor) -> None:
    dims = zip(target.sizes, target.strides)
    if (
        any(map(is_zero, target.strides))
        and any(is_zero(s) and n > 1 for n, s in dims)
        and target.numel
    ):
        raise runtime_error("cannot write to an expanded tensor, whose elements share memory")
    if target.storage.is_conjugate:
        raise unsupported("writing to the result of `conj`; call `resolve_conj` on it first")


def write(target: Tensor, source: Tensor) -> None:
    """Copies `source`, broadcast and of the same dtype, into `target`.

    Every mutation is this, or a `write_part` of `tensor.updates`.
    """
    strides = broadcast_strides(source.sizes, source.strides, target.sizes)
    require_writable(target)
    if CONJUGATES and id(target.storage) in CONJUGATES:
        return renewing_conjugates(target, lambda: write(target, source))
    tracer = current_tracer()
    if tracer is None:
        target.storage.prepare_write()
        target.array[...] = source.array
    else:
        tracer.write(target, source.view(target.sizes, strides))


def flipped(tensor: Tensor, flags: tuple[str, ...]) -> Tensor:
    """A copy that is conjugated, negated or both."""
    result = conjugate(tensor) if "conj" in flags else tensor
    return negate(result) if "neg" in flags else result


def renewing_conjugates(target: Tensor, change: Callable[[], None]) -> None:
    """Makes a change to `target`, and brings the results of `conj` on its storage up to date."""
    copies = CONJUGATES.pop(key := id(target.storage), {})
    try:
        change()
        for original, reference, strides, flags in list(copies.values()):
            if storage := reference():
                storage.is_conjugate = False
                copy = Tensor(storage, original.dtype, original.sizes, strides)
                write(copy, flipped(original, flags or ("conj",)))
                storage.is_conjugate = True
    finally:
        if copies:
            CONJUGATES[key] = copies


def _concatenate_rule(tensors: Sequence[Tensor], dim: int, strides: Dims | None) -> Form:
    first = tensors[0]
    total = sum([tensor.sizes[dim] for tensor in tensors])
    return Form(first.dtype, replaced(first.sizes, dim, total), strides)


@primitive(_concatenate_rule)
def concatenate(tensors: Sequence[Tensor], dim: int, strides: Dims | None) -> Array:
    return np.concatenate([tensor.array for tensor in tensors], dim)


def _check_indices(index: Array, size: int) -> None:
    if index.size:
        # On a small array these take a fifth of the time of `min` and `max`.
        for extreme in (index.item(index.argmin()), index.item(index.argmax())):
            if not 0 <= extreme < size:
                raise index_error(f"index {extreme} is out of range for a dimension of size {size}")


def _gather_rule(source: Tensor, dim: int, index: Tensor) -> Form:
    assert without(source.sizes, dim) == without(index.sizes, dim)
    return Form(source.dtype, index.sizes)


@primitive(_gather_rule)
def gather(source: Tensor, dim: int, index: Tensor) -> Any:
    """`result[i, j] = source[index[i, j], j]` for `dim` 0; the other sizes are equal."""
    table, indices = source.array, index.array
    if indices.ndim > 1 and not _is_one_line(indices, dim):
        _check_indices(indices, source.sizes[dim])
        return np.take_along_axis(table, indices, dim)
    # One list of indices serves every line, which `take` copies much faster.
    indices = _one_line(indices, dim)
    _check_indices(indices, source.sizes[dim])
    # `take` would first copy the whole of a strided table.
    if table.ndim > 1 and table.flags.c_contiguous:
        return table.take(indices, dim)
    return table[(slice(None),) * dim + (indices,)]


def _is_one_line(indices: Array, dim: int) -> bool:
    """Whether there are indices, and they are the same for every line along `dim`."""
    for other, size in enumerate(indices.shape):
        if not size or (size > 1 and other != dim and indices.strides[other]):
            return False
    return True


def _one_line(indices: Array, dim: int) -> Array:
    return indices[(0,) * dim + (slice(None),) + (0,) * (indices.ndim - dim - 1)]


def scatter_into(
    table: Array, dim: int, indices: Array, values: Array, combine: np.ufunc | None
) -> None:
    """Stores only to the indexed elements of `table`, and to none if an index is out of range."""
    is_one_line = _is_one_line(indices, dim)
    _check_indices(_one_line(indices, dim) if is_one_line else indices, table.shape[dim])
    if values.shape != indices.shape:
        values = np.broadcast_to(values, indices.shape)
    key: Any
    if is_one_line and not combine and without(table.shape, dim) == without(indices.shape, dim):
        key = (slice(None),) * dim + (_one_line(indices, dim),)
    elif table.flags.c_contiguous:
        # NumPy's `at` is many times faster with one flat index than with one for each dimension.
        steps = contiguous_strides(table.shape)
        places = indices * steps[dim]
        for other, size in enumerate(indices.shape):
            if other != dim:
                line = np.arange(0, size * steps[other], steps[other])
                places += line.reshape(replaced((1,) * indices.ndim, other, size))
        table, key, values = table.reshape(-1), places.ravel(), values.ravel()
    else:
        grid = np.indices(indices.shape, sparse=True)
        key = (*grid[:dim], indices, *grid[dim + 1 :])
    if combine:
        combine.at(table, key, values)
    else:
        table[key] = values


def _scattered(
    base: Tensor, dim: int, index: Tensor, values: Tensor, combine: np.ufunc | None
) -> Array:
    result = base.array.copy()
    scatter_into(result, dim, index.array, values.array, combine)
    return result


def _scatter_rule(base: Tensor, dim: int, index: Tensor, values: Tensor, *how: bool) -> Form:
    return Form(base.dtype, base.sizes)


@primitive(_scatter_rule)
def scatter(base: Tensor, dim: int, index: Tensor, values: Tensor, accumulate: bool) -> Array:
    """A copy of `base` with `values[i, j]` put at, or added to, `[index[i, j], j]` for `dim` 0."""
    return _scattered(base, dim, index, values, np.add if accumulate else None)


@primitive(_scatter_rule)
def scatter_product(base: Tensor, dim: int, index: Tensor, values: Tensor) -> Array:
    return _scattered(base, dim, index, values, np.multiply)


@primitive(_scatter_rule)
def scatter_extreme(
    base: Tensor, dim: int, index: Tensor, values: Tensor, is_largest: bool
) -> Array:
    return _scattered(base, dim, index, values, np.maximum if is_largest else np.minimum)
