"""Takes in what a call reads from outside, and writes the guards that a later call must pass.

A *stable* value is one that cannot be replaced without the plan being told. Anything else is
fetched and checked on every call, by the instructions written here.
"""

from __future__ import annotations

import enum
import itertools
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator, MappingView
from dataclasses import dataclass
from typing import Any, NamedTuple

from relight.errors import an
from relight.native.regions.assumptions import Assumptions, is_same_value
from relight.native.regions.recording.assembly import Assembler, inline_cell
from relight.native.regions.recording.symbol_choice import CallSymbols
from relight.native.regions.recording.tracer import TracedStorage, Tracer
from relight.native.regions.sample import MOST_ITEMS, Sample
from relight.native.regions.trace import Layout, Node
from relight.native.runtime.context import Setting
from relight.native.runtime.region_code import Op
from relight.native.runtime.values import Marked
from relight.tensor import dtypes
from relight.tensor.composite import Composite
from relight.tensor.core import Marks, Number, Storage, Tensor, adopt
from relight.tensor.primitive import UntraceableError
from relight.tensor.primitives.randomness import current_generator
from relight.values.capsules import PackedClass
from relight.values.futures import Future
from relight.values.objects import Device, EnumMember, Object
from relight.values.references import RRef
from relight.values.traversal import reachable

# Lists of lists would otherwise make millions.
_MOST_GUARDS = 1 << 14


def require_replayable(value: Any) -> None:
    """A plan can neither guard these nor make them anew for each call."""
    if isinstance(value, (set, frozenset, Iterator, MappingView, OrderedDict, BaseException, RRef)):
        raise UntraceableError(f"{an(type(value).__name__)} goes into it or comes out")


def class_of_tuple(value: tuple[Any, ...]) -> type | None:
    return None if type(value) is tuple else type(value)


def marked_bits(marks: Marks) -> int:
    bits = marks.requires_grad, marks.is_weight, not marks.is_leaf, marks.grad is not None
    return sum(itertools.compress(Marked, bits))


def leaf_of(stand_in: Tensor) -> Node:
    assert isinstance(stand_in.storage, TracedStorage)
    return stand_in.storage.leaf


def grad_of(tensor: Tensor) -> Tensor | None:
    return tensor.marks.grad


class Place(NamedTuple):
    """Where a value comes from: `register` holds it, and `key` is its path from a root."""

    register: int
    key: Hashable
    is_stable: bool = False
    is_argument: bool = False
    # False for an argument, and for all that is reached through one.
    is_state: bool = True
    # If it is an attribute: the register of its owner, and its slot.
    home: tuple[int, int] | None = None


@dataclass(eq=False)
class Viewed:
    """The lineage of a stand-in on a whole storage, by which its views are traced back to it."""

    storage: Storage
    register: int
    offset: int


class Captured(NamedTuple):
    place: Place
    real: Any
    stand_in: Any


