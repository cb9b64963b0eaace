"""Comparing any values, and searching and sorting lists and tuples."""

from __future__ import annotations

from relight.native.host.operators.strings import ORDERS, holds
from relight.native.host.operators.table import implements
from relight.native.routines.language import Decline, convert, float_from_bits, routine
from relight.native.runtime.comparing import equal, equal_items, is_nan, order
from relight.native.runtime.context import Context
from relight.native.runtime.lists import item_of, length_of, move_items
from relight.native.runtime.making import append_item, cell_of, list_item, new_list
from relight.native.runtime.sites import work
from relight.native.runtime.sorting import sort_list
from relight.native.runtime.values import Cell, List, String, Tag, Tuple, will_change

# An archive has an overload for each type of item. Tensors are compared by Python.
_KINDS = ("int", "float", "bool", "str")


@implements("py::eq", wanted=True)
@implements("py::ne", wanted=False)
@routine(inline=True, declines=True)
def are_equal(context: Context, first: Cell, second: Cell, wanted: bool) -> bool:
    return (equal(context, first, second, False, 0) and not is_nan(first)) == wanted


@implements(*(f"aten::eq.{kind}_list" for kind in _KINDS), wanted=True)
@implements(*(f"aten::ne.{kind}_list" for kind in _KINDS), wanted=False)
@routine(inline=True, declines=True)
def are_equal_lists(context: Context, first: List, second: List, wanted: bool) -> bool:
    return equal_items(context, cell_of(first), cell_of(second), True, 0) == wanted


@routine(inline=True, declines=True)
def compare(context: Context, first: Cell, second: Cell, if_less: bool, if_equal: bool) -> bool:
    return holds(order(context, first, second, False, 0), if_less, if_equal)


for _name, _constants in ORDERS.items():
    implements(f"py::{_name}", **_constants)(compare)


@routine(declines=True)
def _find(context: Context, items: Cell, wanted: Cell, start: int, in_archive: bool) -> int:
    """The index of the first equal item from `start` on, or -1."""
    for index in range(start, length_of(items)):
        work(context, 1)
        if equal(context, item_of(items, index), wanted, in_archive, 0):
            return index
    return -1


@implements(
    *(f"aten::__contains__.{kind}_list" for kind in ("int", "float", "str")), in_archive=True
)
@implements("py::contains", in_archive=False)
@routine(inline=True, declines=True)
def list_contains(context: Context, items: List, wanted: Cell, in_archive: bool) -> bool:
    return _find(context, cell_of(items), wanted, 0, in_archive) >= 0


@implements("py::contains")
@routine(inline=True, declines=True)
def tuple_contains(context: Context, items: Tuple, wanted: Cell) -> bool:
    return _find(context, cell_of(items), wanted, 0, False) >= 0


@routine(declines=True)
def _index(context: Context, items: Cell, wanted: Cell, start: int, in_archive: bool) -> int:
    start = max(start + length_of(items), 0) if start < 0 else start
    found = _find(context, items, wanted, start, in_archive)
    if found < 0:
        raise Decline
    return found


@implements(*(f"aten::index.list_{kind}" for kind in _KINDS), start=0, in_archive=True)
@implements("py::index_of", start=0, in_archive=False)
@implements("py::index_of", in_archive=False)
@routine(inline=True, declines=True)
def list_index(context: Context, items: List, wanted: Cell, start: int, in_archive: bool) -> int:
    return _index(context, cell_of(items), wanted, start, in_archive)


@implements("py::index_of")
@routine(inline=True, declines=True)
def tuple_index(context: Context, items: Tuple, wanted: Cell) -> int:
    return _index(context, cell_of(items), wanted, 0, False)


@routine(declines=True)
def _count(context: Context, items: Cell, wanted: Cell, in_archive: bool) -> int:
    count = 0
    for index in range(length_of(items)):
        work(context, 1)
        count += equal(context, item_of(items, index), wanted, in_archive, 0)
    return count


@implements(*(f"aten::count.{kind}" for kind in _KINDS), in_archive=True)
@implements("py::count", in_archive=False)
@routine(inline=True, declines=True)
def list_count(context: Context, items: List, wanted: Cell, in_archive: bool) -> int:
    return _count(context, cell_of(items), wanted, in_archive)


@implements("py::count")
@routine(inline=True, declines=True)
def tuple_count(context: Context, items: Tuple, wanted: Cell) -> int:
    return _count(context, cell_of(items), wanted, False)


@implements(*(f"aten::remove.{kind}" for kind in _KINDS), in_archive=True)
@implements("py::remove", in_archive=False)
@routine(declines=True)
def remove(context: Context, items: List, wanted: Cell, in_archive: bool) -> None:
    index = _index(context, cell_of(items), wanted, 0, in_archive)
    will_change(items)
    items.length -= 1
    context.fuel -= items.length - index
    move_items(items, index, index + 1, items.length - index)


@implements("py::min", is_least=True)
@implements("py::max", is_least=False)
@routine(declines=True)
def extreme(context: Context, items: List, is_least: bool) -> Cell:
    if not items.length:
        raise Decline
    best = list_item(items, 0)
    for index in range(1, items.length):
        work(context, 4)
        if holds(order(context, list_item(items, index), best, False, 0), is_least, False):
            best = list_item(items, index)
    return best


@implements(*(f"prim::min.{kind}_list" for kind in _KINDS[:3]), is_least=True)
@implements(*(f"prim::max.{kind}_list" for kind in _KINDS[:3]), is_least=False)
@routine(declines=True)
def extreme_list(context: Context, first: List, second: List, is_least: bool) -> List:
    for index in range(first.length):
        work(context, 1)
        # `order` would pass over two NaNs, as Python does if they are one object.
        if is_nan(list_item(first, index)):
            raise Decline
    found = order(context, cell_of(first), cell_of(second), False, 0)
    return first if holds(found, is_least, False) else second


@implements(*(f"aten::any.{kind}" for kind in _KINDS), stops_at=True)
@implements(*(f"aten::all.{kind}" for kind in _KINDS[:3]), stops_at=False)
@routine(declines=True)
def quantify(context: Context, items: List, stops_at: bool) -> bool:
    for index in range(items.length):
        work(context, 1)
        tag, word = list_item(items, index)
        if tag == Tag.STRING:
            word = convert(String, word).size
        elif tag == Tag.FLOAT:
            word = float_from_bits(word) != 0
        elif tag not in (Tag.BOOL, Tag.INT):
            raise Decline
        if bool(word) == stops_at:
            return stops_at
    return not stops_at


@implements("aten::sort.any")
@routine(inline=True, declines=True)
def sort(context: Context, items: List, is_reversed: bool) -> None:
    sort_list(context, items, items, is_reversed, True)


@implements("aten::sorted.any")
@routine(declines=True)
def sorted_(context: Context, item_tag: int, items: List) -> List:
    made = new_list(context, item_tag, items.length)
    for index in range(items.length):
        append_item(context, made, list_item(items, index))
    sort_list(context, made, made, False, True)
    return made


@implements("py::sort")
@routine(inline=True, declines=True)
def sort_by(context: Context, items: List, keys: Cell, is_reversed: bool) -> None:
    if keys.tag not in (Tag.NONE, Tag.LIST):
        raise Decline
    chosen = convert(List, keys.word) if keys.tag == Tag.LIST else items
    sort_list(context, items, chosen, is_reversed, False)
