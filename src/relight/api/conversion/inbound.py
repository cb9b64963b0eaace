"""Takes Python's values into a script, and remembers the original of each.

A container of plain values is shared with the caller as it is. Any other is converted.
"""

from __future__ import annotations

import enum
import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relight.api.conversion.arguments import Importer
from relight.frontend.python.inference.bounds import user_class
from relight.frontend.python.inference.describer import fields_of, is_shared_as_it_is, normalised
from relight.frontend.python.inference.program import Program
from relight.tensor.composite import Composite
from relight.tensor.core import Tensor
from relight.tensor.interop import is_torch_tensor
from relight.types import structural as types
from relight.types.nominal import EnumType
from relight.types.python import (
    SIZE,
    ExceptionType,
    FrozenSetType,
    RecordType,
    RRefType,
    SetType,
    VarTupleType,
)
from relight.types.structural import DictType, ListType, TupleType, Type, UnionType
from relight.values.capsules import CustomClass
from relight.values.changes import contents_of
from relight.values.conformance import conforms, exact_class
from relight.values.instances import Instance, InstanceType
from relight.values.objects import Device
from relight.values.references import Referent, reference_fits
from relight.values.traversal import ATOMS, reachable

_CONTAINERS: dict[type, tuple[type, ...]] = {
    ListType: (list,),
    DictType: (dict, OrderedDict),
    SetType: (set,),
    FrozenSetType: (frozenset,),
}


# By the id of each original: that, its run-time value, and its type.
Taken = Mapping[int, tuple[Any, Any, Type]]


class MismatchError(Exception):
    """A value is not of the type that the code was compiled for."""


def _stands_for(value: Any, class_: Any) -> bool:
    """A class from source text has no original in Python, so the caller's namesake will do."""
    if not hasattr(class_, "_relight_globals") or type(value).__name__ not in (
        class_.__name__,
        "tuple",
    ):
        return False
    if issubclass(class_, tuple):
        fields = getattr(class_, "_fields", ())
        return (
            isinstance(value, tuple)
            and len(value) == len(fields)
            and getattr(value, "_fields", fields) == fields
        )
    if issubclass(class_, enum.Enum):
        return isinstance(value, enum.Enum) and value.name in class_.__members__
    return not isinstance(value, tuple)


