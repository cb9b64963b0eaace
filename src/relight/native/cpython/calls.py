"""The state of one call from Python, and its record of which block stands for which object."""

from __future__ import annotations

import sys
from typing import Annotated

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.declared import UNKNOWN_ADDRESS, Declared
from relight.native.cpython.objects import (
    array_words,
    boxed,
    check,
    checked,
    known,
    release,
    replace,
    retained,
)
from relight.native.routines.language import (
    Address,
    Decline,
    Inline,
    Pointer,
    Struct,
    address_of,
    convert,
    null,
    rarely,
    routine,
    size_of,
)
from relight.native.runtime.c_library import calloc, free, memset
from relight.native.runtime.collector import free_all
from relight.native.runtime.context import Context, Setting, Site, Variant
from relight.native.runtime.memory import class_size, give_back, new_block, take
from relight.native.runtime.values import Block, Cell, Mark, Object, Tag

FIRST_BUCKETS = 64
NO_LIMIT = sys.maxsize
# How much work is done with the GIL held, since releasing it would cost a short call too much.
NANOSECONDS_WITH_GIL = 20_000


class PythonSite(Site):
    """Its `handle` is the Python `Site`, which keeps all these alive."""

    handler: PyObject
    # A weak reference, or null.
    receiver: PyObject
    # As a tuple.
    parameters: Declared
    result: Declared
    # A tuple of `StateLock.parts`, or null.
    locks: PyObject
    may_write: PyObject
    has_frames: int
    has_ordinary_result: int
    shares_arguments: int
    reaches_globals: int
    # Each is true if it is for any variant.
    writes_arguments: int
    reads_receiver: int
    # Counts the changes of `variants`.
    generation: int


class PythonVariant(Variant):
    # For `lasting.import_kept`, and the type of each constant.
    copies: PyObject
    declared: Declared


class Origin(Struct):
    """What a block stands for. It owns its references, each of which may be null."""

    # The run-time value. For a caller's array, that array until a `Tensor` is needed.
    value: PyObject
    # For a container, a copy from when both sides last agreed. For a storage, its array.
    kept: PyObject
    # Whether `kept` is that of a lasting copy, and so must not change.
    shares_kept: bool
    # For a dict, its `dict_version` when `kept` was taken.
    version: int
    # What a caller gets for it.
    given: PyObject
    block: Block
    declared: Declared
    # What `find` knows it by, or 0; and the next in its bucket.
    key: int
    chained: Origin | None
    previous: Origin | None
    next: Origin | None
    # The call's `visit` when it was last reached.
    visit: int
    # An object's slots as they were fetched, or a tensor's sizes and strides if those have grown.
    extra: Address
    extra_size: int
    # Whether it is a caller's array or its storage, and has no run-time value yet.
    is_callers: bool


class Call(Context):
    # In the list of running calls, or that of idle ones.
    following: Call | None
    # The running call of the same thread that it is inside.
    outer: Call | None
    thread: Address
    has_gil: bool
    site: PythonSite
    # Null for a call from inside the program.
    export: PyObject
    has_torch_caller: bool
    # Whether the values being imported are a caller's own, or the outcome of a miss.
    is_importing_callers: bool
    # Set on importing what is not of its declared type, as an item of a large global may not be.
    has_met_wrong_type: bool
    is_importing_outcome: bool
    # Whether no native code will run again.
    is_ending: bool
    # Each is null until it is needed. `scope` is the `contextvars.Context` of a caller's call.
    scope: PyObject
    # By id, the atoms and lasting copies in use; and the removed variants that it may be running.
    held: PyObject
    retired: PyObject
    # Null without limits. It has been told of `charged` bytes of the heap.
    budget: PyObject
    charged: int
    # What `_generator_loan` gives. Null until a draw, and again once Python has run.
    generator_loan: PyObject
    # The loan, while the random generator is lent.
    lent_generator: PyObject
    # Negative until asked for.
    settings: Annotated[Pointer[int], Inline(len(Setting))]

    # All the origins. Those reached in the present `visit` come last, from `first_reached` on.
    first: Origin | None
    last: Origin | None
    first_reached: Origin | None
    visit: int
    # A hash table of the origins that have keys.
    buckets: Pointer[Origin | None]
    mask: int
    listed: int
    first_buckets: Annotated[Pointer[Origin | None], Inline(FIRST_BUCKETS)]


