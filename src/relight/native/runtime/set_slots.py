"""The slots of a set, and CPython's hashes of their keys: all that copying a set needs.

`sets` looks up and adds members.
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
    routine,
    shift_in_zeros,
    size_of,
)
from relight.native.runtime.context import Context
from relight.native.runtime.hashing import MOST_DEPTH
from relight.native.runtime.memory import give_back, new_block, take
from relight.native.runtime.sites import work
from relight.native.runtime.strings import code_point_at, require_form, size_from_lead
from relight.native.runtime.values import Cell, Form, Member, Set, String, Tag, Tuple

IS_GLUE = True
# Whether this CPython's sets are known to be as here. If not, sets are foreign values.
IS_MODELLED = sys.version_info < (3, 15) and "t" not in getattr(sys, "abiflags", "")
LEAST_SLOTS, _MOST_SLOTS = 8, 1 << 31
# The hashes of vacant slots. No key has the second.
NEVER_USED, REMOVED = 0, -1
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


@routine(inline=True)
def next_member(members: Set, slot: int) -> int:
    """The first slot from this one on that has a member, or -1."""
    while is_below(slot, members.capacity) and not is_member(members.slots[slot]):
        slot += 1
    return slot if is_below(slot, members.capacity) else -1
