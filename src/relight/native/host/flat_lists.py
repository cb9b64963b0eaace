"""Lays out a list of short tuples of numbers as one array of words, with no block for each tuple.

`[(1, 2.0), (3, 4.0)]` is then, to the collector, a list of four ints. Nothing else knows that
layout. So when any list of a type has to be a cell, the program is emitted again with blocks for
all the lists of that type.
"""

from __future__ import annotations

from relight.native.host.tagged import KINDS
from relight.native.routines.language import Byte, Pointer, routine
from relight.native.runtime.context import Context
from relight.native.runtime.lists import store_item
from relight.native.runtime.making import cell_of, new_list, new_tuple
from relight.native.runtime.values import MIXED, Cell, List
from relight.types.structural import TupleType, Type

_MOST_PARTS = 8
# After this many types have escaped, no list is flat. That bounds the attempts at a program.
_MOST_ESCAPES = 4


class EscapeError(Exception):
    """The lists of this type of tuple cannot be flat."""

    def __init__(self, element: Type) -> None:
        self.element = element


class FlatLists:
    """Says which lists of a program are flat."""

    def __init__(self, is_enabled: bool = True) -> None:
        self._is_enabled = is_enabled
        self._escaped: set[Type] = set()

    def width(self, element: Type) -> int:
        """The words to an item of a flat list of this element, or else 0."""
        if not (self._is_enabled and isinstance(element, TupleType)) or element in self._escaped:
            return 0
        parts = element.parts
        return len(parts) if len(parts) <= _MOST_PARTS and all(p in KINDS for p in parts) else 0

    def require_blocks(self, element: Type) -> None:
        if self.width(element):
            raise EscapeError(element)

    def give_up(self, element: Type) -> None:
        self._escaped.add(element)
        self._is_enabled = len(self._escaped) < _MOST_ESCAPES


@routine(declines=True)
def unflattened(context: Context, flat: List, width: int, tags: Pointer[Byte], class_: int) -> List:
    """An ordinary list of the same tuples. `tags` has that of each part."""
    made = new_list(context, MIXED, flat.length // width)
    for index in range(flat.length // width):
        item = new_tuple(context, class_, width)
        for part in range(width):
            item.items[part] = Cell(tags[part], flat.words[index * width + part])
        store_item(made, index, cell_of(item))
        made.length += 1
    return made
