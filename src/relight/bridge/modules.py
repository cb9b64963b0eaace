"""Reads an `nn.Module` for the compiler."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from relight.bridge.copying import holder_of_packed
from relight.errors import CompileError, UnsupportedError
from relight.frontend.python.inference.module_types import (
    Blueprint,
    Hook,
    Outline,
    Reparametrization,
)
from relight.frontend.python.source import torch_prelude

# What every module has for PyTorch's own use.
_MACHINERY = frozenset(vars(nn.Module())) - {"training"}
_PACKED = "__torch__.torch.classes.quantized.", "__torch__.torch.classes.rnn."
_LISTINGS = ("children", "modules", "parameters", "buffers")
# The tables of hooks, and the methods, through which a module changes what each of these does.
_STATE_CODE = {
    "state_dict": (
        ("_state_dict_pre_hooks", "_state_dict_hooks"),
        ("state_dict", "_save_to_state_dict", "get_extra_state"),
    ),
    "load_state_dict": (
        ("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
        ("load_state_dict", "_load_from_state_dict", "set_extra_state"),
    ),
}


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

    def _packed(self, weights: Any) -> Any:
        if not weights._type().qualified_name().startswith(_PACKED):
            return weights
        return self._load(holder_of_packed(weights))._relight_object["weights"]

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
        plain |= {n: self._packed(v) for n, v in plain.items() if type(v) is torch.ScriptObject}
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
            _hooks(module, "_forward_pre_hooks"),
            _hooks(module, "_forward_hooks") + _backward_hooks(module),
            tuple(methods.items()),
            _items(module),
            isinstance(module, (nn.ModuleDict, nn.ParameterDict)),
            tuple((kind, _paths(module, kind)) for kind in _LISTINGS),
            tuple(module._flat_weights_names) if isinstance(module, nn.RNNBase) else (),
            _customised(module).union(
                *(each.outline.customised for each in children.values() if type(each) is Blueprint)
            ),
        )
        constants = frozenset(getattr(module, "__constants__", ()))
        return Blueprint(outline, {**tensors, **plain, **children}, constants, hints, id(module))


def _is_attribute(value: Any) -> bool:
    fields = getattr(value, "_fields", ()) if type(value).__name__ == "Attribute" else ()
    return fields == ("value", "type")


def _tables(module: nn.Module, name: str) -> list[dict[int, Any]]:
    """The table for all modules, and then this module's own."""
    return [getattr(nn.modules.module, f"_global{name}", {}), getattr(module, name, {})]


def _hooks(module: nn.Module, name: str) -> tuple[Hook, ...]:
    for_all, own = _tables(module, name)
    with_keywords, always_called = (
        {key for table in _tables(module, f"{name}_{option}") for key in table}
        for option in ("with_kwargs", "always_called")
    )
    return tuple(
        Hook(
            _reparametrization(hook) or hook,
            key in with_keywords,
            key in for_all,
            key in always_called,
        )
        for key, hook in (for_all | own).items()
    )


def _reparametrization(hook: Any) -> Reparametrization | None:
    """These hooks make up the names of attributes as they run, which compiled code cannot."""
    if type(hook) is WeightNorm:
        sources = f"{hook.name}_g", f"{hook.name}_v"
        return Reparametrization(hook.name, torch_prelude.weight_norm, sources, (hook.dim,))
    if type(hook) is SpectralNorm:
        tensors = (f"{hook.name}_{part}" for part in ("orig", "u", "v"))
        options = hook.dim, hook.n_power_iterations, hook.eps
        return Reparametrization(
            hook.name, torch_prelude.spectral_norm, (*tensors, "training"), options
        )
    methods = ("__call__", "apply_mask")
    if all(getattr(type(hook), m, None) is getattr(BasePruningMethod, m) for m in methods):
        name = hook._tensor_name
        return Reparametrization(name, torch_prelude.pruned, (f"{name}_orig", f"{name}_mask"))
    return None


def _backward_hooks(module: nn.Module) -> tuple[Hook, ...]:
    """They matter only to a gradient, so only that is refused."""
    has_any = any(_tables(module, "_backward_hooks") + _tables(module, "_backward_pre_hooks"))
    return (Hook(torch_prelude.refuse_backward_hooks, False, True),) * has_any


def _customised(module: nn.Module) -> frozenset[str]:
    """torch.nn's own code of this kind only reads the checkpoints of its earlier releases."""

    def is_users(code: Any) -> bool:
        home = getattr(getattr(code, "hook", code), "__module__", None)
        return not str(home).startswith("torch.nn.")

    def code_of(tables: tuple[str, ...], methods: tuple[str, ...]) -> list[Any]:
        hooks = (hook for table in tables for hook in getattr(module, table).values())
        return [*hooks, *(getattr(type(module), name) for name in methods)]

    return frozenset(
        name for name, places in _STATE_CODE.items() if any(map(is_users, code_of(*places)))
    )


def _paths(module: nn.Module, kind: str) -> tuple[str, ...]:
    return tuple(path for path, _ in getattr(nn.Module, f"named_{kind}")(module))


def _items(module: nn.Module) -> tuple[str, ...] | None:
    if isinstance(module, (nn.Sequential, nn.ModuleList, nn.ModuleDict)):
        return tuple(module._modules)
    if isinstance(module, nn.ParameterList):
        return tuple(map(str, range(len(module))))
    return tuple(module.keys()) if isinstance(module, nn.ParameterDict) else None
