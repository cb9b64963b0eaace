"""Estimates, in bytes, what values take as Python objects. Tensors' elements are left out."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from math import prod
from typing import Any

from relight.tensor.core import Tensor
from relight.values.futures import Future
from relight.values.objects import Object
from relight.values.traversal import parts_of

# An item's pointer in a container, and the number that it may point to.
ITEM_BYTES = 40
HEADER_BYTES = 64
TENSOR_BYTES = 400
_NUMBERS = frozenset((type(None), bool, int, float, complex))


def _parts(value: Any) -> Collection[Any]:
    return value.held if isinstance(value, Future) else parts_of(value)


def _other_than_numbers(parts: Collection[Any]) -> Iterable[Any]:
    # The first test runs at the speed of C, and settles it for most long lists.
    is_flat = _NUMBERS.issuperset(map(type, parts))
    return () if is_flat else (part for part in parts if type(part) not in _NUMBERS)


def own_size(value: Any) -> int:
    if isinstance(value, str):
        return sys.getsizeof(value)
    if isinstance(value, (Tensor, Future)):
        return TENSOR_BYTES
    count = 2 * len(value) if isinstance(value, dict) else len(_parts(value))
    return HEADER_BYTES + ITEM_BYTES * count


def held_size(roots: Iterable[Any]) -> int:
    """Counts what is shared just once."""
    pending, seen, total = list(roots), set(), 0
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen.add(id(value))
            total += own_size(value)
            pending += _other_than_numbers(_parts(value))
    return total


def unfolded_size(root: Any, with_elements: bool = False) -> int:
    """Counts what is shared at each mention, as a text or a copy would, in linear time."""
    known: dict[int, int] = {}

    def size(value: Any) -> int:
        if id(value) not in known:
            total = own_size(value)
            if with_elements and isinstance(value, Tensor):
                total += ITEM_BYTES * prod(max(length, 1) for length in value.sizes)
            elif not isinstance(value, Object):
                total += sum(map(size, _other_than_numbers(_parts(value))))
            known[id(value)] = total
        return known[id(value)]

    return size(root)
