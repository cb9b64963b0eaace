"""Views of views: looks through one buffer of a trace to the operand behind it."""

from __future__ import annotations

from math import prod

from relight.native.regions.trace import Layout, Operand
from relight.native.shapes.reasoning import divided, holds_unless_empty, reaches
from relight.native.shapes.symbolic import typical
from relight.tensor.layout import Dims, coalesce, is_dense
from relight.tensor.sizes import actual, hint, is_empty, is_one, is_symbolic, is_zero, same


def compose(view: Layout, sizes: Dims, strides: Dims, source: Operand) -> Operand | None:
    """Looks through a buffer to an operand that it corresponds to, element for element.

    The buffer is dense, with these `sizes` and `strides`, and `source` has the same sizes. Gives
    the part of `source` that corresponds to the buffer's `view`, if strides can describe that.
    """
    if same((view.offset, *view.sizes, *view.strides), (0, *sizes, *strides)):
        return source
    if is_empty(view.sizes):
        return source.viewed(view.sizes, (0,) * len(view.sizes))
    order = sorted(range(len(sizes)), key=lambda dim: -hint(strides[dim]))
    runs, (own, theirs) = coalesce(
        [sizes[dim] for dim in order],
        [[each[dim] for dim in order] for each in (strides, source.strides)],
    )

    def position(distance: int) -> list[int] | None:
        """How far a distance through the buffer goes along each run."""
        sign = -1 if typical(distance) < 0 else 1
        digits, rest = [], sign * distance
        for step in own:
            digit, rest = _digit(rest, step)
            digits.append(sign * digit)
        return digits if is_zero(rest) else None

    def distance(digits: list[int]) -> int:
        return sum(digit * step for digit, step in zip(digits, theirs))

    steps = [0 if is_one(size) else stride for size, stride in zip(view.sizes, view.strides)]
    positions = [position(each) for each in (view.offset, *steps)]
    if None in positions:
        return None
    start, *moves = (each or [] for each in positions)
    margins = []
    for run, length in enumerate(runs):
        back, forward = reaches(view.sizes, [move[run] for move in moves])
        margins += [start[run] - back, length - 1 - start[run] - forward]
    # With one run, a view that crossed its end would leave the buffer, so the guard costs nothing.
    if not holds_unless_empty(margins, view.sizes, is_needed=len(runs) == 1):
        return None
    return source.viewed(view.sizes, [distance(move) for move in moves], distance(start))


def _digit(distance: int, step: int) -> tuple[int, int]:
    """`divmod` as typical sizes have it. Whether that holds for others is checked afterwards."""
    digit, rest = divided(distance, step)
    if typical(step) > 0 and is_symbolic(rest, step):
        carry = typical(rest) // typical(step)
        # A free index is taken to stay within its row.
        if carry > 0 and not is_symbolic(step) and 0 <= actual(rest) < step:
            carry = 0
        return digit + carry, rest - carry * step
    return digit, rest


def seen_from(view: Operand, other: Operand) -> Operand | None:
    """`other`, which has the sizes of `view`, arranged like the node that `view` shows whole."""
    node = view.node
    is_whole = same((view.offset, prod(view.sizes)), (0, node.count))
    if not (is_whole and is_dense(view.sizes, view.strides)):
        return None
    return compose(node.whole.layout, view.sizes, view.strides, other)
