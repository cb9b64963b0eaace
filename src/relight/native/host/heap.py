"""The lists of one call: their layout, and a mark-and-sweep collector.

Reference counts would tax every access. Instead, a loop that makes lists collects between trips,
where the compiler knows every list in scope, and all that is left is freed when the call ends.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from relight.native.kernels import polling
from relight.native.llvm.builder import I32, I64, PTR, VOID, AliasSet, Function, Ty, Val
from relight.values.footprint import ITEM_BYTES

WORD_BYTES = 8
MOST_WORDS = 1 << 40
# Small enough that freed memory is still in cache when it is used again.
_LEAST_THRESHOLD = 16_384
_WORDS_UNASKED = 65_536


class Field(enum.IntEnum):
    """The words of a list's header."""

    LENGTH = 0
    DATA = 1
    # In words, like the width of an element.
    CAPACITY = 2
    WIDTH = 3
    # A bit for each word of an element that is a list.
    POINTERS = 4
    NEXT = 5
    IS_MARKED = 6
    # The Python list that this one stands for, and until that is up to date, how to make it so.
    ORIGIN = 7
    PENDING_BOXER = 8
    # A list of the items that it came in with, if the code may change them.
    SNAPSHOT = 9
    SIZE = 10


class Heap(enum.IntEnum):
    """The words of the heap's own state."""

    FIRST = 0
    WORDS = 1
    THRESHOLD = 2
    # How many words it may have before it has to ask for more.
    ALLOWED = 3
    # The hash table of `undo`, the shift that makes a hash an index into it, and its blocks' count.
    BLOCKS = 4
    SHIFT = 5
    BLOCK_COUNT = 6
    # For `direct` code: its journal, and the program's classes.
    JOURNAL = 7
    CLASSES = 8
    SIZE = 9


def get(record: Val, field: int, type_: Ty = I64) -> Val:
    return record.at(I64, field).load(type_, AliasSet.HEADERS)


def put(record: Val, field: int, value: Val | int) -> None:
    record.at(I64, field).store(record.function.word(value), AliasSet.HEADERS)


def new_heap(function: Function) -> Val:
    heap = function.emit(PTR, f"alloca i64, i64 {Heap.SIZE}")
    values = {Heap.THRESHOLD: _LEAST_THRESHOLD, Heap.ALLOWED: MOST_WORDS}
    for field in list(Heap)[: Heap.SIZE]:
        put(heap, field, values.get(field, 0))
    return heap


@contextmanager
def each_list(heap: Val) -> Iterator[Val]:
    """The body may free its list."""
    function = heap.function
    cursor = function.variable(get(heap, Heap.FIRST, PTR))
    with function.while_(lambda: ~cursor.get().is_null()):
        header = cursor.get()
        cursor.set(get(header, Field.NEXT, PTR))
        yield header


def start_asking(heap: Val) -> None:
    """After unboxing, since asking runs Python, and another thread might change a list."""
    put(heap, Heap.ALLOWED, get(heap, Heap.WORDS) + _WORDS_UNASKED)


def _claim(heap: Val, words: Val | int, refusal: Val) -> None:
    """Returns `refusal` unless the call's limit has room for every word, once it is boxed."""
    function, total = heap.function, get(heap, Heap.WORDS) + words
    with function.when(total > get(heap, Heap.ALLOWED), is_rare=True):
        put(heap, Heap.ALLOWED, polling.room(function).binary("sdiv", ITEM_BYTES))
        with function.when(total > get(heap, Heap.ALLOWED)):
            function.return_(refusal)


def _new_list() -> Function:
    """`(heap, width, pointers)`, giving an empty list, or null if memory has run out."""
    function = Function("new_list", PTR, [PTR, I64, I64], "noinline")
    heap, width, pointers = function.parameters
    _claim(heap, Field.SIZE, function.null)
    header = function.call(PTR, "PyMem_RawMalloc", width.like(Field.SIZE * WORD_BYTES))
    with function.when(~header.is_null()):
        values = {
            Field.WIDTH: width,
            Field.POINTERS: pointers,
            Field.NEXT: get(heap, Heap.FIRST, PTR),
        }
        for field in list(Field)[: Field.SIZE]:
            put(header, field, values.get(field, 0))
        put(heap, Heap.FIRST, header)
        put(heap, Heap.WORDS, get(heap, Heap.WORDS) + Field.SIZE)
    function.return_(header)
    return function


