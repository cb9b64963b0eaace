"""Uses of compiled code by traced code. Each is one step, so that its control flow is kept."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol
from unittest import mock

import numpy as np
import torch

from relight.bridge.tracing import places
from relight.bridge.tracing.examples import example_of
from relight.bridge.tracing.holders import has_plain_memory
from relight.bridge.tracing.nests import filled, flattened
from relight.bridge.tracing.observer import OBSERVER, aside, is_recording, redirecting
from relight.bridge.values import dtype_name, mapped, to_tensor
from relight.errors import CompileError, Label, UnsupportedError, an
from relight.ir.function import Function
from relight.tensor import dtypes
from relight.values.objects import Object


class Member(NamedTuple):
    """What is used: a function, or a method or an attribute of a module."""

    # The kind of node that uses it.
    kind: str
    name: str
    # Does the same from Python.
    perform: Callable[..., Any]
    owner: Object | None = None
    function: Function | None = None


class Use:
    """`arguments` and `result` are nests, whose leaves are the step's operands and results."""

    def __init__(self, member: Member, arguments: Any) -> None:
        self.member = member
        self.arguments = arguments
        self.result: Any = ...

    def run(self, operands: Sequence[Any]) -> list[Any]:
        args, keywords = filled(self.arguments, operands)
        # A number that an attribute holds is mostly a setting, which Python wants as it is.
        result, leaves = flattened(
            _performed(self.member, args, keywords), with_numbers=self.member.function is not None
        )
        if self.result not in (..., result):
            raise CompileError(
                f"a loop is recorded once, but `{self.member.name}` gives unlike results in it",
                Label(places.here()),
            )
        self.result = result
        return leaves


def _as_argument(value: Any) -> Any:
    """An archive's code takes a dtype as a number."""
    if isinstance(value, torch.dtype):
        return dtypes.BY_NAME[dtype_name(value)].code
    if not isinstance(value, (torch.Tensor, torch.device, int, float, complex, str, type(None))):
        what = f"tracing with {an(type(value).__name__)} among a script's arguments"
        raise UnsupportedError(what, Label(places.here()), help="pass tensors and numbers")
    return value


def _performed(member: Member, args: Any, keywords: Any) -> Any:
    args, keywords = mapped((args, keywords), _as_argument)
    with torch.no_grad():
        result = member.perform(*args, **keywords)
    return mapped(result, lambda v: to_tensor(v) if isinstance(v, np.ndarray) else v)


def use(find: Callable[..., Member], *args: Any, **keywords: Any) -> Any:
    """The result of what `find` gives for the example's arguments. It is recorded if need be."""
    observer = OBSERVER.get()
    if not observer:
        return _performed(find(*args, **keywords), args, keywords)
    nest, operands = flattened((args, keywords))
    with aside():
        args, keywords = filled(nest, [*map(example_of, operands)])
        step = Use(find(*args, **keywords), nest)
    observer.ranks_vary = True
    results = observer.step(step, operands, step.run)
    return filled(step.result, results)


class Handler(Protocol):
    """`module` is a `torch._C.ScriptModule`. A `script` is a Python function or PyTorch's."""

    def call_function(self, script: Any, /, *args: Any, **keywords: Any) -> Any: ...

    def call_method(self, module: Any, name: str, /, *args: Any, **keywords: Any) -> Any: ...

    def get_attribute(self, module: Any, name: str) -> Any: ...

    def set_attribute(self, module: Any, name: str, value: Any) -> None: ...


@contextlib.contextmanager
def redirecting_torch(handler: Handler, is_active: Callable[[], bool]) -> Iterator[None]:
    """Hands on what Python does with PyTorch's scripts, wherever `is_active` says so."""
    native = torch._C

    def call_method(method: Any, /, *args: Any, **keywords: Any) -> Any:
        return handler.call_method(method.owner, method.name, *args, **keywords)

    def call_module(module: Any, /, *args: Any, **keywords: Any) -> Any:
        """Its hooks are compiled too, and take the module itself."""
        if module._forward_hooks or module._forward_pre_hooks:
            return handler.call_method(module._c, "", *args, **keywords)
        return module.forward(*args, **keywords)

    def call_function(function: Any, /, *args: Any, **keywords: Any) -> Any:
        # Its archive will have no defaults.
        left = function.schema.arguments[len(args) :]
        defaults = {each.name: each.default_value for each in left if each.has_default_value()}
        return handler.call_function(function, *args, **defaults | keywords)

    def compiled(function: Any) -> Callable[..., Any]:
        return lambda *args, **keywords: handler.call_function(function, *args, **keywords)

    with (
        redirecting(native.ScriptFunction, "__call__", call_function, is_recording),
        redirecting(torch.jit.RecursiveScriptModule, "__call__", call_module, is_active),
        redirecting(native.ScriptMethod, "__call__", call_method, is_active),
        redirecting(native.ScriptModule, "getattr", handler.get_attribute, is_active),
        redirecting(native.ScriptModule, "setattr", handler.set_attribute, is_active),
        # The wrapper of `script_if_tracing` calls these.
        mock.patch.multiple(torch.jit._trace, is_tracing=is_recording, script=compiled),
    ):
        yield


def compiled_module(value: Any) -> Any:
    """The `torch._C.ScriptModule` behind a module that `torch.jit` has made, or None."""
    return value._c if isinstance(value, torch.jit.ScriptModule) else None


def is_plain_tensor(value: Any) -> bool:
    return has_plain_memory(value) and not value.is_quantized
