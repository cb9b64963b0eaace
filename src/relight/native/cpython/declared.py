"""Static types, as the routines that import values read them."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from relight.native.routines.kinds import layout_of
from relight.native.routines.language import Inline, Pointer, Struct, read_field, routine
from relight.native.runtime.values import MIXED, Tag
from relight.tensor.core import Array
from relight.types import structural as types
from relight.types.nominal import ClassType
from relight.types.python import SetType, VarTupleType
from relight.types.structural import DictType, ListType, TupleType, Type

_NUMBERS: dict[Type, int] = {types.BOOL: Tag.BOOL, types.INT: Tag.INT, types.FLOAT: Tag.FLOAT}
_ATOM_TAGS: dict[Type, Sequence[int]] = {
    **{type_: [tag] for type_, tag in _NUMBERS.items()},
    types.NONE: [Tag.NONE],
    types.STR: [Tag.STRING],
    types.TENSOR: [Tag.TENSOR],
    types.NUMBER: [*_NUMBERS.values()],
    types.ANY: [*_NUMBERS.values(), Tag.NONE, Tag.STRING, Tag.TENSOR],
}
_CONTAINER_TAGS = {ListType: Tag.LIST, DictType: Tag.DICT, SetType: Tag.SET}
# The `length` of a tuple that may have any, and whose items are all of the type `item`.
ANY_LENGTH = -1
# A bit of `tags` which says that the type has no values but those.
IS_COMPLETE = 32


class Declared(Struct):
    """A union with two containers describes neither."""

    # A bit for the tag of each kind of value that a caller may pass with no conversion.
    tags: int
    # Whether it holds tensors, or anything else that has another class for a caller.
    has_tensors: int
    # Of a list.
    item_tag: int
    # Of a list's items or a dict's values, and of the keys of a dict or a set.
    item: Declared
    key: Declared
    # Of a tuple.
    length: int
    parts: Annotated[Pointer[Declared], Inline()]


@routine(inline=True)
def part_of(declared: Declared, index: int) -> Declared:
    return declared.parts[index] if index < declared.length else declared.item


# They name no class, so there are few, and they last as long as the process.
_INTERNED: dict[tuple[int, ...], Any] = {}
_UNKNOWN = (ctypes.c_int64 * len(layout_of(Declared).fields))()
UNKNOWN = ctypes.addressof(_UNKNOWN)
_UNKNOWN[:6] = [0, True, MIXED, UNKNOWN, UNKNOWN, ANY_LENGTH]
# For a routine to read.
UNKNOWN_ADDRESS = np.array([UNKNOWN], np.int64)
# By the id of a `ClassType`, the address of each slot's `Declared`.
SLOT_TYPES: dict[int, Array] = {}


def _is_callers_own(type_: Type) -> bool:
    """Whether a caller can take its values as they are, apart from what they hold."""
    return type_ in _ATOM_TAGS or type(type_) in (*_CONTAINER_TAGS, TupleType, VarTupleType)


def declare(type_: Type) -> int:
    """The address of its `Declared`."""
    choices = types.alternatives(type_)
    tags = [tag for each in choices if type(each) is types.Atom for tag in _ATOM_TAGS.get(each, ())]
    compounds = [each for each in choices if isinstance(each, types.Compound)]
    item_tag, item, key, length = MIXED, UNKNOWN, UNKNOWN, ANY_LENGTH
    parts: list[int] = []
    has_tensors = Tag.TENSOR in tags or not all(map(_is_callers_own, choices))
    if len(compounds) == 1:
        (compound,) = compounds
        parts = [declare(part) for part in compound.parts]
        has_tensors |= any(read_field(part, Declared, "has_tensors") for part in parts)
        if isinstance(compound, (TupleType, VarTupleType)) and not compound.python_class:
            tags.append(Tag.TUPLE)
        elif type(compound) in _CONTAINER_TAGS:
            tags.append(_CONTAINER_TAGS[type(compound)])
        if isinstance(compound, TupleType):
            length = len(parts)
        else:
            key, item = parts[0], parts[-1]
        if isinstance(compound, ListType) and type(compound.element) is types.Atom:
            item_tag = _NUMBERS.get(compound.element, MIXED)
    if len(compounds) < 2 and type_ is not types.ANY and all(map(_is_callers_own, choices)):
        tags.append(IS_COMPLETE)
    words = sum(1 << tag for tag in {*tags}), has_tensors, item_tag, item, key, length, *parts
    if words not in _INTERNED:
        _INTERNED.setdefault(words, (ctypes.c_int64 * len(words))(*words))
    return ctypes.addressof(_INTERNED[words])


def declare_slots(class_: ClassType) -> Array:
    weakref.finalize(class_, SLOT_TYPES.pop, id(class_), None).atexit = False
    found = np.array([declare(type_) for type_ in class_.slot_types], np.int64)
    return SLOT_TYPES.setdefault(id(class_), found)
