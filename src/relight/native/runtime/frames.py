"""How host code shows the collector what it still needs.

It writes those values to an array of cells, which takes little code, and these routines make a
`Frame` of them.
"""

from __future__ import annotations

from relight.native.routines.language import Address, Pointer, convert, routine, stack, stack_struct
from relight.native.runtime.collector import collect
from relight.native.runtime.context import Context, Frame, Variant
from relight.native.runtime.sites import call
from relight.native.runtime.values import FIRST_BLOCK_TAG, Block, Cell, Tag


@routine
def enter_frame(
    context: Context, frame: Frame, roots: Pointer[Address], cells: Pointer[Cell], count: int
) -> None:
    """`roots` has room for `count` blocks. To leave, make `frame.caller` the context's frame."""
    for index in range(count):
        is_block = cells[index].tag >= FIRST_BLOCK_TAG
        roots[index] = convert(Address, cells[index].word if is_block else 0)
    frame.caller, frame.roots, frame.count = (
        context.frame,
        convert(Pointer[Block | None], roots),
        count,
    )
    context.frame = frame


@routine
def collect_all_but(context: Context, cells: Pointer[Cell], count: int) -> None:
    frame = stack_struct(Frame)
    enter_frame(context, frame, stack(Address, count), cells, count)
    collect(context)
    context.frame = frame.caller


@routine
def note_no_memory(context: Context) -> None:
    """Comes after an allocation has declined. A context that is stopping has a better reason."""
    if not context.is_stopping:
        context.error = Cell(Tag.NONE, 0)
    context.is_stopping = False


@routine
def call_holding(
    context: Context,
    variant: Variant,
    site: int,
    cells: Pointer[Cell],
    count: int,
    result: Pointer[Cell],
) -> int:
    """Calls one of the variant's sites. `cells` has the arguments, and then what else must stay."""
    frame = stack_struct(Frame)
    enter_frame(context, frame, stack(Address, count), cells, count)
    if context.used > context.threshold:
        collect(context)
    status = call(context, variant.sites[site], cells, result)
    context.frame = frame.caller
    return status
