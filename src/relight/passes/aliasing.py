"""Which values may share memory, and which of that memory is written or gets out.

Each value points to a set of places: tensor storages, lists and dicts. A container's place holds
the places of its items, and a tuple points to those of all its parts. Whatever comes from out of
sight, every object included, is the one wildcard place. The order of nodes plays no part.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Block, Graph, Node, Value
from relight.ops.registry.matching import operator_of
from relight.ops.registry.traits import Trait
from relight.passes.effects import (
    Effect,
    is_data,
    is_plain,
    own_effects,
    traits_of,
    written_inputs,
)
from relight.types.schema import Argument
from relight.types.structural import NONE, TENSOR, DictType, ListType
from relight.types.subtyping import is_subtype

# The value that made it, the id of what already exists, or an attribute.
Place = Hashable

WILDCARD: Place = "*"
_READ_ONLY = "read_only"


def mark_read_only(constant: Node) -> None:
    """Promises that no code, in this graph or any other, writes any part of the constant."""
    constant.attributes.set(_READ_ONLY, Kind.INT, 1)


def is_read_only(value: Value) -> bool:
    """Whether `value` is a constant whose contents never change."""
    if not (value.is_constant and isinstance(value.definer, Node)):
        return False
    return is_plain(value.type) or _READ_ONLY in value.definer.attributes


class Aliases:
    """The analysis of one graph, which any other code may run beside."""

    def __init__(self, *graphs: Graph) -> None:
        self._places: dict[Value, set[Place]] = {}
        self._contents: defaultdict[Place, set[Place]] = defaultdict(set)
        self._written: set[Place] = set()
        self._escaped = {WILDCARD}
        self._assigned: set[str] = set()
        nodes = [(node, own_effects(node)) for graph in graphs for node in _as_flowing(graph)]
        # All that the graphs do.
        self.effects = Effect.NONE
        for effects in {effects for _, effects in nodes}:
            self.effects |= effects
        for graph in graphs:
            self._come_from_outside(graph.parameters)
        nodes = [(node, effects) for node, effects in nodes if _matters(node, effects)]
        self._solve(nodes)
        compared = (value for node, _ in nodes if asks_identity(node) for value in node.inputs)
        self._compared = self._reach(self._of(*compared))
        if self._written & self._escaped:
            self._written |= self._escaped
        self._returned = self._reach(self._of(*(v for graph in graphs for v in graph.returns)))

    def may_alias(self, first: Value, second: Value) -> bool:
        """Whether they, or anything inside them, may share memory."""
        ours, theirs = self._reach(self._of(first)), self._reach(self._of(second))
        return bool(ours & theirs or (ours & self._escaped and theirs & self._escaped))

    def is_written(self, value: Value, deeply: bool = True) -> bool:
        """Whether the graph may change `value`, or with `deeply`, anything inside it."""
        if is_plain(value.type) or is_read_only(value):
            return False
        if value not in self._places:
            return True
        places = self._places[value]
        return not self._written.isdisjoint(self._reach(places) if deeply else places)

    def is_assigned(self, name: str) -> bool:
        """Whether the graph may rebind the attribute `name` of any object."""
        return name in self._assigned or Effect.CALLS in self.effects

    def is_private(self, value: Value) -> bool:
        """Whether `value` is only ever read, and only here, so that an equal one does as well."""
        if is_plain(value.type):
            return True
        places = self._reach(self._of(value))
        exposed = (self._written, self._escaped, self._returned, self._compared)
        return value in self._places and all(map(places.isdisjoint, exposed))

    def stays_inside(self, value: Value) -> bool:
        """Whether the graph neither returns nor stores `value`, or what shares its memory."""
        own = self._of(value) - {WILDCARD}
        return own.isdisjoint(self._returned) and own.isdisjoint(self._escaped)

    def inherit(self, new: Value, old: Value) -> None:
        """Lets a value made since the analysis take over what is known of the one it replaces."""
        if old in self._places:
            self._places.setdefault(new, self._places[old])

    def _solve(self, nodes: Sequence[tuple[Node, Effect]]) -> None:
        dependent = [each for each in nodes if not _stands_alone(*each)]
        self._has_grown = True
        while self._has_grown:
            self._has_grown = False
            for node, effects in nodes:
                self._visit(node, effects)
            self._grow(self._escaped, self._reach(self._contents[WILDCARD]))
            nodes = dependent

    def _of(self, *values: Value) -> set[Place]:
        return {place for value in values for place in self._places.get(value, ())}

    def _inside(self, places: set[Place]) -> set[Place]:
        held = {item for place in places - {WILDCARD} for item in self._contents.get(place, ())}
        return held if self._escaped.isdisjoint(places) else held | {WILDCARD}

    def _reach(self, roots: Iterable[Place]) -> set[Place]:
        """Stops at the wildcard, which stands for all that it holds."""
        found = set(roots)
        pending = list(found - {WILDCARD})
        while pending:
            new = self._contents.get(pending.pop(), set()) - found
            found |= new
            pending += new - {WILDCARD}
        return found

    def _grow(self, places: set[Place], more: set[Place]) -> None:
        if not more <= places:
            places |= more
            self._has_grown = True

    def _flow(self, value: Value, places: set[Place]) -> None:
        if not is_plain(value.type):
            self._grow(self._places.setdefault(value, set()), places)

    def _store(self, containers: Iterable[Place], items: set[Place]) -> None:
        for container in containers:
            self._grow(self._contents[container], items)

    def _come_from_outside(self, values: Iterable[Value]) -> None:
        for value in values:
            self._flow(value, {WILDCARD})

    def _escape(self, values: Iterable[Value]) -> None:
        self._store([WILDCARD], self._of(*values))

    def _pair(self, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        for target, source in zip(targets, sources):
            self._flow(target, self._of(source))

    def _visit(self, node: Node, effects: Effect) -> None:
        if node.kind == kinds.CONSTANT:
            self._constant(node.output)
            return
        inputs, outputs = node.inputs, node.outputs
        match node.kind:
            case kinds.IF:
                for block in node.blocks:
                    self._pair(outputs, block.returns)
            case kinds.LOOP:
                (body,) = node.blocks
                self._pair(body.parameters[1:], inputs[2:])
                self._pair(body.parameters[1:], body.returns[1:])
                self._pair(outputs, body.parameters[1:])
            case kinds.GET_ATTR | kinds.SET_ATTR:
                self._attribute(node)
            case kinds.CREATE_OBJECT:
                self._come_from_outside(outputs)
            case kinds.LIST_CONSTRUCT | kinds.DICT_CONSTRUCT:
                self._flow(node.output, {node.output})
                self._store([node.output], self._of(*inputs))
            case kinds.LIST_UNPACK:
                for output in outputs:
                    self._flow(output, self._inside(self._of(*inputs)))
            case _ if Effect.CALLS in effects:
                self._written.add(WILDCARD)
                self._escape(inputs)
                self._come_from_outside(outputs)
                for block in node.blocks:
                    self._come_from_outside(block.parameters)
                    self._escape(block.returns)
            case _ if node.kind in kinds.ALL:
                for output in outputs:
                    self._flow(output, self._of(*inputs))
            case _:
                self._operator(node, written_inputs(node) if Effect.WRITES in effects else [])

    def _constant(self, value: Value) -> None:
        if is_read_only(value):
            self._flow(value, {value})
            self._store([value], {value})
        else:
            # Other functions of the archive may hold the same one.
            self._come_from_outside([value])

    def _attribute(self, node: Node) -> None:
        if node.kind == kinds.SET_ATTR:
            self._assigned.add(node.name)
            self._escape(node.inputs[1:])
        self._come_from_outside(node.outputs)

    def _operator(self, node: Node, written: list[int]) -> None:
        schema, inputs = operator_of(node).schema, node.inputs
        for position in written:
            target, alias = inputs[position], schema.arguments[position].alias
            places = self._of(target)
            self._written |= self._reach(places) if alias and alias.of_elements else places
            if any(not is_plain(part) for part in target.type.parts):
                others = self._of(*inputs[:position], *inputs[position + 1 :])
                self._store(places, others | self._inside(others))
        for formal, output in zip(schema.returns, node.outputs):
            if not is_plain(output.type):
                self._result(node, formal, output)
                if output.type != TENSOR or not formal.alias:
                    self._flow(output, self._of(*(inputs[position] for position in written)))

    def _result(self, node: Node, formal: Argument, output: Value) -> None:
        sets = formal.alias.before if formal.alias else frozenset()
        given = self._of(*node.inputs)
        self._flow(output, {output})
        if formal.type is TENSOR and "*" not in sets:
            for argument, value in zip(operator_of(node).schema.arguments, node.inputs):
                if argument.alias and argument.alias.before & sets:
                    self._flow(output, self._of(value))
            if Trait.MAY_ALIAS in traits_of(node):
                self._flow(output, self._reach(given))
        elif isinstance(formal.type, (ListType, DictType)):
            # Its items may be old, whatever the schema says.
            if not all(map(is_plain, output.type.parts)):
                self._store([output], self._reach(given) | self._inside(given) | {output})
            if Trait.NEW_CONTAINER not in traits_of(node):
                alike = (value for value in node.inputs if is_subtype(output.type, value.type))
                self._flow(output, self._of(*alike))
        elif "*" in sets and isinstance(node.inputs[0].type, (ListType, DictType)):
            self._flow(output, self._inside(given) | self._of(*node.inputs[1:]))
        else:
            self._store([output], {output})
            self._flow(output, self._reach(given) | self._inside(given))
        if not is_data(output.type):
            self._come_from_outside([output])


def _as_flowing(block: Block) -> Iterator[Node]:
    """Lists a node again after its blocks, so that a run of branches settles in one round."""
    for node in block.nodes:
        yield node
        if node.blocks:
            for inner in node.blocks:
                yield from _as_flowing(inner)
            yield node


def _matters(node: Node, effects: Effect) -> bool:
    values = (*node.inputs, *node.outputs)
    return Effect.CALLS in effects or not all(is_plain(value.type) for value in values)


def _stands_alone(node: Node, effects: Effect) -> bool:
    """Whether its inputs have no bearing on any place, so that one visit is enough."""
    if node.kind in kinds.ALL or effects not in (Effect.NONE, Effect.RAISES):
        return node.kind == kinds.CONSTANT
    return Trait.MAY_ALIAS not in traits_of(node) and all(
        is_plain(formal.type) or (formal.type is TENSOR and not formal.alias)
        for formal in operator_of(node).schema.returns
    )


def asks_identity(node: Node) -> bool:
    """Whether the node can tell a value from an equal copy."""
    if Trait.ASKS_IDENTITY in traits_of(node):
        return not any(value.type is NONE for value in node.inputs)
    return any(
        isinstance(value.type, DictType) and not is_plain(value.type.key)
        for value in (*node.inputs, *node.outputs)
    )
