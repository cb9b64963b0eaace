"""Runs a region: its guards, its table of steps, and then what makes its result.

`region_code` lists the instructions, and `regions.recording.assembly` writes them.
"""

from __future__ import annotations

from relight.native.routines.language import (
    Address,
    Decline,
    Pointer,
    Struct,
    convert,
    null,
    rarely,
    routine,
    size_of,
    stack,
    stack_struct,
)
from relight.native.runtime import tables
from relight.native.runtime.context import Context, Status, Variant
from relight.native.runtime.making import cell_of, new_tensor, new_tuple
from relight.native.runtime.memory import give_back, new_block, take
from relight.native.runtime.region_code import COUNT_SHIFT, FIRST_RARE, Op, Region
from relight.native.runtime.region_guards import class_at, has_layout, holds, is_apart, part_of
from relight.native.runtime.sites import get_constant
from relight.native.runtime.table_layout import TableData, Workspace
from relight.native.runtime.values import Block, Cell, Object, Storage, Tag, Tensor

IS_GLUE = True
# The registers and symbols of a region that needs more than this many words are on the heap.
_STACK_WORDS = 512


class _Progress(Struct):
    # Null until `CLAIM`.
    work: Workspace | None
    # Whether the steps have run, so that it is too late for a miss.
    has_run: bool


@routine(inline=True, declines=True)
def _new_view(
    context: Context, storage: Storage, start: Address, code: Pointer[int], sizes: Pointer[int]
) -> Tensor:
    rank, layout = code[4], sizes + code[5]
    made = new_tensor(context, storage, start + layout[0], code[3], rank)
    for index in range(2 * rank):
        made.sizes[index] = layout[1 + index]
    # Only an empty view can have such an offset.
    if rarely(not 0 <= convert(int, made.data) - convert(int, storage.data) <= storage.size):
        made.data = storage.data
    return made


