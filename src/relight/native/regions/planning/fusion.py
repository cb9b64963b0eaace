"""Decides which pointwise nodes are computed inside the loops of their readers.

A node is fused when every reader can take it in, and together they compute no element twice.
Reading through a view is no obstacle, so the four gates of an LSTM fuse with what they slice.
"""

from __future__ import annotations

from collections import defaultdict
from math import prod

from relight.native.regions.composition import compose
from relight.native.regions.trace import Assemble, Map, Node, Operand, Reduce, Store, Trace
from relight.tensor.sizes import hint

# Keeps kernels quick to compile, and their values in registers.
_MOST_FUSED = 48


class Expression:
    """What one loop nest computes, and where it goes. All operands have the sizes of the loops."""

    def __init__(self, root: Operand, target: Operand) -> None:
        self.root = root
        self.target = target
        # The operands that are computed here, from these others, instead of being loaded.
        self.fused: dict[Operand, tuple[Operand, ...]] = {}

    def loaded(self) -> list[Operand]:
        every = (self.root, *(each for operands in self.fused.values() for each in operands))
        return [operand for operand in dict.fromkeys(every) if operand not in self.fused]


# An expression and the view that it reads. With no expression, the node is needed in memory.
Reader = tuple[Expression | None, Operand]


class Fusion:
    """`expressions` has each node that gets a buffer, in order, with one for each of its loops."""

    def __init__(self, trace: Trace) -> None:
        self.readers: dict[Node, dict[Reader, None]] = defaultdict(dict)
        for operand in [*(node.whole for node in trace.outputs), *(w.source for w in trace.writes)]:
            self._read(None, operand)
        backwards: dict[Node, list[Expression]] = {}
        self._positions = {node: position for position, node in enumerate(trace.nodes)}
        self._overwritten_at = {
            node.previous: at for node, at in self._positions.items() if isinstance(node, Store)
        }
        for node in reversed(trace.nodes):
            if self._would_read_too_late(node):
                self._read(None, node.whole)
            is_needed = node in self.readers or node.must_run
            if is_needed and not (isinstance(node, Map) and self._fuse(node)):
                backwards[node] = self._materialise(node)
        self.expressions = dict(reversed(backwards.items()))

    def _would_read_too_late(self, node: Node) -> bool:
        """Whether, if it were computed inside a reader, a store would have changed its operand."""
        return any(
            self._positions[reader.target.node] > self._overwritten_at[operand.node]
            for operand in node.operands
            if operand.node in self._overwritten_at
            for reader, _ in self.readers.get(node, ())
            if reader
        )

    def _read(self, reader: Expression | None, operand: Operand) -> None:
        self.readers[operand.node][reader, operand] = None

    def _include(
        self, expression: Expression, view: Operand, operands: tuple[Operand, ...]
    ) -> None:
        expression.fused[view] = operands
        for operand in operands:
            self._read(expression, operand)

    def _fuse(self, node: Map) -> bool:
        readers = self.readers[node]
        if sum(prod(map(hint, view.sizes)) for _, view in readers) > hint(node.count):
            return False
        included = []
        for reader, view in readers:
            if reader is None or len(reader.fused) >= _MOST_FUSED:
                return False
            seen = [compose(view.layout, node.sizes, node.strides, each) for each in node.operands]
            if None in seen:
                return False
            included.append((reader, view, tuple(filter(None, seen))))
        for arguments in included:
            self._include(*arguments)
        return True

    def _materialise(self, node: Node) -> list[Expression]:
        if isinstance(node, Map):
            expression = Expression(node.whole, node.whole)
            self._include(expression, node.whole, node.operands)
            return [expression]
        expressions = []
        if isinstance(node, Reduce):
            expressions = [Expression(node.operands[0], node.whole)]
        elif isinstance(node, Assemble):
            places = (Operand(node, *layout) for layout in node.layouts)
            expressions = list(map(Expression, node.operands, places))
        for position, operand in enumerate(node.operands):
            self._read(expressions[position] if expressions else None, operand)
        return expressions
