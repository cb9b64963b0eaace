"""Lists in scalar code: the basic accesses, and the table of list operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relight.native.kernels.llvm import I1, I32, I64, PTR, Function, Region, Val
from relight.native.scalar import heap, numbers
from relight.native.scalar.heap import Field
from relight.native.scalar.values import (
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
from relight.types import structural as types
from relight.types.python import VarTupleType
from relight.types.structural import TupleType, Type

_MOST_WIDTH = 63
_LARGEST_INT = (1 << 63) - 1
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

    def new(self, element: Type, length: Val | int = 0) -> ListRef:
        """The caller sets the elements."""
        function, words = self.function, word_types(element)
        if len(words) > _MOST_WIDTH:
            raise NotScalarError(f"the elements of a list have over {_MOST_WIDTH} parts")
        pointers = sum(1 << position for position, word in enumerate(words) if word == PTR)
        layout = (function.constant(I64, value) for value in (len(words), pointers))
        made = ListRef(function.call(PTR, "new_list", self.heap, *layout), element)
        self.made += 1
        self.give_up_if(heap.is_null(made.header))
        self.resize(made, number(function, length))
        return made

    def of(self, element: Type, items: Sequence[Any]) -> ListRef:
        made = self.new(element, len(items))
        for index, item in enumerate(items):
            self.store(made, number(self.function, index), item)
        return made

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
                return sequence_of(concatenate(self, value, element=element).header, type_)
        return value

    def length(self, items: ListRef) -> Val:
        if not isinstance(items, ListRef):
            raise NotScalarError("it reads a list that is not initialised")
        if items.header.ref in self._steady:
            return self._steady[items.header.ref][0]
        self.give_up_if(heap.is_null(items.header))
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

    def _words(self, items: ListRef, index: Val) -> list[Val]:
        width = len(word_types(items.element))
        steady = self._steady.get(items.header.ref)
        data = steady[1] if steady else heap.get(items.header, Field.DATA, PTR)
        first = data.at(I64, index * width)
        return [first.at(I64, position) for position in range(width)]

    def load(self, items: ListRef, index: Val) -> Any:
        places = zip(self._words(items, index), word_types(items.element))
        return unflatten(
            iter([place.load(word, Region.ELEMENTS) for place, word in places]), items.element
        )

    def store(self, items: ListRef, index: Val, value: Any) -> None:
        words = flatten(self.function, self.conformed(value, items.element), items.element)
        for place, word in zip(self._words(items, index), words):
            place.store(word, Region.ELEMENTS)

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
                with self.function.when(~heap.is_null(items.header)):
                    length.set(heap.get(items.header, Field.LENGTH))
                    data.set(heap.get(items.header, Field.DATA, PTR))
                self._steady[items.header.ref] = length.get(), data.get()
        yield
        self._steady = outer

    def changing(self, items: ListRef, keeps_length: bool = False) -> Val:
        """The length of a list that is about to change."""
        length = self.length(items)
        self.changed.add(items.element)
        self.resized += [items.element] * (not keeps_length)
        return length


def get_item(lists: Lists, items: ListRef, index: Any) -> Any:
    return lists.load(items, lists.position(lists.length(items), index))


def set_item(lists: Lists, items: ListRef, index: Any, value: Any) -> ListRef:
    lists.store(items, lists.position(lists.changing(items, keeps_length=True), index), value)
    return items


def _append(lists: Lists, items: ListRef, value: Any) -> ListRef:
    length = lists.changing(items)
    lists.resize(items, length + 1)
    lists.store(items, length, value)
    return items


def pop(lists: Lists, items: ListRef, index: Any) -> Any:
    length = lists.changing(items)
    position = lists.position(length, index)
    value = lists.load(items, position)
    lists.spend(length - position)
    with lists.function.loop(position + 1, length) as later:
        lists.store(items, later - 1, lists.load(items, later))
    heap.put(items.header, Field.LENGTH, length - 1)
    return value


def clamped(index: Val, length: Val, lowest: Val | int, highest: Val) -> Val:
    return (
        (index < 0)
        .select(index + length, index)
        .intrinsic("smax", lowest)
        .intrinsic("smin", highest)
    )


def given_or(function: Function, given: Any, missing: Val | int) -> Val:
    is_present, value = flatten(function, given, types.optional(types.INT))
    return is_present.select(value, missing)


def forward_bounds(length: Val, start: Any, end: Any) -> tuple[Val, Val]:
    """Where a slice with a positive step starts, and where it stops, which is no earlier."""
    first = clamped(given_or(length.function, start, 0), length, 0, length)
    return first, clamped(given_or(length.function, end, length), length, first, length)


def _insert(lists: Lists, items: ListRef, index: Any, value: Any) -> None:
    length = lists.changing(items)
    position = clamped(number(lists.function, index), length, 0, length)
    lists.resize(items, length + 1)
    with lists.each(0, length - position) as moved:
        lists.store(items, length - moved, lists.load(items, length - moved - 1))
    lists.store(items, position, value)


def _copy_into(lists: Lists, target: ListRef, start: Val, source: ListRef, count: Val) -> None:
    with lists.each(0, count) as index:
        lists.store(target, start + index, lists.load(source, index))


def extend(lists: Lists, items: ListRef, more: ListRef) -> ListRef:
    length, count = lists.changing(items), lists.length(more)
    lists.resize(items, length + count)
    _copy_into(lists, items, length, more, count)
    return items


def concatenate(lists: Lists, *parts: ListRef, element: Type | None = None) -> ListRef:
    lengths = [lists.length(part) for part in parts]
    made = lists.new(element or parts[0].element, sum(lengths[1:], lengths[0]))
    for part, start, length in zip(parts, (lengths[0].like(0), lengths[0]), lengths):
        _copy_into(lists, made, start, part, length)
    return made


def repeat(lists: Lists, items: ListRef, times: Any, element: Type | None = None) -> ListRef:
    length, times = lists.length(items), number(lists.function, times).intrinsic("smax", 0)
    lists.give_up_if(times > length.like(heap.MOST_WORDS) / length.intrinsic("smax", 1))
    made = lists.new(element or items.element, length * times)
    # This way round, the usual `[value] * n` is one tight fill.
    with lists.each(0, length) as index:
        value = lists.load(items, index)
        with lists.each(0, times) as copy:
            lists.store(made, copy * length + index, value)
    return made


def _repeat_in_place(lists: Lists, items: ListRef, times: Any) -> ListRef:
    repeated = repeat(lists, items, times)
    clear(lists, items)
    return extend(lists, items, repeated)


def sliced(
    lists: Lists, items: ListRef, start: Any, end: Any, step: Any, element: Type | None = None
) -> ListRef:
    function, length = lists.function, lists.length(items)
    step = number(function, step)
    is_backward = step < 0
    lowest, highest = is_backward.select(step.like(-1), 0), is_backward.select(length - 1, length)

    def bound(given: Any, missing: Val) -> Val:
        is_present, value = flatten(function, given, types.optional(types.INT))
        return is_present.select(clamped(value, length, lowest, highest), missing)

    first = bound(start, is_backward.select(highest, lowest))
    count = numbers.range_length(
        lists.give_up_if, first, bound(end, is_backward.select(lowest, highest)), step
    )
    made = lists.new(element or items.element, count)
    with lists.each(0, count) as index:
        lists.store(made, index, lists.load(items, first + index * step))
    return made


def _saved_slice(lists: Lists, items: ListRef, start: Any, end: Any, step: Any) -> ListRef:
    def bound(given: Any) -> Maybe:
        is_present, value = flatten(lists.function, given, types.optional(types.INT))
        # Old code wrote the largest int for a missing bound.
        return Maybe(is_present & value.differs(_LARGEST_INT), value)

    return sliced(lists, items, bound(start), bound(end), step)


def _reverse(lists: Lists, items: ListRef) -> None:
    length = lists.changing(items)
    with lists.each(0, length / 2) as index:
        mirrored = length - 1 - index
        first, last = lists.load(items, index), lists.load(items, mirrored)
        lists.store(items, index, last)
        lists.store(items, mirrored, first)


def clear(lists: Lists, items: ListRef) -> None:
    lists.changing(items)
    heap.put(items.header, Field.LENGTH, 0)


def _fold(lists: Lists, items: ListRef, initial: Any, step: Callable[[Val, Val], Val]) -> Val:
    length, total = lists.length(items), lists.function.variable(number(lists.function, initial))
    with lists.each(0, length) as index:
        total.set(step(total.get(), number(lists.function, lists.load(items, index))))
    return total.get()


def _sum(lists: Lists, items: ListRef) -> Val:
    lists.length(items)
    zero = 0.0 if items.element is types.FLOAT else 0
    return _fold(
        lists,
        items,
        zero,
        lambda total, item: total + (item.cast("zext", "i64") if item.type == I1 else item),
    )


def _extreme(is_largest: bool, lists: Lists, items: ListRef) -> Val:
    def step(best: Val, item: Val) -> Val:
        if item.type == I1:
            return best | item if is_largest else best & item
        return (item > best if is_largest else item < best).select(item, best)

    return _fold(lists, items, get_item(lists, items, 0), step)


def _contains(lists: Lists, items: ListRef, wanted: Any) -> Val:
    return _fold(
        lists, items, False, lambda found, item: found | item.equals(number(lists.function, wanted))
    )


def _equal(lists: Lists, first: ListRef, second: ListRef) -> Val:
    length = lists.length(first)
    same = lists.function.variable(length.equals(lists.length(second)))
    with lists.each(0, same.get().select(length, 0)) as index:
        same.set(same.get() & lists.load(first, index).equals(lists.load(second, index)))
    return same.get()


OPERATORS: dict[str, Callable[..., Any]] = {
    "aten::len.t": Lists.length,
    "aten::__getitem__.t": get_item,
    "aten::select.t": get_item,
    "aten::_set_item.t": set_item,
    "aten::append.t": _append,
    "aten::pop.t": pop,
    "aten::Delete.t": pop,
    "aten::insert.t": _insert,
    "aten::extend.t": extend,
    "aten::add_.t": extend,
    "aten::add.t": concatenate,
    "aten::list.t": concatenate,
    "aten::copy.t": concatenate,
    "aten::mul.left_t": repeat,
    "aten::mul.right_": lambda lists, times, items: repeat(lists, items, times),
    "aten::mul_.t": _repeat_in_place,
    "aten::slice.t": _saved_slice,
    "aten::reverse.t": _reverse,
    "aten::clear.t": clear,
}
for _kind in ("bool", "int", "float"):
    OPERATORS |= {
        f"aten::sum.{_kind}": _sum,
        f"prim::max.self_{_kind}": functools.partial(_extreme, True),
        f"prim::min.self_{_kind}": functools.partial(_extreme, False),
        f"aten::any.{_kind}": lambda lists, items: _fold(
            lists, items, False, lambda a, b: a | b.differs(0)
        ),
        f"aten::all.{_kind}": lambda lists, items: _fold(
            lists, items, True, lambda a, b: a & b.differs(0)
        ),
        f"aten::__contains__.{_kind}_list": _contains,
        f"aten::eq.{_kind}_list": _equal,
        f"aten::ne.{_kind}_list": lambda lists, first, second: ~_equal(lists, first, second),
    }
