"""Chooses, call by call, between a plan, making a plan, and the Python engine.

A `Dispatcher` tries its entries in turn. If all miss, it interprets the call and counts it, and
once such calls are hot it compiles scalar code or a plan for them. Under `auto`, LLVM works in the
background while calls go on in Python. Throughout, `waits` means that the caller waits for LLVM
instead, and `is_callee` that the call comes from inside the program.
"""

from __future__ import annotations

import functools
import importlib
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal

from relight.errors.faults import note_fault
from relight.interpreter.engine import PythonEngine, as_program
from relight.interpreter.gradient_use import GradientUse, gradient_use
from relight.interpreter.tracking import run_tracked
from relight.ir.compiling import COMPILING, CompiledProperty
from relight.ir.function import Function
from relight.ir.graph import Node
from relight.native.entry_protocol import MISS, Entry
from relight.native.executable import Executable
from relight.native.heat import Heat, HeatTable
from relight.native.host.sites import FunctionSite, LoopSite
from relight.native.regions.history import History
from relight.native.state_lock import HELD, MayWrite, StateLock, under
from relight.tensor.budget import may_plan, planning
from relight.tensor.core import current_tape
from relight.types.nominal import ClassType
from relight.types.structural import TENSOR
from relight.values.garbage import collector_paused
from relight.values.objects import Object

if TYPE_CHECKING:
    from relight.native.cpython.site import Site
    from relight.native.llvm.jobs import Job
    from relight.native.regions.plan import Plan
    from relight.passes.state_writes import Verdict

Mode = Literal["auto", "python", "native"]

# Makes `auto` act like `native`, for the sake of `warmup`.
EAGER = ContextVar("eager", default=False)

# How many answers to `may_write` are cached. Each holds for one setting of a module's flags.
_MOST_VERDICTS = 8
MOST_PLANS = 32
# The limit on the arenas and constants of one function's plans. Two of the largest may always stay.
MOST_ARENA_BYTES = 256 << 20


def _import_compilers() -> Iterator[None]:
    importlib.import_module("relight.native.host.program")
    importlib.import_module("relight.native.regions.plan")
    yield
    from relight.native.llvm.jit import open_llvm

    open_llvm()


@functools.cache
def _compilers() -> Job:
    """The job that imports the compilers: for hot models only, and off the caller's thread."""
    from relight.native.llvm.jobs import Job

    return Job(_import_compilers)


@functools.cache
def llvm_fault() -> str | None:
    """Why this process can have no native code. It waits for LLVM to start."""
    try:
        _compilers().wait()
    except Exception as error:
        return note_fault(error, "starting LLVM")
    return None


