"""`Model`: the engine, locks, limits and constants behind a module and its submodules."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from relight.api.conversion.arguments import Handle
from relight.api.conversion.results import Exporter
from relight.api.limits import Limits, within
from relight.errors import unsupported
from relight.interpreter.engine import as_program
from relight.ir.function import Function
from relight.native.dispatch.engine import Engine
from relight.native.state_lock import HELD, MayWrite, StateLock, under, writer
from relight.values.constant_pool import ConstantPool
from relight.values.objects import Object

T = TypeVar("T")

# A forked task inherits this, and so keeps its model's constants if it outlasts the call.
RUNNING: ContextVar[Model] = ContextVar("running")


class Versions(Protocol):
    """The compiled versions of a scripted module that reads globals. `scripting` implements it."""

    # The run-time values of the globals of the version in use.
    values: list[Any]

    def current(self) -> Any:
        """Switches to a version that fits the globals as they are, and gives its guards."""

    def fixed(self) -> Any:
        """Like `current`, with every global a constant."""

    def method(self, function: Function, receiver: Object, model: Model) -> Any:
        """A `ScriptMethod` that picks the version anew for each call."""


class Model:
    """What the handles to one loaded archive share.

    Nothing that it holds may refer back to it, so that dropping the last handle frees it.
    """

    def __init__(
        self,
        engine: Engine,
        new_handle: Callable[[Object, Model], Handle],
        limits: Limits | None = None,
    ) -> None:
        self.engine = engine
        self._new_handle = new_handle
        self.limits = limits
        # Code can write to these too, so they are part of the state.
        self.constants: tuple[Any, ...] = ()
        # None unless it is a scripted module that reads globals.
        self.versions: Versions | None = None
        # The constant pools of all the code that it can run.
        self.pools: set[ConstantPool] = set()
        engine.add_locks([StateLock()])
        self._exported_classes: dict[str, Any] = {}
        # For each module that `remote` has sent: its state at the time, and the Dask future.
        self.uploads: dict[Object, Any] = {}
        self._handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()

    def __del__(self) -> None:
        self.engine.clear()

    @property
    def exporter(self) -> Exporter:
        return Exporter(self.handle, self._exported_classes, self.run)

    def own_constants(self, constants: Iterable[Any]) -> None:
        """Takes ownership of the constants of new code, which no other model has yet."""
        self.constants = tuple(constants)
        self.pools.add(ConstantPool(self.constants))

    def include(self, other: Model) -> None:
        """Shares the locks and constants of `other`, whose modules this model's calls can reach."""
        self.pools |= other.pools
        self.engine.add_locks(other.engine.locks)

    def run(self, action: Callable[..., T], *args: Any, may_write: MayWrite = writer) -> T:
        """Runs an action that may call the model's code, under the model's locks and limits."""
        locked = under(self.engine.locks, may_write, as_program)
        result: T = locked(self._run, action, args)
        return result

    def _run(self, action: Callable[..., T], args: tuple[Any, ...]) -> T:
        HELD.set((*HELD.get(), *self.engine.locks))
        RUNNING.set(self)
        return within(self.limits, action, *args)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Locks out all calls, so that Python can change the model's state."""
        with contextlib.ExitStack() as stack:
            for lock in self.engine.locks:
                stack.enter_context(lock.exclusive())
            yield

    def fix_globals(self) -> None:
        """Makes constants of the globals' present values, before the code is saved or sent."""
        if self.versions:
            self.versions.fixed()

    def copy_globals(self, maker: str) -> None:
        """Like `fix_globals`, but refuses code that changes one, since `maker` copies them."""
        if self.versions and self.versions.fixed().writes_back:
            raise unsupported(f"`{maker}` of a module that changes a global")

    def for_copy(self) -> Model:
        """A model with the same code and plans, and a lock of its own."""
        result = Model(Engine(self.engine.family), self._new_handle, self.limits)
        # Constants are part of the code, so copies share them, as they do in PyTorch.
        result.constants, result.pools = self.constants, self.pools.copy()
        result.versions = self.versions
        return result

    def handle(self, target: Object) -> Handle:
        """An object has one handle for as long as the caller keeps it."""
        found = self._handles.get(id(target))
        if found is None:
            found = self._handles[id(target)] = self._new_handle(target, self)
        return found
