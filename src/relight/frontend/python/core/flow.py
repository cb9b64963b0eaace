"""Builds structured control flow out of jumps.

A path that jumps leaves an *end*: the block that it got to, its variables, and the label that it
is bound for. The branches above an end stay open. Landing on a label threads its ends' values out
through those branches, and where other ends are in the way, a flag sorts them out again.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from relight.errors import Span
from relight.frontend.builder import Builder
from relight.frontend.context import Context
from relight.frontend.python.inference.bounds import are_related
from relight.frontend.python.inference.facts import Facts
from relight.ir import kinds
from relight.ir.graph import Block, Graph, Node, Value
from relight.types.structural import BOOL, Type, union
from relight.types.subtyping import is_subtype
from relight.values.conformance import type_of

# A variable, and the steps from it: `.name` for an attribute, `[` and a key for an item.
Place = tuple[Hashable, ...]

# How far a statement may sink into the branches of earlier ones, before a flag brings it back.
_MOST_SINKING = 8


class PathEnded(Exception):
    """Control cannot get any further: it has jumped, or raised."""


class Label:
    """The target of a jump. With `is_if`, it joins the arms of an `if` statement."""

    def __init__(self, is_if: bool = False) -> None:
        self.is_if = is_if


class Binding(NamedTuple):
    """A variable. Its `type` may be narrower than its `value`'s. With `is_set`, it may be unset."""

    value: Value
    type: Type
    span: Span
    is_set: Value | None = None
    # The block where an `if` left the variable unset on some path, and that block's length then.
    gap: tuple[Block, int] | None = None


class Belief(NamedTuple):
    """The type that a test or an assignment found in a place such as `self.x`."""

    type: Type
    # Whether nothing that could change the place has run since.
    is_certain: bool


@dataclass
class Scope:
    variables: dict[Hashable, Binding] = field(default_factory=dict)
    # Variables that a loop assigns but does not carry. Reading one makes these facts hold.
    uncarried: dict[Hashable, frozenset[Hashable]] = field(default_factory=dict)
    beliefs: dict[Place, Belief] = field(default_factory=dict)
    # In `__init__`, the attributes that have been assigned.
    initialised: frozenset[str] = frozenset()

    def copy(self) -> Scope:
        parts = self.variables.copy(), self.uncarried.copy(), self.beliefs.copy()
        return Scope(*parts, self.initialised)


class End(NamedTuple):
    label: Label
    block: Block
    scope: Scope
    value: Value | None = None


class Group(NamedTuple):
    """All the ends for one label, merged. `flag` says whether one of them was reached."""

    label: Label
    scope: Scope
    value: Value | None
    flag: Value


def ancestry(block: Block) -> Iterator[Block]:
    place: Block | None = block
    while place:
        yield place
        place = place.owner.block if place.owner else None


def home_of(value: Value) -> Block:
    home = value.definer.block if isinstance(value.definer, Node) else value.definer
    assert home
    return home


