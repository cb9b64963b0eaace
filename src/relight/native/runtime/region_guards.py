"""The instructions with which a region takes its arguments apart and checks them.

They trust nothing about a value, so each is safe whatever the caller passes.
"""

from __future__ import annotations

from relight.native.routines.language import Address, Decline, Pointer, convert, rarely, routine
from relight.native.runtime.context import Context, Variant
from relight.native.runtime.dicts import is_live
from relight.native.runtime.hashing import same_string
from relight.native.runtime.making import list_item
from relight.native.runtime.region_code import COUNT_SHIFT, Op
from relight.native.runtime.sites import get_constant, get_slot, is_constant, may_set_slot
from relight.native.runtime.values import (
    FIRST_BLOCK_TAG,
    MIXED,
    Block,
    Cell,
    Dict,
    List,
    Mark,
    Object,
    String,
    Tag,
    Tensor,
    Tuple,
)


@routine(inline=True)
def class_at(variant: Variant, constant: int) -> int:
    return variant.constants[constant].word if constant >= 0 else 0


@routine(inline=True)
def position_of(mapping: Dict, index: int) -> int:
    """Where a dict's entry is, counting only those that have not been removed."""
    position = mapping.first
    if mapping.used - position == mapping.length:
        return position + index
    while index >= 0:
        index -= is_live(mapping.entries[position])
        position += 1
    return position - 1


@routine(inline=True, declines=True)
def part_of(context: Context, op: int, owner: Cell, index: int) -> Cell:
    """For `SLOT`, `ITEM`, `KEY` and `VALUE`."""
    tag, word = owner
    if op == Op.SLOT:
        if tag == Tag.OBJECT and index < convert(Object, word).length:
            return get_slot(context, convert(Object, word), index)
    elif op == Op.ITEM:
        if tag == Tag.TUPLE and index < convert(Tuple, word).length:
            return convert(Tuple, word).items[index]
        if tag == Tag.LIST and index < convert(List, word).length:
            return list_item(convert(List, word), index)
    elif tag == Tag.DICT and index < convert(Dict, word).length:
        entry = convert(Dict, word).entries[position_of(convert(Dict, word), index)]
        return entry.key if op == Op.KEY else entry.value
    raise Decline


@routine(inline=True)
def _is_same(value: Cell, constant: Cell) -> bool:
    if constant.tag == Tag.UNFETCHED:
        return is_constant(value, constant)
    return value.tag == constant.tag and value.word == constant.word


@routine(inline=True, declines=True)
def _holds_constants(context: Context, variant: Variant, owner: Cell, code: Pointer[int]) -> bool:
    """Fetching a list would make a descriptor for each weight in it, so this peeks if it can."""
    instance, slot, length = convert(Object, owner.word), code[2], (code[0] >> COUNT_SHIFT) - 2
    if owner.tag != Tag.OBJECT or slot >= instance.length:
        return False
    if instance.slots[slot].tag == Tag.UNFETCHED and context.peek:
        identities = context.peek(context, instance, slot, length)
        if identities:
            for index in range(length):
                if identities[index] != variant.constants[code[3 + index]].word:
                    return False
            return True
    tag, word = get_slot(context, instance, slot)
    items = convert(List, word)
    if tag != Tag.LIST or items.length != length:
        return False
    for index in range(length):
        if not _is_same(list_item(items, index), variant.constants[code[3 + index]]):
            return False
    return True


@routine(inline=True, declines=True)
def holds(context: Context, variant: Variant, code: Pointer[int], registers: Pointer[Cell]) -> bool:
    """Whether the guard at `code` passes."""
    (tag, word), operand = registers[code[1]], code[2]
    match code[0] & 0xFF:
        case Op.HAS_TAG:
            return tag == operand
        case Op.IS_CELL:
            return tag == operand and word == code[3]
        case Op.EQUALS:
            other = get_constant(context, variant, operand)
            if tag == Tag.STRING and other.tag == Tag.STRING:
                return same_string(convert(String, word), convert(String, other.word))
            return tag == other.tag and word == other.word
        case Op.IS_CONSTANT:
            return _is_same(Cell(tag, word), variant.constants[operand])
        case Op.HOLDS_CONSTANTS:
            return _holds_constants(context, variant, Cell(tag, word), code)
        case Op.IS:
            return tag == registers[operand].tag and word == registers[operand].word
        case Op.IS_NOT:
            return word != registers[operand].word
        case Op.IS_TUPLE:
            items, class_ = convert(Tuple, word), class_at(variant, operand)
            return tag == Tag.TUPLE and items.length == code[3] and items.class_ == class_
        case Op.IS_LIST:
            return tag == Tag.LIST and convert(List, word).length == operand
        case Op.IS_DICT:
            mapping = convert(Dict, word)
            return tag == Tag.DICT and mapping.length == operand and not mapping.class_
        case Op.IS_OBJECT:
            return tag == Tag.OBJECT and convert(Object, word).class_ == class_at(variant, operand)
        case Op.HAS_MARKS:
            return tag == Tag.TENSOR and convert(Tensor, word).marks == operand
        case Op.SHARE_STORAGE:
            return convert(Tensor, word).storage is convert(Tensor, registers[operand].word).storage
        case Op.MAY_CHANGE:
            return tag >= FIRST_BLOCK_TAG and convert(Block, word).mark != Mark.LASTING
        case Op.MAY_ASSIGN:
            return may_set_slot(context, convert(Object, word), operand)
        case Op.MAY_HOLD:
            return convert(List, word).item_tag in (operand, MIXED)
    return False


@routine(inline=True)
def has_layout(tensor: Tensor, wanted: Pointer[int]) -> bool:
    """A stride that leads to no element may be anything."""
    rank, has_other_stride, is_empty = tensor.rank, False, False
    for dim in range(rank):
        size = tensor.sizes[dim]
        if rarely(size != wanted[dim]):
            return False
        if rarely(tensor.sizes[rank + dim] != wanted[rank + dim]) and size != 1:
            has_other_stride = True
        is_empty |= size == 0
    return is_empty or not has_other_stride


@routine(inline=True)
def is_apart(starts: Pointer[Address], sizes: Pointer[int], count: int, written: int) -> bool:
    """Whether one input overlaps none of the others."""
    start = convert(int, starts[written])
    for other in range(count):
        other_start = convert(int, starts[other])
        end = min(start + sizes[written], other_start + sizes[other])
        if max(start, other_start) < end and other != written:
            return False
    return True
