"""Finds what part of a graph reads from the rest."""

from __future__ import annotations

from collections.abc import Iterable

from relight.ir.graph import Node, User, Value


def free_values(nodes: Iterable[Node]) -> list[Value]:
    """What these nodes read but do not define, in the order of first use."""
    users: list[User] = []
    defined: set[Value] = set()
    for outer in nodes:
        for node in (outer, *outer.within()):
            users += [node, *node.blocks]
            defined.update(node.outputs, *(block.parameters for block in node.blocks))
    return [*dict.fromkeys(v for user in users for v in user.inputs if v not in defined)]


def loop_reads(loop: Node) -> list[Value]:
    """What a loop's body reads from outside, other than constants."""
    (body,) = loop.blocks
    own = {*body.parameters, *(value for node in body.nodes for value in node.outputs)}
    read = dict.fromkeys([*free_values(body.nodes), *body.returns])
    return [value for value in read if value not in own and not value.is_constant]
