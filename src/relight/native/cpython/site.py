"""`Site`: a function as native code and Python both call it, with its compiled variants."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from relight.errors import Frame
from relight.ir.compiling import ForkOrder, hold_across_fork
from relight.native.cpython.atoms import is_lasting
from relight.native.cpython.calls import Call, Origin, PythonSite, PythonVariant
from relight.native.cpython.declared import UNKNOWN, declare
from relight.native.cpython.entry import CALLS, Calls, enter, innermost_call, publish
from relight.native.cpython.from_python import never_freed, python_api
from relight.native.cpython.lasting import copy_constants
from relight.native.entry_protocol import Entry
from relight.native.executable import Executable
from relight.native.llvm import jit
from relight.native.llvm.jobs import Job
from relight.native.llvm.target import host
from relight.native.routines.kinds import layout_of
from relight.native.routines.language import address_of_routine, read_field, write_field
from relight.native.runtime.context import Variant
from relight.native.runtime.values import Tag
from relight.native.state_lock import MayWrite, StateLock, reader, writer
from relight.tensor.budget import HOLDERS
from relight.tensor.core import Array
from relight.types.schema import Schema
from relight.types.structural import TupleType, is_ordinary
from relight.values.objects import Object

_METH_FASTCALL = 0x80
_NO_VARIANTS = np.zeros(1, np.int64)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definition(routine: Any) -> int:
    request().wait()
    name, address = routine.__name__.encode(), address_of_routine(routine)
    return ctypes.addressof(never_freed(_MethodDefinition(name, address, _METH_FASTCALL, None)))


_new_function = python_api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def _built_in(routine: Any, owner: object = None) -> Callable[..., Any]:
    function: Callable[..., Any] = _new_function(_definition(routine), owner, None)
    return function


@functools.cache
def code() -> list[jit.Code]:
    routines: tuple[Any, ...] = enter, copy_constants
    codes = [each.symbol.code() for each in routines]
    # A finalizer may call a model while Python exits, after it has cleared our modules.
    for address in {address for each in codes for address in each.pointers()}:
        never_freed(ctypes.cast(address, ctypes.py_object).value)
    return codes


@functools.cache
def request() -> Job:
    """The job of loading the adapter's own code."""
    return jit.request((), host(), *code())


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _record(struct: type, **fields: int) -> Array:
    """For a struct whose fields are all words."""
    return np.array([fields.get(name, 0) for name in layout_of(struct).fields], np.int64)


class Binding:
    """An executable as a `Variant`, of any number of sites.

    `callees` has a site for each of the executable's, and `constants` may stand for its own.
    """

    def __init__(
        self,
        executable: Executable,
        callees: Iterable[Site],
        constants: Sequence[Any] | None = None,
    ) -> None:
        self.executable, self.callees = executable, tuple(callees)
        self._constants = constants = tuple(constants or executable.constants)
        self._cells = np.zeros((len(constants), 2), np.int64)
        is_ready = [*map(is_lasting, constants)]
        if any(is_ready):
            ready = tuple(each if flag else None for each, flag in zip(constants, is_ready))
            self._blocks = _built_in(copy_constants)(ready, self._cells)
        for index, constant in enumerate(constants):
            if not is_ready[index]:
                self._cells[index] = Tag.UNFETCHED, id(constant)
        self._copies: dict[int, object] = {}
        self._sites = np.array([callee.address for callee in self.callees], np.int64)
        self._words = _record(
            PythonVariant,
            run=executable.run,
            data=executable.data,
            constants=_address(self._cells),
            sites=_address(self._sites),
            copies=id(self._copies),
            declared=declare(TupleType(*executable.constant_types)),
        )
        self.address = _address(self._words)

    @property
    def runs(self) -> int:
        return read_field(self.address, Variant, "runs")


