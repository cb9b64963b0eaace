"""How generated source refers to a program's classes, functions, attributes and values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from relight.bridge.eager import names
from relight.bridge.eager.survey import Survey, is_generated, is_module
from relight.bridge.eager.syntax import Expression, literal, quoted, tuple_of
from relight.errors import an, unsupported
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.types import structural as types
from relight.types.nominal import ClassType, EnumType, InterfaceType
from relight.types.python import (
    HIDDEN,
    NESTED,
    SIZE,
    IteratorType,
    RecordType,
    RRefType,
    Size,
    StaticType,
    VarTupleType,
)
from relight.types.structural import DictType, ListType, NamedTupleType, TupleType, Type, UnionType
from relight.types.subtyping import is_subtype
from relight.values.futures import Future
from relight.values.instances import InstanceType
from relight.values.objects import UNINITIALIZED, EnumMember

_CLASSES: dict[Type, str] = {
    types.TENSOR: "torch.Tensor",
    types.DEVICE: "torch.device",
    SIZE: "torch.Size",
    **{type_: str(type_) for type_ in (types.INT, types.FLOAT, types.BOOL, types.STR)},
    types.COMPLEX: "complex",
    types.ANY_ENUM: "enum.Enum",
}
_CONTAINERS: dict[type, str] = {
    ListType: "list",
    DictType: "dict",
    TupleType: "tuple",
    VarTupleType: "tuple",
}
# An archive has these of every module, and they mean the same there.
_MODULES_OWN = ("training", "_is_full_backward_hook")


@dataclass(frozen=True)
class Given:
    """A default of a script function, which stays the very object that it is."""

    value: Any


class Scope:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        # Python objects of scripted source, which the generated code is handed as `_foreign`.
        self.foreign: list[Any] = []
        # The declarations of enums and named tuples.
        self.declarations: dict[str, str] = {}
        # No class or function may take a name that an argument or a variable of `build` would hide.
        local = {formal.name for each in survey.graphs for formal in each.schema.arguments}
        local |= {"state", "others", "model"}
        self._globals = names.Names(names.reserved_globals() | local)
        known = (name for each in survey.methods for name in (*each.slots, *each.methods))
        self.members = names.Names(names.reserved_members(), known)
        self._constants: dict[int, str] = {}
        # Now, so that no local variable takes one of these names.
        self.functions = {
            each: self._globals.of(each.name.rpartition(".")[2], each) for each in survey.functions
        }
        for class_ in survey.methods:
            self.class_name(class_)
        for type_ in survey.types():
            if isinstance(type_, (EnumType, NamedTupleType)):
                self.class_name(type_)
        self.taken = self._globals.taken - (local - names.reserved_globals())

    def bind(self, value: Any) -> str:
        position = next((i for i, each in enumerate(self.foreign) if each is value), None)
        if position is None:
            self.foreign.append(value)
        return f"_foreign[{len(self.foreign) - 1 if position is None else position}]"

    def parameters(self, function_names: list[str]) -> list[str]:
        own = names.Names(self.taken, function_names)
        return [
            own.of(name, i if name in function_names[:i] else None)
            for i, name in enumerate(function_names)
        ]

    def constant_name(self, value: Any) -> str:
        """The attribute in which modules hold it."""
        count = len(self._constants)
        return self._constants.setdefault(id(value), self.members.of(f"_c{count}", id(value)))

    def class_name(self, type_: Type) -> str:
        if type_ in _CLASSES:
            return _CLASSES[type_]
        if isinstance(type_, ClassType) and is_generated(type_):
            name = self._globals.of(type_.short_name, type_)
            if type_ not in self.survey.methods:
                self.declarations[name] = f'{name} = type("{name}", (), {{}})  # Never made.'
            return name
        if isinstance(type_, InstanceType):
            return self.bind(type_.original)
        if isinstance(type_, RecordType) and isinstance(type_.meaning, type):
            return self.bind(type_.meaning)
        if type_.python_class is DType:
            return "torch.dtype"
        if type_.python_class:
            return self.bind(type_.python_class)
        if isinstance(type_, (EnumType, NamedTupleType)):
            name = self._globals.of(type_.name.rpartition(".")[2], (type_.name,))
            if name not in self.declarations:
                self.declarations[name] = _declaration(name, type_)
            return name
        raise unsupported(f"the type `{type_}` in eager PyTorch")

    def annotation(self, type_: Type) -> str:
        """For the reader alone."""
        if isinstance(type_, UnionType):
            return " | ".join(map(self.annotation, type_.parts))
        if type(type_) in _CONTAINERS:
            parts = _parts(type_, self.annotation)
            return f"{_CONTAINERS[type(type_)]}[{', '.join(parts) or '()'}]"
        is_named = isinstance(type_, (EnumType, NamedTupleType)) and not type_.python_class
        if type_ in _CLASSES or is_named or type_ in self.survey.methods:
            return self.class_name(type_)
        others: dict[Type, str] = {types.NONE: "None", types.NUMBER: "int | float"}
        return others.get(type_, "typing.Any")

    def kind(self, type_: Type) -> str:
        """What `_fits` takes for a type."""
        if isinstance(type_, UnionType) or type_ is types.NEVER:
            return f"[{', '.join(map(self.kind, type_.parts))}]"
        if type(type_) in _CONTAINERS:
            return tuple_of([_CONTAINERS[type(type_)], *_parts(type_, self.kind)])
        if isinstance(type_, StaticType):
            return self.bind(_Exactly("Static", (), {"value": type_.value}))
        if isinstance(type_, InterfaceType):
            fitting = (each for each in self.survey.methods if is_subtype(each, type_))
            return f"[{', '.join(map(self.class_name, fitting))}]"
        if isinstance(type_, InstanceType):
            return self.bind(_Exactly("Instance", (), {"class_": type_.original}))
        others: dict[Type, str] = {types.NONE: "type(None)", types.NUMBER: "[int, float, complex]"}
        if type_ in (types.ANY, HIDDEN, NESTED):
            return "[list, int, float, bool]" if type_ is NESTED else "object"
        if isinstance(type_, IteratorType):
            return "typing.Iterator"
        if isinstance(type_, RRefType):
            raise unsupported("an `RRef` in eager PyTorch")
        if isinstance(type_, types.FutureType):
            return "_Await" if isinstance(type_, types.AwaitType) else "torch.futures.Future"
        return others.get(type_) or self.class_name(type_)

    def registry(self, class_: ClassType, name: str) -> str | None:
        """The dict of `torch.nn.Module` that an attribute belongs in."""
        held = [t for t in types.alternatives(class_.attribute_type(name)) if t is not types.NONE]
        if not class_.is_module:
            return None
        if held and all(map(is_module, held)):
            return "_modules"
        if held not in ([], [types.TENSOR]):
            return None
        if name in class_.parameters:
            return "_parameters"
        return "_buffers" if name in class_.buffers else None

    def is_modules_own(self, class_: ClassType, name: str) -> bool:
        held = {*types.alternatives(class_.attribute_type(name))}
        is_flag = held <= {types.BOOL, types.NONE} and not self.registry(class_, name)
        return class_.is_module and name in _MODULES_OWN and is_flag

    def attribute(self, class_: ClassType, name: str, is_assigned: bool = False) -> str:
        """What follows the owner. No name of a program reaches an attribute of Python's."""
        if self.is_modules_own(class_, name):
            return f".{name}"
        if not (registry := self.registry(class_, name)):
            return f".{self.members.of(name)}"
        is_free = self.members.of(name) == name and name not in class_.methods
        # `torch.nn.Module` lets only a `Parameter` be assigned to a parameter.
        if is_free and not (is_assigned and registry == "_parameters"):
            return f".{name}"
        return f".{registry}[{quoted(name)}]"

    def value(self, value: Any, of_part: Callable[[Any], str] | None = None) -> Expression:
        """A value with no identity, or a new container of what `of_part` gives."""
        if found := literal(None if value is UNINITIALIZED else value):
            return found
        part = of_part or (lambda item: self.value(item).text)
        match value:
            case Tensor() if not of_part and not value.sizes:
                number = self.value(value.array.item()).text
                return Expression(f"torch.tensor({number}, dtype={self.value(value.dtype).text})")
            case Given():
                text = self.bind(value.value)
            case DType():
                text = str(getattr(torch, value.name))
            case EnumMember():
                text = f"{self.class_name(value.type)}({self.value(value.value).text})"
            case Size():
                text = f"torch.Size({list(value)})"
            case list():
                text = f"[{', '.join(map(part, value))}]"
            case dict():
                text = f"{{{', '.join(f'{part(k)}: {part(v)}' for k, v in value.items())}}}"
                text = text if type(value) is dict else f"{self.bind(type(value))}({text})"
            case tuple() | set() | frozenset():
                text = tuple_of([*map(part, value)])
                text = text if type(value) is tuple else f"{self.bind(type(value))}({text})"
            case Tensor() | Future():
                raise unsupported(
                    f"{an(type(value).__name__)} as a default or a constant in eager PyTorch"
                )
            case _:
                text = self.bind(value)
        return Expression(text)

    def record(self, type_: Type, items: str) -> str:
        """A tuple of this type, from a plain one."""
        if not isinstance(type_, NamedTupleType) and not type_.python_class:
            return items
        return (
            f"torch.Size({items})"
            if type_ == SIZE
            else f"tuple.__new__({self.class_name(type_)}, {items})"
        )


