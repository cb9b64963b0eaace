"""The hash table of dicts.

Entries lie in the order of insertion. The table has two slots for each entry that there is room
for, and is probed linearly. A slot holds an entry's position, or -1.
"""

from __future__ import annotations

from relight.native.routines.language import (
    Decline,
    Int32,
    Pointer,
    convert,
    null,
    rarely,
    routine,
    size_of,
)
from relight.native.runtime.c_library import memset
from relight.native.runtime.context import Context
from relight.native.runtime.hashing import hash_of, same_key
from relight.native.runtime.memory import give_back, take
from relight.native.runtime.values import Cell, Dict, Entry, Tag, will_change

_LEAST_CAPACITY, _MOST_CAPACITY = 4, 1 << 30


@routine(inline=True)
def is_live(entry: Entry) -> bool:
    return entry.key.tag != Tag.UNINITIALIZED


@routine(inline=True, declines=True)
def find_hashed(context: Context, mapping: Dict, key: Cell, hash_: int) -> int:
    if rarely(mapping.has_opaque_key):
        raise Decline
    if not mapping.length:
        return -1
    mask = 2 * mapping.capacity - 1
    slot = hash_ & mask
    position = mapping.table[slot]
    while position >= 0:
        entry = mapping.entries[position]
        if entry.hash == hash_ and same_key(context, entry.key, key):
            break
        slot = (slot + 1) & mask
        position = mapping.table[slot]
    return position


@routine(inline=True, declines=True)
def find(context: Context, mapping: Dict, key: Cell) -> int:
    """The position of the key's entry, or -1."""
    return find_hashed(context, mapping, key, hash_of(context, key))


@routine(inline=True)
def _place(mapping: Dict, entry: Entry) -> None:
    mask = 2 * mapping.capacity - 1
    slot = entry.hash & mask
    while mapping.table[slot] >= 0:
        slot = (slot + 1) & mask
    mapping.table[slot], mapping.entries[mapping.used] = mapping.used, entry
    mapping.used += 1


@routine(declines=True)
def rebuild(context: Context, mapping: Dict, count: int) -> None:
    """Closes the gaps between entries, and leaves room to add that many."""
    if count < 0 or count > _MOST_CAPACITY - 2 * mapping.length:
        raise Decline
    capacity = _LEAST_CAPACITY
    while capacity < mapping.length + max(count, mapping.length >> 1):
        capacity *= 2
    size = capacity * (size_of(Entry) + 2 * size_of(Int32))
    old, old_size, first, used = mapping.entries, mapping.buffer_size, mapping.first, mapping.used
    mapping.entries = convert(Pointer[Entry], take(context, size))
    mapping.table = convert(Pointer[Int32], mapping.entries + capacity)
    memset(mapping.table, 0xFF, 2 * capacity * size_of(Int32))
    mapping.capacity, mapping.buffer_size, mapping.first, mapping.used = capacity, size, 0, 0
    for position in range(first, used):
        if is_live(old[position]):
            _place(mapping, old[position])
    if old:
        give_back(context, old, old_size)
    context.fuel -= 4 * capacity


@routine(inline=True, declines=True)
def reserve_entries(context: Context, mapping: Dict, count: int) -> None:
    """Makes room to add that many. Entries may move to other positions."""
    if count > mapping.capacity - mapping.used:
        rebuild(context, mapping, count)


@routine(declines=True)
def add_entry(context: Context, mapping: Dict, entry: Entry) -> None:
    """Its key must not be there yet."""
    reserve_entries(context, mapping, 1)
    _place(mapping, entry)
    mapping.length += 1


@routine(declines=True)
def add_new(context: Context, mapping: Dict, key: Cell, value: Cell) -> None:
    """Fills a dict from Python's, whose keys are distinct and may be opaque."""
    # Hashing must not poll: that may release the GIL, which an import relies on holding.
    fuel, context.fuel = context.fuel, 1 << 62
    try:
        hash_ = hash_of(context, key)
    except Decline:
        mapping.has_opaque_key, hash_ = True, mapping.length * 0x9E3779B1
    context.fuel = fuel
    add_entry(context, mapping, Entry(key, value, hash_))


@routine(inline=True, declines=True)
def put(context: Context, mapping: Dict, key: Cell, value: Cell) -> None:
    """An equal key that is there already stays."""
    hash_ = hash_of(context, key)
    position = find_hashed(context, mapping, key, hash_)
    will_change(mapping)
    if position < 0:
        add_entry(context, mapping, Entry(key, value, hash_))
    else:
        mapping.entries[position] = Entry(mapping.entries[position].key, value, hash_)


@routine(declines=True)
def remove_at(context: Context, mapping: Dict, position: int) -> None:
    will_change(mapping)
    table, entries, mask = mapping.table, mapping.entries, 2 * mapping.capacity - 1
    hole = entries[position].hash & mask
    while table[hole] != position:
        hole = (hole + 1) & mask
    # Later slots of the run move back unless that puts them before their home, so that no
    # tombstones pile up.
    slot = (hole + 1) & mask
    while table[slot] >= 0:
        if (slot - entries[table[slot]].hash) & mask >= (slot - hole) & mask:
            table[hole], hole = table[slot], slot
        slot = (slot + 1) & mask
    table[hole] = -1
    entries[position] = Entry(Cell(Tag.UNINITIALIZED, 0), Cell(Tag.NONE, 0), 0)
    mapping.length -= 1
    while mapping.first < mapping.used and not is_live(entries[mapping.used - 1]):
        mapping.used -= 1
    while mapping.first < mapping.used and not is_live(entries[mapping.first]):
        mapping.first += 1


@routine
def reset(context: Context, mapping: Dict) -> None:
    """Empties a dict, so that it can be filled from its origin again."""
    if mapping.entries:
        give_back(context, mapping.entries, mapping.buffer_size)
    mapping.entries, mapping.table = null(Pointer[Entry]), null(Pointer[Int32])
    mapping.length = mapping.first = mapping.used = mapping.capacity = mapping.buffer_size = 0
    mapping.has_opaque_key = False


@routine(declines=True)
def clear(context: Context, mapping: Dict) -> None:
    will_change(mapping)
    reset(context, mapping)
