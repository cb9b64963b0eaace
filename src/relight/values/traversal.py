"""Walks the values inside a value."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from relight.tensor.composite import Composite
from relight.tensor.core import Storage, Tensor
from relight.types.structural import (
    BOOL,
    FLOAT,
    INT,
    NONE,
    STR,
    DictType,
    ListType,
    TupleType,
    Type,
    UnionType,
)
from relight.values.capsules import Capsule
from relight.values.futures import Future
from relight.values.garbage import collector_paused
from relight.values.objects import Object

# The classes of values that hold nothing and never change.
ATOMS = frozenset((type(None), bool, int, float, complex, str))
_ATOM_TYPES = (BOOL, INT, FLOAT, STR, NONE)


def parts_of(value: Any) -> Collection[Any]:
    if isinstance(value, (tuple, list, set, frozenset)):
        return value
    if isinstance(value, dict):
        return [*value, *value.values()]
    return value.slots if isinstance(value, Object) else ()


def reachable(root: Any, prune: Callable[[Any], bool] | None = None) -> Iterator[Any]:
    """`root` and everything in it, each once, but not what is inside a value that is pruned.

    A `Composite` gives its parts and not itself, so that each tensor found has a storage.
    """
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Composite):
            pending += value.parts
            continue
        yield value
        if not (prune and prune(value)):
            pending += parts_of(value)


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


@collector_paused(then_collect=False)
def fix_weights(root: Any) -> None:
    """Makes weights of the tensors under a `root` that has just been loaded or copied.

    One that `__setstate__` wrote, or lent to Python code that may keep it, is state instead.
    """
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if isinstance(value, Composite):
            pending += value.parts
        elif isinstance(value, Tensor):
            if not value.storage.is_written:
                value.fix()
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, Object):
                types = value.type.slot_types
                pending += itertools.compress(value.slots, map(_may_hold_tensors, types))
            elif not ATOMS.issuperset(map(type, parts := parts_of(value))):
                pending += parts


def _may_hold_tensors(type_: Type) -> bool:
    if isinstance(type_, (ListType, DictType, TupleType, UnionType)):
        return any(map(_may_hold_tensors, type_.parts))
    return type_ not in _ATOM_TYPES
