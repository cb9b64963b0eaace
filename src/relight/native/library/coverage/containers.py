"""What the host's operators on numbers, strings and containers do to forms.

A list keeps its exact items while it is only indexed. Any other change pools it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from relight.errors import raise_if_from_handler
from relight.ir import kinds
from relight.ir.graph import Node
from relight.native.host.forwarding import returns_self
from relight.native.host.operations import written_by
from relight.native.library.coverage.forms import (
    Box,
    Free,
    Shaped,
    Unknown,
    is_natural,
    is_number,
    is_tuple,
    listed,
)
from relight.native.library.coverage.world import (
    ANY_KEY,
    CONTAINER_KINDS,
    SCALAR_KINDS,
    World,
    any_of,
    is_plain,
    item_type,
    merged_across_storages,
)
from relight.ops.registry.matching import operator_of
from relight.passes.effects import Effect, own_effects
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.types import structural as types
from relight.types.python import VarTupleType
from relight.types.structural import DictType, TupleType, Type, UnionType
from relight.values.objects import Device, EnumMember

# Each way in which a node may end: the forms of its outputs.
Alternatives = list[Sequence[Any]]

GETTERS = ("aten::__getitem__", "aten::select", "py::getitem", kinds.TUPLE_INDEX)
SETTERS = ("aten::_set_item", "py::setitem")
_LENGTHS = ("aten::len", "py::len")
_CONTAINS = ("aten::__contains__", "py::contains")
_ADDING = ("aten::add", "py::add", "aten::mul", "py::mul", "prim::max", "prim::min")
_SCALARS = (type(None), bool, int, float, str, DType, Device, EnumMember)
_SIMPLE: dict[Type, type] = {**SCALAR_KINDS, types.NONE: type(None)}
_MOST_ALTERNATIVES = 64
# If a list of at most this many weights is read at a free index, each weight gets its own plan.
_FEW_WEIGHTS = 4


def is_known(form: Any) -> bool:
    return isinstance(form, (*_SCALARS, type))


def _exact_items(form: Any) -> dict[Any, Any] | None:
    if type(form) is Box:
        return None if form.pool else form.items
    if isinstance(form, dict):
        return form
    return dict(enumerate(form)) if isinstance(form, list) or is_tuple(form) else None


def _key(container: Any, items: dict[Any, Any], key: Any) -> Any:
    is_dict = isinstance(container, dict) or getattr(container, "kind", None) is dict
    return key + len(items) if not is_dict and type(key) is int and key < 0 else key


class Containers:
    def __init__(self, world: World) -> None:
        self._world = world

    def apply(self, node: Node, inputs: Sequence[Any], is_in_loop: bool) -> Alternatives:
        """It changes the boxes among `inputs` as the node would."""
        if (folded := _folded(node, inputs)) is not None:
            return folded
        if (exact := self._exactly(node, inputs, is_in_loop)) is not None:
            return exact
        typed = [*zip(inputs, (value.type for value in node.inputs))]
        if written_by(node):
            self._write(node, typed)
        if returns_self(node):
            return [inputs[:1]]
        if len(inputs) > 1 and isinstance(typed[0][1], DictType) and type(inputs[0]) is Box:
            if inputs[0].pool and is_known(inputs[1]):
                held = self._world.members(inputs[0].pool, typed[0][1].value, inputs[1])
                typed = [*((each, typed[0][1].value) for each in held), *typed[2:]]
        found = [
            self._gathered(value.type, typed, (node, n)) for n, value in enumerate(node.outputs)
        ]
        found = [
            each if len(each) <= _FEW_WEIGHTS else merged_across_storages(each) for each in found
        ]
        if found and node.outputs[0].type is types.INT:
            found[0] = [_whole_number(node, inputs)]
        return [*itertools.islice(itertools.product(*found), _MOST_ALTERNATIVES)]

    def _exactly(self, node: Node, inputs: Sequence[Any], is_in_loop: bool) -> Alternatives | None:
        if node.kind == kinds.LIST_CONSTRUCT:
            return [[listed(inputs)]]
        if node.kind == kinds.DICT_CONSTRUCT and all(map(is_known, inputs[::2])):
            return [[Box(dict, dict(zip(inputs[::2], inputs[1::2])))]]
        container = inputs[0] if inputs else None
        if (items := _exact_items(container)) is None:
            return None
        key = _key(container, items, inputs[1]) if inputs[1:] and is_known(inputs[1]) else ANY_KEY
        is_dict = isinstance(node.inputs[0].type, DictType)
        if node.kind in _LENGTHS:
            return [[len(items)]]
        if node.kind == kinds.LIST_UNPACK:
            return [[*items.values()]] if len(items) == len(node.outputs) else []
        if node.kind in GETTERS and key is not ANY_KEY:
            return [[items[key]]] if key in items else []
        if node.kind in _CONTAINS and is_dict and key is not ANY_KEY:
            return [[key in items]]
        # An int key may be new in each trip of a loop, so the walk would never reach a fixed
        # point. Strings are not folded, so known ones are few.
        may_add = is_dict and key is not ANY_KEY and (type(key) is str or not is_in_loop)
        if node.kind in SETTERS and (may_add or (key is not ANY_KEY and key in items)):
            items[key] = self._world.shaped(inputs[2])
        elif node.kind == "aten::append" and not is_in_loop:
            items[len(items)] = self._world.shaped(inputs[1])
        else:
            return None
        return [[container] if returns_self(node) else [None] * len(node.outputs)]

    def _write(self, node: Node, typed: Sequence[tuple[Any, Type]]) -> None:
        (target, type_), *others = typed
        if type(target) is not Box:
            return
        pool, wanted = self._world.pool(target, node.inputs[0], type_), item_type(type_)
        key = others[0][0] if node.kind in SETTERS and target.kind is dict else ANY_KEY
        if others and not pool.is_plain:
            for item in self._gathered(wanted, others, (node, "item"), is_whole_allowed=True):
                self._world.add(pool, item, key if is_known(key) else ANY_KEY)

    def _parts(self, form: Any, type_: Type, depth: int = 0) -> Iterator[tuple[Any, Type]]:
        """The form, and all that is in it, each with its type."""
        if isinstance(type_, UnionType):
            type_ = next((each for each in type_.parts if may_have_type(form, each)), types.ANY)
        yield form, type_
        if depth > 8 or is_plain(type_):
            return
        inner: Iterator[tuple[Any, Type]] = iter(())
        if isinstance(type_, TupleType) and is_tuple(form):
            inner = zip(form, type_.parts)
        elif (items := _exact_items(form)) is not None and not isinstance(form, Box | tuple):
            inner = ((item, item_type(type_)) for item in items.values())
        elif type(form) is Box and isinstance(form.kind, type):
            wanted = item_type(type_)
            held = self._world.members(form.pool, wanted) if form.pool else form.items.values()
            inner = ((item, wanted) for item in held)
        elif is_tuple(form):
            inner = ((item, item_type(type_)) for item in form)
        for item, part in inner:
            yield from self._parts(item, part, depth + 1)

    def _gathered(
        self,
        type_: Type,
        typed: Sequence[tuple[Any, Type]],
        origin: Any,
        is_whole_allowed: bool = False,
    ) -> list[Any]:
        """The values of this type that an operator could make of these inputs."""
        if is_plain(type_):
            return [any_of(type_)]
        if isinstance(type_, UnionType):
            return [
                each
                for part in type_.parts
                for each in self._gathered(part, typed, origin, is_whole_allowed)
            ]
        is_container = isinstance(type_, (*CONTAINER_KINDS, VarTupleType))
        found = [
            part
            for form, given in typed
            for depth, (part, own) in enumerate(self._parts(form, given))
            if (own == type_ or (types.ANY in (own, type_) and may_have_type(part, type_)))
            and (depth or is_whole_allowed or not (is_container or type_ is types.ANY))
        ]
        if found or not type_.parts:
            return found
        if not is_container:
            parts = (
                self._gathered(part, typed, origin, is_whole_allowed=True) for part in type_.parts
            )
            rows = itertools.islice(itertools.product(*parts), _MOST_ALTERNATIVES)
            return (
                [*map(type_.python_class or tuple, rows)]
                if isinstance(type_, TupleType)
                else [Unknown(type_)]
            )
        made = Box(CONTAINER_KINDS.get(type(type_), list))
        pool = self._world.pool(made, origin, type_)
        for item in self._gathered(
            item_type(type_), typed, (origin, "item"), is_whole_allowed=True
        ):
            self._world.add(pool, item)
        return [made]


def may_have_type(form: Any, type_: Type) -> bool:
    """Containers go by their kind alone."""
    if type(form) is Unknown or type_ is types.ANY:
        return True
    if isinstance(type_, UnionType):
        return any(may_have_type(form, each) for each in type_.parts)
    if type(form) is Shaped or isinstance(form, Tensor):
        return type_ is types.TENSOR
    kind = form.kind if type(form) in (Free, Box) else getattr(form, "type", type(form))
    if type_ is types.NUMBER:
        return kind in (bool, int, float)
    if isinstance(type_, (TupleType, VarTupleType)):
        return is_tuple(form) or (isinstance(type_, VarTupleType) and kind is list)
    if type(type_) in CONTAINER_KINDS:
        return isinstance(kind, type) and issubclass(kind, CONTAINER_KINDS[type(type_)])
    if type_ in _SIMPLE:
        return kind is _SIMPLE[type_]
    is_simple = kind in (*_SIMPLE.values(), list, dict, set) or is_tuple(form)
    return kind is type_ or not (
        is_simple
        or type_ is types.TENSOR
        or (isinstance(kind, Type) and isinstance(type_, type(kind)))
    )


def _computed(node: Node, inputs: Sequence[Any]) -> Alternatives:
    try:
        result = operator_of(node).function(*inputs)
    except Exception as error:
        raise_if_from_handler(error)
        return []
    return [[result]]


def _is_pure(node: Node) -> bool:
    is_operator = node.kind not in kinds.ALL and len(node.outputs) == 1
    return is_operator and own_effects(node) in (Effect.NONE, Effect.RAISES)


def _folded(node: Node, inputs: Sequence[Any]) -> Alternatives | None:
    """Strings are not folded, since a loop could then make a new one in each trip."""
    if not (_is_pure(node) and node.output.type in (types.BOOL, types.INT, types.FLOAT)):
        return None
    if all(map(is_known, inputs)):
        return _computed(node, inputs)
    if not all(map(is_number, inputs)) or node.output.type is types.BOOL:
        return None
    count = max(len(each.examples) for each in inputs if type(each) is Free)
    rows = (
        [each.values[n % len(each.values)] if type(each) is Free else each for each in inputs]
        for n in range(count)
    )
    examples = tuple(result for row in rows for (result,) in _computed(node, row))
    if node.output.type is types.FLOAT:
        return [[Free(float, examples)]]
    made = _whole_number(node, inputs)
    made.examples = tuple(each for each in examples if abs(each) < 1 << 16)
    return [[made]]


def _whole_number(node: Node, inputs: Sequence[Any]) -> Free:
    is_sum = node.kind in _ADDING and all(map(is_natural, inputs))
    return Free(int, is_natural=is_sum or node.kind in _LENGTHS)
