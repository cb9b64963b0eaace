"""`relight.script`, and the `ScriptFunction` that it makes of a function."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, overload

from relight.api.conversion.arguments import Importer
from relight.api.conversion.boundary import Boundary, with_execution_errors
from relight.api.conversion.inbound import MismatchError
from relight.api.frames import variables_of
from relight.api.limits import within
from relight.api.loading import choose_mode
from relight.api.objects.dry_runs import explain_call, profile_call, warm_up
from relight.api.objects.method import GraphText
from relight.api.objects.module import ScriptModule
from relight.api.scripting.guards import Recompiler, worth_keeping
from relight.api.scripting.host import Host, is_prepared_for_script, original_function, uses_torch
from relight.errors import CompileError, program_error, raise_if_from_handler, unsupported
from relight.frontend.python import entry_points
from relight.frontend.python.inference.examples import UndeterminedError
from relight.frontend.python.inference.global_reads import Varies, never
from relight.frontend.python.inference.program import Program, Unit
from relight.frontend.python.source.definitions import definition_of
from relight.frontend.python.source.hints import UndefinedNameError
from relight.frontend.python.source.names import is_defined_later
from relight.interpreter.engine import as_program
from relight.interpreter.tasks import SERIAL
from relight.ir.compiling import COMPILING
from relight.ir.function import Function
from relight.native.dispatch.engine import Mode
from relight.native.entry_protocol import MISS
from relight.native.state_lock import under, writer
from relight.types.schema import Argument
from relight.types.structural import ANY, TENSOR, is_ordinary

if TYPE_CHECKING:
    from relight.api.objects.serialization import ExtraFiles
    from relight.archive.container import File
    from relight.bridge.calls import Shortcut
    from relight.native.explanation import Explanation
    from relight.native.profiling.report import Profile

Class = TypeVar("Class", bound=type)

# How many versions of one function are kept, each for other types of arguments.
_MOST_VERSIONS = 64


def _raise_again() -> NoReturn:
    raise


class _Version:
    """The function, compiled for one list of types."""

    def __init__(self, host: Host, unit: Unit, function: Function, uses_torch_types: bool) -> None:
        self.host = host
        self.unit = unit
        self.function = function
        self.result = function.schema.result
        # A transform may have added parameters.
        added = function.schema.arguments[len(unit.types) :]
        self.types = (*unit.types, *(formal.type for formal in added))
        self.dispatcher = host.engine.dispatcher(function, None)
        self._uses_torch_types = uses_torch_types
        self.guards = host.guards
        self.guards.seal([self.result])
        # None where there is nothing to check.
        self.check_guards = self.guards.check if self.guards.are_needed else None
        self.entries = [] if self.guards.need_boundary or host.limits else self.dispatcher.entries
        self.shortcut: Shortcut | None = None

    def __del__(self) -> None:
        self.host.engine.clear()

    def boundary(self) -> Boundary:
        result = Boundary(self.host.program, self.unit.definition.name, self._uses_torch_types)
        self.guards.share_with(result)
        return result

    def export(self, result: Any) -> Any:
        return self.boundary().give(result, self.result)


class ScriptFunction:
    """A compiled function. Call it with NumPy arrays, torch tensors and plain Python values."""

    __module__ = "relight"
    __name__: str

    def __init__(self, function: FunctionType, mode: Mode, type_names: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._relight_function = function
        self._definition = definition_of(function)
        kinds = [each.kind for each in self._definition.signature.parameters.values()]
        # A call with this many positional arguments needs no binding.
        self._count = len(kinds) if all(k < inspect.Parameter.VAR_POSITIONAL for k in kinds) else -1
        self._mode = mode
        self._type_names = type_names
        self._uses_torch_types = uses_torch(function)
        self._declared: _Version | None = None
        self._latest: _Version | None = None
        self._versions: list[_Version] = []
        self._recompiler = Recompiler()
        self._transform: Callable[[Function], Function] = lambda function: function
        # The tensor parameters that transforms have put after the function's own.
        self._added: tuple[str, ...] = ()

    def _transformed(
        self, transform: Callable[[Function], Function], added: str | None = None
    ) -> ScriptFunction:
        """A script that runs what `transform` makes of each version. It may take a tensor more."""
        result = ScriptFunction(self._relight_function, self._mode, self._type_names)
        result._transform = lambda function: transform(self._transform(function))
        result._added = (*self._added, added) if added else self._added
        if result._count >= 0:
            result._count += len(result._added)
        return result

    def _compile(self, compile: Callable[[Program], Unit], varies: Varies = never) -> _Version:
        with COMPILING:
            host = Host(self._mode, self._type_names, varies)
            unit = compile(host.program)
            return _Version(host, unit, self._transform(unit.function), self._uses_torch_types)

    def _add(self, version: _Version) -> None:
        # For an `Any`, each call brings types that say more.
        if not any(ANY in type_.walk() for type_ in version.unit.types):
            self._versions = [version, *worth_keeping(self._versions, version)][:_MOST_VERSIONS]
            self._latest = version

    def _as_declared(self, is_unnamed: bool = False) -> _Version:
        """The version for the annotated types, with every global a constant.

        `is_unnamed` says that a decorator may be about to bind the function's name.
        """

        def compile(program: Program) -> Unit:
            if is_unnamed:
                entry_points.expect_name(program, self._relight_function)
            return entry_points.for_annotations(program, self._relight_function)

        earlier = self._declared
        if earlier and earlier.guards.check():
            return earlier
        version = self._declared = self._compile(compile)
        if not earlier and self._recompiler.can_run(version):
            self._add(version)
        return version

    def _check(self) -> None:
        """Compiles now, unless that has to wait for a call or for the rest of the module."""
        try:
            self._as_declared(is_unnamed=True)
        except UndeterminedError:
            pass
        except UndefinedNameError as error:
            if not is_defined_later(error.definition, error.name):
                raise

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if keywords or len(args) != self._count:
            args = self._arguments(args, keywords)
        for version in self._versions:
            if version.check_guards and not (version.entries and version.check_guards()):
                continue
            try:
                for entry in version.entries:
                    result = entry(args, version.export)
                    if result is not MISS:
                        return result
                if version.shortcut and (result := version.shortcut.call(args)) is not MISS:
                    return result
            except Exception:
                as_program(with_execution_errors, version.boundary(), _raise_again)
        return as_program(self._call, args)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _arguments(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        """A value for each parameter."""
        definition, keywords = self._definition, dict(keywords)
        try:
            args, added = self._split_added(args, keywords)
            bound = definition.signature.bind(*args, **keywords)
        except TypeError as fault:
            raise_if_from_handler(fault)
            title = f"{definition.name}{inspect.signature(self)}"
            raise program_error(TypeError, f"{title}: {fault}") from None
        given = bound.arguments.copy()
        bound.apply_defaults()
        return (*{**bound.arguments, **definition.defaults, **given}.values(), *added)

    def _split_added(
        self, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The function's own `args`, and the added arguments, which it takes out of `keywords`."""
        if not self._added:
            return args, ()
        # After a keyword-only or a starred parameter, they go by name alone.
        own = len(args) if self._count < 0 else self._count - len(self._added)
        signature = inspect.Signature(
            [
                inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
                for name in self._added
            ]
        )
        named = {name: keywords.pop(name) for name in self._added if name in keywords}
        return args[:own], signature.bind(*args[own:], **named).args

    def _prepare(self, args: tuple[Any, ...]) -> tuple[_Version, Boundary, tuple[Any, ...]]:
        def attempt(
            version: _Version, is_new: bool = False
        ) -> tuple[_Version, Boundary, tuple[Any, ...]] | None:
            if version.check_guards and not (is_new or version.check_guards()):
                return None
            try:
                boundary = version.boundary()
                return version, boundary, tuple(map(boundary.take, args, version.types))
            except MismatchError:
                return None

        if found := next(filter(None, map(attempt, self._versions)), None):
            return found
        function = self._relight_function
        compile = functools.partial(entry_points.for_values, function=function, values=args)
        version = self._recompiler.compile(lambda v: self._compile(compile, v), self._versions)
        self._add(version)
        # Another thread may have changed a global since, which this call need not see.
        found = attempt(version, is_new=True)
        if not found:
            for name, value in zip(reversed(self._added), reversed(args)):
                if not version.boundary().fits(value, TENSOR):
                    fault = f"`{name}` must be Tensor, not {type(value).__name__}"
                    raise program_error(TypeError, f"{self.__name__}: {fault}")
            raise unsupported(f"arguments of `{self.__name__}` that share a container as two types")
        return found

    def _call(self, args: tuple[Any, ...]) -> Any:
        version, boundary, values = self._prepare(args)
        if boundary.arrays.needs_write_back:
            SERIAL.set(True)
        dispatcher, tensors = version.dispatcher, boundary.arrays.torch_tensors
        if tensors:
            dispatcher = tensors.dispatcher(version.host.engine, dispatcher)

        def call() -> Any:
            with version.guards.running(boundary):
                result = with_execution_errors(
                    boundary, lambda: within(version.host.limits, dispatcher.call, values)
                )
                return boundary.give(result, version.result)

        try:
            return under(version.host.engine.locks, dispatcher.may_write, call)()
        finally:
            boundary.write_back()
            if tensors := boundary.arrays.torch_tensors:
                options = version.entries, version.result, False
                version.shortcut = tensors.finish(version.shortcut, *options)

    def warmup(self, *args: Any, **keywords: Any) -> None:
        """Compiles now what calls like this one need. Leaves the arguments alone."""
        as_program(self._dry_run, warm_up, args, keywords)

    def profile(self, *args: Any, **keywords: Any) -> Profile:
        """Where this call's time goes, once compiled. Leaves the arguments alone."""
        profile: Profile = as_program(self._dry_run, profile_call, args, keywords)
        return profile

    def _dry_run(
        self, action: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        version, boundary, values = self._prepare(self._arguments(args, keywords))
        host = version.host
        locked = under(host.engine.locks, writer, functools.partial(within, host.limits, action))
        return with_execution_errors(
            boundary, lambda: locked(host.engine, version.dispatcher, host.guards.values, values)
        )

    def explain(self, *args: Any, **keywords: Any) -> Explanation:
        """How this call would run: which steps are native, and why the others are not."""
        explanation: Explanation = as_program(self._dry_run, explain_call, args, keywords)
        return explanation

    @property
    def graph(self) -> object:
        """The graph for the annotated types; `str` gives its text form."""
        return GraphText(self._shown().unit.graph)

    def _shown(self) -> _Version:
        """The version to print or save. The latest call settles types that have no annotation."""
        try:
            return self._as_declared()
        except UndeterminedError:
            if not self._latest:
                raise CompileError(
                    f"the graph of `{self._definition.name}` needs its arguments; call it first"
                ) from None
            return self._fixed(self._latest)

    def _fixed(self, version: _Version) -> _Version:
        """One for the same types, with every global a constant."""
        if version.guards.is_fixed and version.guards.check():
            return version
        function = self._relight_function
        return self._compile(lambda p: entry_points.for_types(p, function, version.unit))

    @property
    def code(self) -> str:
        """The function as TorchScript source."""
        from relight.api.objects.serialization import code_of

        return code_of(self.__name__, self._entry())

    def save(self, f: File, _extra_files: ExtraFiles = None) -> None:
        """The same as `relight.save(self, f)`."""
        from relight.api.objects.serialization import save

        save(self._contents, f, _extra_files)

    def save_to_buffer(self, _extra_files: ExtraFiles = None) -> bytes:
        """The bytes that `save` writes."""
        from relight.api.objects.serialization import save_to_buffer

        return save_to_buffer(self._contents, _extra_files)

    def _contents(self) -> tuple[Function, None]:
        return self._entry(), None

    def _entry(self) -> Function:
        """The function as a caller meets it, with its defaults and its keyword-only parameters."""
        version, definition = self._shown(), self._definition
        function, parameters = version.function, definition.signature.parameters

        def declared(formal: Argument) -> Argument:
            if formal.name in self._added:
                return formal._replace(keyword_only=self._count < 0)
            is_named = parameters[formal.name].kind is inspect.Parameter.KEYWORD_ONLY
            if formal.name in definition.defaults:
                given = definition.defaults[formal.name]
                if is_ordinary(formal.type):
                    # As a loaded module takes it, for which an int will do for a float.
                    importer = Importer("a default", copies=True)
                    default = importer.convert(given, formal.type, formal.name)
                else:
                    default = version.host.to_runtime(given, formal.type)
                formal = formal._replace(default=default)
            return formal._replace(keyword_only=is_named)

        arguments = tuple(map(declared, function.schema.arguments))
        return function.derived(
            dataclasses.replace(function.schema, arguments=arguments), function.graph
        )

    def __reduce__(self) -> Any:
        """By name, as for any function, if a decorator has put it in its function's place."""
        module = sys.modules.get(self.__module__)
        if getattr(module, self._definition.name, None) is self:
            return self._definition.name
        # Pickles outlive a release, so the constructor has to go on taking these arguments.
        return ScriptFunction, (self._relight_function, self._mode, {})

    def __repr__(self) -> str:
        return f"<script {self._definition.name}{inspect.signature(self)}>"


def check_class(class_: type, mode: Mode, type_names: Mapping[str, Any]) -> None:
    try:
        entry_points.check_class(Host(mode, type_names).program, class_)
    except UndefinedNameError as error:
        if not is_defined_later(error.definition, error.name):
            raise


def _local_types() -> dict[str, Any]:
    """The classes and aliases of the calling frames, which quoted annotations may name."""
    found: dict[str, Any] = {}
    frame = sys._getframe(1)
    while frame.f_back:
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            for name, value in variables_of(frame).items():
                if isinstance(value, type) or type(value).__module__ in ("typing", "types"):
                    found.setdefault(name, value)
        frame = frame.f_back
    return found


@overload
def script(obj: Class, *, engine: Mode | None = None) -> Class: ...  # type: ignore[overload-overlap]
@overload
def script(obj: Callable[..., Any], *, engine: Mode | None = None) -> ScriptFunction: ...
@overload
def script(*, engine: Mode | None = None) -> Callable[[Any], Any]: ...
def script(obj: Any = ..., *, engine: Mode | None = None) -> Any:
    """Compiles a function or an `nn.Module`, and all that it uses. A class is only checked.

    `engine` is as for `load`. Use it as `@script` or as `@script(engine=...)`.
    """
    mode = choose_mode(engine)
    if obj is ...:
        return functools.partial(script, engine=mode)
    if isinstance(obj, (ScriptFunction, ScriptModule)):
        return obj
    if isinstance(obj, MethodType):
        return MethodType(
            ScriptFunction(_function(obj.__func__), mode, _local_types()), obj.__self__
        )
    if isinstance(obj, type):
        check_class(obj, mode, _local_types())
        return obj
    if (torch := sys.modules.get("torch")) and isinstance(obj, torch.nn.Module):
        from relight.api.scripting.modules import script_module

        return script_module(obj, mode, _local_types())
    obj = obj.__prepare_scriptable__() if is_prepared_for_script(obj) else obj
    result = ScriptFunction(_function(original_function(obj)), mode, _local_types())
    # In a class body there is no class yet, so a method waits for its first call.
    if "." not in result._definition.name:
        result._check()
    return result


def _function(obj: Any) -> FunctionType:
    if isinstance(obj, FunctionType):
        return obj
    if callable(obj):
        name = getattr(obj, "__name__", type(obj).__name__)
        raise CompileError(
            f"`{name}` has no Python source to compile",
            help="call it from a function, and script that",
        )
    raise program_error(
        TypeError, f"script takes a function, a class or a module, not {type(obj).__name__}"
    )
