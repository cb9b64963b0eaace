"""Walks the values inside a value, and puts them back as they were."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from relight.tensor.core import Array, Storage, Tensor
from relight.values.capsules import Capsule
from relight.values.futures import Future
from relight.values.objects import Object


def reachable(root: Any, prune: Callable[[Any], bool] | None = None) -> Iterator[Any]:
    """`root` and everything in it, each once, but not what is inside a value that is pruned."""
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if prune and prune(value):
            continue
        if isinstance(value, (tuple, list, set, frozenset)):
            pending += value
        elif isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, Object):
            pending += value.slots


def overlaps(first: Any, second: Any) -> bool:
    """Whether a change made through one value could show through the other."""
    mine, theirs = _mutable_parts(first), _mutable_parts(second)
    if mine.keys() & theirs.keys():
        return True
    # Two views of one of the caller's arrays come in as two storages.
    memories = [
        [p.data for p in side.values() if isinstance(p, Storage)] for side in (mine, theirs)
    ]
    return any(np.may_share_memory(a, b) for a, b in itertools.product(*memories))


def _mutable_parts(root: Any) -> dict[int, Any]:
    parts = (value.storage if isinstance(value, Tensor) else value for value in reachable(root))
    mutable = (list, dict, Object, Storage, Capsule, Future)
    return {id(part): part for part in parts if isinstance(part, mutable)}


def fix_weights(root: Any) -> None:
    """Makes weights of the tensors under a `root` that has just been loaded or copied.

    One that `__setstate__` wrote, or lent to Python code that may keep it, is state instead.
    """
    for value in reachable(root):
        if isinstance(value, Tensor) and not (value.storage.is_written or value.storage.is_fixed):
            value.storage.fix()


class Checkpoint:
    """Remembers all that is mutable under `root`. Weights are copied only if they get written."""

    def __init__(self, root: Any) -> None:
        self._contents: list[tuple[Any, Any]] = []
        self._memory: dict[Storage, Array] = {}
        for value in reachable(root):
            if isinstance(value, Object):
                self._contents.append((value, value.slots.copy()))
            elif isinstance(value, (list, dict, set)):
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
