"""Keeps a mutable block and its Python object alike.

Writing back makes only the changes that native code made, since another thread may have changed
the rest. Refreshing lets native code see what Python has changed.
"""

from __future__ import annotations

import sys
from typing import Any

from relight.errors import unsupported
from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import (
    Call,
    Origin,
    fetched_slots,
    origin_of,
    reach,
    unwatched_slots,
)
from relight.native.cpython.exporting import export_members, export_value, new_python_set
from relight.native.cpython.importing import fill_dict, fill_list, fill_set, snapshot
from relight.native.cpython.lasting import is_unchanged, thaw
from relight.native.cpython.objects import (
    PyFloat,
    PyInstance,
    PyStorage,
    PyTensor,
    by_number,
    call_python,
    call_with_number,
    check,
    checked,
    have_same_items,
    int_of,
    is_known,
    known,
    length_of,
    list_items,
    release,
    replace,
    retained,
)
from relight.native.cpython.sets import write_table
from relight.native.cpython.tensors_in import describe, refresh_storage
from relight.native.routines.language import Decline, Pointer, address_of, convert, null, routine
from relight.native.runtime.dicts import is_live
from relight.native.runtime.making import cell_of, list_item
from relight.native.runtime.values import (
    FIRST_BLOCK_TAG,
    Block,
    Cell,
    Dict,
    List,
    Mark,
    Object,
    Set,
    Storage,
    Tag,
    Tensor,
    Tuple,
)
from relight.tensor import core
from relight.values import objects
from relight.values.changes import store_changes

_SET_SLOT = objects.Object.set


def _store_tail(original: list[Any], start: int, both: list[list[Any]]) -> None:
    before, tail = both
    store_changes(original, before, before[:start] + tail)


def _store_members(original: set[Any], both: list[Any]) -> None:
    before, after = set(both[0]), both[1]
    original.difference_update(before - after)
    original.update(after - before)


def _note_write(storage: core.Storage) -> None:
    storage.is_written = True


def _refuse_change(value: object) -> None:
    raise unsupported(f"this change to a {type(value).__name__} that compiled code is using")


@routine(inline=True)
def _is_same(cell: Cell, value: PyObject) -> bool:
    if cell.tag >= FIRST_BLOCK_TAG:
        origin = origin_of(convert(Block, cell.word))
        return bool(origin) and origin.value == value
    if cell.tag == Tag.FLOAT:
        return is_known(value.class_, float) and convert(PyFloat, value).bits == cell.word
    if cell.tag == Tag.INT:
        try:
            return int_of(value) == cell.word
        except Decline:
            return False
    if cell.tag == Tag.BOOL:
        return value == (known(True) if cell.word else known(False))
    if cell.tag == Tag.ATOM:
        return convert(int, value) == cell.word
    return value == (known(None) if cell.tag == Tag.NONE else known(objects.UNINITIALIZED))


@routine(declines=True)
def _write_tail(call: Call, origin: Origin, start: int, tail: PyObject) -> None:
    block, kept = convert(List, origin.block), origin.kept
    for index in range(start, block.length):
        item = list_item(block, index)
        if index < length_of(kept) and _is_same(item, list_items(kept)[index]):
            list_items(tail)[index - start] = retained(list_items(kept)[index])
        else:
            list_items(tail)[index - start] = export_value(call, item)
    if have_same_items(origin.value, kept):
        check(api.PyList_SetSlice(origin.value, start, sys.maxsize, tail))
    else:
        both = checked(api.PyList_New(2))
        list_items(both)[0], list_items(both)[1] = retained(kept), retained(tail)
        try:
            call_with_number(known(_store_tail), origin.value, start, both)
        except Decline:
            release(both)
            raise Decline  # noqa: B904
        release(both)
    if not call.is_ending:
        if origin.shares_kept:
            replace(address_of(origin.kept), snapshot(kept))
            origin.shares_kept = False
        check(api.PyList_SetSlice(origin.kept, start, sys.maxsize, tail))