class Dispatcher:
    """Runs one function, or one method of one module. Its arguments leave out that module.

    It and its plans hold the module weakly, so that all are freed when the caller drops the module.
    """

    def __init__(self, engine: Engine, function: Function, receiver: Object | None) -> None:
        self.function = function
        self._receiver = weakref.ref(receiver) if receiver else None
        # The entries of its site and of scalar code. Callers may keep this list.
        self.entries: list[Entry] = []
        self.history = History()
        self.scalar = FunctionSite(function, engine.driving, engine.shares_arguments)
        self.heats = HeatTable(self.history)
        self._engine = engine
        self._site: Site | None = None
        self._plans: dict[Executable, Plan] = {}
        # Plans that wait for their code, each with the heat of the calls that it is for.
        self._pending: dict[Plan, Heat] = {}
        self._leaves_gradients = False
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

    def may_write(self) -> bool:
        """Whether a call that has no plan may change the module's state."""
        from relight.passes.state_writes import Verdict  # Only concurrent calls need it.

        with COMPILING:
            verdict = next((each for each in self._verdicts if each.holds), None)
            if not verdict and len(self._verdicts) < _MOST_VERDICTS:
                verdict = as_program(Verdict, self.function, self.receiver)
                self._verdicts.append(verdict)
            return verdict.may_write if verdict else True

    def clear(self) -> None:
        """Lets go of its plans and its code."""
        for held in (self.entries, self._plans, self._pending, self._verdicts, self.scalar.units):
            held.clear()
        if site := self._site:
            self._site = None
            site.clear()

    def new_site(self) -> Site:
        """One with no variants, which leaves a call from native code to this dispatcher."""
        from relight.native.cpython.site import Site

        call, skipped = weakref.WeakMethod(self.call), len(self._leading)

        def handler(*values: Any) -> Any:
            bound = call()
            assert bound
            return bound(values[skipped:], True)

        schema, shares = self.function.schema, self._engine.shares_arguments
        return Site(len(schema.arguments), handler, self.receiver, (), schema, shares)

    def call(self, args: tuple[Any, ...], is_callee: bool = False) -> Any:
        if self._must_be_plain(is_callee):
            return self._run(self._engine.plain, args, is_callee)
        for entry in self.entries:
            if (result := entry(args, None)) is not MISS:
                return result
        waits = self._engine.is_eager()
        heat = self.heats.of(args, waits)
        if self._pending and self._adopt_pending(waits):
            return self.call(args, is_callee)
        if not self._pending and self._may_compile(heat, waits) and may_plan():
            return self._compile_and_call(args, is_callee, heat, waits)
        return self._interpret(args, is_callee, heat)

    def _must_be_plain(self, is_callee: bool) -> bool:
        """Whether the call has to run in Python alone, as a callee must where gradients matter.

        The caller's gradient tape cannot see into native code, and a plan's own tape ends with
        the plan, so the caller could not go on with it.
        """
        return self._engine.is_plain or (
            is_callee and (self._leaves_gradients or bool(current_tape()))
        )

    def _run(self, python: PythonEngine, args: tuple[Any, ...], is_callee: bool) -> Any:
        if not is_callee:
            HELD.set(HELD.get() + self._engine.locks)
        compiled = python.compiled(self.function)
        if is_callee or self._gradient_use is None:
            return compiled(*self._leading, *args)
        return run_tracked(self._gradient_use, compiled, self._leading, args)

    def _interpret(self, args: tuple[Any, ...], is_callee: bool, heat: Heat) -> Any:
        python = self._engine.driving if heat.is_refused else self._engine.cold
        start = time.perf_counter()
        result = self._run(python, args, is_callee)
        heat.note_call(time.perf_counter() - start)
        return result

    @staticmethod
    def _may_compile(heat: Heat, waits: bool) -> bool:
        is_hot = heat.wants_plan(waits)
        if waits or not (is_hot or heat.is_warming):
            return is_hot
        return _compilers().poll() and is_hot

    def _compile_and_call(
        self, args: tuple[Any, ...], is_callee: bool, heat: Heat, waits: bool
    ) -> Any:
        with planning():
            self._engine.is_plain = llvm_fault() is not None
            may_be_scalar = not (self._engine.is_plain or self._gradient_use)
            has_scalar_code = may_be_scalar and self._adopt_scalar_code(args, waits)
        if has_scalar_code or self._engine.is_plain:
            return self.call(args, is_callee)
        if self.scalar.pending:
            return self._interpret(args, is_callee, heat)
        seems_to_fail = False
        from relight.native.regions.plan import NoPlanError, Plan

        with planning(), collector_paused(then_collect=True):
            try:
                self._pending[Plan(self.function, self.receiver, args, self.history)] = heat
            except NoPlanError as refusal:
                seems_to_fail = refusal.call_fails
                if not seems_to_fail:
                    heat.note_attempt(None, refusal.fault)
        if self._adopt_pending(waits):
            if self._must_be_plain(is_callee):
                return self.call(args, is_callee)
            for entry in self.entries:
                if (result := entry(args, None)) is not MISS:
                    return result
        result = self._interpret(args, is_callee, heat)
        # A call that raises in every engine does not count against planning. This one raised only
        # while it was recorded, so it counts as a refusal.
        if seems_to_fail:
            heat.note_attempt(None)
        return result

    def _adopt_scalar_code(self, args: tuple[Any, ...], waits: bool) -> bool:
        unit = self.scalar.compile((*self._leading, *args), waits, self.receiver)
        if unit:
            unit.site.protect(self._engine.locks, self.may_write)
            interpret = functools.partial(self._run, self._engine.driving, is_callee=False)
            self.entries.insert(0, self.scalar.entry(unit, lambda: self._leading, interpret))
        return unit is not None

    def _locked(self, entry: Entry, may_write: MayWrite) -> Entry:
        """`entry` under the state locks, since a steady call reaches it without taking them."""
        if not self._engine.locks:
            return entry
        return functools.update_wrapper(under(self._engine.locks, may_write, entry), entry)

    def _adopt_pending(self, waits: bool) -> list[Plan]:
        """Installs and returns the pending plans whose code is ready and whose assumptions hold."""
        from relight.native.regions.plan import NoPlanError

        adopted = []
        for plan in list(self._pending):
            # If several threads find the plan ready, only the one whose `pop` succeeds finishes it.
            heat = self._pending.pop(plan, None) if waits or plan.job.poll() else None
            if heat and plan.assumptions.hold:
                try:
                    with planning():
                        plan.finish()
                except NoPlanError as refusal:
                    heat.note_attempt(None, str(refusal))
                else:
                    heat.note_attempt(plan)
                    self._adopt(plan)
                    if plan.assumptions.hold:
                        adopted.append(plan)
        return adopted

    def _adopt(self, plan: Plan) -> None:
        self._engine.plans_made += 1
        self._leaves_gradients |= plan.leaves_gradients
        with COMPILING:
            if not (site := self._site):
                site = self._site = self.new_site()
                self.entries.append(site.entry)
        site.protect(self._engine.locks)
        plan.install(site)
        self._plans[plan.executable] = plan
        plan.assumptions.on_broken = functools.partial(self._drop, plan.executable)
        plan.table.watch_growth(self._drop_oldest)
        if not plan.assumptions.hold:
            self._drop(plan.executable)
        self._drop_oldest()

    def _drop_oldest(self) -> None:
        from relight.native.regions.planning.table import excess

        plans = list(self._plans.values())
        count = excess([plan.table for plan in plans], MOST_ARENA_BYTES)
        for plan in plans[: max(count, len(plans) - MOST_PLANS)]:
            self._drop(plan.executable)

    def _drop(self, executable: Executable) -> None:
        if self._plans.pop(executable, None) and self._site:
            self._site.remove(executable)