class Inbound:
    """The half of a `Boundary` that brings values in."""

    def __init__(self, program: Program, name: str) -> None:
        self._program = program
        self.arrays = Importer(name)
        self.gives_torch = False
        self.takes_constants = False
        # By the id of an original, and of a run-time value. Each keeps both, so no id is reused.
        self._inside: dict[int, tuple[Any, Any, Type]] = {}
        self._outside: dict[int, tuple[Any, Any]] = {}
        # Each tensor's array on entry. One reshaped in place since is given out as a new array.
        self._shown: dict[int, object] = {}
        self._copies: list[tuple[Any, Any, list[Any]]] = []
        self._constants: Mapping[int, tuple[Any, Any]] = {}
        self._taken_globals: Taken = {}
        self._global_objects: dict[int, Instance] | None = None
        self._unfilled: list[Callable[[], None]] = []

    def share(self, originals: Mapping[int, tuple[Any, Any]], taken: Taken) -> None:
        """Gives the program's globals as their `originals`, and takes them as `taken` has."""
        self._constants, self._taken_globals = originals, taken
        self._inside.update(taken)

    def take(self, value: Any, type_: Type) -> Any:
        result = self._take(value, type_)
        self._fill()
        return result

    def _fill(self) -> None:
        # Not by recursion, since a linked list may be long.
        while self._unfilled:
            self._unfilled.pop()()

    def _take(self, given: Any, type_: Type) -> Any:
        value = normalised(self._program, given)
        if type(value) in ATOMS:
            return self._atom(value, type_)
        if isinstance(value, Referent):
            if not reference_fits(value.reference, RRefType(type_)):
                raise MismatchError
            return value
        if isinstance(type_, UnionType):
            fitting = [part for part in type_.parts if self._may_be(value, part)]
            type_ = next(
                (part for part in fitting[:-1] if self.fits(value, part)),
                fitting[-1] if fitting else types.NEVER,
            )
        if known := self._inside.get(id(value)):
            if known[2] != type_:
                raise MismatchError
            if id(value) in self._taken_globals:
                self._note_global(value, known[1])
            return known[1]
        if isinstance(type_, InstanceType) and (found := self._as_global(value, type_)):
            return found
        if not self._may_be(value, type_):
            raise MismatchError
        result = self._convert(value, type_)
        if result is not value or isinstance(value, (list, dict, set)):
            self._inside[id(value)] = value, result, type_
            self._outside.setdefault(
                id(result), (result, value if isinstance(given, np.generic) else given)
            )
            if isinstance(result, Tensor) and not isinstance(result, Composite):
                self._shown.setdefault(id(result), result.array)
        return result

    def _note_global(self, argument: Any, value: Any) -> None:
        """Results are given as if the argument had been converted by this call."""
        self.gives_torch = self.gives_torch or any(map(is_torch_tensor, reachable(argument)))
        if isinstance(value, Tensor):
            self._outside.setdefault(id(value), (value, argument))
            if not isinstance(value, Composite):
                self._shown.setdefault(id(value), value.array)

    def _as_global(self, value: Any, type_: InstanceType) -> Instance | None:
        """The program's own object, if `value` is one of its globals."""
        if self._global_objects is None:
            pairs = [*self._constants.values()]
            self._global_objects = {id(old): new for new, old in pairs if isinstance(new, Instance)}
        found = self._global_objects.get(id(value))
        return found if found and found.type is type_ else None

    def _atom(self, value: Any, type_: Type) -> Any:
        if conforms(value, type_) and (type(value) is not int or -1 << 63 <= value < 1 << 63):
            return value
        if isinstance(value, str) and types.DEVICE in types.alternatives(type_):
            return Device.parse(value)
        raise MismatchError

    def fits(self, value: Any, type_: Type) -> bool:
        try:
            trial = Inbound(self._program, "")
            trial.takes_constants = self.takes_constants
            trial.take(value, type_)
        except MismatchError:
            return False
        return True

    def _may_be(self, value: Any, type_: Type) -> bool:
        """Whether the value's class fits the type, whatever the value holds."""
        if type_ is types.TENSOR:
            return isinstance(value, np.ndarray) or is_torch_tensor(value)
        if isinstance(type_, CustomClass):
            return isinstance(value, type_.python_type)
        if (class_ := user_class(type_)) and not isinstance(type_, ExceptionType):
            return type(value) is class_ or _stands_for(value, class_)
        if isinstance(type_, (TupleType, VarTupleType)):
            has_fields = hasattr(value, "_fields") or hasattr(value, "n_fields")
            is_tuple = isinstance(value, tuple) and has_fields == isinstance(type_, RecordType)
            fits = isinstance(type_, VarTupleType) or (is_tuple and len(value) == len(type_.parts))
            return is_tuple and fits and (type(value).__name__ == "Size") == (type_ == SIZE)
        if type(type_) in _CONTAINERS:
            return type(value) in _CONTAINERS[type(type_)]
        return conforms(value, type_)

    def _convert(self, value: Any, type_: Type) -> Any:
        if type_ is types.TENSOR:
            if is_torch_tensor(value):
                self.gives_torch = True
                if self.takes_constants:
                    from relight.bridge.values import to_array

                    value = to_array(value, is_constant=True)
            return self.arrays.convert(value, type_, "an argument")
        if isinstance(type_, CustomClass):
            return type_.wrap(value)
        if isinstance(type_, EnumType):
            return (
                getattr(type_.python_class, value.name)
                if type(value) is not type_.python_class
                else value
            )
        if isinstance(type_, InstanceType):
            return self._instance(value, type_)
        if isinstance(value, tuple) and isinstance(type_, (TupleType, VarTupleType)):
            held = self._program.classes.parts_of(type_)
            parts = [*held] * (len(value) if isinstance(type_, VarTupleType) else 1)
            items = list(map(self._take, value, parts))
            is_same = type(value) is exact_class(type_) and all(map(operator.is_, items, value))
            return value if is_same else (type_.python_class or tuple)(items)
        return self._container(value, type_) if type(type_) in _CONTAINERS else value

    def _column(self, items: Any, type_: Type) -> Any:
        """The items converted, or None if they need no converting."""
        class_ = exact_class(type_)
        if class_ in ATOMS and {class_}.issuperset(map(type, items)):
            if class_ is not int or not items or (min(items) >= -1 << 63 and max(items) < 1 << 63):
                return None
        converted = [self._take(item, type_) for item in items]
        return None if all(map(operator.is_, converted, items)) else converted

    def _container(self, value: Any, type_: Type) -> Any:
        columns = [value, value.values()] if isinstance(value, dict) else [value]
        converted = list(map(self._column, columns, type_.parts))
        if not any(converted) and is_shared_as_it_is(type_):
            return value
        ready = [new or old for new, old in zip(converted, columns)]
        if not isinstance(value, list):
            # Hashing an object needs its attributes.
            self._fill()
        result = type(value)(zip(*ready) if isinstance(value, dict) else ready[0])
        self._copies.append((value, result, contents_of(result)))
        return result

    def _instance(self, value: Any, type_: InstanceType) -> Instance:
        result: Instance = type_.python_class(type_)
        fields = fields_of(value)
        missing = type_.slots.keys() - fields.keys()
        if fields.keys() - type_.slots.keys() or not self._program.classes.may_lack(type_, missing):
            raise MismatchError

        def fill() -> None:
            for name, held in fields.items():
                slot = type_.slots[name]
                result.slots[slot] = self._take(held, type_.slot_types[slot])
            self._copies.append((value, result, contents_of(result)))

        self._unfilled.append(fill)
        return result
