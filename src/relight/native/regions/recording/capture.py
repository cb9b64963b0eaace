"""Takes in what a call reads from outside, and writes the guards that a later call must pass.

A *stable* value is one that cannot be replaced without the plan being told. Anything else is
fetched and checked on every call, by the code written here.
"""

from __future__ import annotations

import struct
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterator, MappingView
from typing import Any, NamedTuple

from relight.errors import an
from relight.interpreter.writer import FunctionWriter
from relight.native.entry_protocol import MISS
from relight.native.regions.recording.symbol_choice import CallSymbols
from relight.native.regions.recording.tracer import Tracer, storage_of
from relight.native.regions.trace import Node
from relight.tensor import dtypes
from relight.tensor.core import UNMARKED, Marks, Number, Tensor, Watcher, adopt
from relight.tensor.primitive import UntraceableError
from relight.tensor.quantization import retyped, stored_as
from relight.values.capsules import PackedClass
from relight.values.futures import Future
from relight.values.objects import UNINITIALIZED, Object
from relight.values.references import RRef
from relight.values.traversal import reachable

_MOST_ITEMS = 1024
# Of guards, and of the look-ups for them. Lists of lists would otherwise make millions.
_MOST_LINES = 1 << 15


def _bits(number: complex) -> bytes:
    return struct.pack("dd", number.real, number.imag)


def require_replayable(value: Any) -> None:
    """A plan can neither guard these nor make them anew for each call."""
    if isinstance(value, (set, frozenset, Iterator, MappingView, OrderedDict, BaseException, RRef)):
        raise UntraceableError(f"{an(type(value).__name__)} goes into it or comes out")


class Place(NamedTuple):
    """Where a value comes from: `code` is a name for it, and `key` outlasts this recording."""

    code: str
    key: Hashable
    is_stable: bool = False
    is_argument: bool = False
    # False for an argument, and for all that is reached through one.
    is_state: bool = True


class Captured(NamedTuple):
    place: Place
    real: Any
    stand_in: Any


