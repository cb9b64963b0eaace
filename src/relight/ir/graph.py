"""Graphs, blocks, nodes and values, with use lists that edits keep up to date."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from relight.errors import CompileError, Frame, Span
from relight.ir import kinds
from relight.ir.attributes import Attributes, Kind
from relight.tensor.core import Tensor
from relight.types.schema import Schema
from relight.types.structural import BOOL, Type

# What a `while` loop has for its most trips.
UNBOUNDED = (1 << 63) - 1

_CONSTANT_KINDS = {
    bool: Kind.INT,
    int: Kind.INT,
    float: Kind.FLOAT,
    str: Kind.STRING,
    Tensor: Kind.TENSOR,
}


class Value:
    """Defined once, by a node or as a block's parameter. `name` is only a hint for display."""

    __slots__ = ("definer", "name", "type", "uses")

    def __init__(self, definer: Node | Block, type_: Type, name: str = "") -> None:
        self.definer = definer
        self.type = type_
        self.name = name
        self.uses: list[tuple[User, int]] = []

    @property
    def is_constant(self) -> bool:
        return isinstance(self.definer, Node) and self.definer.kind == kinds.CONSTANT

    @property
    def constant(self) -> Any:
        assert isinstance(self.definer, Node) and self.is_constant
        attributes = self.definer.attributes
        if "value" not in attributes:
            return None
        value = attributes.get("value", attributes.kind("value"))
        return bool(value) if self.type is BOOL else value

    def replace_uses_with(self, other: Value) -> None:
        for user, index in list(self.uses):
            user.replace_input(index, other)


class User:
    """What reads values: a node its inputs, and a block the values that it returns."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []

    def add_input(self, value: Value) -> None:
        value.uses.append((self, len(self.inputs)))
        self.inputs.append(value)

    def replace_input(self, index: int, value: Value) -> None:
        self.inputs[index].uses.remove((self, index))
        value.uses.append((self, index))
        self.inputs[index] = value

    def remove_input(self, index: int) -> None:
        kept = self.inputs[:index] + self.inputs[index + 1 :]
        self.drop_inputs()
        for value in kept:
            self.add_input(value)

    def drop_inputs(self) -> None:
        for index, value in enumerate(self.inputs):
            value.uses.remove((self, index))
        self.inputs.clear()


class InlinedCall(NamedTuple):
    span: Span | None
    callee: str


class Node(User):
    """`schema` is the chosen overload of a node that calls an operator.

    `inlined` holds the calls that led to this node before they were inlined, outermost first.
    """

    def __init__(
        self,
        kind: str,
        inputs: Iterable[Value] = (),
        output_types: Iterable[Type] = (),
        span: Span | None = None,
        schema: Schema | None = None,
    ) -> None:
        super().__init__()
        self.kind = kind
        self.span = span
        self.schema = schema
        self.inlined: tuple[InlinedCall, ...] = ()
        self.outputs = [Value(self, type_) for type_ in output_types]
        self.blocks: list[Block] = []
        self.attributes = Attributes()
        self.block: Block | None = None
        for value in inputs:
            self.add_input(value)

    @staticmethod
    def constant(value: Any, type_: Type, span: Span | None = None) -> Node:
        node = Node(kinds.CONSTANT, (), (type_,), span)
        if value is not None:
            kind = _CONSTANT_KINDS.get(type(value), Kind.VALUE)
            if isinstance(value, bool) and type_ is not BOOL:
                kind = Kind.VALUE
            node.attributes.set("value", kind, int(value) if kind is Kind.INT else value)
        return node

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def name(self) -> str:
        """The attribute or method that this node names."""
        name: str = self.attributes.get("name", Kind.STRING)
        return name

    @property
    def may_set_requires_grad(self) -> bool:
        """Whether it has an argument `requires_grad` that is not known to be false."""
        return any(
            formal.name == "requires_grad" and not (value.is_constant and not value.constant)
            for formal, value in zip(self.schema.arguments if self.schema else (), self.inputs)
        )

    def frames(self, enclosing: str) -> list[Frame]:
        """This node's part of a call stack, in a graph of the function named `enclosing`."""
        names = [enclosing, *(call.callee for call in self.inlined)]
        spans = [*(call.span for call in self.inlined), self.span]
        return [Frame(name, span) for name, span in zip(names, spans) if span]

    def add_output(self, type_: Type, name: str = "") -> Value:
        self.outputs.append(Value(self, type_, name))
        return self.outputs[-1]

    def add_block(self) -> Block:
        self.blocks.append(Block(self))
        return self.blocks[-1]

    def within(self) -> Iterator[Node]:
        """The nodes in its blocks, at any depth."""
        return (inner for block in self.blocks for inner in block.walk())

    def remove(self) -> None:
        assert self.block
        self.block.nodes.remove(self)
        self.discard()

    def discard(self) -> None:
        """Lets go of all that this node reads. Its block must already have stopped listing it."""
        assert not any(output.uses for output in self.outputs)
        self.block = None
        for node in (self, *self.within()):
            node.drop_inputs()
            for block in node.blocks:
                block.drop_inputs()

    def copy(self, mapping: dict[Value, Value]) -> Node:
        """A copy that reads `mapping`'s replacements, and adds those of its own outputs to it."""
        inputs = [mapping.get(value, value) for value in self.inputs]
        result = Node(self.kind, inputs, (), self.span, self.schema)
        result.attributes = self.attributes.copy()
        result.inlined = self.inlined
        for block in self.blocks:
            block.copy_into(result.add_block(), mapping)
        for output in self.outputs:
            mapping[output] = result.add_output(output.type, output.name)
        return result


