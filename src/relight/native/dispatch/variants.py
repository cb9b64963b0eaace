"""A dispatcher's site, with the plans and host programs that are its variants."""

from __future__ import annotations

import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from relight.interpreter.engine import PythonEngine
from relight.ir.function import Function
from relight.native.cpython.site import Binding, Site
from relight.native.dispatch.detours import note_detour
from relight.native.dispatch.outcomes import Compiled
from relight.native.executable import Executable, Service
from relight.native.host.excerpts import Excerpt
from relight.native.host.long_lists import ListsRead
from relight.native.host.prologue import Assumptions
from relight.native.regions.assumptions import Fit, Reliance, Values
from relight.native.regions.plan import Plan
from relight.native.regions.planning.eviction import count_to_evict
from relight.tensor.weights import add_weakly, living
from relight.values.objects import Object

if TYPE_CHECKING:
    from relight.native.dispatch.sharing import SharedCode

MOST_PLANS = 32
# The limit on the arenas and constants of one function's plans. Two of the largest may always stay.
MOST_ARENA_BYTES = 256 << 20
# Whether a variant is useful is judged by this many of the copies that have bound it.
_MOST_COUNTED = 32


def new_site(
    function: Function,
    receiver: Object | None,
    miss: Callable[[tuple[Any, ...], bool], Any],
    shares_arguments: bool,
) -> Site:
    """It holds `miss`, which is a dispatcher's method, weakly."""
    reference, skipped = weakref.WeakMethod(miss), bool(receiver)

    def handler(*values: Any) -> Any:
        method = reference()
        assert method
        return method(values[skipped:], True)

    schema = function.schema
    return Site(len(schema.arguments), handler, receiver, (), schema, shares_arguments)


def _site_of_excerpt(excerpt: Excerpt, python: PythonEngine) -> Site:
    def handler(*values: Any) -> Any:
        note_detour(excerpt)
        return python.compiled(excerpt)(*values)

    return Site(
        len(excerpt.reads),
        handler,
        frames=excerpt.frames if excerpt.is_call else (),
        schema=excerpt.schema,
        reaches_globals=excerpt.reaches_globals,
    )


class Runs:
    """Counts the calls that the bindings of one executable have answered."""

    def __init__(self) -> None:
        self.bindings: deque[weakref.ref[Binding]] = deque(maxlen=_MOST_COUNTED)

    def total(self) -> int:
        return sum(each.runs for each in living(self.bindings))


class Offer:
    """A variant that belongs to no one module. `python` runs the nodes with no native code."""

    def __init__(
        self, compiled: Compiled, regions: Mapping[Function, SharedCode], python: PythonEngine
    ) -> None:
        self.compiled, self.regions = compiled, regions
        # Its position among all that its function has had, from 1.
        self.number = 0
        self.runs = Runs()
        self.users: list[weakref.ref[Variants]] = []
        self._sites: dict[object, Site] = {}
        for each in compiled.executable.callees:
            if isinstance(each, Service):
                self._sites[each] = Site(each.arity, each.function, reaches_globals=False)
            elif isinstance(each, Excerpt):
                self._sites[each] = _site_of_excerpt(each, python)
        self._own_constants = compiled.plan.assumptions.own_constants if compiled.plan else {}
        # Most need nothing of the module, and then one binding serves all.
        self._common: Binding | None = None
        if not (regions or self._own_constants):
            self._common = self.bind({}, {})

    def bind(self, values: Values, regions: Mapping[object, Site]) -> Binding:
        if self._common:
            return self._common
        executable, sites = self.compiled.executable, {**self._sites, **regions}
        constants = [*executable.constants]
        for index, place in self._own_constants.items():
            constants[index] = values[place]
        binding = Binding(executable, [sites[each] for each in executable.callees], constants)
        self.runs.bindings.append(weakref.ref(binding))
        return binding

    def supersedes(self, other: Offer) -> bool:
        """Whether it was outlined because plans such as the other keep wasting work."""
        plan, compiled = other.compiled.plan, self.compiled
        return bool(
            compiled.supersedes and compiled.regions is not None and plan and plan.reads_data
        )


def surplus(offers: Iterable[Offer]) -> list[Offer]:
    """The oldest plans, which have to go if there are too many or they take too much memory."""
    tables = {each: each.compiled.plan.table for each in offers if each.compiled.plan}
    count = count_to_evict([*tables.values()], MOST_ARENA_BYTES) if len(tables) > 2 else 0
    return [*tables][: max(count, len(tables) - MOST_PLANS)]


class Variants:
    """The offers that one dispatcher has taken: the contents of its inline cache."""

    def __init__(self, site: Site, code: SharedCode) -> None:
        self.site, self._code = site, code
        # Oldest first. Of the threads that come to take an offer, only one puts it here.
        self.taken: dict[Offer, object] = {}
        self._plans: dict[Offer, tuple[Binding, Reliance]] = {}
        # What each host program assumes of the tensors whose elements it works on.
        self.hosts: list[Assumptions] = []
        # The lists that the newest host program has to import, unless it calls regions.
        self.lists: ListsRead | None = None
        # Whether a caller could go on with a gradient that a plan has begun.
        self.leave_gradients = False
        self.is_outlined = False

    @property
    def plans(self) -> dict[Executable, Plan]:
        every = (offer.compiled for offer in [*self._plans])
        return {each.executable: each.plan for each in every if each.plan}

    def claim(self, offer: Offer) -> bool:
        """Whether this thread is the first to take it."""
        return self.taken.setdefault(offer, mine := object()) is mine

    def add_plan(self, offer: Offer, plan: Plan, fit: Fit) -> None:
        self.leave_gradients |= plan.leaves_gradients
        reliance = plan.assumptions.rely(fit)
        reliance.on_broken = functools.partial(self._drop, offer)
        add_weakly(offer.users, self)
        self._put_first(offer, offer.bind(fit.values, {}), reliance)
        self.drop_surplus()

    def _put_first(self, offer: Offer, binding: Binding, reliance: Reliance) -> None:
        self._plans[offer] = binding, reliance
        if reliance.is_valid:
            self.site.add_binding(binding)
        if not reliance.is_valid:
            self._drop(offer)

    def add_host(self, offer: Offer, regions: Mapping[object, Site]) -> None:
        compiled = offer.compiled
        assert compiled.draft
        self.site.add_binding(offer.bind({}, regions))
        self.hosts.append(compiled.draft.assumptions)
        self.lists = compiled.draft.lists if compiled.regions is None else None
        if compiled.regions is not None:
            self.is_outlined = True
            # It fits every call, so plans go before it, unless they keep wasting work.
            for earlier, held in self._plans.copy().items():
                if offer.supersedes(earlier):
                    self._drop(earlier)
                else:
                    self.site.remove(earlier.compiled.executable)
                    self._put_first(earlier, *held)

    def prepare_host(self, values: tuple[Any, ...]) -> bool:
        """Whether a host program was made for such values. If so, it may now write to them."""
        fitting = [each for each in self.hosts if each.hold_for(values)]
        for assumptions in fitting:
            assumptions.prepare_writes(values)
        return bool(fitting)

    def clear(self) -> None:
        self.taken.clear()
        self._plans.clear()
        self.site.clear()

    def drop_surplus(self) -> None:
        for offer in surplus([*self._plans]):
            self._drop(offer)

    def _drop(self, offer: Offer) -> None:
        self._plans.pop(offer, None)
        self.site.remove(offer.compiled.executable)
        self.taken.pop(offer, None)
        if not self._code.family.has_copies:
            self._code.withdraw(offer)
