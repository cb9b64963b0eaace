"""Changes a list's `item_tag`, and moves runs of items.

Host code reads a list of numbers as a plain array, so once a list has the tag of a number it keeps
it. Any other list can become `MIXED`, and a `MIXED` one can become a list of numbers.
"""

from __future__ import annotations

from relight.native.routines.language import Byte, Decline, Pointer, convert, rarely, routine
from relight.native.runtime.c_library import memcpy, memmove, memset
from relight.native.runtime.collector import list_buffer_size
from relight.native.runtime.context import Context, Status
from relight.native.runtime.making import list_item, reserve
from relight.native.runtime.memory import class_of, class_size, give_back, take
from relight.native.runtime.values import MIXED, Cell, List, Mark, Tag, Tuple


@routine(inline=True)
def holds_numbers(items: List) -> bool:
    return items.item_tag in (Tag.BOOL, Tag.INT, Tag.FLOAT)


@routine(declines=True)
def _narrow(items: List, item_tag: int) -> None:
    """Makes it a list of that kind of number. Declines if it is none."""
    if holds_numbers(items) and items.item_tag != item_tag:
        raise Decline
    for index in range(items.length):
        if list_item(items, index).tag != item_tag:
            raise Decline
    if items.mark == Mark.LASTING:
        raise Decline
    if items.words:
        # The buffer has to go back to the size class that it came from.
        size = class_size(class_of(list_buffer_size(items.item_tag, items.capacity)))
        items.capacity = size // 8
    items.item_tag = item_tag


@routine
def prepare(context: Context, items: List, item_tag: int) -> int:
    """Makes it a list that may change, with this tag unless that is `MIXED`. Gives a `Status`."""
    if items.mark == Mark.LASTING and context.own(context, items) != Status.DONE:
        return Status.RAISED
    try:
        if item_tag != MIXED and item_tag != items.item_tag:
            _narrow(items, item_tag)
    except Decline:
        return Status.MISS
    return Status.DONE


@routine(declines=True)
def widen(context: Context, items: List) -> None:
    """Makes it `MIXED`. Declines a list of numbers."""
    if holds_numbers(items):
        raise Decline
    if items.words:
        words = convert(Pointer[int], take(context, list_buffer_size(MIXED, items.capacity)))
        items.tags = convert(Pointer[Byte], words + items.capacity)
        memcpy(words, items.words, items.length * 8)
        memset(items.tags, items.item_tag, items.length)
        give_back(context, items.words, list_buffer_size(items.item_tag, items.capacity))
        items.words = words
    items.item_tag = MIXED


@routine(inline=True, declines=True)
def admit(context: Context, items: List, tag: int) -> None:
    """Lets the list hold an item with this tag."""
    if rarely(items.item_tag != MIXED and items.item_tag != tag):
        widen(context, items)


@routine(inline=True)
def store_item(items: List, index: int, item: Cell) -> None:
    """The list must admit the item, and have room for it."""
    if items.item_tag == MIXED:
        items.tags[index] = item.tag
    items.words[index] = item.word


@routine(inline=True)
def length_of(sequence: Cell) -> int:
    """Of a list or a tuple."""
    if sequence.tag == Tag.LIST:
        return convert(List, sequence.word).length
    return convert(Tuple, sequence.word).length


@routine(inline=True)
def item_of(sequence: Cell, index: int) -> Cell:
    if sequence.tag == Tag.LIST:
        return list_item(convert(List, sequence.word), index)
    return convert(Tuple, sequence.word).items[index]


@routine
def move_items(items: List, target: int, source: int, count: int) -> None:
    memmove(items.words + target, items.words + source, count * 8)
    if items.item_tag == MIXED:
        memmove(items.tags + target, items.tags + source, count)


@routine(declines=True)
def append_run(
    context: Context, items: List, source: Cell, first: int, count: int, step: int
) -> None:
    """Appends `count` items of a list or a tuple, which may be `items`; or else none of them."""
    start, other = items.length, convert(List, source.word)
    reserve(context, items, start + count)
    context.fuel -= count
    if source.tag == Tag.LIST and step == 1 and other.item_tag == items.item_tag:
        memcpy(items.words + start, other.words + first, count * 8)
        if items.item_tag == MIXED:
            memcpy(items.tags + start, other.tags + first, count)
    else:
        for index in range(count):
            if items.item_tag != MIXED:
                admit(context, items, item_of(source, first + index * step).tag)
        for index in range(count):
            store_item(items, start + index, item_of(source, first + index * step))
    items.length = start + count
