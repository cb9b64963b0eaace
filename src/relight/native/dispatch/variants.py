"""A dispatcher's site, with the plans and host programs that are its variants."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from relight.interpreter.engine import PythonEngine
from relight.ir.function import Function
from relight.native.cpython.site import Site
from relight.native.dispatch.detours import note_detour
from relight.native.dispatch.outcomes import Compiled
from relight.native.executable import Executable
from relight.native.host.excerpts import Excerpt
from relight.native.host.long_lists import ListsRead
from relight.native.host.samples import Assumptions
from relight.native.regions.plan import Plan
from relight.native.regions.planning.table import excess
from relight.values.objects import Object

MOST_PLANS = 32
# The limit on the arenas and constants of one function's plans. Two of the largest may always stay.
MOST_ARENA_BYTES = 256 << 20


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


def callee_sites(
    executable: Executable, regions: Mapping[Function, Site], python: PythonEngine
) -> list[Site]:
    """Those of a host program. `python` runs the nodes that it leaves to the Python engine."""
    return [
        _site_of_excerpt(each, python) if isinstance(each, Excerpt) else regions[each]  # type: ignore[index]
        for each in executable.callees
    ]


class Variants:
    def __init__(self, site: Site) -> None:
        self.site = site
        # Oldest first.
        self.plans: dict[Executable, Plan] = {}
        # What each host program assumes of the tensors whose elements it works on.
        self.hosts: list[Assumptions] = []
        # The lists that the newest host program has to import, unless it calls regions.
        self.lists: ListsRead | None = None
        # Whether a caller could go on with a gradient that a plan has begun.
        self.leave_gradients = False
        self.is_outlined = False

    def add_plan(self, plan: Plan) -> None:
        self.leave_gradients |= plan.leaves_gradients
        plan.install(self.site)
        self.plans[plan.executable] = plan
        plan.assumptions.on_broken = functools.partial(self._drop, plan.executable)
        plan.table.watch_growth(self._drop_oldest)
        if not plan.assumptions.hold:
            self._drop(plan.executable)
        self._drop_oldest()

    def add_host(self, compiled: Compiled, callees: list[Site]) -> None:
        assert compiled.draft
        self.site.add(compiled.executable, callees)
        self.hosts.append(compiled.draft.assumptions)
        self.lists = compiled.draft.lists if compiled.regions is None else None
        if compiled.regions is not None:
            self.is_outlined = True
            # It fits every call, so plans go before it, unless they keep wasting work.
            for plan in [*self.plans.values()]:
                self._drop(plan.executable)
                if not (compiled.supersedes and plan.reads_data):
                    self.add_plan(plan)

    def prepare_host(self, values: tuple[Any, ...]) -> bool:
        """Whether a host program was made for such values. If so, it may now write to them."""
        fitting = [each for each in self.hosts if each.hold_for(values)]
        for assumptions in fitting:
            assumptions.prepare_writes(values)
        return bool(fitting)

    def clear(self) -> None:
        self.plans.clear()
        self.site.clear()

    def _drop_oldest(self) -> None:
        plans = list(self.plans.values())
        count = excess([plan.table for plan in plans], MOST_ARENA_BYTES)
        for plan in plans[: max(count, len(plans) - MOST_PLANS)]:
            self._drop(plan.executable)

    def _drop(self, executable: Executable) -> None:
        if self.plans.pop(executable, None):
            self.site.remove(executable)
