"""`relight.trace` and `relight.trace_module`."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from relight.api.differences import Tolerance, gaps
from relight.api.loading import choose_mode, load
from relight.api.objects.method import ScriptMethod
from relight.api.objects.module import ScriptModule, new_model
from relight.api.scripting.functions import ScriptFunction
from relight.errors import CompileError, ExecutionError, TracerWarning, program_error
from relight.frontend.markers import TRACING
from relight.ir.function import method_of
from relight.native.dispatch.engine import Mode
from relight.values.checkpoint import undone
from relight.values.traversal import fix_weights

if TYPE_CHECKING:
    from relight.bridge.tracing.recording import Recording
    from relight.bridge.tracing.targets import Target


def trace(
    func: Any,
    example_inputs: Any = None,
    optimize: object = None,
    check_trace: bool = True,
    check_inputs: Iterable[Any] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_kwarg_inputs: Mapping[str, Any] | None = None,
    engine: Mode | None = None,
) -> ScriptModule:
    """Records what a function, an `nn.Module` or a bound method does with the example.

    Sizes may differ in later calls. A branch that depends on a size or on data gives a
    `TracerWarning`, and a call that would take it the other way raises `ValueError`.
    Code whose results depend on Python state that it changes is refused with `CompileError`.
    An `ExportedProgram` needs no example, and gives what `load` does for its file.
    `optimize` and `strict` change nothing, and `engine` is as for `load`.
    """
    from relight.bridge.exported import is_exported_program, saved_program
    from relight.bridge.tracing.targets import Target, is_module

    if (compiled := _as_compiled(func, engine)) is not None:
        return compiled
    if is_exported_program(func):
        return load(saved_program(func), engine=engine)
    if not callable(func):
        raise program_error(TypeError, f"trace takes a callable, not {type(func).__name__}")
    if (example_inputs is None) == (example_kwarg_inputs is None):
        raise program_error(TypeError, "trace takes either example_inputs or example_kwarg_inputs")
    owner: Any = next(filter(is_module, (func, getattr(func, "__self__", None))), None)
    if owner is not None and func in (owner, owner.forward):
        func = owner
    has_keywords = example_inputs is None
    example = example_kwarg_inputs if has_keywords else example_inputs
    target = Target(func, func.forward if func is owner else func, example, has_keywords)
    checks = [example] if check_inputs is None else check_inputs
    name = getattr(func, "__name__", type(func).__name__) if owner is None else type(owner).__name__
    listed = [{"forward": each} for each in checks if check_trace]
    return _trace(owner, name, {"forward": target}, listed, check_tolerance, engine)


def trace_module(
    mod: Any,
    inputs: Mapping[str, Any],
    optimize: object = None,
    check_trace: bool = True,
    check_inputs: Iterable[Mapping[str, Any]] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_inputs_is_kwarg: bool = False,
    engine: Mode | None = None,
) -> ScriptModule:
    """Like `trace`, for several methods of an `nn.Module`. `inputs` has an example for each."""
    from relight.bridge.tracing.targets import Target, is_module

    if (compiled := _as_compiled(mod, engine)) is not None:
        return compiled
    if not is_module(mod) or not isinstance(inputs, Mapping):
        raise program_error(
            TypeError, "trace_module takes an nn.Module, and a dict from method names to examples"
        )
    targets = {
        name: Target(
            mod if name == "forward" else getattr(mod, name),
            getattr(mod, name),
            example,
            example_inputs_is_kwarg,
        )
        for name, example in inputs.items()
    }
    checks = list([inputs] if check_inputs is None else check_inputs) if check_trace else []
    return _trace(mod, type(mod).__name__, targets, checks, check_tolerance, engine)


def _as_compiled(target: Any, engine: Mode | None) -> ScriptModule | None:
    """None for what has yet to be compiled."""
    from relight.bridge.tracing.scripts import compiled_module

    if (module := compiled_module(target)) is not None:
        target = load(io.BytesIO(module.save_to_buffer()), engine=engine)
    elif not isinstance(target, (ScriptModule, ScriptFunction)):
        return None
    warnings.warn("this is compiled already, and is returned as it is", TracerWarning, 3)
    return cast(ScriptModule, target)


def _trace(
    module: Any,
    name: str,
    targets: Mapping[str, Target],
    checks: Sequence[Mapping[str, Any]],
    tolerance: float,
    engine: Mode | None,
) -> ScriptModule:
    from relight.api.called_scripts import CalledScripts
    from relight.bridge.tracing.control_flow import replacing_control_flow
    from relight.bridge.tracing.history import History
    from relight.bridge.tracing.methods import MethodBuilder, slots_read
    from relight.bridge.tracing.recording import record
    from relight.bridge.tracing.targets import state_of

    model, scripts = new_model(choose_mode(engine)), CalledScripts(choose_mode(engine))
    state = state_of(module, targets, scripts)

    @contextlib.contextmanager
    def calling_python(is_tracing: bool) -> Iterator[None]:
        token = TRACING.set(is_tracing)
        try:
            with scripts.standing_in(), replacing_control_flow():
                yield
        finally:
            TRACING.reset(token)

    with state.lent():
        with calling_python(is_tracing=True):
            recordings = {key: record(t.call, t.arguments, state) for key, t in targets.items()}
            recordings = History(targets, recordings, state).vetted()
        used = {slot for each in recordings.values() for slot in slots_read(each, state)}
        root = state.objects(name, used)
        doubts: list[str] = []
        random: set[str] = set()
        for method, recording in recordings.items():
            builder = MethodBuilder(method, root, state, model.engine.family.plain.run)
            root.type.methods[method] = builder.build(recording, used)
            doubts += _fixed(recording)
            random |= {method} if builder.translator.is_random else set()
        state.forget_copies()
        graphs = (method_of(root.type, method).graph for method in recordings)
        model.own_constants(n.output.constant for g in graphs for n in g.mutable_constants())
        scripts.share_constants(model)
        fix_weights((root, model.constants))
        for method, example in (pair for check in checks for pair in check.items()):
            target, recording = targets[method], recordings[method]
            arguments, expected = target.named(example), None
            if method not in random:
                with calling_python(is_tracing=False):
                    expected = target.eager_results(arguments, state, recording.differentiates)
            if expected is None:
                doubts.append(f"`{method}` draws random numbers, so its trace could not be checked")
                continue
            allowed = Tolerance(max(tolerance, recording.rounding), least_scale=1)
            call = ScriptMethod(method_of(root.type, method), root, new_model("python"))
            with undone((root, model.constants)):
                _check(call, arguments, expected, allowed)
        scripts.forget()
    for doubt in dict.fromkeys(doubts):
        warnings.warn(doubt, TracerWarning, 3)
    return cast(ScriptModule, model.handle(root))


def _fixed(recording: Recording) -> Iterator[str]:
    for span, assumption in recording.branches:
        yield (
            f"{span.location()}: the trace holds only while {assumption} here, "
            f"and raises otherwise\n{span.excerpt()}"
        )


def _check(call: ScriptMethod, arguments: Any, results: list[Any], tolerance: Tolerance) -> None:
    """Python gave these `results`, in calls that followed one another."""
    from relight.bridge.tracing.targets import as_arrays

    for which, expected in zip(("", " on a second call"), results):
        heading = f"the trace of `{call._name}` does not give what Python does{which}"
        try:
            actual = call(**as_arrays(arguments))
        except ExecutionError as error:
            if not which:
                raise
            advice = "if a first call sets something up, make that call before tracing"
            raise CompileError(f"{heading}: {error.args[0]}", help=advice) from None
        for gap in gaps(actual, expected, "the result", tolerance):
            if gap.fault:
                advice = "if that is only rounding, give a larger `check_tolerance`"
                raise CompileError(f"{heading}: {gap.fault}", help=advice)
