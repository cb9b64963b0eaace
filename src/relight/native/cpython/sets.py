"""Copies sets between CPython and the runtime slot for slot, which keeps their order."""

from __future__ import annotations

import ctypes
from typing import Annotated, Any, NamedTuple

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.objects import check, checked, known, list_items, release, retained
from relight.native.routines.kinds import layout_of
from relight.native.routines.language import (
    Decline,
    Inline,
    Pointer,
    convert,
    null,
    routine,
    size_of,
)
from relight.native.runtime.context import Context
from relight.native.runtime.set_slots import (
    IS_MODELLED,
    LEAST_SLOTS,
    REMOVED,
    is_member,
    member_of,
    take_slots,
    vacant_slots,
)
from relight.native.runtime.values import Cell, Member, Set, Tag


class _Slot(NamedTuple):
    key: PyObject
    hash: int


class PySet(PyObject):
    """`PySetObject`, with the names of the runtime's `Set` where it has the same field."""

    used: int
    length: int
    mask: int
    slots: Pointer[_Slot]
    hash: int
    finger: int
    own_slots: Annotated[Pointer[_Slot], Inline(LEAST_SLOTS)]
    weak_references: PyObject


assert not IS_MODELLED or layout_of(PySet).size == set.__basicsize__
# The key in a slot whose member was removed.
_DUMMY: Any = (
    ctypes.py_object.in_dll(ctypes.pythonapi, "_PySet_Dummy").value if IS_MODELLED else None
)


@routine(inline=True)
def has_same_table(block: Set, value: PyObject) -> bool:
    """Of two sets that have the same members in the same order."""
    python = convert(PySet, value)
    is_same = block.used == python.used and block.capacity == python.mask + 1
    return is_same and block.finger == python.finger


@routine(declines=True)
def read_table(context: Context, block: Set, value: PyObject) -> PyObject:
    """Gives a list of the members. Their slots hold None until `put_member` is called for each."""
    python = convert(PySet, value)
    capacity = python.mask + 1
    take_slots(context, block, vacant_slots(context, capacity), capacity)
    length = python.length
    members = checked(api.PyList_New(length))
    # Taking memory may have let another thread change it.
    if python.mask + 1 != capacity or python.length != length:
        release(members)
        return read_table(context, block, value)
    block.used, block.finger, block.has_opaque_key = python.used, python.finger, False
    for slot in range(capacity):
        key, hash_ = python.slots[slot]
        is_taken = key and hash_ != REMOVED
        block.slots[slot] = Member(Cell(Tag.NONE if is_taken else Tag.UNINITIALIZED, 0), hash_)
        if is_taken:
            list_items(members)[block.length] = retained(key)
            block.length += 1
    return members


@routine
def put_member(context: Context, block: Set, slot: int, key: Cell) -> None:
    hash_ = block.slots[slot].hash
    block.slots[slot] = Member(key, hash_)
    # Hashing must not poll: that may release the GIL, which an import relies on holding.
    fuel, context.fuel = context.fuel, 1 << 62
    try:
        block.has_opaque_key |= member_of(context, key).hash != hash_
    except Decline:
        block.has_opaque_key = True
    context.fuel = fuel


@routine(declines=True)
def write_table(block: Set, members: PyObject, target: PyObject) -> None:
    """`members` lists the objects of the block's keys. A frozen `target` must be new."""
    python, slots = convert(PySet, target), convert(PySet, target).own_slots
    if not block.is_frozen:
        check(api.PySet_Clear(target))
    if block.capacity > LEAST_SLOTS:
        slots = convert(Pointer[_Slot], api.PyMem_Malloc(block.capacity * size_of(_Slot)))
        if not slots:
            raise Decline
    number = 0
    for slot in range(block.capacity):
        member = block.slots[slot]
        key = known(_DUMMY) if member.hash == REMOVED else null(PyObject)
        if is_member(member):
            key, number = retained(list_items(members)[number]), number + 1
        slots[slot] = _Slot(key, member.hash)
    python.slots, python.mask, python.finger = slots, block.capacity - 1, block.finger
    python.used, python.length = block.used, block.length
