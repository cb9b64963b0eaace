"""The accesses to lists that are written in line. `operators.lists` has the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from relight.native.host.cells import Cells
from relight.native.host.emitter import Emitter, Trouble, read, write
from relight.native.host.exits import Exits
from relight.native.host.flat_lists import EscapeError
from relight.native.host.operators.lists import repeated
from relight.native.host.tagged import kinds_of
from relight.native.host.values import (
    Boxed,
    Items,
    ListRef,
    NoNativeCodeError,
    is_real,
    item_tag_of,
    number,
    real,
    serial_numbers,
)
from relight.native.llvm.builder import F64, I1, I8, I64, PTR, AliasSet, Section, Val
from relight.native.runtime import lists, making
from relight.native.runtime.values import MIXED, List, Mark, Tag
from relight.types.structural import BOOL, FLOAT, INT, Type

# The item tag of an ordinary list, or the element type of a flat one.
Layout = int | Type


class Header(NamedTuple):
    length: Val
    words: Val


class _Access(NamedTuple):
    """A reading of a list's header, whose code is to go in `section`."""

    items: ListRef
    is_write: bool
    section: Section
    header: Header


class _Loop:
    def __init__(self, entry: Section) -> None:
        self.entry = entry
        self.serial_number = next(serial_numbers)
        self.accesses: list[_Access] = []
        # The layouts of the lists that it may resize. `MIXED` stands for any list at all.
        self.resized: set[Layout] = set()


def position(exits: Exits, length: Val, index: Any) -> Val:
    """`index` counted from the front, and checked."""
    function = length.function
    index = number(function, index)
    if index.type != I64:
        raise NoNativeCodeError
    found = function.variable(index)
    # One comparison for the usual index, which is neither negative nor too large.
    with function.when(index.compare("uge", length), is_rare=True):
        found.set(index + length)
        exits.fail_if(found.get().compare("uge", length))
    return found.get()


def _load_number(address: Val, type_: Type) -> Val:
    word = address.load(F64 if type_ is FLOAT else I64, AliasSet.ELEMENTS)
    return word.differs(0) if type_ is BOOL else word


