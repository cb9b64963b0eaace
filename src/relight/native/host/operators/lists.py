"""The operators that make, move or add up many items of lists and tuples.

Each that makes a sequence makes a list, and its caller turns that into a tuple if it has to.
"""

from __future__ import annotations

from typing import Annotated

from relight.native.host.operators.indices import (
    LARGEST_INT,
    clamped,
    int_or,
    position,
    saved_bound,
    slice_bounds,
)
from relight.native.host.operators.table import implements
from relight.native.routines.language import (
    Decline,
    add_with_overflow,
    bits_of,
    float_from_bits,
    multiply_with_overflow,
    routine,
)
from relight.native.runtime.context import Context
from relight.native.runtime.lists import (
    admit,
    append_run,
    item_of,
    length_of,
    move_items,
    store_item,
)
from relight.native.runtime.making import cell_of, list_item, new_list, new_tuple, reserve
from relight.native.runtime.values import MIXED, Cell, List, Tag, Tuple, will_change

ListOrTuple = Annotated[Cell, "a list or a tuple"]

# Whether this Python's `sum` makes up for the rounding of floats (from 3.12), and of ints.
_COMPENSATES_FLOATS, _COMPENSATES_INTS = (bool(sum([1e16, one, -1e16])) for one in (1.0, 1))


@routine(declines=True)
def tuple_of(context: Context, items: List, class_: int) -> Tuple:
    made = new_tuple(context, class_, items.length)
    for index in range(items.length):
        made.items[index] = list_item(items, index)
    return made


@implements("py::len")
@routine(inline=True)
def tuple_length(items: Tuple) -> int:
    return items.length


@implements("py::getitem", "prim::TupleIndex")
@routine(inline=True, declines=True)
def tuple_item(items: Tuple, index: int) -> Cell:
    return items.items[position(index, items.length)]


@implements("py::bool")
@routine(inline=True)
def has_items(items: ListOrTuple) -> bool:
    return length_of(items) > 0


@implements("py::list", "py::tuple")
@routine(inline=True, declines=True)
def empty(context: Context, item_tag: int) -> List:
    return new_list(context, item_tag, 0)


@implements("aten::list.t", "aten::copy.t", "py::copy", "py::list", "py::tuple", "py::Size")
@routine(declines=True)
def copied(context: Context, item_tag: int, items: ListOrTuple) -> List:
    made = new_list(context, item_tag, 0)
    append_run(context, made, items, 0, length_of(items), 1)
    return made


@implements("aten::add.t", "py::concat")
@routine(declines=True)
def joined(context: Context, item_tag: int, first: ListOrTuple, second: ListOrTuple) -> List:
    made = new_list(context, item_tag, length_of(first) + length_of(second))
    append_run(context, made, first, 0, length_of(first), 1)
    append_run(context, made, second, 0, length_of(second), 1)
    return made


@implements("aten::mul.left_t", "py::repeat")
@routine(declines=True)
def repeated(context: Context, item_tag: int, items: ListOrTuple, times: int) -> List:
    length = length_of(items)
    total, has_overflowed = multiply_with_overflow(length, max(times, 0))
    if has_overflowed:
        raise Decline
    made = new_list(context, item_tag, total)
    if length == 1 and item_tag == item_of(items, 0).tag:
        words, word = made.words, item_of(items, 0).word
        for index in range(total):
            words[index] = word
        made.length = total
        context.fuel -= total
    while made.length < total:
        append_run(context, made, items, 0, length, 1)
    return made


@implements("aten::mul.right_")
@routine(inline=True, declines=True)
def repeated_from_left(context: Context, item_tag: int, times: int, items: ListOrTuple) -> List:
    return repeated(context, item_tag, items, times)


@implements("aten::mul_.t")
@routine(declines=True)
def repeat_in_place(context: Context, items: List, times: int) -> List:
    will_change(items)
    more = repeated(context, items.item_tag, cell_of(items), max(times, 1) - 1)
    extend(context, items, cell_of(more))
    items.length = items.length if times > 0 else 0
    return items


@implements("aten::extend.t", "aten::add_.t", "py::extend")
@routine(declines=True)
def extend(context: Context, items: List, more: ListOrTuple) -> List:
    will_change(items)
    append_run(context, items, more, 0, length_of(more), 1)
    return items


