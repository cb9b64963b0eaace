"""Names that mean something to the compiler, and that also work in plain Python."""

from __future__ import annotations

import builtins
import types
import typing
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

# The attribute that `ignore` and `unused` set, and the one that `interface` sets.
MODIFIER, INTERFACE = "_relight_modifier", "_relight_interface"
TRACING = ContextVar("tracing", default=False)


class _TensorClass(type):
    def __instancecheck__(cls, value: object) -> bool:
        return builtins.isinstance(value, np.ndarray)


class Tensor(metaclass=_TensorClass):
    """Annotates a tensor, which has PyTorch's methods in compiled code and is an array outside."""

    __module__ = "relight"

    def __new__(cls, *args: Any, **keywords: Any) -> Tensor:
        raise TypeError("relight.Tensor is only an annotation; pass a NumPy array")


class Future(Generic[T]):
    """Annotates what `fork` gives. In plain Python, it holds the result of a finished call."""

    __module__ = "relight"

    def __init__(self, result: T) -> None:
        self._result = result

    def wait(self) -> T:
        return self._result

    def done(self) -> bool:
        return True

    def then(self, callback: Callable[[Future[T]], Any]) -> Future[Any]:
        return Future(callback(self))


class Attribute(NamedTuple):
    """Declares the type of a module's attribute, in `__init__`. `script` unwraps it."""

    value: Any
    type: Any


def fork(function: Callable[..., T], /, *args: Any, **keywords: Any) -> Future[T]:
    """Starts a call on another thread. In plain Python, the call is made at once."""
    return Future(function(*args, **keywords))


def wait(future: Future[T]) -> T:
    """The result of a forked call, once it has one."""
    return future.wait()


def annotate(the_type: Any, the_value: T) -> T:
    """Declares the type of an expression."""
    return the_value


def is_scripting() -> bool:
    """True in compiled code, where a branch that needs it False is not compiled."""
    return False


def is_tracing() -> bool:
    """True while `trace` records the caller."""
    return TRACING.get()


def isinstance(value: Any, the_type: Any) -> bool:
    """Python's `isinstance`, which also takes types such as `List[int]`."""
    origin, parts = typing.get_origin(the_type), typing.get_args(the_type)
    if type(the_type) is tuple or origin in (typing.Union, types.UnionType):
        return any(isinstance(value, part) for part in parts or the_type)
    if the_type is Any or the_type is None:
        return the_type is Any or value is None
    if not builtins.isinstance(value, origin or the_type):
        return False
    if origin is tuple and parts and parts[-1] is not ...:
        return len(value) == len(parts) and all(map(isinstance, value, parts))
    if origin is dict and parts and not all(isinstance(v, parts[1]) for v in value.values()):
        return False
    return not parts or all(isinstance(item, parts[0]) for item in value)


def _marked(target: T, modifier: str) -> T:
    inner = getattr(target, "fget", None) or getattr(target, "__func__", target)
    setattr(inner, MODIFIER, modifier)
    return target


def ignore(function: T) -> T:
    """Leaves a function in Python. Compiled code calls it there, with NumPy arrays."""
    return _marked(function, "ignore")


def unused(function: T) -> T:
    """Leaves a function out. Compiled code raises if it gets to calling it."""
    return _marked(function, "unused")


def export(function: T) -> T:
    """Marks a method as an entry point. `script` checks it even if it lacks annotations."""
    return _marked(function, "export")


def interface(class_: T) -> T:
    """Makes a class an annotation that every class with the same methods fits."""
    setattr(class_, INTERFACE, True)
    return class_


def modifier_of(function: Any) -> str:
    """Which of `ignore`, `unused` and `export` it has, in relight's spelling or in PyTorch's."""
    mark = getattr(function, MODIFIER, None) or getattr(function, "_torchscript_modifier", "")
    return str(mark).partition(" ")[0].replace("_drop", "unused")
