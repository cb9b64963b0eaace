"""The types and values of TorchScript that stand for those which only Python has."""

from __future__ import annotations

import enum
import itertools
from typing import Any

from relight.archive.writing.names import identifier
from relight.archive.writing.problems import UnsavableError
from relight.errors import an
from relight.frontend.python.inference.bounds import DTYPE
from relight.types import python
from relight.types.nominal import ClassType, EnumType
from relight.types.python import (
    ExceptionType,
    IteratorType,
    StaticType,
    VarTupleType,
    ViewType,
)
from relight.types.structural import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    NEVER,
    NONE,
    STR,
    TENSOR,
    DictType,
    ListType,
    NamedTupleType,
    TupleType,
    Type,
    UnionType,
    alternatives,
    optional,
    union,
)
from relight.types.subtyping import is_subtype, join
from relight.values.conformance import conforms, type_of
from relight.values.instances import InstanceType
from relight.values.objects import UNINITIALIZED, EnumMember, Object

_BOUNDS = ("start", "stop", "step")
# TorchScript also has a type for a dict by devices, but no operator that takes one.
_KEYS = (STR, INT, FLOAT, BOOL, COMPLEX, TENSOR)
_FIXED: dict[Type, Type] = {
    NEVER: INT,
    DTYPE: INT,
    # Only `__exit__` is given one, and it may ask only whether that is None.
    python.CLASS: STR,
    # What `tolist` gives stays a tensor until its rank and dtype are known.
    python.NESTED: TENSOR,
    python.RANGE: NamedTupleType("Range", _BOUNDS, [INT] * 3),
    python.SLICE: NamedTupleType("Slice", _BOUNDS, [optional(INT)] * 3),
}


class Forms:
    """What TorchScript has already is its own form."""

    def __init__(self, tested: dict[Type, list[str]]) -> None:
        self._declared: dict[Type, Type] = {}
        self._open: set[Type] = set()
        self._tested = tested
        self._values: dict[int, tuple[Any, Any]] = {}

    def type(self, type_: Type) -> Type:
        if isinstance(type_, (InstanceType, StaticType, IteratorType)) or _is_python_enum(type_):
            return self._declaration(type_)
        if isinstance(type_, ExceptionType):
            return STR
        if isinstance(type_, (VarTupleType, ViewType)):
            return ListType(self.type(type_.parts[0]))
        if type_ in _FIXED:
            return _FIXED[type_]
        if type_ is python.HIDDEN:
            raise UnsavableError("a named tuple that holds its own kind")
        parts = list(map(self.type, type_.parts))
        if isinstance(type_, NamedTupleType):
            return NamedTupleType(type_.name, type_.fields, parts) if parts else TupleType()
        if type_.python_class or isinstance(type_, python.RRefType):
            raise UnsavableError(an(type_))
        if isinstance(type_, DictType) and parts[0] not in _KEYS:
            raise UnsavableError(f"a dict with keys of type `{type_.key}`")
        return union(_unified(parts)) if isinstance(type_, UnionType) else type_.with_parts(parts)

    def flags(self, owner: Type) -> dict[str, str]:
        """TorchScript cannot ask whether an attribute is set, so such a one gets a flag."""
        tested = self._tested.get(owner, []) if isinstance(owner, InstanceType) else []
        return {name: f"{attribute_name(owner, name)}__is_set" for name in tested}

    def _declaration(self, type_: Type) -> Type:
        if type_ in self._open:
            raise UnsavableError(f"a class that holds its own kind, as `{type_}` does")
        if type_ not in self._declared:
            self._open.add(type_)
            self._declared[type_] = self._declare(type_)
            self._open.remove(type_)
        return self._declared[type_]

    def _declare(self, type_: Type) -> Type:
        if isinstance(type_, StaticType):
            # A type of its own, so that a union can tell which function or class it holds.
            return EnumType(str(type_), INT, {"itself": 0})
        if isinstance(type_, EnumType):
            return _enum(type_)
        if isinstance(type_, InstanceType):
            class_ = ClassType(type_.name)
            slots = {attribute_name(type_, n): type_.attribute_type(n) for n in type_.slots}
            slots |= dict.fromkeys(self.flags(type_).values(), BOOL)
        else:
            class_ = ClassType("Iterator")
            slots = {"items": ListType(type_.parts[0]), "position": INT}
        # TorchScript cannot read a class with nothing in it.
        for name, held in (slots or {"nothing": NONE}).items():
            class_.add_attribute(name, self.type(held))
        return class_

    def value(self, value: Any, type_: Type) -> Any:
        """What is reached twice is converted once."""
        if all(self.type(part) == part and not part.python_class for part in type_.walk()):
            return value
        fitting = [part for part in alternatives(type_) if conforms(value, part)]
        exact = fitting[0] if fitting else type_of(value)
        if not isinstance(value, (list, dict, Object)):
            return self._convert(value, exact)
        if id(value) not in self._values:
            self._values[id(value)] = value, self._convert(value, exact)
        return self._values[id(value)][1]

    def _convert(self, value: Any, type_: Type) -> Any:
        form = self.type(type_)
        if isinstance(form, EnumType) and form is not type_:
            return EnumMember(form, "itself" if isinstance(type_, StaticType) else value.name)
        if isinstance(type_, InstanceType) and isinstance(form, ClassType):
            if any(held is UNINITIALIZED for held in value.slots):
                raise UnsavableError(f"{an(type_)} that lacks some of its attributes")
            result = Object(form)
            flags = [True] * len(self.flags(type_))
            result.slots[:] = [*map(self.value, value.slots, type_.slot_types), *flags] or [None]
            return result
        if type_ in (python.RANGE, python.SLICE):
            return value.start, value.stop, value.step
        if isinstance(type_, TupleType):
            return tuple(map(self.value, value, type_.parts))
        if isinstance(type_, (ListType, VarTupleType)):
            return [self.value(item, type_.parts[0]) for item in value]
        if isinstance(type_, DictType):
            return {self.value(k, type_.key): self.value(v, type_.value) for k, v in value.items()}
        if form != type_ and type_ != DTYPE:
            raise UnsavableError(f"a constant `{type_}`")
        return value.code if type_ == DTYPE else value


