"""The rarer instructions of a region: those that make or change containers, and that call sites."""

from __future__ import annotations

from relight.native.routines.language import (
    Decline,
    Pointer,
    convert,
    routine,
    stack,
    stack_struct,
)
from relight.native.runtime.context import Context, Frame, Status, Variant
from relight.native.runtime.dicts import add_new, remove_at
from relight.native.runtime.making import (
    cell_of,
    new_dict,
    new_list,
    new_object,
    put_item,
    reserve,
)
from relight.native.runtime.memory import give_back, take
from relight.native.runtime.region_code import COUNT_SHIFT, Op
from relight.native.runtime.region_guards import class_at, position_of
from relight.native.runtime.sites import call
from relight.native.runtime.values import (
    FIRST_BLOCK_TAG,
    MIXED,
    Block,
    Cell,
    Dict,
    Entry,
    List,
    Tag,
)


@routine(inline=True, declines=True)
def _call(context: Context, variant: Variant, code: Pointer[int], registers: Pointer[Cell]) -> int:
    # Registers are assigned in order, so those before the result are all that hold anything.
    assigned, count = code[1], (code[0] >> COUNT_SHIFT) - 2
    frame = stack_struct(Frame)
    frame.caller, frame.count = context.frame, assigned
    frame.roots = convert(Pointer[Block | None], take(context, 8 * assigned))
    for index in range(assigned):
        tag, word = registers[index]
        frame.roots[index] = convert(Block, word if tag >= FIRST_BLOCK_TAG else 0)
    arguments = stack(Cell, count + 1)
    for index in range(count):
        arguments[index] = registers[code[3 + index]]
    context.frame = frame
    status = call(context, variant.sites[code[2]], arguments, registers + assigned)
    context.frame = frame.caller
    give_back(context, frame.roots, 8 * assigned)
    return status


@routine(inline=True, declines=True)
def _change(
    context: Context, variant: Variant, code: Pointer[int], registers: Pointer[Cell]
) -> None:
    match code[0] & 0xFF:
        case Op.LIST:
            registers[code[1]] = cell_of(new_list(context, MIXED, 0))
        case Op.DICT:
            registers[code[1]] = cell_of(new_dict(context))
        case Op.OBJECT:
            made = new_object(context, class_at(variant, code[2]), code[3], Tag.UNINITIALIZED)
            registers[code[1]] = cell_of(made)
        case Op.FILL:
            items, length = convert(List, registers[code[1]].word), (code[0] >> COUNT_SHIFT) - 1
            reserve(context, items, length)
            for index in range(length):
                put_item(items, index, registers[code[2 + index]])
            items.length, items.is_changed = length, True
        case Op.ADD_ENTRY:
            mapping = convert(Dict, registers[code[1]].word)
            add_new(context, mapping, registers[code[2]], registers[code[3]])
            mapping.is_changed = True
        case Op.SET_ENTRY:
            mapping = convert(Dict, registers[code[1]].word)
            entry = mapping.entries + position_of(mapping, code[2])
            entry[0] = Entry(entry[0].key, registers[code[3]], entry[0].hash)
            mapping.is_changed = True
        case Op.REMOVE_ENTRY:
            mapping = convert(Dict, registers[code[1]].word)
            remove_at(context, mapping, position_of(mapping, code[2]))


@routine
def run_rare(
    context: Context, variant: Variant, code: Pointer[int], registers: Pointer[Cell]
) -> int:
    """Runs the instruction at `code`. It gives `MISS` if memory has run out."""
    try:
        if code[0] & 0xFF == Op.CALL:
            return _call(context, variant, code, registers)
        _change(context, variant, code, registers)
    except Decline:
        return Status.MISS
    return Status.DONE
