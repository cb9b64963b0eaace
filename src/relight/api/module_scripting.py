"""`relight.script` of an `nn.Module`."""

from __future__ import annotations

import inspect
import io
from collections.abc import Callable, Mapping
from types import MappingProxyType, MethodType
from typing import Any, cast

from relight.api.arguments import Importer
from relight.api.boundary import Boundary, MismatchError
from relight.api.host import Host
from relight.api.loading import load
from relight.api.module import RUNNING, Model, ScriptModule, ScriptObject
from relight.bridge import values as bridge
from relight.bridge.copying import TensorCopier
from relight.bridge.modules import Reader
from relight.errors import CompileError, UnsupportedError
from relight.frontend.python.constants import is_shared_as_it_is
from relight.frontend.python.entry_points import Program
from relight.frontend.python.module_methods import CompiledModules
from relight.frontend.python.module_types import Blueprint, NnModuleType
from relight.frontend.python.torch_names import is_torch_tensor
from relight.native.dispatch import Engine, Mode
from relight.tensor.core import Tensor
from relight.tensor.interop import copy_of
from relight.types.structural import TENSOR, Type
from relight.values.objects import Object
from relight.values.traversal import fix_weights


def script_module(module: Any, mode: Mode, type_names: Mapping[str, Any]) -> ScriptModule:
    root = Reader(lambda each: load(io.BytesIO(each.save_to_buffer()), engine=mode)).read(module)
    if isinstance(root, ScriptModule):
        return root
    host = _Host(mode, type_names)
    compiled = CompiledModules(host.program, root)
    if host.globals.has_copy_of(host.program.changed):
        raise UnsupportedError(
            "a module that changes a global container of tensors, or a global object",
            help="keep it in an attribute, or change it in a function marked `@relight.ignore`",
        )
    copies = _Copies(host.program, compiled.types.of)
    target = copies.of(root)
    for type_ in compiled.types:
        _leave_in_python(type_, compiled, host)
    compiled.finish(Importer("a default", copies=True).convert)
    fix_weights(target)
    return cast(ScriptModule, host.finish().handle(target))


class _Copies(Boundary):
    """Makes the objects of the modules. They share nothing with the originals."""

    def __init__(self, program: Program, types: Mapping[Blueprint, NnModuleType]) -> None:
        super().__init__(program, "an attribute")
        self._types = types
        self._objects: dict[Blueprint, Object] = {}
        self._tensors = TensorCopier()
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
    def __init__(self, mode: Mode, type_names: Mapping[str, Any]) -> None:
        super().__init__(mode, type_names)
        self.engine = Engine(mode)
        # For each type, the class that it came from.
        self.classes: dict[Type, type] = {}

    def finish(self) -> Model:
        """The host keeps no model and no handle, since its code would then keep them alive."""
        model, others = Model(self.engine), {each._relight_model for each in self._handles.values()}
        self._handles.clear()
        model.constants = (*self.constants, *(each.constants for each in others))
        for other in others:
            model.include(other)
        return model

    def speaks_torch(self, function: Any) -> bool:
        return True

    def rewrap(self, value: Object) -> Any:
        handle = (RUNNING.get(None) or Model.new(self.engine.mode, None)).handle(value)
        return _AsInPython(handle, self) if value.type in self.classes else handle


def _leave_in_python(type_: NnModuleType, compiled: CompiledModules, host: _Host) -> None:
    def raising(error: CompileError) -> Callable[[Any], Any]:
        def member(handle: Any) -> Any:
            raise error.with_traceback(None)

        return member

    def bound(function: Any) -> Callable[[Any], Any]:
        def member(handle: Any) -> Any:
            return MethodType(function, _AsInPython(handle, host))

        vars(member)["original"] = function
        return member

    host.classes[type_], members = type_.original, type_.python_members
    for name, value in type_.instances[0].values.items():
        # Modules that share a type share this only if it is the same object.
        is_shared = all(each.values[name] is value for each in type_.instances)
        if name not in type_.slots and is_shared:
            members[name] = lambda handle, value=value: value  # type: ignore[misc]
    members |= {name: bound(each) for name, each in compiled.python_members(type_).items()}
    for (owner, name), error in compiled.failures.items():
        if owner is type_ and not name.endswith("_setter"):
            members[name.removeprefix("__").removesuffix("_getter")] = raising(error)


class _AsInPython:
    """A module as an ignored function sees it: with torch tensors, and all of its class."""

    def __init__(self, handle: ScriptObject, host: _Host) -> None:
        vars(self).update(_relight_handle=handle, _relight_host=host)

    def __getattr__(self, name: str) -> Any:
        handle = self._relight_handle
        target = handle._relight_object
        if name in target.type.slots:
            is_shared = is_shared_as_it_is(target.type.attribute_type(name))
            return target[name] if is_shared else self._relight_lent(target[name])
        class_ = self._relight_host.classes[target.type]
        if hasattr(handle, name) or not hasattr(class_, name):
            return getattr(handle, name)
        member = inspect.getattr_static(class_, name)
        return member.__get__(self, class_) if hasattr(member, "__get__") else member

    def _relight_lent(self, value: Any) -> Any:
        """A write to a tensor reaches the module. A container that is a copy takes no writes."""
        if isinstance(value, Tensor):
            value.storage.prepare_write()
            return bridge.to_tensor(value.array)
        if type(value) in (list, tuple):
            return tuple(map(self._relight_lent, value))
        if isinstance(value, dict):
            return MappingProxyType({key: self._relight_lent(v) for key, v in value.items()})
        return Boundary(self._relight_host.program, "an attribute", True).give(value)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._relight_handle, name, value)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._relight_handle(*args, **keywords)

    def __getitem__(self, key: Any) -> Any:
        keys = self._relight_handle._relight_keys()
        return getattr(self, key if isinstance(key, str) else keys[key])
