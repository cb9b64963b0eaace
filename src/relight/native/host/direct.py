"""Scalar code that works on Python's lists as they are, for a short loop over long lists.

An access takes ten times as long as on a native list, but nothing is copied. The code holds the
GIL, and so has fuel for only a few trips. A *journal*, a Python list of `list, action, item`
triples, keeps alive whatever the code may still refer to, and tells how to take its changes back.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relight.native.host import heap
from relight.native.host.boxing import Boxing, address_of, new_reference, tuple_item
from relight.native.host.heap import Heap
from relight.native.host.lists import Lists
from relight.native.host.values import ListRef, NotScalarError, number, sequence_of
from relight.native.llvm.builder import I32, I64, PTR, VOID, Function, Val
from relight.types.python import VarTupleType
from relight.types.structural import Type


class _Action(enum.IntEnum):
    """Any other action is the position of an item that was replaced."""

    KEPT = -1
    APPENDED = -2
    POPPED = -3


class DirectLists(Lists):
    """A list's `header` is the Python list. For a tuple, it is a list of the same items."""

    def __init__(
        self, function: Function, heap_state: Val, give_up_if: Callable[[Val], None]
    ) -> None:
        super().__init__(function, heap_state, give_up_if)
        self.boxing = _DirectBoxing(self)

    def within(
        self, function: Function, heap_state: Val, give_up_if: Callable[[Val], None]
    ) -> Lists:
        inner = DirectLists(function, heap_state, give_up_if)
        inner.boxing.classes = self.boxing.classes
        return inner

    def start(self, classes: Val) -> None:
        journal = self.function.call(PTR, "PyList_New", self.function.word(0))
        self.give_up_if(journal.is_null())
        heap.put(self.heap, Heap.JOURNAL, journal)
        heap.put(self.heap, Heap.CLASSES, classes)

    def end(self, restores: bool) -> None:
        self.function.call(VOID, "end_journal", self.heap, self.function.word(int(restores)))

    def _note(self, python_list: Val, action: Val | int, item: Val | None = None) -> None:
        function = self.function
        entry = python_list, function.word(action), item or address_of(function, None)
        self.give_up_if(function.call(I32, "note", self.heap, *entry).differs(0))

    def keep(self, python_object: Val) -> Val:
        self._note(python_object, int(_Action.KEPT))
        return python_object

    def adopt(self, made: Val) -> Val:
        """Hands a new reference over to the journal."""
        self.give_up_if(made.is_null())
        self.keep(made)
        self.function.call(VOID, "Py_DecRef", made)
        return made

    def new(self, element: Type, length: Val | int = 0) -> ListRef:
        function = self.function
        made = ListRef(self.adopt(function.call(PTR, "PyList_New", function.word(0))), element)
        self.resize(made, number(function, length))
        return made

    def length(self, items: ListRef) -> Val:
        if not isinstance(items, ListRef):
            raise NotScalarError("it reads a list that is not initialised")
        self.give_up_if(items.header.is_null())
        return self.function.call(I64, "PyList_Size", items.header)

    def resize(self, items: ListRef, length: Val) -> None:
        function, old = self.function, self.length(items)
        self.give_up_if(length.compare("ugt", heap.MOST_WORDS))
        self.spend((length - old).intrinsic("smax", old - length))
        with function.loop(old, length):
            appended = function.call(I32, "PyList_Append", items.header, address_of(function, None))
            self.give_up_if(appended.differs(0))
            self._note(items.header, int(_Action.APPENDED))
        with function.loop(length, old):
            last = self._item(items, self.length(items) - 1)
            self._note(items.header, int(_Action.POPPED), last)
            _drop_last(items.header)

    shorten = resize

    def _item(self, items: ListRef, index: Val) -> Val:
        # Making an object may run a finalizer, and so let another thread shorten the list.
        self.give_up_if(index.compare("uge", self.length(items)))
        return self.function.call(PTR, "PyList_GetItem", items.header, index)

    def load(self, items: ListRef, index: Val) -> Any:
        return self.boxing.unbox(self._item(items, index), items.element, self.function.null)

    def store(self, items: ListRef, index: Val, value: Any) -> None:
        function, element = self.function, items.element
        item = self.adopt(self.boxing.box(function, self.conformed(value, element), element))
        self._note(items.header, index, self._item(items, index))
        function.call(I32, "PyList_SetItem", items.header, index, new_reference(item))

    def spend(self, trips: Val | int) -> None:
        super().spend(trips)
        self.give_up_if(self.fuel.get() < 0)

    def check_signals(self) -> None:
        self.spend(1)

    @contextmanager
    def holding_steady(self, candidates: Sequence[ListRef]) -> Iterator[None]:
        yield


