"""Rematerialisation: finds the values that each region makes for itself, and is not given.

A weight that a region reads from its module is a constant, and one that it is given is not. And a
region can take the sizes in a list for symbols only if it builds the list itself.
"""

from __future__ import annotations

from collections.abc import Callable

from relight.ir import kinds
from relight.ir.graph import Graph, Node, Value
from relight.ops.registry.traits import Trait
from relight.passes.aliasing import asks_identity
from relight.passes.effects import Effect, own_effects, traits_of
from relight.passes.outlining.preparation import assigned_attributes
from relight.passes.outlining.variation import is_tensor_work
from relight.types.nominal import ClassType

_LIST_READERS = {"aten::len", "aten::__getitem__", "aten::slice", "py::len", "py::getitem"}
_VIEWS = {"aten::t", "aten::transpose", "aten::permute", "aten::unsqueeze", "aten::view"}


class Copying:
    """The nodes in `deferred` run only where their values are used. Those in `repeated` may raise,
    so they also run where they stand."""

    def __init__(self, graph: Graph, is_steady: Callable[[Value], bool]) -> None:
        self._assigned = assigned_attributes(graph)
        self.deferred: set[Node] = set()
        self.repeated: set[Node] = set()
        # Those of the values that depend on nothing but the receiver.
        self._fixed: set[Value] = {each for each in graph.parameters[:1] if _is_module(each)}
        # Code that is out of sight may do anything to the tensors that it can reach.
        reshapes = self._assigned is None or any(map(_may_reshape, graph.walk()))
        for node in graph.walk():
            if len(node.outputs) != 1 or node.blocks or not is_steady(node.output):
                continue
            is_fixed = self._fixed.issuperset(node.inputs)
            if self._can_wait(node, is_fixed, reshapes):
                self.deferred.add(node)
            elif is_fixed and node.kind in _VIEWS and not reshapes and _is_only_read(node.output):
                self.repeated.add(node)
            else:
                continue
            if is_fixed:
                self._fixed.add(node.output)

    def maker(self, value: Value) -> Node | None:
        """The node to copy in order to have `value`."""
        node = value.definer
        return node if isinstance(node, Node) and self.copies(node) else None

    def copies(self, node: Node) -> bool:
        return node in self.deferred or node in self.repeated

    def _can_wait(self, node: Node, is_fixed: bool, reshapes: bool) -> bool:
        match node.kind:
            case kinds.CONSTANT | kinds.UNINITIALIZED | kinds.TUPLE_CONSTRUCT | "py::make_slice":
                return True
            case kinds.GET_ATTR:
                if not (is_fixed and _is_module(node.inputs[0])):
                    return False
                return self._assigned is not None and node.name not in self._assigned
            case kinds.LIST_CONSTRUCT:
                return _is_only_read(node.output)
            case "aten::size" if len(node.inputs) == 1:
                return not reshapes and _is_only_read(node.output)
        return False


def _is_module(value: Value) -> bool:
    return isinstance(value.type, ClassType) and value.type.is_module


def _may_reshape(node: Node) -> bool:
    """Whether it may give a tensor other sizes or strides in place."""
    if node.kind in kinds.CALLS:
        return True
    formals = node.schema.arguments if node.schema else ()
    # An `out=` form resizes its outputs, whatever they are named.
    return Trait.RESHAPES in traits_of(node) or any(
        each.keyword_only and each.is_written for each in formals
    )


def _is_only_read(value: Value) -> bool:
    """Whether an equal value would do for each of its users."""
    for user, position in value.uses:
        if not isinstance(user, Node) or asks_identity(user):
            return False
        if user.kind == kinds.LIST_UNPACK or (user.kind in _LIST_READERS and position == 0):
            continue
        if not is_tensor_work(user) or Effect.CALLS in own_effects(user):
            return False
        assert user.schema
        formal = user.schema.arguments[min(position, len(user.schema.arguments) - 1)]
        if formal.is_written:
            return False
    return True
