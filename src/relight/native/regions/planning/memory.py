"""Gives every buffer of a plan its place: in one of the call's arrays, or in the arena."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from relight.native.regions.trace import Constant, Node, Operand, Store
from relight.native.runtime.making import ALIGNMENT
from relight.native.runtime.table_layout import ARENA_BASE, FIRST_ARRAY_BASE
from relight.tensor.sizes import hint, is_symbolic, most

if TYPE_CHECKING:
    from relight.native.regions.planning.schedule import Schedule

# Gaps are looked for among this many of the highest blocks, or planning would take quadratic time.
_MOST_SEARCHED = 256


class Address(NamedTuple):
    base: int
    offset: int


class _Block:
    """A buffer in the arena. `start` is for the recorded sizes, and `offset` for any."""

    def __init__(self, node: Node, stage: int) -> None:
        self.stage = stage
        self.size = (node.count * node.dtype.size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
        self.start = self.offset = 0
        # The blocks that lay right beneath it at some time in its life.
        self.beneath: list[_Block] = []
        self._room = max(hint(self.size), ALIGNMENT)

    @property
    def end(self) -> int:
        return self.start + self._room


class _Arena:
    def __init__(self) -> None:
        self.blocks: dict[Node, _Block] = {}
        self._live: list[_Block] = []

    def take(self, node: Node, stage: int) -> None:
        """Places the node in the lowest gap that fits, which is the likeliest to be in cache.

        Never beneath a block of an earlier stage, whose offset cannot wait for this one's size.
        """
        block = self.blocks[node] = _Block(node, stage)
        live, position = self._live, max(len(self._live) - _MOST_SEARCHED, 0)
        block.start = live[position - 1].end if position else 0
        for other in live[position:]:
            if block.end <= other.start and other.stage == stage:
                other.beneath.append(block)
                break
            block.start, position = other.end, position + 1
        block.beneath += live[max(position - 1, 0) : position]
        live.insert(position, block)

    def release(self, node: Node) -> None:
        del self._live[bisect_left(self._live, self.blocks[node].start, key=attrgetter("start"))]

    def settle(self, stages: int) -> list[int]:
        """Stacks the blocks as found, so that they are apart at any size. Gives each top."""
        blocks = sorted(self.blocks.values(), key=lambda block: block.start)
        is_generic = is_symbolic(*(block.size for block in blocks))
        for block in blocks:
            ends = [other.offset + other.size for other in block.beneath]
            block.offset = most(*ends) if ends and is_generic else block.start
        tops = [[0] for _ in range(stages)]
        covered = {
            other for block in blocks for other in block.beneath if other.stage == block.stage
        }
        for block in blocks:
            if block not in covered:
                tops[block.stage].append(block.offset + block.size)
        return [most(*ends) for ends in tops]


class Memory:
    """`arrays` are the nodes that the call's arrays hold, in order."""

    def __init__(self, schedule: Schedule, arrays: Sequence[Node]) -> None:
        # A chain of updates in place shares the buffer of its last link.
        self._owners: dict[Node, Node] = {}
        for node, reused in reversed(schedule.reuses.items()):
            self._owners[reused] = self._owners.get(node, node)
        self._bases = {node: FIRST_ARRAY_BASE + number for number, node in enumerate(arrays)}
        self._arena = arena = _Arena()
        steps = [*schedule.steps, *schedule.undoing.values()]
        uses = [
            [
                owner
                for node, *_ in (step.target, *step.sources)
                if not isinstance(node, Constant)
                and (owner := self._owner(node)) not in self._bases
            ]
            for step in steps
        ]
        ends = defaultdict(list)
        for node, position in {node: i for i, nodes in enumerate(uses) for node in nodes}.items():
            ends[position].append(node)
        stage = 0
        for position, nodes in enumerate(uses):
            for node in nodes:
                if node not in arena.blocks:
                    arena.take(node, stage)
            for node in ends[position]:
                arena.release(node)
            stage += steps[position].measured is not None
        # How much of the arena each stage needs.
        self.stage_bytes = arena.settle(stage + 1)

    def _owner(self, node: Node) -> Node:
        return node.input if isinstance(node, Store) else self._owners.get(node, node)

    def address(self, operand: Operand) -> Address:
        """Of anything but a constant, which has a base of its own."""
        node = self._owner(operand.node)
        shift = operand.offset * operand.dtype.size
        if node in self._bases:
            return Address(self._bases[node], shift)
        return Address(ARENA_BASE, self._arena.blocks[node].offset + shift)
