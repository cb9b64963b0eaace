"""The compiled code that traced code calls: PyTorch's scripts and relight's own.

Each is saved and loaded again, which gives the trace a copy that stands alone. While tracing, the
copy stands in for the original, so that nothing changes that.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FunctionType
from typing import Any

from relight.api.loading import load
from relight.api.objects.method import ScriptMethod
from relight.api.objects.model import Model
from relight.api.objects.module import ScriptModule, ScriptObject, new_model
from relight.api.objects.serialization import save_to_buffer
from relight.api.scripting.functions import ScriptFunction
from relight.bridge.copying import TensorCopier, holder_of_packed
from relight.bridge.tracing import scripts
from relight.bridge.tracing.observer import aside, redirecting
from relight.bridge.tracing.scripts import Member
from relight.errors import UnsupportedError
from relight.ir import kinds
from relight.ir.function import Function, method_of
from relight.native.dispatch.engine import Mode
from relight.values.checkpoint import Checkpoint
from relight.values.objects import Object
from relight.values.traversal import fix_weights

# Whether it is the traced code that uses a module, and not relight itself.
_IS_TRACED = ContextVar("is_traced", default=False)


@contextlib.contextmanager
def _traced(is_traced: bool) -> Iterator[None]:
    token = _IS_TRACED.set(is_traced)
    try:
        yield
    finally:
        _IS_TRACED.reset(token)


def _key(module: Any) -> int:
    """PyTorch makes a new wrapper whenever it is asked for a module, and hashes its address."""
    return id(module) if isinstance(module, Object) else hash(module)


class CalledScripts:
    """A `module` is the `Object` of one of relight's, or a `torch._C.ScriptModule`."""

    def __init__(self, mode: Mode) -> None:
        self._mode = mode
        self.copier = TensorCopier()
        # The copies of the outermost modules.
        self.roots: list[Object] = []
        self._models: list[Model] = []
        self._checkpoints: list[Checkpoint] = []
        # These keep their originals, so that nothing else takes a key.
        self._modules: dict[int, tuple[Any, Object]] = {}
        self._functions: dict[int, tuple[Any, Member]] = {}
        self._compiled: dict[FunctionType, ScriptFunction] = {}
        # Runs the example.
        self._model = new_model("python")

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        def call(module: ScriptModule, /, *args: Any, **keywords: Any) -> Any:
            return self._call_handle(module, "", *args, **keywords)

        def get(handle: ScriptObject, name: str) -> Any:
            with _traced(False):
                value = getattr(handle, name)
                if isinstance(value, ScriptMethod):
                    self._copy_of_handle(handle)
                elif name in handle._relight_object.type.slots:
                    self._copy_of_handle(handle)
                    if not isinstance(value, ScriptModule):
                        return self.get_attribute(handle._relight_object, name)
            return value

        def set_(handle: ScriptObject, name: str, value: Any) -> None:
            self._copy_of_handle(handle)
            self.set_attribute(handle._relight_object, name, value)

        def call_method(method: ScriptMethod, /, *args: Any, **keywords: Any) -> Any:
            with _traced(False):
                owner, name = method._model.handle(method._receiver), method.__name__
            return self._call_handle(owner, name, *args, **keywords)

        with (
            scripts.redirecting_torch(self, _IS_TRACED.get),
            redirecting(ScriptFunction, "__call__", self.call_function, _IS_TRACED.get),
            redirecting(ScriptModule, "__call__", call, _IS_TRACED.get),
            redirecting(ScriptModule, "__getattr__", get, _IS_TRACED.get),
            redirecting(ScriptModule, "__setattr__", set_, _IS_TRACED.get),
            redirecting(ScriptMethod, "__call__", call_method, _IS_TRACED.get),
            _traced(True),
        ):
            yield

    @property
    def are_used(self) -> bool:
        return bool(self._models)

    def restore(self) -> None:
        for checkpoint in self._checkpoints:
            checkpoint.restore()

    def share_constants(self, model: Model) -> None:
        model.constants = (model.constants, *(each.constants for each in self._models))
        for each in self._models:
            model.include(each)

    def forget(self) -> None:
        """The garbage of `torch.export` holds this, and must not hold the trace's weights."""
        self.copier, self.roots, self._models, self._checkpoints = TensorCopier(), [], [], []
        self._modules.clear()

    def copy_of(self, value: Any) -> Object | None:
        """Of a module of PyTorch's, or of one of relight's that has been used."""
        if (module := scripts.compiled_module(value)) is not None:
            return self._copy(module, module.save_to_buffer)
        found = isinstance(value, ScriptModule) and self._modules.get(id(value._relight_object))
        return found[1] if found else None

    def copy_of_packed(self, weights: Any) -> Object:
        """Of a `torch.ScriptObject`, such as holds the weights of a quantized layer."""
        holder = self._load(holder_of_packed(weights).save_to_buffer())
        packed: Object = holder._relight_object["weights"]
        return packed

    def call_function(self, script: Any, /, *args: Any, **keywords: Any) -> Any:
        if isinstance(script, FunctionType):
            if script not in self._compiled:
                self._compiled[script] = ScriptFunction(script, "python", {})
            script = self._compiled[script]
        if isinstance(script, ScriptFunction):
            args, keywords = script._arguments(args, keywords), {}
        return self._use(functools.partial(self._function, script), *args, **keywords)

    def call_method(self, module: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
        """With no `name`, the module itself is called."""

        def find(*_: Any, **__: Any) -> Member:
            owner = self._copy(module)
            if not name and isinstance(hooked := owner.type.call_with_hooks, Function):
                run = ScriptMethod(hooked, owner, self._model)
                return Member(kinds.CALL_FUNCTION, "forward", run, owner, hooked)
            method = method_of(owner.type, name or "forward")
            run = ScriptMethod(method, owner, self._model)
            return Member(kinds.CALL_METHOD, name or "forward", run, owner, method)

        return self._use(find, *args, **keywords)

    def get_attribute(self, module: Any, name: str) -> Any:
        return self._use(functools.partial(self._attribute, kinds.GET_ATTR, getattr, module, name))

    def set_attribute(self, module: Any, name: str, value: Any) -> None:
        self._use(functools.partial(self._attribute, kinds.SET_ATTR, setattr, module, name), value)

    def _attribute(self, kind: str, access: Any, module: Any, name: str, *_: Any) -> Member:
        owner = self._copy(module)
        if name not in owner.type.slots:
            raise UnsupportedError(f"tracing this use of `{name}`, which is no attribute")
        return Member(kind, name, functools.partial(access, self._model.handle(owner), name), owner)

    def _use(self, find: Callable[..., Member], /, *args: Any, **keywords: Any) -> Any:
        def untraced(*args: Any, **keywords: Any) -> Member:
            with _traced(False):
                member = find(*args, **keywords)
            return member._replace(perform=_traced(False)(member.perform))

        return scripts.use(untraced, *args, **keywords)

    def _call_handle(self, handle: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
        self._copy_of_handle(handle)
        return self.call_method(handle._relight_object, name, *args, **keywords)

    def _copy_of_handle(self, handle: Any) -> None:
        with _traced(False), aside():
            self._copy(handle._relight_object, lambda: ScriptModule.save_to_buffer(handle))

    def _copy(self, module: Any, archive: Callable[[], bytes] | None = None) -> Object:
        if _key(module) not in self._modules:
            with _traced(False):
                loaded = self._load((archive or module.save_to_buffer)())
                root = loaded._relight_object
                self._pair(module, root)
            self.roots.append(root)
            fix_weights(root)
            self._checkpoints.append(Checkpoint((root, loaded._relight_model.constants)))
        return self._modules[_key(module)][1]

    def _pair(self, module: Any, copy: Object) -> None:
        """Also makes the copy share the tensors that PyTorch's module shares with others."""
        is_ours = isinstance(module, Object)
        known = self._modules.setdefault(_key(module), (module, copy))[1]
        if known is not copy and (is_ours or _assigns_attributes(copy)):
            raise UnsupportedError(
                f"tracing a compiled `{copy.type.short_name}` that is also part of another",
                help="reach it only through that one",
            )
        for name, slot in copy.type.slots.items():
            if name not in module.type.slots if is_ours else not module.hasattr(name):
                continue
            value, held = module[name] if is_ours else module.getattr(name), copy[name]
            if isinstance(held, Object) and held.type.is_module:
                self._pair(value, held)
            elif scripts.is_plain_tensor(value):
                copy.set(slot, self.copier.copy(value, name))

    def _function(self, script: Any, /, *args: Any, **_: Any) -> Member:
        if not isinstance(script, ScriptFunction):
            return self._loaded_function(script, script.name, script.save_to_buffer)
        version = script._prepare(args)[0]

        def archive() -> bytes:
            return save_to_buffer(lambda: (script._fixed(version).function, None), None)

        return self._loaded_function(version, script.__name__, archive)

    def _loaded_function(self, original: Any, name: str, archive: Callable[[], bytes]) -> Member:
        if id(original) not in self._functions:
            loaded = self._load(archive())
            holder = loaded._relight_object
            self._checkpoints.append(Checkpoint((holder, loaded._relight_model.constants)))
            forward = method_of(holder.type, "forward")
            run = ScriptMethod(forward, holder, self._model)
            run._name = name
            if forward.graph.parameters[0].uses:
                # The archive has made attributes of the modules that the function calls.
                self.roots.append(holder)
                member = Member(kinds.CALL_METHOD, "forward", run, holder, forward)
            else:
                member = Member(kinds.CALL_FUNCTION, name, run, function=_unbound(forward, name))
            self._functions[id(original)] = original, member
        return self._functions[id(original)][1]

    def _load(self, archive: bytes) -> ScriptModule:
        loaded = load(io.BytesIO(archive), engine=self._mode)
        self._models.append(loaded._relight_model)
        return loaded


def _unbound(method: Function, name: str) -> Function:
    """A function that does what `method` does, which makes no use of `self`."""
    graph, schema = method.graph.copy(), method.schema
    del graph.parameters[0]
    function = method.derived(dataclasses.replace(schema, arguments=schema.arguments[1:]), graph)
    function.name = f"__torch__.{name}"
    return function


def _assigns_attributes(module: Object) -> bool:
    methods = (method_of(module.type, name) for name in module.type.methods)
    return any(method.graph.has(kinds.SET_ATTR) for method in methods)
