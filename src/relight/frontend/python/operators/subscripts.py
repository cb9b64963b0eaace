"""Compiles reading, assigning and deleting items and slices."""

from __future__ import annotations

import enum
from typing import Any

from relight.errors import an
from relight.frontend.python.core import declarations
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Place
from relight.frontend.python.core.items import Elements
from relight.frontend.python.datamodel import containers, conversions, members, protocols, slices
from relight.frontend.python.datamodel.slices import Bounds, Key
from relight.frontend.python.inference.bounds import TUPLES, are_related, mixed_in
from relight.frontend.python.pytorch import tensor_indexing
from relight.frontend.python.source.hints import subscripted
from relight.ir.graph import Node, Value
from relight.types.python import RANGE, SIZE, SLICE, StaticType, VarTupleType, ViewType
from relight.types.structural import NONE, STR, TENSOR, DictType, ListType, TupleType, Type


def _is_slice(key: Key) -> bool:
    return isinstance(key, Bounds) or (isinstance(key, Value) and key.type == SLICE)


def get_item(c: Compiler, owner: Value, key: Key, place: Place | None = None) -> Value:
    owner = containers.unnested(c, owner)
    type_ = owner.type
    if c.must_split(owner):
        return c.as_believed(c.split(owner, lambda one: get_item(c, one, key)), place)
    if members.has_special(type_, "__getitem__"):
        return c.call_method(owner, "__getitem__", Arguments([slices.key_value(c, key)]))
    if type_ is TENSOR:
        return tensor_indexing.get_item(c, owner, key)
    if isinstance(type_, StaticType) and not mixed_in(type_):
        return _of_static(c, owner, type_.value, slices.key_value(c, key))
    if isinstance(type_, DictType):
        item = c.op("py::getitem", owner, _dict_key(c, type_, key), result=type_.value)
        return c.as_believed(containers.item_of(c, owner, item), place)
    if isinstance(type_, ViewType):
        # TorchScript's `keys()` and its kin give lists.
        return get_item(c, containers.readable_list(c, owner), key)
    owner = conversions.plain(c, owner)
    if not (isinstance(type_, (ListType, *TUPLES)) or owner.type in (STR, RANGE)):
        raise c.error(f"{an(type_)} cannot be indexed")
    if _is_slice(key):
        return _slice(c, owner, key)
    index = conversions.as_index(c, slices.key_value(c, key))
    maker = c.tuple_sources.get(owner, owner).definer
    # A shape that has been kept is that of the tensor as it was then.
    is_fresh = type_ == SIZE and not (owner.name or owner.uses)
    if is_fresh and isinstance(maker, Node) and maker.kind == "aten::size":
        return c.op("aten::size", maker.inputs[0], index)
    return c.as_believed(containers.item_at(c, owner, index), place)


def _dict_key(c: Compiler, type_: DictType, key: Key) -> Value:
    value = slices.key_value(c, key)
    if not are_related(type_.key, conversions.plain(c, value).type) and not are_related(
        type_.key, value.type
    ):
        raise c.error(f"the keys of this `{type_}` are `{type_.key}`, not `{value.type}`")
    return protocols.as_key(c, value, type_.key)


def _slice(c: Compiler, owner: Value, key: Key) -> Value:
    type_ = owner.type
    bounds = [slices.as_bound(c, each) for each in key] if isinstance(key, Bounds) else None
    if isinstance(type_, TupleType) and bounds and all(each.is_constant for each in bounds):
        if bounds[2].constant != 0:
            return c.make_tuple(containers.elements(c, owner)[slice(*(b.constant for b in bounds))])
    result: Type = type_
    if isinstance(type_, ListType):
        result = c.fresh(ListType(type_.element))
    elif isinstance(type_, TUPLES):
        result = VarTupleType(c.facts.unify(type_.parts))
    if bounds:
        part = c.op("py::slice", owner, *bounds, result=result)
    else:
        part = c.op("py::getitem", owner, slices.key_value(c, key), result=result)
    part = c.op("py::Size", part, result=SIZE) if type_ == SIZE else part
    if owner in c.list_facts:
        c.list_facts[part] = c.list_facts[owner]
    return part


def static_object(c: Compiler, value: Value) -> Any:
    """What a type expression evaluates to."""
    if isinstance(value.type, TupleType):
        return tuple(static_object(c, part) for part in containers.elements(c, value))
    if isinstance(value.type, StaticType):
        return value.type.value
    if value.type is not NONE and not value.is_constant:
        raise c.error(f"a class is needed here, not {an(value.type)}")
    return None if value.type is NONE else value.constant


def _of_static(c: Compiler, owner: Value, target: Any, key: Value) -> Value:
    if isinstance(target, enum.EnumType):
        name = conversions.as_type(c, key, STR, "the name of a member")
        return c.op("py::getitem", owner, name, result=c.program.classes.enum_type(target))
    arguments = static_object(c, key)
    return c.static(
        c.program.once((target, arguments), lambda: subscripted(target, arguments, str(owner.type)))
    )


def set_item(c: Compiler, owner: Value, key: Key, value: Value) -> None:
    containers.expect_list(c, owner)
    owner = containers.unnested(c, owner)
    type_ = owner.type
    if c.must_split(owner):
        c.split(owner, lambda one: set_item(c, one, key, value))
    elif members.has_special(type_, "__setitem__"):
        c.call_method(owner, "__setitem__", Arguments([slices.key_value(c, key), value]))
    elif type_ is TENSOR:
        tensor_indexing.set_item(c, owner, key, value)
    elif isinstance(type_, DictType):
        containers.set_entry(c, owner, slices.key_value(c, key), value)
    elif not isinstance(type_, ListType):
        raise c.error(f"the items of {an(type_)} cannot be assigned")
    elif _is_slice(key):
        items = containers.collect(c, ListType, Elements(value), "assigned")
        declarations.hold(c, type_, 0, items.type.parts[0])
        c.op("py::setitem", owner, slices.key_value(c, key), items)
    else:
        index = conversions.as_index(c, slices.key_value(c, key))
        c.op("py::setitem", owner, index, declarations.stored(c, type_, 0, value))


def delete_item(c: Compiler, owner: Value, key: Key) -> None:
    containers.expect_list(c, owner)
    owner = containers.unnested(c, owner)
    type_ = owner.type
    if c.must_split(owner):
        c.split(owner, lambda one: delete_item(c, one, key))
    elif members.has_special(type_, "__delitem__"):
        c.call_method(owner, "__delitem__", Arguments([slices.key_value(c, key)]))
    elif isinstance(type_, DictType):
        c.op("py::delitem", owner, _dict_key(c, type_, key))
    elif isinstance(type_, ListType):
        index = slices.key_value(c, key)
        c.op("py::delitem", owner, index if _is_slice(key) else conversions.as_index(c, index))
    else:
        raise c.error(f"the items of {an(type_)} cannot be deleted")
