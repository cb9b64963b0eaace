"""Lets a partial write reuse the buffer of its base, where nothing reads the old contents later.

y = copy(x); y[0] = v      becomes      x[0] = v, with y in the buffer of x
"""

from __future__ import annotations

from collections.abc import Collection

from relight.native.regions.planning.calls import SCATTERS
from relight.native.regions.planning.steps import Step
from relight.native.regions.trace import (
    Assemble,
    Call,
    Node,
    is_borrowed,
)
from relight.tensor.sizes import same


def _may_overwrite_base(node: Node, copy: Step, update: Step) -> bool:
    """Whether these are the two steps of a partial write that could do without the first."""
    if isinstance(node, Assemble) and node.has_base:
        base = node.operands[0]
        # Reading the very element that is being replaced is safe; reading another is not.
        return same(base.layout, node.layouts[0]) and all(
            same(s.layout, update.target.layout) for s in update.sources if s.node is base.node
        )
    if isinstance(node, Call) and node.primitive in SCATTERS and copy.kernel is not None:
        base, *others = node.operands
        is_same_layout = same((base.offset, *base.strides), (0, *node.strides))
        return is_same_layout and all(other.node is not base.node for other in others)
    return False


def update_in_place(
    steps: list[Step], lasting: Collection[Node]
) -> tuple[list[Step], dict[Node, Node]]:
    """Drops the copy that starts a partial write, where the old contents are needed no more."""
    last_use = {
        operand.node: i for i, step in enumerate(steps) for operand in (step.target, *step.sources)
    }
    kept: list[Step] = []
    begun: set[Node] = set()
    reuses: dict[Node, Node] = {}
    for position, step in enumerate(steps):
        node = step.target.node
        is_first = node not in begun
        begun.add(node)
        following = steps[position + 1 : position + 2]
        if is_first and following and _may_overwrite_base(node, step, *following):
            base = node.operands[0].node
            is_spent = last_use.get(base, -1) in (position, position + 1) and base not in lasting
            if is_spent and same(base.count, node.count) and not is_borrowed(base):
                reuses[node] = base
                continue
        kept.append(step)
    return kept, reuses
