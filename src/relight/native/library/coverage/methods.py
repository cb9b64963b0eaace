"""Covers the methods of a library, for every state that calls of them can lead to."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from relight.errors import CompileError
from relight.ir import kinds
from relight.ir.function import Function
from relight.native.library.coverage.examples import Examples
from relight.native.library.coverage.forms import (
    Box,
    Memory,
    Walk,
    fixed_sizes,
    is_object,
    joined,
    merged,
    renewed,
    skeleton_of,
    walked,
)
from relight.native.library.coverage.paths import Call
from relight.native.library.coverage.sites import Site, assigned_slots
from relight.native.library.coverage.world import (
    Gap,
    StateGrewError,
    TooManyFormsError,
    World,
    any_of,
)
from relight.native.llvm.target import Target
from relight.passes.forks import without_forks
from relight.passes.outlining.preparation import reachable_nodes
from relight.passes.outlining.variation import is_tensor_work
from relight.tensor.core import Tensor
from relight.types.structural import ANY
from relight.values.objects import Object
from relight.values.traversal import reachable

# States of one skeleton that differ in their sizes get plans of their own, up to this many.
_MOST_APART = 3
# Past `_MANY_STATES`, the lists and dicts in a new state are pooled. Past the other, it gives up.
_MANY_STATES, _MOST_STATES = 8, 48
# How many skeletons of state are followed, of those that only a call that raises can leave.
_MOST_AFTER_ERRORS = 2


@dataclass(eq=False)
class Method:
    name: str
    function: Function
    receiver: Object | None
    # The run-time values of each example's arguments.
    calls: list[tuple[Any, ...]] = field(default_factory=list)

    def __post_init__(self) -> None:
        starts = (kinds.FORK, "prim::awaitable_nowait")
        if any(node.kind in starts for node in reachable_nodes(self.function.graph)):
            self.function = without_forks(self.function)

    @property
    def formals(self) -> Sequence[Any]:
        return self.function.schema.arguments[self.receiver is not None :]


class CoveredMethod:
    def __init__(self, world: World, method: Method) -> None:
        self.method, self.site = method, Site(world, method.function)
        self.examples = Examples(method.name, [each.type for each in method.formals], method.calls)
        self._has_tensors = any(map(is_tensor_work, reachable_nodes(method.function.graph)))
        self.exact = self.examples.exact() if self._has_tensors else []
        self.general = self.examples.general(world)
        # The forms of what it returns.
        self.results: list[Any] = []
        self.written_arguments: set[int] = set()
        # Whether an error in it may leave a state that is not covered.
        self.spoils_state = False

    @property
    def gaps(self) -> list[Gap]:
        formals = self.method.formals
        unseen = [
            Gap(f"no example has a tensor in `{formals[position].name}`, which is a `{type_}`")
            for position, type_ in self.examples.without_examples()
        ]
        for position, formal in enumerate(formals):
            if position in self.written_arguments and isinstance(formal.default, Tensor):
                unseen.append(Gap(f"it writes to `{formal.name}`, so a call has to give that"))
            if self._has_tensors and ANY in formal.type.walk():
                unseen.append(
                    Gap(f"an `Any` in `{formal.name}` has only the types of its examples")
                )
        if self.spoils_state:
            unseen.append(Gap("after an error in it, other calls may have no code until `reset`"))
        found = (gap for site in self.site.with_callees() for gap in site.gaps)
        return [*dict.fromkeys([*unseen, *found])]


class Coverage:
    """`settable` has the slots that the library's user may assign."""

    def __init__(
        self,
        root: Any,
        methods: Sequence[Method],
        settable: Sequence[tuple[Object, int]],
        target: Target,
    ) -> None:
        objects = [each for each in reachable(root) if isinstance(each, Object)]
        assigned = assigned_slots([each.function for each in methods], objects)
        for owner, slot in (*assigned, *settable):
            owner.make_volatile(slot)
        self._settable = settable
        state = {id(each): (each, sorted(each.volatile)) for each in objects if each.volatile}
        while True:
            self.world = World(target, state)
            self.methods = [CoveredMethod(self.world, each) for each in methods]
            try:
                self._follow_state()
            except StateGrewError:
                continue
            except TooManyFormsError:
                raise CompileError(
                    "the module's state takes too many dtypes, ranks or structures"
                ) from None
            sites = (site for each in self.methods for site in each.site.with_callees())
            if all(plan.reliance.is_valid for site in sites for plan in site.plans):
                break

    def _follow_state(self) -> None:
        world, initial = self.world, self.world.initial_state()
        self._states: dict[Hashable, dict[Hashable, Box]] = {}
        self._changes = 0
        self._after_errors: list[tuple[CoveredMethod, Box]] = []
        self._note(self._kept(initial))
        version = None
        while version != (world.version, self._changes):
            version, self._after_errors = (world.version, self._changes), []
            for covered in self.methods:
                world.written_arguments = covered.written_arguments
                for state in [each for group in self._states.values() for each in group.values()]:
                    self._call(covered, state)
                covered.written_arguments = world.written_arguments
            if version == (world.version, self._changes):
                self._note_errors()

    def _note_errors(self) -> None:
        """A method that replaces many attributes can leave any part of them replaced."""
        left = [(covered, self._kept(state)) for covered, state in self._after_errors]
        unknown = {skeleton_of(state) for _, state in left} - self._states.keys()
        for covered, state in left:
            if len(unknown) <= _MOST_AFTER_ERRORS or skeleton_of(state) not in unknown:
                self._note(state)
            else:
                covered.spoils_state = True

    def _call(self, covered: CoveredMethod, state: Box) -> None:
        site, relevant = covered.site, covered.site.relevant(state)
        for is_extra, forms in ((True, covered.exact), (False, covered.general)):
            for args in forms:
                call = Call(covered.method.receiver, renewed(args), relevant)
                for outcome in site.outcomes(call, fixed_sizes(relevant), is_extra):
                    if (applied := outcome.applied(call, state)) is None:
                        continue
                    if outcome.has_raised:
                        self._after_errors.append((covered, applied[1]))
                    else:
                        self._note(self._kept(applied[1]))
                        covered.results = merged([*covered.results, applied[0]])

    def _kept(self, state: Box) -> Box:
        # What a call has kept of its arguments is the instance's own copy.
        walk = Walk()
        for memory in walked(state).memories:
            walk.replaced[memory] = Memory(storage=memory.storage)
        state = cast(Box, walk.copy(state))
        for owner, slot in self._settable:
            state.items[id(owner)].items[slot] = _any_like(owner, slot)
        return state

    def _note(self, state: Box) -> None:
        if len(self._states) >= _MANY_STATES and skeleton_of(state) not in self._states:
            for position, box in enumerate(walked(state).boxes):
                if box is not state and not is_object(box):
                    self.world.pool(box, ("state", position))
        group = self._states.setdefault(skeleton_of(state), {})
        key = fixed_sizes(state)
        if None in group or (key not in group and len(group) >= _MOST_APART):
            key, others = None, [*group.values()]
            known = group.get(None) or merged(others)[0]
            group.clear()
            group[None] = known
            self._changes += known not in others
        wider = joined(group[key], state) if key in group else state
        if wider is not group.get(key):
            group[key] = wider
            self._changes += 1
        if len(self._states) > _MOST_STATES:
            raise TooManyFormsError


def _any_like(owner: Object, slot: int) -> Any:
    form = any_of(owner.type.slot_types[slot])
    form.examples = (owner.slots[slot],)
    return form
