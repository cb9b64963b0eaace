"""The runtime's heap frees what no frame reaches, and nothing else."""

from __future__ import annotations

import ctypes

import pytest

from relight.native.routines.language import (
    Decline,
    address_of_routine,
    convert,
    routine,
    size_of,
    stack,
    stack_struct,
)
from relight.native.runtime.c_library import memset
from relight.native.runtime.collector import collect, free_all
from relight.native.runtime.context import Context, Frame
from relight.native.runtime.making import (
    cell_of,
    new_list,
    new_object,
    new_storage,
    new_tensor,
    put_item,
)
from relight.native.runtime.memory import class_of, class_size, free_spare
from relight.native.runtime.values import MIXED, Block, Tag


@routine
def rounded(size: int) -> int:
    return class_size(class_of(size))


@routine
def _room(context: Context) -> int:
    return 1 << 26


@routine
def survivors(links: int) -> int:
    """Of a chain of objects that each hold a list of a tensor, with garbage between them."""
    context, frame = stack_struct(Context), stack_struct(Frame)
    memset(context, 0, size_of(Context))
    frame.caller, frame.count, frame.roots = None, 1, stack(Block, 1)
    context.frame, context.room, frame.roots[0] = frame, _room, None
    count = 0
    try:
        for _ in range(links):
            link, items = new_object(context, 0, 2, Tag.UNINITIALIZED), new_list(context, MIXED, 1)
            storage = new_storage(context, 8)
            put_item(items, 0, cell_of(new_tensor(context, storage, storage.data, 0, 0)))
            items.length, link.slots[0] = 1, cell_of(items)
            if frame.roots[0]:
                link.slots[1] = cell_of(frame.roots[0])
            frame.roots[0] = convert(Block, link)
            new_storage(context, 1000)
            if context.used > context.threshold:
                collect(context)
        collect(context)
        block = context.blocks
        while block:
            count, block = count + 1, block.next
    except Decline:
        count = -1
    free_all(context)
    free_spare(context)
    return count if context.used == 0 else -2


def compiled(plain):
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address_of_routine(plain))


def test_a_size_class_holds_its_size_and_wastes_little():
    for size in [*range(1, 5000), *(2**n + d for n in range(13, 44) for d in (-1, 0, 1))]:
        assert size <= compiled(rounded)(size) <= max(size + 15, size * 1.25)
        assert compiled(rounded)(compiled(rounded)(size)) == compiled(rounded)(size)


@pytest.mark.parametrize("links", [0, 1, 50_000])
def test_the_collector_keeps_just_what_a_frame_reaches(links):
    assert compiled(survivors)(links) == 4 * links


def test_a_heap_that_outgrows_its_room_declines_and_can_still_be_freed():
    assert compiled(survivors)(1_000_000) == -1
