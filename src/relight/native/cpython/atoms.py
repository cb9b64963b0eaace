"""Which values are immutable to native code, and the interning of atoms.

An atom's word is the address of one object that stands for all those equal to it.
"""

from __future__ import annotations

import enum
import threading
import weakref
from dataclasses import astuple
from typing import Any

from relight.tensor.dtypes import DType
from relight.types.nominal import ClassType
from relight.values.objects import UNINITIALIZED, Device, EnumMember

# By the id of each value that has been seen: the one that stands for it, or None for itself.
REPRESENTATIVES: dict[int, Any] = {}
_BY_FIELDS: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
_CHOOSING = threading.RLock()
_IMMUTABLE = frozenset((type(None), bool, int, float, complex, str, type(UNINITIALIZED)))


def is_atom(value: object) -> bool:
    if isinstance(value, enum.Enum):
        return type(value).__eq__ is object.__eq__
    return type(value) in (DType, Device, EnumMember) or isinstance(value, (type, ClassType))


def note_if_atom(value: Any) -> None:
    if not is_atom(value):
        return
    chosen = value
    if type(value) in (Device, EnumMember):
        fields = (value.type, value.name) if type(value) is EnumMember else astuple(value)
        with _CHOOSING:
            chosen = _BY_FIELDS.setdefault(fields, value)
    weakref.finalize(value, REPRESENTATIVES.pop, id(value), None).atexit = False
    REPRESENTATIVES[id(value)] = None if chosen is value else chosen


def is_lasting(value: object) -> bool:
    """Whether a constant cannot change, so that a variant can hold one copy for all calls."""
    pending, seen = [value], set()
    while pending:
        if isinstance(part := pending.pop(), tuple):
            pending += () if id(part) in seen else part
            seen.add(id(part))
        elif not (type(part) in _IMMUTABLE or is_atom(part)):
            return False
    return True
