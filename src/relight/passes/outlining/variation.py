"""Finds the values that a region could not take for granted, since they differ from run to run."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence

from relight.ir import kinds
from relight.ir.graph import Block, Graph, Node, Value
from relight.ir.pacing import give_way
from relight.ops.registry.traits import Trait
from relight.passes.effects import Effect, is_plain, own_effects, traits_of, written_inputs
from relight.passes.outlining.expectations import Expectations
from relight.tensor.budget import spend
from relight.types import structural as types
from relight.types.nominal import ClassType
from relight.types.python import IteratorType, SetType, VarTupleType
from relight.types.structural import DictType, ListType, Type, alternatives

_CONTAINERS = (ListType, DictType, SetType, VarTupleType, IteratorType)
_SIZE_QUERIES = {"aten::size", "aten::numel", "aten::len", "py::len"}
_SPLITS = {"aten::unbind", "aten::split", "aten::chunk"}
_IDENTITY = ("aten::__is__", "aten::__isnot__")


class Varies(enum.Flag):
    """With what a value varies. A tensor's values always do, so for one this is about its sizes."""

    NEVER = 0
    # With how many elements pass a mask, are distinct, and so on.
    SIZE = enum.auto()
    # With an element of a tensor, or with text or a list that the caller gives.
    DATA = enum.auto()
    # With an argument, an attribute that is assigned, or the trip of a loop.
    NUMBER = enum.auto()


def holds_tensors(type_: Type) -> bool:
    return types.TENSOR in type_.walk()


def is_tensor_work(node: Node) -> bool:
    """Whether it is an operator on tensors themselves, and not on their containers."""
    if node.kind in kinds.ALL or not node.schema:
        return False
    formals = (*node.schema.arguments, *node.schema.returns)
    return any(holds_tensors(formal.type) for formal in formals)


def _reads_values(node: Node) -> bool:
    takes_tensor = bool(node.inputs) and node.inputs[0].type is types.TENSOR
    return takes_tensor and bool(traits_of(node) & (Trait.READS_VALUES | Trait.CONVERTS))


def is_container(type_: Type) -> bool:
    return any(isinstance(part, _CONTAINERS) for part in alternatives(type_))


def changed_container(node: Node) -> Value | None:
    if node.kind in kinds.ALL or Effect.WRITES not in own_effects(node) or is_tensor_work(node):
        return None
    return next(
        (v for at in written_inputs(node) if is_container((v := node.inputs[at]).type)), None
    )


def _makes_sizes_from_data(node: Node) -> bool:
    if node.kind == "py::tensor_getitem":
        return holds_tensors(node.inputs[1].type)
    return Trait.SIZES_FROM_DATA in traits_of(node)


def _boxed_numbers(graph: Graph) -> set[Value]:
    """The tensors that only carry a number, as in a trace's `int(NumToTensor(size) // 2)`."""
    boxed: set[Value] = set()
    for node in graph.walk():
        if [output.type for output in node.outputs] == [types.TENSOR] and is_tensor_work(node):
            tensors = [v for v in node.inputs if holds_tensors(v.type) and not v.is_constant]
            if node.kind == "prim::NumToTensor" or (tensors and boxed.issuperset(tensors)):
                boxed.add(node.output)
    return boxed


