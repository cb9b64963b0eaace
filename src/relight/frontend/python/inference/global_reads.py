"""Records what compiling reads from Python, so that a call can tell whether that still holds.

A *global* here is anything that a program reaches by name and not through its arguments: a
module's variable, a closure's cell, or an attribute of a class, a function or a module. Each is
compiled as a constant, unless it *varies*. Then the program reads it from a one-slot object,
which the host keeps up to date.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import FunctionType, MappingProxyType, ModuleType
from typing import TYPE_CHECKING, Any

from relight.errors import raise_if_from_handler
from relight.frontend.python.inference.bounds import user_class
from relight.frontend.python.inference.describer import normalised
from relight.frontend.python.source.definitions import MISSING, Definition
from relight.frontend.python.source.torch_names import TorchName
from relight.types.structural import DictType, Type
from relight.values.conformance import exact_class
from relight.values.instances import Instance

if TYPE_CHECKING:
    from relight.frontend.python.inference.program import Program


_LIBRARIES = {*sys.stdlib_module_names, "relight", "torch", "numpy"} - {"__main__"}
_USUAL_ALIASES = {"F": "torch.nn.functional", "np": "numpy"}
# The holders whose globals are items. Those of any other are attributes.
NAMESPACES = (dict, MappingProxyType)


def fetch(holder: Any, name: str) -> Any:
    if isinstance(holder, NAMESPACES):
        return holder.get(name, MISSING)
    try:
        return getattr(holder, name, MISSING)
    except ValueError as error:  # An empty cell.
        raise_if_from_handler(error)
        return MISSING


@dataclass(eq=False)
class Global:
    holder: Any
    name: str
    # The object as it was read, and the normalised one that was compiled.
    value: Any
    meaning: Any
    title: str
    # Functions, classes and None have types of their own, so code for one of them fits no other.
    can_vary: bool = False
    # Where the program finds it, if it varies.
    box: Instance | None = None
    # The fact that has its type, if the program assigns it and so reads the holder itself.
    fact: Hashable = None

    @property
    def key(self) -> Hashable:
        return id(self.holder), self.name


Varies = Callable[[Global], bool]


def never(read: Global) -> bool:
    return False


class GlobalReads:
    """The globals that one compilation has read."""

    def __init__(self, varies: Varies) -> None:
        self.varies = varies
        self.all: dict[Hashable, Global] = {}


def note(program: Program, holder: Any, name: str, title: str = "") -> Global:
    """Says that the code being compiled depends on this global."""
    value = fetch(holder, name)
    found = Global(holder, name, value, normalised(program, value), title or name)
    return program.globals.all.setdefault(found.key, found)


def is_library(owner: Any) -> bool:
    home = owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", "")
    return is_library_name(str(home))


def is_library_name(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def is_import_of_library(name: str, found: Any) -> bool:
    if not (isinstance(found, TorchName) or (isinstance(found, ModuleType) and is_library(found))):
        return False
    path = found.path if isinstance(found, TorchName) else found.__name__
    return name == path.rpartition(".")[2] or _USUAL_ALIASES.get(name) == path


def holder_of(definition: Definition, name: str) -> tuple[Any, str]:
    cell = definition.cells.get(name)
    return (cell, "cell_contents") if cell is not None else (definition.globals, name)


def note_attribute(program: Program, owner: Any, name: str) -> Global | None:
    """Records a read of an attribute of a module, a class, a function or a namespace."""
    if isinstance(owner, (TorchName, enum.EnumType)):
        # Their members cannot be assigned.
        return None
    value = fetch(owner, name)
    is_owned = isinstance(owner, (ModuleType, type, FunctionType))
    if callable(value) and is_owned and is_library(owner):
        return None
    title = f"{owner.__name__}.{name}" if is_owned else name
    if isinstance(owner, ModuleType) and name in vars(owner):
        return note(program, vars(owner), name, title)
    if not callable(value) or value is fetch(owner, name):
        return note(program, owner, name, title)
    # A method is bound anew at each read, so only the class's own entry keeps its identity.
    for base in owner.__mro__ if isinstance(owner, type) else ():
        if name in vars(base):
            note(program, program.once((base, "members"), lambda: vars(base)), name, title)
            break
    return None


def note_member(program: Program, type_: Type, owner: type, name: str) -> None:
    """Records a read of a method or a property that a `type_` finds in the class `owner`.

    A scripted module is a copy, which keeps the methods that its class had.
    """
    if not (is_library(owner) or getattr(type_, "is_module", False)):
        note_attribute(program, user_class(type_) or owner, name)


def note_function(program: Program, function: FunctionType) -> None:
    """Records a function's code and defaults, which tools such as IPython's reload in place."""
    if not is_library(function):
        parts = ("__code__", "__defaults__", "__kwdefaults__")
        for part in (each for each in parts if getattr(function, each)):
            note(program, function, part, function.__qualname__).meaning = MISSING


def item_class(type_: Type) -> type | None:
    return dict if isinstance(type_, DictType) else exact_class(type_)
