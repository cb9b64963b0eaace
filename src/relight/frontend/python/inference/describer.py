"""Gives types to Python objects: globals, defaults, class attributes and arguments."""

from __future__ import annotations

import enum
import functools
import sys
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from relight.errors import CompileError, UnsupportedError, program_error
from relight.frontend.python.inference import references
from relight.frontend.python.inference.bounds import DTYPE, MUTABLE
from relight.frontend.python.inference.facts import least_type
from relight.frontend.python.source.torch_names import TorchName, is_version, translated
from relight.ops.registry.custom import class_of
from relight.tensor.dtypes import BY_NAME, DType
from relight.tensor.interop import is_torch_tensor
from relight.types import structural as types
from relight.types.nominal import EnumType
from relight.types.python import (
    RANGE,
    SIZE,
    SLICE,
    FrozenSetType,
    OpaqueType,
    SetType,
    StaticType,
    VarTupleType,
)
from relight.types.structural import ANY, DictType, ListType, TupleType, Type, alternatives
from relight.values.conformance import type_of
from relight.values.futures import Future
from relight.values.objects import Device, Object
from relight.values.references import Referent, RRef

if TYPE_CHECKING:
    from relight.frontend.python.inference.program import Program


ATOMS = (type(None), bool, int, float, complex, str)
_OPAQUE: dict[type, Type] = {range: RANGE, slice: SLICE, DType: DTYPE, Device: types.DEVICE}
# A longer tuple of one kind of item is typed without its length.
LONGEST_TUPLE = 32


class ForeignType(OpaqueType):
    """An object that compiled code can hand on, but not look into. `reason` says why."""

    def __init__(self, python_class: type, reason: str) -> None:
        super().__init__(python_class)
        self.reason = reason


def normalised(program: Program, value: Any) -> Any:
    """`value` without the wrappers and the spellings that mean something else."""
    if type(value) in ATOMS:
        return value
    if isinstance(value, np.dtype):
        return BY_NAME.get(value.name, value)
    return value.item() if isinstance(value, np.generic) else translated(program.host.unwrap(value))


def fields_of(instance: Any) -> dict[str, Any]:
    slots = (
        name
        for base in type(instance).__mro__
        for name, member in vars(base).items()
        if type(member).__name__ == "member_descriptor" and hasattr(instance, name)
    )
    held = {name: getattr(instance, name) for name in slots} | getattr(instance, "__dict__", {})
    held.pop("__orig_class__", None)
    return held


def is_static(value: Any) -> bool:
    if value is NotImplemented or value is ... or type(value) in (object, functools.partial):
        return True
    if isinstance(value, (type, ModuleType, MethodType, TorchName)) or is_version(value):
        return True
    try:
        # `hasattr` would run a `__getattr__`, which may raise anything or answer to any name.
        object.__getattribute__(value, "__qualname__")
    except AttributeError:
        return type(value).__module__ in ("typing", "types")
    return True


def _title(value: Any) -> str:
    is_known_by_class = type(value) is functools.partial or is_version(value)
    return type(value).__name__ if is_known_by_class else repr(value)


