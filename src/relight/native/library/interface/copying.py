"""Copies all that may change in a value into a context's heap. What is shared stays shared."""

from __future__ import annotations

from relight.native.routines.language import convert, routine
from relight.native.runtime.c_library import memcpy
from relight.native.runtime.context import Context
from relight.native.runtime.dicts import add_new, find, is_live
from relight.native.runtime.making import (
    append_item,
    cell_of,
    list_item,
    new_dict,
    new_list,
    new_object,
    new_storage,
    new_string,
    new_tensor,
    new_tuple,
)
from relight.native.runtime.set_slots import is_member, member_of, new_set
from relight.native.runtime.sets import add_member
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
    String,
    Tag,
    Tensor,
    Tuple,
)


@routine(declines=True, compact=True)
def _shallow_copy(context: Context, copies: Dict, value: Cell) -> Cell:
    """A copy that `_fill` has yet to fill if it is mutable. `copies` go by the original's address.

    A tuple is filled at once, since it may be a key.
    """
    if value.tag < FIRST_BLOCK_TAG or convert(Block, value.word).mark == Mark.LASTING:
        return value
    if value.tag == Tag.FOREIGN:
        return Cell(Tag.NONE, 0)
    key, block = Cell(Tag.INT, value.word), convert(Block, value.word)
    position = find(context, copies, key)
    if position >= 0:
        return copies.entries[position].value
    made = block
    match value.tag:
        case Tag.STRING:
            made = new_string(context, convert(String, block).bytes, convert(String, block).size)
        case Tag.TUPLE:
            items = convert(Tuple, block)
            made = own = new_tuple(context, items.class_, items.length)
            for index in range(items.length):
                own.items[index] = _shallow_copy(context, copies, items.items[index])
        case Tag.OBJECT:
            owner = convert(Object, block)
            made = new_object(context, owner.class_, owner.length, Tag.UNINITIALIZED)
        case Tag.LIST:
            made = new_list(context, convert(List, block).item_tag, convert(List, block).length)
        case Tag.DICT:
            made = new_dict(context)
            convert(Dict, made).class_ = convert(Dict, block).class_
        case Tag.SET:
            made = new_set(context, convert(Set, block).is_frozen)
        case Tag.STORAGE:
            storage = convert(Storage, block)
            made = new_storage(context, storage.size)
            memcpy(convert(Storage, made).data, storage.data, storage.size)
        case Tag.TENSOR:
            tensor = convert(Tensor, block)
            memory = convert(Storage, _shallow_copy(context, copies, cell_of(tensor.storage)).word)
            data = memory.data + (convert(int, tensor.data) - convert(int, tensor.storage.data))
            made = view = new_tensor(context, memory, data, tensor.dtype, tensor.rank)
            memcpy(view.sizes, tensor.sizes, 16 * tensor.rank)
            view.marks = tensor.marks
    made.origin = block.origin
    add_new(context, copies, key, cell_of(made))
    return cell_of(made)


@routine(declines=True, compact=True)
def _fill(context: Context, copies: Dict, made: Block, block: Block) -> None:
    match block.tag:
        case Tag.OBJECT:
            for index in range(convert(Object, block).length):
                held = _shallow_copy(context, copies, convert(Object, block).slots[index])
                convert(Object, made).slots[index] = held
        case Tag.LIST:
            for index in range(convert(List, block).length):
                item = _shallow_copy(context, copies, list_item(convert(List, block), index))
                append_item(context, convert(List, made), item)
        case Tag.DICT:
            mapping = convert(Dict, block)
            for index in range(mapping.first, mapping.used):
                entry = mapping.entries[index]
                if is_live(entry):
                    key = _shallow_copy(context, copies, entry.key)
                    add_new(
                        context,
                        convert(Dict, made),
                        key,
                        _shallow_copy(context, copies, entry.value),
                    )
        case Tag.SET:
            for index in range(convert(Set, block).capacity):
                member = convert(Set, block).slots[index]
                if is_member(member):
                    own = member_of(context, _shallow_copy(context, copies, member.key))
                    add_member(context, convert(Set, made), own)


@routine(declines=True, compact=True)
def copied(context: Context, value: Cell) -> Cell:
    """It only reads the original, so several threads may copy one at a time."""
    if value.tag < FIRST_BLOCK_TAG:
        return value
    copies, position = new_dict(context), 0
    made = _shallow_copy(context, copies, value)
    while position < copies.used:
        key, copy, _ = copies.entries[position]
        _fill(context, copies, convert(Block, copy.word), convert(Block, key.word))
        position += 1
    return made
