"""Hands a script's values out, and writes back its changes, as Python would have made them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MappingView, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from relight.api.conversion.futures import ScriptFuture
from relight.api.conversion.inbound import Inbound
from relight.errors import (
    Error,
    an,
    nearest_builtin,
    program_error,
    raise_if_from_handler,
    unsupported,
)
from relight.frontend.python.inference.bounds import FunctionObjectType
from relight.frontend.python.inference.describer import fields_of, is_shared_as_it_is
from relight.frontend.python.inference.program import Program
from relight.interpreter.engine import as_program
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.tensor.interop import to_numpy
from relight.types import structural as types
from relight.types.python import (
    Size,
)
from relight.types.structural import TupleType, Type
from relight.values.capsules import CustomClass
from relight.values.changes import contents_of, same_items, store_changes
from relight.values.conformance import conforms
from relight.values.futures import Future
from relight.values.instances import Instance
from relight.values.objects import UNINITIALIZED, Device, Object
from relight.values.presentation import Record
from relight.values.traversal import ATOMS


class _Stored(NamedTuple):
    """Replaces a copy's first contents once it is written back, which a generator does often."""

    contents: Any


def _held_by(original: Any) -> list[Any]:
    return contents_of(original if isinstance(original, (list, dict, set)) else fields_of(original))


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


class Boundary(Inbound):
    """Converts the values of one call: `take` brings one in, and `give` hands one out.

    With `uses_torch_types`, dtypes, devices and sizes come out as PyTorch's.
    """

    def __init__(self, program: Program, name: str, uses_torch_types: bool = False) -> None:
        super().__init__(program, name)
        self._uses_torch_types = uses_torch_types
        self._tracked: list[tuple[Any, Any, Type, list[Any]]] = []
        # Goes around each step of a generator that it gives.
        self.resuming: Callable[[Boundary], AbstractContextManager[Any]] = nullcontext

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
            if type(value) in ATOMS or id(outside) in self._inside or is_global:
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
        if type(value) in ATOMS:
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
