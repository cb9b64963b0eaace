"""Runs one function: by its site's variants if one fits, and otherwise in the Python engine.

A call that no variant fits is a *miss*. Misses make the function hot, and it is then compiled: on
another thread under `auto`, and before the call goes on under `native` or in `warmup`.
Throughout, `is_callee` means that the call comes from inside the program.
"""

from __future__ import annotations

import contextvars
import functools
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from relight.interpreter.engine import PythonEngine, as_program
from relight.interpreter.gradient_use import GradientUse
from relight.interpreter.tracking import run_tracked
from relight.ir.compiling import COMPILING, CompiledProperty
from relight.ir.pacing import ANSWERING
from relight.native.dispatch.detours import note_detour
from relight.native.dispatch.heat import Heat, HeatTable, Urgency
from relight.native.dispatch.outcomes import Options
from relight.native.dispatch.sharing import FamilyState, Role, SharedCode, hash_of_parameters
from relight.native.entry_protocol import MISS, Entry
from relight.native.regions.sample import Sample
from relight.native.state_lock import HELD, StateLock
from relight.tensor.budget import may_plan
from relight.tensor.core import current_tape
from relight.values.objects import Object

if TYPE_CHECKING:
    from relight.native.dispatch.variants import Offer, Variants
    from relight.passes.state_writes import Verdict

# Set by `warmup`, whose caller waits for whatever its call needs.
WARMING_UP = contextvars.ContextVar("warming_up", default=False)

# How many answers to `may_write` are cached. Each holds for one setting of a module's flags.
_MOST_VERDICTS = 8
# A region may be outlined in turn, and so on, to this depth.
_MOST_DEPTH = 6
# With this many plans, or this many in a row that went unused, outlining is tried first.
_MANY_PLANS, _MANY_WASTED = 8, 4
# Of one function, for tensors of other dtypes or ranks.
_MOST_HOST_PROGRAMS = 8


def urgency_in(family: FamilyState, is_hot: bool = False) -> Urgency:
    if WARMING_UP.get():
        return Urgency.DEMANDED
    if family.mode == "native":
        return Urgency.EAGER
    return Urgency.HOT if is_hot else Urgency.COLD


