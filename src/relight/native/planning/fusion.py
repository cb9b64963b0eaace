"""Decides which pointwise nodes are computed inside the loops of their readers.

A node is fused when every reader can take it in, and together they compute no element twice.
Reading through a view is no obstacle, so the four gates of an LSTM fuse with what they slice.
"""

from __future__ import annotations

from collections import defaultdict
from math import prod

from relight.native.trace import Assemble, Check, Map, Node, Operand, Reduce, Trace, compose

# Keeps kernels quick to compile, and their values in registers.
_MOST_FUSED = 48


class Expression:
    """What one loop nest computes. All its operands have the sizes of the loops."""

    def __init__(self, root: Operand) -> None:
        self.root = root
        # The operands that are computed here, from these others, instead of being loaded.
        self.fused: dict[Operand, tuple[Operand, ...]] = {}


class Fusion:
    """`expressions` has each node that gets a buffer, in order, with one for each of its loops."""

    def __init__(self, trace: Trace) -> None:
        # A reader of None needs the node in memory.
        self._readers: dict[Node, dict[tuple[Expression | None, Operand], None]] = defaultdict(dict)
        for operand in [*(node.whole for node in trace.outputs), *(w.source for w in trace.writes)]:
            self._read(None, operand)
        backwards: dict[Node, list[Expression]] = {}
        for node in reversed(trace.nodes):
            is_needed = node in self._readers or isinstance(node, Check)
            if is_needed and not (isinstance(node, Map) and self._fuse(node)):
                backwards[node] = self._materialise(node)
        self.expressions = dict(reversed(backwards.items()))

    def _read(self, reader: Expression | None, operand: Operand) -> None:
        self._readers[operand.node][reader, operand] = None

    def _include(
        self, expression: Expression, view: Operand, operands: tuple[Operand, ...]
    ) -> None:
        expression.fused[view] = operands
        for operand in operands:
            self._read(expression, operand)

    def _fuse(self, node: Map) -> bool:
        readers = self._readers[node]
        if sum(prod(view.sizes) for _, view in readers) > node.count:
            return False
        included = []
        for reader, view in readers:
            seen = [compose(view.region, node.sizes, node.strides, each) for each in node.operands]
            if reader is None or len(reader.fused) >= _MOST_FUSED or None in seen:
                return False
            included.append((reader, view, tuple(filter(None, seen))))
        for arguments in included:
            self._include(*arguments)
        return True

    def _materialise(self, node: Node) -> list[Expression]:
        if isinstance(node, Map):
            expression = Expression(node.whole)
            self._include(expression, node.whole, node.operands)
            return [expression]
        takes_expressions = isinstance(node, (Reduce, Assemble))
        expressions = (
            [Expression(operand) for operand in node.operands] if takes_expressions else []
        )
        for position, operand in enumerate(node.operands):
            self._read(expressions[position] if expressions else None, operand)
        return expressions
