"""A stable merge sort of lists.

Each key gets a *rank*: an int that is in the keys' order wherever two ranks differ. Only a tie
needs the keys themselves, and for a list of numbers not even that.
"""

from __future__ import annotations

from typing import NamedTuple

from relight.native.routines.language import (
    Decline,
    Pointer,
    Static,
    Struct,
    convert,
    routine,
    size_of,
    stack_struct,
)
from relight.native.runtime.comparing import is_nan, order
from relight.native.runtime.context import Context
from relight.native.runtime.making import list_item, new_storage, put_item
from relight.native.runtime.sites import work
from relight.native.runtime.strings import as_string
from relight.native.runtime.values import Cell, List, Tag, Tuple, will_change

_LOWEST, _HIGHEST = -(1 << 63), (1 << 63) - 1
# Runs of this length are sorted by insertion.
_RUN = 8


class _Ranked(NamedTuple):
    rank: int
    position: int


class _Sort(Struct):
    context: Context
    keys: List
    is_reversed: bool
    in_archive: bool


@routine(inline=True)
def _leading(key: Cell) -> Cell:
    """The part of a key that is compared first."""
    if key.tag == Tag.TUPLE and convert(Tuple, key.word).length:
        return convert(Tuple, key.word).items[0]
    return key


@routine(inline=True, declines=True)
def _rank(key: Cell, in_archive: bool) -> int:
    if key.tag == Tag.STRING:
        string, rank = as_string(key, in_archive), 0
        for offset in range(min(string.size, 8)):
            rank |= string.bytes[offset] << (56 - 8 * offset)
        return rank ^ _LOWEST
    if is_nan(key):
        raise Decline
    if key.tag == Tag.FLOAT:
        return -(key.word & _HIGHEST) if key.word < 0 else key.word
    return key.word if key.tag in (Tag.INT, Tag.BOOL) else 0


@routine(declines=True)
def _rank_all(sort: _Sort, ranked: Pointer[_Ranked]) -> bool:
    """Gives whether the ranks say all there is to say."""
    keys = sort.keys
    first = list_item(keys, 0)
    is_uniform = True
    for position in range(keys.length):
        key = list_item(keys, position)
        is_uniform &= key.tag == first.tag and _leading(key).tag == _leading(first).tag
        if sort.in_archive and is_uniform and key.tag == Tag.TUPLE:
            is_uniform = convert(Tuple, key.word).length == convert(Tuple, first.word).length
    for position in range(keys.length):
        rank = _rank(_leading(list_item(keys, position)), sort.in_archive) if is_uniform else 0
        ranked[position] = _Ranked(~rank if sort.is_reversed else rank, position)
    return is_uniform and Tag.BOOL <= first.tag <= Tag.FLOAT


@routine(inline=True, declines=True)
def _precedes(sort: _Sort, first: _Ranked, second: _Ranked, by_rank: Static[bool]) -> bool:
    if by_rank or first.rank != second.rank:
        return first.rank < second.rank
    work(sort.context, 32)
    left, right = list_item(sort.keys, first.position), list_item(sort.keys, second.position)
    found = order(sort.context, left, right, sort.in_archive, 0)
    return found > 0 if sort.is_reversed else found < 0


@routine(declines=True)
def _sort_range(
    sort: _Sort,
    ranked: Pointer[_Ranked],
    spare: Pointer[_Ranked],
    count: int,
    by_rank: Static[bool],
) -> None:
    if count <= _RUN:
        for taken in range(1, count):
            item, place = ranked[taken], taken
            while place and _precedes(sort, item, ranked[place - 1], by_rank):
                ranked[place] = ranked[place - 1]
                place -= 1
            ranked[place] = item
        return
    half = count >> 1
    _sort_range(sort, ranked, spare, half, by_rank)
    _sort_range(sort, ranked + half, spare, count - half, by_rank)
    if not _precedes(sort, ranked[half], ranked[half - 1], by_rank):
        return
    work(sort.context, 8 * count)
    for index in range(half):
        spare[index] = ranked[index]
    left, right = 0, half
    while left < half and right < count:
        takes_right = _precedes(sort, ranked[right], spare[left], by_rank)
        ranked[left + right - half] = (ranked + right if takes_right else spare + left)[0]
        left, right = left + (not takes_right), right + takes_right
    for index in range(left, half):
        ranked[count - half + index] = spare[index]


@routine(declines=True)
def sort_list(
    context: Context, items: List, keys: List, is_reversed: bool, in_archive: bool
) -> None:
    """`keys` has one for each item, and may be `items` itself."""
    count = items.length
    if keys.length != count:
        raise Decline
    if count < 2:
        return
    work(context, 32 * count)
    sort = stack_struct(_Sort)
    sort.context, sort.keys = context, keys
    sort.is_reversed, sort.in_archive = is_reversed, in_archive
    ranked = convert(Pointer[_Ranked], new_storage(context, 2 * count * size_of(_Ranked)).data)
    if _rank_all(sort, ranked):
        _sort_range(sort, ranked, ranked + count, count, True)
    else:
        _sort_range(sort, ranked, ranked + count, count, False)
    will_change(items)
    moved = convert(Pointer[Cell], ranked + count)
    for index in range(count):
        moved[index] = list_item(items, ranked[index].position)
    for index in range(count):
        put_item(items, index, moved[index])
