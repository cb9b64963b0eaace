"""The operators on sets. Each visits members in the order that CPython's does."""

from __future__ import annotations

from relight.native.host.operators.strings import ORDERS, characters
from relight.native.host.operators.table import implements
from relight.native.routines.language import Decline, rarely, routine
from relight.native.runtime.context import Context
from relight.native.runtime.dicts import is_live
from relight.native.runtime.making import append_item, list_item, new_list
from relight.native.runtime.set_slots import (
    LEAST_SLOTS,
    is_member,
    member_of,
    new_set,
    take_slots,
    vacant_slots,
)
from relight.native.runtime.sets import (
    add_member,
    has_each,
    has_member,
    insert_at,
    make_room,
    merge,
    probe,
    refit,
    vacate,
)
from relight.native.runtime.sites import work
from relight.native.runtime.values import (
    Cell,
    Dict,
    List,
    Member,
    Set,
    String,
    Tag,
    Tuple,
    will_change,
)


@routine(inline=True, declines=True)
def _require_plain(members: Set, other: Set) -> None:
    if rarely(members.has_opaque_key or other.has_opaque_key):
        raise Decline


@routine(inline=True, declines=True)
def _will_change(members: Set) -> None:
    if rarely(members.is_frozen or members.has_opaque_key):
        raise Decline
    will_change(members)


@implements("py::len")
@routine(inline=True)
def length(members: Set) -> int:
    return members.length


@implements("py::contains")
@routine(inline=True, declines=True)
def contains(context: Context, members: Set, key: Cell) -> bool:
    return probe(context, members, member_of(context, key)) >= 0


@implements("py::set_add")
@routine(inline=True, declines=True)
def add(context: Context, members: Set, key: Cell) -> None:
    member = member_of(context, key)
    slot = probe(context, members, member)
    if slot < 0 or members.is_frozen:
        _will_change(members)
        insert_at(context, members, ~slot, member)


@implements("py::discard", must_find=False)
@implements("py::remove", must_find=True)
@routine(declines=True)
def discard(context: Context, members: Set, key: Cell, must_find: bool) -> None:
    slot = probe(context, members, member_of(context, key))
    if slot < 0 and must_find:
        raise Decline
    _will_change(members)
    if slot >= 0:
        vacate(members, slot)


@implements("py::pop")
@routine(declines=True)
def pop(context: Context, members: Set) -> Cell:
    if not members.length:
        raise Decline
    _will_change(members)
    slot = members.finger & (members.capacity - 1)
    while not is_member(members.slots[slot]):
        slot = (slot + 1) & (members.capacity - 1)
        context.fuel -= 1
    key, members.finger = members.slots[slot].key, slot + 1
    vacate(members, slot)
    return key


@implements("py::clear")
@routine(declines=True)
def clear(context: Context, members: Set) -> None:
    _will_change(members)
    take_slots(context, members, vacant_slots(context, LEAST_SLOTS), LEAST_SLOTS)


@implements("py::update")
@routine(declines=True)
def add_items(context: Context, members: Set, items: List) -> None:
    """If it declines part way, it has added only what Python will add first."""
    _will_change(members)
    for index in range(items.length):
        add_member(context, members, member_of(context, list_item(items, index)))


@implements("py::update")
@routine(inline=True, declines=True)
def update(context: Context, members: Set, other: Set) -> None:
    _will_change(members)
    merge(context, members, other)


@implements("py::set")
@routine(inline=True, declines=True)
def empty(context: Context) -> Set:
    return new_set(context, False)


@implements("py::set")
@routine(declines=True)
def from_list(context: Context, items: List) -> Set:
    made = new_set(context, False)
    add_items(context, made, items)
    return made


@implements("py::set")
@routine(declines=True)
def from_tuple(context: Context, items: Tuple) -> Set:
    made = new_set(context, False)
    for index in range(items.length):
        add_member(context, made, member_of(context, items.items[index]))
    return made


@implements("py::set")
@routine(declines=True)
def from_string(context: Context, string: String) -> Set:
    return from_list(context, characters(context, Tag.STRING, string, False))


@implements("py::set")
@routine(declines=True)
def from_keys(context: Context, mapping: Dict) -> Set:
    made = new_set(context, False)
    if not mapping.class_:
        make_room(context, made, mapping.length)
    for position in range(mapping.first, mapping.used):
        if is_live(mapping.entries[position]):
            add_member(context, made, member_of(context, mapping.entries[position].key))
    return made


@routine(declines=True)
def _copied(context: Context, members: Set, is_frozen: bool) -> Set:
    made = new_set(context, is_frozen)
    merge(context, made, members)
    return made


@implements("py::set", is_frozen=False)
@implements("py::frozenset", is_frozen=True)
@routine(inline=True, declines=True)
def from_set(context: Context, members: Set, is_frozen: bool) -> Set:
    return members if is_frozen and members.is_frozen else _copied(context, members, is_frozen)


@implements("py::copy")
@routine(inline=True, declines=True)
def copy(context: Context, members: Set) -> Set:
    return from_set(context, members, members.is_frozen)


@implements("py::list")
@routine(declines=True)
def listed(context: Context, item_tag: int, members: Set) -> List:
    work(context, 2 * members.capacity)
    made = new_list(context, item_tag, members.length)
    for slot in range(members.capacity):
        if is_member(members.slots[slot]):
            append_item(context, made, members.slots[slot].key)
    return made


