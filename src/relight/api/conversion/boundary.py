"""Takes values into a script and out again, so that the caller sees what Python would have done.

A container of plain values is shared with the caller as it is. Any other is converted, and what
the script has changed in it is written back.
"""

from __future__ import annotations

import enum
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from relight.api.conversion.arguments import Importer
from relight.api.conversion.futures import ScriptFuture
from relight.errors import (
    Error,
    an,
    nearest_builtin,
    program_error,
    raise_if_from_handler,
    unsupported,
)
from relight.frontend.python.inference.bounds import FunctionObjectType, user_class
from relight.frontend.python.inference.describer import fields_of, is_shared_as_it_is, normalised
from relight.frontend.python.inference.program import Program
from relight.frontend.python.source.torch_names import is_torch_tensor
from relight.interpreter.engine import as_program
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.tensor.interop import to_numpy
from relight.types import structural as types
from relight.types.nominal import EnumType
from relight.types.python import (
    SIZE,
    ExceptionType,
    FrozenSetType,
    RecordType,
    RRefType,
    SetType,
    Size,
    VarTupleType,
)
from relight.types.structural import DictType, ListType, TupleType, Type, UnionType
from relight.values.capsules import CustomClass
from relight.values.changes import store_changes
from relight.values.conformance import conforms, exact_class
from relight.values.futures import Future
from relight.values.instances import Instance, InstanceType
from relight.values.objects import UNINITIALIZED, Device, Object
from relight.values.presentation import Record
from relight.values.references import Referent, reference_fits
from relight.values.traversal import reachable

_ATOMS = frozenset((type(None), bool, int, float, complex, str))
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


class _Stored(NamedTuple):
    """Replaces a copy's first contents once it is written back, which a generator does often."""

    contents: Any


def contents_of(container: Any) -> list[Any]:
    if isinstance(container, Object):
        return container.slots.copy()
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _held_by(original: Any) -> list[Any]:
    return contents_of(original if isinstance(original, (list, dict, set)) else fields_of(original))


