"""Arithmetic on sizes and strides. Strides count elements, as PyTorch's do.

With free sizes, a question about a layout asks whether it is so at every size, and adds no guard.
Given `operator.eq` for `equal`, it asks about the sizes at hand.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from relight.errors import index_error, runtime_error, unsupported
from relight.tensor.sizes import FreeSize, hint, is_empty, is_one, is_symbolic, least, same

Dims = tuple[int, ...]
Equal = Callable[[Any, Any], bool]

# PyTorch's codes for memory formats.
CONTIGUOUS_FORMAT, PRESERVE_FORMAT, CHANNELS_LAST, CHANNELS_LAST_3D = range(4)
# PyTorch's, in the order of their codes.
FORMAT_NAMES = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")


@functools.lru_cache(maxsize=4096)
def contiguous_strides(sizes: Dims) -> Dims:
    return strides_in_order(sizes, range(len(sizes)))


def strides_in_order(sizes: Dims, order: Sequence[int]) -> Dims:
    """Dense strides, with `order` listing the dimensions from outermost to innermost."""
    strides, step = [0] * len(sizes), 1
    for dim in reversed(order):
        strides[dim] = step
        # A free size that is 0 leaves no element to address, so any stride will do.
        step *= sizes[dim] if isinstance(sizes[dim], FreeSize) else max(sizes[dim], 1)
    return tuple(strides)


@functools.lru_cache(maxsize=4096)
def same_places(sizes: Dims, strides: Dims, other: Dims, equal: Equal = same) -> bool:
    """Whether two sets of strides agree wherever it matters."""
    agree = (same(a, b) or equal(n, 1) or equal(a, b) for n, a, b in zip(sizes, strides, other))
    return all(agree) or any(equal(size, 0) for size in sizes)


def is_contiguous(sizes: Dims, strides: Dims) -> bool:
    wanted = contiguous_strides(sizes)
    return strides is wanted or same_places(sizes, strides, wanted)


def channels_last_strides(sizes: Dims) -> Dims:
    return strides_in_order(sizes, (0, *range(2, len(sizes)), 1))


def is_channels_last(sizes: Dims, strides: Dims) -> bool:
    """Whether an image or a volume is laid out so, and not contiguously as well."""
    if len(sizes) not in (4, 5) or is_contiguous(sizes, strides):
        return False
    return same_places(sizes, strides, channels_last_strides(sizes))


def is_dense(sizes: Dims, strides: Dims) -> bool:
    """Whether the elements fill a run of memory, each place once, in any order of dimensions."""
    order = sorted(range(len(sizes)), key=lambda dim: hint(strides[dim]), reverse=True)
    return same_places(sizes, strides, strides_in_order(sizes, order))


def extent(sizes: Dims, strides: Dims) -> int:
    """How many elements lie from the first place to the last."""
    if is_empty(sizes):
        return 0
    span = 1 + sum((size - 1) * abs(stride) for size, stride in zip(sizes, strides))
    return span * least(1, *sizes) if is_symbolic(span) and not same(span, prod(sizes)) else span


def memory_order(sizes: Dims, operand_strides: Sequence[Dims]) -> list[int]:
    """Dimensions from outermost to innermost, as the operands have them.

    Earlier operands decide, and broadcast dimensions have no say. This is the order in which
    PyTorch lays out a pointwise result, so it decides whether a later `view` is possible.
    """
    sizes = tuple(map(hint, sizes))
    operand_strides = [tuple(map(hint, strides)) for strides in operand_strides]

    def belongs_outside(dim: int, other: int) -> bool | None:
        for strides in operand_strides:
            if strides[dim] and strides[other]:
                if strides[dim] != strides[other]:
                    return abs(strides[dim]) > abs(strides[other])
                if sizes[dim] > sizes[other]:
                    return True
        return None

    inner_first = list(reversed(range(len(sizes))))
    for start in range(1, len(sizes)):
        moving = start
        for position in reversed(range(start)):
            verdict = belongs_outside(inner_first[position], inner_first[moving])
            if verdict:
                inner_first[position], inner_first[moving] = (
                    inner_first[moving],
                    inner_first[position],
                )
                moving = position
            elif verdict is False:
                break
    return inner_first[::-1]


def broadcast_sizes(first: Dims, second: Dims) -> Dims:
    if same(first, second):
        return first
    if not first or not second:
        return first or second
    added = len(second) - len(first)
    sizes = list(second[:added] if added >= 0 else first[:-added])
    for a, b in zip(first[max(-added, 0) :], second[max(added, 0) :]):
        if is_one(a) or is_one(b):
            sizes.append(b if is_one(a) else a)
        elif a == b or b == 1:
            sizes.append(a)
        elif a == 1:
            sizes.append(b)
        else:
            raise runtime_error(
                f"shapes {list(first)} and {list(second)} do not broadcast together"
            )
    return tuple(sizes)


def broadcast_strides(sizes: Dims, strides: Dims, target: Dims) -> Dims:
    added = len(target) - len(sizes)
    if not added and same(sizes, target):
        return strides
    result = [0] * added
    for size, stride, wanted in zip(sizes, strides, target[max(added, 0) :]):
        if is_one(wanted) if is_one(size) else size == wanted:
            result.append(stride)
        elif size == 1:
            result.append(0)
    if added < 0 or len(result) != len(target):
        raise runtime_error(f"shape {list(sizes)} cannot be broadcast to {list(target)}")
    return tuple(result)


def reshaped_strides(sizes: Dims, strides: Dims, target: Dims, equal: Equal = same) -> Dims | None:
    """Strides that show the same elements in the shape `target`, if there are any."""
    if is_contiguous(sizes, strides):
        return contiguous_strides(target)
    if found := _strides_along_runs(sizes, strides, target, equal):
        return found
    return contiguous_strides(target) if equal(prod(sizes), 0) or equal(prod(sizes), 1) else None


@functools.lru_cache(maxsize=4096)
def _strides_along_runs(sizes: Dims, strides: Dims, target: Dims, equal: Equal) -> Dims | None:
    runs, (steps,) = coalesce(sizes, [strides], equal)
    result: list[int] = []
    covered = run = step = 1
    for size in reversed(target):
        if runs and equal(covered, run):
            covered, run, step = 1, runs.pop(), steps.pop()
        result.append(step * covered)
        covered *= size
    return tuple(reversed(result)) if not runs and equal(covered, run) else None


def coalesce(
    sizes: Sequence[int], operand_strides: Sequence[Sequence[int]], equal: Equal = same
) -> tuple[list[int], list[list[int]]]:
    """Drops dimensions of size 1, and merges neighbours that every operand walks as one."""
    merged_sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in operand_strides]
    for dim, size in enumerate(sizes):
        if equal(size, 1):
            continue
        pairs = list(zip(merged, operand_strides))
        if merged_sizes and all(equal(done[-1], strides[dim] * size) for done, strides in pairs):
            size *= merged_sizes.pop()
            for done in merged:
                done.pop()
        merged_sizes.append(size)
        for done, strides in pairs:
            done.append(strides[dim])
    return merged_sizes, merged


def has_negative(sizes: Sequence[int]) -> bool:
    """Not by `min`, which would guard the order of symbolic sizes."""
    return any(size < 0 for size in sizes)


def is_countable(sizes: Sequence[int]) -> bool:
    """Whether no size is negative, and an int64 holds the number of elements."""
    return not has_negative(sizes) and (is_symbolic(*sizes) or prod(sizes) < 1 << 63)


def infer_sizes(shape: Sequence[int], count: int) -> Dims:
    """`shape` with its -1 filled in, so that it holds `count` elements."""
    sizes = tuple(shape)
    if -1 in sizes:
        dim = sizes.index(-1)
        if (known := -prod(sizes)) > 0:
            sizes = replaced(sizes, dim, count // known)
    if has_negative(sizes) or prod(sizes) != count:
        raise runtime_error(f"shape {list(shape)} is invalid for a tensor of {count} elements")
    return sizes


def checked_layout(shape: list[int], steps: list[int]) -> tuple[Dims, Dims]:
    if len(shape) != len(steps) or has_negative(steps) or not is_countable(shape):
        raise runtime_error(f"a tensor cannot have shape {shape} and strides {steps}")
    return tuple(shape), tuple(steps)


def wrap_dim(dim: int, rank: int) -> int:
    """`dim` counted from the front. A 0-d tensor takes 0 and -1."""
    rank = rank or 1
    if not -rank <= dim < rank:
        raise index_error(f"dimension {dim} is out of range: expected {-rank} to {rank - 1}")
    return dim % rank


def wrap_dims(dims: Sequence[int], rank: int) -> Dims:
    wrapped = tuple([wrap_dim(dim, rank) for dim in dims])
    if len(set(wrapped)) != len(wrapped):
        raise runtime_error(f"a dimension appears twice in {list(dims)}")
    return wrapped


def dims_or_all(dims: Sequence[int] | int | None, rank: int) -> Dims:
    if dims is None:
        return tuple(range(rank))
    return wrap_dims([dims] if isinstance(dims, int) else dims, rank)


def inverse_order(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return sorted(range(len(order)), key=order.__getitem__)


def without(dims: Dims, dim: int) -> Dims:
    return dims[:dim] + dims[dim + 1 :]


def replaced(dims: Dims, dim: int, value: int) -> Dims:
    return (*dims[:dim], value, *dims[dim + 1 :])


def format_strides(sizes: Dims, memory_format: int) -> Dims | None:
    """The strides of a memory format; None for the contiguous one."""
    if memory_format == CONTIGUOUS_FORMAT:
        return None
    if memory_format not in (CHANNELS_LAST, CHANNELS_LAST_3D):
        raise unsupported(f"memory format {memory_format} here")
    if len(sizes) != memory_format + 2:
        raise runtime_error(f"this channels-last format needs {memory_format + 2} dimensions")
    return channels_last_strides(sizes)
