"""Makes functions of parts of a graph: of the nodes that go to a site, and of a running loop."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from relight.errors import Frame
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.free_values import free_values, loop_reads
from relight.ir.function import Function
from relight.ir.graph import Block, Graph, InlinedCall, Node, Value
from relight.native.cpython.atoms import is_lasting
from relight.ops.registry.matching import operator_of
from relight.ops.registry.traits import Trait
from relight.types import structural as types
from relight.types.nominal import EnumType
from relight.types.python import RANGE, SLICE, FrozenSetType, SetType, VarTupleType
from relight.types.schema import Argument, Schema
from relight.types.structural import DictType, ListType, TupleType, Type, UnionType

_RUN_GRAPHS = (*kinds.CALLS, kinds.FORK, kinds.GENERATOR)
# These never look into their inputs.
_SHALLOW = (kinds.GET_ATTR, kinds.SET_ATTR, "py::catches", "py::class_of", "py::issubclass")
# Values of these types have no methods of their own, and hide nothing from the runtime.
_PLAIN = (ListType, DictType, TupleType, VarTupleType, UnionType, EnumType, SetType, FrozenSetType)
_PLAIN_ATOMS = (
    *(types.TENSOR, types.BOOL, types.INT, types.FLOAT, types.COMPLEX, types.NUMBER),
    *(types.STR, types.NONE, types.NEVER, types.DEVICE, SLICE, RANGE),
)


def _schema(name: str, parameters: Iterable[Type], result: Type) -> Schema:
    arguments = tuple(Argument(f"value{n}", type_) for n, type_ in enumerate(parameters))
    return Schema(name, arguments, (Argument("", result),))


def _copy_constants(graph: Graph, nodes: Sequence[Node], mapping: dict[Value, Value]) -> None:
    for value in free_values(nodes):
        if value not in mapping:
            assert isinstance(value.definer, Node)
            graph.append(value.definer.copy(mapping))


def _constant(block: Block, value: Any, type_: Type) -> Value:
    return block.append(Node.constant(value, type_)).output


def _tuple(block: Block, values: Sequence[Value]) -> Value:
    type_ = TupleType(*(value.type for value in values))
    return block.append(Node(kinds.TUPLE_CONSTRUCT, values, [type_])).output


def is_opaque(node: Node) -> bool:
    """Whether it may run other code."""
    if node.schema:
        return Trait.OPAQUE in operator_of(node).traits
    return node.kind not in kinds.ALL or node.kind in _RUN_GRAPHS


def _keeps_to_its_inputs(node: Node) -> bool:
    if is_opaque(node) or not all(is_lasting(v.constant) for v in node.inputs if v.is_constant):
        return False
    parts = (part for value in node.inputs for part in value.type.walk())
    return node.kind in _SHALLOW or all(isinstance(p, _PLAIN) or p in _PLAIN_ATOMS for p in parts)


class Excerpt(Function):
    """Some nodes of `function`, which has inlined the calls in `path` to reach them.

    It takes `reads`, and gives the last node's outputs: None, the only one, or a tuple. Most are
    never called, so the graph is made only when one is.
    """

    # Whether native code calls it only when it is sure to raise.
    is_failure = False

    def __init__(
        self, function: Function, path: tuple[InlinedCall, ...], nodes: Sequence[Node]
    ) -> None:
        self.nodes = nodes
        self.reads = reads = [value for value in free_values(nodes) if not value.is_constant]
        given = [value.type for value in nodes[-1].outputs]
        self.result = TupleType(*given) if given[1:] else given[0] if given else types.NONE
        self._path, name, result = path, function.name, self.result

        def build(_: Schema) -> Graph:
            graph = Graph()
            mapping = {value: graph.add_parameter(value.type) for value in reads}
            _copy_constants(graph, nodes, mapping)
            for node in nodes:
                graph.append(node.copy(mapping)).inlined = path + node.inlined
            outputs = graph.nodes[-1].outputs or [_constant(graph, None, types.NONE)]
            graph.add_return(_tuple(graph, outputs) if outputs[1:] else outputs[0])
            return graph

        def describe() -> Schema:
            return _schema(name, (value.type for value in reads), result)

        super().__init__(name, describe, build, function._runner)

    @functools.cached_property
    def reaches_globals(self) -> bool:
        """Whether it may touch a list, a dict or an object other than through its arguments."""
        return not all(map(_keeps_to_its_inputs, self.nodes))

    @property
    def may_reach_tensors(self) -> bool:
        held = (part for value in self.reads for part in value.type.walk())
        return self.reaches_globals or types.TENSOR in held

    @property
    def is_call(self) -> bool:
        return self.nodes[-1].kind in kinds.CALLS

    @property
    def frames(self) -> list[Frame]:
        """The call stack at its last node."""
        placed = Node(self.nodes[-1].kind, span=self.nodes[-1].span)
        placed.inlined = self._path + self.nodes[-1].inlined
        return placed.frames(self.display_name)


def refusal(function: Function, message: str) -> Excerpt:
    node = Node(kinds.UNSUPPORTED)
    node.attributes.set("message", Kind.STRING, message)
    return Excerpt(function, (), [node])


def _on_ints(block: Block, kind: str, first: Value, second: Value) -> Value:
    node = block.append(Node(kind, [first, second], [types.INT]))
    node.attributes.set("overload", Kind.STRING, "int")
    operator_of(node)
    return node.output


def loop_function(function: Function, loop: Node) -> Function:
    """The rest of a loop as a function, for on-stack replacement.

    It takes the trip to start from, the node's inputs as they then stand, and its `loop_reads`.
    It gives a tuple of the node's outputs, with None for each that nothing uses.
    """
    graph, (body,), reads = Graph(), loop.blocks, loop_reads(loop)
    start, most_trips = (graph.add_parameter(types.INT) for _ in range(2))
    carried = [types.BOOL, *(value.type for value in body.parameters[1:])]
    initial = [graph.add_parameter(type_) for type_ in carried]
    mapping = {value: graph.add_parameter(value.type, value.name) for value in reads}
    for value in free_values([loop]):
        if value.is_constant and isinstance(value.definer, Node):
            graph.append(value.definer.copy(mapping))
    trips = _on_ints(graph, "aten::sub", most_trips, start)
    rest = graph.append(Node(kinds.LOOP, [trips, *initial], carried[1:], loop.span))
    rest.inlined, inner = loop.inlined, rest.add_block()
    mapping[body.parameters[0]] = _on_ints(
        inner, "aten::add", inner.add_parameter(types.INT), start
    )
    mapping |= {value: inner.add_parameter(value.type) for value in body.parameters[1:]}
    for node in body.nodes:
        inner.append(node.copy(mapping))
    for value in body.returns:
        inner.add_return(mapping[value])
    results = [
        result if output.uses else _constant(graph, None, types.NONE)
        for result, output in zip(rest.outputs, loop.outputs)
    ]
    graph.add_return(_tuple(graph, results))
    parameters = (value.type for value in graph.parameters)
    return function.derived(_schema(function.name, parameters, graph.returns[0].type), graph)
