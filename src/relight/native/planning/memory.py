"""Gives every buffer of a plan its place: in one of the call's arrays, or in the arena."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from relight.native.kernels.abi import ABSOLUTE_BASE, ARENA_BASE, FIRST_ARRAY_BASE
from relight.native.kernels.driver import ALIGNMENT
from relight.native.trace import Constant, Node, Operand

if TYPE_CHECKING:
    from relight.native.planning.schedule import Schedule


class Address(NamedTuple):
    base: int
    offset: int


class Memory:
    """`arrays` are the nodes that the call's arrays hold, in order."""

    def __init__(self, schedule: Schedule, arrays: Sequence[Node]) -> None:
        # A chain of updates in place shares the buffer of its last link.
        self._owners: dict[Node, Node] = {}
        for node, reused in reversed(schedule.reuses.items()):
            self._owners[reused] = self._owners.get(node, node)
        self._places = {node: Address(FIRST_ARRAY_BASE + i, 0) for i, node in enumerate(arrays)}
        self.arena_bytes = 0
        self._taken: list[tuple[int, int]] = []
        uses = [
            [
                self._owners.get(operand.node, operand.node)
                for operand in (step.target, *step.sources)
            ]
            for step in schedule.steps
        ]
        ends = defaultdict(list)
        for node, position in {node: i for i, nodes in enumerate(uses) for node in nodes}.items():
            ends[position].append(node)
        for position, nodes in enumerate(uses):
            for node in nodes:
                if node not in self._places:
                    self._places[node] = self._place(node)
            for node in ends[position]:
                if self._places[node].base == ARENA_BASE:
                    self._taken.remove(self._extent(node, self._places[node].offset))

    @staticmethod
    def _extent(node: Node, start: int) -> tuple[int, int]:
        return start, start - (node.count * node.dtype.size // -ALIGNMENT) * ALIGNMENT

    def _place(self, node: Node) -> Address:
        if isinstance(node, Constant):
            return Address(ABSOLUTE_BASE, node.data.ctypes.data)
        # The lowest gap that fits, which is also the likeliest to be in cache.
        start = 0
        for taken_start, taken_end in self._taken:
            if self._extent(node, start)[1] <= taken_start:
                break
            start = taken_end
        extent = self._extent(node, start)
        bisect.insort(self._taken, extent)
        self.arena_bytes = max(self.arena_bytes, extent[1])
        return Address(ARENA_BASE, start)

    def address(self, operand: Operand) -> Address:
        base, offset = self._places[self._owners.get(operand.node, operand.node)]
        return Address(base, offset + operand.offset * operand.dtype.size)
