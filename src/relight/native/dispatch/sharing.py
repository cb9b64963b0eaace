"""What has been learnt and compiled of one function, which a module shares with its copies.

Whichever of them compiles a variant puts it here as an `Offer`. Each copy has its own dispatcher,
which takes the offers that fit its module when a call misses.
"""

from __future__ import annotations

import enum
import functools
import time
import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Protocol

from relight.errors.faults import note_fault
from relight.interpreter.engine import PythonEngine
from relight.interpreter.gradient_use import GradientUse, gradient_use
from relight.ir.compiling import COMPILING
from relight.ir.function import Function
from relight.native.dispatch.background import Task
from relight.native.dispatch.heat import Heat, HeatTable
from relight.native.dispatch.outcomes import Options, Refusal
from relight.native.dispatch.startup import llvm_fault
from relight.native.regions.history import History
from relight.native.regions.sample import Sample
from relight.tensor.budget import current_budget, planning
from relight.tensor.core import Tensor
from relight.tensor.weights import living
from relight.values.capsules import PackedClass
from relight.values.objects import Object
from relight.values.traversal import reachable

if TYPE_CHECKING:
    from relight.native.dispatch.compiling import Compilation
    from relight.native.dispatch.variants import Offer
    from relight.native.regions.assumptions import Assumptions
    from relight.native.regions.plan import Instrument
    from relight.passes.outlining.outline import Region

_MOST_HEAT_TABLES = 256


class FamilyState(Protocol):
    """What a dispatcher needs of its `engine.Family`."""

    is_plain: bool
    shares_arguments: bool
    is_warmed: bool
    plans_made: int
    plans_taken: int
    plain: PythonEngine
    cold: PythonEngine
    driving: PythonEngine

    @property
    def mode(self) -> str: ...

    @property
    def precision(self) -> str: ...

    @property
    def has_copies(self) -> bool: ...


class Role(enum.Enum):
    FUNCTION = enum.auto()
    # A part of an outlined function, which only its host program calls.
    REGION = enum.auto()
    # The rest of a loop that is running in the Python engine.
    LOOP = enum.auto()


def hash_of_parameters(receiver: Object | None) -> int:
    """A hash of the identities of a module's weights and packed weights, not of their values."""
    found: list[int] = []
    for part in reachable(receiver, prune=lambda part: not isinstance(part, Object)):
        if isinstance(part, Object) and isinstance(part.type, PackedClass):
            found.append(id(part.slots[0]))
        elif isinstance(part, Object):
            held = (part[name] for name in part.type.parameters)
            watchers = (each.storage.watchers for each in held if type(each) is Tensor)
            found += [each.weight.serial for each in watchers if each is not None]
    return hash(tuple(found))