@routine(inline=True)
def unknown_type() -> Declared:
    return convert(Declared, array_words(known(UNKNOWN_ADDRESS))[0])


@routine(inline=True)
def origin_of(block: Block) -> Origin:
    """It may be null."""
    return convert(Origin, block.origin)


@routine(inline=True)
def hold_gil(call: Call) -> None:
    """Takes the GIL if the call has let it go. The next `poll` releases it."""
    if rarely(not call.has_gil):
        api.PyEval_RestoreThread(call.thread)
        call.has_gil, call.fuel = True, min(call.fuel, NANOSECONDS_WITH_GIL)


@routine(inline=True)
def _bucket(call: Call, key: int) -> Pointer[Origin | None]:
    return call.buckets + ((key * 0x2545F4914F6CDD1D) >> 32 & call.mask)


@routine(inline=True)
def find(call: Call, key: int) -> Origin | None:
    origin = _bucket(call, key)[0]
    while origin and origin.key != key:
        origin = origin.chained
    return origin


@routine(inline=True)
def _chain(call: Call, origin: Origin) -> None:
    bucket = _bucket(call, origin.key)
    origin.chained, bucket[0] = bucket[0], origin


@routine
def _grow(call: Call) -> None:
    count = 4 * (call.mask + 1)
    buckets = calloc(count, 8)
    if not buckets:
        return
    if call.buckets == call.first_buckets:
        memset(call.buckets, 0, FIRST_BUCKETS * 8)
    else:
        free(call.buckets)
    call.buckets, call.mask = convert(Pointer[Origin | None], buckets), count - 1
    origin = call.first
    while origin:
        if origin.key:
            _chain(call, origin)
        origin = origin.next


@routine
def set_key(call: Call, origin: Origin, key: int) -> None:
    """With 0, `find` no longer finds it."""
    if origin.key:
        bucket = _bucket(call, origin.key)
        if bucket[0] == origin:
            bucket[0] = origin.chained
        else:
            earlier = convert(Origin, bucket[0])
            while earlier.chained != origin:
                earlier = convert(Origin, earlier.chained)
            earlier.chained = origin.chained
        call.listed -= 1
    origin.key = key
    if key:
        _chain(call, origin)
        call.listed += 1
        if call.listed > call.mask:
            _grow(call)


@routine(inline=True)
def _unlink(call: Call, origin: Origin) -> None:
    if call.first_reached == origin:
        call.first_reached = origin.next
    if origin.previous:
        origin.previous.next = origin.next
    else:
        call.first = origin.next
    if origin.next:
        origin.next.previous = origin.previous
    else:
        call.last = origin.previous


@routine(inline=True)
def _append(call: Call, origin: Origin) -> None:
    origin.previous, origin.next, origin.visit = call.last, None, call.visit
    if call.last:
        call.last.next = origin
    else:
        call.first = origin
    call.last = origin
    if not call.first_reached:
        call.first_reached = origin


@routine(inline=True)
def begin_visit(call: Call) -> None:
    call.visit += 1
    call.first_reached = None


@routine
def reach(call: Call, origin: Origin) -> None:
    if origin.visit != call.visit:
        _unlink(call, origin)
        _append(call, origin)


@routine(declines=True)
def take_unlimited(call: Call, size: int) -> Address:
    """`take`, past any limit on memory, which must not keep a write or an error from Python."""
    allowed, call.allowed = call.allowed, NO_LIMIT
    try:
        memory = take(call, size)
    except Decline:
        memory = None
    call.allowed = allowed
    if not memory:
        raise Decline
    return memory


