"""Chooses, call by call, between a plan, making a plan, and the Python engine."""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal

from relight.interpreter.engine import PythonEngine
from relight.ir.function import Function
from relight.ir.graph import Node
from relight.native.scalar.sites import FunctionSite, LoopSite
from relight.tensor.core import Tensor, current_tape
from relight.types.nominal import ClassType
from relight.types.structural import TENSOR
from relight.values.objects import Object

if TYPE_CHECKING:
    from relight.native.plan import Plan

Mode = Literal["auto", "python", "native"]
Entry = Callable[[tuple[Any, ...], Callable[[Any], Any] | None], Any]

# What an entry returns for a call that it does not fit.
MISS: Any = object()
# Makes `auto` act like `native`, for the sake of `warmup`.
EAGER = ContextVar("eager", default=False)

MOST_PLANS = 32
_MOST_SIGNATURES = 256
# Under `auto`, calls are hot after this many, or after a few that took this long together.
_HOT_CALLS, _FEW_CALLS, _HOT_SECONDS = 100, 3, 0.02
# A loop is hot once the Python engine has spent this long in it.
_HOT_LOOP_SECONDS = 0.05
# Plans in a row that may go unused before each next one has to wait twice as long.
_FREE_ATTEMPTS = 8


def _signature(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.dtype, value.sizes
    if isinstance(value, (tuple, list)):
        return tuple(map(_signature, value))
    return _signature(list(value.values())) if isinstance(value, dict) else None


class _Heat:
    """The calls of one signature that no plan has served since the last attempt at one."""

    def __init__(self) -> None:
        self.is_refused = False
        self._calls = 0
        self._seconds = 0.0
        self._attempts = 0
        self._last_plan: weakref.ref[Plan] | None = None

    def wasted_attempts(self) -> int:
        """How many attempts there have been since a plan last proved useful."""
        last_plan = self._last_plan and self._last_plan()
        if last_plan and last_plan.program.runs > _FREE_ATTEMPTS:
            self._attempts = 0
        return self._attempts

    def wants_plan(self, is_eager: bool) -> bool:
        free = _FREE_ATTEMPTS if is_eager and not self.is_refused else 0
        patience = 1 << max(self.wasted_attempts() - free, 0)
        if is_eager:
            return self._calls + 1 >= patience
        is_slow = self._calls >= _FEW_CALLS * patience and self._seconds >= _HOT_SECONDS * patience
        return is_slow or self._calls >= _HOT_CALLS * patience

    def note_call(self, seconds: float) -> None:
        # The first call also generates its Python code, which no plan would save.
        self._seconds += seconds if self._calls else 0
        self._calls += 1

    def note_attempt(self, plan: Plan | None) -> None:
        self._calls, self._seconds = 0, 0.0
        self._attempts += 1
        self.is_refused = plan is None
        self._last_plan = weakref.ref(plan) if plan else None


class Dispatcher:
    """Runs one function, or one method of one module. Its arguments leave out that module."""

    def __init__(self, engine: Engine, function: Function, receiver: Object | None) -> None:
        self.function = function
        self.receiver = receiver
        # The entries of plans and of scalar code, newest first. Callers may keep this list.
        self.entries: list[Entry] = []
        self.history: dict[Hashable, set[Any]] = {}
        self.scalar = FunctionSite(function)
        self._engine = engine
        self._plans: dict[Entry, Plan] = {}
        self._heat: dict[Hashable, _Heat] = {}
        self._leading = (receiver,) if receiver else ()
        self._leaves_gradients = False

    def call(self, args: tuple[Any, ...], is_callee: bool = False) -> Any:
        engine = self._engine
        # Native code is out of a tape's sight, and a plan's own tape ends with the plan.
        if engine.mode == "python" or (is_callee and (self._leaves_gradients or current_tape())):
            return engine.plain.compiled(self.function)(*self._leading, *args)
        for entry in self.entries:
            if (result := entry(args, None)) is not MISS:
                return result
        heat, seems_to_fail = self._heat_of(args), False
        is_hot = heat.wants_plan(engine.is_eager())
        if is_hot and (unit := self.scalar.compile((*self._leading, *args))):
            self.entries.insert(
                0, self.scalar.entry(unit, self._leading, MISS, engine.shares_arguments)
            )
            return self.call(args, is_callee)
        if is_hot:
            from relight.native.plan import NoPlanError, Plan  # Only a hot model pays for this.

            try:
                plan = Plan(self.function, self.receiver, args, self.history)
            except NoPlanError as refusal:
                seems_to_fail = refusal.call_fails
                if not seems_to_fail:
                    heat.note_attempt(None)
            else:
                heat.note_attempt(plan)
                self._adopt(plan)
                if is_callee and plan.leaves_gradients:
                    return self.call(args, is_callee)
                if (result := plan.entry(args, None)) is not MISS:
                    return result
        python = engine.driving if heat.is_refused else engine.cold
        start = time.perf_counter()
        result = python.compiled(self.function)(*self._leading, *args)
        heat.note_call(time.perf_counter() - start)
        # A caller's mistake says nothing about the next call, but this one has succeeded after all.
        if seems_to_fail:
            heat.note_attempt(None)
        return result

    def is_backing_off(self, args: tuple[Any, ...]) -> bool:
        """Whether plans for calls like this one keep going unused."""
        heat = self._heat_of(args)
        return not heat.is_refused and heat.wasted_attempts() > _FREE_ATTEMPTS

    def _heat_of(self, args: tuple[Any, ...]) -> _Heat:
        if len(self._heat) > _MOST_SIGNATURES:
            self._heat.clear()
        signature = _signature(args)
        return self._heat.get(signature) or self._heat.setdefault(signature, _Heat())

    def _adopt(self, plan: Plan) -> None:
        self._engine.plans_made += 1
        self._leaves_gradients |= plan.leaves_gradients
        self._plans[plan.entry] = plan
        self.entries.insert(0, plan.entry)
        plan.assumptions.on_broken = functools.partial(self._drop, plan.entry)
        if not plan.assumptions.hold:
            self._drop(plan.entry)
        for entry in self.entries[MOST_PLANS:]:
            self._drop(entry)

    def _drop(self, entry: Entry) -> None:
        if self._plans.pop(entry, None):
            self.entries.remove(entry)


class Engine:
    """Runs the functions of one program. With `shares_arguments`, it changes the caller's lists."""

    def __init__(self, mode: Mode, shares_arguments: bool = False) -> None:
        self.mode = mode
        self.shares_arguments = shares_arguments
        self.plans_made = 0
        self.plain = PythonEngine()
        self.cold = PythonEngine(self._link_while_cold, self._loop_site)
        self.driving = PythonEngine(lambda function, in_loop: self._link(function), self._loop_site)
        self._loop_sites: dict[Node, LoopSite] = {}
        self._dispatchers: dict[tuple[Function, Object | None], Dispatcher] = {}

    def is_eager(self) -> bool:
        return self.mode == "native" or EAGER.get()

    def _loop_site(self, loop: Node) -> LoopSite:
        if loop not in self._loop_sites:
            self._loop_sites[loop] = LoopSite(
                loop, lambda seconds: self.is_eager() or seconds > _HOT_LOOP_SECONDS
            )
        return self._loop_sites[loop]

    def dispatcher(self, function: Function, receiver: Object | None) -> Dispatcher:
        key = function, receiver
        return self._dispatchers.get(key) or self._dispatchers.setdefault(
            key, Dispatcher(self, *key)
        )

    def _link_while_cold(self, function: Function, in_loop: bool) -> Callable[..., Any]:
        """While a caller may still get a plan of its own, only callees in its loops need theirs."""
        return self._link(function) if in_loop else self.cold.compiled(function)

    def _link(self, function: Function) -> Callable[..., Any]:
        types = [argument.type for argument in function.schema.arguments]
        if types and isinstance(types[0], ClassType) and types[0].is_module:
            return lambda module, *args: self.dispatcher(function, module).call(args, True)
        if any(TENSOR in type_.walk() for type_ in types):
            call = self.dispatcher(function, None).call
            return lambda *args: call(args, True)
        return self.driving.compiled(function)
