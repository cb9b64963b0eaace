"""Finds what a type has under a name: a method, a property or something else."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from relight.errors import an
from relight.frontend.python.core.compiler import Compiler, uncast
from relight.frontend.python.inference.bounds import user_class
from relight.frontend.python.inference.classes import find_member
from relight.frontend.python.inference.module_types import NnModuleType
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.nominal import ClassType, InterfaceType
from relight.types.python import ExceptionType, RecordType, StaticType
from relight.types.structural import DictType, Type
from relight.values.conformance import exact_class
from relight.values.instances import InstanceType


class Super(NamedTuple):
    """The meaning of what `super()` gives: members are looked for after this class."""

    after: type


def is_super(type_: Type) -> bool:
    return isinstance(type_, RecordType) and isinstance(type_.meaning, Super)


def member_of(type_: Type, name: str) -> tuple[type, Any] | None:
    """What the user's class of `type_` has under `name`, and the class that defines it."""
    if isinstance(type_, RecordType) and isinstance(type_.meaning, Super):
        (actual,) = type_.parts
        class_ = actual.value if isinstance(actual, StaticType) else user_class(actual)
        return find_member(class_, name, type_.meaning.after) if class_ else None
    if isinstance(type_, NnModuleType):
        own = dict(type_.outline.bound_methods).get(name)
        if own or type_.has(name):
            return own and (type_.original, own)
    class_ = user_class(type_)
    return find_member(class_, name) if class_ else None


def is_function_member(member: Any) -> bool:
    is_script = "_relight_function" in getattr(member, "__dict__", ())
    return is_script or isinstance(member, (FunctionType, staticmethod, classmethod))


def has_special(type_: Type, name: str) -> bool:
    found = member_of(type_, name)
    return found is not None and is_function_member(found[1])


def of_metaclass(type_: Type, name: str) -> FunctionType | None:
    """The special method that a class, as a value, has from the user's metaclass."""
    if not (isinstance(type_, StaticType) and isinstance(type_.value, type)):
        return None
    found = find_member(type(type_.value), name)
    return found[1] if found and isinstance(found[1], FunctionType) else None


def has_container_methods(type_: Type) -> bool:
    return any(has_special(type_, f"__{name}__") for name in ("getitem", "len", "contains"))


def is_stored(type_: Type, name: str) -> bool:
    """Whether reading an attribute gives what was last assigned to it."""
    found = member_of(type_, name)
    return not (found and isinstance(found[1], property)) and not is_loaded(type_)


def is_assigned(c: Compiler, owner: Value, name: str) -> Value:
    """Whether an instance has an attribute of its own, as in `name in vars(owner)`."""
    type_, classes = owner.type, c.program.classes
    if c.must_split(owner):
        return c.split(owner, lambda one: is_assigned(c, one, name))
    if not isinstance(type_, InstanceType):
        raise c.unsupported(f"`__dict__` of {an(type_)}")
    if not classes.has_attribute(type_, name):
        return c.constant(False)
    if not classes.may_be_unset(type_, name) and uncast(owner) is not c.constructed:
        return c.constant(True)
    held = classes.attribute_type(type_, name)
    return c.op("py::is_set", c.emit(kinds.GET_ATTR, [owner], [held], name).output)


def subclasses(class_: type) -> Iterator[type]:
    """All the subclasses of `class_`, each before its bases."""
    children: list[type] = class_.__subclasses__()
    for child in children:
        yield from subclasses(child)
        yield child


def by_subclass(
    c: Compiler, value: Value, name: str, compile: Callable[[Value], Value]
) -> Value | None:
    """Compiles a use of `name` once for each subclass of a caught exception that overrides it."""
    type_ = value.type
    if (
        not isinstance(type_, ExceptionType)
        or not find_member(type_.python_class, name)
        or value is c.constructed
    ):
        return None
    heirs = [
        each
        for each in subclasses(type_.python_class)
        if name in vars(each) and each.__module__ != "relight"
    ]

    def choose(position: int) -> Value:
        if position == len(heirs):
            return compile(value)
        is_heir = c.op("py::catches", value, c.static(heirs[position]))
        heir = ExceptionType(heirs[position])
        return c.choose(is_heir, lambda: compile(c.cast(value, heir)), lambda: choose(position + 1))

    return choose(0) if heirs else None


def python_class(type_: Type) -> type | None:
    return (
        user_class(type_) or exact_class(type_) or (dict if isinstance(type_, DictType) else None)
    )


def is_loaded(type_: Type) -> bool:
    """Whether it is a class of an archive, or a custom class."""
    return isinstance(type_, (ClassType, InterfaceType)) and not isinstance(type_, InstanceType)