def _parts(type_: Type, spell: Callable[[Type], str]) -> list[str]:
    parts = list(map(spell, type_.parts))
    return [*parts, "..."] if type(type_) is VarTupleType else parts


class _Exactly(type):
    """A class whose instances are one object, or those of one class without its subclasses."""

    def __instancecheck__(cls, instance: object) -> bool:
        own = vars(cls)
        return instance is own["value"] if "value" in own else type(instance) is own["class_"]


def _declaration(name: str, type_: EnumType | NamedTupleType) -> str:
    if isinstance(type_, NamedTupleType):
        own = names.Names((), type_.fields)
        usable = (f"field{f}" if names.spelled(f)[0] == "_" else f for f in type_.fields)
        lines = [f"{own.of(field)}: typing.Any" for field in usable]
        return "\n    ".join([f"class {name}(typing.NamedTuple):", *(lines or ["pass"])])
    # A program can read these names, so they cannot be changed.
    for member in type_.members:
        if not names.is_plain(member) or member == "mro" or member[0] == member[-1] == "_":
            raise unsupported(f"an enum member named {member!r}, in eager PyTorch")
    values = filter(None, map(literal, type_.members.values()))
    lines = [f"{member} = {value.text}" for member, value in zip(type_.members, values)]
    return "\n    ".join([f"class {name}(enum.Enum):", *lines])
