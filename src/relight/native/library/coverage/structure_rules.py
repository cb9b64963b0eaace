"""What the nodes on objects, tuples and types do to forms."""

from __future__ import annotations

from typing import Any

from relight.interpreter.structure import slot_of
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Node
from relight.native.library.coverage.containers import Alternatives, may_have_type
from relight.native.library.coverage.forms import Box, Free, Unknown, is_object
from relight.native.library.coverage.world import World, any_of, is_plain, types_within
from relight.values.objects import UNINITIALIZED, Object

_CASTS = (kinds.CAST, "prim::unchecked_unwrap_optional", "aten::_unwrap_optional")


class StructureRules:
    def __init__(self, world: World) -> None:
        self._world = world

    def apply(self, node: Node, heap: Box, inputs: list[Any]) -> Alternatives | None:
        """None for any other node. `heap` has the forms of the module's state."""
        first = inputs[0] if inputs else None
        match node.kind:
            case kinds.UNINITIALIZED:
                return [[UNINITIALIZED]]
            case kinds.GET_ATTR:
                return self._attribute(node, heap, first)
            case kinds.SET_ATTR:
                return self._assign(heap, first, slot_of(node), inputs[1])
            case kinds.CREATE_OBJECT:
                class_: Any = node.output.type
                slots = dict.fromkeys(range(len(class_.slot_types)), UNINITIALIZED)
                return [[Unknown(class_) if _is_recursive(class_) else Box(class_, slots)]]
            case kinds.TUPLE_CONSTRUCT:
                return [[(node.output.type.python_class or tuple)(inputs)]]
            case kinds.TUPLE_UNPACK if type(first) is Unknown:
                return [[any_of(each.type) for each in node.outputs]]
            case kinds.TUPLE_UNPACK:
                return [first] if isinstance(first, tuple) else []
            case kinds.ISINSTANCE:
                candidates = node.attributes.get("types", Kind.TYPES)
                fitting = [each for each in candidates if may_have_type(first, each)]
                is_sure = type(first) is not Unknown and not any(each.parts for each in fitting)
                return [[bool(fitting) if is_sure else Free(bool)]]
            case "aten::__is__" | "aten::__isnot__":
                is_sure = any(each is None for each in inputs) and Unknown not in map(type, inputs)
                answer = (first is inputs[1]) == (node.kind == "aten::__is__")
                return [[answer if is_sure else Free(bool)]]
            case "py::is_set":
                return [[Free(bool) if type(first) is Unknown else first is not UNINITIALIZED]]
        if node.kind in _CASTS:
            return [[any_of(node.output.type) if type(first) is Unknown else first]]
        return None

    def _attribute(self, node: Node, heap: Box, owner: Any) -> Alternatives:
        slot, box = slot_of(node), heap.items.get(id(owner), owner)
        if is_object(box) and slot in box.items:
            return [[box.items[slot]]]
        if type(owner) is Unknown:
            return [[any_of(node.output.type)]]
        if not isinstance(owner, Object):
            return []
        self._world.need(owner.slots[slot])
        return [[owner.slots[slot]]]

    def _assign(self, heap: Box, owner: Any, slot: int, value: Any) -> Alternatives:
        if isinstance(owner, Object):
            self._world.note_state(owner, slot)
            owner = heap.items[id(owner)]
        if is_object(owner):
            owner.items[slot] = self._world.shaped(value)
            if owner.home:
                self._world.add(owner.home, owner)
        return [()]


def _is_recursive(class_: Any) -> bool:
    """Whether it holds no tensor, and may hold others of its own class."""
    return class_ in types_within(*class_.slot_types) and is_plain(class_)
