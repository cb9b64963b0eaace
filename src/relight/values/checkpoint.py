"""Puts values back as they were, after a call that must not last."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from relight.tensor.core import Array, Storage, Tensor
from relight.tensor.weights import add_weakly
from relight.values.objects import Object
from relight.values.traversal import reachable

_place = operator.attrgetter("storage", "offset", "sizes", "strides")


class Checkpoint:
    """Remembers all that is mutable under `root`. Weights are copied only if they get written."""

    def __init__(self, root: Any) -> None:
        self._contents: list[tuple[Any, Any]] = []
        self._views: dict[Tensor, Tensor] = {}
        self._memory: dict[Storage, Array] = {}
        values = list(reachable(root))
        for value in values:
            if isinstance(value, Object):
                self._contents.append((value, value.slots.copy()))
            elif isinstance(value, (list, dict, set)):
                self._contents.append((value, value.copy()))
            elif isinstance(value, Tensor):
                layout = value.dtype, value.sizes, value.strides, value.offset
                self._views[value] = Tensor(value.storage, *layout, lineage=value.lineage)
                self._views[value].marks = value.marks
                if value.marks.grad and value.marks.grad not in self._views:
                    values.append(value.marks.grad)
                if value.storage.watchers is None:
                    self.before_change(value.storage)
                else:
                    add_weakly(value.storage.watchers, self)

    def before_change(self, changed: object) -> None:
        assert isinstance(changed, Storage)
        if changed.data.flags.writeable and changed not in self._memory:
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
        for tensor, view in self._views.items():
            # `become` turns a weight into state, so it is called only if the layout changed.
            if _place(tensor) != _place(view):
                tensor.become(view)
            if tensor.marks is not view.marks:
                tensor.mark(view.marks)
        for storage, data in self._memory.items():
            if storage.is_written:
                np.copyto(storage.data, data)


@contextlib.contextmanager
def undone(root: Any) -> Iterator[None]:
    """Takes back what the block changes under `root`."""
    state = Checkpoint(root)
    try:
        yield
    finally:
        state.restore()
