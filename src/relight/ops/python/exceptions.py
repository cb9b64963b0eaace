"""Raising and catching, and the few attributes that live on Python objects."""

from __future__ import annotations

from typing import Any, NoReturn

from relight.errors import ExecutionError, LimitError
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.tensor.primitive import forbid_tracing
from relight.values.objects import UNINITIALIZED
from relight.values.presentation import shown


@operator("py::new_exception(Any class_, Any args) -> r")
def new_exception(class_: Any, args: tuple[Any, ...]) -> Any:
    """Runs none of the user's Python: their own `__init__` is compiled, and called afterwards."""
    error = class_.__new__(class_, *args)
    initialise_exception(error, args)
    return error


@operator("py::initialise_exception(Any error, Any args) -> ()")
def initialise_exception(error: Any, args: tuple[Any, ...]) -> None:
    builtin: Any = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
    builtin.__init__(error, *shown(args))


@operator("py::raise(Any error) -> ()", traits=Trait.ONLY_RAISES)
def raise_(error: BaseException) -> NoReturn:
    raise error


@operator("py::catches(Any error, Any classes) -> bool")
def catches(error: BaseException, classes: Any) -> bool:
    is_ours = isinstance(error, ExecutionError) and error._is_refusal
    return isinstance(error, classes) and not is_ours and not isinstance(error, LimitError)


@operator("py::class_of(Any error) -> r")
def class_of(error: BaseException) -> type:
    """The class that the program knows, and not one that relight has derived from it."""
    return next(base for base in type(error).__mro__ if base.__module__ != "relight")


register("py::issubclass(Any class_, Any classes) -> bool", issubclass)
register("py::field(Any value, str name) -> r", getattr)
register(
    "py::apply(Any function, ...) -> r",
    lambda function, *args: function(*args),
    traits=Trait.OPAQUE,
)


@operator("py::get_state(Any holder, str name) -> r", traits=Trait.OPAQUE)
def get_state(holder: Any, name: str) -> Any:
    """`holder` is a class, an exception, or the dict of a module."""
    forbid_tracing(f"it reads `{name}`, which may change")
    return holder[name] if isinstance(holder, dict) else getattr(holder, name)


@operator("py::set_state(Any holder, str name, Any value) -> ()")
def set_state(holder: Any, name: str, value: Any) -> None:
    forbid_tracing(f"it assigns `{name}`")
    if isinstance(holder, dict):
        holder[name] = value
    else:
        setattr(holder, name, value)


@operator("py::call_python(Any function, ...) -> r", traits=Trait.OPAQUE)
def call_python(function: Any, *values: Any) -> Any:
    forbid_tracing("it calls an ignored function, which is Python code")
    return function(*values)


@operator("py::remote(Any action, ...) -> r", traits=Trait.OPAQUE)
def remote(action: Any, *values: Any) -> Any:
    forbid_tracing("it makes a remote call, or waits for one")
    return action(*values)


@operator("py::is_set(Any value) -> bool", traits=Trait.SIZES_ANYWHERE)
def is_set(value: Any) -> bool:
    return value is not UNINITIALIZED
