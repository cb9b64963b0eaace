"""The Python state that traced code can reach: what a call changes in it, and putting it back.

The walk goes through attributes, containers, classes, closures, default arguments and the globals
that each function names. It stays out of the standard library, PyTorch, NumPy and relight. Of an
installed package it takes only the files that use PyTorch, and the methods that some code names:
the rest keeps downloads, locks and registries, which are not for a trace to put back.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import io
import sys
import threading
import types
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from relight.bridge.tracing import holders
from relight.bridge.tracing.holders import WHOLE, Change, Holder
from relight.bridge.tracing.unknowns import Unknown
from relight.values.traversal import ATOMS

_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "sympy", "relight"}
# The libraries' classes whose instances hold what the user put there.
_OPEN_MODULES = ("types", "argparse", "collections", "functools", "queue", "_thread", "torch.nn")
_INSTALLED = ("site-packages", "dist-packages")
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
_IS_DEFINED_IN_PYTHON = 1 << 9


class Snapshot:
    """Tensors that the `earlier` one has are left to it."""

    def __init__(self, roots: Mapping[str, Any], earlier: Snapshot | None = None) -> None:
        self._holders: dict[int, Holder] = {}
        self._tensors: list[Holder] = []
        self._is_first = earlier is None
        self._known: Collection[int] = earlier._seen if earlier else ()
        self._seen: dict[int, Any] = {}
        self._iterators: list[Change] = []
        self._named = {"forward", "__call__", "__getitem__", "__getattr__", "__getattribute__"}
        self._unnamed: dict[str, list[Any]] = {}
        self._pending = collections.deque(roots.items())
        self._pending += holders.RANDOM_STREAMS.items()
        while self._pending:
            name, value = self._pending.popleft()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(name, value)

    def changes(self) -> list[Change]:
        """But for writes into tensors that were there from the start, which a trace records."""
        return [change for holder in self._holders.values() for change in holder.changes()]

    def has_written_tensors(self) -> bool:
        return any(holder.changes() for holder in self._tensors)

    def restore(self, kept: Collection[tuple[int, Any]] | None = None) -> None:
        """Given the places that are `kept`, it leaves those alone, and the tensors' values too."""
        for holder in self._holders.values():
            holder.restore(kept or ())
        for holder in self._tensors if kept is None else ():
            holder.restore(())

    def counterparts(self, changes: Iterable[Change]) -> list[Change]:
        """The same places here. Objects that another run made are known only by their names."""
        named = {holder.name: holder.target for holder in self._holders.values()}
        return [
            change
            if id(change.target) in self._holders
            else change._replace(target=named.get(change.holder_name))
            for change in changes
        ]

    def hide(self, changes: Sequence[Change]) -> None:
        """Puts an `Unknown` in each place, or for a change as a whole, in all that hold it."""
        wholes = {id(each.target): each.name for each in changes if each.key is WHOLE}
        for change in changes:
            if change.key is not WHOLE and (holder := self._holders.get(id(change.target))):
                holder.put(change.key, Unknown(change.name))
        for holder in self._holders.values() if wholes else ():
            for key, value in holder.items():
                if isinstance(value, _METHODS) and (name := wholes.get(id(value.__self__))):
                    holder.put(key, getattr(Unknown(name), value.__name__, Unknown(name)))
                elif name := wholes.get(id(value)):
                    holder.put(key, Unknown(name))

    def hide_iterators(self) -> bool:
        """Nothing could put back an iterator that has moved on. Says whether there were any."""
        self.hide(self._iterators)
        return bool(self._iterators)

    def _hold(self, holder: Holder, defers_methods: bool = False) -> None:
        if id(holder.target) in self._holders:
            return
        self._seen[id(holder.target)] = holder.target
        self._holders[id(holder.target)] = holder
        for key, value in holder.items():
            if defers_methods and hasattr(type(value), "__get__") and key not in self._named:
                self._unnamed.setdefault(key, []).append(value)
            elif type(value) not in ATOMS:
                self._pending.append((holder.name_of(key), value))

    def _visit(self, name: str, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            self._visit_tensor(name, value)
        elif issubclass(kind, type):
            if not _is_library_class(value):
                is_installed = _is_installed(_globals_of(value))
                self._hold(holders.Attributes(value.__qualname__, value), is_installed)
                self._pending += ((base.__name__, base) for base in value.__bases__)
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.CellType:
            self._hold(holders.Cell(name, value))
        elif not issubclass(kind, (types.ModuleType, Unknown)):
            if holder := holders.holder_of(name, value):
                self._hold(holder)
            elif _is_native_iterator(kind):
                self._iterators.append(Change(name, value, WHOLE, name))
            self._pending += ((name, part) for part in _fixed_parts(value))
            self._visit_instance(name, value)

    def _visit_tensor(self, name: str, tensor: Any) -> None:
        if id(tensor) not in self._known and holders.has_plain_memory(tensor):
            holder = holders.TensorValues(name, tensor)
            self._tensors.append(holder) if self._is_first else self._hold(holder)

    def _visit_instance(self, name: str, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, torch.jit.ScriptModule):  # A copy stands in for it.
            return
        if not issubclass(kind, nn.Module) and _is_closed(kind):
            return
        self._pending.append((kind.__name__, kind))
        if issubclass(kind, nn.Module):
            for table in _MEMBER_TABLES:
                self._hold(holders.Namespace(name, vars(value).get(table, {})))
        base: Any = threading.local if issubclass(kind, threading.local) else object
        with contextlib.suppress(AttributeError):
            self._hold(holders.Namespace(name, base.__getattribute__(value, "__dict__")))
        if hasattr(kind, "__slots__") and not _is_library_class(kind):
            self._hold(holders.Slots(name, value))

    def _visit_function(self, function: types.FunctionType) -> None:
        self._pending += zip(function.__code__.co_freevars, function.__closure__ or ())
        if _is_library(function.__globals__):
            return
        name = function.__qualname__
        self._hold(holders.Namespace(name, vars(function)))
        self._pending += [(f"{name}'s defaults", function.__defaults__)]
        self._pending += [(f"{name}'s defaults", function.__kwdefaults__)]
        names = _names_in(function.__code__)
        self._named.update(names)
        self._pending += (
            (each, method) for each in names for method in self._unnamed.pop(each, ())
        )
        # The function may import a module itself.
        imported = [sys.modules[each] for each in names if each in sys.modules]
        self._visit_globals(function.__globals__, names, imported)

    def _visit_globals(self, table: dict[str, Any], names: list[str], modules: list[Any]) -> None:
        """Those of these `names`, and of the modules that they lead to, as in `np.random.rand`."""
        pending, seen = [table, *(getattr(each, "__dict__", {}) for each in modules)], set()
        for each in pending:
            if id(each) in seen:
                continue
            seen.add(id(each))
            self._hold(holders.Globals("" if each is table else each.get("__name__", ""), each))
            holder, is_library = self._holders[id(each)], _is_library(each)
            for name in names:
                value = each.get(name)
                if issubclass(type(value), types.ModuleType):
                    pending.append(object.__getattribute__(value, "__dict__"))
                elif isinstance(holder, holders.Globals) and (
                    not is_library or type(value) in _METHODS
                ):
                    holder.watch(name)
                    self._pending += [] if is_library else [(holder.name_of(name), value)]


def _globals_of(class_: type) -> dict[str, Any]:
    return getattr(sys.modules.get(getattr(class_, "__module__", "")), "__dict__", {})


def _is_installed(table: dict[str, Any]) -> bool:
    return any(folder in str(table.get("__file__")) for folder in _INSTALLED)


def _is_library(table: dict[str, Any]) -> bool:
    """Of a module, given its globals."""
    if str(table.get("__name__")).partition(".")[0] in _LIBRARIES:
        return True
    return _is_installed(table) and "torch" not in table and "nn" not in table


def _is_library_class(class_: type) -> bool:
    """What `exec` defines may say that it is a built-in."""
    if not class_.__flags__ & _IS_DEFINED_IN_PYTHON:
        return True
    return getattr(class_, "__module__", None) != "builtins" and _is_library(_globals_of(class_))


def _is_closed(kind: type) -> bool:
    """Whether its instances are a library's own business, as loggers, threads and files are."""
    module = str(kind.__module__)
    is_open = module.startswith(_OPEN_MODULES) or module.partition(".")[0] not in _LIBRARIES
    return _is_library_class(kind) and not is_open


def _is_native_iterator(kind: type) -> bool:
    return issubclass(kind, Iterator) and _is_closed(kind) and not issubclass(kind, io.IOBase)


def _names_in(code: types.CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _fixed_parts(value: Any) -> Iterable[Any]:
    """What a value holds that cannot be replaced."""
    kind = type(value)
    if issubclass(kind, (tuple, frozenset, set, collections.deque)):
        items = holders.built_in_class(value).__iter__(value)
        return [item for item in items if type(item) not in ATOMS]
    if kind in _METHODS:
        return value.__self__, getattr(value, "__func__", None)
    if kind in (staticmethod, classmethod):
        return (value.__func__,)
    if kind is property:
        return value.fget, value.fset
    return (value.func, value.args, value.keywords) if kind is functools.partial else ()
