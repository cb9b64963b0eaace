"""Walks the values inside a value, and puts them back as they were."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from relight.tensor.core import Array, Storage, Tensor
from relight.values.objects import Object


def reachable(root: Any, into_objects: bool = True) -> Iterator[Any]:
    """`root` and everything in it, each once."""
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, (tuple, list)):
            pending += value
        elif isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, Object) and into_objects:
            pending += value.slots


class Checkpoint:
    """Remembers all that is mutable under `root`. Weights are copied only if they get written."""

    def __init__(self, root: Any) -> None:
        self._contents: list[tuple[Any, Any]] = []
        self._memory: dict[Storage, Array] = {}
        for value in reachable(root):
            if isinstance(value, Object):
                self._contents.append((value, value.slots.copy()))
            elif isinstance(value, (list, dict)):
                self._contents.append((value, value.copy()))
            elif isinstance(value, Tensor):
                if value.storage.watchers is None:
                    self.before_change(value.storage)
                else:
                    value.storage.watchers.add(self)

    def before_change(self, changed: object) -> None:
        assert isinstance(changed, Storage)
        if changed.data.flags.writeable:
            self._memory[changed] = changed.data.copy()

    def restore(self) -> None:
        for holder, contents in self._contents:
            if isinstance(holder, Object):
                for slot, value in enumerate(contents):
                    holder.set(slot, value)
            elif isinstance(holder, list):
                holder[:] = contents
            else:
                holder.clear()
                holder.update(contents)
        for storage, data in self._memory.items():
            if storage.is_written:
                np.copyto(storage.data, data)
