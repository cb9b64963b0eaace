"""Reads an `nn.Module` for the compiler."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import nn

from relight.errors import CompileError, UnsupportedError
from relight.frontend.python.module_types import Blueprint, Hook, Outline

# What every module has for PyTorch's own use.
_MACHINERY = frozenset(vars(nn.Module())) - {"training"}
_LISTINGS = ("children", "modules", "parameters", "buffers")


class Reader:
    """`load` gives relight's module for one that PyTorch has already scripted or traced."""

    def __init__(self, load: Callable[[Any], Any]) -> None:
        self._load = load
        # Each holds its module, so that no other takes the id.
        self._read: dict[int, tuple[nn.Module, Any]] = {}

    def read(self, module: nn.Module, path: str = "") -> Any:
        if id(module) not in self._read:
            self._read[id(module)] = module, None
            ready = getattr(module, "__prepare_scriptable__", lambda: module)()
            is_compiled = isinstance(ready, torch.jit.ScriptModule)
            result = self._load(ready) if is_compiled else self._new(ready, path)
            self._read[id(module)] = module, result
        if self._read[id(module)][1] is None:
            raise UnsupportedError(f"a module that holds itself, as `{path[:-1]}`")
        return self._read[id(module)][1]

    def _new(self, module: nn.Module, path: str) -> Blueprint:
        tensors = {**module._parameters, **module._buffers}
        for name, tensor in tensors.items():
            if nn.parameter.is_lazy(tensor):
                raise CompileError(
                    f"`{path}{name}` is lazy, and has no value yet", help="call the module first"
                )
        left_out = _MACHINERY | {*getattr(module, "__jit_ignored_attributes__", ())}
        plain = {name: value for name, value in vars(module).items() if name not in left_out}
        hints = {name: value.type for name, value in plain.items() if _is_attribute(value)}
        plain |= {name: plain[name].value for name in hints}
        methods = {
            name: plain.pop(name).__func__
            for name, value in list(plain.items())
            if isinstance(value, MethodType) and value.__self__ is module
        }
        children = {
            name: None if child is None else self.read(child, f"{path}{name}.")
            for name, child in module._modules.items()
        }
        outline = Outline(
            type(module),
            tuple(module._parameters),
            tuple(module._buffers),
            _hooks(module._forward_pre_hooks, module._forward_pre_hooks_with_kwargs),
            _hooks(module._forward_hooks, module._forward_hooks_with_kwargs),
            tuple(methods.items()),
            _items(module),
            isinstance(module, (nn.ModuleDict, nn.ParameterDict)),
            tuple((kind, _paths(module, kind)) for kind in _LISTINGS),
        )
        constants = frozenset(getattr(module, "__constants__", ()))
        return Blueprint(outline, {**tensors, **plain, **children}, constants, hints)


def _is_attribute(value: Any) -> bool:
    fields = getattr(value, "_fields", ()) if type(value).__name__ == "Attribute" else ()
    return fields == ("value", "type")


def _hooks(hooks: dict[int, Any], with_keywords: dict[int, bool]) -> tuple[Hook, ...]:
    return tuple(Hook(hook, key in with_keywords) for key, hook in hooks.items())


def _paths(module: nn.Module, kind: str) -> tuple[str, ...]:
    return tuple(path for path, _ in getattr(nn.Module, f"named_{kind}")(module))


def _items(module: nn.Module) -> tuple[str, ...] | None:
    if isinstance(module, (nn.Sequential, nn.ModuleList, nn.ModuleDict)):
        return tuple(module._modules)
    if isinstance(module, nn.ParameterList):
        return tuple(map(str, range(len(module))))
    return tuple(module.keys()) if isinstance(module, nn.ParameterDict) else None