class Capture:
    def __init__(self, tracer: Tracer, watcher: Watcher, symbols: CallSymbols) -> None:
        self.writer = FunctionWriter()
        self._tracer = tracer
        self._watcher = watcher
        self.symbols = symbols
        self._by_real: dict[int, Captured] = {}
        # Tensors, lists, dicts, objects and changing numbers, by the id of their stand-ins.
        self.captured: dict[int, Captured] = {}
        self.by_leaf: dict[Node, Captured] = {}
        # What each list and dict held at first.
        self.contents: dict[int, Any] = {}
        # Whether it reads any part of a module that can change without the plan being told.
        self.reads_state = False
        # Set for code that asks about gradients: the marks that each stand-in had at first.
        self.marks: dict[Tensor, Marks] | None = None

    def stand_ins(self) -> list[Any]:
        return [entry.stand_in for entry in self.captured.values()]

    def guard(self, condition: str) -> None:
        if len(self.writer.lines) > _MOST_LINES:
            raise UntraceableError("it reads too many values to check them on each call")
        self.writer.line(f"if not ({condition}): return {self.writer.bind(MISS)}")

    def argument(self, position: int, code: str, value: Any) -> Any:
        return self._take(value, Place(code, position, is_argument=True, is_state=False))

    def receiver(self, value: Object) -> Any:
        """The entry holds it weakly, since the plan has to go when its receiver does."""
        code = self.writer.assign(self.writer.call(weakref.ref(value)))
        return self._take(value, Place(code, id(value), is_stable=True))

    def stable(self, value: Any) -> Any:
        return self._take(value, Place(self.writer.bind(value), id(value), is_stable=True))

    def slot(self, owner: Object, slot: int) -> Any:
        place = self.captured[id(owner)].place
        if place.is_stable and slot not in owner.volatile:
            owner.watch(slot, self._watcher)
            return self.stable(owner.slots[slot])
        code = self.writer.assign(f"{place.code}.slots[{slot}]")
        self.reads_state |= place.is_state
        return self._take(
            owner.slots[slot], Place(code, (place.key, slot), is_state=place.is_state)
        )

    def symbol_of(self, leaf: Node) -> Any:
        """The symbol for an input that is an int, if it may have one."""
        place, value, _ = self.by_leaf[leaf]
        return self.symbols.of_int(place.key, place.code, value) if type(value) is int else None

    def fix_number(self, number: Number) -> Any:
        """Guards an input number by its value after all, and gives that."""
        place, value, _ = self.captured[id(number)]
        self._guard_equal(place.code, value)
        return value

    def _take(self, value: Any, place: Place, may_vary: bool = True) -> Any:
        if isinstance(value, Future):
            raise UntraceableError("it holds a future")
        require_replayable(value)
        if isinstance(value, tuple):
            self._guard_shape(value, place)
            return type(value)(
                self._take(item, self._item(place, i, item), may_vary)
                for i, item in enumerate(value)
            )
        if not isinstance(value, (Tensor, Object, list, dict)):
            return value if place.is_stable else self._scalar(value, place, may_vary)
        if known := self._by_real.get(id(value)):
            if not (place.is_stable and known.place.is_stable):
                self.guard(f"{place.code} is {known.place.code}")
            return known.stand_in
        if isinstance(value, Tensor):
            return self._tensor(value, place)
        if isinstance(value, Object):
            return self._object(value, place)
        return self._container(value, place)

    def _note(self, place: Place, real: Any, stand_in: Any) -> Captured:
        entry = self._by_real[id(real)] = self.captured[id(stand_in)] = Captured(
            place, real, stand_in
        )
        return entry

    def _guard_equal(self, code: str, value: Any) -> None:
        bind = self.writer.bind
        if value is None or value is UNINITIALIZED or isinstance(value, bool):
            self.guard(f"{code} is {bind(value)}")
        elif isinstance(value, complex) or (isinstance(value, float) and not abs(value) > 0):
            # `==` cannot tell the signs of zeros or of NaNs apart.
            is_same = f"{bind(_bits)}({code}) == {bind(_bits(value))}"
            self.guard(f"type({code}) is {bind(type(value))} and {is_same}")
        else:
            self.guard(f"type({code}) is {bind(type(value))} and {code} == {bind(value)}")

    def _scalar(self, value: Any, place: Place, may_vary: bool) -> Any:
        if not (may_vary and self.symbols.history.scalar_changes(place.key, value)):
            self._guard_equal(place.code, value)
            return value
        in_range = f" and {-1 << 63} <= {place.code} < {1 << 63}" if isinstance(value, int) else ""
        self.guard(f"type({place.code}) is {self.writer.bind(type(value))}{in_range}")
        real = adopt(value, dtypes.of_scalar(value, dtypes.FLOAT64))
        number = self._tracer.admit(Number(real.storage, real.dtype, (), ()), is_constant=False)
        self.captured[id(number)] = self.by_leaf[storage_of(number).leaf] = Captured(
            place, value, number
        )
        return number

    def _tensor(self, tensor: Tensor, place: Place) -> Tensor:
        watchers = tensor.storage.watchers if place.is_stable else None
        if watchers is not None:
            watchers.add(self._watcher)
        elif not (place.is_stable or place.is_argument):
            self.guard(f"type({place.code}) is {self.writer.bind(Tensor)}")
        self.reads_state |= place.is_state and watchers is None
        form = None if watchers is not None else self.symbols.layout(place.key, place.code, tensor)
        stand_in = self._tracer.admit(tensor, watchers is not None, form)
        leaf = storage_of(retyped(stand_in, stored_as(tensor.dtype).real)).leaf
        self.by_leaf[leaf] = self._note(place, tensor, stand_in)
        if self.marks is not None:
            stand_in.marks = self.marks[stand_in] = self._marks(tensor, place, watchers is not None)
        return stand_in

    def _marks(self, tensor: Tensor, place: Place, is_watched: bool) -> Marks:
        marks, bind = tensor.marks, self.writer.bind
        if not is_watched:
            # An argument may be an array, which has none.
            found = f"getattr({place.code}, 'marks', {bind(UNMARKED)})"
            same = (
                f"is {bind(marks)}"
                if marks is UNMARKED
                else f".summary() == {bind(marks.summary())}"
            )
            self.guard(f"{found} {same}")
        if marks.grad is None:
            return marks
        self.reads_state |= place.is_state
        code = self.writer.assign(f"{place.code}.marks.grad")
        held = Place(code, (place.key, "grad"), is_state=place.is_state)
        return marks._replace(grad=self._take(marks.grad, held))

    def _object(self, value: Object, place: Place) -> Object:
        code, bind = place.code, self.writer.bind
        is_packed = isinstance(value.type, PackedClass)
        if is_packed:
            value.watch(0, self._watcher)
        if (value.type.is_module or is_packed) and not place.is_stable:
            self.guard(f"{code} is {bind(value)}")
            place = Place(code, id(value), is_stable=True)
        elif not place.is_stable:
            self.guard(f"type({code}) is {bind(type(value))} and {code}.type is {bind(value.type)}")
        self._note(place, value, value)
        return value

    def _guard_shape(self, value: Any, place: Place) -> None:
        if len(value) > _MOST_ITEMS:
            raise UntraceableError(f"it reads a {type(value).__name__} of over {_MOST_ITEMS} items")
        code, bind = place.code, self.writer.bind
        if isinstance(value, tuple) and place.is_stable:
            return
        self.guard(f"type({code}) is {bind(type(value))} and len({code}) == {len(value)}")
        if isinstance(value, dict) and value:
            if any(isinstance(part, (Tensor, Object)) for part in reachable(list(value))):
                raise UntraceableError("it uses tensors or objects as dict keys")
            keys = self.writer.assign(f"[*{code}]")
            for position, key in enumerate(value):
                self._guard_equal(f"{keys}[{position}]", key)

    def _item(self, owner: Place, key: Any, item: Any, can_change: bool = False) -> Place:
        if owner.is_stable and not can_change:
            return Place(self.writer.bind(item), id(item), is_stable=True)
        code = self.writer.assign(f"{owner.code}[{self.writer.bind(key)}]")
        # A list of weights, as a recurrent layer has: they stay constants while it holds them.
        if not owner.is_argument and isinstance(item, Tensor) and item.storage.is_fixed:
            self.guard(f"{code} is {self.writer.bind(item)}")
            return Place(code, id(item), is_stable=True)
        return Place(code, (owner.key, key), False, owner.is_argument, owner.is_state)

    def _container(self, real: list[Any] | dict[Any, Any], place: Place) -> Any:
        self._guard_shape(real, place)
        self.reads_state |= place.is_state
        stand_in = real.copy()
        self._note(place, real, stand_in)
        for key in range(len(real)) if isinstance(real, list) else real:
            item_place = self._item(place, key, real[key], can_change=True)
            stand_in[key] = self._take(real[key], item_place, may_vary=False)
        self.contents[id(stand_in)] = stand_in.copy()
        return stand_in