class Flow(Builder):
    def __init__(self, context: Context, graph: Graph, span: Span, facts: Facts) -> None:
        super().__init__(context, graph, span)
        self.graph = graph
        self.facts = facts
        self.scope = Scope()
        self.ends: list[End] = []
        # Values of union type for which an unfit alternative is an error only at run time,
        # since the program may know that it never turns up.
        self.lenient: set[Value] = set()
        # The variables that branches gave unrelated types, for the sake of error messages.
        self.conflicts: dict[Value, tuple[Hashable, Binding, Binding]] = {}
        self._pool: dict[Hashable, Value] = {}

    def pooled(self, key: Hashable, make: Callable[[], Node]) -> Value:
        """The one node for a constant, at the top of the graph, where all paths see it."""
        if key not in self._pool:
            node = make()
            node.block = self.graph
            self.graph.nodes.insert(len(self._pool), node)
            self._pool[key] = node.output
        return self._pool[key]

    def constant(self, value: Any, type_: Type | None = None) -> Value:
        if isinstance(value, list):
            return super().constant(value, type_)
        is_atom = value is None or type(value) in (bool, int, float, complex, str)
        exact = type_of(value) if is_atom or type_ is None else type_
        key = exact, repr(value) if is_atom and value == value else id(value)
        return self.pooled(key, lambda: Node.constant(value, exact))

    def uninitialized(self, type_: Type) -> Value:
        return self.pooled(type_, lambda: Node(kinds.UNINITIALIZED, (), [type_]))

    def cast(self, value: Value, type_: Type) -> Value:
        result = super().cast(value, type_)
        if value in self.lenient:
            self.lenient.add(result)
        if value in self.conflicts:
            self.conflicts[result] = self.conflicts[value]
        return result

    def leave(self, label: Label, value: Value | None = None) -> NoReturn:
        self.ends.append(End(label, self.block, self.scope, value))
        raise PathEnded

    def reach(self, label: Label, action: Callable[[], Value | None]) -> None:
        """Compiles `action`, and if control gets through it, jumps with its result."""
        with contextlib.suppress(PathEnded):
            self.leave(label, action())

    def resume(self, end: End) -> Value | None:
        self.block, self.scope = end.block, end.scope
        return end.value

    def take(self, label: Label) -> End | None:
        """Removes the one end that is bound for `label`."""
        found = next((end for end in self.ends if end.label is label), None)
        self.ends = [end for end in self.ends if end is not found]
        return found

    def take_within(self, block: Block) -> list[End]:
        inside = [end for end in self.ends if block in ancestry(end.block)]
        self.ends = [end for end in self.ends if block not in ancestry(end.block)]
        return inside

    def fork(self, condition: Value) -> tuple[End | None, End | None]:
        """The paths on which `condition` is true and false. A constant has only one."""
        label = Label()
        if condition.is_constant:
            here = End(label, self.block, self.scope)
            return (here, None) if condition.constant else (None, here)
        node = self.emit(kinds.IF, [condition], ())
        yes, no = node.add_block(), node.add_block()
        return End(label, yes, self.scope.copy()), End(label, no, self.scope)

    def require(self, condition: Value, otherwise: Label) -> None:
        self.go_on(*self.fork(condition), otherwise)

    def go_on(self, onward: End | None, away: End | None, label: Label) -> None:
        if away:
            self.ends.append(away._replace(label=label))
        if not onward:
            raise PathEnded
        self.resume(onward)

    def join(
        self, root: Block, arms: Sequence[tuple[End | None, Callable[[], Value | None]]]
    ) -> Value | None:
        """Compiles an action on each path that exists, and goes on where they meet."""
        done = Label()
        for end, action in arms:
            if end:
                self.resume(end)
                self.reach(done, action)
        return self.land(done, root)

    def when(self, condition: Value, action: Callable[[], object]) -> None:
        root, (yes, no) = self.block, self.fork(condition)
        self.join(root, [(yes, lambda: _dropping(action())), (no, lambda: None)])

    def choose(
        self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        root, (yes, no) = self.block, self.fork(condition)
        result = self.join(root, [(yes, then), (no, otherwise)])
        assert result
        return result

    def gather(self, *labels: Label) -> None:
        """Leaves at most one end for each of `labels`."""
        for label in labels:
            blocks = [end.block for end in self.ends if end.label is label]
            if len(blocks) > 1:
                shared = set.intersection(*(set(ancestry(block)) for block in blocks))
                self._consolidate(next(b for b in ancestry(blocks[0]) if b in shared))

    def land(self, label: Label, root: Block) -> Value | None:
        """Goes on from where the jumps to `label` meet: in `root`, unless other ends are open."""
        if all(end.label is label or root not in ancestry(end.block) for end in self.ends):
            self._consolidate(root)
        self.gather(label)
        if end := self.take(label):
            return self.resume(end)
        raise PathEnded

    def land_with_value(self, label: Label, root: Block) -> Value:
        result = self.land(label, root)
        assert result
        return result

    def flatten(self, root: Block) -> None:
        """Keeps a long run of early exits from nesting ever deeper under `root`."""
        if root not in [block for block, _ in zip(ancestry(self.block), range(_MOST_SINKING))]:
            here = Label()
            self.ends.append(End(here, self.block, self.scope))
            self._consolidate(root)
            self.land(here, self.block)

    def _consolidate(self, target: Block) -> None:
        ends = self.take_within(target)
        if len(ends) == 1 and ends[0].block is target:
            self.ends += ends
        elif ends:
            groups = self.merge(target, ends)
            self.block = target
            self.dispatch(groups)

    def dispatch(self, groups: Sequence[Group]) -> None:
        """Leaves an end for each group. One of them has been reached, so the last needs no test."""
        for group in groups:
            block = self.block
            if group is not groups[-1]:
                node = self.emit(kinds.IF, [group.flag], ())
                block, self.block = node.add_block(), node.add_block()
            self.ends.append(End(group.label, block, group.scope, group.value))

    def merge(self, target: Block, ends: Sequence[End], others: Sequence[End] = ()) -> list[Group]:
        """A group for each label, with its values in `target`. No flag is set at `others`."""
        groups = []
        for label in dict.fromkeys(end.label for end in ends):
            own = [end for end in ends if end.label is label]
            flags = {end.block: self.constant(end.label is label) for end in (*ends, *others)}
            value, given = None, {end.block: end.value for end in own if end.value}
            if len(given) == len(own):
                value = self.thread(target, given, self.facts.unify(v.type for v in given.values()))
            scope = self._merged_scope(target, own)
            groups.append(Group(label, scope, value, self.thread(target, flags, BOOL)))
        return groups

    def _merged_scope(self, target: Block, ends: Sequence[End]) -> Scope:
        scopes, result = [end.scope for end in ends], Scope()
        result.initialised = frozenset.intersection(*(scope.initialised for scope in scopes))
        for scope in scopes:
            for key, wanted in scope.uncarried.items():
                result.uncarried[key] = result.uncarried.get(key, frozenset()) | wanted
        for place in scopes[0].beliefs:
            held = [scope.beliefs[place] for scope in scopes if place in scope.beliefs]
            if len(held) == len(scopes):
                is_certain = all(belief.is_certain for belief in held)
                result.beliefs[place] = Belief(union(belief.type for belief in held), is_certain)
        visible = set(ancestry(target))
        for key in dict.fromkeys(key for scope in scopes for key in scope.variables):
            first = scopes[0].variables.get(key)
            is_same = all(scope.variables.get(key) is first for scope in scopes)
            if first and is_same and not first.is_set and home_of(first.value) in visible:
                result.variables[key] = first
            elif key not in result.uncarried:
                result.variables[key] = self._merged_variable(target, ends, key)
        return result

    def _merged_variable(self, target: Block, ends: Sequence[End], key: Hashable) -> Binding:
        found = {end.block: end.scope.variables[key] for end in ends if key in end.scope.variables}
        first, *rest = bindings = list(found.values())
        type_ = self.facts.unify(binding.type for binding in bindings)
        is_one_value = all(binding.value is first.value for binding in rest)
        stored = first.value.type if is_one_value else type_
        given = {block: self.stored_as(binding, stored, block) for block, binding in found.items()}
        value = self.thread(target, given, stored)
        for binding in rest:
            if not is_one_value and not are_related(first.type, binding.type):
                self.conflicts[value] = key, first, binding
        if len(found) == len(ends) and not any(binding.is_set for binding in bindings):
            return Binding(value, type_, first.span)
        flags = {end.block: self.is_set(found.get(end.block)) for end in ends}
        is_set = self.thread(target, flags, BOOL)
        has_gap = len(found) < len(ends) or any(binding.gap for binding in bindings)
        gap = (
            (target, len(target.nodes) - self._pooled_in(target))
            if has_gap and ends[0].label.is_if
            else None
        )
        return Binding(value, type_, first.span, is_set, gap)

    def _pooled_in(self, block: Block) -> int:
        return len(self._pool) if block is self.graph else 0

    def mark(self) -> tuple[Block, int]:
        """Where the next node goes."""
        return self.block, len(self.block.nodes) - self._pooled_in(self.block)

    def nodes_since(self, mark: tuple[Block, int]) -> list[Node]:
        block, count = mark
        return block.nodes[count + self._pooled_in(block) :]

    def roll_back(self, mark: tuple[Block, int], scope: Scope) -> None:
        """Takes back what has been compiled since `mark`."""
        self.take_within(mark[0])
        for node in reversed(self.nodes_since(mark)):
            node.remove()
        self.block, self.scope = mark[0], scope

    def is_set(self, binding: Binding | None) -> Value:
        return (binding and binding.is_set) or self.constant(binding is not None)

    def stored_as(self, binding: Binding, type_: Type, block: Block) -> Value:
        """The variable's value with a type that fits `type_`, at the end of `block`."""
        if is_subtype(binding.value.type, type_):
            return binding.value
        with self.inside(block):
            return self.cast(binding.value, binding.type)

    def thread(self, target: Block, given: Mapping[Block, Value], type_: Type) -> Value:
        """A value in `target` that is the given one, whichever of those blocks has run."""
        below: dict[Block, Node] = {}
        for leaf in given:
            for block in ancestry(leaf):
                if block is target:
                    break
                assert block.owner and block.owner.block
                below[block.owner.block] = block.owner

        def value_in(block: Block) -> Value | None:
            if block not in below:
                return given.get(block)
            return self._output(below[block], [*map(value_in, below[block].blocks)], type_)

        result = value_in(target) or self.uninitialized(type_)
        if not self.lenient.isdisjoint(given.values()):
            self.lenient.add(result)
        return result

    def _output(self, branch: Node, values: list[Value | None], type_: Type) -> Value:
        (only, *others) = dict.fromkeys(filter(None, values))
        if not others and home_of(only) not in branch.blocks:
            return only
        if values == [self.constant(True), self.constant(False)] and type_ is BOOL:
            return branch.inputs[0]
        returned = [value or self.uninitialized(type_) for value in values]
        for position, output in enumerate(branch.outputs):
            held = [block.returns[position] for block in branch.blocks]
            if held == returned and output.type == type_:
                return output
        for block, value in zip(branch.blocks, returned):
            block.add_return(value)
        return branch.add_output(type_, only.name)


def _dropping(result: object) -> None:
    """Discards the result of an action, since a statement has no value."""
