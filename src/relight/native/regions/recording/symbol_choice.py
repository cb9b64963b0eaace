"""Chooses which sizes of a call are symbols, and says where a later call's values come from.

A size becomes a symbol once `History` has seen it change. `shapes.symbolic` has the algebra.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable
from math import prod
from typing import Any, NamedTuple

from relight.native.regions.history import FROM_DATA, History, Place
from relight.native.regions.trace import Layout
from relight.native.shapes.polynomials import atoms_of
from relight.native.shapes.symbolic import is_pinned
from relight.native.shapes.symbols import Symbols
from relight.tensor.core import Tensor
from relight.tensor.sizes import actual, is_one, is_symbolic, is_zero, most


class Source(NamedTuple):
    """Where a symbol is read: the int in a register, or with a `rank`, a size of its tensor."""

    register: int
    rank: int = 0
    dim: int = 0
    is_stride: bool = False


class CallSymbols(Symbols):
    """The symbols of one recorded call, and the source of each. Without `is_allowed`, none."""

    def __init__(self, history: History, is_allowed: bool) -> None:
        super().__init__()
        self.sources: list[Source] = []
        self.history, self._is_allowed = history, is_allowed
        self._places: list[Place] = []

    def _add(self, value: int, source: Source, place: Place) -> Any:
        self.sources.append(source)
        self._places.append(place)
        return self.symbol(value, bool(source.rank), self.history.largest.get(place, 0))

    def of_int(self, key: Hashable, register: int, value: int) -> Any:
        """The symbol for an int argument or attribute, or None if it is to have none."""
        if not (self._is_allowed and self.history.may_be_symbol(Place(key))):
            return None
        source = Source(register)
        if source in self.sources:
            return self.symbols[self.sources.index(source)]
        return self._add(value, source, Place(key))

    def layout(self, key: Hashable, register: int, tensor: Tensor) -> Layout:
        """The tensor's layout, with a symbol for each size that has been seen to change."""
        if not self._is_allowed:
            return Layout(0, tensor.sizes, tensor.strides)

        def free(value: int, dim: int, is_stride: bool) -> Any:
            place = Place(key, dim, is_stride)
            if not self.history.may_be_symbol(place):
                return value
            return self._add(value, Source(register, tensor.ndim, dim, is_stride), place)

        sizes = [
            free(size, dim, False) if self.history.size_changes(key, dim, size) else size
            for dim, size in enumerate(tensor.sizes)
        ]
        strides, dense, dense_here = list(tensor.strides), 1, 1
        for dim in _innermost_first(tensor):
            size, stride = tensor.sizes[dim], tensor.strides[dim]
            changes = self.history.stride_changes(key, dim, stride)
            if is_one(sizes[dim]):
                # The stride of a size of 1 addresses nothing, but may decide a result's layout.
                strides[dim] = dense if changes or stride == dense_here else stride
                continue
            if stride == dense_here or not tensor.numel or (size == 1 and stride <= 0):
                strides[dim] = dense
            elif changes and stride > 1:
                strides[dim] = free(stride, dim, True)
                # An expanded tensor needs a plan of its own, as it may not be written.
                self.require(most(strides[dim] - 1, 1 - sizes[dim], -prod(sizes)))
            if not is_zero(strides[dim]):
                dense = strides[dim] * (1 if is_zero(sizes[dim]) else sizes[dim])
                dense_here = actual(strides[dim]) * max(size, 1)
        return Layout(
            0, tuple(sizes), tuple(strides) if is_symbolic(*sizes, *strides) else tensor.strides
        )

    @property
    def are_all_pinned(self) -> bool:
        return all(map(is_pinned, self.symbols))

    def note_outcome(self, has_failed: bool) -> None:
        """Tells the history which symbols were pinned, so that such sizes stop being symbols."""
        for symbol, place in zip(self.symbols, self._places):
            (atom,) = atoms_of(symbol.terms)
            if has_failed or is_pinned(symbol):
                self.history.note_pin(place, symbol.value)
            if atom in self.pins or atom in self.needed:
                self.history.pinned_at[place] = self.pins.get(atom) or self.needed.get(atom)
            elif has_failed:
                self.history.pinned_at[place] = self.frame
            elif not is_pinned(symbol):
                self.history.pinned_at.pop(place, None)
        for number, size in enumerate(self.measured):
            (atom,) = atoms_of(size.terms)
            if atom in self.needed:
                self.history.pinned_at[Place(FROM_DATA, number)] = self.needed[atom]


def _innermost_first(tensor: Tensor) -> list[int]:
    """An empty tensor's strides say nothing, so it passes for a contiguous one."""
    sizes, strides, dims = tensor.sizes, tensor.strides, range(tensor.ndim)[::-1]
    if (tensor.is_contiguous and all(map(operator.ge, strides, strides[1:]))) or not tensor.numel:
        return [*dims]
    return sorted(dims, key=lambda dim: (strides[dim], sizes[dim] != 1))