class Capture:
    sample: Sample

    def __init__(self, assumptions: Assumptions, symbols: CallSymbols) -> None:
        self.assembler = Assembler()
        self._load = self.assembler.guards.assign
        self._guards = 0
        self.tracer = Tracer(symbols)
        self.assumptions = assumptions
        self.symbols = symbols
        # The storages on which a written tensor overlaps another. Each is one input as a whole.
        self.whole_storages: Collection[Storage] = ()
        # For each of those, the register of the first tensor on it, and a stand-in for all of it.
        self._wholes: dict[tuple[Storage, dtypes.DType], tuple[int, Tensor]] = {}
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
        # Set once it draws: the stand-in for the random generator's state.
        self.generator: Tensor | None = None

    def generator_state(self) -> Tensor:
        """The stand-in for it. NumPy works on a copy, which no other thread's draws can change."""
        if self.generator is None:
            state = adopt(current_generator().snapshot(), dtypes.INT32)
            self.generator = self.tracer.admit(state, is_constant=False)
        return self.generator

    def stand_ins(self) -> list[Any]:
        return [entry.stand_in for entry in self.captured.values()]

    def guard(self, op: Op, *operands: Any) -> None:
        self._guards += 1
        if self._guards > _MOST_GUARDS:
            raise UntraceableError("it reads too many values to check them on each call")
        self.assembler.guards.emit(op, *operands)

    def guard_setting(self, setting: Setting, value: int) -> None:
        self.guard(Op.SETTING, setting, value)

    def argument(self, position: int, value: Any) -> Any:
        register = self.assembler.argument()
        return self._take(value, Place(register, position, is_argument=True, is_state=False))

    def receiver(self, value: Object) -> Any:
        self.assumptions.note_receiver(register := self.assembler.argument())
        return self._take(value, Place(register, "self", is_stable=True))

    def stable(self, value: Any) -> Any:
        return self._take(value, Place(self._load(Op.CONSTANT, value), id(value), is_stable=True))

    def slot(self, owner: Object, slot: int) -> Any:
        place, value = self.captured[id(owner)].place, self.sample.contents(owner)[slot]
        home = place.register, slot
        register, key = self._load(Op.SLOT, *home), (place.key, slot)
        self.assumptions.note_part(register, *home)
        if place.is_stable and slot not in owner.volatile:
            self.assumptions.watch_slot(owner, *home, register)
            return self._take(value, Place(register, key, is_stable=True, home=home))
        if place.is_stable:
            self.assumptions.note_changing(*home)
        self.reads_state |= place.is_state
        changing = Place(register, key, is_state=place.is_state, home=home)
        return self._take(value, changing)

    def symbol_of(self, leaf: Node) -> Any:
        """The symbol for an input that is an int, if it may have one."""
        place, value, _ = self.by_leaf[leaf]
        return self.symbols.of_int(place.key, place.register, value) if type(value) is int else None

    def fix_number(self, number: Number) -> Any:
        """Guards an input number by its value after all, and gives that."""
        place, value, _ = self.captured[id(number)]
        self._guard_equal(place.register, value)
        return value

    def _take(self, value: Any, place: Place, may_vary: bool = True) -> Any:
        if isinstance(value, Future):
            raise UntraceableError("it holds a future")
        require_replayable(value)
        if place.is_stable:
            self.assumptions.expect(place.register, value)
        if isinstance(value, tuple):
            _require_short(value)
            if not place.is_stable:
                self.guard(Op.IS_TUPLE, place.register, class_of_tuple(value), len(value))
            return type(value)(
                self._take(item, self._item(place, value, n, n, place.is_stable), may_vary)
                for n, item in enumerate(value)
            )
        if not isinstance(value, (Tensor, Object, list, dict)):
            return value if place.is_stable else self._scalar(value, place, may_vary)
        if known := self._by_real.get(id(value)):
            if not (place.is_stable and known.place.is_stable):
                self.guard(Op.IS, place.register, known.place.register)
            return known.stand_in
        if isinstance(value, Composite):
            return self._composite(value, place)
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

    def _guard_equal(self, register: int, value: Any) -> None:
        if cell := inline_cell(value):
            self.guard(Op.IS_CELL, register, *cell)
        elif type(value) in (str, EnumMember, Device) or isinstance(value, type):
            self.guard(Op.EQUALS, register, value)
        elif isinstance(value, enum.Enum):
            self.guard(Op.IS_CONSTANT, register, value)
        else:
            expected = self._load(Op.CONSTANT, value)
            self._guard_equal(self.assembler.guards.call(is_same_value, register, expected), True)

    def _scalar(self, value: Any, place: Place, may_vary: bool) -> Any:
        cell = inline_cell(value)
        if not (cell and may_vary and self.symbols.history.scalar_changes(place.key, value)):
            self._guard_equal(place.register, value)
            return value
        self.guard(Op.HAS_TAG, place.register, cell.tag)
        real = adopt(value, dtypes.of_scalar(value, dtypes.FLOAT64))
        number = self.tracer.admit(Number(real.storage, real.dtype, (), ()), is_constant=False)
        self.captured[id(number)] = self.by_leaf[leaf_of(number)] = Captured(place, value, number)
        return number

    def _composite(self, real: Composite, place: Place) -> Composite:
        """No guard can look into one, so it has to be a lasting part of the module."""
        if not (place.is_stable and _is_weight(real.parts[0])):
            raise UntraceableError("it is given a sparse tensor, or keeps one that changes")
        parts = []
        for index, part in enumerate(real.parts):
            register = self._load(Op.CONSTANT, part)
            self.assumptions.note_part(register, place.register, index)
            parts.append(self._take(part, Place(register, (place.key, index), is_stable=True)))
        stand_in = real.with_parts(parts)
        self._by_real[id(real)] = Captured(place, real, stand_in)
        return stand_in

    def _tensor(self, tensor: Tensor, place: Place) -> Tensor:
        watchers = tensor.storage.watchers if place.is_stable else None
        if watchers is not None:
            self.assumptions.watch_weight(tensor, watchers, place.register)
            stand_in = self.tracer.admit(tensor, is_constant=True)
        else:
            self.reads_state |= place.is_state
            # A call on another thread may reshape it in place, and the guards need one shape.
            storage = tensor.storage
            still = Tensor(storage, tensor.dtype, tensor.sizes, tensor.strides, tensor.offset)
            self.guard(Op.IS_TENSOR, place.register, still.dtype.code, still.ndim)
            stand_in = self._input(still, place)
            layout = self.assembler.run_of(*stand_in.sizes, *stand_in.strides)
            self.assembler.inputs.emit(Op.HAS_LAYOUT, place.register, layout)
        self.by_leaf.setdefault(leaf_of(stand_in), self._note(place, tensor, stand_in))
        if self.marks is not None:
            stand_in.marks = self.marks[stand_in] = self._marks(tensor, place, watchers is not None)
        return stand_in

    def _input(self, tensor: Tensor, place: Place) -> Tensor:
        form = self.symbols.layout(place.key, place.register, tensor)
        storage, dtype = tensor.storage, tensor.dtype
        if storage not in self.whole_storages:
            return self.tracer.admit(tensor, False, form)
        if (storage, dtype) not in self._wholes:
            count = storage.count(dtype)
            layout = Layout(0, (self._measure(Op.CAPACITY, place, dtype, count),), (1,))
            whole = self.tracer.admit(Tensor(storage, dtype, (count,), (1,)), False, layout)
            self._wholes[storage, dtype] = place.register, whole
        first, whole = self._wholes[storage, dtype]
        self.guard(Op.SHARE_STORAGE, place.register, first)
        offset = self._measure(Op.OFFSET, place, dtype, tensor.offset)
        stand_in = Tensor(whole.storage, dtype, form.sizes, form.strides, offset)
        stand_in.lineage = Viewed(whole.storage, place.register, offset)
        return stand_in

    def _measure(self, op: Op, place: Place, dtype: dtypes.DType, value: int) -> Any:
        """A symbol for this int if it has been seen to change, or else a guard."""
        register, key = self._load(op, place.register, dtype.size), (place.key, op.name)
        if self.symbols.history.size_changes(key, 0, value):
            if (symbol := self.symbols.of_int(key, register, value)) is not None:
                return symbol
        self._guard_equal(register, value)
        return value

    def _marks(self, tensor: Tensor, place: Place, is_watched: bool) -> Marks:
        marks = tensor.marks
        if not is_watched:
            self.guard(Op.HAS_MARKS, place.register, marked_bits(marks))
        if marks.grad is None:
            return marks
        self.reads_state |= place.is_state
        register = self.assembler.guards.call(grad_of, place.register)
        held = Place(register, (place.key, "grad"), is_state=place.is_state)
        return marks._replace(grad=self._take(marks.grad, held))

    def _object(self, value: Object, place: Place) -> Object:
        is_packed = isinstance(value.type, PackedClass)
        if (value.type.is_module or is_packed) and not place.is_stable:
            self.guard(Op.IS_CONSTANT, place.register, value)
            place = Place(place.register, place.key, is_stable=True)
            self.assumptions.expect(place.register, value)
        elif not place.is_stable:
            self.guard(Op.IS_OBJECT, place.register, value.type)
        if is_packed:
            capsule = place.register, "capsule"
            self.assumptions.note_part(capsule, place.register, 0)
            self.assumptions.watch_slot(value, place.register, 0, capsule)
            self.assumptions.expect(capsule, self.sample.contents(value)[0])
        self._note(place, value, value)
        return value

    def _item(self, owner: Place, container: Any, index: int, key: Any, is_fixed: bool) -> Place:
        """With `is_fixed`, the container is known to hold this very item."""
        item, op = container[key], Op.VALUE if isinstance(container, dict) else Op.ITEM
        register = self._load(op, owner.register, index)
        self.assumptions.note_part(register, owner.register, index)
        if is_fixed:
            return Place(register, (owner.key, key), is_stable=True)
        # A weight stays a constant while the container holds it.
        if not owner.is_argument and _is_weight(item):
            self.guard(Op.IS_CONSTANT, register, item)
            return Place(register, (owner.key, key), is_stable=True)
        return Place(register, (owner.key, key), False, owner.is_argument, owner.is_state)

    def _container(self, real: list[Any] | dict[Any, Any], place: Place) -> Any:
        held = self.sample.contents(real)
        _require_short(held)
        if self.symbols.history.contents_change(place.key, held):
            raise UntraceableError(f"it reads a {type(held).__name__} that keeps changing")
        # A list of weights, as a recurrent layer has, takes one guard.
        home = place.home if isinstance(held, list) and all(map(_is_weight, held)) else None
        if home:
            self.guard(Op.HOLDS_CONSTANTS, *home, *held)
        else:
            op = Op.IS_LIST if isinstance(held, list) else Op.IS_DICT
            self.guard(op, place.register, len(held))
        if isinstance(held, dict):
            if any(isinstance(part, (Tensor, Object)) for part in reachable(list(held))):
                raise UntraceableError("it uses tensors or objects as dict keys")
            for index, key in enumerate(held):
                self._guard_equal(self._load(Op.KEY, place.register, index), key)
        self.reads_state |= place.is_state
        stand_in = held.copy()
        self._note(place, real, stand_in)
        for index, key in enumerate(range(len(held)) if isinstance(held, list) else held):
            item_place = self._item(place, held, index, key, bool(home))
            stand_in[key] = self._take(held[key], item_place, may_vary=False)
        self.contents[id(stand_in)] = stand_in.copy()
        return stand_in


def _is_weight(value: Any) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, Composite) and value.storage.is_fixed


def _require_short(value: Any) -> None:
    if len(value) > MOST_ITEMS:
        raise UntraceableError(f"it reads a {type(value).__name__} of over {MOST_ITEMS} items")
