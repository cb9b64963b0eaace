"""Loaded modules and objects, as the caller holds them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from relight.api.conversion.arguments import Handle, Importer
from relight.api.conversion.results import Exporter
from relight.api.limits import Limits, within
from relight.api.objects import descriptions
from relight.api.objects.method import ScriptMethod
from relight.api.objects.module_tree import ModuleTree, giving_way
from relight.errors import printable, program_error, suggestion, unsupported
from relight.interpreter.engine import as_program
from relight.ir.function import Function, method_of
from relight.native.dispatch import Engine, Mode
from relight.native.entry_protocol import MISS
from relight.native.state_lock import HELD, MayWrite, StateLock, reader, under, writer
from relight.tensor.core import TRAINABLE, Storage, Tensor
from relight.tensor.interop import read_only
from relight.types.nominal import ClassType
from relight.values.constant_pool import ConstantPool
from relight.values.copying import Copier, shallow_copy
from relight.values.objects import Object
from relight.values.traversal import fix_weights, reachable

if TYPE_CHECKING:
    from relight.api.saving import ExtraFiles
    from relight.api.scripting.module_versions import ModuleVersions
    from relight.archive.container import File
    from relight.native.explanation import Explanation
    from relight.native.profiling.report import Profile

T = TypeVar("T")

# A forked task inherits this, and so keeps its model's constants if it outlasts the call.
RUNNING: ContextVar[Model] = ContextVar("running")


class Model:
    """What the handles to one loaded archive share.

    Nothing that it holds may lead back to it, so that it goes with the last handle.
    """

    def __init__(self, engine: Engine, limits: Limits | None = None) -> None:
        self.engine = engine
        self.limits = limits
        # Code can write to these too, so they are part of the state.
        self.constants: tuple[Any, ...] = ()
        # Of a scripted module that reads globals.
        self.versions: ModuleVersions | None = None
        # Of all the code that it can run.
        self.pools: set[ConstantPool] = set()
        engine.add_locks([StateLock()])
        self._exported_classes: dict[str, Any] = {}
        # What `remote` last sent of each of its modules.
        self.shipments: dict[Object, Any] = {}
        self._handles: weakref.WeakValueDictionary[int, ScriptObject] = (
            weakref.WeakValueDictionary()
        )

    def __del__(self) -> None:
        self.engine.clear()

    @staticmethod
    def new(mode: Mode, limits: Limits | None) -> Model:
        return Model(Engine(mode, is_metered=limits is not None), limits)

    @property
    def exporter(self) -> Exporter:
        return Exporter(self.handle, self._exported_classes)

    def own_constants(self, constants: Iterable[Any]) -> None:
        """For the constants of new code, which no other model has yet."""
        self.constants = tuple(constants)
        self.pools.add(ConstantPool(self.constants))

    def include(self, other: Model) -> None:
        """Says that its calls can reach a module of `other`."""
        self.pools |= other.pools
        self.engine.add_locks(other.engine.locks)

    def run(self, action: Callable[..., T], *args: Any, may_write: MayWrite = writer) -> T:
        """For whatever may run the model's code."""
        locked = under(self.engine.locks, may_write, as_program)
        result: T = locked(self._run, action, args)
        return result

    def _run(self, action: Callable[..., T], args: tuple[Any, ...]) -> T:
        HELD.set((*HELD.get(), *self.engine.locks))
        RUNNING.set(self)
        return within(self.limits, action, *args)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """For a change to the state from outside its code."""
        with contextlib.ExitStack() as stack:
            for lock in self.engine.locks:
                stack.enter_context(lock.exclusive())
            yield

    def fix_globals(self) -> None:
        """For whatever takes the code elsewhere: it gets the globals as they are, as constants."""
        if self.versions:
            self.versions.fixed()

    def copy_globals(self, maker: str) -> None:
        """Like `fix_globals`, for the `maker` of a module that would have copies of them."""
        if self.versions and self.versions.fixed().writes_back:
            raise unsupported(f"`{maker}` of a module that changes a global")

    def fresh(self) -> Model:
        """One for the same code, with no plans yet."""
        result = Model.new(self.engine.mode, self.limits)
        # Constants are part of the code, so copies share them, as they do in PyTorch.
        result.constants, result.pools = self.constants, self.pools.copy()
        result.versions = self.versions
        return result

    def handle(self, target: Object) -> ScriptObject:
        found = self._handles.get(id(target))
        if found is None:
            class_ = ScriptModule if target.type.is_module else ScriptObject
            found = self._handles[id(target)] = class_(target, self)
        return found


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
            storage.is_fixed for storage in _storages(target[name])
        ):
            for storage in _storages(new):
                storage.fix()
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
        return self._relight_model.handle(shallow_copy(self._relight_object))

    def __deepcopy__(self, memo: dict[int, Any]) -> ScriptObject:
        # Handles that are copied together, such as a module and its child, stay related.
        original = self._relight_model
        if id(original) not in memo:
            memo[id(original)] = original.fresh(), Copier()
        model, copier = memo[id(original)]
        target = original.run(copier.copy, self._relight_object, may_write=reader)
        fix_weights(target)
        handle: ScriptObject = model.handle(target)
        return handle

    def __reduce__(self) -> Any:
        from relight.api.pickling import reduced

        return reduced(self)

    def __repr__(self) -> str:
        return printable(f"<ScriptObject {self._relight_object.type.short_name}>")


@giving_way
class ScriptModule(ScriptObject, ModuleTree):
    """A loaded or scripted module. Calling it runs `forward`, with any hooks."""

    __slots__ = ("_relight_call", "_relight_entries", "_relight_export")
    _relight_call: ScriptMethod | None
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
        # The same as in `ScriptMethod`: going through that would add a third to a small call.
        if not keywords:
            for entry in self._relight_entries:
                result = entry(args, self._relight_export)
                if result is not MISS:
                    return result
        return self._relight_forward(len(args))._call(args, keywords)

    def _relight_forward(self, count: int = -1) -> ScriptMethod:
        """For a call with so many positional arguments."""
        if count in (class_ := self._relight_object.type).shorter_calls:
            if (key := f"_relight_call{count}") not in self.__dict__:
                self.__dict__[key] = self._relight_method(shorter_call(class_, count))
            method: ScriptMethod = self.__dict__[key]
            return method
        if self._relight_call is None:
            # If it failed to compile, this says why.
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
        from relight.api.saving import save

        save(self, f, _extra_files)

    def save_to_buffer(self, _extra_files: ExtraFiles = None) -> bytes:
        """The bytes that `save` writes."""
        from relight.api.saving import save_to_buffer

        return save_to_buffer(self, _extra_files)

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


def _storages(value: Any) -> list[Storage]:
    parts = reachable(value, prune=lambda part: isinstance(part, Object))
    return [part.storage for part in parts if isinstance(part, Tensor)]