class Dispatcher:
    """Its arguments leave out a method's module. It holds that weakly, and so do its variants, so
    that all are freed when the caller drops the module."""

    def __init__(
        self,
        code: SharedCode,
        receiver: Object | None,
        locks: Callable[[], tuple[StateLock, ...]] = tuple,
    ) -> None:
        self.code, self.locks = code, locks
        self.family, self.function, self._role = code.family, code.function, code.role
        self.history = code.history
        self._heats: HeatTable | None = None
        # The `hash_of_parameters` of its module, once known. A function's regions share this list.
        self._parameters: list[int] = []
        self._receiver = weakref.ref(receiver) if receiver else None
        # Its site's entry, once there is a variant. Callers may keep this list.
        self.entries: list[Entry] = []
        # The dispatchers of the regions that its host program calls.
        self.regions: list[Dispatcher] = []
        # The numbers of the last offers that it has considered.
        self._last_plan = self._last_host = 0
        self._verdicts: list[Verdict] = []

    @property
    def receiver(self) -> Object | None:
        return self._receiver() if self._receiver else None

    @property
    def heats(self) -> HeatTable:
        if self._heats is None:
            self._parameters[:] = self._parameters or [hash_of_parameters(self.receiver)]
            self._heats = self.code.heats(self._parameters[0])
        return self._heats

    @property
    def _leading(self) -> tuple[Object | None, ...]:
        return (self._receiver(),) if self._receiver else ()

    @property
    def _gradient_use(self) -> GradientUse | None:
        return self.code.gradient_use(self.receiver)

    @CompiledProperty
    def variants(self) -> Variants:
        from relight.native.dispatch import variants  # Only hot code pays for this.

        shares = self.family.shares_arguments
        site = variants.new_site(self.function, self.receiver, self._miss, shares)
        return variants.Variants(site, self.code)

    def with_regions(self) -> Iterator[Dispatcher]:
        yield self
        for region in self.regions:
            yield from region.with_regions()

    def may_write(self) -> bool:
        """Whether a call may change the module's state."""
        from relight.passes.state_writes import Verdict  # Only concurrent calls need it.

        with COMPILING:
            verdict = next((each for each in self._verdicts if each.holds), None)
            if not verdict and len(self._verdicts) < _MOST_VERDICTS:
                verdict = as_program(Verdict, self.function, self.receiver)
                self._verdicts.append(verdict)
            return verdict.may_write if verdict else True

    def clear(self) -> None:
        """Lets go of all that it has taken."""
        self._last_plan = self._last_host = 0
        for region in self.regions:
            region.clear()
        for held in (self.entries, self.regions, self._verdicts):
            held.clear()
        if variants := vars(self).pop("variants", None):
            variants.clear()

    def call(self, args: tuple[Any, ...], is_callee: bool = False) -> Any:
        if self._must_be_plain(is_callee):
            return self.run(self.family.plain, args, is_callee)
        for entry in self.entries:
            if (result := entry(args, None)) is not MISS:
                return result
        return self._miss(args, is_callee)

    def run(self, python: PythonEngine, args: tuple[Any, ...], is_callee: bool = False) -> Any:
        if not is_callee:
            HELD.set(HELD.get() + self.locks())
        compiled = python.compiled(self.function)
        if (is_callee and self._role is not Role.REGION) or self._gradient_use is None:
            return compiled(*self._leading, *args)
        tracked = functools.partial(run_tracked, self._gradient_use, compiled, self._leading, args)
        # A region's tape has to end with it.
        return contextvars.copy_context().run(tracked) if is_callee else tracked()

    def _must_be_plain(self, is_callee: bool) -> bool:
        """Whether the call has to run in Python alone, as a callee must where gradients matter.

        The caller's gradient tape cannot see into native code, and a plan's own tape ends with
        the plan, so the caller could not go on with it. Outlining cuts through no tape.
        """
        if self.family.is_plain or not is_callee or self._role is not Role.FUNCTION:
            return self.family.is_plain
        return bool(current_tape() or (self.entries and self.variants.leave_gradients))

    def _miss(self, args: tuple[Any, ...], is_callee: bool) -> Any:
        if (result := self._take_and_call(args, is_callee)) is not MISS:
            return result
        heat, family = self.heats.of(args), self.family
        self.history.note_arguments(args)
        note_detour(self)
        if (result := self.compile_and_call(args, is_callee, heat)) is not MISS:
            return result
        python = family.driving if heat.is_refused else family.cold
        start, doubt = time.perf_counter(), heat.take_doubt()
        try:
            ANSWERING.append(None)
            result = self.run(
                family.plain if self._must_be_plain(is_callee) else python, args, is_callee
            )
        finally:
            del ANSWERING[-1:]
        if doubt:
            # The call has succeeded, so the error in recording it was a refusal.
            heat.note_refusal(doubt)
        heat.note_call(time.perf_counter() - start)
        return result

    def compile_and_call(self, args: tuple[Any, ...], is_callee: bool, heat: Heat) -> Any:
        """Takes a step towards compiled code. Gives `MISS` unless such code has made the call."""
        code, heats = self.code, self.heats
        urgency = urgency_in(self.family, heats.is_hot or self._role is Role.REGION)
        waits = urgency >= Urgency.EAGER
        if (result := self._take_and_call(args, is_callee)) is not MISS:
            return result
        if waits:
            code.cancel()
            if code.offers and not (self.entries or heat.is_refused):
                # The attempts so far were for modules with other buffers or flags.
                heat.forget_attempts()
        if code.tasks or not (heat.wants_code(urgency) and may_plan()):
            return MISS
        if self.entries and self.variants.prepare_host((*self._leading, *args)):
            # A host program fits, so another would not help. It may have missed only because it
            # writes to a weight, which is writable now.
            return self._try_entries(args, is_callee)
        # The module may have changed since it passed an offer over.
        self._last_plan = 0
        if (result := self._take_and_call(args, is_callee)) is not MISS:
            return result
        heats.is_hot = True
        code.generalize(self.receiver)
        code.compile(Sample(self.function, self.receiver, args), self.options(heat), heat, waits)
        code.wait(heat)
        return self._take_and_call(args, is_callee)

    def options(self, heat: Heat) -> Options:
        plans, hosts = (self.variants.plans, self.variants.hosts) if self.entries else ((), ())
        is_wasteful = not heat.is_refused and heat.wasted_attempts() >= _MANY_WASTED
        return Options(
            may_be_host=len(hosts) < _MOST_HOST_PROGRAMS,
            may_be_region=self._role is not Role.LOOP,
            may_outline=self.code.depth < _MOST_DEPTH,
            prefers_outline=is_wasteful or len(plans) >= _MANY_PLANS,
        )

    def _take_and_call(self, args: tuple[Any, ...], is_callee: bool) -> Any:
        """Takes the new offers that fit its module. Plans are quicker, so it tries those first."""
        code = self.code
        code.collect()
        if (newest := code.offers_made) == self._last_plan == self._last_host:
            return MISS
        offers = [each for each in [*code.offers] if each not in self.variants.taken]
        last, self._last_plan = self._last_plan, newest
        if self._take_plans([each for each in offers if each.number > last]):
            if (result := self._try_entries(args, is_callee)) is not MISS:
                return result
        self._last_host = newest
        if not (hosts := [each for each in offers if each.compiled.draft]):
            return MISS
        for offer in hosts:
            self._take_host(offer)
        self.variants.prepare_host((*self._leading, *args))
        return self._try_entries(args, is_callee)

    def _take_plans(self, offers: list[Offer]) -> bool:
        """Whether it has taken any.

        A plan that writes what another plan assumes constant is not taken until the Python engine
        has made that write, which drops the other plan.
        """
        receiver, variants = self.receiver, self.variants
        plans = [(each, plan) for each in offers if (plan := each.compiled.plan)]
        fits = [
            (each, plan, fit) for each, plan in plans if (fit := plan.assumptions.fit(receiver))
        ]
        is_any_taken = False
        for offer, plan, fit in sorted(fits, key=lambda each: each[2].cost):
            if not fit.breaks_plans and variants.claim(offer):
                self._protect(is_host=bool(variants.hosts))
                variants.add_plan(offer, plan, fit)
                self.family.plans_taken += 1
                is_any_taken = True
        if is_any_taken:
            self._open_entry()
        return is_any_taken

    def _take_host(self, offer: Offer) -> None:
        if self.variants.claim(offer):
            regions = [Dispatcher(code, self.receiver) for code in offer.regions.values()]
            for region in regions:
                region._parameters = self._parameters
            self.regions += regions
            self._protect(is_host=True)
            self.variants.add_host(offer, {each.function: each.variants.site for each in regions})
            self._open_entry()

    def _protect(self, is_host: bool) -> None:
        if locks := self.locks():
            self.variants.site.protect(locks, self.may_write if is_host else None)

    def _open_entry(self) -> None:
        variants, family = self.variants, self.family
        entry = variants.site.entry
        if variants.lists and self._role is Role.FUNCTION:
            interpret = functools.partial(self.run, family.driving)
            entry = variants.lists.gated(
                entry, lambda: self._leading, interpret, family.shares_arguments
            )
        self.entries[:] = [entry]

    def _try_entries(self, args: tuple[Any, ...], is_callee: bool) -> Any:
        is_closed = not self.entries or self._must_be_plain(is_callee)
        return MISS if is_closed else self.entries[0](args, None)
