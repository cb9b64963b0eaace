"""`relight.custom_op`, `relight.custom_class` and `relight.custom_schemas`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeVar

from relight.api.conversion.annotations import schema_of
from relight.api.conversion.callbacks import Callback
from relight.errors import Error, program_error
from relight.interpreter.engine import PythonEngine
from relight.ops.registry import custom
from relight.types.schema import Schema
from relight.values.capsules import CustomClass
from relight.values.objects import Object

Body = TypeVar("Body", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

_IDENTIFIER = "[A-Za-z_][A-Za-z0-9_]*"
_ESSENTIAL_METHODS = ("__init__", "__getstate__", "__setstate__")


def custom_op(name: str) -> Callable[[Body], Body]:
    """Registers a function as the operator `namespace::name` or `namespace::name.overload`.

    Annotate every parameter and the result, with `numpy.ndarray` for a tensor. The function is
    returned as it is.
    """
    _check_name(name, rf"{_IDENTIFIER}(\.{_IDENTIFIER})?", "custom_op")
    if (namespace := name.partition("::")[0]) in custom.RESERVED_NAMESPACES:
        raise program_error(ValueError, f"the namespace `{namespace}` is for built-in operators")

    def register(function: Body) -> Body:
        base, _, overload = name.partition(".")
        schema = dataclasses.replace(schema_of(function, name), name=base, overload=overload)
        custom.register_operator(schema, Callback(schema, function))
        return function

    return register


def custom_class(name: str) -> Callable[[Class], Class]:
    """Registers a class as `namespace::Name`, which PyTorch calls `torch.classes.namespace.Name`.

    Annotate its methods as for `custom_op`. An instance that an archive holds loads through
    `__setstate__`. The class is returned as it is.
    """
    _check_name(name, _IDENTIFIER, "custom_class")

    def register(python_type: Class) -> Class:
        if not isinstance(python_type, type):
            raise program_error(TypeError, f"`{name}` must be a class, not {python_type!r}")
        class_, runner = CustomClass(name, python_type), PythonEngine().run
        for method, schema, body in _methods(class_):
            class_.methods[method] = custom.define_method(schema, body, runner)
        custom.register_class(class_)
        return python_type

    return register


def custom_schemas() -> list[str]:
    """The schema of each registered operator and method, sorted.

    An archive that needs only these also runs wherever the list has them all.
    """
    return sorted(map(str, custom.all_schemas()))


def _check_name(name: object, pattern: str, decorator: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(f"{_IDENTIFIER}::{pattern}", name):
        raise program_error(
            ValueError,
            f'expected two identifiers, as in `@{decorator}("namespace::name")`, not {name!r}',
        )


def _methods(class_: CustomClass) -> Iterator[tuple[str, Schema, Callable[..., Any]]]:
    for name, function, has_self in _functions(class_.python_type):
        try:
            schema = schema_of(function, f"{class_.registered_name}.{name}", class_, has_self)
        except Error:
            # A private helper need not be something that a model could call.
            if name.startswith("_") and name not in _ESSENTIAL_METHODS:
                continue
            raise
        if name == "__setstate__" and len(schema.arguments) != 2:
            raise program_error(TypeError, f"`{schema.name}` must take `self` and one state")
        callback = Callback(schema, function)
        is_initialiser = name in ("__init__", "__setstate__")
        yield name, schema, _initialiser(class_, callback) if is_initialiser else callback


def _functions(python_type: type) -> Iterator[tuple[str, Callable[..., Any], bool]]:
    """Each method by its name in saved code, and whether it takes `self`."""
    members: dict[str, Any] = {"__init__": _no_constructor}
    for base in reversed(python_type.__mro__[:-1]):
        members.update(vars(base))
    for name, member in members.items():
        if isinstance(member, FunctionType):
            yield name, member, True
        elif isinstance(member, (staticmethod, classmethod)):
            yield name, getattr(python_type, name), False
        elif isinstance(member, property):
            for role, function in (("getter", member.fget), ("setter", member.fset)):
                if function:
                    yield f"{name}_{role}", function, True


def _no_constructor(self: Any) -> None:
    """The `__init__` of a class that defines none."""


def _initialiser(class_: CustomClass, callback: Callback) -> Callable[..., None]:
    def initialise(holder: Object, *values: Any) -> None:
        python_type: Any = class_.python_type
        class_.fill(holder, python_type.__new__(python_type))
        callback.call((holder, *values))

    return initialise
