"""Keeps a compiled program in step with the globals that it reads.

Before each call, `Guards.check` compares them with what it last saw, by identity. A change is
carried over to the program's own values where it fits their types. Otherwise the program is stale,
and `Recompiler` makes another version, in which the globals that have changed are no constants.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from relight.api.conversion.boundary import Boundary
from relight.api.conversion.inbound import MismatchError, Taken
from relight.api.conversion.interruptions import INTERRUPTER, uninterrupted
from relight.api.scripting.converted_globals import ConvertedGlobals
from relight.errors import CompileError, ExecutionError, raise_if_from_handler, unsupported
from relight.frontend.python.inference.describer import normalised
from relight.frontend.python.inference.global_reads import NAMESPACES, Global, Varies, fetch, never
from relight.frontend.python.inference.program import Program
from relight.frontend.python.source.definitions import MISSING
from relight.interpreter.tasks import SERIAL
from relight.ir import kinds
from relight.ir.graph import Node
from relight.ops.registry.table import custom_operators
from relight.passes.aliasing import asks_identity
from relight.types.python import IteratorType
from relight.types.structural import Type
from relight.values.capsules import CustomClass, PackedClass
from relight.values.objects import Object

_ATOMS = (bool, int, float, complex, str)
# Serializes calls that change copies of globals, or one would write back over another's change.
_WRITE_BACK_LOCK = threading.RLock()


class Dependency(Protocol):
    """A scripted module that the program calls. It has globals, and versions, of its own."""

    def current(self) -> Guards: ...

    def fixed(self) -> Guards: ...


class _StaleError(Exception):
    """Its argument describes the global that the program was compiled for another value of."""


def _is_equal(old: Any, new: Any) -> bool:
    """`repr` tells the signs of zeros apart."""
    return old is new or (type(old) is type(new) and type(old) in _ATOMS and repr(old) == repr(new))


def _runs_python(node: Node, custom_names: set[str]) -> bool:
    owner = node.inputs[0].type if node.kind == kinds.CALL_METHOD else None
    is_custom = isinstance(owner, CustomClass) and not isinstance(owner, PackedClass)
    return is_custom or node.kind == "py::call_python" or node.kind in custom_names


def _asks_identity(node: Node) -> bool:
    return node.kind in ("py::key", "py::compared") or asks_identity(node)


class Guards:
    """The guards of one version of a program. Call `seal` once that has been compiled."""

    def __init__(self, program: Program, gives_torch: bool) -> None:
        self._program = program
        self._gives_torch = gives_torch
        self._converted = ConvertedGlobals(program)
        # The originals that the graphs have as constants, with their types and run-time values.
        self._constants: list[tuple[Any, Type, Any]] = []
        self._names: list[tuple[Any, str, Any]] = []
        self._attributes: list[tuple[Any, str, Any]] = []
        self._assigned: dict[Global, Type] = {}
        self._lock = threading.RLock()
        self._must_refresh = self._is_sealed = False
        self.reads: list[Global] = []
        self.dependencies: dict[Dependency, Guards] = {}
        # The run-time values, which are part of the program's state.
        self.values: list[Any] = []
        # The original of each converted value, by that value's id.
        self.originals: dict[int, tuple[Any, Any]] = {}
        # The globals that have been found changed.
        self.changed: set[Global] = set()
        # Whether Python code may run in the middle of a call, and whether a call may change a copy.
        self.is_interrupted = self.writes_back = False
        # Whether a call could tell a global from a second conversion of its original.
        self._tells_apart = False
        # Whether the latest check found a change that the program does not fit.
        self.is_stale = False

    def constant(self, value: Any, type_: Type) -> Any:
        try:
            converted = self._converted.take(value, type_)
        except MismatchError:
            raise unsupported(f"a global `{type_}` that is also reached as another type") from None
        self._constants.append((value, type_, converted))
        return converted

    def depend_on(self, module: Dependency) -> None:
        if not (self._is_sealed or module in self.dependencies):
            wants_constants = self._program.globals.varies is never
            self.dependencies[module] = module.fixed() if wants_constants else module.current()

    def seal(self, results: Sequence[Type]) -> None:
        """`results` are the types that the program gives to Python."""
        program, self._is_sealed = self._program, True
        self.reads = list(program.globals.all.values())
        self._assigned = {read: program.facts.peek(read.fact) for read in self.reads if read.fact}
        try:
            self._fill_boxes(self._converted, [read.value for read in self.reads])
        except _StaleError as stale:
            raise CompileError(f"{stale} is also reached as another type") from None
        self._list_reads()
        inner = self.dependencies.values()
        self.writes_back = self._converted.is_changed_by(program.changed)
        self.writes_back |= any(each.writes_back for each in inner)
        if self.writes_back:
            self._lock = _WRITE_BACK_LOCK
        self._tells_apart = self.writes_back or (
            bool(self._converted.snapshots) and any(map(_asks_identity, self._nodes()))
        )
        self.is_interrupted = self.are_needed and (
            any(each.is_interrupted for each in inner)
            or any(isinstance(part, IteratorType) for each in results for part in each.walk())
            or self._has_python_calls()
        )

    def _has_python_calls(self) -> bool:
        names = {each.schema.name for each in custom_operators()}
        return any(_runs_python(node, names) for node in self._nodes())

    def _nodes(self) -> Iterator[Node]:
        tops = [unit.graph for unit in self._program.units.values()]
        graphs = (graph for top in tops for graph in (top, *top.subgraphs()))
        return (node for graph in graphs for node in graph.walk())

    @property
    def are_needed(self) -> bool:
        return bool(self.reads or self.dependencies or self._converted.snapshots)

    @property
    def need_boundary(self) -> bool:
        """Whether a call's arguments must be converted in Python, and not by a native entry."""
        return self._tells_apart or self.is_interrupted

    @property
    def is_fixed(self) -> bool:
        """Whether every global is a constant, as saving and freezing need."""
        inner = self.dependencies.values()
        return not any(read.box for read in self.reads) and all(each.is_fixed for each in inner)

    def check(self) -> bool:
        """Whether the program, brought up to date if need be, fits the globals as they are."""
        for names, name, value in self._names:
            if names.get(name, MISSING) is not value:
                return not self._staleness()
        try:
            for holder, name, value in self._attributes:
                if getattr(holder, name, MISSING) is not value:
                    return not self._staleness()
        except ValueError as error:  # A cell is empty.
            raise_if_from_handler(error)
            return not self._staleness()
        if self._must_refresh or (self._converted.snapshots and not self._converted.is_current()):
            return not self._staleness()
        for dependency, guards in self.dependencies.items():
            if dependency.current() is not guards:
                return not self._staleness()
        return True

    def _staleness(self) -> str:
        """Brings the program up to date, or describes the global that keeps it from being so."""
        try:
            for dependency, guards in self.dependencies.items():
                if dependency.current() is not guards:
                    raise _StaleError("a global of a module that it calls")
            with self._lock:
                self._refresh()
        except _StaleError as stale:
            self.is_stale = True
            return str(stale)
        self.is_stale = False
        return ""

    def _refresh(self) -> None:
        values = [fetch(read.holder, read.name) for read in self.reads]
        changes = {read: new for read, new in zip(self.reads, values) if new is not read.value}
        stale = [read for read, new in changes.items() if not self._may_become(read, new)]
        if stale:
            self.changed.update(stale)
            raise _StaleError(f"`{stale[0].title}`")
        boxed = [read for read in changes if read.box]
        if (
            self._must_refresh
            or any(type(read.value) not in _ATOMS for read in boxed)
            or not self._converted.is_current()
        ):
            self._convert_again(values)
        else:
            for read in boxed:
                assert read.box
                read.box.set(0, self._taken(self._converted, read, changes[read]))
        if changes:
            for read, new in changes.items():
                read.value = new
            self._list_reads()

    def _may_become(self, read: Global, new: Any) -> bool:
        if read.fact:
            return new is MISSING or self._converted.fits(new, self._assigned[read])
        if read.box:
            return type(new) is type(read.value) or type(read.value) not in _ATOMS
        return new is not MISSING and _is_equal(read.meaning, normalised(self._program, new))

    def _convert_again(self, values: Sequence[Any]) -> None:
        converted = ConvertedGlobals(self._program, self._converted)
        for original, type_, value in self._constants:
            with contextlib.suppress(MismatchError, ExecutionError):
                if converted.take(original, type_) is value:
                    continue
            owner = next((read for read in self.reads if read.value is original), None)
            raise _StaleError(f"`{owner.title}`" if owner else f"a global `{type_}`")
        self._fill_boxes(converted, values)

    def _taken(self, converted: ConvertedGlobals, read: Global, value: Any) -> Any:
        assert read.box
        try:
            return converted.take(value, read.box.type.slot_types[0])
        except (MismatchError, ExecutionError):
            raise _StaleError(f"`{read.title}`") from None

    def _fill_boxes(self, converted: ConvertedGlobals, values: Sequence[Any]) -> None:
        pairs = zip(self.reads, values)
        taken = [(read.box, self._taken(converted, read, new)) for read, new in pairs if read.box]
        converted.commit()
        for box, value in taken:
            box.set(0, value)
        # An array that no tensor can share is copied, and there is no telling when it has changed.
        self._converted, self._must_refresh = converted, converted.arrays.needs_write_back
        self.values[:] = [*(each[2] for each in self._constants), *(box for box, _ in taken)]
        self.values += [each.values for each in self.dependencies.values()]
        self.originals.update(converted.originals)
        for key in self.originals.keys() - converted.originals.keys():
            del self.originals[key]

    def _list_reads(self) -> None:
        listed = [(read.holder, read.name, read.value) for read in self.reads]
        self._names = [each for each in listed if isinstance(each[0], NAMESPACES)]
        self._attributes = [each for each in listed if not isinstance(each[0], NAMESPACES)]

    @property
    def taken(self) -> Taken:
        """The globals that an argument must be one object with, if it is the same original."""
        return self._converted.taken if self._tells_apart else {}

    def share_with(self, boundary: Boundary) -> None:
        boundary.share(self.originals, self.taken)
        boundary.resuming = self.resuming

    def _write_back(self, callers: Sequence[Boundary]) -> None:
        for each in self.dependencies.values():
            each._write_back(callers)
        if self.writes_back and self._converted.write_back_for(callers, self._gives_torch):
            self._must_refresh = True
            # Refresh at once, while it is known which values the new originals stand for.
            self._staleness()

    def running(
        self, *callers: Boundary, keeps_changes: bool = True
    ) -> AbstractContextManager[Any]:
        """Goes around a call, inside the locks of any modules."""
        if self.writes_back or self.is_interrupted:
            return self._running(callers, keeps_changes)
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def _running(self, callers: Sequence[Boundary], keeps_changes: bool) -> Iterator[None]:
        writes_back = self.writes_back and keeps_changes

        def interrupt(name: str, run: Callable[[], Any]) -> Any:
            # Python code runs without the lock, since it may wait for another thread's call.
            token = INTERRUPTER.set(uninterrupted)
            try:
                self._write_back_and_unlock(writes_back, callers)
                return run()
            finally:
                INTERRUPTER.reset(token)
                if writes_back:
                    _WRITE_BACK_LOCK.acquire()
                if not self.check():
                    raise unsupported(
                        f"changing {self._staleness()} during {name}, in the middle of a call "
                        "that was compiled for its earlier type or value"
                    )

        interrupter, serial = INTERRUPTER.set(interrupt), SERIAL.set(SERIAL.get() or writes_back)
        if writes_back:
            _WRITE_BACK_LOCK.acquire()
        try:
            # Another thread's call may have changed them while this one waited.
            self.check()
            yield
        finally:
            SERIAL.reset(serial)
            INTERRUPTER.reset(interrupter)
            # The caller may put the copies back as they were, without Python's changes.
            self._must_refresh |= not keeps_changes
            self._write_back_and_unlock(writes_back, callers)

    def _write_back_and_unlock(self, is_locked: bool, callers: Sequence[Boundary]) -> None:
        if is_locked:
            try:
                self._write_back(callers)
            finally:
                _WRITE_BACK_LOCK.release()

    @contextlib.contextmanager
    def resuming(self, caller: Boundary) -> Iterator[None]:
        """Goes around each step of a generator that the program has given to Python."""
        if not self.check():
            raise unsupported(
                f"resuming a generator that was compiled for an earlier type or value of "
                f"{self._staleness()}"
            )
        with self.running(caller):
            yield


