"""`relight.script` of an `nn.Module`."""

from __future__ import annotations

import functools
import inspect
import io
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType, MethodType
from typing import Any, cast

from relight.api.conversion.arguments import Importer
from relight.api.conversion.boundary import Boundary
from relight.api.conversion.inbound import MismatchError
from relight.api.loading import load
from relight.api.objects.model import RUNNING, Model
from relight.api.objects.module import ScriptModule, ScriptObject, new_handle, new_model
from relight.api.scripting.converted_globals import ConvertedGlobals
from relight.api.scripting.guards import Guards
from relight.api.scripting.host import Host
from relight.api.scripting.module_versions import ModuleVersion, ModuleVersions
from relight.bridge import values as bridge
from relight.bridge.composites import composite_to_torch
from relight.bridge.copying import ViewCopier
from relight.bridge.modules import Reader
from relight.errors import UnsupportedError, unsupported
from relight.frontend.python.inference.describer import is_shared_as_it_is
from relight.frontend.python.inference.global_reads import Varies
from relight.frontend.python.inference.module_types import Blueprint, NnModuleType
from relight.frontend.python.inference.program import Program
from relight.frontend.python.nn.module_methods import CompiledModules
from relight.ir.compiling import COMPILING
from relight.native.dispatch.engine import Engine, Family, Mode
from relight.passes.effects import is_plain
from relight.tensor.composite import Composite
from relight.tensor.core import Tensor
from relight.tensor.interop import copy_of, is_torch_tensor
from relight.types.schema import Schema
from relight.types.structural import TENSOR, Type
from relight.values.capsules import PackedClass
from relight.values.instances import Instance
from relight.values.objects import Object
from relight.values.traversal import fix_weights


def script_module(module: Any, mode: Mode, type_names: Mapping[str, Any]) -> ScriptModule:
    root = Reader(lambda each: load(io.BytesIO(each.save_to_buffer()), engine=mode)).read(module)
    if isinstance(root, ScriptModule):
        return root
    host = _Host(mode, type_names)
    compiled = CompiledModules(host.program, root)
    tensors = ViewCopier()
    target = _Copies(host.program, compiled.types.of, tensors).of(root)
    tensors.settle()
    for type_ in compiled.types:
        _leave_in_python(type_, compiled, host)
    fix_weights(target)
    versions = _Compiler(host, compiled).versions()
    return cast(ScriptModule, host.finish(versions).handle(target))


class _Compiler:
    """Makes the versions of the methods, the first of which has been compiled already."""

    def __init__(self, host: _Host, compiled: CompiledModules) -> None:
        self._host = host
        self._compiled = compiled
        self._python_members = {type_: type_.python_members for type_ in compiled.types}
        self._submodules = list(host.guards.dependencies)
        self._first_failures = set(compiled.failures)

    def versions(self) -> ModuleVersions | None:
        """None if the methods read no global."""
        first = self._finish()
        versions = ModuleVersions(first, self._compile_again)
        return versions if first.guards.are_needed else None

    def _compile_again(self, varies: Varies) -> ModuleVersion:
        host, compiled = self._host, self._compiled
        with COMPILING, compiled.reopened(varies):
            host.guards = Guards(host.program, host.gives_torch)
            for each in self._submodules:
                host.guards.depend_on(each)
            compiled.compile()
            # A method that compiles with constants must not be lost to a global that varies.
            for key in compiled.failures.keys() - self._first_failures:
                if any(read.box for read in host.program.globals.all.values()):
                    raise compiled.failures[key]
            version = self._finish()
        # The guards keep the loaded modules that it has found in globals.
        host._handles.clear()
        return version

    def _finish(self) -> ModuleVersion:
        compiled, guards = self._compiled, self._host.guards
        members = compiled.finish(self._default)
        for type_, own in members.items():
            own["python_members"] = self._python_members[type_] | {
                name.removeprefix("__").removesuffix("_getter"): _raising(error)
                for (owner, name), error in compiled.failures.items()
                if owner is type_ and not name.endswith("_setter")
            }
        guards.seal([])
        return ModuleVersion(guards, members, compiled.layout())

    def _default(self, value: Any, type_: Type, name: str) -> Any:
        """A mutable default is shared with its original, like a global."""
        if not is_plain(type_) and value is not None:
            if ConvertedGlobals(self._host.program).fits(value, type_):
                return self._host.to_runtime(value, type_)
        return Importer("a default", copies=True).convert(value, type_, name)


class _Copies(Boundary):
    """Makes the objects of the modules. They share nothing with the originals."""

    def __init__(
        self, program: Program, types: Mapping[Blueprint, NnModuleType], tensors: ViewCopier
    ) -> None:
        super().__init__(program, "an attribute")
        self._types = types
        self._objects: dict[Blueprint, Object] = {}
        self._tensors = tensors
        self._name = ""

    def of(self, module: Blueprint, path: str = "") -> Object:
        if module not in self._objects:
            type_ = self._types[module]
            target = self._objects[module] = Object(type_)
            for name, slot in type_.slots.items():
                target.slots[slot] = self._slot(
                    module.values[name], type_.slot_types[slot], path + name
                )
        return self._objects[module]

    def _slot(self, value: Any, type_: Type, name: str) -> Any:
        if isinstance(value, Blueprint):
            return self.of(value, f"{name}.")
        if isinstance(type_, PackedClass):
            return value
        self._name = name
        try:
            return self.take(value, type_)
        except MismatchError:
            raise UnsupportedError(f"`{name}`, which is also reached as another type") from None

    def _convert(self, value: Any, type_: Type) -> Any:
        if type_ is TENSOR:
            return (
                self._tensors.copy(value, self._name) if is_torch_tensor(value) else copy_of(value)
            )
        result = super()._convert(value, type_)
        return value.copy() if result is value and isinstance(value, (list, dict, set)) else result