@routine(inline=True, declines=True)
def _interpret(
    context: Context,
    variant: Variant,
    registers: Pointer[Cell],
    result: Pointer[Cell],
    progress: _Progress,
) -> int:
    region = convert(Region, variant.data)
    code, work = region.code, null(Workspace)
    symbols, symbol_count, input_count = convert(Pointer[int], registers + region.registers), 0, 0
    has_generator = False
    while True:
        op, count, first = code[0] & 0xFF, code[0] >> COUNT_SHIFT, code[1]
        match op:
            case Op.CELL:
                registers[first] = Cell(code[2], code[3])
            case Op.CONSTANT:
                registers[first] = get_constant(context, variant, code[2])
            case Op.SLOT | Op.ITEM | Op.KEY | Op.VALUE:
                registers[first] = part_of(context, op, registers[code[2]], code[3])
            case Op.OFFSET:
                tensor = convert(Tensor, registers[code[2]].word)
                distance = convert(int, tensor.data) - convert(int, tensor.storage.data)
                if distance % code[3]:
                    raise Decline
                registers[first] = Cell(Tag.INT, distance // code[3])
            case Op.CAPACITY:
                size = convert(Tensor, registers[code[2]].word).storage.size
                registers[first] = Cell(Tag.INT, size // code[3])
            case Op.IS_TENSOR:
                tag, tensor = registers[first].tag, convert(Tensor, registers[first].word)
                if tag != Tag.TENSOR or tensor.dtype != code[2] or tensor.rank != code[3]:
                    raise Decline
            case Op.SETTING:
                if context.setting(context, first) != code[2]:
                    raise Decline
            case Op.INT_SYMBOL:
                symbols[symbol_count] = registers[first].word
                symbol_count += 1
            case Op.DIM_SYMBOL:
                symbols[symbol_count] = convert(Tensor, registers[first].word).sizes[code[2]]
                symbol_count += 1
            case Op.CLAIM:
                progress.work = tables.claim(context, convert(TableData, region.table), symbols)
                if not progress.work:
                    raise Decline
                work = progress.work
            case Op.HAS_LAYOUT:
                if not has_layout(convert(Tensor, registers[first].word), work.words + code[2]):
                    raise Decline
            case Op.TENSOR_INPUT | Op.STORAGE_INPUT:
                tensor = convert(Tensor, registers[first].word)
                start = tensor.data if op == Op.TENSOR_INPUT else tensor.storage.data
                if convert(int, start) & (code[2] - 1):
                    raise Decline
                work.arrays[input_count] = start
                input_count += 1
            case Op.NUMBER_INPUT:
                work.arrays[input_count] = convert(Pointer[int], registers + first) + 1
                input_count += 1
            case Op.MAY_WRITE:
                if not convert(Tensor, registers[first].word).storage.is_writable:
                    raise Decline
                if not is_apart(work.arrays, work.words + code[3], input_count, code[2]):
                    raise Decline
            case Op.GENERATOR_INPUT:
                if context.lend_generator(context, work.arrays + input_count) != Status.DONE:
                    return Status.RAISED
                has_generator = True
            case Op.RUN:
                status = tables.run(context, work)
                if has_generator:
                    context.return_generator(context)
                for index in range(count if status != Status.MISS else 0):
                    convert(Tensor, registers[code[1 + index]].word).storage.is_changed = True
                if rarely(status != Status.DONE):
                    return status
                progress.has_run = True
            case Op.INT:
                registers[first] = Cell(Tag.INT, work.words[code[2]])
            case Op.NUMBER:
                data = work.outputs[code[2]].data
                word = int(data[0] != 0) if code[3] == Tag.BOOL else convert(Pointer[int], data)[0]
                registers[first] = Cell(code[3], word)
            case Op.TENSOR:
                storage = work.outputs[code[2]]
                tensor = _new_view(context, storage, storage.data, code, work.words)
                registers[first] = Cell(Tag.TENSOR, convert(int, tensor))
            case Op.VIEW:
                base = convert(Tensor, registers[code[2]].word)
                tensor = _new_view(context, base.storage, base.data, code, work.words)
                tensor.lineage = base.lineage
                registers[first] = Cell(Tag.TENSOR, convert(int, tensor))
            case Op.DETACH:
                lineage = new_block(context, Tag.FOREIGN, size_of(Block))
                for index in range(count):
                    convert(Tensor, registers[code[1 + index]].word).lineage = lineage
            case Op.TUPLE:
                items = new_tuple(context, class_at(variant, code[2]), count - 2)
                for index in range(count - 2):
                    items.items[index] = registers[code[3 + index]]
                registers[first] = cell_of(items)
            case Op.SET_SLOT:
                owner = convert(Object, registers[first].word)
                owner.slots[code[2]], owner.is_changed = registers[code[3]], True
            case Op.RETURN:
                result[0] = registers[first]
                return Status.DONE
            case _:
                if op < FIRST_RARE:
                    if not holds(context, variant, code, registers):
                        raise Decline
                else:
                    status = region.run_rare(context, variant, code, registers)
                    if status == Status.MISS:
                        raise Decline
                    if status == Status.RAISED:
                        return status
        code += 1 + count


@routine
def run_region(
    context: Context, variant: Variant, arguments: Pointer[Cell], result: Pointer[Cell]
) -> int:
    region, progress = convert(Region, variant.data), stack_struct(_Progress)
    progress.work, progress.has_run = None, False
    size = region.registers * size_of(Cell) + region.symbols * size_of(int)
    registers = room = convert(Pointer[Cell], stack(int, _STACK_WORDS))
    try:
        if rarely(size > _STACK_WORDS * size_of(int)):
            registers = convert(Pointer[Cell], take(context, size))
        for index in range(region.arity):
            registers[index] = arguments[index]
        status = _interpret(context, variant, registers, result, progress)
    except Decline:
        # After the steps, only memory can run out.
        status = Status.RAISED if progress.has_run else Status.MISS
    if progress.work:
        tables.release(progress.work)
    if rarely(registers is not room):
        give_back(context, registers, size)
    return status