@routine(declines=True)
def ensure_origin(call: Call, block: Block) -> Origin:
    if not block.origin:
        origin = convert(Origin, take_unlimited(call, size_of(Origin)))
        origin.value = origin.kept = origin.given = null(PyObject)
        origin.block, origin.declared, origin.key = block, unknown_type(), 0
        origin.extra, origin.version = None, 0
        origin.is_callers = origin.shares_kept = False
        _append(call, origin)
        block.origin = origin
    return origin_of(block)


@routine(declines=True)
def attach(call: Call, block: Block, value: PyObject) -> Origin:
    """Says that `block`, which has no value yet, is `value`."""
    origin = ensure_origin(call, block)
    origin.value = retained(value)
    set_key(call, origin, convert(int, value) + (block.tag == Tag.FOREIGN))
    return origin


@routine(declines=True)
def foreign(call: Call, value: PyObject) -> Cell:
    """An opaque cell. Its key is its address plus 1, since a `Storage` may also have a block."""
    origin = find(call, convert(int, value) + 1)
    if not origin:
        allowed, call.allowed = call.allowed, NO_LIMIT
        block = new_block(call, Tag.FOREIGN, size_of(Block))
        call.allowed = allowed
        origin = attach(call, block, value)
    return Cell(Tag.FOREIGN, convert(int, origin.block))


@routine(declines=True)
def hold(call: Call, value: PyObject) -> None:
    """Keeps it alive until the call ends."""
    if not call.held:
        call.held = checked(api.PyDict_New())
    key = boxed(convert(int, value))
    status = api.PyDict_SetItem(call.held, key, value)
    release(key)
    check(status)


@routine(inline=True)
def _free_origin(call: Call, origin: Origin) -> None:
    block = origin.block
    if origin.extra:
        if block.tag == Tag.OBJECT:
            for slot in range(convert(Object, block).length):
                release(convert(Pointer[PyObject], origin.extra)[slot])
        give_back(call, origin.extra, origin.extra_size)
    release(origin.value)
    release(origin.kept)
    release(origin.given)
    give_back(call, origin, size_of(Origin))
    block.origin = None


@routine
def forget(context: Context, block: Block) -> None:
    call, origin = convert(Call, context), origin_of(block)
    hold_gil(call)
    set_key(call, origin, 0)
    _unlink(call, origin)
    _free_origin(call, origin)


@routine
def free_heap(call: Call) -> None:
    """Leaves it ready for another call."""
    origin, call.first, call.last, call.first_reached = call.first, None, None, None
    while origin:
        following, block = origin.next, origin.block
        _bucket(call, origin.key)[0] = None
        is_borrowed = origin.shares_kept and block.mark == Mark.LASTING
        _free_origin(call, origin)
        if rarely(is_borrowed):
            # Such a header is in no list of blocks.
            give_back(call, block, class_size(block.size_class))
        origin = following
    call.listed = 0
    if rarely(call.buckets != call.first_buckets):
        free(call.buckets)
        call.buckets, call.mask = call.first_buckets, FIRST_BUCKETS - 1
    free_all(call)
    replace(address_of(call.held), null(PyObject))


@routine(declines=True)
def fetched_slots(call: Call, origin: Origin, length: int) -> Pointer[PyObject]:
    """What each slot of an object held when both sides last agreed, or null if unknown."""
    if not origin.extra:
        origin.extra, origin.extra_size = take_unlimited(call, 9 * length), 9 * length
        memset(origin.extra, 0, 9 * length)
    return convert(Pointer[PyObject], origin.extra)


@routine(inline=True)
def unwatched_slots(origin: Origin, length: int) -> Pointer[bool]:
    """Whether each slot is known to have no watcher. These follow the `fetched_slots`."""
    return convert(Pointer[bool], convert(Pointer[PyObject], origin.extra) + length)


@routine(declines=True)
def new_call() -> Call:
    """It has no services but `forget`."""
    call = convert(Call, calloc(1, size_of(Call)))
    if not call:
        raise Decline
    call.buckets, call.mask, call.forget = call.first_buckets, FIRST_BUCKETS - 1, forget
    call.has_gil, call.allowed = True, NO_LIMIT
    call.hash_bytes, call.hash_of_none = api.PyHash_GetFuncDef()[0], api.PyObject_Hash(known(None))
    return call