@routine(declines=True)
def _write_list(call: Call, origin: Origin) -> None:
    block = convert(List, origin.block)
    if not origin.kept:
        origin.kept = checked(api.PyList_New(0))
    start, before = 0, list_items(origin.kept)
    common = min(block.length, length_of(origin.kept))
    while start < common and _is_same(list_item(block, start), before[start]):
        start += 1
    if start == block.length and start == length_of(origin.kept):
        return
    tail = checked(api.PyList_New(block.length - start))
    try:
        _write_tail(call, origin, start, tail)
    except Decline:
        release(tail)
        raise Decline  # noqa: B904
    release(tail)


@routine(declines=True)
def _remove_key(mapping: PyObject, key: PyObject) -> None:
    if api.PyObject_DelItem(mapping, key) < 0:
        if not api.PyErr_ExceptionMatches(known(KeyError)):
            raise Decline
        api.PyErr_Clear()


@routine(declines=True)
def _write_entries(call: Call, origin: Origin, after: PyObject | None) -> None:
    """The keys that stayed are still in order and come first, so one pass finds those that left."""
    block, position = convert(Dict, origin.block), 0
    key = old = null(PyObject)
    for index in range(block.first, block.used):
        entry = block.entries[index]
        if not is_live(entry):
            continue
        has_stayed = False
        while not has_stayed and origin.kept:
            if not api.PyDict_Next(
                origin.kept, address_of(position), address_of(key), address_of(old)
            ):
                break
            has_stayed = _is_same(entry.key, key)
            if not has_stayed:
                _remove_key(origin.value, key)
        is_same = has_stayed and _is_same(entry.value, old)
        if is_same and not after:
            continue
        item = retained(old) if is_same else export_value(call, entry.value)
        key = retained(key) if has_stayed else export_value(call, entry.key)
        status = 0 if is_same else api.PyObject_SetItem(origin.value, key, item)
        if after and not status:
            status = api.PyDict_SetItem(after, key, item)
        release(key)
        release(item)
        check(status)
    while origin.kept and api.PyDict_Next(
        origin.kept, address_of(position), address_of(key), address_of(old)
    ):
        _remove_key(origin.value, key)


@routine(declines=True)
def _write_dict(call: Call, origin: Origin) -> None:
    after = null(PyObject) if call.is_ending else checked(api.PyDict_New())
    try:
        _write_entries(call, origin, after)
    except Decline:
        release(after)
        raise Decline  # noqa: B904
    replace(address_of(origin.kept), after)


@routine(declines=True)
def _write_members(origin: Origin, members: PyObject) -> None:
    block, now = convert(Set, origin.block), snapshot(origin.value)
    is_undisturbed = not origin.kept or have_same_items(now, origin.kept)
    release(now)
    if is_undisturbed:
        write_table(block, members, origin.value)
        return
    both = checked(api.PyList_New(2))
    try:
        list_items(both)[0] = retained(origin.kept)
        list_items(both)[1] = new_python_set(block, retained(members))
        release(call_python(known(_store_members), origin.value, both))
    except Decline:
        release(both)
        raise Decline  # noqa: B904
    release(both)


@routine(declines=True)
def _write_set(call: Call, origin: Origin) -> None:
    members = export_members(call, convert(Set, origin.block))
    try:
        _write_members(origin, members)
    except Decline:
        release(members)
        raise Decline  # noqa: B904
    replace(address_of(origin.kept), members)


@routine(declines=True)
def _write_slots(call: Call, origin: Origin) -> None:
    block, instance = convert(Object, origin.block), convert(PyInstance, origin.value)
    fetched = fetched_slots(call, origin, block.length)
    for slot in range(block.length):
        cell = block.slots[slot]
        if cell.tag == Tag.UNFETCHED or (fetched[slot] and _is_same(cell, fetched[slot])):
            continue
        replace(fetched + slot, export_value(call, cell))
        if by_number(instance.watchers, slot):
            call_with_number(known(_SET_SLOT), instance, slot, fetched[slot])
        else:
            check(api.PyList_SetItem(instance.slots, slot, retained(fetched[slot])))


@routine(declines=True)
def write_back(call: Call, origin: Origin) -> None:
    block = origin.block
    if not (block.is_changed and origin.value) or block.mark == Mark.LASTING:
        return
    match block.tag:
        case Tag.STORAGE:
            storage = convert(PyStorage, origin.value)
            if is_known(storage.counter, None):
                replace(address_of(storage.is_written), retained(known(True)))
            else:
                release(call_python(known(_note_write), storage, None))
        case Tag.LIST:
            _write_list(call, origin)
        case Tag.DICT:
            _write_dict(call, origin)
        case Tag.SET:
            _write_set(call, origin)
        case Tag.OBJECT:
            _write_slots(call, origin)
    block.is_changed = False


