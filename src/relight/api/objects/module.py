"""`ScriptObject` and `ScriptModule`: the caller's handles to run-time objects."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, cast

from relight.api.conversion.arguments import Handle, Importer
from relight.api.limits import Limits
from relight.api.objects import descriptions
from relight.api.objects.casting import Casting
from relight.api.objects.method import ScriptMethod
from relight.api.objects.model import Model
from relight.api.objects.module_tree import ModuleTree
from relight.api.objects.overriding import overridable
from relight.errors import printable, program_error, suggestion, unsupported
from relight.interpreter.engine import as_program
from relight.ir.function import Function, method_of
from relight.native.dispatch.engine import Engine, Family, Mode, Precision
from relight.native.entry_protocol import MISS
from relight.native.state_lock import reader
from relight.tensor.core import TRAINABLE, Tensor
from relight.tensor.interop import read_only
from relight.types.nominal import ClassType
from relight.values.copying import Copier, shallow_copy
from relight.values.objects import Object
from relight.values.traversal import reachable

if TYPE_CHECKING:
    from relight.api.objects.serialization import ExtraFiles
    from relight.archive.container import File
    from relight.native.explanation import Explanation
    from relight.native.profiling.report import Profile


def new_model(mode: Mode, limits: Limits | None = None, precision: Precision = "exact") -> Model:
    family = Family(mode, is_metered=limits is not None, precision=precision)
    return Model(Engine(family), new_handle, limits)


def new_handle(target: Object, model: Model) -> ScriptObject:
    """For `Model.handle`, which everything else calls."""
    class_ = ScriptModule if target.type.is_module else ScriptObject
    return class_(target, model)


def shorter_call(owner: ClassType, count: int) -> Function:
    call = owner.shorter_calls[count]
    if isinstance(call, Exception):
        raise call.with_traceback(None)
    assert isinstance(call, Function)
    return call


def _doc_of(handle: Handle) -> str:
    return descriptions.object_doc(handle._relight_object)


class ScriptObject(Handle):
    """An instance of an archive's class. Its attributes and methods are the archive's.

    Tensor attributes are read-only arrays, and containers are copies: assign to change one.
    """

    __slots__ = ("__dict__", "__weakref__")
    _relight_model: Model
    __doc__ = descriptions.PerInstance(__doc__, _doc_of)

    def __init__(self, target: Object, model: Model) -> None:
        object.__setattr__(self, "_relight_object", target)
        object.__setattr__(self, "_relight_model", model)

    def _relight_method(self, function: Function) -> ScriptMethod:
        model = self._relight_model
        make = model.versions.method if model.versions else ScriptMethod
        return make(function, self._relight_object, model)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_relight_") or (name.startswith("__") and name.endswith("__")):
            raise AttributeError(name)
        target, export = self._relight_object, self._relight_model.exporter.export
        class_ = target.type
        if name in class_.slots:
            return export(target[name], class_.attribute_type(name), read_only)
        if name in class_.constants:
            return export(*class_.constants[name])
        if name in class_.methods:
            return self.__dict__.setdefault(name, self._relight_method(method_of(class_, name)))
        if f"__{name}_getter" in class_.methods:
            return getattr(self, f"__{name}_getter")()
        if name in class_.python_members:
            return class_.python_members[name](self)
        raise self._relight_missing(name)

    def _relight_missing(self, name: str) -> Exception:
        class_ = self._relight_object.type
        methods = ", ".join(descriptions.public_methods(class_)) or "none"
        hint = suggestion(name, dir(self)) or f"its methods: {methods}"
        message = f"{class_.short_name} has no attribute or method `{name}`; {hint}"
        return program_error(AttributeError, message)

    def __setattr__(self, name: str, value: Any) -> None:
        target = self._relight_object
        class_ = target.type
        if f"__{name}_setter" in class_.methods:
            getattr(self, f"__{name}_setter")(value)
            return
        if name in class_.constants or name in class_.methods:
            raise program_error(
                AttributeError, f"`{name}` of {class_.short_name} cannot be assigned"
            )
        if name not in class_.slots:
            raise self._relight_missing(name)
        # A copy, so that no later change by the caller can get past the plans that use it.
        new = Importer(class_.short_name, copies=True).convert(
            value, class_.attribute_type(name), name
        )
        # What replaces state is state; anything else is a weight until code writes to it.
        if name in class_.parameters or all(
            tensor.storage.is_fixed for tensor in _tensors(target[name])
        ):
            for tensor in _tensors(new):
                tensor.fix()
        if name in class_.parameters and isinstance(new, Tensor) and new.dtype.is_inexact:
            new.mark(TRAINABLE)
        assign = target.replace_constant if name in class_.parameters else target.set
        for handle in reachable(value):
            if isinstance(handle, ScriptObject):
                self._relight_model.include(handle._relight_model)
        with self._relight_model.exclusive():
            assign(class_.slots[name], new)

    def __dir__(self) -> list[str]:
        own = (name for name in dir(type(self)) if not name.startswith("_"))
        return list({*own, *descriptions.member_names(self._relight_object.type)})

    def __copy__(self) -> ScriptObject:
        return cast(ScriptObject, self._relight_model.handle(shallow_copy(self._relight_object)))

    def __deepcopy__(self, memo: dict[int, Any]) -> ScriptObject:
        # Handles that are copied together, such as a module and its child, stay related.
        original = self._relight_model
        if id(original) not in memo:
            memo[id(original)] = original.for_copy(), Copier(shares_weights=True)
        model, copier = memo[id(original)]
        target = original.run(copier.copy, self._relight_object, may_write=reader)
        handle: ScriptObject = model.handle(target)
        return handle

    def __reduce__(self) -> Any:
        raise unsupported("pickling an object of an archive apart from its module")

    def __repr__(self) -> str:
        return printable(f"<ScriptObject {self._relight_object.type.short_name}>")


@overridable
class ScriptModule(ScriptObject, ModuleTree, Casting):
    """A loaded or scripted module. Calling it runs `forward`, with any hooks."""

    __slots__ = ("_relight_call", "_relight_entries", "_relight_export")
    _relight_call: ScriptMethod | None
    # What its pickles call. That loads an archive, so `api.pickling` sets it from above.
    _relight_restore: ClassVar[Callable[..., ScriptModule]]
    __module__ = "relight"
    __doc__ = descriptions.PerInstance(__doc__, _doc_of)
    __signature__ = descriptions.PerInstance(
        None, lambda self: self._relight_forward().__signature__
    )

    def __init__(self, target: Object, model: Model) -> None:
        super().__init__(target, model)
        class_ = target.type
        function = class_.call_with_hooks or class_.methods.get("forward")
        call = self._relight_method(function) if isinstance(function, Function) else None
        object.__setattr__(self, "_relight_call", call)
        object.__setattr__(self, "_relight_entries", call._entries if call else ())
        object.__setattr__(self, "_relight_export", call and call._export_result)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        # Repeats `ScriptMethod.__call__`, since calling that would add a third to a small call.
        if not keywords:
            try:
                for entry in self._relight_entries:
                    result = entry(args, self._relight_export)
                    if result is not MISS:
                        return result
            except Exception:
                as_program(self._relight_forward()._fail)
        return self._relight_forward(len(args))._call(args, keywords)

    def _relight_forward(self, count: int = -1) -> ScriptMethod:
        """The method that serves a call with `count` positional arguments."""
        if count in (class_ := self._relight_object.type).shorter_calls:
            if (key := f"_relight_call{count}") not in self.__dict__:
                self.__dict__[key] = self._relight_method(shorter_call(class_, count))
            method: ScriptMethod = self.__dict__[key]
            return method
        if self._relight_call is None:
            # If `forward` failed to compile, this raises the compile error.
            self.__getattr__("forward")
            raise self._relight_missing("forward")
        return self._relight_call

    def warmup(self, *args: Any, **keywords: Any) -> None:
        """Compiles now what calls like this one need. Leaves the state and the arguments alone."""
        self._relight_forward(len(args)).warmup(*args, **keywords)

    def explain(self, *args: Any, **keywords: Any) -> Explanation:
        """How this call would run: which steps are native, and why the others are not."""
        return self._relight_forward(len(args)).explain(*args, **keywords)

    def profile(self, *args: Any, **keywords: Any) -> Profile:
        """Where this call's time goes, once compiled. Leaves the state and the arguments alone."""
        return self._relight_forward(len(args)).profile(*args, **keywords)

    def save(self, f: File, _extra_files: ExtraFiles = None) -> None:
        """The same as `relight.save(self, f)`."""
        from relight.api.objects.serialization import save

        save(self._relight_contents, f, _extra_files)

    def save_to_buffer(self, _extra_files: ExtraFiles = None) -> bytes:
        """The bytes that `save` writes."""
        from relight.api.objects.serialization import save_to_buffer

        return save_to_buffer(self._relight_contents, _extra_files)

    def _relight_contents(self) -> tuple[Object, Model]:
        self._relight_model.fix_globals()
        return self._relight_object, self._relight_model

    def __reduce__(self) -> Any:
        # The class's method, since the model may have its own of that name.
        archive, model = ScriptModule.save_to_buffer(self), self._relight_model
        limits = model.limits and dataclasses.asdict(model.limits)
        return ScriptModule._relight_restore, (
            archive,
            model.engine.mode,
            limits,
            model.engine.precision,
        )

    @property
    def code(self) -> str:
        """`forward` as TorchScript source."""
        return str(self.forward.code)

    def __dir__(self) -> list[str]:
        of_forward = () if self._relight_call else ("code", "graph")
        own = descriptions.member_names(self._relight_object.type)
        return [name for name in super().__dir__() if name in own or name not in of_forward]

    def __repr__(self) -> str:
        return descriptions.module_repr(self._relight_object)


def _tensors(value: Any) -> list[Tensor]:
    parts = reachable(value, prune=lambda part: isinstance(part, Object))
    return [part for part in parts if isinstance(part, Tensor)]
