"""Runs one function: by its site's variants if one fits, and otherwise in the Python engine.

A call that no variant fits is a *miss*. Misses make the function hot, and it is then compiled: on
another thread under `auto`, and before the call goes on under `native` or in `warmup`.
Throughout, `is_callee` means that the call comes from inside the program.
"""

from __future__ import annotations

import contextvars
import enum
import functools
import time
import weakref
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, Protocol

from relight.errors.faults import note_fault
from relight.interpreter.engine import PythonEngine, as_program
from relight.interpreter.gradient_use import GradientUse, gradient_use
from relight.interpreter.tracking import run_tracked
from relight.ir.compiling import COMPILING, CompiledProperty
from relight.ir.function import Function
from relight.ir.pacing import ANSWERING
from relight.native.dispatch.background import Task
from relight.native.dispatch.detours import note_detour
from relight.native.dispatch.heat import Heat, HeatTable, Urgency
from relight.native.dispatch.outcomes import Compiled, Options, Refusal
from relight.native.dispatch.startup import llvm_fault
from relight.native.entry_protocol import MISS, Entry
from relight.native.regions.history import History
from relight.native.regions.sample import Sample
from relight.native.state_lock import HELD, StateLock
from relight.tensor.budget import current_budget, may_plan, planning
from relight.tensor.core import current_tape
from relight.values.objects import Object

if TYPE_CHECKING:
    from relight.native.cpython.site import Site
    from relight.native.dispatch.compiling import Compilation
    from relight.native.dispatch.variants import Variants
    from relight.native.regions.plan import Instrument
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

# What compiling gave, and the sites that a host program calls.
_Outcome = tuple[Compiled | Refusal, "list[Site]"]


class Program(Protocol):
    """What a dispatcher needs of its `engine.Engine`."""

    is_plain: bool
    shares_arguments: bool
    plans_made: int
    plain: PythonEngine
    cold: PythonEngine
    driving: PythonEngine
    locks: tuple[StateLock, ...]

    @property
    def mode(self) -> str: ...


class Role(enum.Enum):
    FUNCTION = enum.auto()
    # A part of an outlined function, which only its host program calls.
    REGION = enum.auto()
    # The rest of a loop that is running in the Python engine.
    LOOP = enum.auto()


def urgency_in(program: Program, is_hot: bool = False) -> Urgency:
    if WARMING_UP.get():
        return Urgency.DEMANDED
    if program.mode == "native":
        return Urgency.EAGER
    return Urgency.HOT if is_hot else Urgency.COLD


