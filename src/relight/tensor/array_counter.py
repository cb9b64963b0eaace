"""Counts a call's arrays against its limit, where there is no LLVM to build `CountingAllocator`.

NumPy's allocator cannot be written in Python, since an exception in it would give NumPy a wild
pointer. So primitives announce their results, and code that sizes an array of its own by
anything but a tensor's length calls `reserve`.
"""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from math import prod
from typing import TypeVar

import numpy as np

from relight.tensor.core import Array, Tensor

Made = TypeVar("Made", Tensor, Array)

# Smaller arrays are counted but never refused, so that an import or an error message cannot fail.
LEAST_REFUSED = 1 << 16


class ArrayCounter:
    """Counts the bytes of live arrays. Making one installs it in the current context."""

    def __init__(self, most: int) -> None:
        self.has_refused = False
        self._most, self._used = most, 0
        self._arrays: dict[int, tuple[weakref.ref[Array], int]] = {}
        _COUNTER.set(self)

    def allow(self, most: int) -> None:
        self._most = most
        self._forget_freed()

    def room(self) -> int:
        return self._most - self._used

    def reserve(self, size: int) -> None:
        if size > max(self.room(), LEAST_REFUSED):
            self._forget_freed()
            if size > self.room():
                self.has_refused = True
                raise MemoryError

    def count(self, array: Array) -> None:
        """Counts `array` until the array that owns its memory is freed, which a view delays."""
        owner = array.base if isinstance(array.base, np.ndarray) else array
        _, earlier = self._arrays.get(id(owner), (None, 0))
        self._arrays[id(owner)] = weakref.ref(owner), owner.nbytes
        self._used += owner.nbytes - earlier

    def _forget_freed(self) -> None:
        self._arrays = {key: entry for key, entry in self._arrays.items() if entry[0]() is not None}
        self._used = sum(size for _, size in self._arrays.values())


_COUNTER: ContextVar[ArrayCounter | None] = ContextVar("array_counter", default=None)
current_array_counter = _COUNTER.get


def reserve(*sizes: int, width: int = 8) -> None:
    """Raises `MemoryError` unless an array of these sizes, with items of `width` bytes, fits."""
    if (counter := current_array_counter()) is not None:
        counter.reserve(prod(sizes) * width)


def counted(made: Made) -> Made:
    if (counter := current_array_counter()) is not None:
        counter.count(made.storage.data if isinstance(made, Tensor) else made)
    return made
