"""The steps of sorting, searching, and the scans that compare."""

from __future__ import annotations

from relight.native.kernels import boxes, ordering, radix
from relight.native.regions.planning.batches import (
    Planner,
    Scratch,
    along,
    for_each,
    routine_step,
    temporary,
)
from relight.native.regions.planning.steps import Step
from relight.native.regions.trace import Call, Operand
from relight.tensor.dtypes import INT64
from relight.tensor.primitive import Primitive
from relight.tensor.primitives import reductions, searching
from relight.tensor.sizes import hint, least

_NANOSECONDS_TO_SORT, _NANOSECONDS_TO_SELECT = 10, 2


def _room(length: int) -> Scratch:
    counts = least(radix.MOST_COUNTS_PER_KEY * length, radix.MOST_COUNTS)
    return Scratch(INT64.size * (4 * (length + radix.LANES) + counts))


def _sorting_steps(
    node: Call, source: Operand, dim: int, descending: bool, count: int
) -> list[Step]:
    order, lines = along(node.whole, dim), along(source, dim)
    *batch, length = lines.sizes
    args = order, order.strides[-1], lines, lines.strides[-1], length, _room(length)
    cost = _NANOSECONDS_TO_SELECT * length + _NANOSECONDS_TO_SORT * count
    wanted = int(descending), 0, count
    return [routine_step(node, ordering.order_line, batch, *args, *wanted, nanoseconds=cost)]


def _rank_steps(node: Call, source: Operand, dim: int, ranks: Operand) -> list[Step]:
    lines = along(source, dim)
    *batch, length = lines.sizes
    args = along(node.whole, dim), lines, lines.strides[-1], length, _room(length)
    cost = _NANOSECONDS_TO_SORT * length
    return [
        routine_step(node, ordering.find_rank, batch, *args, along(ranks, dim), nanoseconds=cost)
    ]


def _bisecting_time(length: int) -> int:
    return 2 * hint(length).bit_length() + 1


def _insertion_steps(node: Call, ordered: Operand, values: Operand, is_right: bool) -> list[Step]:
    length, stride = ordered.sizes[-1], ordered.strides[-1]
    if len(ordered.sizes) == 1:
        lines = for_each(values.sizes, ordered)
    else:
        lines = ordered.viewed((*values.sizes, length), (*ordered.strides[:-1], 0, stride))
    args, cost = (node.whole, values, lines, stride, length, is_right), _bisecting_time(length)
    return [routine_step(node, ordering.bisect, values.sizes, *args, nanoseconds=cost)]


def _membership_steps(node: Call, elements: Operand, others: Operand) -> list[Step]:
    (length,), (stride,), batch = others.sizes, others.strides, elements.sizes
    keys = temporary(INT64, length)
    sorting = keys, others, stride, length, _room(length)
    looking = node.whole, elements, for_each(batch, keys), length
    return [
        routine_step(
            node, ordering.sort_keys, (), *sorting, nanoseconds=_NANOSECONDS_TO_SORT * length
        ),
        routine_step(node, ordering.look_up, batch, *looking, nanoseconds=_bisecting_time(length)),
    ]


def _scan_planner(scan: object, nanoseconds: int) -> Planner:
    def steps(node: Call, source: Operand, dim: int, *constants: bool) -> list[Step]:
        results, lines = along(node.whole, dim), along(source, dim)
        *batch, length = lines.sizes
        args = results, results.strides[-1], lines, lines.strides[-1], length, *constants
        return [routine_step(node, scan, batch, *args, nanoseconds=nanoseconds * length)]

    return steps


def _suppression_steps(node: Call, ranked: Operand, threshold: Operand) -> list[Step]:
    count = ranked.sizes[0]
    room = Scratch(boxes.ROOM_PER_BOX * ranked.dtype.size * count)
    args = node.whole, ranked, count, *ranked.strides, threshold, room
    return [routine_step(node, boxes.suppress, (), *args, nanoseconds=count * count // 8)]


PLANNERS: dict[Primitive, Planner] = {
    reductions.sorting_order: _sorting_steps,
    reductions.ranked_index: _rank_steps,
    reductions.running_extreme_index: _scan_planner(ordering.follow_extreme, 1),
    reductions.running_log_total: _scan_planner(ordering.accumulate_logarithms, 15),
    searching.insertion_points: _insertion_steps,
    searching.membership: _membership_steps,
    searching.unsuppressed: _suppression_steps,
}
