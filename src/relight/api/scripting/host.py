"""What the Python frontend asks of the layers above it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, ClassVar

from relight.api.conversion.boundary import Boundary
from relight.api.conversion.futures import ScriptFuture
from relight.api.conversion.inbound import MismatchError
from relight.api.conversion.interruptions import run_python
from relight.api.limits import Limits, tightest
from relight.api.loading import load
from relight.api.objects.gradient import Gradient
from relight.api.objects.module import ScriptObject
from relight.api.scripting.guards import Guards
from relight.errors import ExecutionError, UnsupportedError, an, program_error, unsupported
from relight.frontend.markers import MODIFIER
from relight.frontend.python.entry_points import new_program
from relight.frontend.python.inference.global_reads import Varies, never
from relight.frontend.python.inference.program import Program
from relight.frontend.python.source.torch_names import TorchName, translated
from relight.ir.function import Function
from relight.native.dispatch.engine import Engine, Family, Mode
from relight.tensor.core import Tensor, current_tape
from relight.types.schema import Schema
from relight.types.structural import Type
from relight.values.objects import Object
from relight.values.references import RRef
from relight.values.traversal import reachable

# Where a script keeps the function that it was made from, in relight and in PyTorch.
_ORIGINALS = ("_relight_function", "_torchdynamo_inline", "__original_fn")


def uses_torch(function: FunctionType) -> bool:
    """Whether it was written for PyTorch: it names something of torch's, or is marked by it."""
    if "torch" not in sys.modules:
        return False
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is not bound yet.
            named.append(cell.cell_contents)
    hints = str(inspect.signature(function, follow_wrapped=False))
    is_marked = hasattr(function, "_torchscript_modifier") and not hasattr(function, MODIFIER)
    return (
        is_marked
        or "torch." in hints
        or any(isinstance(translated(each), TorchName) for each in named)
    )


def original_function(value: Any) -> Any:
    """The function that a script was made from, or else `value`."""
    is_script = callable(value) and not isinstance(value, (type, TorchName))
    if isinstance(value, FunctionType):
        # `functools.wraps` copies a script's attributes to any wrapper of it.
        is_script = str(value.__globals__.get("__name__")).startswith("torch.")
    held = getattr(value, "__dict__", {}) if is_script else {}
    return next((held[name] for name in _ORIGINALS if name in held), value)


def is_prepared_for_script(value: Any) -> bool:
    """Whether it is a function that names another to be compiled in its place."""
    return isinstance(value, FunctionType) and "__prepare_scriptable__" in vars(value)


def _is_archive_alone(value: Any) -> bool:
    """Whether it is a function of `torch.jit` that has no Python behind it, as one from text."""
    is_script = (type(value).__module__, type(value).__name__) == ("torch.jit", "ScriptFunction")
    return is_script and vars(value).keys().isdisjoint(_ORIGINALS)


