"""Finds the parts of a tree of modules that its own closures, partials and bound methods hold.

A scripted module is a copy. So after `self.step = lambda x: self.layer(x)`, the `self` in the
lambda's cell has to mean the copy, and not the original that is there.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from relight.frontend.python.inference.describer import is_static
from relight.frontend.python.inference.global_reads import fetch, is_library

if TYPE_CHECKING:
    from relight.frontend.python.inference.module_types import Blueprint

_ATOMS = (type(None), bool, int, float, complex, str)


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


def _captured(roots: Iterable[Any]) -> Iterator[Any]:
    """All that the functions among the `roots` hold, and those in their containers."""
    pending, seen = [(root, False) for root in roots], set[tuple[int, bool]]()
    while pending:
        value, is_held = pending.pop()
        if (id(value), is_held) in seen:
            continue
        seen.add((id(value), is_held))
        if is_held:
            yield value
        items = value.values() if isinstance(value, dict) else value
        if isinstance(value, (list, tuple, dict)):
            pending += ((each, is_held) for each in items if type(each) not in _ATOMS)
        pending += ((each, True) for each in _held_by(value))


def _may_change(value: Any) -> bool:
    """Any other value is as good as its copy."""
    has_state = hasattr(value, "__dict__") and not (
        is_static(value) or isinstance(value, enum.Enum)
    )
    return has_state or isinstance(value, (list, dict, set, np.ndarray))


def find_captures(modules: Iterable[Blueprint]) -> dict[int, Capture]:
    """By the id of the original."""
    places: dict[int, tuple[Blueprint, str | None]] = {}
    roots: list[Any] = []
    for module in modules:
        places[module.identity] = module, None
        roots += (hook.function for hook in (*module.outline.pre_hooks, *module.outline.hooks))
        for name, value in module.values.items():
            roots.append(value)
            if _may_change(value):
                places.setdefault(id(value), (module, name))
    return {id(v): Capture(*places[id(v)], v) for v in _captured(roots) if id(v) in places}