class _Host(Host):
    gives_torch = True

    def __init__(self, mode: Mode, type_names: Mapping[str, Any]) -> None:
        super().__init__(mode, type_names)
        self.engine = Engine(Family(mode))
        # For each type, the class that it came from.
        self.classes: dict[Type, type] = {}

    def finish(self, versions: ModuleVersions | None) -> Model:
        """The host keeps no model and no handle, since its code would then keep them alive."""
        model = Model(self.engine, new_handle, self.limits)
        others = {each._relight_model for each in self._handles.values()}
        self._handles.clear()
        model.versions = versions
        own = versions.values if versions else self.guards.values
        model.constants = (own, *(each.constants for each in others))
        for other in others:
            model.include(other)
        return model

    def uses_torch_types(self, function: Any) -> bool:
        return True

    def python_call(
        self, function: Any, names: Sequence[str], schema: Schema
    ) -> Callable[..., Any]:
        return _copying_back(super().python_call(function, names, schema))

    def rewrap(self, value: Object) -> Any:
        model = RUNNING.get(None) or new_model(self.engine.mode)
        handle = cast(ScriptObject, model.handle(value))
        return _ModuleProxy(handle, self) if value.type in self.classes else handle


def _raising(error: Exception) -> Callable[[Any], Any]:
    def member(handle: Any) -> Any:
        raise error.with_traceback(None)

    return member


def _leave_in_python(type_: NnModuleType, compiled: CompiledModules, host: _Host) -> None:
    def bound(function: Any) -> Callable[[Any], Any]:
        def member(handle: Any) -> Any:
            return MethodType(_copying_back(function), _ModuleProxy(handle, host))

        vars(member)["original"] = function
        return member

    host.classes[type_], members = type_.original, type_.python_members
    for name, value in type_.instances[0].values.items():
        # Modules that share a type share this only if it is the same object.
        is_shared = all(each.values[name] is value for each in type_.instances)
        if name not in type_.slots and is_shared:
            members[name] = lambda handle, value=value: value  # type: ignore[misc]
    members |= {name: bound(each) for name, each in compiled.python_members(type_).items()}
    for name in type_.outline.customised - members.keys():
        members[name] = _raising(
            unsupported(
                f"`{name}` of a scripted module that has hooks or methods of its own for it; "
                "use the original module, and script that again"
            )
        )


# The boundaries that have given the running ignored method a copy of an attribute's object.
_COPIED_OUT: ContextVar[list[Boundary]] = ContextVar("copied_out")


def _copy_back() -> None:
    """Copies the ignored method's changes so far back into the module."""
    for boundary in _COPIED_OUT.get(()):
        try:
            boundary.read_back()
        except MismatchError:
            raise unsupported(
                "an ignored method that gives an attribute's object a value of another type"
            ) from None


def _copying_back(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps an ignored function, so that its changes to attributes' objects reach the module."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        token = _COPIED_OUT.set([])
        try:
            return function(*args, **keywords)
        finally:
            try:
                _copy_back()
            finally:
                _COPIED_OUT.reset(token)

    return call


class _ModuleProxy:
    """A module as an ignored function sees it: with torch tensors, and all of its class."""

    def __init__(self, handle: ScriptObject, host: _Host) -> None:
        vars(self).update(_relight_handle=handle, _relight_host=host)

    def __getattr__(self, name: str) -> Any:
        _copy_back()
        handle = self._relight_handle
        target = handle._relight_object
        if name in target.type.slots:
            is_shared = is_shared_as_it_is(target.type.attribute_type(name))
            return target[name] if is_shared else self._relight_exported(target[name])
        class_ = self._relight_host.classes[target.type]
        if hasattr(handle, name) or not hasattr(class_, name):
            return getattr(handle, name)
        member = inspect.getattr_static(class_, name)
        return member.__get__(self, class_) if hasattr(member, "__get__") else member

    def _relight_exported(self, value: Any) -> Any:
        """A write to a tensor reaches the module. A container that is a copy takes no writes."""
        if isinstance(value, Composite):
            return composite_to_torch(value, self._relight_exported)
        if isinstance(value, Tensor):
            value.storage.prepare_write()
            return bridge.to_tensor(value.array)
        if type(value) in (list, tuple):
            return tuple(map(self._relight_exported, value))
        if isinstance(value, dict):
            return MappingProxyType({key: self._relight_exported(v) for key, v in value.items()})
        boundary = Boundary(self._relight_host.program, "an attribute", True)
        if not isinstance(value, Instance):
            return boundary.give(value)
        _COPIED_OUT.get([]).append(boundary)
        return boundary.give_tracked([value], [value.type])[0]

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._relight_handle, name, value)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        _copy_back()
        return self._relight_handle(*args, **keywords)

    def __getitem__(self, key: Any) -> Any:
        keys = self._relight_handle._relight_keys()
        return getattr(self, key if isinstance(key, str) else keys[key])
