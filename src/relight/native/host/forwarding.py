"""Finds the values that control flow passes on unchanged."""

from __future__ import annotations

from relight.ir import kinds
from relight.ir.graph import Block, Node, Value


def _is_unset(value: Value) -> bool:
    return isinstance(value.definer, Node) and value.definer.kind == kinds.UNINITIALIZED


def _is_made_in(node: Node, value: Value) -> bool:
    place: Node | Block | None = value.definer
    while place is not None and place is not node:
        place = place.block if isinstance(place, Node) else place.owner
    return place is node


def source_of(value: Value) -> Value:
    """Looks through operators that write in place, and branches that all give the same value."""
    node = value.definer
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
    alias = node.schema.returns[0].alias if node.schema else None
    is_self = node.schema and alias and alias.is_written and node.schema.arguments[0].alias == alias
    return source_of(node.inputs[0]) if is_self else value
