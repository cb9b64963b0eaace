"""Types that are declared by name, and are equal only to themselves."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from relight.types.structural import Type

if TYPE_CHECKING:
    from relight.types.schema import Schema


class Method(Protocol):
    """What the layers below `ir` know of a compiled function."""

    @property
    def schema(self) -> Schema: ...

    def run(self, *args: Any) -> Any: ...


class NominalType(Type):
    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def __str__(self) -> str:
        return self.name


class ClassType(NominalType):
    """A class or a module. Attribute names are arbitrary text; their values live in slots."""

    def __init__(self, name: str, is_module: bool = False) -> None:
        super().__init__(name)
        self.is_module = is_module
        self.slots: dict[str, int] = {}
        self.slot_types: list[Type] = []
        self.parameters: list[str] = []
        self.buffers: list[str] = []
        # Buffers outside the state dict. An archive has no such kind, and holds them as attributes.
        self.non_persistent_buffers: list[str] = []
        self.constants: dict[str, tuple[Any, Type]] = {}
        self.methods: dict[str, Method] = {}
        self.forward_pre_hooks: list[str] = []
        self.forward_hooks: list[str] = []
        # `forward` with its hooks around it, if it has any.
        self.call_with_hooks: Method | None = None
        # Python's hooks see only the positional arguments. So a scripted module has another such
        # call for each smaller count of those, or the error that compiling it met.
        self.shorter_calls: dict[int, Method | Exception] = {}
        # What a scripted module has only for Python. Each takes the caller's handle to it.
        self.python_members: dict[str, Callable[[Any], Any]] = {}
        # What relight lacks to make instances. They are then placeholders, which nothing may use.
        self.lack = ""
        # The code of the archive that it was loaded from, which saving copies.
        self.declared_in: object = None
        # Those of the archive whose root module has this class, which saving keeps.
        self.extra_files: dict[str, bytes] = {}
        # A frozen module that hands on `self` is saved as the class that its other code expects.
        self.saved_as = self

    @property
    def all_buffers(self) -> list[str]:
        return [*self.buffers, *self.non_persistent_buffers]

    def add_attribute(self, name: str, type_: Type) -> None:
        self.slots[name] = len(self.slot_types)
        self.slot_types.append(type_)

    def attribute_type(self, name: str) -> Type:
        return self.slot_types[self.slots[name]]


class InterfaceType(NominalType):
    def __init__(self, name: str, is_module: bool = False) -> None:
        super().__init__(name)
        self.is_module = is_module
        self.methods: dict[str, Schema] = {}


class EnumType(NominalType):
    def __init__(self, name: str, value_type: Type, members: dict[str, Any]) -> None:
        super().__init__(name)
        self.value_type = value_type
        self.members = members


def type_text(type_: Type) -> str:
    """A type as messages show it: without the packages that its classes were in."""
    return re.sub(r"\b__torch__\.(\w+\.)*", "", str(type_)).replace("NoneType", "None")
