"""Limits the depth and the size of the values that a pickle builds, before other code walks them.

A value that has been measured is *finished*: the pickle may not change it again. So no value
contains itself, or changes after its type was checked.
"""

from __future__ import annotations

from typing import Any

from relight.archive import bounds
from relight.archive.allowance import take
from relight.errors import an
from relight.tensor.core import Tensor
from relight.values.objects import Device, EnumMember, Object
from relight.values.traversal import ATOMS

_LEAVES = frozenset((type(None), bool, int, float, complex, str, Tensor, Device, EnumMember))

# Estimated memory for a container and its `_Measure`, and for each item that later walks visit.
_CONTAINER_BYTES, _VISIT_BYTES = 500, 150
_BYTES_BETWEEN_CHECKS = 1 << 16

# A value's depth; its size; whether it is free of classes, functions and storages, which a pickle
# may use only to make values; and the value itself, kept so that its id is not reused.
_Measure = tuple[int, int, bool, Any]


def check_nesting(depth: int) -> None:
    bounds.check(depth, bounds.NESTING, "the nesting of its values")


class SizeChecker:
    """The unpickler passes values through these methods, which raise if a bound is exceeded."""

    def __init__(self, pickle_size: int) -> None:
        self._measures: dict[int, _Measure] = {}
        self._count = self._uncounted_bytes = 0
        self._most = bounds.VALUES + bounds.VALUES_PER_BYTE * pickle_size

    def unfinished(self, container: Any) -> Any:
        if id(container) in self._measures:
            raise ValueError("a value changes after it is used")
        return container

    def enclosed(self, items: list[Any]) -> list[Any]:
        """Measures items on their way into a container, so that deep nesting is refused early."""
        for item in () if _LEAVES.issuperset(map(type, items)) else items:
            if type(item) not in _LEAVES:
                self._measure(item, 0)
        return items

    def arguments(self, args: Any) -> Any:
        self._counted(args)
        return args

    def value(self, value: Any) -> Any:
        if not self._counted(value):
            raise ValueError("a class, a function or a storage stands where a value belongs")
        return value

    def note_state(self, target: Any, state: Any) -> None:
        if type(self.unfinished(target)) is not Object:
            raise ValueError("what is no object is given a state")
        depth, size, _, _ = self._measure(self.value(state), 0)
        self._measures[id(target)] = depth, size, True, target

    def _counted(self, value: Any) -> bool:
        _, size, is_value, _ = self._measure(value, 0)
        self._count += size
        bounds.check(self._count, self._most, "the number of its values, with repeats,")
        return is_value

    def _measure(self, value: Any, level: int) -> _Measure:
        if known := self._measures.get(id(value)):
            return known
        kind = type(value)
        if kind is Object:
            raise ValueError(f"{an(value.type)} is used before it has its state")
        if kind not in (tuple, list, dict):
            return 0, 1, kind in _LEAVES, value
        check_nesting(level)
        items = [*value, *value.values()] if kind is dict else value
        depth, size, is_value = 0, 1 + len(items), True
        is_flat = ATOMS.issuperset(map(type, items))
        self._uncounted_bytes += _CONTAINER_BYTES + (0 if is_flat else _VISIT_BYTES * len(items))
        if self._uncounted_bytes > _BYTES_BETWEEN_CHECKS:
            take(self._uncounted_bytes)
            self._uncounted_bytes = 0
        for item in () if is_flat else items:
            if type(item) not in _LEAVES:
                its_depth, its_size, its_is_value, _ = self._measure(item, level + 1)
                depth = max(depth, its_depth)
                size += its_size
                is_value &= its_is_value
        check_nesting(depth + 1)
        measure = self._measures[id(value)] = depth + 1, size, is_value, value
        return measure