class Host:
    """One compiled program, and the engine that runs it."""

    # Whether a tensor that the program puts in a global is always a torch tensor there.
    gives_torch = False
    # `api.remote` sets this when it is imported, which is before any code can name `remote`.
    new_remote_caller: ClassVar[
        Callable[[Host, str | None, Sequence[str], Type], Callable[..., Any]]
    ]

    def __init__(self, mode: Mode, type_names: Mapping[str, Any], varies: Varies = never) -> None:
        self.engine = Engine(Family(mode, shares_arguments=True))
        self.program = new_program(self, type_names, varies)
        self.guards = Guards(self.program, self.gives_torch)
        self._handles: dict[int, ScriptObject] = {}
        # Each holds its original, so that no other takes the id.
        self._loaded: dict[int, tuple[Any, ScriptObject]] = {}
        self._prepared: dict[int, tuple[Any, Any]] = {}
        # The tightest of any module that the program reaches. They bound each call of it.
        self.limits: Limits | None = None

    def run(self, function: Function, args: tuple[Any, ...]) -> Any:
        return self.engine.family.plain.run(function, args)

    def to_runtime(self, value: Any, type_: Type) -> Any:
        return self.guards.constant(value, type_)

    def unwrap(self, value: Any) -> Any:
        if _is_archive_alone(value):
            if id(value) not in self._loaded:
                loaded = load(io.BytesIO(value.save_to_buffer()), engine=self.engine.mode)
                self._loaded[id(value)] = value, loaded
            value = self._loaded[id(value)][1]
        if isinstance(value, ScriptObject):
            self._handles[id(value._relight_object)] = value
            self.engine.add_locks(value._relight_model.engine.locks)
            if limits := value._relight_model.limits:
                self.limits = tightest(self.limits, limits)
                family = self.engine.family
                for engine in (family.plain, family.cold, family.driving):
                    engine.start_metering()
            if versions := value._relight_model.versions:
                self.guards.depend_on(versions)
            return value._relight_object
        if isinstance(value, ScriptFuture):
            return value._future
        if isinstance(value, Gradient):
            raise UnsupportedError(
                "a result of `relight.grad` in a script", help="use `torch.autograd.grad` there"
            )
        if is_prepared_for_script(value):
            if id(value) not in self._prepared:
                self._prepared[id(value)] = value, value.__prepare_scriptable__()
            value = self._prepared[id(value)][1]
        return original_function(value)

    def rewrap(self, value: Object) -> Any:
        for handle in self._handles.values():
            if (
                any(part is value for part in reachable(handle._relight_object))
                or len(self._handles) == 1
            ):
                return handle._relight_model.handle(value)
        raise unsupported(f"giving Python {an(value.type)} of an unknown archive")

    def remote_call(
        self, method: str | None, names: Sequence[str], result: Type
    ) -> Callable[..., Any]:
        return Host.new_remote_caller(self, method, names, result)

    def remote_result(self, type_: Type) -> Callable[..., Any]:
        return functools.partial(_fetch, self.program, type_)

    def uses_torch_types(self, function: Any) -> bool:
        return uses_torch(function)

    def python_call(
        self, function: Any, names: Sequence[str], schema: Schema
    ) -> Callable[..., Any]:
        for_torch, count = self.uses_torch_types(function), len(schema.arguments) - len(names)
        # A module's host goes on to compile other versions.
        guards = self.guards

        def call(*values: Any) -> Any:
            boundary = Boundary(self.program, f"`{schema.name}`")
            boundary.gives_torch = for_torch
            boundary.share(guards.originals, {})
            for part in reachable(values):
                if isinstance(part, Tensor):
                    if tape := current_tape():
                        tape.lend(part, f"the ignored `{schema.name}`")
                    # There is no telling afterwards whether it was written.
                    part.storage.is_written |= not part.storage.is_fixed
            given = boundary.give_tracked(values, [formal.type for formal in schema.arguments])
            run = functools.partial(function, *given[:count], **dict(zip(names, given[count:])))
            result = None
            try:
                try:
                    result = run_python(f"the ignored `{schema.name}`", run)
                finally:
                    boundary.read_back()
                return boundary.take(result, schema.result)
            except MismatchError:
                raise unsupported(
                    f"what the ignored `{schema.name}` did: it must return {an(schema.result)}, "
                    f"not {an(type(result).__name__)}, and leave its arguments of their types"
                ) from None

        vars(call)["original"] = function, names
        return call


def _fetch(program: Program, type_: Type, reference: RRef[Any], timeout: float | None) -> Any:
    """`reference.to_here(timeout)` in compiled code."""
    try:
        value = reference.to_here(timeout)
    except ExecutionError as error:
        # The script may catch it, and has to see its message without the worker's call stack.
        bare = program_error(error._builtin, error.args[0])
        vars(bare).update(vars(error), _frames=[])
        raise bare from error
    try:
        return Boundary(program, "`to_here`").take(value, type_)
    except MismatchError:
        raise unsupported(
            f"a remote `{type(value).__name__}` that is not the `{type_}` which the script "
            "was compiled for"
        ) from None