def _grow() -> Function:
    """`(heap, list, words)`, giving 0 if memory has run out."""
    function = Function("grow", I32, [PTR, PTR, I64], "noinline")
    heap, header, needed = function.parameters
    old = get(header, Field.CAPACITY)
    new = needed.intrinsic("smax", old * 2).intrinsic("smax", 4)
    _claim(heap, new - old, function.constant(I32, 0))
    data = function.call(PTR, "PyMem_RawRealloc", get(header, Field.DATA, PTR), new * WORD_BYTES)
    with function.when(data.is_null()):
        function.return_(function.constant(I32, 0))
    put(header, Field.DATA, data)
    put(header, Field.CAPACITY, new)
    put(heap, Heap.WORDS, get(heap, Heap.WORDS) + new - old)
    function.return_(function.constant(I32, 1))
    return function


def _mark() -> Function:
    """Recurses only as deep as the list's type is nested."""
    function = Function("mark", VOID, [PTR], "noinline")
    (header,) = function.parameters
    with function.when(~header.is_null()), function.when(get(header, Field.IS_MARKED).equals(0)):
        put(header, Field.IS_MARKED, 1)
        function.call(VOID, "mark", get(header, Field.SNAPSHOT, PTR))
        pointers, width = get(header, Field.POINTERS), get(header, Field.WIDTH)
        words = pointers.equals(0).select(width.like(0), get(header, Field.LENGTH) * width)
        with (
            function.loop(0, words) as word,
            function.when((pointers.binary("lshr", word % width) & 1) > 0),
        ):
            function.call(VOID, "mark", get(header, Field.DATA, PTR).at(I64, word).load(PTR))
    function.return_()
    return function


def _free(header: Val) -> None:
    for pointer in (get(header, Field.DATA, PTR), header):
        header.function.call(VOID, "PyMem_RawFree", pointer)


def _sweep() -> Function:
    function = Function("sweep", VOID, [PTR], "noinline")
    (heap,) = function.parameters
    # Python still holds these, whatever is in scope here.
    with each_list(heap) as header, function.when(~get(header, Field.ORIGIN, PTR).is_null()):
        function.call(VOID, "mark", header)
    kept, words = function.variable(function.null), function.variable(function.constant(I64, 0))
    with each_list(heap) as header:
        is_live = get(header, Field.IS_MARKED) > 0
        with function.when(is_live):
            put(header, Field.IS_MARKED, 0)
            put(header, Field.NEXT, kept.get())
            kept.set(header)
            words.set(words.get() + get(header, Field.CAPACITY) + Field.SIZE)
        with function.when(~is_live):
            _free(header)
    put(heap, Heap.FIRST, kept.get())
    put(heap, Heap.WORDS, words.get())
    put(heap, Heap.THRESHOLD, words.get() * 2 + _LEAST_THRESHOLD)
    function.return_()
    return function


def _free_all() -> Function:
    """Needs the GIL."""
    function = Function("free_all", VOID, [PTR], "noinline")
    with each_list(function.parameters[0]) as header:
        function.call(VOID, "Py_DecRef", get(header, Field.ORIGIN, PTR))
        _free(header)
    function.return_()
    return function


def _check_signals() -> Function:
    """Gives -1 if the loop must stop. It touches nothing that the loop around it can see."""
    function = Function(
        "check_signals", I32, [], "noinline cold memory(inaccessiblemem: readwrite)"
    )
    function.return_(polling.must_stop(function).cast("sext", "i32"))
    return function


def runtime_functions() -> list[Function]:
    return [_new_list(), _grow(), _mark(), _sweep(), _free_all(), _check_signals()]
