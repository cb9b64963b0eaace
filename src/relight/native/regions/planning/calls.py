"""The steps of primitives that were recorded as they were called.

Gather, scatter and running totals are planned here, and `_PLANNERS` leads to the others.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from relight.native.kernels.checked import CheckSpec, IndexedSpec
from relight.native.kernels.scans import ScanSpec
from relight.native.llvm.target import Target
from relight.native.regions.constants import digest
from relight.native.regions.failures import require_nonzero
from relight.native.regions.number_operations import NumberOperation
from relight.native.regions.operands import is_packable, short_line
from relight.native.regions.planning import compaction, draws, fourier, matrices, ordering
from relight.native.regions.planning.batches import Planner
from relight.native.regions.planning.fusion import Expression
from relight.native.regions.planning.loops import loops_step
from relight.native.regions.planning.packing import Packed
from relight.native.regions.planning.steps import Step, describe
from relight.native.regions.trace import Call, Constant, Node, Operand
from relight.native.shapes.symbolic import sizes_in
from relight.tensor.dtypes import BOOL, INT64
from relight.tensor.layout import coalesce, replaced, without
from relight.tensor.primitive import Primitive
from relight.tensor.primitives import movement, reductions
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.sizes import hint, is_one, is_symbolic, same


def _requirement_steps(node: Call, holds: Operand) -> list[Step]:
    return [Step(CheckSpec(), holds, [], [], "check that no divisor is 0", node.frame)]


_PLANNERS: dict[Primitive, Planner] = {
    **draws.PLANNERS,
    **fourier.PLANNERS,
    **compaction.PLANNERS,
    **ordering.PLANNERS,
    **matrices.PLANNERS,
    require_nonzero: _requirement_steps,
}
_SCANS = {reductions.running_total: p.add, reductions.running_product: p.multiply}
SCATTERS = (movement.scatter, movement.scatter_product, movement.scatter_extreme)
_SHORTEST_LINE = 4
# Lines of these lengths need no masked vector, which is several times as slow.
_EXACT_VECTORS = (4, 8, 16)
_SCAN_LANES = 8
# A row is slower to read from panels, which the memory of a smaller table is not worth.
_LEAST_TIED = 1 << 18
_ELEMENTS_PER_NANOSECOND_BY_LINE = 6


def call_steps(node: Call, target: Target) -> list[Step]:
    if isinstance(node.primitive, NumberOperation):
        description = describe([node.name], node.whole)
        return [Step(node.primitive.spec, node.whole, node.operands, [], description, node.frame)]
    if not target.stands_alone and matrices.suits_lapack(node):
        return [numpy_step(node)]
    if (plan := _PLANNERS.get(node.primitive)) and (steps := plan(node, *node.args)):
        return steps
    if node.primitive is movement.gather:
        table, dim, index = node.args
        if is_regular(table, dim, index, node.whole):
            return [indexed_step(node, node.whole, table, dim, index)]
    if node.primitive in SCATTERS and is_regular(*node.args[:4]):
        base, dim, index, values, *_ = node.args
        copy = loops_step(Expression(base, node.whole), node.frame, target)
        return [copy, indexed_step(node, values, node.whole, dim, index, True, _combiner(node))]
    if node.primitive in _SCANS and node.dtype is not BOOL:
        return [_scan_step(node, *node.args)]
    return [numpy_step(node)]


def is_regular(table: Operand, dim: int, index: Operand, plain: Operand) -> bool:
    """The kernel checks each index, and takes all of this for granted."""
    others = zip(without(index.sizes, dim), without(table.sizes, dim))
    return (
        (index.dtype, plain.dtype, plain.sizes) == (INT64, table.dtype, index.sizes)
        and len(index.sizes) == len(table.sizes)
        and all(used <= size for used, size in others)
    )


def numpy_step(node: Node) -> Step:
    """Its integers are its symbolic sizes, which is how the callback learns their values."""
    counts = [operand.node.count for operand in node.operands]
    sizes: list[Any] = [*dict.fromkeys([*node.symbolic_sizes(), *sizes_in(counts)])]
    description = describe([node.name], node.whole)
    return Step(None, node.whole, node.operands, sizes, description, node.frame)


def _combiner(node: Call) -> Pointwise | None:
    if node.primitive is movement.scatter:
        return p.add if node.args[-1] else None
    if node.primitive is movement.scatter_extreme:
        return p.maximum if node.args[-1] else p.minimum
    return p.multiply if node.primitive is movement.scatter_product else None


def indexed_step(
    node: Node,
    plain: Operand,
    table: Operand,
    dim: int,
    index: Operand,
    writes: bool = False,
    combine: Pointwise | None = None,
    panel_width: int = 0,
) -> Step:
    """A gather into `plain`, or with `writes`, a scatter from it."""
    # Elements that meet in the table differ in `dim` alone, so any order of loops keeps theirs.
    order = sorted(range(len(index.sizes)), key=lambda d: -abs(hint(plain.strides[d])))
    if (short := short_line(table, dim, index)) is not None:
        order.sort(key=lambda d: d == short)
    operand_strides = plain.strides, replaced(table.strides, dim, 0), index.strides
    sizes, strides = coalesce(
        [index.sizes[d] for d in order], [[each[d] for d in order] for each in operand_strides]
    )
    sizes, strides = (sizes, strides) if sizes else ([1], [[0], [0], [0]])
    last = [steps[-1] for steps in strides]
    is_by_line = not is_symbolic(*last) and last == [1, 1, 0] and hint(sizes[-1]) >= _SHORTEST_LINE
    is_short = short is not None and len(sizes) > 1 and same(sizes[-1], index.sizes[short])
    if is_by_line:
        is_short = len(sizes) > 1 and not is_symbolic(sizes[-1]) and sizes[-1] in _EXACT_VECTORS
    unrolled = sizes[-1] if is_short else 0
    spec = IndexedSpec(node.dtype, len(sizes), is_by_line, writes, combine, unrolled, panel_width)
    integers = [table.sizes[dim], table.strides[dim], *sizes, *strides[0], *strides[1], *strides[2]]
    # Threads that shared a scatter could meet in the table.
    cost = 0 if writes else prod(sizes) // (_ELEMENTS_PER_NANOSECOND_BY_LINE if is_by_line else 1)
    description = describe([node.name], plain)
    table = table.viewed(index.sizes, operand_strides[1])
    written, read = (table, plain) if writes else (plain, table)
    return Step(spec, written, [read, index], integers, description, node.frame, sizes[0], cost)


def gather_from_panels(node: Call, steps: Sequence[Step]) -> Step | None:
    """The rows of a table that one of these products has packed, as columns of its panels.

    A language model's embedding is often its output matrix too, which a plan thus holds once.
    """
    table, dim, index = node.args
    if not (isinstance(table.node, Constant) and is_packable(table, 0) and len(table.sizes) == 2):
        return None
    if table.node.count < _LEAST_TIED or dim or not is_regular(table, dim, index, node.whole):
        return None
    matrix = digest(table.viewed(table.sizes[::-1], table.strides[::-1]))
    for packed in (each.node for step in steps for each in step.sources):
        if isinstance(packed, Packed) and packed.matrix == matrix:
            rows = Operand(packed, 0, table.sizes, (packed.panel_step, packed.width))
            return indexed_step(node, node.whole, rows, dim, index, panel_width=packed.width)
    return None


def _scan_step(node: Call, source: Operand, dim: int) -> Step:
    operands = node.whole, source
    sizes, strides = coalesce(
        without(node.sizes, dim), [without(each.strides, dim) for each in operands]
    )
    sizes, strides = (sizes, strides) if sizes else ([1], [[0], [0]])
    integers = [*sizes, node.sizes[dim]]
    for steps, operand in zip(strides, operands):
        integers += [*steps, operand.strides[dim]]
    is_across = all(is_one(steps[-1]) for steps in strides) and not is_symbolic(sizes[-1])
    lanes = _SCAN_LANES if is_across and sizes[-1] >= _SCAN_LANES else 1
    spec = ScanSpec(node.dtype, _SCANS[node.primitive], len(sizes) + 1, lanes)
    units = prod(sizes[:-1]) * ((sizes[-1] + lanes - 1) // lanes)
    description = describe([node.name], source)
    return Step(
        spec, node.whole, [source], integers, description, node.frame, units, node.count // lanes
    )
