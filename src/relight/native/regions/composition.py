"""Views of views: looks through one buffer of a trace to the operand behind it."""

from __future__ import annotations

from math import prod

from relight.native.regions.trace import Layout, Operand
from relight.native.shapes.symbolic import are_same, hint, merge_loops
from relight.tensor.layout import Dims, is_dense


def compose(view: Layout, sizes: Dims, strides: Dims, source: Operand) -> Operand | None:
    """Looks through a buffer to an operand that it corresponds to, element for element.

    The buffer is dense, with these `sizes` and `strides`, and `source` has the same sizes. Gives
    the part of `source` that corresponds to the buffer's `view`, if strides can describe that.
    """
    if are_same((view.offset, *view.sizes, *view.strides), (0, *sizes, *strides)):
        return source
    if 0 in view.sizes:
        return source.viewed(view.sizes, (0,) * len(view.sizes))
    order = sorted(range(len(sizes)), key=lambda dim: -hint(strides[dim]))
    runs, (own, theirs) = merge_loops(
        [sizes[dim] for dim in order],
        [[each[dim] for dim in order] for each in (strides, source.strides)],
    )

    def position(distance: int) -> list[int]:
        """How far a distance through the buffer goes along each run."""
        digits, rest = [], abs(distance)
        for step in own:
            digit, rest = divmod(rest, step)
            digits.append(digit if distance >= 0 else -digit)
        return digits

    def distance(digits: list[int]) -> int:
        return sum(digit * step for digit, step in zip(digits, theirs))

    start = position(view.offset)
    moves = [position(stride if size > 1 else 0) for size, stride in zip(view.sizes, view.strides)]
    for run, length in enumerate(runs):
        reaches = [move[run] * (size - 1) for move, size in zip(moves, view.sizes)]
        lowest = start[run] + sum(reach for reach in reaches if reach < 0)
        highest = start[run] + sum(reach for reach in reaches if reach > 0)
        if lowest < 0 or highest >= length:
            return None
    return source.viewed(view.sizes, [distance(move) for move in moves], distance(start))


def seen_from(view: Operand, other: Operand) -> Operand | None:
    """`other`, which has the sizes of `view`, arranged like the node that `view` shows whole."""
    node = view.node
    if view.offset or prod(view.sizes) != node.count or not is_dense(view.sizes, view.strides):
        return None
    return compose(node.whole.layout, view.sizes, view.strides, other)
