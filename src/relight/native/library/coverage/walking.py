"""Follows a host program with forms for its values, and covers each site that it can reach.

At each point it has a few *states*, one for each skeleton of the live values. It takes both ways of
a branch whose condition is free, and repeats a loop until its states stop changing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from relight.interpreter.structure import outputs_of_success
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, method_of
from relight.ir.graph import Block, Node, Value, kept_output
from relight.native.host.liveness import Liveness
from relight.native.host.operations import written_by
from relight.native.host.operators.string_letters import is_only_for_ascii
from relight.native.host.program import Draft
from relight.native.library.coverage import host_notices
from relight.native.library.coverage.containers import (
    SETTERS,
    Alternatives,
    Containers,
    is_known,
    may_have_type,
)
from relight.native.library.coverage.forms import (
    Box,
    Free,
    Outcome,
    Shaped,
    T,
    Unknown,
    copied,
    is_object,
    is_tuple,
    joined,
    listed,
    merged,
    renewed,
    skeleton_of,
)
from relight.native.library.coverage.paths import Call
from relight.native.library.coverage.structure_rules import StructureRules
from relight.native.library.coverage.tensor_rules import TensorRules
from relight.native.library.coverage.world import (
    Gap,
    TooManyFormsError,
    World,
    any_of,
    choices,
    is_plain,
    item_type,
)
from relight.ops.registry.traits import Trait
from relight.passes.effects import traits_of
from relight.passes.inlining import compiled_callee
from relight.passes.outlining.outline import OUTLINED
from relight.passes.outlining.preparation import reachable_nodes
from relight.passes.outlining.variation import is_tensor_work
from relight.tensor.budget import spend
from relight.types import structural as types
from relight.types.structural import ListType, TupleType
from relight.values.objects import UNINITIALIZED

# Past `_MANY_STATES`, values that hold no tensor are widened to their types. Past `_MOST_STATES`,
# lists of tensors are pooled, and if that is not enough the walk gives up.
_MANY_STATES, _MOST_STATES = 16, 256
_UNBOUNDED_TRIPS = (1 << 63) - 1
# How many items a list is tried with, if an operator needs its length and no example gives that.
_MOST_LENGTH = 4
# How many calls of a site are also covered with two of their tensors on one storage.
_MOST_ALIASED = 4


class Covered(Protocol):
    """What the walker needs of a site."""

    def relevant(self, state: Box) -> Box: ...

    def outcomes(self, call: Call) -> Sequence[Outcome]: ...


class Callees(Protocol):
    def of_region(self, function: Function) -> Covered: ...

    def of_node(self, function: Function, node: Node) -> Covered: ...


class State(NamedTuple):
    """`start` has the parts of the arguments. Each of `frames` has the values of one function."""

    start: Outcome
    heap: Box
    frames: tuple[Box, ...]

    def get(self, value: Value) -> Any:
        if value.is_constant:
            found = value.constant
        else:
            found = self.frames[-1].items.get(value, UNINITIALIZED)
        # An object stays itself, since only some of its slots are state.
        return (
            self.heap.items.get(id(found), found) if isinstance(found, (list, dict, set)) else found
        )

    def define(self, values: Iterable[Value], forms: Iterable[Any]) -> State:
        self.frames[-1].items.update([*zip(values, forms)])
        return self


def _every(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if not value.is_constant]


class Walker:
    """For one call of a host program. With `is_method`, its regions take a module first."""

    def __init__(self, world: World, callees: Callees, draft: Draft, is_method: bool) -> None:
        self._world, self._callees, self._draft, self._is_method = world, callees, draft, is_method
        self._containers, self._tensors = Containers(world), TensorRules(world)
        self._structures = StructureRules(world)
        self.gaps: list[Gap] = []
        self._active: list[tuple[Function, Liveness]] = []
        self._liveness: dict[Function, Liveness] = {}
        self._order: dict[Value, int] = {}
        # The outputs of the enclosing nodes that are assigned within them.
        self._held: list[Value] = []
        # For each enclosing `try`: the depth of its frame, and the states that its handler may get.
        self._handlers: list[tuple[int, list[State]]] = []
        self._raised: dict[Hashable, Outcome] = {}
        self._loops = 0

    def walk(self, function: Function, call: Call) -> list[Outcome]:
        start, call = copied((Outcome.at_start(call), call))
        args = (call.receiver, *call.args) if call.receiver else call.args
        ends = self._body(function, State(start, call.state, ()), args)
        returned = merged([state.start._replace(result=result) for state, result in ends])
        return [*returned, *self._raised.values()]

    def _body(
        self, function: Function, state: State, args: Sequence[Any]
    ) -> list[tuple[State, Any]]:
        graph = self._draft.graphs.get(function, function.graph)
        if function not in self._liveness:
            self._liveness[function] = Liveness(graph, _every)
        self._active.append((function, self._liveness[function]))
        entered = state._replace(frames=(*state.frames, Box(Function)))
        ends = self._block(graph, [entered.define(graph.parameters, args)])
        self._active.pop()
        return [(end._replace(frames=end.frames[:-1]), end.get(graph.returns[0])) for end in ends]

    def _merged(self, states: list[State], live: Iterable[Value]) -> list[State]:
        kept, order = {*live, *self._held}, self._order

        def with_each(widen: Callable[[Any, Value], Any], states: list[State]) -> list[State]:
            for state in states:
                items = state.frames[-1].items
                names = sorted(kept.intersection(items), key=lambda each: order.setdefault(each, 0))
                state.frames[-1].items = {name: widen(items[name], name) for name in names}
            return merged(states)

        states = with_each(lambda form, _: form, states)
        if len(states) > _MANY_STATES:
            wider = with_each(lambda form, of: _widened(form, of.type), [*map(copied, states)])
            # Widening loses the lengths of lists, so it has to gain something.
            states = min(states, wider, key=len)
        if len(states) > _MOST_STATES:
            states = with_each(self._pooled, states)
        if len(states) > _MOST_STATES:
            raise TooManyFormsError
        return states

    def _pooled(self, form: Any, value: Value) -> Any:
        if type(form) is Box and form.kind is list and not is_plain(value.type):
            self._world.pool(form, value, value.type)
        return form

    def _block(self, block: Block, states: list[State]) -> list[State]:
        liveness = self._active[-1][1]
        self._number(block.parameters)
        for node in block.nodes:
            if node.kind == kinds.CONSTANT or not states:
                continue
            spend(0)
            self._number(node.outputs)
            count = len(states)
            if node.blocks:
                states = self._compound(node, states)
            else:
                states = [each for state in states for each in self._node(node, state)]
            # Merging walks over all of each state, so a node that adds none is not worth it.
            if len(states) > (1 if node.blocks or OUTLINED in node.attributes else count):
                used = (each for each in node.outputs if each.uses)
                states = self._merged(states, [*liveness.after[node], *used])
        return states

    def _number(self, values: Iterable[Value]) -> None:
        for value in values:
            self._order.setdefault(value, len(self._order))

    def _through(self, block: Block, states: list[State], outputs: Sequence[Value]) -> list[State]:
        ends = self._block(block, states)
        return [end.define(outputs, map(end.get, block.returns)) for end in ends]

    def _compound(self, node: Node, states: list[State]) -> list[State]:
        if node.kind == kinds.LOOP:
            return self._loop(node, states)
        if node.kind == kinds.TRY:
            return self._try(node, states)
        if node.kind == kinds.WITH:
            return self._with(node, states)
        found = []
        for block, taken in zip(node.blocks, (True, False)):
            able = [copied(each) for each in states if each.get(node.inputs[0]) is not (not taken)]
            found += self._through(block, able, node.outputs)
        return found

    def _loop(self, node: Node, states: list[State]) -> list[State]:
        (body,), liveness = node.blocks, self._active[-1][1]
        index, *carried = body.parameters
        self._number(body.parameters)
        live = [*liveness.around[node], *carried]
        ends: list[State] = []
        is_counted = not (
            node.inputs[0].is_constant and node.inputs[0].constant == _UNBOUNDED_TRIPS
        )

        def next_trips(state: State, goes_on: Any, values: list[Any], may_end: bool) -> list[State]:
            if may_end or goes_on is not True:
                ended, results = copied((state, tuple(values)))
                ends.append(ended.define(node.outputs, results))
            return [] if goes_on is False else [state.define(carried, values)]

        pending = []
        for state in states:
            self._pool_what_grows(node, state)
            trips, goes_on, *initial = map(state.get, node.inputs)
            goes_on = False if type(trips) is int and trips < 1 else goes_on
            pending += next_trips(state, goes_on, initial, type(trips) is not int)
        heads: dict[Hashable, State] = {}
        self._loops += 1
        while pending := self._join_into(heads, self._merged(pending, live)):
            trips = [state.define([index], [Free(int, is_natural=True)]) for state in pending]
            pending = []
            for state in self._block(body, trips):
                goes_on, *values = map(state.get, body.returns)
                pending += next_trips(state, goes_on, values, is_counted)
        self._loops -= 1
        return ends

    @staticmethod
    def _join_into(heads: dict[Hashable, T], states: Sequence[T]) -> list[T]:
        """Joins the states into `heads`, and gives those that grew. None do at a fixed point."""
        found = []
        for state in states:
            known = heads.get(skeleton := skeleton_of(state))
            wider = joined(known, state) if known else state
            if wider is not known:
                heads[skeleton] = wider
                found.append(copied(wider))
        if len(heads) > _MOST_STATES:
            raise TooManyFormsError
        return found

    def _pool_what_grows(self, loop: Node, state: State) -> None:
        """Pools the containers that the loop changes, before it starts.

        Otherwise each would be exact in some states and pooled in others, and double their number.
        """
        for node in loop.within():
            for value in () if node.kind in (*SETTERS, kinds.SET_ATTR) else written_by(node):
                if type(box := state.get(value)) is Box and not is_object(box):
                    self._world.pool(box, value, value.type)

    def _try(self, node: Node, states: list[State]) -> list[State]:
        (block,), caught = node.blocks, [*map(copied, states)]
        kept = node.outputs[2 : len(node.outputs) - len(block.returns)]
        self._held += [*kept, *self._active[-1][1].after[node]]
        count = len(kept) + len(self._active[-1][1].after[node])
        self._handlers.append((len(states[0].frames), caught))
        ends = self._block(block, states)
        self._handlers.pop()
        del self._held[len(self._held) - count :]
        caught += map(copied, ends)
        for end in ends:
            outputs = outputs_of_success(node, [*map(end.get, block.returns)])
            end.define(*zip(*(pair for pair in zip(node.outputs, outputs) if pair[0] not in kept)))
        return ends + [each.define(node.outputs, [True, Unknown(types.ANY)]) for each in caught]

    def _with(self, node: Node, states: list[State]) -> list[State]:
        (block,), (manager,) = node.blocks, node.inputs
        class_: Any = manager.type
        self._held += (held := [manager, *self._active[-1][1].around[node]])
        entering, leaving = (method_of(class_, name) for name in ("__enter__", "__exit__"))
        begun = [
            after.define(block.parameters, [result])
            for state in states
            for after, result in self._body(entering, state, [state.get(manager)])
        ]
        ends = self._through(block, begun, node.outputs)
        del self._held[len(self._held) - len(held) :]
        return [
            after
            for end in ends
            for after, _ in self._body(leaving, end, [end.get(manager), None, None, None])
        ]

    def _note_failure(self, state: State) -> None:
        for depth, caught in self._handlers[-1:]:
            caught.append(copied(state._replace(frames=state.frames[:depth])))
        self._join_into(self._raised, [copied(state.start.raised())])

    def _node(self, node: Node, state: State) -> Iterator[State]:
        if node.kind == kinds.UNSUPPORTED or Trait.ONLY_RAISES in traits_of(node):
            if node.kind == kinds.UNSUPPORTED:
                self._note(
                    node, f"relight does not support {node.attributes.get('message', Kind.STRING)}"
                )
            self._note_failure(state)
        elif node.kind == kinds.KEEP:
            yield state.define([kept_output(node)], [state.get(node.inputs[0])])
            for depth, caught in self._handlers:
                caught.append(copied(state._replace(frames=state.frames[:depth])))
        elif OUTLINED in node.attributes:
            site = self._callees.of_region(node.attributes.get("callee", Kind.VALUE))
            yield from self._call_site(site, node, state, node.inputs, self._is_method)
        elif callee := compiled_callee(node):
            yield from self._call(callee, node, state)
        elif (found := self._plain(node, state)) is not None:
            for outputs in found:
                after, forms = copied((state, tuple(outputs))) if found[1:] else (state, outputs)
                yield after.define(node.outputs, forms)
        else:
            site = self._callees.of_node(self._active[-1][0], node)
            yield from self._call_site(site, node, state, [*dict.fromkeys(_every(node.inputs))])

    def _note(self, node: Node, reason: str) -> None:
        frames = node.frames(self._active[-1][0].display_name)
        self.gaps.append(Gap(reason, frames[-1] if frames else None))

    def _call(self, callee: Function, node: Node, state: State) -> Iterator[State]:
        args = [*map(state.get, node.inputs)]
        if not any(compiled_callee(each) is callee for each in reachable_nodes(callee.graph)):
            ends = self._body(callee, state, args)
            yield from (after.define(node.outputs, [result]) for after, result in ends)
            return
        # The calls of a recursive function are not told apart.
        world = self._world
        given, results = (world.pool(Box(list), (callee, part)) for part in ("given", "results"))
        world.add(given, tuple(args))
        if all(callee is not each for each, _ in self._active):
            for values in world.members(given, types.ANY):
                for after, result in self._body(callee, copied(state), values):
                    world.add(results, result)
                    yield after.define(node.outputs, [result])
        else:
            for result in world.members(results, types.ANY):
                yield copied(state).define(node.outputs, [result])

    def _call_site(
        self,
        site: Covered,
        node: Node,
        state: State,
        reads: Sequence[Value],
        is_method: bool = False,
    ) -> Iterator[State]:
        is_lone = OUTLINED not in node.attributes or _is_one_node(node)
        options = [self._options(node, state.get(each), each.type, is_lone) for each in reads]
        every = [*itertools.islice(itertools.product(*options), _MANY_STATES)]
        if (aliased := [each for args in every for each in _aliased(args)]) and _writes(node):
            every += aliased[:_MOST_ALIASED]
        for args in every:
            call = Call(args[0] if is_method else None, args[is_method:], site.relevant(state.heap))
            for outcome in site.outcomes(call):
                if (applied := outcome.applied(call, state)) is None:
                    continue
                result, after = applied
                if outcome.has_raised:
                    self._note_failure(after)
                else:
                    yield after.define(node.outputs, result if node.outputs[1:] else [result])

    def _options(self, node: Node, form: Any, type_: types.Type, is_lone: bool) -> list[Any]:
        """Forms that a recording can take, in the place of one that it cannot."""
        if type(form) is Unknown:
            return [*choices(type_ if form.type is types.ANY else form.type)]
        type_ = next(
            (each for each in types.alternatives(type_) if may_have_type(form, each)), type_
        )
        if not (is_lone and type(form) is Box and form.pool and isinstance(type_, ListType)):
            return [form]
        if OUTLINED not in node.attributes and written_by(node) and not is_tensor_work(node):
            return [form]
        found = [renewed(each) for each in form.pool.examples.values() if each.items] or [
            listed(renewed(item) for _ in range(length))
            for item in self._world.members(form.pool, item_type(type_))
            for length in range(1, _MOST_LENGTH + 1)
        ]
        if node in self._draft.without_code or OUTLINED in node.attributes:
            lengths = ", ".join(map(str, sorted({len(each.items) for each in found})))
            self._note(node, f"it needs to know the length of a list, and has only {lengths}")
        return found

    def _plain(self, node: Node, state: State) -> Alternatives | None:
        """None for a node that has to be recorded."""
        inputs = [*map(state.get, node.inputs)]
        if (found := self._structures.apply(node, state.heap, inputs)) is not None:
            return found
        if node in self._draft.without_code:
            if host_notices.stands_in_for(node):
                return [[any_of(each.type) for each in node.outputs]]
            return None
        if is_tensor_work(node):
            return self._tensors.apply(node, inputs)
        if written_by(node) and isinstance(inputs[0], (list, dict, set)):
            self._world.note_state(inputs[0])
        if is_only_for_ascii(node.kind) and not (type(inputs[0]) is str and inputs[0].isascii()):
            self._note(node, "it knows the case and the classes of ASCII characters only")
        self._world.need(inputs)
        return self._containers.apply(node, inputs, self._loops > 0)


def _aliased(args: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """The arguments with two tensors on one storage, for each two that a pool may have mixed up."""
    tensors = [(position, each) for position, each in enumerate(args) if type(each) is Shaped]
    for (_, first), (position, second) in itertools.combinations(tensors, 2):
        may_alias = first.dtype is second.dtype and first.memory.pools & second.memory.pools
        if may_alias and first.memory is not second.memory:
            yield (*args[:position], second._replace(memory=first.memory), *args[position + 1 :])


def _writes(node: Node) -> bool:
    """Whether the node, or the region that it calls, writes to a tensor."""
    callee = node.attributes.get("callee", Kind.VALUE) if OUTLINED in node.attributes else None
    nodes = reachable_nodes(callee.graph) if callee else [node]
    return any(value.type is types.TENSOR for each in nodes for value in written_by(each))


def _is_one_node(call: Node) -> bool:
    nodes = call.attributes.get("callee", Kind.VALUE).graph.walk()
    return sum(each.kind != kinds.CONSTANT for each in nodes) == 1


def _widened(form: Any, type_: types.Type) -> Any:
    if isinstance(type_, TupleType) and is_tuple(form):
        return tuple.__new__(type(form), [*map(_widened, form, type_.parts)])
    is_flag = type(form) is bool or form is UNINITIALIZED
    return (
        any_of(type_)
        if is_plain(type_) and not is_flag and (is_known(form) or type_.parts)
        else form
    )
