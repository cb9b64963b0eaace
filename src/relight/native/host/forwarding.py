"""Finds the values that operators and control flow pass on unchanged, which need no join."""

from __future__ import annotations

from relight.ir import kinds
from relight.ir.graph import Block, Node, Value
from relight.ops.registry.custom import RESERVED_NAMESPACES


def _is_unset(value: Value) -> bool:
    return isinstance(value.definer, Node) and value.definer.kind == kinds.UNINITIALIZED


def _is_made_in(node: Node, value: Value) -> bool:
    place: Node | Block | None = value.definer
    while place is not None and place is not node:
        place = place.block if isinstance(place, Node) else place.owner
    return place is node


def returns_self(node: Node) -> bool:
    """Whether it writes to its first input and gives that. A custom schema is not believed."""
    schema = node.schema
    if (
        not schema
        or len(schema.returns) != 1
        or node.kind.split("::")[0] not in RESERVED_NAMESPACES
    ):
        return False
    alias = schema.returns[0].alias
    return bool(alias and alias.is_written and schema.arguments[0].alias == alias)


class Forwarding:
    def __init__(self) -> None:
        self._sources: dict[Value, Value] = {}

    def source_of(self, value: Value) -> Value:
        """Looks through operators that write in place, and branches that all give one value."""
        if value not in self._sources:
            self._sources[value] = self._find(value)
        return self._sources[value]

    def _find(self, value: Value) -> Value:
        node, source_of = value.definer, self.source_of
        if not isinstance(node, Node):
            return value
        if node.kind == kinds.IF:
            sources = {source_of(block.returns[node.outputs.index(value)]) for block in node.blocks}
            sources = {each for each in sources if not _is_unset(each)}
            is_passed_on = len(sources) == 1 and not _is_made_in(node, *sources)
            return sources.pop() if is_passed_on else value
        if node.kind == kinds.LOOP:
            position, (body,) = node.outputs.index(value) + 1, node.blocks
            is_kept = source_of(body.returns[position]) is body.parameters[position]
            return source_of(node.inputs[position + 1]) if is_kept else value
        return source_of(node.inputs[0]) if returns_self(node) else value
