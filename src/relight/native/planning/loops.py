"""Makes the step for a fused expression: orders and merges its loops, and numbers its values."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from relight.errors import Frame
from relight.native.kernels.loops import Access, Instruction, LoopsSpec, Port
from relight.native.planning.fusion import Expression
from relight.native.planning.steps import Step
from relight.native.trace import Map, Operand, Reduce
from relight.tensor import pointwise, reductions
from relight.tensor.layout import coalesce, memory_order

_COMBINERS = {
    reductions.total: pointwise.add,
    reductions.product: pointwise.multiply,
    reductions.largest: pointwise.maximum,
    reductions.smallest: pointwise.minimum,
}
_NANOSECONDS_PER_VALUE = 0.1


def _linearise(expression: Expression) -> tuple[list[Operand], list[Operand]]:
    """The operands that are loaded, and those that are computed, each after its own operands."""
    loaded: dict[Operand, None] = {}
    computed: dict[Operand, None] = {}

    def visit(operand: Operand) -> None:
        if operand not in expression.fused:
            loaded[operand] = None
        elif operand not in computed:
            for argument in expression.fused[operand]:
                visit(argument)
            computed[operand] = None

    visit(expression.root)
    return list(loaded), list(computed)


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


def loops_step(expression: Expression, target: Operand, frame: Frame | None) -> Step:
    """Stores `expression` to `target`, reducing it on the way if that is a `Reduce` node's."""
    loaded, computed = _linearise(expression)
    numbers = {operand: number for number, operand in enumerate([*loaded, *computed])}
    instructions, names = [], []
    for operand in computed:
        assert isinstance(operand.node, Map)
        arguments = tuple(numbers[argument] for argument in expression.fused[operand])
        instructions.append(Instruction(operand.node.primitive, arguments, operand.dtype))
        names.append(operand.node.name)
    node, sizes = target.node, expression.root.sizes
    reduced, combine = (
        (node.dims, _COMBINERS[node.primitive]) if isinstance(node, Reduce) else ((), None)
    )
    names += [node.name] * bool(combine)
    target = target.viewed(
        sizes, [0 if dim in reduced else s for dim, s in enumerate(target.strides)]
    )
    lengths, strides, is_reduced = _loops([target, *loaded], reduced)
    ports = [
        Port(
            operand.dtype,
            {0: Access.BROADCAST, 1: Access.CONSECUTIVE}.get(steps[-1], Access.STRIDED),
        )
        for operand, steps in zip([target, *loaded], strides)
    ]
    spec = LoopsSpec(
        ports[0],
        tuple(ports[1:]),
        tuple(instructions),
        tuple(is_reduced),
        combine,
        lengths[-1] == 1,
    )
    integers = [*lengths, *(stride for steps in strides for stride in steps)]
    description = f"{', '.join(dict.fromkeys(names)) or 'copy'} over {target.dtype}{list(sizes)}"
    cost = prod(sizes) * (len(numbers) + 1) * _NANOSECONDS_PER_VALUE
    return Step(spec, target, loaded, integers, description, frame, lengths[0], cost)