@routine(declines=True)
def write_back_from(call: Call, first: Origin | None) -> None:
    """What is exported meanwhile joins the end of the list, and so is filled too."""
    origin = first
    while origin:
        if origin.block.is_changed:
            write_back(call, origin)
        origin = origin.next


@routine(inline=True)
def reach_cell(call: Call, cell: Cell) -> None:
    block = convert(Block, cell.word)
    if cell.tag > Tag.STRING and block.origin:
        # Any other lasting block has its origin in another heap.
        if block.mark != Mark.LASTING or cell.tag in (Tag.LIST, Tag.DICT, Tag.SET):
            reach(call, origin_of(block))


@routine(declines=True)
def write_back_reached(call: Call) -> bool:
    """Also reaches all that those hold. False if Python could get from there to anything else."""
    origin = call.first_reached
    while origin:
        block = origin.block
        write_back(call, origin)
        match Tag.NONE if block.mark == Mark.LASTING else block.tag:
            case Tag.OBJECT | Tag.FOREIGN:
                return False
            case Tag.TENSOR:
                if convert(Tensor, block).marks:
                    return False
                reach_cell(call, cell_of(convert(Tensor, block).storage))
            case Tag.TUPLE:
                for index in range(convert(Tuple, block).length):
                    reach_cell(call, convert(Tuple, block).items[index])
            case Tag.LIST:
                items = convert(List, block)
                for index in range(items.length if items.item_tag > Tag.STRING else 0):
                    reach_cell(call, list_item(items, index))
            case Tag.SET:
                for index in range(convert(Set, block).capacity):
                    reach_cell(call, convert(Set, block).slots[index].key)
            case Tag.DICT:
                for index in range(convert(Dict, block).first, convert(Dict, block).used):
                    reach_cell(call, convert(Dict, block).entries[index].key)
                    reach_cell(call, convert(Dict, block).entries[index].value)
        origin = origin.next
    return True


@routine(declines=True)
def _refresh_container(call: Call, origin: Origin) -> None:
    block = origin.block
    if is_unchanged(origin):
        return
    if block.mark == Mark.LASTING:
        thaw(call, block)
    if block.tag == Tag.SET:
        fill_set(call, convert(Set, block), origin.value, 0)
        return
    replace(address_of(origin.kept), snapshot(origin.value))
    if block.tag == Tag.LIST:
        fill_list(call, convert(List, block), 0)
    else:
        fill_dict(call, convert(Dict, block), 0)


@routine(inline=True)
def _refresh_slots(origin: Origin) -> None:
    block, slots = convert(Object, origin.block), convert(PyInstance, origin.value).slots
    fetched = convert(Pointer[PyObject], origin.extra)
    for slot in range(min(block.length, slots.length) if fetched else 0):
        unwatched_slots(origin, block.length)[slot] = False
        if fetched[slot] and fetched[slot] != slots.items[slot]:
            block.slots[slot] = Cell(Tag.UNFETCHED, 0)
            replace(fetched + slot, null(PyObject))


@routine(declines=True)
def _refresh(call: Call, origin: Origin) -> None:
    match origin.block.tag:
        case Tag.STORAGE:
            refresh_storage(call, convert(Storage, origin.block))
        case Tag.TENSOR:
            python = convert(PyTensor, origin.value)
            tensor = convert(Tensor, origin.block)
            refresh_storage(call, tensor.storage)
            describe(call, python, tensor)
        case Tag.LIST | Tag.DICT | Tag.SET:
            _refresh_container(call, origin)
        case Tag.OBJECT:
            _refresh_slots(origin)


@routine(declines=True)
def refresh_from(call: Call, first: Origin | None) -> None:
    """They must all have been written back."""
    origin, last = first, call.last
    while origin:
        try:
            if origin.value and not origin.is_callers:
                _refresh(call, origin)
        except Decline:
            if not (api.PyErr_Occurred() or call.budget):
                call_python(known(_refuse_change), origin.value, None)
            raise Decline  # noqa: B904
        origin = null(Origin) if origin == last else origin.next
