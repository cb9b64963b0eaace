"""The operators on sets.

Each change goes in the set's journal, from which the context finds CPython's order of iteration.
An operator that makes a set out of others leaves that order to CPython, and has no routine.
"""

from __future__ import annotations

from relight.native.host.operators import dicts
from relight.native.host.operators.strings import ORDERS, characters
from relight.native.host.operators.table import implements
from relight.native.routines.language import Decline, routine
from relight.native.runtime.comparing import is_within
from relight.native.runtime.context import Context
from relight.native.runtime.dicts import (
    add_entry,
    find,
    find_hashed,
    is_live,
    remove_at,
    reset,
    will_change,
)
from relight.native.runtime.hashing import hash_of
from relight.native.runtime.making import append_item, list_item, new_list, new_set, reserve
from relight.native.runtime.sites import work
from relight.native.runtime.values import MIXED, Cell, Entry, List, Set, String, Tag

# A set declines to change once its journal is this much longer than its members need, so that the
# context replays it.
_MOST_HISTORY = 1 << 16


@routine(inline=True, declines=True)
def _journal(context: Context, members: Set) -> List:
    """Comes before a change, and makes room to log it."""
    journal = members.journal
    if members.is_frozen or (journal and journal.length > 4 * members.length + _MOST_HISTORY):
        raise Decline
    will_change(members)
    if not journal:
        journal = members.journal = new_list(context, MIXED, 0)
    if journal.length + 2 > journal.capacity:
        reserve(context, journal, journal.length + 2)
    return journal


@implements("py::len")
@routine(inline=True)
def length(members: Set) -> int:
    return members.length


@implements("py::contains")
@routine(inline=True, declines=True)
def contains(context: Context, members: Set, key: Cell) -> bool:
    return find(context, members, key) >= 0


@implements("py::set_add")
@routine(declines=True)
def add(context: Context, members: Set, key: Cell) -> None:
    hash_ = hash_of(context, key)
    if find_hashed(context, members, key, hash_) < 0 or members.is_frozen:
        journal = _journal(context, members)
        add_entry(context, members, Entry(key, Cell(Tag.NONE, 0), hash_))
        append_item(context, journal, key)


@implements("py::discard", must_find=False)
@implements("py::remove", must_find=True)
@routine(declines=True)
def discard(context: Context, members: Set, key: Cell, must_find: bool) -> None:
    position = find(context, members, key)
    if members.is_frozen or (position < 0 and must_find):
        raise Decline
    if position >= 0:
        journal = _journal(context, members)
        remove_at(context, members, position)
        append_item(context, journal, Cell(Tag.UNINITIALIZED, 0))
        append_item(context, journal, key)


@implements("py::clear")
@routine(declines=True)
def clear(context: Context, members: Set) -> None:
    """The journal cannot say that an origin was cleared."""
    if members.origin or members.is_frozen:
        raise Decline
    will_change(members)
    reset(context, members)


@implements("py::update")
@routine(declines=True)
def add_all(context: Context, members: Set, items: List) -> None:
    """If it declines part way, it has added only what Python will add first."""
    if members.is_frozen:
        raise Decline
    for index in range(items.length):
        work(context, 16)
        add(context, members, list_item(items, index))


@implements("py::set")
@routine(inline=True, declines=True)
def empty(context: Context) -> Set:
    return new_set(context, False)


@implements("py::set")
@routine(declines=True)
def from_list(context: Context, items: List) -> Set:
    made = new_set(context, False)
    add_all(context, made, items)
    return made


@implements("py::set")
@routine(declines=True)
def from_string(context: Context, string: String) -> Set:
    return from_list(context, characters(context, Tag.STRING, string, False))


@routine(inline=True, declines=True)
def require_order(members: Set) -> None:
    """Declines a set whose entries may not be in CPython's order."""
    if members.journal:
        raise Decline


@implements("py::list")
@routine(declines=True)
def listed(context: Context, item_tag: int, members: Set) -> List:
    require_order(members)
    return dicts.listed(context, item_tag, members, dicts.KEYS)


@implements("py::issubset", if_less=True, if_equal=True)
@implements("py::issuperset", if_less=False, if_equal=True)
@routine(declines=True)
def compare(context: Context, first: Set, second: Set, if_less: bool, if_equal: bool) -> bool:
    inner, outer = first if if_less else second, second if if_less else first
    return inner.length < outer.length + if_equal and is_within(context, inner, outer, 0)


for _name, _constants in ORDERS.items():
    implements(f"py::{_name}", **_constants)(compare)


@implements("py::isdisjoint")
@routine(declines=True)
def is_disjoint(context: Context, first: Set, second: Set) -> bool:
    if first.length > second.length:
        first, second = second, first
    if first.has_opaque_key:
        raise Decline
    for position in range(first.first, first.used):
        entry = first.entries[position]
        work(context, 8)
        if is_live(entry) and find_hashed(context, second, entry.key, entry.hash) >= 0:
            return False
    return True