class Site:
    """`handler` makes the calls that no variant fits. It takes `arity` run-time values.

    An entry puts `receiver` before its arguments. `frames` join the call stack of an error that
    comes out of a variant. `schema` says what a caller may pass, and which lists hold numbers. With
    `shares_arguments`, a caller's lists are the program's own. Without `reaches_globals`, the
    handler touches no list, dict or object except through its arguments.
    """

    def __init__(
        self,
        arity: int,
        handler: Callable[..., Any],
        receiver: Object | None = None,
        frames: Sequence[Frame] = (),
        schema: Schema | None = None,
        shares_arguments: bool = False,
        reaches_globals: bool = True,
    ) -> None:
        self.frames = frames
        self.locks: tuple[StateLock, ...] = ()
        # Each is true if it is for any variant.
        self.writes_arguments = self.sees_marks = False
        self._handler = handler
        self._receiver = weakref.ref(receiver) if receiver else None
        self._bindings: tuple[Binding, ...] = ()
        self._variants = _NO_VARIANTS
        self._lock_parts: tuple[Any, ...] = ()
        self._may_write: MayWrite | None = None
        parameters = schema and TupleType(*(each.type for each in schema.arguments))
        self._words = _record(
            PythonSite,
            arity=arity,
            variants=_address(_NO_VARIANTS),
            handle=id(self),
            handler=id(handler),
            receiver=id(self._receiver) if receiver else 0,
            parameters=declare(parameters) if parameters else UNKNOWN,
            result=declare(schema.result) if schema else UNKNOWN,
            has_frames=bool(frames),
            has_ordinary_result=bool(schema and is_ordinary(schema.result)),
            shares_arguments=shares_arguments,
            reaches_globals=reaches_globals,
        )
        self.address = _address(self._words)

    @property
    def entry(self) -> Entry:
        """A new built-in function, which keeps the site alive."""
        return _built_in(enter, (self._words, self))

    @property
    def executables(self) -> list[Executable]:
        return [binding.executable for binding in self._bindings]

    def runs(self, executable: Executable) -> int:
        """How often it has answered, or 0 once it is removed."""
        found = [each for each in self._bindings if each.executable is executable]
        return sum(each.runs for each in found)

    def protect(self, locks: Sequence[StateLock], may_write: MayWrite | None = None) -> None:
        """Entries take these if a variant reads state; by default, to write if any does."""
        with _changing:
            # A call that is starting may still read the old ones.
            earlier = self._lock_parts, self._may_write
            self.locks, self._may_write = tuple(locks), may_write
            self._lock_parts = tuple(lock.parts() for lock in locks)
            if self._bindings:
                self._change(lambda bindings: bindings, earlier)

    def add(self, executable: Executable, callees: Iterable[Site] = ()) -> None:
        """Makes it the first variant. `callees` has a site for each of the executable's."""
        self.add_binding(Binding(executable, callees))

    def add_binding(self, added: Binding) -> None:
        # A plan may miss only after much of its work, so the others go by how often they answered.
        self._change(lambda others: (added, *sorted(others, key=lambda each: -each.runs)))

    def remove(self, executable: Executable) -> None:
        if executable in self.executables:
            self._change(lambda all_: tuple(b for b in all_ if b.executable is not executable))

    def clear(self) -> None:
        if self._bindings:
            self._change(lambda bindings: ())

    def _set_flags(self, bindings: Sequence[Binding]) -> None:
        executables = [binding.executable for binding in bindings]
        writes = any(each.writes_state for each in executables)
        is_locked = self._lock_parts and (writes or any(each.reads_state for each in executables))
        self.writes_arguments = any(each.writes_arguments for each in executables)
        self.sees_marks = any(each.sees_marks for each in executables)
        for name, word in (
            ("may_write", id(self._may_write or (writer if writes else reader))),
            ("locks", id(self._lock_parts) if is_locked else 0),
            ("writes_arguments", self.writes_arguments),
            ("reads_receiver", any(each.reads_receiver for each in executables)),
        ):
            write_field(self.address, PythonSite, name, word)

    def _change(
        self, change: Callable[[tuple[Binding, ...]], tuple[Binding, ...]], *dropped: object
    ) -> None:
        """What it replaces lasts until the running calls that can reach this site have ended."""
        swap = _built_in(publish)
        with _changing:
            old, new = self._bindings, change(self._bindings)
            variants = np.array([*(binding.address for binding in new), 0], np.int64)
            retired = _Retired(old, self._variants, dropped)
            # If Ctrl-C stops this halfway, whatever native code can reach stays alive.
            _IN_FLUX.append((retired, new, variants))
            self._set_flags(old + new)
            running = swap(self._words, variants)
            self._bindings, self._variants = new, variants
            self._set_flags(new)
            for root, kept in zip(running[::2], running[1::2]):
                if _can_reach(root, kept, self):
                    kept.append(retired)
            _IN_FLUX.pop()


class _Retired(NamedTuple):
    bindings: tuple[Binding, ...]
    variants: Array
    others: object


# What `Site._change` is swapping. An entry stays for ever if that is interrupted.
_IN_FLUX: list[object] = []
_changing = threading.RLock()


def _can_reach(root: Site, kept: list[_Retired], target: Site) -> bool:
    pending = [root, *(site for each in kept for old in each.bindings for site in old.callees)]
    seen = set()
    while pending:
        if (site := pending.pop()) is target:
            return True
        if site not in seen:
            seen.add(site)
            pending += [callee for binding in site._bindings for callee in binding.callees]
    return False


def _chain(first: int, struct: type, link: str) -> Iterator[int]:
    while first:
        yield first
        first = read_field(first, struct, link)


def _calls_on_this_thread() -> list[int]:
    """Innermost first. Only this thread can end them, so they stay as they are meanwhile."""
    innermost = _built_in(innermost_call)() if CALLS[0] else 0
    return [*_chain(innermost, Call, "outer")]


def _foreign_values() -> list[Any]:
    """Those that calls with limits hold. All other values are counted by their blocks."""
    limited = (call for call in _calls_on_this_thread() if read_field(call, Call, "budget"))
    origins = (
        origin
        for call in limited
        for origin in _chain(read_field(call, Call, "first"), Origin, "next")
    )
    keys = (read_field(origin, Origin, "key") for origin in origins)
    return [ctypes.cast(key - 1, ctypes.py_object).value for key in keys if key & 1]


def _after_fork() -> None:
    """The calls of other threads will never end."""
    own = _calls_on_this_thread()
    write_field(_address(CALLS), Calls, "running", own[0] if own else 0)
    for call in own:
        write_field(call, Call, "following", read_field(call, Call, "outer"))


HOLDERS.append(_foreign_values)
hold_across_fork(_changing, ForkOrder.SITES)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
