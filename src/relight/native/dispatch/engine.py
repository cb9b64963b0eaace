"""The dispatchers of one model, and the code that it shares with its copies."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Literal

from relight.interpreter.engine import PythonEngine
from relight.ir.function import Function
from relight.ir.graph import Node
from relight.native.dispatch.dispatcher import Dispatcher
from relight.native.dispatch.loops import RunningLoop
from relight.native.dispatch.sharing import SharedCode
from relight.native.state_lock import StateLock
from relight.types.nominal import ClassType
from relight.types.structural import TENSOR
from relight.values.objects import Kin, Object

Mode = Literal["auto", "python", "native"]
Precision = Literal["exact", "bfloat16"]


class Dispatchers:
    """One for each function and receiver."""

    def __init__(self, family: Family) -> None:
        self.family = family
        # A lock for each model whose state these calls can reach.
        self.locks: tuple[StateLock, ...] = ()
        # By the id of their receiver, with a weak reference that removes them when it is freed.
        self._dispatchers: dict[int, tuple[dict[Function, Dispatcher], object]] = {}

    def dispatcher(self, function: Function, receiver: Object | None) -> Dispatcher:
        key = id(receiver)
        if key not in self._dispatchers:
            watch = weakref.ref(receiver, lambda _: self._forget(key)) if receiver else None
            self._dispatchers.setdefault(key, ({}, watch))
        own, _ = self._dispatchers[key]
        return own.get(function) or own.setdefault(
            function, Dispatcher(self.family.code(function, receiver), receiver, self._locks)
        )

    def clear(self) -> None:
        """Frees them at once, since they are in cycles that wait for the collector."""
        for key in [*self._dispatchers]:
            self._forget(key)

    def _locks(self) -> tuple[StateLock, ...]:
        return self.locks

    def _forget(self, key: int) -> None:
        own, _ = self._dispatchers.pop(key, ({}, None))
        for dispatcher in own.values():
            dispatcher.clear()


class Engine(Dispatchers):
    """Makes the calls that come to one model or script from outside."""

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.mode, self.precision = family.mode, family.precision
        family.members.add(id(self))

    def add_locks(self, locks: Iterable[StateLock]) -> None:
        self.locks = tuple(sorted({*self.locks, *locks}, key=id))

    def clear(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # The globals of modules may already be None.
            return
        super().clear()
        self.family.members.discard(id(self))
        if not self.family.members:
            self.family.clear()


class Family:
    """What a model and its deep copies share. With `shares_arguments`, calls change the caller's
    lists."""

    def __init__(
        self,
        mode: Mode,
        shares_arguments: bool = False,
        is_metered: bool = False,
        precision: Precision = "exact",
    ) -> None:
        self.mode = mode
        # It never changes, so all the plans that the family shares have the same.
        self.precision: Precision = precision
        # Whether all runs in Python alone. It also becomes true if LLVM turns out not to work.
        self.is_plain = mode == "python"
        self.shares_arguments = shares_arguments
        # Whether `warmup` has been called, after which no call waits for code.
        self.is_warmed = False
        self.plans_made = self.plans_taken = 0
        # The ids of its engines.
        self.members: set[int] = set()
        # They differ in the callees that may go native: none in `plain`, those in loops in `cold`,
        # and all in `driving`, which is for functions that cannot be compiled.
        self.plain = PythonEngine(is_metered=is_metered)
        self.cold = PythonEngine(self._link_while_cold, self._running_loop, is_metered)
        self.driving = PythonEngine(
            lambda function, in_loop: self._link(function), self._running_loop, is_metered
        )
        self.loops: dict[Node, RunningLoop] = {}
        # For calls from inside the program. They take no locks, since their callers hold those.
        self._callees = Dispatchers(self)
        self._methods = weakref.WeakKeyDictionary[Kin, dict[Function, SharedCode]]()
        self._functions: dict[Function, SharedCode] = {}

    @property
    def has_copies(self) -> bool:
        return len(self.members) > 1

    def code(self, function: Function, receiver: Object | None) -> SharedCode:
        known = self._methods.setdefault(receiver.kin, {}) if receiver else self._functions
        return known.get(function) or known.setdefault(function, SharedCode(self, function))

    def clear(self) -> None:
        """Frees every plan at once, since it is in cycles that wait for the collector."""
        self._callees.clear()
        for known in (self._functions, *self._methods.values()):
            for code in [*known.values()]:
                code.clear()
        for loop in [*self.loops.values()]:
            loop.clear()

    def prepare_for_misses(self, function: Function) -> None:
        """Makes the Python code of a function and its callees now, so that no miss waits for it."""
        from relight.passes.inlining import compiled_callee  # Start-up needs no pass.

        functions = [function]
        for each in functions:
            self.cold.compiled(each)
            found = {callee for node in each.graph.walk() if (callee := compiled_callee(node))}
            functions += found.difference(functions)

    def _running_loop(self, function: Function, loop: Node) -> RunningLoop:
        return self.loops.get(loop) or self.loops.setdefault(
            loop, RunningLoop(self, function, loop)
        )

    def _link_while_cold(self, function: Function, in_loop: bool) -> Callable[..., Any]:
        """Dispatches only callees in loops, since the caller's own plan may yet cover the rest."""
        return self._link(function) if in_loop else self.cold.compiled(function)

    def _link(self, function: Function) -> Callable[..., Any]:
        types = [argument.type for argument in function.schema.arguments]
        if types and isinstance(types[0], ClassType) and types[0].is_module:
            find = self._callees.dispatcher
            return lambda module, *args: find(function, module).call(args, True)
        if any(TENSOR in type_.walk() for type_ in types):
            call = self._callees.dispatcher(function, None).call
            return lambda *args: call(args, True)
        return self.driving.compiled(function)
