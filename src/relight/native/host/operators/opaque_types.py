"""The static types on which a routine that takes any `Cell` would decline every time.

Such a node has no native code. Saying so matters, since each trip to Python takes time in
proportion to the containers that it is given.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from relight.ir import kinds
from relight.ir.graph import Node
from relight.types import structural as types
from relight.types.nominal import EnumType
from relight.types.python import FrozenSetType, SetType, VarTupleType, ViewType
from relight.types.structural import DictType, ListType, TupleType, Type, alternatives

_SCALARS = (types.NONE, types.BOOL, types.INT, types.FLOAT, types.NUMBER, types.STR)
# An `Any` is usually a scalar.
_PLAIN = (*_SCALARS, types.ANY, types.NEVER)
_SHOWN = (*_PLAIN, ListType(types.INT))
_TUPLES = (TupleType, VarTupleType)
_SETS = (SetType, FrozenSetType)
# The routines that neither hash nor compare keys.
_PASSIVE = ("length", "listed")


def _is_atom(type_: Type) -> bool:
    class_ = type_.python_class
    if class_ and issubclass(class_, enum.Enum):
        return class_.__eq__ is object.__eq__
    return isinstance(type_, EnumType) or type_ is types.DEVICE


def _is_key(type_: Type, in_set: bool) -> bool:
    return all(
        all(_is_key(part, in_set) for part in each.parts)
        if isinstance(each, _TUPLES)
        else each in _PLAIN or (_is_atom(each) and not in_set)
        for each in alternatives(type_)
    )


def _is_comparable(type_: Type) -> bool:
    """Of a tuple only the first item counts, since a comparison often ends there."""
    if isinstance(type_, _SETS):
        return _is_key(type_.parts[0], in_set=True)
    if isinstance(type_, (*_TUPLES, ListType, DictType, types.UnionType)):
        return all(map(_is_comparable, type_.parts[: 1 if isinstance(type_, _TUPLES) else None]))
    return type_ in _PLAIN or _is_atom(type_)


def _keys(name: str, inputs: Sequence[Type]) -> list[Type]:
    if name == "construct":
        return [*inputs[::2]]
    if name == "from_pairs":
        return [*inputs[0].parts[0].parts[:1]]
    return [*inputs[0].parts[:1]] if inputs else []


def always_declines(routine: Any, inputs: Sequence[Type]) -> bool:
    family, name = routine.source.__module__.rpartition(".")[2], routine.source.__name__
    if family == "formatting":
        shown = (
            part for each in inputs for part in (each.parts if _is_row(each, name) else [each])
        )
        return any(choice not in _SHOWN for each in shown for choice in alternatives(each))
    if family in ("dicts", "sets") and name not in _PASSIVE:
        return not all(_is_key(each, family == "sets") for each in _keys(name, inputs))
    if family == "sequences":
        has_keys = name == "sort_by" and inputs[1] is not types.NONE
        return not all(map(_is_comparable, inputs[has_keys:]))
    return False


def _is_row(type_: Type, name: str) -> bool:
    """Whether it is a tuple of the values for a template's fields."""
    return name in ("percent", "fill_fields") and isinstance(type_, _TUPLES)


def copies_container_each_trip(outside: Node) -> bool:
    """Whether a node with no native code hands a dict or a set to Python from inside a loop.

    Such a loop would take quadratic time as host code, and takes linear time in Python.
    """
    # Opaque keys are looked up again and again, if only in a function that a loop calls.
    keyed = [each.type for each in outside.inputs if isinstance(each.type, (DictType, *_SETS))]
    if not all(_is_key(each.parts[0], in_set=isinstance(each, _SETS)) for each in keyed):
        return True
    if outside.kind in kinds.ALL or not outside.inputs:
        return False
    given = outside.inputs[0]
    if outside.kind == "py::next" and isinstance(given.definer, Node) and given.definer.inputs:
        given = given.definer.inputs[0]
    around = outside.block.owner if outside.block else None
    while around and around.kind != kinds.LOOP:
        around = around.block.owner if around.block else None
    return around is not None and isinstance(given.type, (DictType, ViewType, *_SETS))
