"""Gives a loaded object its state: checks the types, and runs any `__setstate__`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from relight.archive.allowance import Allowance
from relight.archive.needs import needs_of
from relight.archive.pickle_size import Column
from relight.errors import ArchiveError, ExecutionError, LimitError, an
from relight.interpreter.engine import PythonEngine, as_program
from relight.interpreter.tasks import SERIAL
from relight.ir.function import Function
from relight.tensor.array_counter import ArrayCounter
from relight.tensor.budget import current_budget, spend
from relight.tensor.core import Tensor
from relight.tensor.opaque import Opaque
from relight.types.nominal import ClassType
from relight.types.structural import (
    TENSOR,
    DictType,
    ListType,
    TupleType,
    Type,
    UnionType,
    without_none,
)
from relight.types.subtyping import is_subtype
from relight.values.capsules import CustomClass, PackedClass
from relight.values.conformance import conforms, type_of
from relight.values.objects import Object
from relight.values.traversal import parts_of, reachable

# The classes whose values are all of one type.
_UNIFORM_TYPES = {type(each): type_of(each) for each in (None, False, 0, 0.0, 0j, "")} | {
    Tensor: TENSOR
}
_CONTAINER_TYPES: dict[type, type] = {list: ListType, dict: DictType, tuple: TupleType}
_MOST_VALUES_DESCRIBED = 1000
_PACKED_BYTES_PER_ELEMENT = 4

Columns = Mapping[int, Column]


def fill(target: Object, state: Any, columns: Columns) -> None:
    class_ = target.type
    for name, slot in class_.slots.items():
        if name not in state:
            raise ValueError(f"the attribute {name!r} of {class_} has no value")
        if not _fits(state[name], wanted := class_.slot_types[slot], columns):
            raise ValueError(f"the attribute {name!r} is `{_kind(state[name])}`, not `{wanted}`")
        if type(value := state[name]) is Opaque:
            value.name = value.name or name
        target.set(slot, value)


def _fits(value: Any, type_: Type, columns: Columns) -> bool:
    """As `conforms`, but quick on a long list or dict of plain values, and within the budget."""
    spend(0)
    if type(value) not in _CONTAINER_TYPES:
        return conforms(value, type_)
    if isinstance(type_, UnionType):
        return any(_fits(value, part, columns) for part in type_.parts)
    if id(value) in columns and _surely_fits(columns[id(value)], type_):
        return True
    if type(value) is list and isinstance(type_, ListType):
        return all(_fits(item, type_.element, columns) for item in value)
    if type(value) is dict and isinstance(type_, DictType):
        typed = zip(([*value], [*value.values()]), type_.parts)
        return all(_fits(each, part, columns) for held, part in typed for each in held)
    if type(value) is tuple and isinstance(type_, TupleType) and not type_.python_class:
        fits = map(_fits, value, type_.parts, itertools.repeat(columns))
        return len(value) == len(type_.parts) and all(fits)
    return conforms(value, type_)


def _surely_fits(column: Column, type_: Type) -> bool:
    if column.classes <= _UNIFORM_TYPES.keys():
        return all(is_subtype(_UNIFORM_TYPES[each], type_) for each in column.classes)
    type_ = without_none(type_)
    if column.parts is None or len(column.parts) != len(type_.parts) or type_.python_class:
        return False
    (class_,) = column.classes
    is_alike = isinstance(type_, _CONTAINER_TYPES[class_])
    return is_alike and all(map(_surely_fits, column.parts, type_.parts))


def _kind(value: Any) -> object:
    """Its type, unless it has so many parts, counting repeats, that this would take long."""
    parts = [value]
    for part in itertools.islice(parts, _MOST_VALUES_DESCRIBED):
        parts += itertools.islice(parts_of(part) if type(part) is not Object else (), 100)
    is_small = len(parts) < _MOST_VALUES_DESCRIBED and max(len(parts_of(p)) for p in parts) <= 100
    return type_of(value) if is_small or type(value) is Object else type(value).__name__


class Restorer:
    """Runs each `__setstate__` within the allowance."""

    def __init__(self) -> None:
        allowance = current_budget()
        assert isinstance(allowance, Allowance)
        self._allowance = allowance
        self._engine = PythonEngine(is_metered=True)

    def restore(self, target: Object, method: Function, state: Any, columns: Columns) -> None:
        class_ = target.type
        _check_state(class_, method, state, columns)
        if isinstance(class_, PackedClass):
            self._allow_for_packing(state)
        if isinstance(class_, CustomClass):
            with self._allowance.paused():
                as_program(method.run, target, state)
            return
        try:
            as_program(self._run, target, method, state)
        except ExecutionError as error:
            if not error._is_refusal:
                raise
            # It needs something that is missing. The rest of the archive may still be of use.
            first = error.args[0].removeprefix("relight does not support ")
            needs = dict.fromkeys([first.partition("; it knows")[0], *needs_of(method)])
            class_.lack = (
                f"restoring {an(class_.short_name)}, whose `__setstate__` needs "
                + ", and ".join(needs)
            )

    def _run(self, target: Object, method: Function, state: Any) -> None:
        # No task may outlast loading.
        SERIAL.set(True)
        allowance = self._allowance
        if allowance.has_memory_limit:
            self._engine.run(method, (target, state))
            return
        self._allow_for_packing(state)
        # Counting arrays exactly needs LLVM, which is slow to import.
        counter = ArrayCounter(room := allowance.room())
        try:
            self._engine.run(method, (target, state))
        except MemoryError:
            raise LimitError(
                f"restoring {an(target.type.short_name)} needs more memory than the {room:,} "
                "bytes that are left of its limit; `load` takes other `limits`"
            ) from None
        counter.allow(room)  # This forgets the arrays that have been freed.
        allowance.take(room - counter.room())

    def _allow_for_packing(self, state: Any) -> None:
        """One weight, or one expanded element, could be given to any number of objects."""
        if not self._allowance.has_memory_limit:
            parts = reachable(state, prune=lambda part: isinstance(part, Object))
            elements = sum(part.numel for part in parts if isinstance(part, Tensor))
            self._allowance.take(_PACKED_BYTES_PER_ELEMENT * elements)


def _check_state(class_: ClassType, method: Function, state: Any, columns: Columns) -> None:
    if not _fits(state, wanted := method.schema.arguments[1].type, columns):
        name = class_.registered_name if isinstance(class_, CustomClass) else class_.short_name
        raise ArchiveError(
            f"the saved state of {an(name)} is `{_kind(state)}`, "
            f"but its `__setstate__` takes `{wanted}`"
        )
