"""`torch.autocast` in source. `passes/autocast.py` turns the marker of a block into casts."""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import containers, conversions
from relight.frontend.python.inference.bounds import DTYPE, user_class
from relight.frontend.python.source import torch_prelude
from relight.frontend.python.source.torch_names import TORCH as torch
from relight.ir.attributes import Kind
from relight.ir.graph import Node, Value
from relight.types.structural import BOOL, Type, alternatives

_TORCH_CLASS = "torch.amp.autocast_mode", "autocast"


def _is_manager(type_: Type) -> bool:
    class_ = user_class(type_)
    bases = class_.__mro__ if class_ else ()
    return Autocast in bases or any((b.__module__, b.__name__) == _TORCH_CLASS for b in bases)


def opened(c: Compiler, manager: Value) -> tuple[Value, list[Value]]:
    """The manager for a `with` to call, and the inputs of the marker, if the block needs one."""
    if not any(map(_is_manager, alternatives(manager.type))):
        return manager, []

    def each_kind(on_autocast: Any, on_other: Any) -> Value:
        def compile(one: Value) -> Value:
            function = on_autocast if _is_manager(one.type) else on_other
            return c.call_static(function, Arguments([one]))

        return c.split(manager, compile) if c.must_split(manager) else compile(manager)

    device, is_enabled = _constant_arguments(manager)
    mode = []
    if device in (None, "cpu"):
        enabled, dtype = containers.elements(c, each_kind(_mode_of, _inherited_mode))
        enabled = c.constant(False) if device and is_enabled is False else enabled
        mode = [conversions.as_type(c, enabled, BOOL, "`enabled`")]
        mode.append(c.op("py::dtype_code", conversions.as_type(c, dtype, DTYPE, "`dtype`")))
    return each_kind(torch_prelude.inert, _itself), mode


def _constant_arguments(manager: Value) -> list[Any]:
    """The device and `enabled`, each if it is a constant. They spare most blocks their casts."""
    maker = manager.definer
    if not (isinstance(maker, Node) and "makes_autocast" in maker.attributes):
        return [None, None]
    return [each.constant if each.is_constant else None for each in maker.inputs[:2]]


def construct(
    c: Compiler,
    device_type: Value,
    dtype: Value | None = None,
    enabled: Value | None = None,
    cache_enabled: Value | None = None,
) -> Value:
    given = [device_type, enabled or c.constant(True), dtype or c.constant(None)]
    manager = c.call_static(_new, Arguments(given))
    if isinstance(maker := manager.definer, Node) and maker.inputs == given:
        maker.attributes.set("makes_autocast", Kind.INT, 1)
    return manager


def decoration_of(function: FunctionType) -> tuple[str, Any, bool] | None:
    """The device, dtype and `enabled`, if the function is what `@torch.autocast(...)` has made."""
    if function.__code__.co_qualname != "autocast_decorator.<locals>.decorate_autocast":
        return None
    manager = inspect.getclosurevars(function).nonlocals["autocast_instance"]
    return manager.device, manager.fast_dtype, manager._enabled


# Like those of the prelude, the classes and functions below are compiled and never called.


class Autocast:
    """It has the attributes of PyTorch's class, of which a program may hold an instance."""

    def __init__(self, device: str, enabled: bool, dtype: Any) -> None:
        self.device = device
        self._enabled = enabled
        self.fast_dtype = dtype

    def __call__(self, function: Any) -> Any:
        def decorated(*args: Any, **keywords: Any) -> Any:
            with self:  # type: ignore[attr-defined]
                return function(*args, **keywords)

        return decorated


def _new(device: Any, enabled: Any, dtype: Any) -> Any:
    chosen = torch.get_autocast_dtype(device) if dtype is None else dtype
    return Autocast(device, bool(enabled), chosen)


def _itself(manager: Any) -> Any:
    return manager


def _mode_of(manager: Any) -> Any:
    if manager.device != "cpu":
        return _inherited_mode(manager)
    dtype = manager.fast_dtype
    return manager._enabled and (dtype == torch.bfloat16 or dtype == torch.float16), dtype


def _inherited_mode(manager: Any) -> Any:
    return torch.ops.aten.is_autocast_cpu_enabled(), torch.get_autocast_dtype("cpu")


def in_autocast(manager: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
    with manager:
        return function(*args, **keywords)


def is_enabled(device_type: Any) -> Any:
    return device_type == "cpu" and torch.ops.aten.is_autocast_cpu_enabled()
