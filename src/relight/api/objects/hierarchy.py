"""Walks a module's submodules and their tensors, by dotted name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from relight.tensor.core import Tensor
from relight.values.objects import Object


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def children(module: Object) -> Iterator[tuple[str, Object]]:
    for name, slot in module.type.slots.items():
        if isinstance(child := module.slots[slot], Object) and child.type.is_module:
            yield name, child


def modules(
    module: Object, path: str = "", above: tuple[Object, ...] = ()
) -> Iterator[tuple[str, Object]]:
    """`module` and then its descendants. One held in several places comes once for each."""
    yield path, module
    for name, child in children(module):
        if child not in (module, *above):
            yield from modules(child, joined(path, name), (module, *above))


def tensors(module: Object, names: Iterable[str], path: str = "") -> Iterator[tuple[str, Tensor]]:
    """Those of `names` that are tensors, and not None."""
    for name in names:
        if name in module.type.slots and isinstance(module[name], Tensor):
            yield joined(path, name), module[name]


def set_training(root: Object, mode: bool) -> None:
    for _, module in modules(root):
        if "training" in module.type.slots:
            module.set(module.type.slots["training"], mode)
