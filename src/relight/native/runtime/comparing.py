"""Equality and order of any values, as Python finds them between the items of containers.

Both decline what only Python can settle, such as objects and tensors. Python takes an item to equal
itself even if it is NaN. A float has no identity here, so NaNs with the same bits count as one.
`in_archive` is for the operators of archives, which order strings by their bytes. Those differ
from Python's for values of different kinds, so such pairs are declined.
"""

from __future__ import annotations

from relight.native.routines.language import Decline, convert, float_from_bits, routine
from relight.native.runtime.context import Context
from relight.native.runtime.dicts import find_hashed, is_live
from relight.native.runtime.hashing import MOST_DEPTH, same_string
from relight.native.runtime.lists import item_of, length_of
from relight.native.runtime.sets import has_each
from relight.native.runtime.sites import work
from relight.native.runtime.strings import as_string, order_strings
from relight.native.runtime.values import Cell, Dict, Set, String, Tag

_INT_LIMIT = 2.0**63


@routine(inline=True)
def is_number(cell: Cell) -> bool:
    return Tag.BOOL <= cell.tag <= Tag.FLOAT


@routine(inline=True)
def is_nan(cell: Cell) -> bool:
    return cell.tag == Tag.FLOAT and float_from_bits(cell.word) != float_from_bits(cell.word)


@routine(inline=True)
def _order_int_and_float(whole: int, real: float) -> int:
    """Exactly, though the int may be no float."""
    if float(whole) != real:
        return -1 if float(whole) < real else 1
    return -1 if real >= _INT_LIMIT else (whole > int(real)) - (whole < int(real))


@routine(inline=True)
def _order_numbers(first: Cell, second: Cell) -> int:
    """Neither is NaN."""
    left, right = float_from_bits(first.word), float_from_bits(second.word)
    if first.tag == Tag.FLOAT and second.tag == Tag.FLOAT:
        return (left > right) - (left < right)
    if first.tag == Tag.FLOAT:
        return -_order_int_and_float(second.word, left)
    if second.tag == Tag.FLOAT:
        return _order_int_and_float(first.word, right)
    return (first.word > second.word) - (first.word < second.word)


@routine(inline=True)
def _is_plain(cell: Cell) -> bool:
    """Whether it equals nothing with another tag, apart from numbers."""
    return Tag.BOOL <= cell.tag <= Tag.DICT or cell.tag in (Tag.NONE, Tag.SET)


@routine(declines=True)
def _equal_dicts(context: Context, first: Dict, second: Dict, depth: int) -> bool:
    if first.has_opaque_key or (first.class_ and second.class_):
        raise Decline
    if first.length != second.length:
        return False
    for position in range(first.first, first.used):
        work(context, 8)
        entry = first.entries[position]
        if is_live(entry):
            found = find_hashed(context, second, entry.key, entry.hash)
            if found < 0 or not _equal(
                context, entry.value, second.entries[found].value, False, depth
            ):
                return False
    return True


@routine(declines=True)
def _equal(context: Context, first: Cell, second: Cell, in_archive: bool, depth: int) -> bool:
    if depth > MOST_DEPTH or (in_archive and (first.tag != second.tag or first.tag > Tag.TUPLE)):
        raise Decline
    if is_number(first) and is_number(second):
        if is_nan(first) or is_nan(second):
            return not in_archive and first.tag == second.tag and first.word == second.word
        return _order_numbers(first, second) == 0
    if first.tag != second.tag:
        if _is_plain(first) and _is_plain(second):
            return False
        raise Decline
    match first.tag:
        case Tag.NONE | Tag.ATOM:
            return first.word == second.word
        case Tag.STRING:
            work(context, convert(String, first.word).size >> 4)
            return same_string(convert(String, first.word), convert(String, second.word))
        case Tag.TUPLE | Tag.LIST:
            return equal_items(context, first, second, in_archive, depth + 1)
        case Tag.DICT:
            return _equal_dicts(
                context, convert(Dict, first.word), convert(Dict, second.word), depth + 1
            )
        case Tag.SET:
            ours, theirs = convert(Set, first.word), convert(Set, second.word)
            return ours.length == theirs.length and has_each(context, theirs, ours, True)
    raise Decline


@routine(inline=True, declines=True)
def equal(context: Context, first: Cell, second: Cell, in_archive: bool, depth: int) -> bool:
    if first.tag == Tag.INT and second.tag == Tag.INT:
        return first.word == second.word
    if first.tag == Tag.STRING and second.tag == Tag.STRING:
        context.fuel -= convert(String, first.word).size >> 4
        return same_string(convert(String, first.word), convert(String, second.word))
    return _equal(context, first, second, in_archive, depth)


@routine(declines=True)
def equal_items(context: Context, first: Cell, second: Cell, in_archive: bool, depth: int) -> bool:
    """Of two lists or two tuples."""
    if length_of(first) != length_of(second):
        return False
    for index in range(length_of(first)):
        work(context, 2)
        if not equal(context, item_of(first, index), item_of(second, index), in_archive, depth):
            return False
    return True


@routine(inline=True, declines=True)
def _order_strings(context: Context, first: Cell, second: Cell, in_archive: bool) -> int:
    string = as_string(first, in_archive)
    work(context, string.size >> 4)
    return order_strings(string, as_string(second, in_archive))


@routine(declines=True)
def order(context: Context, first: Cell, second: Cell, in_archive: bool, depth: int) -> int:
    """Negative, zero or positive. It declines values that have no order, such as NaN."""
    if depth > MOST_DEPTH or (in_archive and (first.tag != second.tag or first.tag == Tag.LIST)):
        raise Decline
    if is_number(first) and is_number(second) and not is_nan(first) and not is_nan(second):
        return _order_numbers(first, second)
    if first.tag == Tag.STRING:
        return _order_strings(context, first, second, in_archive)
    if first.tag != second.tag or first.tag not in (Tag.TUPLE, Tag.LIST):
        # Equal items of sequences are passed over, and need no order.
        if depth and _equal(context, first, second, in_archive, depth):
            return 0
        raise Decline
    if in_archive and length_of(first) != length_of(second):
        raise Decline
    for index in range(min(length_of(first), length_of(second))):
        work(context, 4)
        ours, theirs = item_of(first, index), item_of(second, index)
        if ours.tag == Tag.INT and theirs.tag == Tag.INT:
            found = _order_numbers(ours, theirs)
        elif ours.tag == Tag.STRING:
            found = _order_strings(context, ours, theirs, in_archive)
        else:
            found = order(context, ours, theirs, in_archive, depth + 1)
        if found:
            return found
    return length_of(first) - length_of(second)
