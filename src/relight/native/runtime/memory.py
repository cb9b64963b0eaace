"""Gives out memory by size class. What is freed is kept for the next use, up to a limit."""

from __future__ import annotations

from relight.native.routines.language import (
    Address,
    Decline,
    Pointer,
    convert,
    is_below,
    leading_zeros,
    prefetch,
    rarely,
    routine,
)
from relight.native.runtime.c_library import free, malloc
from relight.native.runtime.context import SIZE_CLASSES, Context
from relight.native.runtime.values import Block, Mark

# The classes are 16 bytes apart up to 128, and then four to each doubling.
_SMALL, _SMALL_CLASSES = 128, 8
MOST_BYTES = 1 << 44
_MOST_SPARE_BYTES = 16 << 20


@routine(inline=True)
def class_of(size: int) -> int:
    if size <= _SMALL:
        return max(size - 1, 0) >> 4
    doublings = 56 - leading_zeros(size - 1)
    return _SMALL_CLASSES + 4 * doublings + ((size - 1) >> (doublings + 5) & 3)


@routine(inline=True)
def class_size(size_class: int) -> int:
    if size_class < _SMALL_CLASSES:
        return (size_class + 1) << 4
    return (5 + (size_class & 3)) << (((size_class - _SMALL_CLASSES) >> 2) + 5)


@routine
def allocate(context: Context, size: int) -> Address:
    """Null if there is no memory. It must go to `deallocate`, unless there is no reserve."""
    reserve, rounded = context.reserve, size + 15 & -16
    context.allocated += rounded
    if reserve and rounded <= convert(int, reserve.end) - convert(int, reserve.unused):
        reserve.unused += rounded
        return reserve.unused - rounded
    memory = malloc(size)
    if not memory:
        context.lacks_memory = True
    return memory


@routine
def deallocate(context: Context, memory: Address) -> None:
    reserve = context.reserve
    while reserve:
        if convert(int, reserve) < convert(int, memory) < convert(int, reserve.end):
            return
        reserve = reserve.earlier
    free(memory)


@routine(declines=True)
def _fresh(context: Context, size: int) -> Address:
    if context.used + size > context.allowed:
        context.allowed = context.room(context)
        if context.used + size > context.allowed:
            raise Decline
    memory = allocate(context, size)
    if not memory:
        raise Decline
    return memory


@routine(inline=True, declines=True)
def take(context: Context, size: int) -> Address:
    """Memory from `allocate`, which must go to `give_back` or `disown` with the same size."""
    if rarely(not is_below(size, MOST_BYTES)):
        context.lacks_memory = True
        raise Decline
    size_class = class_of(size)
    memory, rounded = context.spare[size_class], class_size(size_class)
    if memory:
        context.spare[size_class] = convert(Pointer[Address], memory)[0]
        prefetch(context.spare[size_class])
        context.spare_bytes -= rounded
    else:
        memory = _fresh(context, rounded)
    context.used += rounded
    return memory


@routine(inline=True)
def give_back(context: Context, memory: Address, size: int) -> None:
    give_back_in_class(context, memory, class_of(size))


@routine(inline=True)
def give_back_in_class(context: Context, memory: Address, size_class: int) -> None:
    rounded = class_size(size_class)
    context.used -= rounded
    if context.spare_bytes + rounded > _MOST_SPARE_BYTES + context.extra_spare_bytes:
        deallocate(context, memory)
        return
    convert(Pointer[Address], memory)[0] = context.spare[size_class]
    context.spare[size_class] = memory
    context.spare_bytes += rounded


@routine(inline=True)
def disown(context: Context, size: int) -> None:
    """Says that something else will `free` a piece of memory."""
    context.used -= class_size(class_of(size))


@routine
def free_spare(context: Context) -> None:
    for size_class in range(SIZE_CLASSES):
        while context.spare[size_class]:
            memory = context.spare[size_class]
            context.spare[size_class] = convert(Pointer[Address], memory)[0]
            deallocate(context, memory)
    context.spare_bytes = 0


@routine(inline=True, declines=True)
def new_block_in_line(context: Context, tag: int, size: int) -> Block:
    """Its maker must set the other fields before anything can decline, so that it can be freed."""
    block = convert(Block, take(context, size))
    block.tag, block.mark, block.size_class = tag, Mark.UNREACHED, class_of(size)
    block.is_changed = False
    block.next, block.origin = context.blocks, None
    context.blocks = block
    return block


@routine(declines=True)
def new_block(context: Context, tag: int, size: int) -> Block:
    return new_block_in_line(context, tag, size)
