"""Builds the host graph, and a function for each of its regions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.free_values import free_values
from relight.ir.function import Function
from relight.ir.graph import Block, Graph, Node, User, Value
from relight.ir.pacing import give_way
from relight.passes.outlining.copying import Copying
from relight.passes.outlining.placement import Placement
from relight.tensor.budget import spend
from relight.types import structural as types
from relight.types.schema import Argument, Schema
from relight.types.structural import TupleType

# The attribute of a call of a region, which keeps it from being inlined again.
OUTLINED = "is_outlined"
Mapping = dict[Value, Value]


class Region(NamedTuple):
    """A method's regions all take its receiver first."""

    function: Function
    # The positions of the arguments that are numbers which vary.
    varying: list[int]
    # Its nodes in the graph that was outlined.
    nodes: list[Node]


class Outline:
    def __init__(
        self, function: Function, graph: Graph, placement: Placement, is_method: bool
    ) -> None:
        self._function, self._placement = function, placement
        self._copying = Copying(graph, lambda value: value not in placement.variation.unsteady)
        self._receiver = graph.parameters[:is_method]
        self.regions: list[Region] = []
        host = Graph()
        self._block(graph, host, {})
        self.host = function.derived(function.schema, host)
        # Whether each region is less than the whole, so that outlining them in turn must end.
        whole = [node for node in graph.nodes if node not in self._copying.deferred]
        self.is_smaller = all(region.nodes != whole for region in self.regions)

    def _block(self, source: Block, target: Block, outer: Mapping) -> None:
        mapping = outer | {
            each: target.add_parameter(each.type, each.name) for each in source.parameters
        }
        nodes = [node for node in source.nodes if node not in self._copying.deferred]
        for part in self._placement.parts(nodes, self._sources):
            give_way()
            spend(0)
            if isinstance(part, list):
                self._call_region(part, target, mapping)
            elif part in self._placement.host and part.blocks:
                self._keep_compound(part, target, mapping)
            else:
                self._copy(part, target, mapping)
        for value in source.returns:
            target.add_return(self._have(value, target, mapping))

    def _keep_compound(self, node: Node, target: Block, mapping: Mapping) -> None:
        inputs = [self._have(value, target, mapping) for value in node.inputs]
        kept = target.append(Node(node.kind, inputs, (), node.span, node.schema))
        kept.attributes, kept.inlined = node.attributes.copy(), node.inlined
        for block in node.blocks:
            self._block(block, kept.add_block(), mapping)
        mapping.update({each: kept.add_output(each.type, each.name) for each in node.outputs})

    def _copy(self, node: Node, target: Block, mapping: Mapping) -> None:
        for value in free_values([node]):
            self._have(value, target, mapping)
        target.append(node.copy(mapping))

    def _have(self, value: Value, target: Block, mapping: Mapping) -> Value:
        if value not in mapping:
            maker = self._copying.maker(value)
            assert maker
            self._copy(maker, target, mapping)
        return mapping[value]

    def _sources(self, nodes: Sequence[Node]) -> list[Value]:
        """What these nodes read from elsewhere, but for what can be made again from that."""
        pending, made = free_values(nodes), {value for node in nodes for value in node.outputs}
        seen = set(pending)
        for value in pending:
            if maker := self._copying.maker(value):
                pending += [each for each in dict.fromkeys(maker.inputs) if each not in seen]
                seen.update(maker.inputs)
        return [each for each in pending if each not in made and not self._copying.maker(each)]

    def _is_read_outside(self, value: Value, inside: set[User]) -> bool:
        """Also by a node that is copied to where it is needed."""
        pending, seen = [value], {value}
        for each in pending:
            for user, _ in each.uses:
                if user not in self._copying.deferred and user not in inside:
                    return True
                if (
                    isinstance(user, Node)
                    and self._copying.copies(user)
                    and user.output not in seen
                ):
                    # An unread node is still copied with its block, and so needs its inputs.
                    if not user.output.uses:
                        return True
                    pending.append(user.output)
                    seen.add(user.output)
        return False

    def _call_region(self, nodes: list[Node], target: Block, mapping: Mapping) -> None:
        given = [*dict.fromkeys([*self._receiver, *self._sources(nodes)])]
        every = [*nodes, *(inner for node in nodes for inner in node.within())]
        inside: set[User] = {*every, *(block for node in every for block in node.blocks)}
        made = (value for node in nodes for value in node.outputs if not self._copying.maker(value))
        results = [value for value in made if self._is_read_outside(value, inside)]
        function = self._region(nodes, given, results)
        varying = [n for n, value in enumerate(given) if self._placement.variation.of(value)]
        self.regions.append(Region(function, varying, nodes))
        call = Node(
            kinds.CALL_FUNCTION, [mapping[each] for each in given], [function.schema.result]
        )
        call.attributes.set("callee", Kind.VALUE, function)
        call.attributes.set(OUTLINED, Kind.INT, 1)
        outputs = target.append(call).outputs
        if len(results) > 1:
            outputs = target.append(
                Node(kinds.TUPLE_UNPACK, outputs, [v.type for v in results])
            ).outputs
        mapping.update(zip(results, outputs))

    def _region(self, nodes: list[Node], given: list[Value], results: list[Value]) -> Function:
        graph = Graph()
        mapping = {each: graph.add_parameter(each.type, each.name) for each in given}
        for node in nodes:
            self._copy(node, graph, mapping)
        returned = [mapping[each] for each in results]
        if len(returned) > 1:
            packed = Node(kinds.TUPLE_CONSTRUCT, returned, [TupleType(*(v.type for v in returned))])
            returned = graph.append(packed).outputs
        graph.add_return(*(returned or graph.append(Node.constant(None, types.NONE)).outputs))
        arguments = tuple(Argument(value.name, value.type) for value in given)
        schema = Schema(self._function.name, arguments, (Argument("", graph.returns[0].type),))
        return self._function.derived(schema, graph)
