"""Lets a gradient start within one trip, where a loop carries its leaf from the trip before.

    while ...:
        x.requires_grad_()
        ...
        x = (x - step * slope).detach()

No other name has that tensor, so it may as well be detached once more just before it is marked.
"""

from __future__ import annotations

from relight.ir import kinds
from relight.ir.graph import Block, Graph, Node, User, Value
from relight.types.structural import TENSOR

_DETACH, _MARKER = "aten::detach", "aten::requires_grad_"


def detach_carried_leaves(graph: Graph) -> None:
    for marker in [node for node in graph.walk() if node.kind == _MARKER]:
        leaf, block = marker.inputs[0], marker.block
        if not (block and _is_carried_detached(leaf)):
            continue
        position = block.nodes.index(marker)
        users = {each for node in block.nodes[position:] for each in _users_within(node)} | {block}
        later = [use for use in leaf.uses if use[0] in users]
        if not {user for user, _ in leaf.uses} <= users | _blocks_around(marker):
            continue
        detach = Node(_DETACH, [leaf], [TENSOR], marker.span)
        detach.inlined, detach.block = marker.inlined, block
        block.nodes.insert(position, detach)
        for user, index in later:
            user.replace_input(index, detach.output)


def _users_within(node: Node) -> list[User]:
    nodes = [node, *node.within()]
    return [*nodes, *(block for each in nodes for block in each.blocks)]


def _blocks_around(node: Node) -> set[Block]:
    """Those of the branches that it is within, which may pass the leaf on unmarked."""
    owner = node.block.owner if node.block else None
    return {*owner.blocks, *_blocks_around(owner)} if owner and owner.kind == kinds.IF else set()


def _is_carried_detached(leaf: Value) -> bool:
    body = leaf.definer
    if not (isinstance(body, Block) and body.owner and body.owner.kind == kinds.LOOP):
        return False
    index = body.parameters.index(leaf)
    first, following = body.owner.inputs[index + 1], body.returns[index]
    return _is_detached(first, []) and _is_detached(following, _conjuncts(body.returns[0]))


def _conjuncts(condition: Value) -> list[Value]:
    node = condition.definer
    if isinstance(node, Node) and node.kind == "aten::__and__":
        return [each for operand in node.inputs for each in _conjuncts(operand)]
    return [condition]


def _is_detached(value: Value, conditions: list[Value]) -> bool:
    """Whether, if all `conditions` hold, it is a detached tensor that has one use."""
    node = value.definer
    if any(each.is_constant and not each.constant for each in conditions):
        return True
    if not isinstance(node, Node) or node.kind == kinds.UNINITIALIZED:
        return isinstance(node, Node)
    if node.kind != kinds.IF or len(value.uses) > 1:
        return node.kind == _DETACH and len(value.uses) == 1
    returns = (dict(zip(node.outputs, block.returns)) for block in node.blocks)
    return all(_is_detached(of[value], [of.get(c, c) for c in conditions]) for of in returns)
