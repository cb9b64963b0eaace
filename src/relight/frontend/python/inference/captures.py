"""Finds the parts of a tree of modules that its own closures, partials and bound methods hold.

A scripted module is a copy. So after `self.step = lambda x: self.layer(x)`, the `self` in the
lambda's cell has to mean the copy, and not the original that is there.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from relight.frontend.python.inference.describer import ATOMS, fields_of, is_static
from relight.frontend.python.inference.global_reads import fetch, is_library
from relight.tensor.interop import is_torch_tensor

if TYPE_CHECKING:
    from relight.frontend.python.inference.module_types import Blueprint


class Capture(NamedTuple):
    """A module, or with a `name`, the value of that attribute of it."""

    module: Blueprint
    name: str | None
    # Keeps its id from being used again.
    original: Any


def _held_by(function: Any) -> Iterable[Any]:
    if isinstance(function, MethodType):
        return function.__self__, function.__func__
    if isinstance(function, functools.partial):
        return function.func, *function.args, *function.keywords.values()
    if not isinstance(function, FunctionType):
        return ()
    cells = [fetch(cell, "cell_contents") for cell in function.__closure__ or ()]
    defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
    names = () if is_library(function) else function.__code__.co_names
    return *cells, *defaults, *map(function.__globals__.get, names)


def _has_fields(value: Any) -> bool:
    is_plain = not (is_static(value) or is_torch_tensor(value) or isinstance(value, enum.Enum))
    return is_plain and hasattr(value, "__dict__")


def _may_change(value: Any) -> bool:
    """Any other value is as good as its copy."""
    is_data = is_torch_tensor(value) or isinstance(value, (list, dict, set, np.ndarray))
    return is_data or _has_fields(value)


def _items(value: Any) -> Iterable[Any]:
    items = value.values() if isinstance(value, dict) else value
    return items if isinstance(value, (list, tuple, dict)) else ()


def _contents(value: Any) -> Iterable[Any]:
    is_own = _has_fields(value) and not (is_library(type(value)) or "_modules" in vars(value))
    return fields_of(value).values() if is_own else _items(value)


def _reached(roots: Iterable[Any], parts_of: Callable[[Any], Iterable[Any]]) -> list[Any]:
    found = {id(root): root for root in roots}
    pending = list(found.values())
    while pending:
        for part in parts_of(pending.pop()):
            if type(part) not in ATOMS and id(part) not in found:
                found[id(part)] = part
                pending.append(part)
    return list(found.values())


def find_captures(root: Blueprint) -> dict[int, Capture]:
    """By the id of the original.

    An object that only a function holds is a global, and is shared with Python. But if it holds
    some of the modules' state, it has to be copied along with that, and becomes an attribute.
    """
    places: dict[int, tuple[Blueprint, str | None]] = {}
    state, hooks, values = set[int](), list[Any](), list[Any]()
    for module in root.tree():
        places[module.identity] = module, None
        hooks += (hook.function for hook in (*module.outline.pre_hooks, *module.outline.hooks))
        values += module.values.values()
        for name, value in module.values.items():
            if _may_change(value):
                places.setdefault(id(value), (module, name))
                state.update([id(value)] * (name not in module.outline.parameters))
    held = [*hooks, *(part for each in _reached(values, _items) for part in _held_by(each))]
    captures = {}
    for value in _reached(held, lambda each: (*_held_by(each), *_items(each))):
        if id(value) not in places and _may_change(value):
            if not state.isdisjoint(map(id, _reached([value], _contents))):
                name = f"_captured{len(root.values)}"
                root.values[name], places[id(value)] = value, (root, name)
        if id(value) in places:
            captures[id(value)] = Capture(*places[id(value)], value)
    return captures
