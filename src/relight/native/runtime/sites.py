"""How one piece of compiled code calls another, and reaches what lies outside the runtime."""

from __future__ import annotations

from relight.native.routines.language import (
    Decline,
    Pointer,
    address_of,
    convert,
    rarely,
    routine,
    stack,
)
from relight.native.runtime.context import Context, Site, Status, Variant
from relight.native.runtime.values import FIRST_BLOCK_TAG, Block, Cell, Mark, Object, Tag

# How deeply native calls nest on one thread.
MOST_NESTED_CALLS = 500
# A thread may have only 1 MB of stack, as is usual on Windows, and the caller needs the rest.
MOST_STACK_BYTES = 256 << 10


@routine(inline=True)
def try_variants(
    context: Context, site: Site, arguments: Pointer[Cell], result: Pointer[Cell]
) -> int:
    variants = site.variants
    variant = variants[0]
    while variant:
        status = variant.run(context, variant, arguments, result)
        if status != Status.MISS:
            if not context.workspaces:
                variant.runs += 1
            return status
        variants += 1
        variant = variants[0]
    return Status.MISS


@routine(inline=True)
def stack_address() -> int:
    """Somewhere in the caller's frame."""
    return convert(int, stack(int, 1))


@routine(inline=True)
def is_stack_full(context: Context) -> bool:
    """A count of calls does not bound the stack, since a frame grows with its function."""
    return stack_address() < context.stack_floor


@routine
def call(context: Context, site: Site, arguments: Pointer[Cell], result: Pointer[Cell]) -> int:
    """Gives `DONE` or `RAISED`. The callee may collect, so a frame must hold the arguments."""
    if rarely(context.is_stopping):
        context.is_stopping = False
        return Status.RAISED
    status: int = Status.MISS
    if context.depth_left > 0 and not is_stack_full(context):
        context.depth_left -= 1
        status = try_variants(context, site, arguments, result)
        context.depth_left += 1
    if status == Status.RAISED:
        context.on_unwind(context, site)
    return context.on_miss(context, site, arguments, result) if status == Status.MISS else status


@routine(inline=True)
def spend(context: Context, nanoseconds: int) -> int:
    """Comes before that much work. Gives `RAISED` if the call has to stop."""
    context.fuel -= nanoseconds
    return context.poll(context) if rarely(context.fuel < 0) else Status.DONE


@routine(inline=True, declines=True)
def work(context: Context, nanoseconds: int) -> None:
    """`spend` for a routine that has changed nothing yet. The `call` that follows then raises."""
    if spend(context, nanoseconds) != Status.DONE:
        context.is_stopping = True
        raise Decline


@routine(inline=True, declines=True)
def get_slot(context: Context, owner: Object, slot: int) -> Cell:
    if rarely(owner.slots[slot].tag == Tag.UNFETCHED):
        if context.fetch(context, owner, slot) != Status.DONE:
            raise Decline
    return owner.slots[slot]


@routine(inline=True, declines=True)
def get_constant(context: Context, variant: Variant, index: int) -> Cell:
    value = variant.constants[index]
    if rarely(value.tag == Tag.UNFETCHED):
        if context.fetch_constant(context, variant, index, address_of(value)) != Status.DONE:
            raise Decline
    return value


@routine(inline=True)
def is_constant(value: Cell, constant: Cell) -> bool:
    """Whether `value` is what fetching this `UNFETCHED` constant would give."""
    if value.tag < FIRST_BLOCK_TAG or not convert(Block, value.word).origin:
        return False
    return convert(Pointer[int], convert(Block, value.word).origin)[0] == constant.word


@routine(inline=True)
def may_set_slot(context: Context, owner: Object, slot: int) -> bool:
    if owner.mark == Mark.LASTING:
        return False
    return not owner.origin or context.may_assign(context, owner, slot)


@routine(inline=True, declines=True)
def set_slot(context: Context, owner: Object, slot: int, value: Cell) -> None:
    if not may_set_slot(context, owner, slot):
        raise Decline
    owner.slots[slot], owner.is_changed = value, True
