"""The steps of primitives that were recorded as they were called.

`_PLANNERS` leads to most of them. One with no kernel becomes a step that calls NumPy.
"""

from __future__ import annotations

from math import prod
from typing import Any

from relight.native.kernels.checked import CheckSpec
from relight.native.kernels.scans import ScanSpec
from relight.native.llvm.target import Target
from relight.native.regions.failures import require_nonzero
from relight.native.regions.number_operations import NumberOperation
from relight.native.regions.planning import compaction, draws, fourier, matrices, ordering
from relight.native.regions.planning.batches import Planner
from relight.native.regions.planning.fusion import Expression
from relight.native.regions.planning.indexing import indexed_step, is_regular
from relight.native.regions.planning.loops import loops_step
from relight.native.regions.planning.steps import Step, describe, loop_nest
from relight.native.regions.trace import Call, Node, Operand
from relight.native.shapes.symbolic import sizes_in
from relight.tensor.dtypes import BOOL
from relight.tensor.layout import without
from relight.tensor.primitive import Primitive
from relight.tensor.primitives import movement, reductions
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.sizes import is_one, is_symbolic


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
_SCAN_LANES = 8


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


def _scan_step(node: Call, source: Operand, dim: int) -> Step:
    operands = node.whole, source
    sizes, strides = loop_nest(
        without(node.sizes, dim), [without(each.strides, dim) for each in operands]
    )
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
