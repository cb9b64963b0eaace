"""Keeps clear of a fault in PyTorch's interpreter.

It evaluates a loop with one result in the middle of the next operator's arguments. If an earlier
argument is read in the loop too, the first trip takes it away, and the second finds None. A call
that PyTorch will not remove, placed after the loop, prevents that.
"""

from __future__ import annotations

from collections.abc import Callable

from relight.ir import kinds
from relight.ir.graph import Block, Node, Value
from relight.types.structural import BOOL


def fence_loops(
    block: Block, calls_loop: Callable[[Node], bool], is_repeated: bool = False
) -> bool:
    """Gives whether the block has a loop. PyTorch inlines calls, so those of its callees count."""
    nodes, has_loop = [], False
    for position, node in enumerate(block.nodes):
        is_loop = node.kind == kinds.LOOP
        inner = [fence_loops(each, calls_loop, is_repeated or is_loop) for each in node.blocks]
        has_loop |= is_loop or any(inner) or calls_loop(node)
        nodes.append(node)
        if (is_loop or any(inner)) and node.outputs:
            at_risk = _read_inside(node)
            # A fence costs something on every trip, so there it needs a later reader too.
            if is_repeated:
                later = {
                    *block.returns,
                    *(v for n in block.nodes[position + 1 :] for v in n.inputs),
                }
                at_risk &= later
            if at_risk:
                nodes.append(Node("aten::is_grad_enabled", (), [BOOL], node.span))
                nodes[-1].block = block
    block.nodes = nodes
    return has_loop


def _read_inside(node: Node) -> set[Value]:
    """What the node's blocks read of the values from outside."""
    users = [*node.blocks, *(u for b in node.blocks for n in b.walk() for u in (n, *n.blocks))]
    own = set(users)
    return {v for user in users for v in user.inputs if v.definer not in own and not v.is_constant}