def same_items(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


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


def _typed_parts(value: Any, type_: Type) -> Iterable[tuple[Any, Type]]:
    if isinstance(value, Instance):
        return zip(value.slots, value.type.slot_types)
    if isinstance(type_, TupleType):
        return zip(value, type_.parts)
    columns = (value, value.values()) if isinstance(value, dict) else [value]
    held = type_.parts if isinstance(value, (tuple, list, dict, set)) else ()
    return ((item, part) for column, part in zip(columns, held) for item in column)


def overwrite(target: Any, source: Any) -> None:
    if isinstance(target, Object):
        for slot, value in enumerate(source.slots):
            target.set(slot, value)
    elif isinstance(target, list):
        target[:] = source
    elif target is not source:
        # Another thread may be reading it.
        if not (isinstance(target, dict) and same_items([*target], [*source])):
            target.clear()
        target.update(source)


class Boundary:
    """Converts the values of one call: `take` brings one in, and `give` hands one out.

    With `uses_torch_types`, dtypes, devices and sizes come out as PyTorch's.
    """

    def __init__(self, program: Program, name: str, uses_torch_types: bool = False) -> None:
        self._program = program
        self.arrays = Importer(name)
        self._uses_torch_types = uses_torch_types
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
        self._tracked: list[tuple[Any, Any, Type, list[Any]]] = []
        self._unfilled: list[Callable[[], None]] = []
        # Goes around each step of a generator that it gives.
        self.resuming: Callable[[Boundary], AbstractContextManager[Any]] = nullcontext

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
        if type(value) in _ATOMS:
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
            if isinstance(result, Tensor):
                self._shown.setdefault(id(result), result.array)
        return result

    def _note_global(self, argument: Any, value: Any) -> None:
        """Results are given as if the argument had been converted by this call."""
        self.gives_torch = self.gives_torch or any(map(is_torch_tensor, reachable(argument)))
        if isinstance(value, Tensor):
            self._outside.setdefault(id(value), (value, argument))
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
            trial = Boundary(self._program, "")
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
        if class_ in _ATOMS and {class_}.issuperset(map(type, items)):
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

    def write_back(self) -> None:
        """Stores only what has changed, since another thread may have changed the rest."""
        self.arrays.write_back()
        for original, converted, before in self._copies:
            if same_items(contents_of(converted), before):
                continue
            is_again = before and type(before[0]) is _Stored
            old = before[0].contents if is_again else self._shown_to_python(converted, before)
            new = self._shown_to_python(converted, contents_of(converted))
            if isinstance(converted, Instance):
                for name, value in new.items():
                    if old.get(name, UNINITIALIZED) is not value:
                        object.__setattr__(original, name, value)
            else:
                store_changes(original, old, new)
            before[:] = [_Stored(new)]
        self._fill()

    def _shown_to_python(self, converted: Any, contents: list[Any]) -> Any:
        """A container like `converted` with these contents, or for an object, a dict of them."""
        if isinstance(converted, Instance):
            fields = ((name, contents[slot]) for name, slot in converted.type.slots.items())
            return {name: self._give(held) for name, held in fields if held is not UNINITIALIZED}
        if isinstance(converted, dict):
            return self._rebuilt(dict(zip(contents, contents[len(contents) // 2 :])))
        return self._rebuilt(type(converted)(contents))

    def give_tracked(self, values: Sequence[Any], value_types: Sequence[Type]) -> list[Any]:
        """Like `give`, but each value keeps its identity if it comes back, as `read_back` needs."""
        given = [self.give(value) for value in values]
        pending = list(zip(values, value_types))
        while pending:
            value, type_ = pending.pop()
            outside = self._outside.get(id(value), (value, value))[1]
            is_global = id(value) in self._constants and not isinstance(value, Tensor)
            if type(value) in _ATOMS or id(outside) in self._inside or is_global:
                continue
            type_ = next((t for t in types.alternatives(type_) if conforms(value, t)), types.NEVER)
            self._inside[id(outside)] = outside, value, type_
            pending += _typed_parts(value, type_)
        self._tracked = [
            (outside, value, type_, _held_by(outside))
            for outside, value, type_ in self._inside.values()
            if isinstance(value, (list, dict, set, Instance))
        ]
        return given

    def detached(self) -> Boundary:
        """For a call that is not written back: it gives what the script holds, and no original."""
        result = Boundary(self._program, "", self._uses_torch_types)
        result.gives_torch = self.gives_torch
        return result

    def share(self, originals: Mapping[int, tuple[Any, Any]], taken: Taken) -> None:
        """Gives the program's globals as their `originals`, and takes them as `taken` has."""
        self._constants, self._taken_globals = originals, taken
        self._inside.update(taken)

    def read_back(self) -> None:
        """Takes in what Python has changed in the values from `give_tracked`."""
        for outside, value, type_, before in self._tracked:
            if not same_items(after := _held_by(outside), before):
                now = self._convert(outside, type_)
                self._fill()
                overwrite(value, now)
                before[:] = after
                for _, converted, taken in self._copies:
                    if converted is value:
                        taken[:] = contents_of(value)

    def give(self, value: Any, type_: Type = types.ANY) -> Any:
        if id(value) not in self._outside and is_shared_as_it_is(type_) and not self._copies:
            return value
        result = self._give(value)
        self._fill()
        return result

    def _give(self, value: Any) -> Any:
        if type(value) in _ATOMS:
            return value
        if id(value) in self._constants and not isinstance(value, Tensor):
            return self._constants[id(value)][1]
        if id(value) in self._shown and self._shown[id(value)] is not value.array:
            return self._exported(value)
        if id(value) not in self._outside:
            self._outside[id(value)] = value, self._exported(value)
        return self._outside[id(value)][1]

    def _rebuilt(self, container: Any) -> Any:
        if isinstance(container, list):
            return list(map(self._give, container))
        if not self.gives_torch and any(isinstance(key, Tensor) for key in container):
            raise unsupported(
                "giving Python a dict or a set of tensors, since arrays cannot be keys"
            )
        keys = list(map(self._give, container))
        self._fill()
        return type(container)(
            zip(keys, map(self._give, container.values())) if isinstance(container, dict) else keys
        )

    def _set_fields(self, target: Any, source: Instance) -> None:
        for name, slot in source.type.slots.items():
            if source.slots[slot] is not UNINITIALIZED:
                object.__setattr__(target, name, self._give(source.slots[slot]))

    def _exported(self, value: Any) -> Any:
        if isinstance(value, (Tensor, DType, Device, Size)):
            return self._of_torch(value)
        if isinstance(value, (list, dict, set, frozenset)):
            result = self._rebuilt(value)
            return value if same_items(contents_of(result), contents_of(value)) else result
        if isinstance(value, tuple):
            return self._tuple(value)
        if isinstance(value, Instance):
            if isinstance(value.type, FunctionObjectType):
                raise unsupported("giving Python a nested function or a lambda from compiled code")
            instance: object = object.__new__(value.type.original)
            self._unfilled.append(lambda: self._set_fields(instance, value))
            return instance
        if isinstance(value, Object):
            return (
                value.type.unwrap(value)
                if isinstance(value.type, CustomClass)
                else self._program.host.rewrap(value)
            )
        if isinstance(value, Future):
            return ScriptFuture(value, self.give)
        if isinstance(value, MappingView):
            entries = self._give(dict(getattr(value, "mapping", ())))
            return getattr(entries, type(value).__name__.rpartition("_")[2])()
        return self._iterate(value) if isinstance(value, Iterator) else value

    def _tuple(self, value: tuple[Any, ...]) -> Any:
        items = tuple(map(self._give, value))
        if not isinstance(value, Record):
            return items
        meaning = self._program.classes.meaning_of(type(value))
        if isinstance(meaning, type):
            return tuple.__new__(meaning, items)
        if meaning is not None:
            raise unsupported(f"giving Python {an(type(value).__name__)} from compiled code")
        return type(value)(items)

    def _of_torch(self, value: Tensor | DType | Device | Size) -> Any:
        if isinstance(value, Tensor) and not self.gives_torch:
            return to_numpy(value)
        if not (self.gives_torch or self._uses_torch_types):
            return (
                value.numpy
                if isinstance(value, DType)
                else str(value)
                if isinstance(value, Device)
                else value
            )
        from relight.bridge import values as bridge

        if isinstance(value, Tensor):
            return self.arrays.with_torch().give(value)
        if isinstance(value, DType):
            return bridge.to_dtype(value)
        return bridge.to_size(value) if isinstance(value, Size) else bridge.to_device(str(value))

    def _iterate(self, source: Iterator[Any]) -> Iterator[Any]:
        finished = object()
        known = self._outside.copy()

        def step() -> Any:
            try:
                with self.resuming(self):
                    item = next(source, finished)
                # What is yielded twice may have changed in between.
                self._outside = known.copy()
                return item if item is finished else self.give(item)
            finally:
                self.write_back()

        while (item := as_program(with_execution_errors, self, step)) is not finished:
            yield item


def with_execution_errors(boundary: Boundary, action: Callable[[], Any]) -> Any:
    """Runs compiled source. What it raises becomes an `ExecutionError` of the same class too."""
    try:
        return action()
    except (Error, RecursionError, Warning):
        raise
    except Exception as error:
        raise_if_from_handler(error)
        class_ = next(base for base in type(error).__mro__ if base.__module__ != "relight")
        class_ = nearest_builtin(error) if class_.__module__.startswith("numpy") else class_
        failure = program_error(class_, str(error) or class_.__name__)
        vars(failure).update({name: boundary.give(value) for name, value in vars(error).items()})
        raise failure.with_traceback(error.__traceback__) from error.__cause__