def _unified(parts: list[Type]) -> list[Type]:
    """PyTorch merges the tuples of a union that are alike, and fails if only one is left."""
    for first, second in itertools.combinations(dict.fromkeys(parts), 2):
        if isinstance(first, TupleType) and (merged := _common(first, second)):
            return _unified([merged, *(part for part in parts if part not in (first, second))])
    return parts


def _common(first: Type, second: Type) -> Type | None:
    if is_subtype(first, second) or is_subtype(second, first) or NONE in (first, second):
        return join(first, second)
    if not (isinstance(first, TupleType) and isinstance(second, TupleType)):
        return None
    parts = [part for part in map(_common, first.parts, second.parts) if part]
    return TupleType(*parts) if len(parts) == len(first.parts) == len(second.parts) else None


def attribute_name(owner: Type, name: str) -> str:
    """Only a module's attributes are known by name outside the code."""
    if not isinstance(owner, InstanceType) or identifier(name) == name:
        return name
    return f"{identifier(name)}_{owner.slots[name]}"


def keeps_values(enum_: EnumType, form: EnumType) -> bool:
    return all(enum_.members[name] == value for name, value in form.members.items())


def _is_python_enum(type_: Type) -> bool:
    return isinstance(type_, EnumType) and type_.python_class is not None


def _enum(type_: EnumType) -> EnumType:
    """Members whose values TorchScript cannot hold are numbered."""
    class_: Any = type_.python_class
    if issubclass(class_, enum.Flag):
        raise UnsavableError(f"flags, such as `{type_}`")
    values = {member.name: member._value_ for member in class_}
    found = set(map(type_of, values.values()))
    if len(found) == 1 and found <= {INT, FLOAT, STR}:
        return EnumType(type_.name, found.pop(), values)
    return EnumType(type_.name, INT, {name: number for number, name in enumerate(values)})
