"""What is compiled as one step: a node, or two that are neighbours."""

from __future__ import annotations

from collections.abc import Sequence

from relight.ir import kinds
from relight.ir.graph import Node, Value
from relight.ops.registry.matching import operator_of
from relight.types.structural import TENSOR

# The first makes a value that only the second reads, and that native code can do without.
_PAIRS = {
    ("py::make_slice", "py::setitem"),
    ("py::make_slice", "py::delitem"),
    ("aten::size", "py::Size"),
}


class Operation:
    """`name` is the full name of an overload, a structural kind, or two of these joined by `+`."""

    def __init__(self, *nodes: Node) -> None:
        self.nodes = nodes
        self.last = nodes[-1]
        self.name = "+".join(
            node.kind if node.kind in kinds.ALL else operator_of(node).schema.full_name
            for node in nodes
        )
        inputs = (value for node in nodes for value in node.inputs)
        self.inputs: Sequence[Value] = [value for value in inputs if value.definer not in nodes]
        self.outputs = self.last.outputs

    @property
    def has_tensors(self) -> bool:
        return any(value.type is TENSOR for value in (*self.inputs, *self.outputs))

    @property
    def writes_input(self) -> bool:
        return bool(written_by(self.last))


def written_by(node: Node) -> list[Value]:
    if node.kind == kinds.SET_ATTR:
        return node.inputs[:1]
    pairs = zip(node.inputs, node.schema.arguments if node.schema else ())
    return [value for value, formal in pairs if formal.is_written]


def partner_of(node: Node) -> Node | None:
    """The later node that may be compiled with this one."""
    if len(node.outputs) != 1 or len(node.output.uses) != 1 or not node.block:
        return None
    ((user, _),) = node.output.uses
    if not isinstance(user, Node) or (node.kind, user.kind) not in _PAIRS:
        return None
    later = node.block.nodes[node.block.nodes.index(node) + 1 :]
    return user if next((n for n in later if n.kind != kinds.CONSTANT), None) is user else None