def kept_output(keep: Node) -> Value:
    """The output of an enclosing `py::try` that a `py::keep` node sets."""
    depth, node = keep.attributes.get("depth", Kind.INT), keep
    while depth >= 0:
        if not (node.block and node.block.owner):
            raise CompileError("it is not inside its `py::try`")
        node = node.block.owner
        depth -= node.kind == kinds.TRY
    output: Value = node.outputs[keep.attributes.get("slot", Kind.INT)]
    return output


class Block(User):
    def __init__(self, owner: Node | None = None) -> None:
        super().__init__()
        self.owner = owner
        self.parameters: list[Value] = []
        self.nodes: list[Node] = []

    @property
    def returns(self) -> Sequence[Value]:
        return self.inputs

    def add_parameter(self, type_: Type, name: str = "") -> Value:
        self.parameters.append(Value(self, type_, name))
        return self.parameters[-1]

    def add_return(self, value: Value) -> None:
        self.add_input(value)

    def append(self, node: Node) -> Node:
        assert node.block is None
        node.block = self
        self.nodes.append(node)
        return node

    def walk(self) -> Iterator[Node]:
        """Every node, each before those in its own blocks."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()

    def copy_into(self, target: Block, mapping: dict[Value, Value]) -> None:
        for parameter in self.parameters:
            mapping[parameter] = target.add_parameter(parameter.type, parameter.name)
        for node in self.nodes:
            target.append(node.copy(mapping))
        for value in self.returns:
            target.add_return(mapping.get(value, value))


class Graph(Block):
    """The outermost block."""

    def subgraphs(self) -> Iterator[Graph]:
        """The graphs that its nodes hold as attributes, each before those that it holds itself."""
        for node in self.walk():
            for graph in node.attributes.graphs():
                yield graph
                yield from graph.subgraphs()

    def every_node(self) -> Iterator[Node]:
        """Like `walk`, and then through its subgraphs."""
        return (node for graph in (self, *self.subgraphs()) for node in graph.walk())

    def has(self, kind: str) -> bool:
        """Whether a node of this kind is here or in a subgraph."""
        return any(node.kind == kind for node in self.every_node())

    def mutable_constants(self) -> Iterator[Node]:
        """The constants here and in its subgraphs that are more than a number or a string."""
        for node in self.every_node():
            has_value = node.kind == kinds.CONSTANT and "value" in node.attributes
            if has_value and node.attributes.kind("value") in (Kind.TENSOR, Kind.VALUE):
                yield node

    def copy(self) -> Graph:
        result = Graph()
        self.copy_into(result, {})
        return result
