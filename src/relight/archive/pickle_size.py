"""Limits the depth and the size of a pickle's values, before other code walks them.

The same walk finds the `Column`s of large containers, so that checking their types needs no other.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Collection, Sequence, Set
from typing import Any, NamedTuple

from relight.archive import bounds
from relight.archive.allowance import take
from relight.errors import an
from relight.tensor.core import Tensor
from relight.values.objects import Device, EnumMember, Object

_LEAVES = frozenset((type(None), bool, int, float, complex, str, Tensor, Device, EnumMember))
_CONTAINERS = frozenset((tuple, list, dict))
_VALUES = _LEAVES | _CONTAINERS | {Object}
# So many containers side by side are measured together, at the speed of C.
_MANY = 16
# For what is kept of a column, and for an item in a list of many containers' items.
_COLUMN_BYTES, _ITEM_BYTES = 500, 16


class Column(NamedTuple):
    """Describes values that stand side by side, such as a dict's keys."""

    classes: Set[type]
    depth: int
    # How many values they and their contents are, with repeats.
    size: int
    # What they hold, if they are containers of one class that were measured together: the items
    # of lists, the keys and the values of dicts, or each position of tuples of one length.
    parts: Sequence[Column] | None = None


class SizeChecker:
    """Its methods raise if a bound is exceeded. A value that contains itself is too deep."""

    def __init__(self, pickle_size: int) -> None:
        # For an object or a container, by its id.
        self.columns: dict[int, Column] = {}
        self._uniform: list[Any] = []
        self._visited = 0
        self._most = bounds.VALUES + bounds.VALUES_PER_BYTE * pickle_size

    def check(self, value: Any) -> Column:
        column = self._column((value,), 0)
        _check_nesting(column.depth)
        self._check_count(column.size)
        return column

    def check_state(self, target: Any, state: Any) -> None:
        if type(target) is not Object:
            raise ValueError("what is no object is given a state")
        if id(target) in self.columns:
            raise ValueError("an object is given a second state")
        self.columns[id(target)] = self.check(state)

    def note_uniform(self, items: list[Any], class_: type) -> None:
        """Says that they are all numbers of one class."""
        self.columns[id(items)] = Column(
            {list}, 1, 1 + len(items), [Column({class_}, 0, len(items))]
        )
        # So that its id is not given to another.
        self._uniform.append(items)

    def _check_count(self, count: int) -> None:
        bounds.check(count, self._most, "the number of its values, with repeats,")

    def _column(self, values: Collection[Any], level: int) -> Column:
        """`level` containers lie around the values."""
        _check_nesting(level)
        take(_COLUMN_BYTES)
        classes = set(map(type, values))
        if classes <= _LEAVES:
            return Column(classes, 0, len(values))
        if not all(issubclass(each, Tensor) for each in classes - _VALUES):
            raise ValueError("a class, a function or a storage stands where a value belongs")
        if len(values) >= _MANY and len(classes) == 1 and classes <= _CONTAINERS:
            return self._together(values, next(iter(classes)), level)
        found = list(map(self._of_object, _of_class(Object, values, classes)))
        count = len(values) - len(found)
        for class_ in classes & _CONTAINERS:
            containers = _of_class(class_, values, classes)
            count -= len(containers)
            if len(containers) >= _MANY:
                found.append(self._together(containers, class_, level))
            else:
                found += [self._of_container(each, level) for each in containers]
        depth = max((each.depth for each in found), default=0)
        return Column(classes, depth, count + sum(each.size for each in found))

    def _of_object(self, value: Object) -> Column:
        if id(value) not in self.columns:
            raise ValueError(f"{an(value.type)} is used before it has its state")
        return self.columns[id(value)]

    def _of_container(self, container: Any, level: int) -> Column:
        if id(container) not in self.columns:
            self.columns[id(container)] = self._together((container,), type(container), level)
        return self.columns[id(container)]

    def _together(self, containers: Collection[Any], class_: type, level: int) -> Column:
        widths = set(map(len, containers)) if class_ is tuple else ()
        # Wide tuples are left whole, as each part takes a call.
        is_table = len(widths) == 1 and (width := min(widths)) <= len(containers)
        if is_table:
            self._visit(width * len(containers))
            groups = [list(map(operator.itemgetter(n), containers)) for n in range(width)]
        else:
            groups = [self._joined(containers)]
        if class_ is dict:
            groups.append(self._joined(list(map(dict.values, containers))))
        parts = [self._column(group, level + 1) for group in groups]
        depth = 1 + max((each.depth for each in parts), default=0)
        size = len(containers) + sum(each.size for each in parts)
        return Column({class_}, depth, size, parts if is_table or class_ is not tuple else None)

    def _joined(self, containers: Collection[Any]) -> Any:
        if len(containers) == 1:
            return next(iter(containers))
        self._visit(sum(map(len, containers)))
        return list(itertools.chain.from_iterable(containers))

    def _visit(self, count: int) -> None:
        self._visited += count
        self._check_count(self._visited)
        take(_ITEM_BYTES * count)


def _of_class(class_: type, values: Collection[Any], classes: Set[type]) -> list[Any]:
    return [each for each in values if type(each) is class_] if class_ in classes else []


def _check_nesting(depth: int) -> None:
    bounds.check(depth, bounds.NESTING, "the nesting of its values")
