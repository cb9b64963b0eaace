"""The steps of gathers and scatters."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from relight.native.kernels.checked import IndexedSpec
from relight.native.regions.constants import digest
from relight.native.regions.operands import is_packable, short_line
from relight.native.regions.planning.packing import Packed
from relight.native.regions.planning.steps import Step, describe, loop_nest
from relight.native.regions.trace import Call, Constant, Node, Operand
from relight.tensor.dtypes import INT64
from relight.tensor.layout import replaced, without
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.sizes import hint, is_symbolic, same

_SHORTEST_LINE = 4
# Lines of these lengths need no masked vector, which is several times as slow.
_EXACT_VECTORS = (4, 8, 16)
# Rows are slower to read from panels, so only a table this large is worth holding just once.
_LEAST_TIED = 1 << 18
_ELEMENTS_PER_NANOSECOND_BY_LINE = 6


def is_regular(table: Operand, dim: int, index: Operand, plain: Operand) -> bool:
    """Whether the dtypes and sizes are as the kernel assumes. It checks only the indices."""
    others = zip(without(index.sizes, dim), without(table.sizes, dim))
    return (
        (index.dtype, plain.dtype, plain.sizes) == (INT64, table.dtype, index.sizes)
        and len(index.sizes) == len(table.sizes)
        and all(used <= size for used, size in others)
    )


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
    # Writes to one element differ only along `dim`, so reordering the loops keeps their order.
    order = sorted(range(len(index.sizes)), key=lambda d: -abs(hint(plain.strides[d])))
    if (short := short_line(table, dim, index)) is not None:
        order.sort(key=lambda d: d == short)
    operand_strides = plain.strides, replaced(table.strides, dim, 0), index.strides
    sizes, strides = loop_nest(
        [index.sizes[d] for d in order], [[each[d] for d in order] for each in operand_strides]
    )
    last = [steps[-1] for steps in strides]
    is_by_line = not is_symbolic(*last) and last == [1, 1, 0] and hint(sizes[-1]) >= _SHORTEST_LINE
    is_short = short is not None and len(sizes) > 1 and same(sizes[-1], index.sizes[short])
    if is_by_line:
        is_short = len(sizes) > 1 and not is_symbolic(sizes[-1]) and sizes[-1] in _EXACT_VECTORS
    unrolled = sizes[-1] if is_short else 0
    spec = IndexedSpec(node.dtype, len(sizes), is_by_line, writes, combine, unrolled, panel_width)
    integers = [table.sizes[dim], table.strides[dim], *sizes, *strides[0], *strides[1], *strides[2]]
    # A cost of 0 keeps a scatter on one thread, since two could write the same element.
    cost = 0 if writes else prod(sizes) // (_ELEMENTS_PER_NANOSECOND_BY_LINE if is_by_line else 1)
    description = describe([node.name], plain)
    table = table.viewed(index.sizes, operand_strides[1])
    written, read = (table, plain) if writes else (plain, table)
    return Step(spec, written, [read, index], integers, description, node.frame, sizes[0], cost)


def gather_from_panels(node: Call, panels: Mapping[bytes | None, Packed]) -> Step | None:
    """The rows of a table that a product has packed, as columns of its panels.

    A language model's embedding is often its output matrix too, which a plan thus holds once.
    """
    table, dim, index = node.args
    if not (isinstance(table.node, Constant) and is_packable(table, 0) and len(table.sizes) == 2):
        return None
    if table.node.count < _LEAST_TIED or dim or not is_regular(table, dim, index, node.whole):
        return None
    matrix = digest(table.viewed(table.sizes[::-1], table.strides[::-1]))
    if (packed := panels.get(matrix)) is None:
        return None
    rows = Operand(packed, 0, table.sizes, (packed.panel_step, packed.width))
    return indexed_step(node, node.whole, rows, dim, index, panel_width=packed.width)
