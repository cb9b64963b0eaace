"""Removes what has no readers and no effects. Raising is an effect."""

from __future__ import annotations

from relight.ir import kinds
from relight.ir.graph import Block, Node
from relight.passes.effects import Effect, own_effects


def remove_dead_code(block: Block) -> bool:
    """Works backwards, so that one sweep takes a whole chain."""
    has_changed = False
    kept = []
    for node in reversed(block.nodes):
        if not any(output.uses for output in node.outputs) and _is_idle(node):
            node.discard()
            has_changed = True
            continue
        kept.append(node)
        has_changed |= _drop_unread_outputs(node)
        for inner in node.blocks:
            has_changed |= remove_dead_code(inner)
    block.nodes = kept[::-1]
    return has_changed


def _is_idle(node: Node) -> bool:
    is_idle = own_effects(node) in (Effect.NONE, Effect.READS_MODE)
    return is_idle and all(_is_idle(inner) for block in node.blocks for inner in block.nodes)


def _drop_unread_outputs(node: Node) -> bool:
    if node.kind not in (kinds.IF, kinds.WITH, kinds.LOOP):
        return False
    count = len(node.outputs)
    for position in reversed(range(count)):
        if node.outputs[position].uses:
            continue
        if node.kind == kinds.LOOP:
            (body,) = node.blocks
            if any(use != (body, position + 1) for use in body.parameters[position + 1].uses):
                continue
            body.remove_input(position + 1)
            del body.parameters[position + 1]
            node.remove_input(position + 2)
        else:
            for block in node.blocks:
                block.remove_input(position)
        del node.outputs[position]
    return len(node.outputs) < count
