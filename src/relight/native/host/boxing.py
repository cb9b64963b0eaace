"""Converts between Python objects and the values of scalar code, through CPython's C API."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from relight.native.host import heap, tagged
from relight.native.host.heap import Field
from relight.native.host.lists import Lists
from relight.native.host.values import (
    ListRef,
    Maybe,
    flatten,
    is_tagged,
    optional_of,
    sequence_of,
    unflatten,
    zeros,
)
from relight.native.llvm.builder import F64, I1, I8, I32, I64, PTR, VOID, Function, Val
from relight.types import structural as types
from relight.types.python import VarTupleType
from relight.types.structural import ListType, TupleType, Type
from relight.values.objects import UNINITIALIZED

_PYTHON_TYPES: dict[Type, type] = {
    types.INT: int,
    types.FLOAT: float,
    types.BOOL: bool,
    types.NONE: type(None),
}
# Unboxing a list takes as long as this many of its items.
ITEMS_PER_LIST = 32


def address_of(function: Function, python_object: object) -> Val:
    return function.pointer(id(python_object))


def is_object(value: Val, python_object: object) -> Val:
    return value.equals(address_of(value.function, python_object))


def new_reference(python_object: Val) -> Val:
    python_object.function.call(VOID, "Py_IncRef", python_object)
    return python_object


def none(function: Function) -> Val:
    return new_reference(address_of(function, None))


def tuple_item(python_tuple: Val, position: int) -> Val:
    function = python_tuple.function
    return function.call(PTR, "PyTuple_GetItem", python_tuple, function.constant(I64, position))


def new_tuple(function: Function, items: list[Val]) -> Val:
    """Takes over the references to `items`."""
    made = function.call(PTR, "PyTuple_New", function.constant(I64, len(items)))
    with function.when(~made.is_null()):
        for position, item in enumerate(items):
            function.call(I32, "PyTuple_SetItem", made, function.constant(I64, position), item)
    return made


def _converted(items: Val, class_: Val) -> Val:
    """`class_(items)`. Takes over the reference, and passes on a failure or the None of no list."""
    function = items.function
    result = function.variable(items)
    with function.when(~items.is_null() & ~is_object(items, None)):
        result.set(function.call(PTR, "PyObject_CallOneArg", class_, items))
        function.call(VOID, "Py_DecRef", items)
    return result.get()


def _class_of(value: Val) -> Val:
    return value.at(I8, object.__basicsize__ - heap.WORD_BYTES).load(PTR)


class Boxing:
    """Unboxing takes exact types only, and gives up on anything else."""

    def __init__(self, lists: Lists, changed: Collection[Type] = ()) -> None:
        """`changed` has the element types of the lists that the code will turn out to change."""
        self._lists = lists
        self._changed = changed
        self._function = lists.function
        self._boxers: dict[Type, str] = {}
        # A program's own classes, which each function gets as a tuple in its first parameter.
        # With their addresses in the code, equal programs could not share it.
        self.classes: dict[type, int] = {}

    def _class(self, function: Function, class_: type) -> Val:
        if class_ in (tuple, list, *_PYTHON_TYPES.values()):
            return address_of(function, class_)
        position = self.classes.setdefault(class_, len(self.classes))
        return tuple_item(function.parameters[0], position)

    def _require_type(self, value: Val, kind: type) -> None:
        self._lists.give_up_if(_class_of(value).differs(self._class(value.function, kind)))

    def unbox(self, value: Val, type_: Type, seen: Val) -> Any:
        """`seen` is a dict of the lists met so far, or None where lists are passed as copies."""
        function, give_up_if = self._function, self._lists.give_up_if
        if inner := optional_of(type_):
            return self.unbox_unless(None, value, inner, seen)
        if isinstance(type_, ListType):
            return self._unbox_list(value, type_.element, seen)
        if isinstance(type_, VarTupleType):
            return self._unbox_tuple(value, type_, seen)
        if is_tagged(type_):
            return self._unbox_number(value, type_.parts, seen)
        if type_ is types.NEVER:
            give_up_if(function.constant(I1, True))
            return UNINITIALIZED
        if isinstance(type_, TupleType):
            self._require_type(value, type_.python_class or tuple)
            give_up_if(function.call(I64, "PyTuple_Size", value).differs(len(type_.parts)))
            return tuple(
                [self.unbox(tuple_item(value, i), part, seen) for i, part in enumerate(type_.parts)]
            )
        self._require_type(value, _PYTHON_TYPES[type_])
        if type_ is types.INT:
            overflow = function.variable(function.constant(I32, 0))
            result = function.call(I64, "PyLong_AsLongLongAndOverflow", value, overflow.address)
            give_up_if(overflow.get().differs(0))
            return result
        if type_ is types.FLOAT:
            return function.call(F64, "PyFloat_AsDouble", value)
        return is_object(value, True) if type_ is types.BOOL else None

    def unbox_unless(self, absent: object, value: Val, type_: Type, seen: Val) -> Maybe:
        function = self._function
        is_present = ~is_object(value, absent)
        words = [function.variable(word) for word in zeros(function, type_)]
        with function.when(is_present):
            for variable, word in zip(
                words, flatten(function, self.unbox(value, type_, seen), type_)
            ):
                variable.set(word)
        return Maybe(is_present, unflatten(iter([word.get() for word in words]), type_))

    def _unbox_number(self, value: Val, kinds: Sequence[Type], seen: Val) -> Any:
        first, *others = kinds
        if not others:
            return self.unbox(value, first, seen)
        return tagged.either(
            is_object(_class_of(value), _PYTHON_TYPES[first]),
            lambda: self.unbox(value, first, seen),
            lambda: self._unbox_number(value, others, seen),
        )

    def _unbox_items(self, value: Val, getter: str, made: ListRef, seen: Val) -> None:
        with self._function.loop(0, self._lists.length(made)) as index:
            item = self._function.call(PTR, getter, value, index)
            self._lists.store(made, index, self.unbox(item, made.element, seen))

    def _unbox_tuple(self, value: Val, type_: VarTupleType, seen: Val) -> ListRef:
        self._require_type(value, type_.python_class or tuple)
        made = self._lists.new(type_.parts[0], self._function.call(I64, "PyTuple_Size", value))
        self._unbox_items(value, "PyTuple_GetItem", made, seen)
        return sequence_of(made.header, type_)

    def _unbox_list(self, value: Val, element: Type, seen: Val) -> ListRef:
        function, lists = self._function, self._lists
        self._require_type(value, list)
        boxer = Val(function, PTR, f"@{self._boxer(element)}")
        is_shared, header = ~is_object(seen, None), function.variable(function.null)
        with function.when(is_shared):
            known = self._with_key(
                value, lambda key: function.call(PTR, "PyDict_GetItem", seen, key)
            )
            with function.when(~known.is_null()):
                header.set(function.call(PTR, "PyLong_AsVoidPtr", known))
                # An empty list passes for any type, but has one layout here.
                lists.give_up_if(heap.get(header.get(), Field.PENDING_BOXER, PTR).differs(boxer))
        with function.when(header.get().is_null()):
            length = function.call(I64, "PyList_Size", value)
            with function.when(is_shared):
                self.take_allowance(length + ITEMS_PER_LIST)
            made = lists.new(element, length)
            header.set(made.header)
            with function.when(is_shared):
                heap.put(made.header, Field.ORIGIN, new_reference(value))
                heap.put(made.header, Field.PENDING_BOXER, boxer)
                self._with_key(
                    value,
                    lambda key: self._with_key(
                        made.header,
                        lambda entry: function.call(I32, "PyDict_SetItem", seen, key, entry),
                    ),
                )
            self._unbox_items(value, "PyList_GetItem", made, seen)
            if element in self._changed:
                with function.when(is_shared):
                    heap.put(made.header, Field.SNAPSHOT, lists.joined(made).header)
        return ListRef(header.get(), element)

    def take_allowance(self, items: Val) -> None:
        """Until the body starts, the fuel is the number of items that may still be unboxed."""
        self._lists.spend(items)
        self._lists.give_up_if(self._lists.fuel.get() < 0)

    def _with_key(self, pointer: Val, use: Callable[[Val], Val]) -> Val:
        """Calls `use` with the address as a Python int."""
        key = self._function.call(PTR, "PyLong_FromVoidPtr", pointer)
        result = use(key)
        self._function.call(VOID, "Py_DecRef", key)
        return result

    def _boxer(self, element: Type) -> str:
        return self._boxers.setdefault(element, f"box_list{len(self._boxers)}")

    def box(self, function: Function, value: Any, type_: Type) -> Val:
        """A new reference."""
        words = flatten(function, value, type_)
        if inner := optional_of(type_):
            result = function.variable(function.null)
            present, absent = function.branches(words[0])
            with present:
                result.set(self.box(function, unflatten(iter(words[1:]), inner), inner))
            with absent:
                result.set(none(function))
            return result.get()
        if isinstance(type_, TupleType):
            parts = zip(unflatten(iter(words), type_), type_.parts)
            made = new_tuple(function, [self.box(function, item, part) for item, part in parts])
            class_ = type_.python_class
            return _converted(made, self._class(function, class_)) if class_ else made
        if isinstance(type_, VarTupleType):
            items = self._box_list(words[0], type_.parts[0])
            return _converted(items, self._class(function, type_.python_class or tuple))
        if is_tagged(type_):
            return self._box_number(unflatten(iter(words), type_))
        if isinstance(type_, ListType):
            return self._box_list(words[0], type_.element)
        if type_ is types.BOOL:
            return new_reference(
                words[0].select(address_of(function, True), address_of(function, False))
            )
        maker = "PyLong_FromLongLong" if type_ is types.INT else "PyFloat_FromDouble"
        return function.call(PTR, maker, *words) if words else none(function)

    def _box_list(self, header: Val, element: Type) -> Val:
        function = header.function
        return function.call(PTR, self._boxer(element), function.parameters[0], header)

    def _box_number(self, value: tagged.Tagged) -> Val:
        function = value.function
        result = function.variable(function.null)
        for kind in tagged.KINDS:
            with function.when(value.tag.equals(tagged.TAGS[kind])):
                result.set(self.box(function, tagged.projected(value, kind), kind))
        return result.get()

    def check_lengths(self) -> None:
        """Gives up if another thread has resized a list in a way that `write_back` would undo."""
        function = self._function
        with heap.each_list(self._lists.heap) as header:
            snapshot = heap.get(header, Field.SNAPSHOT, PTR)
            with function.when(~snapshot.is_null()):
                before, ours = (heap.get(each, Field.LENGTH) for each in (snapshot, header))
                theirs = function.call(I64, "PyList_Size", heap.get(header, Field.ORIGIN, PTR))
                self._lists.give_up_if(
                    (theirs < before) | ((theirs > before) & ours.differs(before))
                )

    def write_back(self) -> None:
        """Stores the items that have changed to the Python lists that were passed in."""
        function = self._function
        with heap.each_list(self._lists.heap) as header:
            boxer = heap.get(header, Field.PENDING_BOXER, PTR)
            with function.when(~boxer.is_null()):
                made = function.call(PTR, boxer, function.parameters[0], header)
                function.call(VOID, "Py_DecRef", made)

    def functions(self) -> list[Function]:
        made: list[Function] = []
        # Making one may ask for another.
        while len(made) < len(self._boxers):
            made.append(self._list_boxer(*list(self._boxers.items())[len(made)]))
        return made

    def _list_boxer(self, element: Type, name: str) -> Function:
        """Gives the same Python list each time, so that lists which alias here do so there."""
        function = Function(name, PTR, [PTR, PTR], "noinline")
        _, header = function.parameters
        with function.when(header.is_null()):
            function.return_(none(function))
        origin = heap.get(header, Field.ORIGIN, PTR)
        lists, items = Lists(function, header, lambda condition: None), ListRef(header, element)
        with function.when(~origin.is_null()):
            if element in self._changed:
                with function.when(~heap.get(header, Field.PENDING_BOXER, PTR).is_null()):
                    heap.put(header, Field.PENDING_BOXER, 0)
                    self._store_changes(lists, items, origin)
            function.return_(new_reference(origin))
        made = self._boxed_items(lists, items, function.word(0))
        with function.when(~made.is_null()):
            heap.put(header, Field.ORIGIN, new_reference(made))
        function.return_(made)
        return function

    def _boxed_items(self, lists: Lists, items: ListRef, start: Val) -> Val:
        """A new Python list of the items from `start` on, or null."""
        function, length = lists.function, lists.length(items)
        made = function.call(PTR, "PyList_New", length - start)
        with function.when(~made.is_null()), function.loop(start, length) as index:
            item = self.box(function, lists.load(items, index), items.element)
            function.call(I32, "PyList_SetItem", made, index - start, item)
        return made

    def _store_changes(self, lists: Lists, items: ListRef, origin: Val) -> None:
        function = lists.function
        snapshot = ListRef(heap.get(items.header, Field.SNAPSHOT, PTR), items.element)
        before, length = lists.length(snapshot), lists.length(items)
        common = before.intrinsic("smin", length)
        with (
            function.loop(0, common) as index,
            function.when(lists.differ_at(items, snapshot, index)),
        ):
            item = self.box(function, lists.load(items, index), items.element)
            with function.when(~item.is_null()):
                function.call(I32, "PyList_SetItem", origin, index, item)
        with function.when(length.differs(before)):
            tail = self._boxed_items(lists, items, common)
            function.call(I32, "PyList_SetSlice", origin, common, before, tail)
            function.call(VOID, "Py_DecRef", tail)