class Describer:
    """Gives Python objects their types. An object that is met twice has one type."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._facts = program.facts
        self._known: dict[int, tuple[Any, Type]] = {}
        self._open: set[int] = set()
        self._instances: list[Any] = []

    def describe(self, value: Any, origin: Hashable, bound: Type = ANY) -> Type:
        result = self._type(value, origin, bound)
        # Not by recursion, since a linked list may be long.
        while self._instances:
            self._describe_fields(self._instances.pop())
        return self._facts.refreshed(result)

    def containers(self) -> list[Type]:
        """The types of the lists, dicts and sets that it has met."""
        met = (self._facts.refreshed(type_) for _, type_ in self._known.values())
        return [type_ for type_ in met if type(type_) in MUTABLE]

    def _type(self, value: Any, origin: Hashable, bound: Type = ANY) -> Type:
        value = normalised(self._program, value)
        if type(value) is int and not -1 << 63 <= value < 1 << 63:
            raise program_error(OverflowError, "an int does not fit in 64 bits")
        if type(value) in ATOMS or isinstance(value, (Object, Future)):
            return type_of(value)
        if id(value) in self._open:
            raise CompileError("relight does not support a container that holds itself")
        if id(value) not in self._known:
            self._open.add(id(value))
            self._known[id(value)] = value, self._new_type(value, origin, bound)
            self._open.remove(id(value))
        return self._facts.refreshed(self._known[id(value)][1])

    def _common(self, items: Iterable[Any], origin: Hashable, bound: Type = ANY) -> Type:
        found = dict.fromkeys([self._type(item, origin, bound) for item in items])
        return self._facts.unify(map(self._facts.refreshed, found))

    def _new_type(self, value: Any, origin: Hashable, bound: Type) -> Type:
        class_, classes = type(value), self._program.classes
        if isinstance(value, np.ndarray) or is_torch_tensor(value):
            return types.TENSOR
        if class_ in (RRef, Referent):
            return references.described(self._program, value, origin)
        if class_ in (list, set, dict, OrderedDict):
            return self._container(value, origin, bound)
        if class_ is frozenset:
            return FrozenSetType(self._common(value, (origin, 0)))
        if isinstance(value, enum.Enum):
            return classes.enum_type(class_)
        if isinstance(value, tuple):
            return self._tuple(value, origin, bound)
        if known := _OPAQUE.get(class_) or class_of(class_):
            return known
        if is_static(value):
            return StaticType(value, getattr(value, "__name__", None) or _title(value))
        try:
            type_ = classes.instance_type(class_)
        except CompileError as refusal:
            return ForeignType(class_, refusal.message)
        self._instances.append(value)
        return type_

    def _container(self, value: Any, origin: Hashable, bound: Type) -> Type:
        if value is sys.modules:
            # Each module has a type of its own, and joining them all takes minutes.
            raise UnsupportedError("`sys.modules`")
        kind = next(
            kind for base, kind in zip((list, dict, set), MUTABLE) if isinstance(value, base)
        )
        own = origin, kind
        fitting = [each for each in alternatives(bound) if type(each) is kind]
        inner = fitting[0].parts if len(fitting) == 1 else (ANY, ANY)
        if len(fitting) == 1:
            least_type(self._facts, fitting[0], own)
        columns = [value, value.values()] if kind is DictType else [value]
        parts = [self._common(column, (own, i), inner[i]) for i, column in enumerate(columns)]
        type_ = self._facts.container(own, kind(*parts))
        if isinstance(value, OrderedDict):
            self._facts.learn(("may be ordered", type_))
        return type_

    def _tuple(self, value: tuple[Any, ...], origin: Hashable, bound: Type) -> Type:
        class_ = type(value)
        if class_.__name__ == "Size" and class_.__module__.startswith(("torch", "relight")):
            return SIZE
        is_open = any(isinstance(each, VarTupleType) for each in alternatives(bound))
        if class_ is tuple and (len(value) > LONGEST_TUPLE or is_open):
            return VarTupleType(self._common(value, (origin, "items")))
        parts = [self._type(item, (origin, i)) for i, item in enumerate(value)]
        if hasattr(class_, "_fields") and not class_.__module__.startswith("relight"):
            return self._program.classes.record_type(class_, parts)
        if hasattr(class_, "n_fields") or class_.__module__.startswith("relight"):
            # Such as `sys.float_info`, and what `max` of a tensor gives.
            names = getattr(class_, "_fields", None) or getattr(class_, "__match_args__", ())
            title = (
                class_.__name__
                if hasattr(class_, "_fields")
                else f"{class_.__module__}.{class_.__name__}"
            )
            return self._program.classes.record(title, names, parts, None)
        if class_ is not tuple:
            return ForeignType(class_, "relight does not support subclasses of `tuple`")
        return TupleType(*parts)

    def _describe_fields(self, instance: Any) -> None:
        classes = self._program.classes
        owner, fields = classes.instance_type(type(instance)), fields_of(instance)
        for name, value in fields.items():
            classes.declare(owner, name, self._type(value, (owner, name)))
        # Which attributes it lacks is known only once all of them have been declared.
        classes.note_instance(owner, frozenset(fields))


def is_shared_as_it_is(type_: Type) -> bool:
    """Whether the run-time value is the Python object itself."""
    simple = (types.NONE, types.BOOL, types.INT, types.FLOAT, types.COMPLEX, types.STR, types.NEVER)
    kinds = (ListType, DictType, SetType, FrozenSetType, TupleType, VarTupleType, types.UnionType)
    return all(
        part in simple
        or part in (RANGE, SLICE)
        or type(part) in kinds
        or isinstance(part, EnumType)
        for part in type_.walk()
    )
