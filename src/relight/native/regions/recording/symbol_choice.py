"""Chooses which sizes of a call are symbols, and says where a later call's values come from.

A size becomes a symbol once `History` has seen it change. `shapes.symbolic` has the algebra.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from relight.native.regions.history import History
from relight.native.regions.trace import Layout
from relight.native.shapes.symbolic import Symbols, hint
from relight.tensor.core import Tensor
from relight.tensor.layout import is_dense, strides_in_order


class Source(NamedTuple):
    """Where a symbol's value is read: the int `code`, or with a `rank`, a size of that tensor."""

    code: str
    rank: int = 0
    dim: int = 0


class CallSymbols(Symbols):
    """The symbols of one recorded call, and the source of each. Without `is_allowed`, none."""

    def __init__(self, history: History, is_allowed: bool) -> None:
        super().__init__()
        self.sources: list[Source] = []
        self.history, self._is_allowed = history, is_allowed
        self._keys: list[list[Hashable]] = []
        # Equal sizes share a symbol, as the program mostly needs them to be equal.
        self._by_size: dict[int, int] = {}

    def _add(self, value: int, source: Source) -> int:
        self.symbol(value)
        self.sources.append(source)
        self._keys.append([])
        return len(self.sources) - 1

    def of_int(self, key: Hashable, code: str, value: int) -> Any:
        """The symbol for an int argument or attribute, or None if it is to have none."""
        if not (self._is_allowed and self.history.may_be_symbol(key)):
            return None
        source = Source(code)
        number = self.sources.index(source) if source in self.sources else self._add(value, source)
        self._keys[number] = [key]
        return self.symbols[number]

    def layout(self, key: Hashable, code: str, tensor: Tensor) -> Layout:
        """The tensor's layout, with a symbol for each size that has been seen to change."""
        sizes, rank = list(tensor.sizes), tensor.ndim
        for dim, size in enumerate(tensor.sizes):
            changes = self.history.size_changes(key, dim, size)
            # Sizes of 0 and 1 are special to too many operators.
            if changes and size > 1 and self._is_allowed and self.history.may_be_symbol((key, dim)):
                if size not in self._by_size:
                    self._by_size[size] = self._add(size, Source(code, rank, dim))
                self._keys[self._by_size[size]].append((key, dim))
                sizes[dim] = self.symbols[self._by_size[size]]
        strides = tensor.strides
        if self.symbols and tensor.numel and is_dense(tensor.sizes, strides):
            order = sorted(range(rank), key=lambda dim: (-strides[dim], sizes[dim] != 1))
            dense = strides_in_order(tuple(sizes), order)
            strides = tuple(new if hint(new) == old else old for new, old in zip(dense, strides))
        return Layout(0, tuple(sizes), strides)

    def note_outcome(self, has_failed: bool) -> None:
        """Tells the history which symbols were pinned, so that such sizes stop being symbols."""
        for symbol, keys in zip(self.symbols, self._keys):
            if has_failed or symbol in self.pinned:
                self.history.note_pins(keys)
