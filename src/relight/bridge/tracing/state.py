"""The tensors that a module holds: lent to a call, and copied into a tree of objects."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, Protocol
from unittest import mock

import torch
from torch import nn

from relight.bridge.copying import TensorCopier
from relight.bridge.tracing.holders import Change
from relight.bridge.tracing.snapshots import Snapshot
from relight.errors import CompileError, UnsupportedError
from relight.frontend.exported.names import ClassNames
from relight.types.nominal import ClassType
from relight.types.structural import BOOL, TENSOR
from relight.values.objects import Object


class Slot(NamedTuple):
    """An attribute that holds a tensor. `path` leads from the root to `owner`."""

    owner: nn.Module
    path: tuple[str, ...]
    name: str

    @property
    def table(self) -> dict[str, Any]:
        tables: list[dict[str, Any]] = [self.owner._parameters, self.owner._buffers]
        return next((table for table in tables if self.name in table), vars(self.owner))

    @property
    def is_plain(self) -> bool:
        return self.table is vars(self.owner)

    @property
    def change(self) -> Change:
        return Change(str(self), self.table, self.name)

    def __str__(self) -> str:
        return ".".join((*self.path, self.name))


class Scripts(Protocol):
    """The copies of the compiled modules that the traced code uses."""

    copier: TensorCopier
    roots: list[Object]

    @property
    def are_used(self) -> bool: ...

    def copy_of(self, value: Any) -> Object | None: ...

    def copy_of_packed(self, weights: Any) -> Object: ...

    def restore(self) -> None: ...


class State:
    # What a call could reach before any was made. It is taken by `lent`.
    python: Snapshot

    def __init__(self, root: nn.Module, functions: Mapping[str, Any], scripts: Scripts) -> None:
        self.scripts = scripts
        self._root = root
        self.roots = {"": root, **functions}
        self.paths: dict[nn.Module, tuple[str, ...]] = {}
        self.slots: list[Slot] = []
        self._visit(root, ())
        self.tensors = [slot.table[slot.name] for slot in self.slots]
        self._copies: dict[int, tuple[Any, Any]] = {}
        self.class_names = ClassNames()

    def _visit(self, module: nn.Module, path: tuple[str, ...]) -> None:
        self.paths[module] = path
        for name, value in _attributes(module).items():
            if nn.parameter.is_lazy(value):
                slot = Slot(module, path, name)
                raise CompileError(f"`{slot}` has no value yet", help="call the module first")
            if torch.is_tensor(value):
                self.slots.append(Slot(module, path, name))
        for name, child in module._modules.items():
            if child is not None and child not in self.paths and not self.scripts.copy_of(child):
                self._visit(child, (*path, name))

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """For all of tracing, which leaves the Python state as it found it."""
        original = self.python = Snapshot(self.roots)
        try:
            if original.hide_iterators():
                self.python = Snapshot(self.roots)
            yield
        finally:
            original.restore()

    @contextlib.contextmanager
    def restoring(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.python.restore()
            self.scripts.restore()

    @contextlib.contextmanager
    def watching_modes(self) -> Iterator[dict[nn.Module, None]]:
        """Collects the modules whose `training` is read."""
        readers: dict[nn.Module, None] = {}

        def read(module: nn.Module) -> Any:
            if module in self.paths:
                readers[module] = None
            if "training" not in vars(module):
                raise AttributeError("training")
            return vars(module)["training"]

        watcher = property(read, lambda module, value: vars(module).update(training=value))
        with mock.patch.object(nn.Module, "training", watcher, create=True):
            yield readers

    def copy(self, tensor: Any, name: str) -> Any:
        if id(tensor) not in self._copies:
            self._copies[id(tensor)] = tensor, self.scripts.copier.copy(tensor, name)
        return self._copies[id(tensor)][1]

    def forget_copies(self) -> None:
        """The garbage of `torch.export` holds this, and must not hold the trace's weights."""
        self._copies = {}

    def objects(self, name: str, used: Collection[Slot]) -> Object:
        """The root's counterpart. It has every parameter and buffer, and what else is `used`."""
        made: dict[nn.Module, Object | None] = {}

        def convert(module: nn.Module, name: str) -> Object:
            if module not in made:
                made[module] = None
                held = {name: self.scripts.copy_of(value) for name, value in vars(module).items()}
                children = {
                    name: self.scripts.copy_of(child) or convert(child, type(child).__name__)
                    for name, child in module._modules.items()
                    if child is not None
                } | {name: copy for name, copy in held.items() if copy}
                made[module] = self._object(module, name, children, used)
            if (found := made[module]) is None:
                raise UnsupportedError("a module that holds itself")
            return found

        root = convert(self._root, name)
        # Those that the code reaches otherwise, as through a global.
        placed = module_paths(root)
        for number, copy in enumerate(each for each in self.scripts.roots if each not in placed):
            root.type.add_attribute(f"_called_{number}", copy.type)
            root.slots.append(copy)
        return root

    def _object(
        self, module: nn.Module, name: str, children: dict[str, Object], used: Collection[Slot]
    ) -> Object:
        class_ = ClassType(self.class_names.qualify(name), is_module=True)
        own = (s for s in self.slots if s.owner is module and (not s.is_plain or s in used))
        tensors = {slot.name: self.copy(slot.table[slot.name], str(slot)) for slot in own}
        class_.parameters = [name for name in module._parameters if name in tensors]
        persistent = tensors.keys() - module._non_persistent_buffers_set
        class_.buffers = [name for name in module._buffers if name in persistent]
        for name in tensors:
            class_.add_attribute(name, TENSOR)
        class_.add_attribute("training", BOOL)
        for name, child in children.items():
            class_.add_attribute(name, child.type)
        result = Object(class_)
        result.slots = [*tensors.values(), module.training, *children.values()]
        return result


def module_paths(root: Object) -> dict[Object, tuple[str, ...]]:
    paths: dict[Object, tuple[str, ...]] = {root: ()}
    for module in (pending := [root]):
        for name, child in zip(module.type.slots, module.slots):
            if isinstance(child, Object) and child.type.is_module and child not in paths:
                paths[child] = (*paths[module], name)
                pending.append(child)
    return paths


def _attributes(module: nn.Module) -> dict[str, Any]:
    held = {**module._parameters, **module._buffers, **vars(module)}
    return {name: value for name, value in held.items() if name not in ("_parameters", "_buffers")}
