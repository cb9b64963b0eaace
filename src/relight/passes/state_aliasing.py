"""Aliases among a module's attributes, for freezing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from relight.ir import kinds
from relight.ir.graph import Graph, Node, Value
from relight.passes.aliasing import WILDCARD, Aliases, Place
from relight.passes.effects import Effect, is_plain
from relight.tensor.composite import Composite
from relight.tensor.core import Tensor
from relight.values.conformance import type_of
from relight.values.objects import Object
from relight.values.traversal import reachable

Attribute = tuple[Object, str]


class StateAliases(Aliases):
    """The analysis of all the code that can reach some attributes, whose values are at hand.

    `accesses` holds every node that reads or assigns one of those attributes, none of which may
    hold an object. `exposed` holds the values that other code can reach.
    """

    def __init__(
        self, graphs: Iterable[Graph], accesses: Mapping[Node, Attribute], exposed: Iterable[Any]
    ) -> None:
        self._accesses = accesses
        self._exposed = tuple(exposed)
        self._existing: dict[int, set[Place]] = {}
        super().__init__(*graphs)

    def _solve(self, nodes: Sequence[tuple[Node, Effect]]) -> None:
        self._store([WILDCARD], self._locate(self._exposed))
        super()._solve(nodes)

    def never_changes(self, contents: Any) -> bool:
        """Whether no part of an attribute's or a constant's value can be written or told apart."""
        places = self._reach(self._locate(contents))
        return all(map(places.isdisjoint, (self._written, self._escaped, self._compared)))

    def may_write(self, attribute: Attribute) -> bool:
        """Whether anything that the attribute holds may be changed in place."""
        return not self._written.isdisjoint(self._reach([attribute]))

    def may_write_in(self, constant: Any) -> bool:
        return not self._written.isdisjoint(self._reach(self._locate(constant) - {WILDCARD}))

    def _locate(self, contents: Any) -> set[Place]:
        if isinstance(contents, Composite):
            return self._locate(contents.parts)
        if isinstance(contents, Tensor):
            return {id(contents.storage)}
        if isinstance(contents, tuple):
            return {place for item in contents for place in self._locate(item)}
        if not isinstance(contents, (list, dict)) and is_plain(type_of(contents)):
            return set()
        if id(contents) not in self._existing:
            is_container = isinstance(contents, (list, dict))
            places = self._existing[id(contents)] = {id(contents) if is_container else WILDCARD}
            for part in reachable(contents):
                if part is not contents:
                    self._store(places, self._locate(part))
        return self._existing[id(contents)]

    def _constant(self, value: Value) -> None:
        self._flow(value, self._locate(value.constant))

    def _attribute(self, node: Node) -> None:
        if node not in self._accesses:
            super()._attribute(node)
            return
        owner, name = attribute = self._accesses[node]
        # The attribute's own place also stands for whatever the caller may assign to it.
        self._store([attribute], {attribute} | self._locate(owner[name]))
        if node.kind == kinds.SET_ATTR:
            self._store([attribute], self._of(node.inputs[1]))
        else:
            self._flow(node.output, self._contents[attribute])
