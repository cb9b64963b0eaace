"""Compiles a scripted module's methods again when the globals that they read have changed.

The module keeps its objects and their classes. Each version has its own methods for those classes.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from relight.api.conversion.arguments import Importer
from relight.api.conversion.inbound import Taken
from relight.api.objects.method import ScriptMethod
from relight.api.objects.model import Model
from relight.api.objects.module import shorter_call
from relight.api.scripting.guards import Guards, Recompiler, worth_keeping
from relight.frontend.python.inference.global_reads import Varies, never
from relight.ir.function import Function, method_of
from relight.types.schema import Argument
from relight.types.structural import Type
from relight.values.objects import Object


class ModuleVersion(NamedTuple):
    guards: Guards
    # The fields of each class that hold its code.
    members: Mapping[Any, Mapping[str, Any]]
    # What the code takes for granted of the attributes, which a later version may widen.
    layout: object


class ModuleVersions:
    """The versions of a module's methods. Its submodules and its copies share them."""

    def __init__(self, first: ModuleVersion, compile: Callable[[Varies], ModuleVersion]) -> None:
        self._compile = compile
        self._recompiler = Recompiler()
        self._versions = [first]
        self._lock = threading.RLock()
        # The run-time values of the globals of the version in use.
        self.values: list[Any] = []
        self._for_saving = set[Guards]() if self._recompiler.can_run(first) else {first.guards}
        self._use(first)

    def _use(self, version: ModuleVersion) -> Guards:
        for class_, members in version.members.items():
            vars(class_).update(members)
        self.values[:] = [version.guards.values]
        self._running = None if version.guards in self._for_saving else version.guards
        return version.guards

    def current(self) -> Guards:
        """Gives the classes methods that fit the globals as they are."""
        guards = self._running
        if guards and guards.check():
            return guards
        with self._lock:
            found = self._find(lambda guards: guards not in self._for_saving)
            return self._use(
                found or self._add(self._recompiler.compile(self._compile, self._versions))
            )

    def fixed(self) -> Guards:
        """Like `current`, with every global a constant."""
        with self._lock:
            if not (found := self._find(lambda guards: guards.is_fixed)):
                found = self._add(self._compile(never))
                if not self._recompiler.can_run(found):
                    self._for_saving.add(found.guards)
            return self._use(found)

    def _find(self, suits: Callable[[Guards], bool]) -> ModuleVersion | None:
        return next((v for v in self._versions if suits(v.guards) and v.guards.check()), None)

    def _add(self, new: ModuleVersion) -> ModuleVersion:
        fitting = [each for each in self._versions if each.layout == new.layout]
        self._versions = [new, *worth_keeping(fitting, new)]
        self._for_saving &= {each.guards for each in self._versions}
        return new

    def method(self, function: Function, receiver: Object, model: Model) -> ScriptMethod:
        class_ = receiver.type
        name = next((name for name, each in class_.methods.items() if each is function), None)
        count = next((n for n, each in class_.shorter_calls.items() if each is function), None)

        def find() -> Function:
            if count is not None:
                return shorter_call(class_, count)
            if name is None and isinstance(class_.call_with_hooks, Function):
                return class_.call_with_hooks
            if name not in class_.methods and name in class_.python_members:
                class_.python_members[name](None)  # It raises the error that compiling met.
            return method_of(class_, name or "forward")

        return _GuardedMethod(self, find, receiver, model)


class _SharingImporter(Importer):
    """Takes an argument that is also a global as that global."""

    def __init__(self, context: str, taken: Taken) -> None:
        super().__init__(context)
        self._taken = taken

    def _convert(self, value: Any, type_: Type, path: str) -> Any:
        converted, known = super()._convert(value, type_, path), self._taken.get(id(value))
        return known[1] if known and known[2] == type_ else converted


class _VersionMethod(ScriptMethod):
    def __init__(self, function: Function, receiver: Object, model: Model, guards: Guards) -> None:
        super().__init__(function, receiver, model)
        self.guards = guards
        if guards.need_boundary:
            self._entries = []

    def _importer(self) -> Importer:
        return _SharingImporter(self._name, self.guards.taken)

    def _convert_and_call(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        with self.guards.running():
            return super()._convert_and_call(args, keywords)

    def _default(self, formal: Argument) -> Any:
        """As in Python, a change to a default lasts into later calls."""
        return formal.default


class _GuardedMethod(ScriptMethod):
    # Stands for the method of whichever version fits. Its fields are that method's.
    __doc__ = vars(ScriptMethod)["__doc__"]

    def __init__(
        self, versions: ModuleVersions, find: Callable[[], Function], receiver: Object, model: Model
    ) -> None:
        self._versions, self._find = versions, find
        self._receiver, self._model = receiver, model
        self._latest: _VersionMethod | None = None
        # No caller may go straight to a plan.
        self._entries, self._export_result = [], None  # type: ignore[assignment]

    def _current(self) -> ScriptMethod:
        guards, method = self._versions.current(), self._latest
        if not (method and method.guards is guards):
            method = _VersionMethod(self._find(), self._receiver, self._model, guards)
            self._latest = method
        return method

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__name__":
            raise AttributeError(name)
        return getattr(self._current(), name)

    @property
    def _formals(self) -> tuple[Argument, ...]:
        return self._current()._formals

    def _call(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        return self._current()(*args, **keywords)

    def _transformed(self, transform: Callable[[Function], Function]) -> ScriptMethod:
        find = self._find
        result = _GuardedMethod(
            self._versions, lambda: transform(find()), self._receiver, self._model
        )
        result._current()
        return result

    def _default(self, formal: Argument) -> Any:
        return formal.default

    @property
    def code(self) -> str:
        from relight.api.objects.serialization import code_of

        name = self.__name__
        self._versions.fixed()
        return code_of(name, self._find())