class Engine:
    """Runs the functions of one program. With `shares_arguments`, it changes the caller's lists."""

    def __init__(
        self, mode: Mode, shares_arguments: bool = False, is_metered: bool = False
    ) -> None:
        self.mode = mode
        # Whether all runs in Python alone. It also becomes true if LLVM turns out not to work.
        self.is_plain = mode == "python"
        self.shares_arguments = shares_arguments
        self.plans_made = 0
        # Three Python engines, which differ in the callees that may go native: none in `plain`,
        # those in loops in `cold`, and all in `driving`, for functions that can have no plan.
        self.plain = PythonEngine(is_metered=is_metered)
        self.cold = PythonEngine(self._link_while_cold, self._loop_site, is_metered)
        self.driving = PythonEngine(
            lambda function, in_loop: self._link(function), self._loop_site, is_metered
        )
        self._loop_sites: dict[Node, LoopSite] = {}
        # By the id of their receiver, with a weak reference that removes them when it is freed.
        self._dispatchers: dict[int, tuple[dict[Function, Dispatcher], object]] = {}
        # A lock for each model whose state this engine's calls can reach.
        self.locks: tuple[StateLock, ...] = ()

    def add_locks(self, locks: Iterable[StateLock]) -> None:
        self.locks = tuple(sorted({*self.locks, *locks}, key=id))

    def clear(self) -> None:
        """Frees every plan at once, since the engine is in cycles that wait for the collector."""
        for key in [*self._dispatchers]:
            self._forget(key)

    def is_eager(self) -> bool:
        return self.mode == "native" or EAGER.get()

    def _loop_site(self, function: Function, loop: Node) -> LoopSite:
        if loop not in self._loop_sites:
            self._loop_sites[loop] = LoopSite(function, loop, self.driving, self.is_eager)
        return self._loop_sites[loop]

    def dispatcher(self, function: Function, receiver: Object | None) -> Dispatcher:
        key = id(receiver)
        if key not in self._dispatchers:
            watch = weakref.ref(receiver, lambda _: self._forget(key)) if receiver else None
            self._dispatchers.setdefault(key, ({}, watch))
        own, _ = self._dispatchers[key]
        return own.get(function) or own.setdefault(function, Dispatcher(self, function, receiver))

    def _forget(self, key: int) -> None:
        own, _ = self._dispatchers.pop(key, ({}, None))
        for dispatcher in own.values():
            dispatcher.clear()

    def _link_while_cold(self, function: Function, in_loop: bool) -> Callable[..., Any]:
        """Dispatches only callees in loops, since the caller's own plan may yet cover the rest."""
        return self._link(function) if in_loop else self.cold.compiled(function)

    def _link(self, function: Function) -> Callable[..., Any]:
        types = [argument.type for argument in function.schema.arguments]
        if types and isinstance(types[0], ClassType) and types[0].is_module:
            return lambda module, *args: self.dispatcher(function, module).call(args, True)
        if any(TENSOR in type_.walk() for type_ in types):
            call = self.dispatcher(function, None).call
            return lambda *args: call(args, True)
        return self.driving.compiled(function)