class Variation:
    """`host` has the loops and branches that are known to be the host's. `propagate` follows it."""

    def __init__(self, graph: Graph, expectations: Expectations, host: set[Node]) -> None:
        self._graph, self._expectations, self._host = graph, expectations, host
        self._varies: dict[Value, Varies] = {}
        # The containers whose length may differ, which a region would have to guard.
        self.unsteady: set[Value] = set()
        self._changed_attributes = set(expectations.assigned)
        self._boxed = _boxed_numbers(graph)
        for parameter in graph.parameters:
            self._arrives(parameter)

    def of(self, *values: Value) -> Varies:
        found = Varies.NEVER
        for value in values:
            found |= self._varies.get(value, Varies.NEVER)
        return found

    def reads_data(self, node: Node) -> bool:
        return _reads_values(node) and node.inputs[0] not in self._boxed

    def propagate(self) -> None:
        self._has_grown = True
        while self._has_grown:
            self._has_grown = False
            self._block(self._graph)

    def _arrives(self, value: Value) -> None:
        parts = set(value.type.walk())
        if any(map(is_container, parts)):
            self._flow(value, Varies.NUMBER if holds_tensors(value.type) else Varies.DATA, True)
        elif types.STR in parts:
            self._flow(value, Varies.DATA)
        elif parts & {types.INT, types.FLOAT, types.NUMBER} or _has_objects(parts):
            self._flow(value, Varies.NUMBER)

    def _flow(self, value: Value, varies: Varies, is_unsteady: bool = False) -> None:
        if types.without_none(value.type) is types.TENSOR and value not in self._boxed:
            varies &= Varies.SIZE
        if varies & ~self.of(value):
            self._varies[value], self._has_grown = self.of(value) | varies, True
        if is_unsteady and value not in self.unsteady and any(map(is_container, value.type.walk())):
            self.unsteady.add(value)
            self._has_grown = True

    def _pair(self, targets: Iterable[Value], sources: Iterable[Value], more: Varies) -> None:
        """A container that changes under one name does so under all."""
        for target, source in zip(targets, sources):
            self._flow(target, self.of(source) | more, source in self.unsteady or bool(more))
            if target in self.unsteady and is_container(target.type):
                self._flow(source, Varies.NEVER, True)

    def _block(self, block: Block) -> None:
        for node in block.nodes:
            give_way()
            spend(0)
            if node.blocks:
                self._compound(node, self._expectations.blocks_of(node))
            else:
                self._leaf(node)

    def _compound(self, node: Node, blocks: Sequence[Block]) -> None:
        chosen = Varies.NEVER
        if node.kind == kinds.LOOP:
            (body,) = node.blocks
            chosen = self.of(*node.inputs[:2], body.returns[0])
            chosen |= Varies.NUMBER if node in self._host else Varies.NEVER
            self._flow(body.parameters[0], chosen)
            self._pair(body.parameters[1:], node.inputs[2:], chosen)
            self._block(body)
            self._pair(body.parameters[1:], body.returns[1:], chosen)
            self._pair(node.outputs, body.parameters[1:], chosen)
            return
        if node.kind == kinds.TRY:
            for output in node.outputs:
                self._flow(output, Varies.NUMBER, True)
        elif node.kind == kinds.IF and len(blocks) > 1:
            chosen = self.of(node.inputs[0])
        for block in blocks:
            self._block(block)
            self._pair(reversed(node.outputs), reversed(block.returns), chosen)

    def _leaf(self, node: Node) -> None:
        varies = self.of(*node.inputs)
        is_unsteady = not self.unsteady.isdisjoint(node.inputs)
        if node.kind == kinds.GET_ATTR and node.name in self._changed_attributes:
            self._arrives(node.output)
        if self.reads_data(node):
            varies, is_unsteady = Varies.DATA, True
        elif _reads_values(node) or not self._boxed.isdisjoint(node.outputs):
            is_unsteady = False
        elif is_tensor_work(node):
            varies = (
                self.of(*(each for each in node.inputs if holds_tensors(each.type))) & Varies.SIZE
            )
            if _makes_sizes_from_data(node):
                varies = Varies.SIZE
            elif not (
                node.kind in _SIZE_QUERIES or any(holds_tensors(v.type) for v in node.outputs)
            ):
                varies = Varies.NEVER
            is_unsteady = node.kind in _SPLITS and self._is_iterated(node.output)
        elif node.kind in _IDENTITY and any(holds_tensors(each.type) for each in node.inputs):
            varies = Varies.NEVER
        elif node.kind not in kinds.ALL and varies & ~Varies.SIZE:
            # As when text is split, or a list is repeated or sliced by a number that varies.
            is_unsteady = True
        if is_unsteady and not is_tensor_work(node):
            varies |= Varies.NUMBER
        for output in node.outputs:
            self._flow(output, varies, is_unsteady)
        if changed := changed_container(node):
            self._changes(changed, node, varies)

    def _is_iterated(self, parts: Value) -> bool:
        """Whether a loop of the host's goes through them, or there may be any number of them."""
        users = [user for user, _ in parts.uses if isinstance(user, Node)]
        if all(user.kind == kinds.LIST_UNPACK for user in users):
            return False
        source = parts.definer
        assert isinstance(source, Node)
        return bool(self.of(*source.inputs)) or any(self._is_host_within(parts, u) for u in users)

    def _is_host_within(self, value: Value, user: Node) -> bool:
        """Whether the host has a loop or a branch around `user` that is not around `value` too."""
        home = value.definer.block if isinstance(value.definer, Node) else value.definer
        block = user.block
        while block and block is not home and block.owner:
            if block.owner in self._host:
                return True
            block = block.owner.block
        return False

    def _changes(self, container: Value, node: Node, varies: Varies) -> None:
        maker = container.definer
        if isinstance(maker, Node) and maker.kind == kinds.GET_ATTR:
            self._has_grown |= maker.name not in self._changed_attributes
            self._changed_attributes.add(maker.name)
        is_new = isinstance(maker, Node) and (
            maker.kind in (kinds.LIST_CONSTRUCT, kinds.DICT_CONSTRUCT, kinds.IF, kinds.LOOP)
            or Trait.NEW_CONTAINER in traits_of(maker)
            or is_tensor_work(maker)
        )
        holds_numbers = all(map(is_plain, container.type.parts))
        is_unsteady = not is_new or self._is_host_within(container, node)
        self._flow(
            container, varies, is_unsteady or (holds_numbers and bool(varies & ~Varies.SIZE))
        )


def _has_objects(parts: Iterable[Type]) -> bool:
    return any(isinstance(part, ClassType) and not part.is_module for part in parts)