@implements("py::slice")
@routine(declines=True)
def sliced(
    context: Context, item_tag: int, items: ListOrTuple, start: Cell, end: Cell, step: Cell
) -> List:
    stride = max(int_or(step, 1), -LARGEST_INT)
    first, last = slice_bounds(start, end, stride, length_of(items))
    span = last - first if stride > 0 else first - last
    made = new_list(context, item_tag, 0)
    if span > 0:
        append_run(context, made, items, first, (span - 1) // abs(stride) + 1, stride)
    return made


@implements("aten::slice.t")
@routine(inline=True, declines=True)
def sliced_as_saved(
    context: Context, item_tag: int, items: ListOrTuple, start: Cell, end: Cell, step: Cell
) -> List:
    return sliced(context, item_tag, items, saved_bound(start), saved_bound(end), step)


@implements("py::make_slice+py::setitem")
@routine(declines=True)
def splice(
    context: Context, start: Cell, end: Cell, step: Cell, items: List, new: ListOrTuple
) -> None:
    if int_or(step, 1) != 1:
        raise Decline
    will_change(items)
    length, count = items.length, length_of(new)
    first, last = slice_bounds(start, end, 1, length)
    stop = max(first, last)
    # The new items go behind the room that they will take, since `new` may be the list itself.
    reserve(context, items, length + 2 * count)
    append_run(context, items, new, 0, count, 1)
    move_items(items, length + count, length, count)
    move_items(items, first + count, stop, length - stop)
    move_items(items, first, length + count, count)
    items.length = length + count - (stop - first)
    context.fuel -= length - stop


@implements("py::make_slice+py::delitem")
@routine(declines=True)
def delete_slice(context: Context, start: Cell, end: Cell, step: Cell, items: List) -> None:
    splice(context, start, end, step, items, cell_of(new_list(context, MIXED, 0)))


@implements("aten::pop.t", "aten::Delete.t", "py::pop", "py::delitem")
@routine(declines=True)
def pop(context: Context, items: List, index: int) -> Cell:
    index = position(index, items.length)
    will_change(items)
    item = list_item(items, index)
    items.length -= 1
    move_items(items, index, index + 1, items.length - index)
    context.fuel -= (items.length - index) >> 2
    return item


@implements("aten::insert.t")
@routine(declines=True)
def insert(context: Context, items: List, index: int, item: Cell) -> None:
    will_change(items)
    index = clamped(index, items.length, 0)
    admit(context, items, item.tag)
    reserve(context, items, items.length + 1)
    move_items(items, index + 1, index, items.length - index)
    store_item(items, index, item)
    items.length += 1
    context.fuel -= (items.length - index) >> 2


@implements("aten::reverse.t")
@routine(declines=True)
def reverse(context: Context, items: List) -> None:
    will_change(items)
    for index in range(items.length >> 1):
        mirrored = items.length - 1 - index
        first, last = list_item(items, index), list_item(items, mirrored)
        store_item(items, index, last)
        store_item(items, mirrored, first)
    context.fuel -= items.length


@implements("aten::clear.t", "py::clear")
@routine(inline=True, declines=True)
def clear(items: List) -> None:
    will_change(items)
    items.length = 0


@implements("aten::sum.int", "aten::sum.bool")
@routine
def sum_of_ints(context: Context, items: List) -> int:
    total = 0
    for index in range(items.length):
        total += items.words[index]
    context.fuel -= items.length
    return total


@implements("aten::sum.float")
@routine
def sum_of_floats(context: Context, items: List) -> float:
    total = 0.0
    for index in range(items.length):
        total += float_from_bits(items.words[index])
    context.fuel -= items.length
    return total


@routine(inline=True, declines=True)
def _as_float(number: Cell) -> float:
    if number.tag not in (Tag.BOOL, Tag.INT, Tag.FLOAT):
        raise Decline
    return float_from_bits(number.word) if number.tag == Tag.FLOAT else float(number.word)


@implements("py::sum")
@routine(declines=True)
def python_sum(context: Context, items: ListOrTuple, start: Cell) -> Cell:
    """Adds ints until it meets a float, and from there on by Neumaier's method."""
    length, index, whole, wraps = length_of(items), 0, start.word, 0
    context.fuel -= length
    total, is_float = _as_float(start), start.tag == Tag.FLOAT
    while index < length and not is_float:
        item = item_of(items, index)
        total, is_float = float(whole) + _as_float(item), item.tag == Tag.FLOAT
        whole, has_overflowed = add_with_overflow(whole, item.word)
        if has_overflowed and not is_float:
            wraps += 1 if item.word > 0 else -1
        index += 1
    if wraps:
        raise Decline
    if not is_float:
        return Cell(Tag.INT if length else start.tag, whole)
    lost = 0.0
    for later in range(index, length):
        item = item_of(items, later)
        a, b = total, _as_float(item)
        total = a + b
        if _COMPENSATES_INTS or (_COMPENSATES_FLOATS and item.tag == Tag.FLOAT):
            lost += (a - total) + b if abs(a) >= abs(b) else (b - total) + a
    # From a bool, CPython takes its general path, which adds plainly.
    if lost != 0 and lost - lost == 0 and start.tag != Tag.BOOL:
        total += lost
    return Cell(Tag.FLOAT, bits_of(total))


@implements("prim::max.self_bool", "prim::max.self_int", "prim::max.self_float", is_least=False)
@implements("prim::min.self_bool", "prim::min.self_int", "prim::min.self_float", is_least=True)
@routine(declines=True)
def extreme_number(context: Context, items: List, is_least: bool) -> Cell:
    if not items.length:
        raise Decline
    best = items.words[0]
    for index in range(1, items.length):
        low, high = (items.words[index], best) if is_least else (best, items.words[index])
        is_float = items.item_tag == Tag.FLOAT
        if (float_from_bits(low) < float_from_bits(high)) if is_float else (low < high):
            best = items.words[index]
    context.fuel -= items.length
    return Cell(items.item_tag, best)