class Dispatcher:
    """Its arguments leave out a method's module. It holds that weakly, and so do its variants, so
    that all are freed when the caller drops the module."""

    def __init__(
        self,
        engine: Program,
        function: Function,
        receiver: Object | None,
        role: Role = Role.FUNCTION,
        depth: int = 0,
    ) -> None:
        self.engine, self.function = engine, function
        self._role, self._depth = role, depth
        self._receiver = weakref.ref(receiver) if receiver else None
        # Its site's entry, once there is a variant. Callers may keep this list.
        self.entries: list[Entry] = []
        self.history, self.heats = History(), HeatTable()
        # Those that its host program calls.
        self.regions: list[Dispatcher] = []
        self.instrument: Instrument | None = None
        self._is_hot = role is Role.REGION
        # A list, since of the threads that find a task finished, only one may pop it.
        self._tasks: list[tuple[Task[_Outcome], Heat]] = []
        self._verdicts: list[Verdict] = []

    @property
    def receiver(self) -> Object | None:
        return self._receiver() if self._receiver else None

    @property
    def _leading(self) -> tuple[Object | None, ...]:
        return (self._receiver(),) if self._receiver else ()

    @CompiledProperty
    def _gradient_use(self) -> GradientUse | None:
        return gradient_use(self.function, self.receiver)

    @CompiledProperty
    def variants(self) -> Variants:
        from relight.native.dispatch.variants import (
            Variants,
            new_site,
        )  # Only hot code pays for this.

        return Variants(
            new_site(self.function, self.receiver, self._miss, self.engine.shares_arguments)
        )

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
        """Lets go of all that it has compiled."""
        self._cancel()
        for region in self.regions:
            region.clear()
        for held in (self.entries, self.regions, self._verdicts):
            held.clear()
        if variants := vars(self).pop("variants", None):
            variants.clear()

    def call(self, args: tuple[Any, ...], is_callee: bool = False) -> Any:
        if self._must_be_plain(is_callee):
            return self.run(self.engine.plain, args, is_callee)
        for entry in self.entries:
            if (result := entry(args, None)) is not MISS:
                return result
        return self._miss(args, is_callee)

    def run(self, python: PythonEngine, args: tuple[Any, ...], is_callee: bool = False) -> Any:
        if not is_callee:
            HELD.set(HELD.get() + self.engine.locks)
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
        if self.engine.is_plain or not is_callee or self._role is not Role.FUNCTION:
            return self.engine.is_plain
        return bool(current_tape() or (self.entries and self.variants.leave_gradients))

    def _miss(self, args: tuple[Any, ...], is_callee: bool) -> Any:
        heat, engine = self.heats.of(args), self.engine
        self.history.note_arguments(args)
        note_detour(self)
        if (result := self.compile_and_call(args, is_callee, heat)) is not MISS:
            return result
        python = engine.driving if heat.is_refused else engine.cold
        start, doubt = time.perf_counter(), heat.take_doubt()
        try:
            ANSWERING.append(None)
            result = self.run(
                engine.plain if self._must_be_plain(is_callee) else python, args, is_callee
            )
        finally:
            del ANSWERING[-1:]
        if doubt:
            # It raised only while it was recorded.
            heat.note_refusal(doubt)
        heat.note_call(time.perf_counter() - start)
        return result

    def compile_and_call(self, args: tuple[Any, ...], is_callee: bool, heat: Heat) -> Any:
        """Takes a step towards compiled code. Gives `MISS` unless such code has made the call."""
        urgency = urgency_in(self.engine, self._is_hot)
        waits = urgency >= Urgency.EAGER
        if (result := self._install_and_call(args, is_callee)) is not MISS:
            return result
        if waits:
            self._cancel()
        if self._tasks or not (heat.wants_code(urgency) and may_plan()):
            return MISS
        if self.entries and self.variants.prepare_host((*self._leading, *args)):
            # It has missed over a weight that it writes, or else for a reason that will not pass.
            return self._try_entries(args, is_callee)
        sample, self._is_hot = Sample(self.function, self.receiver, args), True
        task = Task(self._compile(sample if waits else sample.lasting(), self.options(heat)))
        with planning():
            if waits:
                task.finish()
            elif current_budget():
                # Only on this thread can the call's limits bound the work.
                task.advance()
        if not task.is_finished:
            task.start()
        self._tasks.append((task, heat))
        return self._install_and_call(args, is_callee)

    def options(self, heat: Heat) -> Options:
        plans, hosts = (self.variants.plans, self.variants.hosts) if self.entries else ((), ())
        is_wasteful = not heat.is_refused and heat.wasted_attempts() >= _MANY_WASTED
        return Options(
            may_be_host=len(hosts) < _MOST_HOST_PROGRAMS,
            may_be_region=self._role is not Role.LOOP,
            may_outline=self._depth < _MOST_DEPTH,
            prefers_outline=is_wasteful or len(plans) >= _MANY_PLANS,
        )

    def compilation(self, sample: Sample, history: History, options: Options) -> Compilation:
        from relight.native.dispatch.compiling import Compilation

        return Compilation(sample, history, options, self._gradient_use)

    def _compile(self, sample: Sample, options: Options) -> Generator[None, None, _Outcome]:
        """It may run on another thread, where it also prepares what installing would wait for."""
        if fault := llvm_fault():
            self.engine.is_plain = True
            return Refusal(fault, is_fault=True), []
        from relight.native.dispatch.variants import callee_sites

        try:
            outcome = yield from self.compilation(sample, self.history, options).stages(
                self.instrument
            )
            if isinstance(outcome, Refusal):
                return outcome, []
            assert self.variants
            regions = {
                each.function: self._region(each.function, each.varying)
                for each in outcome.regions or ()
            }
            if outcome.plan:
                return outcome, []
            return outcome, callee_sites(outcome.executable, regions, self.engine.driving)
        except Exception as error:
            return Refusal(note_fault(error, "compiling it"), is_fault=True), []

    def _region(self, function: Function, varying: list[int]) -> Site:
        region = Dispatcher(self.engine, function, self.receiver, Role.REGION, self._depth + 1)
        region.history.expect_changes(position - len(self._leading) for position in varying)
        region.instrument = self.instrument
        self.regions.append(region)
        if self.engine.mode == "auto":
            # Its first miss must not wait for these.
            self.engine.cold.compiled(function), region._gradient_use
        return region.variants.site

    def _cancel(self) -> None:
        while self._tasks:
            self._tasks.pop()[0].cancel()

    def _install_and_call(self, args: tuple[Any, ...], is_callee: bool) -> Any:
        try:
            task, heat = self._tasks.pop()
        except IndexError:
            return MISS
        if not task.poll():
            self._tasks.append((task, heat))
            return MISS
        outcome, callees = task.result or (None, [])
        if isinstance(outcome, Refusal) and not outcome.call_fails:
            heat.note_refusal(outcome)
        elif isinstance(outcome, Refusal) and not task.was_started:
            heat.note_doubt(outcome)
        elif not isinstance(outcome, Compiled):
            heat.note_variant(lambda: 0)
        if not isinstance(outcome, Compiled):
            return MISS
        heat.note_variant(functools.partial(self.variants.site.runs, outcome.executable))
        if outcome.plan and not outcome.plan.assumptions.confirm():
            return MISS
        self._install(outcome, callees)
        self.variants.prepare_host((*self._leading, *args))
        return self._try_entries(args, is_callee)

    def _install(self, compiled: Compiled, callees: list[Site]) -> None:
        variants, engine = self.variants, self.engine
        engine.plans_made += bool(compiled.plan)
        if self._role is Role.FUNCTION:
            is_host = bool(compiled.draft or variants.hosts)
            variants.site.protect(engine.locks, self.may_write if is_host else None)
        if compiled.plan:
            variants.add_plan(compiled.plan)
        else:
            variants.add_host(compiled, callees)
        entry = variants.site.entry
        if variants.lists and self._role is Role.FUNCTION:
            interpret = functools.partial(self.run, engine.driving)
            entry = variants.lists.gated(
                entry, lambda: self._leading, interpret, engine.shares_arguments
            )
        self.entries[:] = [entry]

    def _try_entries(self, args: tuple[Any, ...], is_callee: bool) -> Any:
        return MISS if self._must_be_plain(is_callee) else self.entries[0](args, None)