@implements("py::union", "py::or")
@routine(declines=True)
def union(context: Context, members: Set, other: Set) -> Set:
    made = _copied(context, members, members.is_frozen)
    if other is not members:
        merge(context, made, other)
    return made


@routine(declines=True)
def _filtered(context: Context, members: Set, other: Set, wanted: bool, is_frozen: bool) -> Set:
    """The members that are in `other`, or if not `wanted`, those that are not."""
    _require_plain(members, other)
    work(context, members.capacity)
    made = new_set(context, is_frozen)
    for slot in range(members.capacity):
        member = members.slots[slot]
        if is_member(member) and has_member(context, other, member) == wanted:
            add_member(context, made, member)
    return made


@implements("py::intersection", "py::and")
@routine(declines=True)
def intersection(context: Context, members: Set, other: Set) -> Set:
    if members is other:
        return _copied(context, members, members.is_frozen)
    if other.length > members.length:
        return _filtered(context, members, other, True, members.is_frozen)
    return _filtered(context, other, members, True, members.is_frozen)


@routine(inline=True)
def _become(members: Set, made: Set) -> None:
    """Trades tables with a set that is no longer needed."""
    members.slots, made.slots = made.slots, members.slots
    members.capacity, made.capacity = made.capacity, members.capacity
    members.length, members.used = made.length, made.used


@implements("py::intersection_update")
@routine(declines=True)
def keep_common(context: Context, members: Set, other: Set) -> None:
    _will_change(members)
    _become(members, intersection(context, members, other))


@routine(inline=True, declines=True)
def _end_removal(context: Context, members: Set) -> None:
    if members.used - members.length > (members.capacity - 1) >> 2:
        refit(context, members)


@routine(declines=True)
def _remove_all(context: Context, members: Set, other: Set) -> None:
    removed = intersection(context, members, other) if other.length >> 3 > members.length else other
    work(context, 8 * removed.capacity)
    for slot in range(removed.capacity):
        found = (
            probe(context, members, removed.slots[slot]) if is_member(removed.slots[slot]) else -1
        )
        if found >= 0:
            vacate(members, found)
    _end_removal(context, members)


@implements("py::difference_update")
@routine(declines=True)
def subtract(context: Context, members: Set, other: Set) -> None:
    _require_plain(members, other)
    _will_change(members)
    if members is other:
        clear(context, members)
    else:
        _remove_all(context, members, other)


@implements("py::difference", "py::sub")
@routine(declines=True)
def difference(context: Context, members: Set, other: Set) -> Set:
    _require_plain(members, other)
    if members.length >> 2 <= other.length:
        return _filtered(context, members, other, False, members.is_frozen)
    made = _copied(context, members, members.is_frozen)
    _remove_all(context, made, other)
    return made


@implements("py::symmetric_difference", "py::xor")
@routine(declines=True)
def symmetric_difference(context: Context, members: Set, other: Set) -> Set:
    _require_plain(members, other)
    made = _copied(context, other, members.is_frozen)
    for slot in range(members.capacity):
        work(context, 4)
        if is_member(members.slots[slot]):
            _toggle(context, made, members.slots[slot])
    return made


@routine(inline=True, declines=True)
def _toggle(context: Context, members: Set, member: Member) -> None:
    slot = probe(context, members, member)
    if slot >= 0:
        vacate(members, slot)
    else:
        insert_at(context, members, ~slot, member)


@implements("py::issubset", if_less=True, if_equal=True)
@implements("py::issuperset", if_less=False, if_equal=True)
@routine(declines=True)
def compare(context: Context, first: Set, second: Set, if_less: bool, if_equal: bool) -> bool:
    inner, outer = first if if_less else second, second if if_less else first
    return inner.length < outer.length + if_equal and has_each(context, outer, inner, True)


for _name, _constants in ORDERS.items():
    implements(f"py::{_name}", **_constants)(compare)


@implements("py::isdisjoint")
@routine(declines=True)
def is_disjoint(context: Context, first: Set, second: Set) -> bool:
    if first.length > second.length:
        return has_each(context, first, second, False)
    return has_each(context, second, first, False)


@implements("py::union")
@routine(declines=True)
def union_with_items(context: Context, members: Set, items: List) -> Set:
    made = _copied(context, members, False)
    add_items(context, made, items)
    made.is_frozen, made.is_changed = members.is_frozen, False
    return made


@implements("py::intersection")
@routine(declines=True)
def common_items(context: Context, members: Set, items: List) -> Set:
    made = new_set(context, members.is_frozen)
    for index in range(items.length):
        member = member_of(context, list_item(items, index))
        if has_member(context, members, member):
            add_member(context, made, member)
    return made


@implements("py::difference")
@routine(declines=True)
def without_items(context: Context, members: Set, items: List) -> Set:
    made = _copied(context, members, False)
    for index in range(items.length):
        work(context, 8)
        discard(context, made, list_item(items, index), False)
    _end_removal(context, made)
    made.is_frozen, made.is_changed = members.is_frozen, False
    return made


@implements("py::issubset", if_less=True)
@implements("py::issuperset", if_less=False)
@routine(declines=True)
def compare_with_items(context: Context, members: Set, items: List, if_less: bool) -> bool:
    return compare(context, members, from_list(context, items), if_less, True)


@implements("py::isdisjoint")
@routine(declines=True)
def has_no_item(context: Context, members: Set, items: List) -> bool:
    return is_disjoint(context, members, from_list(context, items))
