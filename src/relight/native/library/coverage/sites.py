"""Covers a function: by plans if a few will do, and otherwise by a host program and its sites."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from relight.errors import Error
from relight.interpreter.gradient_use import gradient_use
from relight.interpreter.structure import slot_of
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Node
from relight.native.dispatch.splitting import DataDependentError, Splitting, compares_tuples
from relight.native.host import program
from relight.native.host.excerpts import Excerpt
from relight.native.host.program import Draft
from relight.native.library.coverage import host_notices
from relight.native.library.coverage.exploration import Exploration, Explorer
from relight.native.library.coverage.forms import (
    Box,
    Outcome,
    fixed_sizes,
    joined,
    merged,
    renewed,
    skeleton_of,
)
from relight.native.library.coverage.notices import Notice
from relight.native.library.coverage.paths import Call, Plan, Recordings, Samples, free_numbers
from relight.native.library.coverage.walking import Walker
from relight.native.library.coverage.world import Gap, TooManyFormsError, World
from relight.ops.registry.traits import Trait
from relight.passes.effects import traits_of
from relight.passes.outlining import preparation
from relight.passes.outlining.preparation import NoOutlineError, reachable_nodes
from relight.passes.outlining.spans import nested_spans
from relight.passes.outlining.variation import is_tensor_work
from relight.types.nominal import ClassType
from relight.values.objects import Object

# Regions are split in turn, and so on, to this depth.
_MOST_DEPTH = 8
# How many entries of a site with a host program still get plans too, for speed. A stream's first
# call has one, and its later calls another.
_MOST_BESIDE_HOST = 2


class Host(NamedTuple):
    draft: Draft
    function: Function
    # Whether it is specialised for the dtypes and ranks of some tensors.
    is_special: bool = False


@dataclass
class Entry:
    """What serves the calls of one skeleton."""

    call: Call
    plans: list[Plan] = field(default_factory=list)
    raising_plans: list[Plan] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    written_arguments: set[int] = field(default_factory=set)
    # If a host program serves it: that, and the world's version when it was last walked.
    host: Host | None = None
    version: int = -1


class Site:
    """The variants of one function. If it `is_lone`, it is one node and cannot be split."""

    def __init__(
        self, world: World, function: Function, depth: int = 0, is_lone: bool = False
    ) -> None:
        self._world, self.function, self._depth, self._is_lone = world, function, depth, is_lone
        self.entries: dict[Hashable, Entry] = {}
        self.hosts: list[Host] = []
        self._callees: dict[Function | Node, Site] = {}

    def of_region(self, function: Function) -> Site:
        return self._callees.setdefault(function, Site(self._world, function, self._depth + 1))

    def of_node(self, function: Function, node: Node) -> Site:
        if node not in self._callees:
            self._callees[node] = Site(self._world, Excerpt(function, (), [node]), is_lone=True)
        return self._callees[node]

    def callee(self, host: Host, function: Function) -> Site | Notice:
        """What one of a host program's sites calls."""
        if not isinstance(function, Excerpt):
            return self.of_region(function)
        node = function.nodes[-1]
        if node in host.draft.without_code and not host_notices.stands_in_for(node):
            return self.of_node(function, node)
        return host_notices.notice_of(function)

    def with_callees(self) -> Iterator[Site]:
        yield self
        every = (self.callee(host, each) for host in self.hosts for each in host.draft.pool.callees)
        for site in dict.fromkeys(each for each in every if isinstance(each, Site)):
            yield from site.with_callees()

    @property
    def plans(self) -> list[Plan]:
        """In the order in which they are tried."""
        entries = self.entries.values()
        raising = (plan for each in entries if not each.host for plan in each.raising_plans)
        return [*(plan for each in entries for plan in each.plans), *raising]

    @property
    def gaps(self) -> list[Gap]:
        return [*dict.fromkeys(gap for each in self.entries.values() for gap in each.gaps)]

    @functools.cached_property
    def _nodes(self) -> list[Node]:
        return [*reachable_nodes(self.function.graph)]

    @functools.cached_property
    def _attributes(self) -> set[tuple[object, int]] | None:
        """The slots that it may read or assign, or None if it runs code that is unknown."""
        calls = (node for node in self._nodes if node.kind in (kinds.CALL_METHOD, kinds.WITH))
        if not all(node.kind != kinds.WITH or preparation.sets_grad_mode(node) for node in calls):
            return None
        owners = (node.inputs[0].type for node in self._nodes if node.kind == kinds.CALL_METHOD)
        if not all(isinstance(owner, ClassType) for owner in owners):
            return None
        accesses = (node for node in self._nodes if node.kind in (kinds.GET_ATTR, kinds.SET_ATTR))
        return {(node.inputs[0].type, slot_of(node)) for node in accesses}

    def relevant(self, state: Box) -> Box:
        """The parts of the state that it can reach."""
        used = self._attributes

        def is_reached(box: Box) -> bool:
            is_object = isinstance(box.kind, ClassType)
            return (
                used is None or not is_object or any((box.kind, slot) in used for slot in box.items)
            )

        return Box(state.kind, {key: box for key, box in state.items.items() if is_reached(box)})

    def outcomes(
        self, call: Call, apart: Hashable = None, is_extra: bool = False
    ) -> Sequence[Outcome]:
        """Covers the call. It shares plans with earlier ones of its skeleton and the same `apart`.

        A call that `is_extra` is also covered by a wider one, so it gets plans only for speed.
        """
        world, key = self._world, (skeleton_of(call), apart)
        entry, outer = self.entries.get(key), world.written_arguments
        wider = joined(entry.call, call) if entry else call
        if entry is None or wider is not entry.call:
            entry = self.entries[key] = self._covered(renewed(wider), is_extra)
        if entry.host and entry.version != world.version:
            world.written_arguments, entry.version = entry.written_arguments, world.version
            self._walk(entry, entry.host)
        world.written_arguments = outer | entry.written_arguments
        return entry.outcomes

    def _walk(self, entry: Entry, host: Host) -> None:
        walker = Walker(self._world, self, host.draft, entry.call.receiver is not None)
        try:
            found = walker.walk(host.function, entry.call)
        except TooManyFormsError:
            found = []
            walker.gaps.append(
                Gap("its values take too many different dtypes, ranks or structures")
            )
        entry.outcomes, entry.gaps = merged([*entry.outcomes, *found]), walker.gaps
        entry.written_arguments = self._world.written_arguments

    def _covered(self, call: Call, is_extra: bool) -> Entry:
        entry, function = Entry(call), self.function
        use = gradient_use(function, call.receiver)
        sample = Samples(self._world, call, {}).of(function, call.receiver)
        splitting = Splitting(sample, use, self._depth < _MOST_DEPTH, stands_alone=True)

        def explored(may_split: bool) -> Exploration:
            on_data = splitting.on_data if may_split else None
            asks = bool(use and (use.has_queries or use.by_weights))
            recordings = Recordings(self._world, function, call, on_data, asks)
            return Explorer(recordings, free_numbers(call), may_split).run()

        if not self._is_lone and not is_extra:
            entry.host = self._host_alone(splitting, sample.values)
        if len(self.entries) >= _MOST_BESIDE_HOST and not is_extra:
            entry.host = entry.host or self._general()
        if entry.host:
            return entry
        may_split = not self._is_lone and (not use or splitting.can_outline)
        try:
            found = explored(may_split)
        except DataDependentError:
            found = Exploration(wants_split=True)
        if found.wants_split and may_split and not is_extra:
            entry.host = self._split(splitting, found, has_gradients=bool(use))
            found = found if entry.host else explored(may_split=False)
        for path in found.paths:
            if path.plan and path.outcome and not (path.is_pinned and (entry.host or is_extra)):
                (entry.raising_plans if path.has_raised else entry.plans).append(path.plan)
                entry.written_arguments |= path.written_arguments
        outcomes = [path.outcome for path in found.paths if path.outcome]
        entry.outcomes = merged(outcomes, lambda each: fixed_sizes(each.boxes))
        entry.gaps = [] if is_extra else found.gaps
        return entry

    def _added(self, host: Host) -> Host:
        # One that is specialised has guards, and any other takes every call.
        self.hosts.insert(0 if host.is_special else len(self.hosts), host)
        return host

    def _host_alone(self, splitting: Splitting, values: tuple[object, ...]) -> Host | None:
        if not any(map(is_tensor_work, self._nodes)):
            return self._general() or self._node_by_node()
        special = (host for host in self.hosts if host.is_special and host.draft.fits(values))
        if host := next(special, None):
            return host
        drafted = splitting.host_alone()
        return self._added(Host(drafted, self.function, is_special=True)) if drafted else None

    def _general(self) -> Host | None:
        return next((host for host in self.hosts if not host.is_special), None)

    def _split(self, splitting: Splitting, found: Exploration, has_gradients: bool) -> Host | None:
        if host := self._general():
            return host
        if outlined := splitting.outlined(found.culprit):
            return self._added(Host(outlined[0], outlined[1].host))
        return None if has_gradients else self._node_by_node()

    def _node_by_node(self) -> Host | None:
        """A host program of the function as it is, in which each tensor operator is a site."""
        with contextlib.suppress(NoOutlineError, program.NoHostProgramError, Error):
            graph = preparation.prepared(self.function)
            preparation.drop_grad_modes(graph)
            sets_modes = any(
                Trait.SETS_MODE in traits_of(node) or preparation.sets_grad_mode(node)
                for node in reachable_nodes(graph)
            )
            if not (sets_modes or nested_spans(graph) or compares_tuples(self.function)):
                whole = self.function.derived(self.function.schema, graph)
                return self._added(Host(program.draft(whole, None, stands_alone=True), whole))
        return None


def assigned_slots(
    functions: Sequence[Function], objects: Sequence[Object]
) -> list[tuple[Object, int]]:
    """The slots of these objects that the functions' code assigns, going by their classes."""
    nodes = (node for each in functions for node in reachable_nodes(each.graph))
    assigned = {
        (node.inputs[0].type, slot_of(node)) for node in nodes if node.kind == kinds.SET_ATTR
    }
    return [
        (owner, slot)
        for owner in objects
        for slot in range(len(owner.slots))
        if (owner.type, slot) in assigned
    ]
