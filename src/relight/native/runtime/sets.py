"""The hash table of sets, which is laid out slot for slot as CPython's would be.

A program can see the order of a set, and in CPython that follows from the hashes, the probing and
the moments at which the table grows. So all of these are CPython's here. Only source has sets, so
no archive can exploit the predictable hashes of numbers.
"""

from __future__ import annotations

import sys

from relight.native.routines.language import (
    Byte,
    Decline,
    Pointer,
    UInt16,
    UInt32,
    convert,
    float_from_bits,
    is_below,
    rarely,
    routine,
    shift_in_zeros,
    size_of,
)
from relight.native.runtime.context import Context
from relight.native.runtime.hashing import MOST_DEPTH, same_key
from relight.native.runtime.memory import give_back, new_block, take
from relight.native.runtime.sites import work
from relight.native.runtime.strings import code_point_at, require_form, size_from_lead
from relight.native.runtime.values import Cell, Form, Member, Set, String, Tag, Tuple

# Whether this CPython's sets are known to be as here. If not, sets are foreign values.
IS_MODELLED = sys.version_info < (3, 15) and "t" not in getattr(sys, "abiflags", "")
LEAST_SLOTS, _MOST_SLOTS = 8, 1 << 31
# The hashes of vacant slots. No key has the second.
NEVER_USED, REMOVED = 0, -1
# A probe looks at this many neighbours before it jumps.
_NEIGHBOURS = 9
_MODULUS_BITS = 61
_MODULUS = (1 << _MODULUS_BITS) - 1
# Those of xxHash, which mixes the hashes of a tuple's items.
_PRIME_1, _PRIME_2 = 11400714785074694791 - (1 << 64), 14029467366897019727 - (1 << 64)
_PRIME_5 = 2870177450012600261


@routine(inline=True)
def _signed_hash(magnitude: int, is_negative: bool) -> int:
    return -max(magnitude, 2 if magnitude else 0) if is_negative else magnitude


@routine(inline=True)
def _hash_int(number: int) -> int:
    magnitude = (abs(number) & _MODULUS) + shift_in_zeros(abs(number), _MODULUS_BITS)
    return _signed_hash(magnitude - _MODULUS if magnitude >= _MODULUS else magnitude, number < 0)


@routine(inline=True, declines=True)
def _hash_float(bits: int) -> int:
    """Its exact value modulo a Mersenne prime, in which doubling is a rotation."""
    fraction, exponent = bits & ((1 << 52) - 1), bits >> 52 & 0x7FF
    if float_from_bits(bits) != float_from_bits(bits):
        raise Decline
    if exponent == 0x7FF:
        return _signed_hash(sys.hash_info.inf, bits < 0)
    mantissa = fraction | 1 << 52 if exponent else fraction
    turn = (max(exponent, 1) - 1075) % _MODULUS_BITS
    return _signed_hash(mantissa << turn & _MODULUS | mantissa >> (_MODULUS_BITS - turn), bits < 0)


@routine(declines=True)
def _hash_wide(context: Context, string: String) -> int:
    """CPython hashes code points, stored in as few bytes each as the largest needs."""
    require_form(string, False)
    highest = 0
    for offset in range(string.size):
        highest = max(highest, string.bytes[offset])
    width = 1 if highest < 0xC4 else 2 if highest < 0xF0 else 4
    units, offset = take(context, width * string.length), 0
    for index in range(string.length):
        code = code_point_at(string.bytes + offset)
        offset += size_from_lead(string.bytes[offset])
        if width == 1:
            convert(Pointer[Byte], units)[index] = code
        elif width == 2:
            convert(Pointer[UInt16], units)[index] = code
        else:
            convert(Pointer[UInt32], units)[index] = code
    found = context.hash_bytes(units, width * string.length)
    give_back(context, units, width * string.length)
    return found


@routine(declines=True)
def _python_hash(context: Context, key: Cell, depth: int) -> int:
    match key.tag:
        case Tag.NONE:
            return context.hash_of_none
        case Tag.BOOL | Tag.INT:
            return _hash_int(key.word)
        case Tag.FLOAT:
            return _hash_float(key.word)
        case Tag.STRING:
            string = convert(String, key.word)
            if string.size and not string.python_hash:
                context.fuel -= string.size
                is_ascii = string.form == Form.ASCII
                found = (
                    context.hash_bytes(string.bytes, string.size)
                    if is_ascii
                    else _hash_wide(context, string)
                )
                string.python_hash = -2 if found == REMOVED else found
            return string.python_hash
    if key.tag != Tag.TUPLE or depth == MOST_DEPTH:
        raise Decline
    items, state = convert(Tuple, key.word), _PRIME_5
    work(context, 4 * items.length)
    for index in range(items.length):
        state += _python_hash(context, items.items[index], depth + 1) * _PRIME_2
        state = (state << 31 | shift_in_zeros(state, 33)) * _PRIME_1
    state += items.length ^ _PRIME_5 ^ 3527539
    return 1546275796 if state == REMOVED else state


@routine(inline=True, declines=True)
def member_of(context: Context, key: Cell) -> Member:
    """A key with its `hash`. It declines an opaque key, and an atom."""
    return Member(key, _hash_int(key.word) if key.tag == Tag.INT else _python_hash(context, key, 0))


@routine(inline=True)
def is_member(slot: Member) -> bool:
    return slot.key.tag != Tag.UNINITIALIZED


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


@routine(declines=True)
def vacant_slots(context: Context, capacity: int) -> Pointer[Member]:
    if not is_below(capacity, _MOST_SLOTS):
        raise Decline
    slots = convert(Pointer[Member], take(context, capacity * size_of(Member)))
    for slot in range(capacity):
        slots[slot] = Member(Cell(Tag.UNINITIALIZED, 0), NEVER_USED)
    context.fuel -= capacity
    return slots


@routine
def take_slots(context: Context, members: Set, slots: Pointer[Member], capacity: int) -> None:
    """Frees its old slots, and leaves it empty."""
    if members.slots:
        give_back(context, members.slots, members.capacity * size_of(Member))
    members.slots, members.capacity = slots, capacity
    members.length = members.used = 0


@routine(declines=True)
def new_set(context: Context, is_frozen: bool) -> Set:
    made = convert(Set, new_block(context, Tag.SET, size_of(Set)))
    made.slots, made.capacity, made.finger = convert(Pointer[Member], 0), 0, 0
    made.is_frozen, made.has_opaque_key = is_frozen, False
    take_slots(context, made, vacant_slots(context, LEAST_SLOTS), LEAST_SLOTS)
    return made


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


@routine(inline=True)
def next_member(members: Set, slot: int) -> int:
    """The first slot from this one on that has a member, or -1."""
    while is_below(slot, members.capacity) and not is_member(members.slots[slot]):
        slot += 1
    return slot if is_below(slot, members.capacity) else -1