class Lists:
    def __init__(self, emitter: Emitter, cells: Cells) -> None:
        self._emitter, self._function, self._cells = emitter, emitter.function, cells
        self._flat = emitter.pool.flat
        self._loops: list[_Loop] = []
        # The positions that this block has found valid, by the names of the list and the index.
        self._checked: dict[tuple[str, str], Val] = {}

    @contextmanager
    def looping(self) -> Iterator[None]:
        """Moves out of the loop the reading of headers that it leaves as they are.

        LLVM would not move those loads above a bounds check.
        """
        function, loop = self._function, _Loop(self._function.section())
        self._loops.append(loop)
        yield
        self._loops.pop()
        hoisted: dict[tuple[str, bool], Header] = {}
        for items, is_write, section, header in loop.accesses:
            if loop.resized.isdisjoint((MIXED, self._layout(items))):
                if (key := (items.header.ref, is_write)) not in hoisted:
                    with function.within(loop.entry):
                        hoisted[key] = self._header(items, is_write)
                found = hoisted[key]
            else:
                if is_write:
                    # `is_changed` can be set before the loop unless a site may clear it. A call
                    # of a site puts `MIXED` among the resized.
                    with function.within(section if MIXED in loop.resized else loop.entry):
                        self._emitter.mark_changed(items.header, List)
                with function.within(section):
                    found = self._read_header(items, is_write=False)
            section += [f"{a.ref} = bitcast {b} to {a.type}" for a, b in zip(header, found)]

    def forget_positions(self) -> None:
        self._checked.clear()

    def _layout(self, items: ListRef) -> Layout:
        return items.element if self._flat.width(items.element) else item_tag_of(items.element)

    def _stride(self, items: ListRef) -> int:
        return self._flat.width(items.element) or 1

    def note_resize(self, layout: Layout = MIXED) -> None:
        self.forget_positions()
        for loop in self._loops:
            loop.resized.add(layout)

    def _header(self, items: ListRef, is_write: bool = False) -> Header:
        function, loop = self._function, self._loops[-1] if self._loops else None
        is_older = loop is not None and items.serial_number < loop.serial_number
        if not (loop and is_older) or self._layout(items) == MIXED:
            return self._read_header(items, is_write)
        names = zip((I64, PTR), function.labels(2))
        header = Header(*(Val(function, type_, f"%{name}") for type_, name in names))
        loop.accesses.append(_Access(items, is_write, function.section(), header))
        return header

    def _read_header(self, items: ListRef, is_write: bool) -> Header:
        if is_write:
            self._emitter.mark_changed(items.header, List)
        length = read(items.header, List, "length").binary("udiv exact", self._stride(items))
        return Header(length, read(items.header, List, "words", PTR))

    def _set_length(self, items: ListRef, length: Val) -> None:
        write(items.header, List, "length", length * self._stride(items))

    def length(self, items: ListRef) -> Val:
        return self._header(items).length

    def _changing(self, items: ListRef) -> Header:
        """The header, for a write. It needs no test for a lasting list.

        `Cells.conform` has copied a borrowed list, and an unset one fails every bounds check.
        """
        if self._flat.width(items.element):
            return self._header(items)
        self._emitter.pool.changed.add(item_tag_of(items.element))
        return self._header(items, is_write=True)

    def _load(self, items: ListRef, words: Val, index: Val) -> Any:
        element = items.element
        if self._layout(items) == MIXED:
            return Boxed(*self._emitter.call(making.list_item, items.header, index))
        first = words.at(I64, index * self._stride(items))
        if not self._flat.width(element):
            return _load_number(first, element)
        parts = (_load_number(first.at(I64, n), part) for n, part in enumerate(element.parts))
        return Items(parts, element.python_class)

    def _flat_parts(self, element: Type, value: Any) -> list[Val]:
        """The words of a tuple. It escapes unless reading those back would give the same tuple."""
        is_known = isinstance(value, Items) and not isinstance(value.source, Boxed)
        if is_known and value.class_ is element.python_class and all(map(is_real, value)):
            parts = [real(self._function, part) for part in value]
            if [*map(kinds_of, parts)] == [{part} for part in element.parts]:
                return [number(self._function, part) for part in parts]
        raise EscapeError(element)

    def _admitted(self, items: ListRef, value: Any) -> Boxed | list[Val]:
        """`value` as `_store` takes it."""
        emitter = self._emitter
        if self._flat.width(items.element):
            return self._flat_parts(items.element, value)
        if item_tag_of(items.element) != MIXED:
            return [number(self._function, self._cells.conform(value, items.element))]
        boxed = self._cells.box(value)
        args = emitter.context, items.header, boxed.tag
        emitter.call(lists.admit, *args, trouble=Trouble.WRONG_TYPE)
        return boxed

    def _store(self, items: ListRef, words: Val, index: Val, item: Boxed | list[Val]) -> None:
        if isinstance(item, Boxed):
            self._emitter.call(lists.store_item, items.header, index, item.cell)
            return
        for offset, part in enumerate(item):
            word = part.cast("zext", "i64") if part.type == I1 else part
            words.at(I64, index * len(item)).at(I64, offset).store(word, AliasSet.ELEMENTS)

    def of(self, element: Type, values: Sequence[Any]) -> ListRef:
        emitter, word = self._emitter, self._function.word
        width = self._flat.width(element)
        item_tag, capacity = Tag.INT if width else item_tag_of(element), len(values) * (width or 1)
        header = emitter.call(making.new_list, emitter.context, item_tag, capacity)
        made, words = ListRef(header, element, False), read(header, List, "words", PTR)
        is_mixed = item_tag == MIXED
        for index, value in enumerate(values):
            item = self._cells.box(value) if is_mixed else self._admitted(made, value)
            self._store(made, words, word(index), item)
        self._set_length(made, word(len(values)))
        return made

    def stand_in(self, value: Any, tells_length: bool) -> Any:
        """Zeros in place of a flat list, with which Python words a failed access."""
        if not (isinstance(value, ListRef) and self._flat.width(value.element)):
            return value
        length = self._read_header(value, is_write=False).length if tells_length else 0
        return self._repeated(self.of(INT, [0]), length)

    def repeat(self, items: ListRef, times: Any) -> ListRef:
        count = number(self._function, times)
        if not self._flat.width(items.element) or count.type != I64:
            raise NoNativeCodeError
        return self._repeated(items, count)

    def _repeated(self, items: ListRef, count: Val | int) -> ListRef:
        emitter, words = self._emitter, self._cells.block(Tag.LIST, items.header).cell
        header = emitter.call(repeated, emitter.context, Tag.INT, words, count)
        return ListRef(header, items.element, may_be_unset=False)

    def unpack(self, items: ListRef, count: int) -> list[Any]:
        self._flat.require_blocks(items.element)
        length, words = self._header(items)
        self._emitter.exits.fail_if(length.differs(count))
        return [self._load(items, words, self._function.word(index)) for index in range(count)]

    def _position(self, items: ListRef, length: Val, index: Any) -> Val:
        """Spares `items[i] += x` its second check, which LLVM would not see to be the same."""
        key = items.header.ref, str(number(self._function, index))
        if key not in self._checked:
            self._checked[key] = position(self._emitter.exits, length, index)
        return self._checked[key]

    def get_item(self, items: ListRef, index: Any) -> Any:
        length, words = self._header(items)
        return self._load(items, words, self._position(items, length, index))

    def set_item(self, items: ListRef, index: Any, value: Any) -> ListRef:
        length, words = self._changing(items)
        found = self._position(items, length, index)
        self._store(items, words, found, self._admitted(items, value))
        return items

    def append(self, items: ListRef, value: Any) -> ListRef:
        emitter, header = self._emitter, items.header
        self.note_resize(self._layout(items))
        length = self._changing(items).length
        needed = (length + 1) * self._stride(items)
        with self._function.when(needed > read(header, List, "capacity"), is_rare=True):
            if items.may_be_unset:
                emitter.refuse_if(read(header, List, "mark", I8).equals(Mark.LASTING))
            with emitter.leaving_no_garbage():
                emitter.call(making.reserve, emitter.context, header, needed)
        item = self._admitted(items, value)
        self._store(items, read(header, List, "words", PTR), length, item)
        self._set_length(items, length + 1)
        return items

    def pop(self, items: ListRef, index: Any = -1) -> Any:
        if type(index) is not int or index != -1:
            raise NoNativeCodeError
        self.note_resize(self._layout(items))
        length, words = self._changing(items)
        self._emitter.exits.fail_if(length.equals(0))
        self._set_length(items, length - 1)
        return self._load(items, words, length - 1)
