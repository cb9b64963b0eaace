"""Makes the step for a fused expression: orders and merges its loops."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from relight.errors import Frame
from relight.native.kernels.formula import INTERLEAVED, Formula
from relight.native.kernels.loops import LoopsSpec
from relight.native.kernels.target import Target
from relight.native.planning.formulas import Linear, stride_words
from relight.native.planning.fusion import Expression
from relight.native.planning.steps import Step
from relight.native.sizes import hint
from relight.native.trace import Operand, Reduce
from relight.tensor import pointwise, reductions
from relight.tensor.dtypes import FLOAT32
from relight.tensor.layout import coalesce, memory_order

_COMBINERS = {
    reductions.total: pointwise.add,
    reductions.product: pointwise.multiply,
    reductions.largest: pointwise.maximum,
    reductions.smallest: pointwise.minimum,
}
_VALUES_PER_NANOSECOND = 10


def _loops(
    operands: Sequence[Operand], reduced: Sequence[int]
) -> tuple[list[int], list[list[int]], list[bool]]:
    """The size of each loop, each operand's strides, and which loops are reduced."""
    sizes = operands[0].sizes
    # A store is best made in order; a reduction mostly reads.
    voters = operands[1:] if reduced else operands
    long_dims = [dim for dim, size in enumerate(sizes) if size != 1]
    votes = [tuple(each.strides[dim] for dim in long_dims) for each in voters]
    order = [long_dims[i] for i in memory_order(tuple(sizes[dim] for dim in long_dims), votes)]
    kept = [dim for dim in order if dim not in reduced]

    def merged(dims: list[int]) -> list[tuple[int, ...]]:
        """A (size, *strides) for each loop."""
        lengths, strides = coalesce(
            [sizes[d] for d in dims], [[o.strides[d] for d in dims] for o in operands]
        )
        return list(zip(lengths, *strides))

    single = [(1, *[0] * len(operands))]
    outer, inner = merged(kept), merged([dim for dim in order if dim in reduced])
    last = [outer.pop()] if inner and order[-1] in kept else []
    outer = outer or single
    lengths, *strides = map(list, zip(*outer, *inner, *last))
    return lengths, strides, [False] * len(outer) + [True] * len(inner) + [False] * len(last)


def loops_step(expression: Expression, frame: Frame | None, machine: Target) -> Step:
    """Stores `expression`, reducing it on the way if its target is a `Reduce` node."""
    linear, target, sizes = Linear(expression), expression.target, expression.root.sizes
    node, names = target.node, [*linear.names]
    reduced, combine = (
        (node.dims, _COMBINERS[node.primitive]) if isinstance(node, Reduce) else ((), None)
    )
    names += [node.name] * bool(combine)
    target = target.viewed(
        sizes, [0 if dim in reduced else s for dim, s in enumerate(target.strides)]
    )
    lengths, strides, is_reduced = _loops([target, *linear.loaded], reduced)
    formula = linear.formula(target, strides)
    widths = _widths(formula, lengths[-1], bool(combine), machine)
    spec = LoopsSpec(formula, tuple(is_reduced), combine, widths)
    integers = [*lengths, *stride_words(formula, strides)]
    description = f"{', '.join(names) or 'copy'} over {target.dtype}{[*map(hint, sizes)]}"
    values = prod(sizes) * (len(linear.loaded) + len(linear.instructions) + 1)
    cost = values // _VALUES_PER_NANOSECOND
    return Step(spec, target, linear.loaded, integers, description, frame, lengths[0], cost)


def _widths(formula: Formula, length: int, reduces: bool, machine: Target) -> tuple[int, ...]:
    lanes = machine.lanes(FLOAT32)
    if hint(length) == 1:
        return (1,)
    if formula.is_latency_bound and not reduces and hint(length) >= INTERLEAVED * lanes:
        return INTERLEAVED * lanes, lanes
    return (lanes,)
