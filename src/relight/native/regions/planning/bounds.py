"""Kernels trust their addresses, so a trace is checked against its buffers before it is planned.

Operators check their arguments first. This is the second line, which holds whatever an operator
lets through. With symbolic sizes each comparison becomes a guard, and so holds in later calls too.
"""

from __future__ import annotations

from collections.abc import Iterator

from relight.native.regions.repetition import Loop
from relight.native.regions.trace import Assemble, Contract, Map, Node, Operand, Trace
from relight.native.shapes.reasoning import holds_unless_empty, moving_sizes, reaches
from relight.tensor.dtypes import INT8, INT32, UINT8
from relight.tensor.primitive import UntraceableError
from relight.tensor.sizes import actual, same

# More than any memory holds, and few enough that no kernel's arithmetic on them can overflow.
_MOST_ELEMENTS = 1 << 56
_OF_CODES = UINT8, INT8, INT32


def check_bounds(trace: Trace) -> None:
    operands = [operand for write in trace.writes for operand in write]
    for node in trace.nodes:
        if not 0 <= actual(node.count) <= _MOST_ELEMENTS or not _fits_together(node):
            raise UntraceableError("the sizes or dtypes of a step do not fit together")
        operands += _reached(node)
    if not all(map(_is_inside, operands)):
        raise UntraceableError("a view reaches outside its storage")


def _fits_together(node: Node) -> bool:
    if isinstance(node, (Contract, Assemble)):
        dtypes = tuple(operand.dtype for operand in node.operands)
        if {*dtypes} != {node.dtype} and not (isinstance(node, Contract) and dtypes == _OF_CODES):
            return False
    if isinstance(node, Assemble):
        return all(part.sizes == place.sizes for part, place in zip(node.operands, node.layouts))
    if isinstance(node, Contract):
        left, right, bias = node.operands
        outer, depth = len(bias.sizes) - 1, len(right.sizes) - 1
        return left.sizes[outer:depth] == right.sizes[outer:depth]
    return not isinstance(node, Map) or all(each.sizes == node.sizes for each in node.operands)


def _reached(node: Node) -> Iterator[Operand]:
    yield from node.operands
    if isinstance(node, Assemble):
        yield from (Operand(node, *layout) for layout in node.layouts)
    elif isinstance(node, Loop):
        yield from _places(node)


def _places(loop: Loop) -> Iterator[Operand]:
    """Where each loop buffer lies in the first trip, and in those after it."""
    buffers = {buffer.node: buffer for buffer in loop.buffers}
    for buffer in loop.buffers:
        count, followed = buffer.node.count, buffers[buffer.follows or buffer.node]
        yield from (
            place.viewed((count,), (1,)) for place in (buffer.home, buffer.initial) if place
        )
        moves = loop.trips if buffer.returns_home else loop.trips - 1
        step = 0 if followed.follows else followed.step
        yield followed.home.viewed((moves, count), (step, 1), buffer.step)


def _is_inside(operand: Operand) -> bool:
    node, offset, sizes, strides = operand
    if any(size < 0 for size in sizes):
        return False
    if same((offset, sizes, strides), (0, node.sizes, node.strides)):
        return True
    back, forward = reaches(sizes, strides)
    margins = offset - back, node.count - 1 - offset - forward
    return holds_unless_empty(margins, moving_sizes(sizes, strides), is_needed=True)