class _DirectBoxing(Boxing):
    _lists: DirectLists

    def _class(self, function: Function, class_: type) -> Val:
        position = self.classes.setdefault(class_, len(self.classes))
        return tuple_item(heap.get(self._lists.heap, Heap.CLASSES, PTR), position)

    def _unbox_list(self, value: Val, element: Type, seen: Val) -> ListRef:
        self._require_type(value, list)
        return ListRef(self._lists.keep(value), element)

    def _unbox_tuple(self, value: Val, type_: VarTupleType, seen: Val) -> ListRef:
        self._require_type(value, type_.python_class or tuple)
        self._lists.spend(self._function.call(I64, "PyTuple_Size", value))
        items = self._lists.adopt(self._function.call(PTR, "PySequence_List", value))
        return sequence_of(items, type_)

    def _box_list(self, header: Val, element: Type) -> Val:
        return new_reference(header.is_null().select(address_of(header.function, None), header))


def _drop_last(python_list: Val) -> None:
    function = python_list.function
    length = function.call(I64, "PyList_Size", python_list)
    function.call(I32, "PyList_SetSlice", python_list, length - 1, length, function.null)


def _note() -> Function:
    """`(heap, list, action, item)`, giving -1 if memory has run out."""
    function = Function("note", I32, [PTR, PTR, I64, PTR], "noinline")
    state, python_list, action, item = function.parameters
    journal, boxed = (
        heap.get(state, Heap.JOURNAL, PTR),
        function.call(PTR, "PyLong_FromLongLong", action),
    )
    status = function.variable(boxed.is_null().cast("sext", "i32"))
    for part in (python_list, boxed, item):
        with function.when(status.get().equals(0)):
            status.set(function.call(I32, "PyList_Append", journal, part))
    function.call(VOID, "Py_DecRef", boxed)
    function.return_(status.get())
    return function


def _end_journal() -> Function:
    """`(heap, whether to take the changes back)`."""
    function = Function("end_journal", VOID, [PTR, I64], "noinline")
    state, restores = function.parameters
    journal = heap.get(state, Heap.JOURNAL, PTR)
    with function.when(~journal.is_null()):
        count = function.call(I64, "PyList_Size", journal) / 3
        with function.loop(0, count * restores) as undone:
            first = (count - undone - 1) * 3
            python_list, boxed, item = (
                function.call(PTR, "PyList_GetItem", journal, first + part) for part in range(3)
            )
            action = function.call(I64, "PyLong_AsLongLong", boxed)
            with function.when(action.equals(int(_Action.APPENDED))):
                _drop_last(python_list)
            with function.when(action.equals(int(_Action.POPPED))):
                function.call(I32, "PyList_Append", python_list, item)
            with (
                function.when(action > -1),
                function.when(action < function.call(I64, "PyList_Size", python_list)),
            ):
                function.call(I32, "PyList_SetItem", python_list, action, new_reference(item))
        function.call(VOID, "Py_DecRef", journal)
    function.return_()
    return function


def runtime_functions() -> list[Function]:
    return [_note(), _end_journal()]
