"""The steps that count, and that fill in a result whose size was counted."""

from __future__ import annotations

from relight.native.kernels import compaction as kernels
from relight.native.regions.planning.batches import Planner, routine_step
from relight.native.regions.planning.steps import Step
from relight.native.regions.trace import Call, Operand
from relight.tensor.primitive import Primitive
from relight.tensor.primitives import compaction

_BOOLS_PER_NANOSECOND = 16


def _counting_steps(node: Call, mask: Operand) -> list[Step]:
    args, cost = (mask, *mask.strides, *mask.sizes), mask.sizes[0] // _BOOLS_PER_NANOSECOND
    return [routine_step(node, kernels.count_true, (), node.whole, *args, nanoseconds=cost)]


def _compacting_steps(node: Call, mask: Operand, count: int) -> list[Step]:
    args = node.whole, count, mask, *mask.strides, *mask.sizes
    cost = count + mask.sizes[0] // _BOOLS_PER_NANOSECOND
    return [routine_step(node, kernels.true_places, (), *args, nanoseconds=cost)]


def _repeating_steps(node: Call, counts: Operand, length: int) -> list[Step]:
    args = node.whole, length, counts, *counts.strides, *counts.sizes
    cost = length + counts.sizes[0]
    return [routine_step(node, kernels.repeated_positions, (), *args, nanoseconds=cost)]


def _triangle_steps(
    node: Call, is_upper: bool, rows: int, columns: int, offset: int, count: int
) -> list[Step]:
    args = node.whole, count, int(is_upper), rows, columns, offset
    return [routine_step(node, kernels.triangle_places, (), *args, nanoseconds=count)]


PLANNERS: dict[Primitive, Planner] = {
    compaction.count_true: _counting_steps,
    compaction.true_places: _compacting_steps,
    compaction.repeated_positions: _repeating_steps,
    compaction.triangle_places: _triangle_steps,
}
