"""Frees the blocks that a call no longer needs, by mark and sweep.

Reference counts would tax every access. Instead, compiled code collects at points where it has put
all that it needs in a `Frame`. Nothing else collects, so routines hold blocks without ceremony,
unless they call a site. All that is left is freed when the call ends.
"""

from __future__ import annotations

from relight.native.routines.language import Address, convert, routine, size_of
from relight.native.runtime.c_library import memset
from relight.native.runtime.context import CHARACTERS, Context
from relight.native.runtime.memory import give_back, give_back_in_class
from relight.native.runtime.values import (
    FIRST_BLOCK_TAG,
    MIXED,
    Block,
    Cell,
    Dict,
    List,
    Mark,
    Member,
    Object,
    Set,
    SharedString,
    Storage,
    String,
    Tag,
    Tensor,
    Tuple,
)

IS_GLUE = True
# Small enough that freed memory is still in cache when it is used again.
LEAST_THRESHOLD = 128 << 10


@routine(inline=True)
def _reach(block: Block | None, pending: Block | None) -> Block | None:
    """Adds `block` to the list of those whose contents are still to be marked."""
    if not block or block.mark != Mark.UNREACHED:
        return pending
    block.mark = Mark.REACHED
    string = convert(String, block)
    if block.tag == Tag.STRING and not is_shared(string) and not string.milestones:
        return pending
    block.pending = pending
    return block


@routine(inline=True)
def _reach_cell(cell: Cell, pending: Block | None) -> Block | None:
    return _reach(convert(Block, cell.word), pending) if cell.tag >= FIRST_BLOCK_TAG else pending


@routine(inline=True)
def is_shared(string: String) -> bool:
    return string.bytes != string.own_bytes


@routine
def _reach_contents(block: Block, pending: Block | None) -> Block | None:
    match block.tag:
        case Tag.TUPLE:
            for index in range(convert(Tuple, block).length):
                pending = _reach_cell(convert(Tuple, block).items[index], pending)
        case Tag.OBJECT:
            for index in range(convert(Object, block).length):
                pending = _reach_cell(convert(Object, block).slots[index], pending)
        case Tag.LIST:
            items = convert(List, block)
            for index in range(items.length if items.item_tag >= FIRST_BLOCK_TAG else 0):
                tag = items.tags[index] if items.item_tag == MIXED else items.item_tag
                pending = _reach_cell(Cell(tag, items.words[index]), pending)
        case Tag.SET:
            for index in range(convert(Set, block).capacity):
                pending = _reach_cell(convert(Set, block).slots[index].key, pending)
        case Tag.DICT:
            for index in range(convert(Dict, block).first, convert(Dict, block).used):
                entry = convert(Dict, block).entries[index]
                pending = _reach_cell(entry.value, _reach_cell(entry.key, pending))
        case Tag.STRING:
            pending = _reach(convert(String, block).milestones, pending)
            if is_shared(convert(String, block)):
                pending = _reach(convert(SharedString, block).storage, pending)
        case Tag.TENSOR:
            pending = _reach(convert(Tensor, block).storage, pending)
            pending = _reach(convert(Tensor, block).lineage, pending)
    return pending


@routine(inline=True)
def list_buffer_size(item_tag: int, capacity: int) -> int:
    return capacity * (9 if item_tag == MIXED else 8)


@routine
def _free_parts(context: Context, block: Block) -> None:
    if block.origin:
        context.forget(context, block)
    match block.tag:
        case Tag.LIST:
            items = convert(List, block)
            if items.words:
                give_back(context, items.words, list_buffer_size(items.item_tag, items.capacity))
        case Tag.SET:
            members = convert(Set, block)
            if members.slots:
                give_back(context, members.slots, members.capacity * size_of(Member))
        case Tag.DICT:
            mapping = convert(Dict, block)
            if mapping.entries:
                give_back(context, mapping.entries, mapping.buffer_size)
        case Tag.STORAGE:
            storage = convert(Storage, block)
            if storage.buffer:
                give_back(context, storage.buffer, storage.buffer_size)


@routine(inline=True)
def _free(context: Context, block: Block) -> None:
    if block.origin or block.tag > Tag.TUPLE:
        _free_parts(context, block)
    give_back_in_class(context, block, block.size_class)


@routine
def collect(context: Context) -> None:
    pending = _reach_cell(context.error, None)
    frame = context.frame
    while frame:
        for index in range(frame.count):
            pending = _reach(frame.roots[index], pending)
        frame = frame.caller
    while pending:
        pending = _reach_contents(pending, pending.pending)
    if context.before_sweep:
        context.before_sweep(context)
    _sweep(context)


@routine(inline=True)
def _forget_characters(context: Context) -> None:
    if context.has_characters:
        memset(context.characters, 0, CHARACTERS * size_of(Address))
        context.has_characters = False


@routine
def _sweep(context: Context) -> None:
    _forget_characters(context)
    block, context.blocks = context.blocks, None
    while block:
        following = block.next
        if block.mark == Mark.UNREACHED:
            _free(context, block)
        else:
            block.mark, block.next = Mark.UNREACHED, context.blocks
            context.blocks = block
        block = following
    context.threshold = 2 * context.used + LEAST_THRESHOLD


@routine
def make_lasting(context: Context) -> None:
    """Lets other contexts read all that this one holds, until its `free_all`."""
    block = context.blocks
    while block:
        block.mark = Mark.LASTING
        block = block.next


@routine
def free_all(context: Context) -> None:
    _forget_characters(context)
    block, context.blocks = context.blocks, None
    while block:
        following = block.next
        _free(context, block)
        block = following
    context.threshold = context.used + LEAST_THRESHOLD
