"""Identity, enums, exceptions, output, and the modes that a call runs in."""

from __future__ import annotations

import operator as python
import warnings
from contextvars import ContextVar
from typing import Any, NoReturn

from relight.errors import printable, program_error, runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.tensor.modes import GRAD_MODE
from relight.values.comparison import identical
from relight.values.display import display
from relight.values.hashing import hash_of

# Set while calls are made only to warm a model up.
MUTED = ContextVar("muted", default=False)

register("aten::is_grad_enabled() -> bool", GRAD_MODE.get, traits=Trait.NEVER_RAISES)
register("aten::is_scripting() -> bool", lambda: True)
register("aten::has_torch_function(...) -> bool", lambda *values: False)
# relight has no tracing state, Vulkan, NNPACK or cuDNN.
for _query in (
    *("_get_tracing_state", "is_vulkan_available"),
    *("_nnpack_available", "_use_cudnn_rnn_flatten_weight"),
):
    register(f"aten::{_query}() -> bool", lambda: False)
register(
    "aten::__is__(t1 self, t2 obj) -> bool",
    identical,
    traits=Trait.ASKS_IDENTITY | Trait.SIZES_ANYWHERE | Trait.ONLY_MOVES | Trait.NEVER_RAISES,
)
register(
    "aten::__isnot__(t1 self, t2 obj) -> bool",
    lambda a, b: not identical(a, b),
    traits=Trait.ASKS_IDENTITY | Trait.SIZES_ANYWHERE | Trait.ONLY_MOVES | Trait.NEVER_RAISES,
)
register("aten::hash.generic(t value) -> int", hash_of, traits=Trait.ASKS_IDENTITY)
register(
    "prim::unchecked_unwrap_optional(t(a)? optional) -> t(a)",
    lambda value: value,
    traits=Trait.ONLY_MOVES | Trait.NEVER_RAISES,
)
register(
    "prim::EnumName(AnyEnumType enum) -> str", lambda member: member.name, traits=Trait.NEVER_RAISES
)
for _kind in ("int", "float", "str"):
    register(
        f"prim::EnumValue.{_kind}(AnyEnumType enum) -> {_kind}",
        lambda member: member.value,
        traits=Trait.NEVER_RAISES,
    )
for _overload, _kind in (("enum", "AnyEnumType"), ("device", "Device")):
    register(f"aten::eq.{_overload}({_kind} a, {_kind} b) -> bool", python.eq)
    register(f"aten::ne.{_overload}({_kind} a, {_kind} b) -> bool", python.ne)


@operator("aten::set_grad_enabled(bool val) -> ()", traits=Trait.SETS_MODE)
def set_grad_enabled(is_enabled: bool) -> None:
    GRAD_MODE.set(is_enabled)


@operator("aten::_unwrap_optional(t(a)? optional) -> t(a)", traits=Trait.ONLY_MOVES)
def unwrap_optional(value: Any) -> Any:
    if value is None:
        raise runtime_error("an optional value that had to be present is None")
    return value


# Exceptions that take a message alone, and that mean an error rather than control flow.
BUILTIN_ERRORS: dict[str | None, type[Exception]] = {
    f"builtins.{error.__name__}": error
    for error in (
        *(ArithmeticError, AssertionError, AttributeError, Exception, FloatingPointError),
        *(IndexError, KeyError, LookupError, NameError, NotImplementedError, OverflowError),
        *(RuntimeError, TypeError, ValueError, ZeroDivisionError),
    )
}


@operator("prim::RaiseException(str msg, str? cls=None) -> ()", traits=Trait.ONLY_RAISES)
def raise_exception(message: str, class_name: str | None) -> NoReturn:
    if class_name in BUILTIN_ERRORS:
        builtin = BUILTIN_ERRORS[class_name]
        raise program_error(builtin, message or builtin.__name__)
    if class_name:
        raise program_error(Exception, f"{class_name}: {message}")
    # This is how `assert` is saved.
    is_assertion = message.startswith("AssertionError:")
    raise program_error(AssertionError if is_assertion else Exception, message)


@operator("prim::Print(...) -> ()", "aten::_print(str s) -> ()", traits=Trait.OUTPUT)
def print_(*values: Any) -> None:
    if not MUTED.get():
        print(printable(" ".join(map(display, values))))


@operator("aten::warn(str message, int stacklevel=2) -> ()", traits=Trait.OUTPUT)
def warn(message: str, stacklevel: int) -> None:
    if not MUTED.get():
        warnings.warn(printable(message), stacklevel=2)
