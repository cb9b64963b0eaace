"""Makes the step for a fused expression: orders and merges its loops."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from relight.errors import Frame
from relight.native.kernels.formula import INTERLEAVED, Formula, is_latency_bound
from relight.native.kernels.loops import LoopsSpec
from relight.native.llvm.target import Target
from relight.native.regions.planning.formulas import Linearized, stride_words
from relight.native.regions.planning.fusion import Expression
from relight.native.regions.planning.steps import Step, describe, pitch
from relight.native.regions.trace import Operand, Reduce
from relight.tensor.dtypes import FLOAT32, FLOAT64
from relight.tensor.layout import coalesce, memory_order
from relight.tensor.primitives import pointwise, reductions
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.sizes import hint, is_one, is_symbolic, same

_COMBINERS = {
    reductions.total: pointwise.add,
    reductions.product: pointwise.multiply,
    reductions.largest: pointwise.maximum,
    reductions.peak: pointwise.maximum,
    reductions.smallest: pointwise.minimum,
}
_VALUES_PER_NANOSECOND = 10
_LONG_LINE, _LEAST_WIDE_TRIPS = 4096, 2
_LONGEST_SHORT_LINE, _MOST_UNROLLED = 5, 64


class _Loops(NamedTuple):
    sizes: list[int]
    # For each operand, the target first.
    strides: list[list[int]]
    is_reduced: list[bool]


def _loops(operands: Sequence[Operand], reduced: Sequence[int], is_heavy: bool) -> _Loops:
    sizes = operands[0].sizes
    # The target's layout decides the loop order of a store, and the sources' that of a reduction.
    voters = operands[1:] if reduced else operands
    long_dims = [dim for dim, size in enumerate(sizes) if not is_one(size)]
    votes = [tuple(hint(each.strides[dim]) for dim in long_dims) for each in voters]
    order = [
        long_dims[i] for i in memory_order(tuple(hint(sizes[dim]) for dim in long_dims), votes)
    ]
    kept = [dim for dim in order if dim not in reduced]

    def merged(dims: list[int]) -> list[tuple[int, ...]]:
        """A (size, *strides) for each loop."""
        lengths, strides = coalesce(
            [sizes[d] for d in dims], [[o.strides[d] for d in dims] for o in operands]
        )
        return list(zip(lengths, *strides))

    single = [(1, *[0] * len(operands))]
    outer, inner = merged(kept), merged([dim for dim in order if dim in reduced])
    # Heavy arithmetic gains more from full vectors than it loses to strided loads.
    if is_heavy and not inner and len(outer) > 1 and _is_short(outer[-1][0]):
        outer[-2:] = sorted(outer[-2:], key=lambda loop: hint(loop[0]))
    last = [outer.pop()] if inner and order[-1] in kept else []
    outer = outer or single
    lengths, *strides = map(list, zip(*outer, *inner, *last))
    is_reduced = [False] * len(outer) + [True] * len(inner) + [False] * len(last)
    return _Loops(lengths, strides, is_reduced)


def loops_step(expression: Expression, frame: Frame | None, machine: Target) -> Step:
    """Stores `expression`, reducing it on the way if its target is a `Reduce` node."""
    linear, target, sizes = Linearized(expression), expression.target, expression.root.sizes
    node, names = target.node, [*linear.names]
    reduced, combine = (
        (node.dims, _COMBINERS[node.primitive]) if isinstance(node, Reduce) else ((), None)
    )
    if combine:
        names.append(node.name)
    target = target.viewed(
        sizes, [0 if dim in reduced else s for dim, s in enumerate(target.strides)]
    )
    operands = [target, *linear.loaded]
    loops = _loops(operands, reduced, is_latency_bound(linear.instructions))
    if _stores_pairs(loops, machine):
        steps = [[*each[:-2], each[-1], each[-2]] for each in loops.strides]
        formula, widths = linear.formula(target, steps), (machine.lanes(FLOAT32),)
        spec = LoopsSpec(formula, tuple(loops.is_reduced), None, widths, stores_pairs=True)
    else:
        formula = linear.formula(target, steps := loops.strides)
        spec = _spec(formula, loops, combine, machine)
    integers = [*loops.sizes, *stride_words(formula, steps)]
    description = describe(names or ["copy"], target)
    values = prod(sizes) * (len(linear.loaded) + len(linear.instructions) + 1)
    cost = values // _VALUES_PER_NANOSECOND
    dims = ([*zip(loops.sizes, strides)] for strides in loops.strides)
    pitches = [pitch(operand.offset, each[:1], each[1:]) for operand, each in zip(operands, dims)]
    return Step(
        spec, target, linear.loaded, integers, description, frame, loops.sizes[0], cost, pitches
    )


def _spec(formula: Formula, loops: _Loops, combine: Pointwise | None, machine: Target) -> LoopsSpec:
    length, lanes = loops.sizes[-1], machine.lanes(FLOAT32)
    spec = LoopsSpec(formula, tuple(loops.is_reduced), combine, (lanes,))
    if is_one(length):
        return spec._replace(widths=(1,))
    if _is_short(length) and len(loops.sizes) > 1 and not formula.is_latency_bound:
        is_small = length * (len(formula.instructions) + len(formula.sources)) <= _MOST_UNROLLED
        return spec._replace(widths=(1,), unrolled=length) if is_small else spec
    wide = INTERLEAVED * machine.lanes(FLOAT64 if formula.target.dtype is FLOAT64 else FLOAT32)
    if combine and hint(length) >= _LEAST_WIDE_TRIPS * wide:
        # Each vector of a reduction waits for the one before, unless there are several totals.
        return spec._replace(widths=(wide, lanes))
    if formula.is_latency_bound and not combine and hint(length) >= wide:
        # Twice the width spills registers and compiles slower, but runs a long line a fifth faster.
        return spec._replace(widths=(2 * wide if hint(length) >= _LONG_LINE else wide, lanes))
    return spec


def _stores_pairs(loops: _Loops, machine: Target) -> bool:
    """Whether it fills a long run of pairs, such as complex numbers, and can load vectors."""
    (target, *sources), sizes = loops.strides, loops.sizes
    if len(sizes) < 2 or any(loops.is_reduced) or not same((sizes[-1], *target[-2:]), (2, 2, 1)):
        return False
    is_long = hint(sizes[-2]) >= machine.lanes(FLOAT32)
    return is_long and all(steps[-2] in {0, 1, 2} for steps in sources)


def _is_short(length: int) -> bool:
    return not is_symbolic(length) and length <= _LONGEST_SHORT_LINE