class SharedCode:
    """It holds a module only while that module's call is being compiled."""

    def __init__(
        self, family: FamilyState, function: Function, role: Role = Role.FUNCTION, depth: int = 0
    ) -> None:
        self.family, self.function = family, function
        self.role, self.depth = role, depth
        self.history = History()
        self._heats: dict[int, HeatTable] = {}
        self.instrument: Instrument | None = None
        # Oldest first. A plan's has weak references that remove it when one of its weights is gone.
        self.offers: dict[Offer, object] = {}
        self.offers_made = 0
        # A list, since of the threads that find a task finished, only one may pop it.
        self.tasks: list[tuple[Task[Offer | Refusal], Heat]] = []
        self._last_assumptions: Assumptions | None = None
        self._gradient_use: list[GradientUse | None] = []

    def __del__(self) -> None:
        # The callbacks of its weak references hold `offers`, which is a cycle.
        self.offers.clear()

    def heats(self, parameters: int) -> HeatTable:
        """Copies with other `parameters` need other plans, so their calls are counted apart."""
        if len(self._heats) > _MOST_HEAT_TABLES:
            self._heats.clear()
        return self._heats.setdefault(parameters, HeatTable())

    def gradient_use(self, receiver: Object | None) -> GradientUse | None:
        if not self._gradient_use:
            with COMPILING:
                self._gradient_use = [gradient_use(self.function, receiver)]
        return self._gradient_use[0]

    def clear(self) -> None:
        self.cancel()
        self._last_assumptions = None
        for offer in [*self.offers]:
            for region in offer.regions.values():
                region.clear()
        self.offers.clear()

    def cancel(self) -> None:
        while self.tasks:
            self.tasks.pop()[0].cancel()

    def withdraw(self, offer: Offer) -> None:
        """The modules that have taken it keep it."""
        self.offers.pop(offer, None)

    def generalize(self, receiver: Object | None) -> None:
        """Makes state of the attributes in which copies differ, so that one plan serves all."""
        if (assumptions := self._last_assumptions) and self.family.has_copies:
            for owner, slot in assumptions.settings(receiver):
                owner.make_volatile(slot)

    def compilation(self, sample: Sample, history: History, options: Options) -> Compilation:
        from relight.native.dispatch.compiling import Compilation

        sample = sample._replace(may_use_bfloat16=self.family.precision == "bfloat16")
        return Compilation(sample, history, options, self.gradient_use(sample.receiver))

    def compile(self, sample: Sample, options: Options, heat: Heat, waits: bool) -> None:
        """Unless it `waits`, another thread does the work. `collect` takes the outcome."""
        task = Task(self._stages(sample if waits else sample.lasting(), options))
        with planning():
            if waits:
                task.finish()
            elif current_budget():
                # Only on this thread can the call's limits bound the work.
                task.advance()
        if task.is_finished:
            self._settle(task, heat)
        else:
            task.start()
            self.tasks.append((task, heat))

    def wait(self, heat: Heat) -> None:
        """Waits for the other thread as long as `heat` allows, unless warmed up or limited."""
        seconds = heat.seconds_to_wait()
        if not seconds or self.family.is_warmed or current_budget():
            return
        for task, _ in self.tasks[-1:]:
            start = time.perf_counter()
            task.wait(seconds)
            heat.note_wait(time.perf_counter() - start)

    def collect(self) -> None:
        try:
            task, heat = self.tasks.pop()
        except IndexError:
            return
        if task.poll():
            self._settle(task, heat)
        else:
            self.tasks.append((task, heat))

    def _stages(self, sample: Sample, options: Options) -> Generator[None, None, Offer | Refusal]:
        """It may run on another thread, where it also prepares what taking it would wait for."""
        if fault := llvm_fault():
            self.family.is_plain = True
            return Refusal(fault, is_fault=True)
        from relight.native.dispatch.variants import Offer

        try:
            compilation = self.compilation(sample, self.history, options)
            outcome = yield from compilation.stages(self.instrument)
            if isinstance(outcome, Refusal):
                return outcome
            regions = {
                each.function: self._region(each, sample.receiver) for each in outcome.regions or ()
            }
            return Offer(outcome, regions, self.family.driving)
        except Exception as error:
            return Refusal(note_fault(error, "compiling it"), is_fault=True)

    def _region(self, region: Region, receiver: Object | None) -> SharedCode:
        code = SharedCode(self.family, region.function, Role.REGION, self.depth + 1)
        code.history.expect_changes(position - bool(receiver) for position in region.varying)
        code.instrument = self.instrument
        if self.family.mode == "auto":
            # Its first miss must not wait for these.
            self.family.cold.compiled(region.function), code.gradient_use(receiver)
        return code

    def _settle(self, task: Task[Offer | Refusal], heat: Heat) -> None:
        outcome = task.result
        if isinstance(outcome, Refusal) and not outcome.call_fails:
            heat.note_refusal(outcome)
        elif isinstance(outcome, Refusal) and not task.was_started:
            heat.note_doubt(outcome)
        elif outcome is None or isinstance(outcome, Refusal):
            heat.note_variant(lambda: 0)
        else:
            heat.note_variant(outcome.runs.total)
            self._add(outcome)

    def _add(self, offer: Offer) -> None:
        watches = None
        if plan := offer.compiled.plan:
            self._last_assumptions, weights = plan.assumptions, plan.assumptions.weights
            if None in weights:
                return
            self.family.plans_made += 1
            # In a callback written in Python, a signal handler's exception would be lost.
            remove = functools.partial(self.offers.pop, offer)
            watches = [weakref.ref(each, remove) for each in weights]
            plan.table.watch_growth(_weakly(self._note_growth, offer))
        for earlier in [*self.offers]:
            if offer.supersedes(earlier):
                self.withdraw(earlier)
        offer.number = self.offers_made + 1
        self.offers[offer], self.offers_made = watches, offer.number
        self._withdraw_surplus()

    def _withdraw_surplus(self) -> bool:
        from relight.native.dispatch.variants import surplus

        dropped = surplus([*self.offers])
        for offer in dropped:
            self.withdraw(offer)
        return bool(dropped)

    def _note_growth(self, offer: Offer) -> None:
        if self._withdraw_surplus() or offer not in self.offers:
            for user in living(offer.users):
                user.drop_surplus()


def _weakly(method: Callable[[Offer], None], offer: Offer) -> Callable[[], None]:
    method_reference, offer_reference = weakref.WeakMethod(method), weakref.ref(offer)

    def call() -> None:
        if (found := method_reference()) and (argument := offer_reference()):
            found(argument)

    return call
