"""Takes back the stores that scalar code has made to tensors, and touches no other byte.

Memory is divided into pages. A page that is stored to gets a *block*: a mark for each of its
bytes, and then the value that each marked byte had at first. Blocks are found by address, in a hash
table of (page number, block) pairs, so tensors that overlap share them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from relight.native.host import heap
from relight.native.host.heap import Heap
from relight.native.host.lists import Lists
from relight.native.kernels import polling
from relight.native.llvm.builder import I8, I64, PTR, VOID, AliasSet, Function, Ty, Val

_PAGE_BITS = 10
_PAGE_BYTES = 1 << _PAGE_BITS
_FIRST_TABLE_BITS = 5
# The table is at most a quarter full, so that most pages are at the first place tried.
_BUCKETS_PER_BLOCK = 4
_BLOCKS_UNASKED = 256
# 2**64 over the golden ratio, as a signed word. It spreads any evenly spaced pages.
_FIBONACCI = 0x9E3779B97F4A7C15 - (1 << 64)


def start(lists: Lists) -> None:
    function = lists.function
    table = _new_table(function.word(1 << _FIRST_TABLE_BITS))
    lists.give_up_if(table.is_null())
    heap.put(lists.heap, Heap.BLOCKS, table)
    heap.put(lists.heap, Heap.SHIFT, 64 - _FIRST_TABLE_BITS)


def save(lists: Lists, address: Val, size: int) -> None:
    """Comes before a store of `size` aligned bytes."""
    function, state, word = lists.function, lists.heap, Ty(f"i{size * 8}")
    number = address.cast("ptrtoint", "i64")
    page = number.binary("lshr", _PAGE_BITS)
    bucket = _bucket(heap.get(state, Heap.BLOCKS, PTR), _home(state, page))
    block = function.variable(heap.get(bucket, 1, PTR))
    with function.when(heap.get(bucket, 0).differs(page), is_rare=True):
        block.set(function.call(PTR, "find_block", state, page))
        lists.give_up_if(block.get().is_null())
    marks = block.get().at(I8, number & (_PAGE_BYTES - 1))
    marked = marks.load(word, AliasSet.ELEMENTS)
    with function.when(marked.differs(-1)):
        saved = marks.at(I8, _PAGE_BYTES)
        first = saved.load(word, AliasSet.ELEMENTS) | (
            address.load(word, AliasSet.TENSORS) & ~marked
        )
        saved.store(first, AliasSet.ELEMENTS)
        marks.store(marked.like(-1), AliasSet.ELEMENTS)


def _new_table(buckets: Val) -> Val:
    return buckets.function.call(PTR, "PyMem_RawCalloc", buckets, buckets.like(2 * heap.WORD_BYTES))


def _bucket(table: Val, index: Val) -> Val:
    return table.at(I64, index * 2)


def _home(state: Val, page: Val) -> Val:
    return (page * _FIBONACCI).binary("lshr", heap.get(state, Heap.SHIFT))


def _bucket_count(state: Val) -> Val:
    shift = heap.get(state, Heap.SHIFT)
    return shift.like(1).binary("shl", shift.like(64) - shift)


def _probe(state: Val, page: Val) -> Val:
    """The bucket that holds the page, or else the empty one where it belongs."""
    function, table, last = (
        state.function,
        heap.get(state, Heap.BLOCKS, PTR),
        _bucket_count(state) - 1,
    )
    index = function.variable(_home(state, page))

    def holds_another() -> Val:
        held = heap.get(_bucket(table, index.get()), 0)
        return held.differs(0) & held.differs(page)

    with function.while_(holds_another):
        index.set((index.get() + 1) & last)
    return _bucket(table, index.get())


@contextmanager
def _each_block(table: Val, buckets: Val) -> Iterator[tuple[Val, Val]]:
    with table.function.loop(0, buckets) as index:
        bucket = _bucket(table, index)
        with table.function.when(heap.get(bucket, 0).differs(0)):
            yield heap.get(bucket, 0), heap.get(bucket, 1, PTR)


def _fill(bucket: Val, page: Val, block: Val) -> None:
    heap.put(bucket, 0, page)
    heap.put(bucket, 1, block)


def _double_table(state: Val, count: Val) -> None:
    """Returns null from the function unless there is room for twice as many blocks."""
    function, old, buckets = state.function, heap.get(state, Heap.BLOCKS, PTR), _bucket_count(state)
    with (
        function.when(count > _BLOCKS_UNASKED),
        function.when(polling.room(function) < count * (4 * _PAGE_BYTES)),
    ):
        function.return_(function.null)
    table = _new_table(buckets * 2)
    with function.when(table.is_null()):
        function.return_(table)
    heap.put(state, Heap.BLOCKS, table)
    heap.put(state, Heap.SHIFT, heap.get(state, Heap.SHIFT) - 1)
    with _each_block(old, buckets) as (page, block):
        _fill(_probe(state, page), page, block)
    function.call(VOID, "PyMem_RawFree", old)


def _find_block() -> Function:
    """`(heap, page)`, giving its block, or null if memory has run out."""
    function = Function("find_block", PTR, [PTR, I64], "noinline")
    state, page = function.parameters
    bucket = _probe(state, page)
    with function.when(heap.get(bucket, 0).equals(page)):
        function.return_(heap.get(bucket, 1, PTR))
    count = heap.get(state, Heap.BLOCK_COUNT) + 1
    with function.when(count * _BUCKETS_PER_BLOCK > _bucket_count(state)):
        _double_table(state, count)
    block = function.call(PTR, "PyMem_RawCalloc", page.like(2), page.like(_PAGE_BYTES))
    with function.when(~block.is_null()):
        _fill(_probe(state, page), page, block)
        heap.put(state, Heap.BLOCK_COUNT, count)
    function.return_(block)
    return function


def _end_undo() -> Function:
    """`(heap, whether to restore)`. Frees the blocks."""
    function = Function("end_undo", VOID, [PTR, I64], "noinline")
    state, restores = function.parameters
    table = heap.get(state, Heap.BLOCKS, PTR)
    with function.when(~table.is_null()), _each_block(table, _bucket_count(state)) as (page, block):
        memory = page.binary("shl", _PAGE_BITS).cast("inttoptr", "ptr")
        with (
            function.loop(0, restores * _PAGE_BYTES) as byte,
            function.when(block.at(I8, byte).load(I8).differs(0)),
        ):
            memory.at(I8, byte).store(block.at(I8, byte + _PAGE_BYTES).load(I8))
        function.call(VOID, "PyMem_RawFree", block)
    function.call(VOID, "PyMem_RawFree", table)
    function.return_()
    return function


def end(state: Val, restores: bool) -> None:
    state.function.call(VOID, "end_undo", state, state.function.word(int(restores)))


def runtime_functions() -> list[Function]:
    return [_find_block(), _end_undo()]
