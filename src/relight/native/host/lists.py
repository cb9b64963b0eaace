"""The basic accesses to lists in scalar code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relight.native.host import heap
from relight.native.host.heap import Field
from relight.native.host.values import (
    ListRef,
    Maybe,
    NotScalarError,
    flatten,
    number,
    optional_of,
    sequence_of,
    unflatten,
    word_types,
)
from relight.native.llvm.builder import I1, I32, I64, PTR, AliasSet, Function, Val
from relight.types.python import VarTupleType
from relight.types.structural import TupleType, Type

_MOST_WIDTH = 63
# Some tens of milliseconds, since each look waits for the GIL.
_TRIPS_BETWEEN_SIGNAL_CHECKS = 1 << 24


class Lists:
    """Emits list accesses into `function`. Whatever fails calls `give_up_if`."""

    def __init__(
        self, function: Function, heap_state: Val, give_up_if: Callable[[Val], None]
    ) -> None:
        self.function = function
        self.give_up_if = give_up_if
        self.heap = heap_state
        self.made = 0
        # The element types of the lists that the code changes.
        self.changed: set[Type] = set()
        # One entry for each place where the length of such a list may change.
        self.resized: list[Type] = []
        # The length and the data of the lists that the enclosing loops leave as they are.
        self._steady: dict[str, tuple[Val, Val]] = {}
        # Trips left until the next look for signals.
        self.fuel = function.variable(function.constant(I64, _TRIPS_BETWEEN_SIGNAL_CHECKS))

    def within(
        self, function: Function, heap_state: Val, give_up_if: Callable[[Val], None]
    ) -> Lists:
        """The same kind of accesses, for another function."""
        return Lists(function, heap_state, give_up_if)

    def new(self, element: Type, length: Val | int = 0) -> ListRef:
        """The caller sets the elements."""
        function, words = self.function, word_types(element)
        if len(words) > _MOST_WIDTH:
            raise NotScalarError(f"the elements of a list have over {_MOST_WIDTH} parts")
        pointers = sum(1 << position for position, word in enumerate(words) if word == PTR)
        layout = (function.constant(I64, value) for value in (len(words), pointers))
        made = ListRef(function.call(PTR, "new_list", self.heap, *layout), element)
        self.made += 1
        self.give_up_if(made.header.is_null())
        self.resize(made, number(function, length))
        return made

    def of(self, element: Type, items: Sequence[Any]) -> ListRef:
        made = self.new(element, len(items))
        for index, item in enumerate(items):
            self.store(made, number(self.function, index), item)
        return made

    def joined(self, *parts: ListRef, element: Type | None = None) -> ListRef:
        """A new list with the items of one or two others."""
        lengths = [self.length(part) for part in parts]
        made = self.new(element or parts[0].element, sum(lengths[1:], lengths[0]))
        for part, start, length in zip(parts, (lengths[0].like(0), lengths[0]), lengths):
            self.copy_into(made, start, part, length)
        return made

    def copy_into(self, target: ListRef, start: Val, source: ListRef, count: Val) -> None:
        with self.each(0, count) as index:
            self.store(target, start + index, self.load(source, index))

    def conformed(self, value: Any, type_: Type) -> Any:
        """`value` laid out as a `type_`. Any tuple passes for one of any length and wider items."""
        if not any(isinstance(part, VarTupleType) for part in type_.walk()):
            return value
        if inner := optional_of(type_):
            if isinstance(value, Maybe):
                return Maybe(value.is_present, self.conformed(value.value, inner))
            return self.conformed(value, inner)
        if isinstance(type_, TupleType) and type(value) is tuple and len(value) == len(type_.parts):
            return tuple(map(self.conformed, value, type_.parts))
        if isinstance(type_, VarTupleType):
            (element,) = type_.parts
            if type(value) is tuple:
                return sequence_of(self.of(element, value).header, type_)
            if isinstance(value, ListRef) and value.element != element:
                return sequence_of(self.joined(value, element=element).header, type_)
        return value

    def length(self, items: ListRef) -> Val:
        if not isinstance(items, ListRef):
            raise NotScalarError("it reads a list that is not initialised")
        if items.header.ref in self._steady:
            return self._steady[items.header.ref][0]
        self.give_up_if(items.header.is_null())
        return heap.get(items.header, Field.LENGTH)

    def resize(self, items: ListRef, length: Val) -> None:
        function, words = self.function, length * len(word_types(items.element))
        with function.when(
            length.compare("ugt", heap.MOST_WORDS)
            | (words > heap.get(items.header, Field.CAPACITY)),
            is_rare=True,
        ):
            self.give_up_if(length.compare("ugt", heap.MOST_WORDS))
            self.give_up_if(function.call(I32, "grow", self.heap, items.header, words).equals(0))
        heap.put(items.header, Field.LENGTH, length)

    def shorten(self, items: ListRef, length: Val) -> None:
        heap.put(items.header, Field.LENGTH, length)

    def _words(self, items: ListRef, index: Val) -> list[Val]:
        width = len(word_types(items.element))
        steady = self._steady.get(items.header.ref)
        data = steady[1] if steady else heap.get(items.header, Field.DATA, PTR)
        first = data.at(I64, index * width)
        return [first.at(I64, position) for position in range(width)]

    def load(self, items: ListRef, index: Val) -> Any:
        places = zip(self._words(items, index), word_types(items.element))
        return unflatten(
            iter([place.load(word, AliasSet.ELEMENTS) for place, word in places]), items.element
        )

    def store(self, items: ListRef, index: Val, value: Any) -> None:
        words = flatten(self.function, self.conformed(value, items.element), items.element)
        for place, word in zip(self._words(items, index), words):
            place.store(word, AliasSet.ELEMENTS)

    def differ_at(self, first: ListRef, second: ListRef, index: Val) -> Val:
        """Whether two items differ in any bit. Lists among them are compared by address."""
        differs = self.function.constant(I1, False)
        pairs = zip(self._words(first, index), self._words(second, index))
        for places, word in zip(pairs, word_types(first.element)):
            one, other = (
                at.load(I64 if word.is_float else word, AliasSet.ELEMENTS) for at in places
            )
            differs |= one.differs(other)
        return differs

    def position(self, length: Val, index: Any) -> Val:
        """`index` counted from the front, and checked."""
        index = number(self.function, index)
        found = self.function.variable(index)
        # One comparison for the usual index, which is neither negative nor too large.
        with self.function.when(index.compare("uge", length), is_rare=True):
            found.set(index + length)
            self.give_up_if(found.get().compare("uge", length))
        return found.get()

    def spend(self, trips: Val | int) -> None:
        self.fuel.set(self.fuel.get() - trips)

    def check_signals(self) -> None:
        self.spend(1)
        with self.function.when(self.fuel.get() < 0, is_rare=True):
            self.fuel.set(self.function.constant(I64, _TRIPS_BETWEEN_SIGNAL_CHECKS))
            self.give_up_if(self.function.call(I32, "check_signals") < 0)

    @contextmanager
    def each(self, start: Val | int, end: Val) -> Iterator[Val]:
        self.spend(end)
        with self.function.loop(start, end) as index:
            yield index

    @contextmanager
    def holding_steady(self, candidates: Sequence[ListRef]) -> Iterator[None]:
        """Reads these headers once. LLVM would not move the loads above a loop's bounds checks."""
        outer, self._steady = self._steady, dict(self._steady)
        for items in candidates:
            if items.header.ref not in self._steady:
                length = self.function.variable(self.function.constant(I64, 0))
                data = self.function.variable(items.header)
                with self.function.when(~items.header.is_null()):
                    length.set(heap.get(items.header, Field.LENGTH))
                    data.set(heap.get(items.header, Field.DATA, PTR))
                self._steady[items.header.ref] = length.get(), data.get()
        yield
        self._steady = outer

    def changing(self, items: ListRef, keeps_length: bool = False) -> Val:
        """The length of a list that is about to change."""
        length = self.length(items)
        self.changed.add(items.element)
        if not keeps_length:
            self.resized.append(items.element)
        return length
