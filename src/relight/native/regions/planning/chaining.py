"""Joins neighbouring steps that work row by row into one, which takes them a block at a time.

That is how softmax, normalisation and attention are fused, however a model spells them: what passes
from one member to the next stays in cache, and never exists in full.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence

from relight.native.kernels.chain import ChainSpec, Member
from relight.native.regions.planning.steps import Step, expected
from relight.native.regions.trace import Assemble, Leaf, Map, Node
from relight.native.shapes.reasoning import exact_ratio
from relight.tensor.sizes import hint, least, most, same

_BLOCK_BYTES = 128 * 1024
# A chain must leave enough blocks for threads to share.
_LEAST_ROWS, LEAST_BLOCKS = 16, 16
_MOST_UNITS = 64
_MOST_MEMBERS = 16


def _nodes(step: Step) -> list[Node]:
    return [operand.node for operand in (step.target, *step.sources)]


def _bundles(step: Step) -> int:
    """How many bundles of units the step has, or 0 if that is no exact formula."""
    count = exact_ratio(step.units, step.bundle)
    return 0 if count is None else count


class _Chain:
    """Each member has `shares` bundles for each row, and each linking node `slabs` elements."""

    def __init__(self, first: Step) -> None:
        self.steps, self.shares, self.rows = [first], [1], _bundles(first)
        self.slabs: dict[Node, int] = {}

    def _slabs_of(self, node: Node) -> Iterator[int | None]:
        for step, share in zip(self.steps, self.shares):
            for other, pitch in zip(_nodes(step), step.pitches):
                if other is node:
                    yield None if pitch is None else pitch * share

    def take(self, step: Step) -> bool:
        """Adds the step, if each of its rows reads only what the same row has written."""
        written = {member.target.node for member in self.steps}
        links = [pair for pair in zip(_nodes(step), step.pitches) if pair[0] in written]
        if not links or step.target.node in written or len(self.steps) >= _MOST_MEMBERS:
            return False
        node, pitch = links[0]
        if pitch is None or (slab := next(self._slabs_of(node))) is None:
            return False
        if (growth := 1 if hint(slab) >= hint(pitch) else exact_ratio(pitch, slab)) is None:
            return False
        share, rows = exact_ratio(slab * growth, pitch), exact_ratio(self.rows, growth)
        if share is None or rows is None:
            return False
        if hint(rows) < _LEAST_ROWS or not same(share * rows, _bundles(step)):
            return False
        for node, pitch in links:
            if pitch is None or not all(
                old is not None and same(old * growth, pitch * share)
                for old in self._slabs_of(node)
            ):
                return False
        self.steps.append(step)
        self.shares, self.rows = [*(each * growth for each in self.shares), share], rows
        self.slabs = {node: slab * growth for node, slab in self.slabs.items()}
        self.slabs.update((node, pitch * share) for node, pitch in links if pitch is not None)
        return True

    def may_hoist(self, step: Step, kept_in_place: Collection[Node]) -> bool:
        """Whether a step that comes after the members is free to run before them."""
        node, written = step.target.node, {member.target.node for member in self.steps}
        is_pure = isinstance(node, (Map, Assemble)) and step.kernel is not None and not step.store
        is_used = any(node in _nodes(member) for member in self.steps)
        return is_pure and not (is_used or node in kept_in_place or written & {*_nodes(step)})

    def finish(self, uses: Counter[Node], kept: Collection[Node]) -> list[Step]:
        row_bytes = sum(slab * node.dtype.size for node, slab in self.slabs.items())
        total = row_bytes * self.rows
        if expected(total) < 3 * _BLOCK_BYTES:
            return self.steps
        shares = [step.bundle * share for step, share in zip(self.steps, self.shares)]
        grain = max(
            -(-step.grain // max(hint(share), 1)) for step, share in zip(self.steps, shares)
        )
        per_block = most(_BLOCK_BYTES // most(row_bytes * grain, 1), 1) * grain
        blocks = (self.rows + per_block - 1) // per_block
        units = least(most(blocks, 1), _MOST_UNITS)
        inside = Counter(node for step in self.steps for node in _nodes(step))
        scratch = [n for n in self.slabs if inside[n] == uses[n] and n not in kept]
        # The last target is never scratch, and so becomes that of the whole step.
        shared = [
            n for n in dict.fromkeys([self.steps[-1].target.node, *inside]) if n not in scratch
        ]
        numbers = {node: number for number, node in enumerate([*shared, *scratch])}
        integers = [blocks, units, *(self.slabs[n] * per_block * n.dtype.size for n in scratch)]
        members = []
        for step, share in zip(self.steps, shares):
            words = [
                word
                for node, offset, *_ in (step.target, *step.sources)
                for word in (numbers[node], offset * node.dtype.size)
            ]
            integers += [step.units, share * per_block, *words, *step.integers]
            assert step.kernel is not None
            members.append(Member(type(step.kernel), step.kernel, len(words) + len(step.integers)))
        rooms = [Node(n.dtype, (units, self.slabs[n] * per_block), None) for n in scratch]
        target, *sources = (node.whole for node in (*shared, *rooms))
        step = Step(
            ChainSpec(tuple(members), len(numbers), len(scratch)),
            target,
            sources,
            integers,
            f"by blocks: {'; '.join(step.description for step in self.steps)}",
            max(self.steps, key=lambda step: hint(step.nanoseconds)).frame,
            units,
            sum(step.nanoseconds for step in self.steps),
        )
        return [step]


def _may_join(step: Step, kept_in_place: Collection[Node]) -> bool:
    node = step.target.node
    has_blocks = step.grain == 1 or expected(step.units) >= LEAST_BLOCKS * step.grain
    return (
        bool(step.pitches) and has_blocks and not (isinstance(node, Leaf) or node in kept_in_place)
    )


def chained(
    steps: Sequence[Step], outputs: Collection[Node], reuses: dict[Node, Node]
) -> Iterator[Step]:
    """A node that overwrites another is in no chain, since a later block may read that other."""
    uses = Counter(node for step in steps for node in _nodes(step))
    kept, chain = {*outputs, *reuses.values()}, None
    pending = deque(steps)
    while pending:
        may_join = _may_join(step := pending.popleft(), reuses)
        if chain and may_join and chain.take(step):
            continue
        # A step that prepares the next member's other operand goes first, and breaks no chain.
        if chain and pending and _may_join(pending[0], reuses) and chain.may_hoist(step, reuses):
            if chain.take(pending[0]):
                pending.popleft()
                yield step
                continue
        if chain:
            yield from chain.finish(uses, kept)
        chain = _Chain(step) if may_join else None
        if not chain:
            yield step
    if chain:
        yield from chain.finish(uses, kept)
