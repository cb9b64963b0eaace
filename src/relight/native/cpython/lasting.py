"""Native copies of Python's values that outlast a call, and that all threads read.

They are a variant's constants, and large attributes such as a vocabulary. A call borrows the items
of such a container under a header of its own, and copies on write: before native code changes it,
or after Python has, the header gets items of its own.
"""

from __future__ import annotations

import weakref

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import (
    Call,
    Origin,
    attach,
    find,
    free_heap,
    hold,
    new_call,
    origin_of,
    unknown_type,
)
from relight.native.cpython.declared import Declared
from relight.native.cpython.importing import import_value, snapshot
from relight.native.cpython.objects import (
    array_words,
    boxed,
    by_number,
    check,
    checked,
    dict_version,
    have_same_items,
    int_of,
    is_known,
    length_of,
    release,
    retained,
)
from relight.native.cpython.sets import has_same_table
from relight.native.routines.language import (
    Address,
    Decline,
    Pointer,
    convert,
    null,
    routine,
    size_of,
)
from relight.native.runtime.c_library import free, memcpy
from relight.native.runtime.collector import make_lasting
from relight.native.runtime.dicts import reset
from relight.native.runtime.lists import append_run
from relight.native.runtime.making import cell_of, new_list
from relight.native.runtime.memory import class_size, free_spare, new_block
from relight.native.runtime.values import (
    Block,
    Cell,
    Dict,
    Entry,
    List,
    Mark,
    Member,
    Set,
    Tag,
    Tuple,
)
from relight.values.objects import Object

# A shorter container is imported anew by each call.
_LEAST_KEPT = 256
# How many calls go by before a value gets another copy, if its last was of no use.
_CALLS_BETWEEN_TRIES = 256
# By the id of an object, and then by slot: a capsule, or else how many more calls must go by.
COPIES: dict[int, dict[int, object]] = {}


def copies_in(owner: Object) -> dict[int, object]:
    weakref.finalize(owner, COPIES.pop, id(owner), None).atexit = False
    return COPIES.setdefault(id(owner), {})


@routine(inline=True)
def _heap_of(capsule: PyObject) -> Call:
    return convert(Call, api.PyCapsule_GetPointer(capsule, None))


@routine
def _destroy(heap: Call) -> None:
    free_heap(heap)
    free_spare(heap)
    free(heap)


@routine
def _free_capsule(capsule: PyObject) -> None:
    _destroy(_heap_of(capsule))


@routine(declines=True)
def _copy(value: PyObject, declared: Declared, hash_seed: int) -> PyObject:
    """A capsule that owns the copy. It points to a heap, whose `error` is the copy's cell.

    The heap's `visit` counts the calls that borrow it.
    """
    heap = new_call()
    heap.hash_seed = hash_seed
    try:
        heap.error = import_value(heap, value, declared, 0)
        make_lasting(heap)
        free_spare(heap)
        return checked(api.PyCapsule_New(heap, None, _free_capsule))
    except Decline:
        _destroy(heap)
        raise Decline  # noqa: B904


@routine
def copy_constants(owner: PyObject, given: Pointer[PyObject], count: int) -> PyObject:
    """`copy_constants(values, cells)` fills the array `cells`, and gives what owns their blocks."""
    try:
        capsule = _copy(given[0], unknown_type(), 0)
    except Decline:
        return null(PyObject) if api.PyErr_Occurred() else api.PyErr_NoMemory()
    copy = convert(Tuple, _heap_of(capsule).error.word)
    memcpy(array_words(given[1]), copy.items, copy.length * size_of(Cell))
    return capsule


@routine(inline=True)
def is_large(value: PyObject) -> bool:
    if is_known(value.class_, set) or is_known(value.class_, frozenset):
        return api.PySet_Size(value) >= _LEAST_KEPT
    is_container = is_known(value.class_, list) or is_known(value.class_, dict)
    return is_container and length_of(value) >= _LEAST_KEPT


