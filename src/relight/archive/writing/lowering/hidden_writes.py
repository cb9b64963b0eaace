"""Finds the writes that PyTorch's removal of dead code would lose.

It drops a write to what is already in a list or a tuple, if that container is only returned or
joined: `a = [1]; rows = [a]; a.append(2); return rows` gives `[[1]]`. A use of the written value,
in a branch that is never taken, keeps the write.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from relight.archive.writing.lowering.survey import callee_of, written
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Block, Node, Value
from relight.types.structural import TENSOR, DictType, ListType, Type, UnionType, alternatives

_CONSTRUCTS = (kinds.LIST_CONSTRUCT, kinds.TUPLE_CONSTRUCT)


def _is_mutable(type_: Type) -> bool:
    return any(part is TENSOR or isinstance(part, (ListType, DictType)) for part in type_.walk())


def _holds_mutable(value: Value) -> bool:
    return any(map(_is_mutable, value.type.parts)) and not isinstance(value.type, UnionType)


class HiddenWrites:
    """Works on graphs before they are lowered."""

    def __init__(self) -> None:
        self._written: dict[Function, set[int]] = {}
        self._returned: dict[Function, set[int]] = {}
        self._order: dict[Node, int] = {}
        # From which place in that order on each value may be in a container.
        self._held_from: dict[Value, float] = {}

    def of(self, node: Node) -> list[Value]:
        """What the node writes to that may be in a container by then."""
        targets = self._targets(node)
        for target in targets:
            if target not in self._held_from:
                self._follow(target)
        return [each for each in targets if self._held_from[each] <= self._place(node)]

    def _place(self, node: Node) -> int:
        if node not in self._order:
            graph = _enclosing(node)[-1].block
            assert graph
            self._order.update((each, place) for place, each in enumerate(graph.walk()))
        return self._order[node]

    def _follow(self, target: Value) -> None:
        """Settles all of its aliases at once, since a long chain of writes has the same ones."""
        aliases, pending, earliest = {target}, [target], math.inf
        while pending:
            value = pending.pop()
            related = [each for each in self._aliased(value) if _is_mutable(each.type)]
            if any(_holds_mutable(each) and each.type != target.type for each in related):
                earliest = 0
            for user, index in value.uses:
                if not isinstance(user, Node):
                    continue
                if user.kind in _CONSTRUCTS or (index > 0 and written(user)):
                    loops = [each for each in _enclosing(user) if each.kind == kinds.LOOP]
                    earliest = min(earliest, self._place([user, *loops][-1]))
                else:
                    related += [each for each in user.outputs if value in self._aliased(each)]
            new = {each for each in related if target.type in alternatives(each.type)} - aliases
            aliases |= new
            pending += new
        self._held_from.update(dict.fromkeys(aliases, earliest))

    def _targets(self, node: Node) -> list[Value]:
        if callee := callee_of(node):
            if callee not in self._written:
                # A recursive function is refused only if it is reached.
                self._written[callee] = set()
                targets = [each for inner in callee.graph.walk() for each in self._targets(inner)]
                self._written[callee] = self._positions(callee, targets)
            return [node.inputs[position] for position in sorted(self._written[callee])]
        formals = node.schema.arguments if node.schema else ()
        pairs = zip(formals, node.inputs)
        return [v for f, v in pairs if f.is_written and _is_mutable(v.type)]

    def _positions(self, function: Function, values: list[Value]) -> set[int]:
        sources = self._sources(values)
        return {i for i, each in enumerate(function.graph.parameters) if each in sources}

    def _sources(self, values: list[Value]) -> set[Value]:
        """These, and all of which one may be an alias or a part."""
        found, pending = set[Value](), list(values)
        while pending:
            value = pending.pop()
            if value not in found and _is_mutable(value.type):
                found.add(value)
                pending += self._aliased(value)
        return found

    def _aliased(self, value: Value) -> Iterator[Value]:
        node = value.definer.owner if isinstance(value.definer, Block) else value.definer
        if node is None or node.kind in (kinds.LIST_CONSTRUCT, kinds.DICT_CONSTRUCT):
            return
        if callee := callee_of(node):
            if callee not in self._returned:
                self._returned[callee] = set()
                self._returned[callee] = self._positions(callee, list(callee.graph.returns))
            yield from (node.inputs[position] for position in self._returned[callee])
        elif node.schema and node.kind.startswith("aten::"):
            yield from node.inputs[:1] if any(each.alias for each in node.schema.returns) else ()
        else:
            yield from node.inputs
            yield from (each for block in node.blocks for each in block.returns)


def _enclosing(node: Node) -> list[Node]:
    """The node, and those around it from the inside out."""
    return [node, *_enclosing(node.block.owner)] if node.block and node.block.owner else [node]
