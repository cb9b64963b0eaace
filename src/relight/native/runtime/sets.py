"""The hash table of sets, which is laid out slot for slot as CPython's would be.

A program can see the order of a set, and in CPython that follows from the hashes, the probing and
the moments at which the table grows. So all of these are CPython's here. Only source has sets, so
no archive can exploit the predictable hashes of numbers.
"""

from __future__ import annotations

from relight.native.routines.language import (
    Decline,
    Pointer,
    rarely,
    routine,
    shift_in_zeros,
)
from relight.native.runtime.context import Context
from relight.native.runtime.hashing import same_key
from relight.native.runtime.set_slots import (
    LEAST_SLOTS,
    REMOVED,
    is_member,
    take_slots,
    vacant_slots,
)
from relight.native.runtime.sites import work
from relight.native.runtime.values import Cell, Member, Set, Tag

# A probe looks at this many neighbours before it jumps.
_NEIGHBOURS = 9


@routine(inline=True, declines=True)
def probe(context: Context, members: Set, wanted: Member) -> int:
    """The slot that has an equal key, or else `~slot` for the one where that key belongs."""
    if rarely(members.has_opaque_key):
        raise Decline
    mask, removed = members.capacity - 1, -1
    start, perturbation = wanted.hash & mask, wanted.hash
    while True:
        for slot in range(start, start + 1 + (_NEIGHBOURS if start + _NEIGHBOURS <= mask else 0)):
            found = members.slots[slot]
            if is_member(found):
                if found.hash == wanted.hash and same_key(context, found.key, wanted.key):
                    return slot
            elif found.hash == REMOVED:
                removed = slot
            else:
                return ~(slot if removed < 0 else removed)
        context.fuel -= _NEIGHBOURS
        perturbation = shift_in_zeros(perturbation, 5)
        start = (5 * start + 1 + perturbation) & mask


@routine
def _spread(source: Set, slots: Pointer[Member], mask: int) -> None:
    """Puts a set's members in vacant slots, with no need to compare them."""
    for old in range(source.capacity):
        member = source.slots[old]
        start, perturbation, offset = member.hash & mask, member.hash, 0
        while is_member(member) and is_member(slots[start + offset]):
            offset += 1
            if offset > _NEIGHBOURS or start + _NEIGHBOURS > mask:
                perturbation = shift_in_zeros(perturbation, 5)
                start, offset = (5 * start + 1 + perturbation) & mask, 0
        if is_member(member):
            slots[start + offset] = member


@routine(declines=True)
def _resize(context: Context, members: Set, least: int) -> None:
    capacity, length = LEAST_SLOTS, members.length
    while capacity <= least:
        capacity *= 2
    if capacity > LEAST_SLOTS or members.capacity > LEAST_SLOTS or members.used != length:
        slots = vacant_slots(context, capacity)
        _spread(members, slots, capacity - 1)
        take_slots(context, members, slots, capacity)
        members.length = members.used = length


@routine(declines=True)
def refit(context: Context, members: Set) -> None:
    _resize(context, members, members.length * (2 if members.length > 50_000 else 4))


@routine(inline=True)
def _is_crowded(members: Set, more: int) -> bool:
    return 5 * (members.used + more) >= 3 * (members.capacity - 1)


@routine(declines=True)
def make_room(context: Context, members: Set, count: int) -> None:
    """Comes before that many keys of a dict or a set are added."""
    if _is_crowded(members, count):
        _resize(context, members, 2 * (members.length + count))


@routine(declines=True)
def insert_at(context: Context, members: Set, slot: int, member: Member) -> None:
    """If the table cannot grow as it must, the member is taken out again."""
    vacancy, members.slots[slot] = members.slots[slot], member
    members.length += 1
    if vacancy.hash == REMOVED:
        return
    members.used += 1
    try:
        if _is_crowded(members, 0):
            refit(context, members)
    except Decline:
        members.slots[slot] = vacancy
        members.length, members.used = members.length - 1, members.used - 1
        raise Decline  # noqa: B904


@routine(declines=True)
def add_member(context: Context, members: Set, member: Member) -> None:
    work(context, 8)
    slot = probe(context, members, member)
    if slot < 0:
        insert_at(context, members, ~slot, member)


@routine(inline=True)
def vacate(members: Set, slot: int) -> None:
    members.slots[slot] = Member(Cell(Tag.UNINITIALIZED, 0), REMOVED)
    members.length -= 1


@routine(declines=True)
def merge(context: Context, members: Set, other: Set) -> None:
    """If memory runs out part way, it has added only what Python will add first."""
    if members.has_opaque_key or other.has_opaque_key:
        raise Decline
    if members is other or not other.length:
        return
    work(context, 2 * other.capacity)
    make_room(context, members, other.length)
    if members.used:
        for slot in range(other.capacity):
            if is_member(other.slots[slot]):
                add_member(context, members, other.slots[slot])
        return
    if members.capacity == other.capacity and other.used == other.length:
        for slot in range(other.capacity):
            members.slots[slot] = other.slots[slot]
    else:
        _spread(other, members.slots, members.capacity - 1)
    members.length = members.used = other.length


@routine(declines=True)
def has_member(context: Context, members: Set, member: Member) -> bool:
    work(context, 4)
    return probe(context, members, member) >= 0


@routine(declines=True)
def has_each(context: Context, outer: Set, inner: Set, wanted: bool) -> bool:
    """Whether all the members of `inner` are in `outer`, or if not `wanted`, none."""
    if inner.has_opaque_key:
        raise Decline
    context.fuel -= inner.capacity
    for slot in range(inner.capacity):
        if is_member(inner.slots[slot]) and has_member(context, outer, inner.slots[slot]) != wanted:
            return False
    return True
