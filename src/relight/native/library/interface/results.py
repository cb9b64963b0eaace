"""Makes a host's values of cells. They point into the instance's heap."""

from __future__ import annotations

from relight.native.library.interface.arguments import (
    is_row_major,
    item_at,
    row_major_copy,
    view_in,
)
from relight.native.library.interface.records import (
    DLPACK_CODES,
    MOST_DEPTH,
    Atom,
    Instance,
    Value,
)
from relight.native.library.interface.texts import fail
from relight.native.library.protocol import CPU_DEVICE, Kind, Result
from relight.native.routines.language import Address, Decline, convert, routine, size_of
from relight.native.runtime.c_library import memcpy, strlen
from relight.native.runtime.dicts import is_live
from relight.native.runtime.lists import item_of, length_of
from relight.native.runtime.making import append_item, cell_of, new_list, new_storage, strides_of
from relight.native.runtime.set_slots import is_member
from relight.native.runtime.values import (
    MIXED,
    Block,
    Cell,
    Dict,
    Object,
    Set,
    String,
    Tag,
    Tensor,
)


@routine(declines=True)
def _keep(instance: Instance, block: Block) -> None:
    kept = instance.kept
    if not kept:
        kept = instance.kept = new_list(instance, MIXED, 0)
    append_item(instance, kept, cell_of(block))


@routine(declines=True)
def _room(instance: Instance, size: int) -> Address:
    storage = new_storage(instance, size)
    _keep(instance, storage)
    return storage.data


@routine(inline=True, declines=True)
def _export_tensor(instance: Instance, tensor: Tensor, value: Value, depth: int) -> None:
    """One outside the instance's heap is copied. The host's memory may not last as long as a
    result does, and a shared weight must not be written by a call that it is passed to.
    """
    if not tensor.storage.buffer or not is_row_major(tensor):
        tensor, depth = row_major_copy(instance, tensor), 1
    # An item is a root of its own, since the next call may be given it and empty its container.
    if depth:
        _keep(instance, tensor)
    view, value.kind = view_in(value), Kind.TENSOR
    view.data, view.byte_offset, view.device_type, view.device_id = tensor.data, 0, CPU_DEVICE, 0
    view.dtype, view.lanes = DLPACK_CODES[tensor.dtype], 1
    view.rank, view.sizes, view.strides = tensor.rank, tensor.sizes, strides_of(tensor)


@routine(declines=True, compact=True)
def _export_items(instance: Instance, cell: Cell, value: Value, depth: int) -> None:
    mapping, members, owner = (
        convert(Dict, cell.word),
        convert(Set, cell.word),
        convert(Object, cell.word),
    )
    value.kind = Kind.TUPLE if cell.tag in (Tag.TUPLE, Tag.OBJECT) else Kind.LIST
    if cell.tag == Tag.DICT:
        value.kind, value.count = Kind.DICT, mapping.length
    elif cell.tag in (Tag.SET, Tag.OBJECT):
        value.count = members.length if cell.tag == Tag.SET else owner.length
    else:
        value.count = length_of(cell)
    items, done = _room(instance, value.count * size_of(Value) << int(cell.tag == Tag.DICT)), 0
    value.word = convert(int, items)
    if cell.tag == Tag.DICT:
        for index in range(mapping.first, mapping.used):
            if is_live(mapping.entries[index]):
                export(instance, mapping.entries[index].key, item_at(items, done), depth + 1)
                export(instance, mapping.entries[index].value, item_at(items, done + 1), depth + 1)
                done += 2
    elif cell.tag == Tag.SET:
        for index in range(members.capacity):
            if is_member(members.slots[index]):
                export(instance, members.slots[index].key, item_at(items, done), depth + 1)
                done += 1
    else:
        for index in range(value.count):
            item = owner.slots[index] if cell.tag == Tag.OBJECT else item_of(cell, index)
            export(instance, item, item_at(items, index), depth + 1)


@routine(declines=True)
def export(instance: Instance, cell: Cell, value: Value, depth: int) -> None:
    """If it declines with the status `OK`, memory has run out."""
    tag, word = cell
    value.word = word
    if tag == Tag.TENSOR:
        _export_tensor(instance, convert(Tensor, word), value, depth)
    elif tag in (Tag.NONE, Tag.UNINITIALIZED):
        value.kind = Kind.NONE
    elif tag in (Tag.BOOL, Tag.INT, Tag.FLOAT):
        value.kind = Kind.BOOL if tag == Tag.BOOL else Kind.INT if tag == Tag.INT else Kind.FLOAT
    elif tag == Tag.ATOM:
        name = convert(Atom, word).name
        value.kind, value.word, value.count = Kind.STRING, convert(int, name), strlen(name)
    elif tag == Tag.STRING:
        string = convert(String, word)
        text = _room(instance, string.size + 1)
        memcpy(text, string.bytes, string.size)
        text[string.size] = 0
        value.kind, value.word, value.count = Kind.STRING, convert(int, text), string.size
    elif tag == Tag.FOREIGN or depth > MOST_DEPTH:
        reason = b"the result nests too deeply, or holds a value that C has no form for"
        fail(instance, Result.NOT_COMPILED, reason)
        raise Decline
    else:
        _export_items(instance, cell, value, depth)
