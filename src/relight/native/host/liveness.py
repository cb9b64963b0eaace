"""Finds the values that are still to be read after each node, since only those are roots."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from relight.ir import kinds
from relight.ir.graph import Block, Node, Value
from relight.native.host.tagged import KINDS
from relight.types.python import IteratorType

Live = frozenset[Value]
# These test a value that may not be of its static type, so it has to stay a cell.
TESTS_OF_CELLS = ("py::is_set", "py::require_class")
_MAKE_GENERATORS = (kinds.GENERATOR, *kinds.CALLS)


def stays_boxed(value: Value) -> bool:
    return any(isinstance(user, Node) and user.kind in TESTS_OF_CELLS for user, _ in value.uses)


def _may_hold_blocks(values: Iterable[Value]) -> list[Value]:
    return [v for v in values if not v.is_constant and (v.type not in KINDS or stays_boxed(v))]


def _is_generator_of(block: Block, value: Value) -> bool:
    maker = value.definer
    if value.name or not isinstance(value.type, IteratorType) or not isinstance(maker, Node):
        return False
    return maker.block is block and maker.kind in _MAKE_GENERATORS


class Liveness:
    """`after` leaves out a node's own outputs. `around` adds what a loop or a `with` reads."""

    def __init__(
        self, graph: Block, tracked: Callable[[Iterable[Value]], list[Value]] = _may_hold_blocks
    ) -> None:
        self._tracked = tracked
        self.after: dict[Node, Live] = {}
        self.around: dict[Node, Live] = {}
        # After these nodes a generator that has no name is dead, so CPython would close it.
        self.closing: set[Node] = set()
        self._read: dict[Block, Live] = {}
        self._visit(graph, Live())

    def _reads(self, block: Block) -> Live:
        """What the block reads from outside."""
        if block not in self._read:
            read, defined = set(self._tracked(block.returns)), set(block.parameters)
            for node in block.nodes:
                read.update(self._tracked(node.inputs), *map(self._reads, node.blocks))
                defined.update(node.outputs)
            self._read[block] = Live(read - defined)
        return self._read[block]

    def _visit(self, block: Block, live: Live) -> None:
        live = live.union(self._tracked(block.returns))
        for node in reversed(block.nodes):
            if not live.isdisjoint(node.outputs):
                live = live.difference(node.outputs)
            self.after[node] = at_end = live
            if node.kind in (kinds.LOOP, kinds.WITH):
                self.around[node] = live | self._reads(node.blocks[0])
                at_end = self.around[node] if node.kind == kinds.LOOP else live
            for inner in node.blocks:
                self._visit(inner, at_end)
                live |= self._reads(inner)
            if not live.issuperset(read := self._tracked(node.inputs)):
                live = live.union(read)
            if any(_is_generator_of(block, value) for value in live - self.after[node]):
                self.closing.add(node)
