"""The base of generated modules."""

from __future__ import annotations

import functools
import typing

import torch


class _Module(torch.nn.Module):  # type: ignore[misc]
    """Moves and casts the tensors in plain attributes too, and keeps shared ones shared."""

    # Where the program makes new tensors.
    _device = torch.device("cpu")
    # So that no submodule or parameter of this name is taken for the hook.
    __deepcopy__ = None

    def __setattr__(self, name: str, value: typing.Any) -> None:
        if name in vars(self):
            self.__dict__[name] = value  # A plain attribute stays one, even if given a parameter.
        else:
            super().__setattr__(name, value)

    def _apply(self, fn: typing.Any, recurse: bool = True) -> typing.Any:
        modules = list(self.modules()) if recurse else [self]
        once = functools.cache(fn)
        moved: dict[int, tuple[typing.Any, typing.Any]] = {}
        for module in modules:
            before = dict(module._parameters)
            apply: typing.Any = torch.nn.Module if isinstance(module, _Module) else type(module)
            apply._apply(module, once, recurse=False)
            for name, old in before.items():
                new = moved.setdefault(id(old), (old, module._parameters[name]))[1]
                module._parameters[name] = new
        own = vars(torch.nn.Module())
        for module in modules:
            if isinstance(module, _Module):
                module.__dict__["_device"] = fn(torch.empty(0, device=module._device)).device
                for name in vars(module).keys() - own.keys():
                    module.__dict__[name] = _moved(vars(module)[name], once, moved)
        return self


class _Object:
    """An instance of one of the program's own classes."""


def _moved(value: typing.Any, fn: typing.Any, moved: dict[int, typing.Any]) -> typing.Any:
    if id(value) in moved:
        return moved[id(value)][1]
    if isinstance(value, torch.Tensor):
        return fn(value)
    if isinstance(value, tuple):
        items = [_moved(item, fn, moved) for item in value]
        return tuple.__new__(type(value), items) if hasattr(value, "_fields") else tuple(items)
    moved[id(value)] = value, value
    if isinstance(value, list):
        value[:] = [_moved(item, fn, moved) for item in value]
    elif isinstance(value, dict):
        value.update({key: _moved(item, fn, moved) for key, item in value.items()})
    elif isinstance(value, _Object):
        _moved(vars(value), fn, moved)
    return value


def _new(class_: typing.Any, module: typing.Any = None) -> typing.Any:
    """An instance with no attributes yet. `module` has the constants that its methods use."""
    instance = object.__new__(class_)
    if module is not None:
        instance._module = module
    return instance


def _view(
    base: torch.Tensor, dtype: torch.dtype, offset: int, sizes: list[int], strides: list[int]
) -> torch.Tensor:
    """Another tensor on the memory of `base`."""
    return base.new_empty(0, dtype=dtype).set_(base.untyped_storage(), offset, sizes, strides)