class Version(Protocol):
    @property
    def guards(self) -> Guards: ...


V = TypeVar("V", bound=Version)

# What is made a constant again, in turn, if the program does not compile otherwise: a flag may
# hide code that cannot be compiled, and an attribute's name or a tuple's index must be known.
_FALLBACKS: tuple[Any, ...] = ((), bool, (bool, str), (int, str, tuple), object)
# Stale versions are kept, since a flag or a patched function often gets its old value back.
_MOST_STALE = 8


class Recompiler:
    """Decides which globals vary in the next version of one script."""

    def __init__(self) -> None:
        # The globals that must vary. Each key keeps its holder alive, so that its id is not reused.
        self._changed: dict[Hashable, Any] = {}
        self._is_interrupted = False

    def can_run(self, version: Version) -> bool:
        """False if Python code runs in mid-call, and so could change a global that is constant."""
        guards = version.guards
        self._is_interrupted |= guards.is_interrupted
        has_constants = any(read.can_vary and not read.box for read in guards.reads)
        return not (guards.is_interrupted and has_constants)

    def compile(self, make: Callable[[Varies], V], earlier: Sequence[Version]) -> V:
        for version in earlier:
            # A flag has a version for each value, and so its dead branch stays dead.
            changed = (read for read in version.guards.changed if type(read.value) is not bool)
            self._changed |= {read.key: read.holder for read in changed if read.can_vary}
        was_interrupted = self._is_interrupted
        result = self._with_fallbacks(make)
        return result if self.can_run(result) or was_interrupted else self._with_fallbacks(make)

    def _with_fallbacks(self, make: Callable[[Varies], V]) -> V:
        varied: list[Any] = []

        def varies(read: Global) -> bool:
            is_wanted = self._is_interrupted or read.key in self._changed
            if is_wanted and not isinstance(read.meaning, fixed):
                varied.append(read.meaning)
                return True
            return False

        fixed = _FALLBACKS[0]
        while True:
            varied.clear()
            try:
                return make(varies)
            except CompileError:
                if not varied:
                    raise
                fixed = next(k for k in _FALLBACKS if any(isinstance(v, k) for v in varied))


def worth_keeping(versions: Sequence[V], newest: Version) -> list[V]:
    """The versions that are not stale, and then the latest stale ones that may fit again."""
    varying = {read.key for read in newest.guards.reads if read.box}

    def may_return(read: Global) -> bool:
        """Not if the global was a module: keeping the version would keep the old weights alive."""
        is_superseded = read.key in varying and not read.box
        return not (is_superseded or isinstance(read.meaning, Object))

    current = [each for each in versions if not each.guards.is_stale]
    stale = [each for each in versions if each.guards.is_stale]
    return current + [v for v in stale if all(map(may_return, v.guards.changed))][:_MOST_STALE]