@routine(declines=True)
def is_unchanged(origin: Origin) -> bool:
    """Whether a container holds what its origin has `kept`."""
    value = origin.value
    if not origin.kept or is_known(value.class_, frozenset):
        return bool(origin.kept)
    if is_known(value.class_, list):
        return have_same_items(value, origin.kept)
    if not is_known(value.class_, dict):
        fresh = snapshot(value)
        is_same = have_same_items(fresh, origin.kept)
        release(fresh)
        block = convert(Set, origin.block)
        return is_same and (block.tag != Tag.SET or has_same_table(block, value))
    version = dict_version(value)
    if not ((version and version == origin.version) or have_same_items(value, origin.kept)):
        return False
    origin.version = version
    return True


@routine
def _can_be_lent(heap: Call) -> bool:
    root, block = convert(Block, heap.error.word), heap.blocks
    while block:
        if block != root and block.tag not in (Tag.STRING, Tag.TUPLE):
            return False
        block = block.next
    return not heap.has_met_wrong_type


@routine(declines=True)
def _store(copies: PyObject, number: int, value: PyObject) -> None:
    """Takes over the reference to `value`."""
    key = boxed(number)
    status = api.PyDict_SetItem(copies, key, value)
    release(key)
    release(value)
    check(status)


@routine(declines=True)
def _current_copy(
    call: Call, value: PyObject, declared: Declared, copies: PyObject, number: int
) -> Call | None:
    found, wait = by_number(copies, number), 0
    if found and is_known(found.class_, int):
        wait = int_of(found)
    elif found:
        heap = _heap_of(found)
        origin = origin_of(convert(Block, heap.error.word))
        hold(call, found)
        if origin.value == value and is_unchanged(origin):
            return heap
        wait = 0 if heap.visit > 1 else _CALLS_BETWEEN_TRIES
    if wait:
        _store(copies, number, boxed(wait - 1))
        return None
    capsule = _copy(value, declared, call.hash_seed)
    heap = _heap_of(capsule)
    _store(copies, number, retained(capsule) if _can_be_lent(heap) else boxed(_CALLS_BETWEEN_TRIES))
    hold(call, capsule)
    release(capsule)
    return heap if _can_be_lent(heap) else None


@routine(declines=True)
def import_kept(
    call: Call, value: PyObject, declared: Declared, copies: PyObject, number: int
) -> Cell:
    """For a value that `is_large`, whose copy `copies` keeps under `number`."""
    if find(call, convert(int, value)):
        return import_value(call, value, declared, 0)
    heap = _current_copy(call, value, declared, copies, number)
    if not heap:
        return import_value(call, value, declared, 0)
    heap.visit += 1
    root, start = convert(Block, heap.error.word), size_of(Block)
    size = class_size(root.size_class)
    header = new_block(call, root.tag, size)
    memcpy(convert(Address, header) + start, convert(Address, root) + start, size - start)
    call.blocks, header.mark = header.next, Mark.LASTING
    origin = attach(call, header, value)
    origin.kept, origin.declared = retained(origin_of(root).kept), declared
    origin.version, origin.shares_kept = origin_of(root).version, True
    return cell_of(header)


@routine
def thaw(call: Call, header: Block) -> None:
    """Makes it an ordinary block, which is empty."""
    header.mark, header.next, call.blocks = Mark.UNREACHED, call.blocks, header
    if header.tag == Tag.LIST:
        items = convert(List, header)
        items.words, items.length, items.capacity = null(Pointer[int]), 0, 0
    elif header.tag == Tag.SET:
        members = convert(Set, header)
        members.slots, members.length, members.capacity = null(Pointer[Member]), 0, 0
    else:
        convert(Dict, header).entries = null(Pointer[Entry])
        reset(call, convert(Dict, header))


@routine(declines=True)
def own_items(call: Call, header: List) -> None:
    """Gives a borrowed list a copy of its items."""
    copy = new_list(call, header.item_tag, 0)
    append_run(call, copy, cell_of(header), 0, header.length, 1)
    thaw(call, header)
    header.words, header.tags = copy.words, copy.tags
    header.length, header.capacity = copy.length, copy.capacity
    copy.words, copy.length, copy.capacity = null(Pointer[int]), 0, 0
