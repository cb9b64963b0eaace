"""The accesses to lists that are written in line. `list_routines` has the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from relight.native.host.cells import Cells
from relight.native.host.emitter import Emitter, Trouble, read, write
from relight.native.host.exits import Exits
from relight.native.host.values import (
    Boxed,
    ListRef,
    NoNativeCodeError,
    item_tag_of,
    number,
    serial_numbers,
)
from relight.native.llvm.builder import F64, I8, I64, PTR, AliasSet, Section, Val
from relight.native.runtime import lists, making
from relight.native.runtime.values import MIXED, List, Mark
from relight.types.structural import BOOL, FLOAT, Type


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
        # The item tags of the lists that it may resize. `MIXED` stands for any list at all.
        self.resized: set[int] = set()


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


class Lists:
    def __init__(self, emitter: Emitter, cells: Cells) -> None:
        self._emitter, self._function, self._cells = emitter, emitter.function, cells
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
            if loop.resized.isdisjoint((MIXED, item_tag_of(items.element))):
                if (key := (items.header.ref, is_write)) not in hoisted:
                    with function.within(loop.entry):
                        hoisted[key] = self._header(items, is_write)
                found = hoisted[key]
            else:
                with function.within(section):
                    found = self._read_header(items, is_write)
            section += [f"{a.ref} = bitcast {b} to {a.type}" for a, b in zip(header, found)]

    def forget_positions(self) -> None:
        self._checked.clear()

    def note_resize(self, item_tag: int = MIXED) -> None:
        self.forget_positions()
        for loop in self._loops:
            loop.resized.add(item_tag)

    def _header(self, items: ListRef, is_write: bool = False) -> Header:
        function, loop = self._function, self._loops[-1] if self._loops else None
        is_older = loop is not None and items.serial_number < loop.serial_number
        if not (loop and is_older) or item_tag_of(items.element) == MIXED:
            return self._read_header(items, is_write)
        names = zip((I64, PTR), function.labels(2))
        header = Header(*(Val(function, type_, f"%{name}") for type_, name in names))
        loop.accesses.append(_Access(items, is_write, function.section(), header))
        return header

    def _read_header(self, items: ListRef, is_write: bool) -> Header:
        if is_write:
            self._emitter.mark_changed(items.header, List)
        return Header(read(items.header, List, "length"), read(items.header, List, "words", PTR))

    def length(self, items: ListRef) -> Val:
        return self._header(items).length

    def _changing(self, items: ListRef) -> Header:
        """A borrowed list became the call's own as it was typed. An unset one has no room."""
        self._emitter.pool.changed.add(item_tag_of(items.element))
        return self._header(items, is_write=True)

    def _load(self, items: ListRef, words: Val, index: Val) -> Any:
        if item_tag_of(items.element) == MIXED:
            return Boxed(*self._emitter.call(making.list_item, items.header, index))
        word = words.at(I64, index).load(F64 if items.element is FLOAT else I64, AliasSet.ELEMENTS)
        return word.differs(0) if items.element is BOOL else word

    def _admitted(self, items: ListRef, value: Any) -> Boxed | Val:
        """`value` as `_store` takes it."""
        emitter = self._emitter
        if item_tag_of(items.element) != MIXED:
            word = number(self._function, self._cells.conform(value, items.element))
            return word.cast("zext", "i64") if items.element is BOOL else word
        boxed = self._cells.box(value)
        args = emitter.context, items.header, boxed.tag
        emitter.call(lists.admit, *args, trouble=Trouble.WRONG_TYPE)
        return boxed

    def _store(self, items: ListRef, words: Val, index: Val, item: Boxed | Val) -> None:
        if isinstance(item, Boxed):
            self._emitter.call(lists.store_item, items.header, index, item.cell)
        else:
            words.at(I64, index).store(item, AliasSet.ELEMENTS)

    def of(self, element: Type, values: Sequence[Any]) -> ListRef:
        emitter, word = self._emitter, self._function.word
        header = emitter.call(making.new_list, emitter.context, item_tag_of(element), len(values))
        made, words = ListRef(header, element, False), read(header, List, "words", PTR)
        is_mixed = item_tag_of(element) == MIXED
        for index, value in enumerate(values):
            item = self._cells.box(value) if is_mixed else self._admitted(made, value)
            self._store(made, words, word(index), item)
        write(header, List, "length", word(len(values)))
        return made

    def unpack(self, items: ListRef, count: int) -> list[Any]:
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
        self.note_resize(item_tag_of(items.element))
        length = self._changing(items).length
        with self._function.when(length.equals(read(header, List, "capacity")), is_rare=True):
            if items.may_be_unset:
                emitter.refuse_if(read(header, List, "mark", I8).equals(Mark.LASTING))
            with emitter.leaving_no_garbage():
                emitter.call(making.reserve, emitter.context, header, length + 1)
        item = self._admitted(items, value)
        self._store(items, read(header, List, "words", PTR), length, item)
        write(header, List, "length", length + 1)
        return items

    def pop(self, items: ListRef, index: Any = -1) -> Any:
        if type(index) is not int or index != -1:
            raise NoNativeCodeError
        self.note_resize(item_tag_of(items.element))
        length, words = self._changing(items)
        self._emitter.exits.fail_if(length.equals(0))
        write(items.header, List, "length", length - 1)
        return self._load(items, words, length - 1)
