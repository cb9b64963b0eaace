"""Runs a remote call on a worker, and leaves nothing changed, so that Dask may run it again."""

from __future__ import annotations

import contextlib
import contextvars
from dataclasses import dataclass
from typing import Any

from relight.api.conversion.boundary import with_execution_errors
from relight.api.limits import within
from relight.api.objects.isolation import call_isolated, isolated
from relight.api.objects.module import ScriptModule
from relight.api.remote.cluster import Payload, checked_out, distributed
from relight.api.remote.lifetimes import pin
from relight.api.remote.module_locks import locking_modules
from relight.api.remote.pickles import Reader, Writer
from relight.api.remote.tasks import Outcome, current_client, input_reference
from relight.api.scripting.functions import ScriptFunction
from relight.errors import Error, unsupported
from relight.interpreter.engine import as_program
from relight.interpreter.tasks import SERIAL
from relight.ir.compiling import COMPILING
from relight.types.python import VarTupleType
from relight.types.structural import DictType, ListType, TupleType, Type, alternatives
from relight.values.checkpoint import undone
from relight.values.copying import replace_capsules
from relight.values.references import UserType


@dataclass
class MethodCall:
    module: ScriptModule
    # None for the module's own call, with its hooks.
    name: str | None
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Type


@dataclass
class ScriptCall:
    args: tuple[Any, ...]
    # How many of the call's modules, from the first, are the script's globals.
    module_count: int
    # False for a script that holds a reference, which the worker's cache would keep alive.
    is_cached: bool


def load_script(data: bytes, *modules: ScriptModule) -> Any:
    # A class is renewed in place, and another thread may be compiling it.
    with COMPILING:
        return Reader(input_reference, modules, renews_classes=True).read(data)


def run(
    call: bytes, script: Payload | None, modules: list[Payload], referents: list[Outcome]
) -> Outcome:
    """The Dask task. A call's error is an outcome too, and so is that of the calls that need it."""
    if failed := next((each for each in referents if each.is_error), None):
        return failed
    try:
        return contextvars.copy_context().run(_run, call, script, modules, referents)
    except Error as error:
        return Outcome(Writer().pickled(error, f"the error `{error}`"), is_error=True)


def _run(
    data: bytes, script: Payload | None, payloads: list[Payload], referents: list[Outcome]
) -> Outcome:
    # No fork may outlast the call, nor wait on a thread that is not the task's.
    SERIAL.set(True)
    with locking_modules(each.digest for each in payloads), contextlib.ExitStack() as stack:
        modules = [stack.enter_context(checked_out(each)) for each in payloads]
        values = [Reader(input_reference).read(each.data) for each in referents]
        call = Reader(input_reference, modules, values).read(data)
        if script is None:
            return _call_method(call)
        own = modules[: call.module_count]
        loaded = (
            stack.enter_context(checked_out(script, *own)) if call.is_cached else script.load(*own)
        )
        for module in modules:
            stack.enter_context(isolated(module._relight_model, module._relight_object))
        outcome: Outcome = as_program(_call_script, loaded, call.args, modules)
        return outcome


def _call_script(
    script: ScriptFunction, args: tuple[Any, ...], modules: list[ScriptModule]
) -> Outcome:
    """Nothing is written back: the arguments are copies, and the globals must stay as they are."""
    version, boundary, values = script._prepare(args)
    host, sent = version.host, {module._relight_model for module in modules}
    for handle in host._handles.values():
        if handle._relight_model not in sent:
            raise unsupported(
                f"a remote call that takes `{handle._relight_object.type.short_name}` from a file "
                "that the worker imports, and so without its state; pass it as an argument"
            )
    with undone(host.guards.values), host.guards.running(keeps_changes=False):
        replace_capsules(host.guards.values)
        giver = boundary.detached()
        result = with_execution_errors(
            giver, lambda: within(host.limits, version.dispatcher.call, values)
        )
        return _outcome(giver.give(result, version.result))


def _call_method(call: MethodCall) -> Outcome:
    module = call.module
    method = module.__getattr__(call.name) if call.name else module._relight_forward()
    outcome: Outcome = call_isolated(
        method, call.args, call.keywords, lambda result: _outcome(_recast(result, call.result))
    )
    return outcome


def _recast(value: Any, type_: Type) -> Any:
    """A scripted module comes as an archive, with namesakes of the caller's classes."""
    for each in alternatives(type_):
        if isinstance(each, UserType) and type(value).__name__ == each.original.__name__:
            class_: Any = each.original
            if each.is_tuple:
                return tuple.__new__(class_, map(_recast, value, each.parts))
            return class_[value.name]
        if isinstance(each, DictType) and isinstance(value, dict):
            return {_recast(k, each.key): _recast(v, each.value) for k, v in value.items()}
        if isinstance(each, (ListType, VarTupleType)) and isinstance(value, list):
            items = [_recast(item, each.parts[0]) for item in value]
            return items if isinstance(each, ListType) else (each.python_class or tuple)(items)
        if type(each) is TupleType and type(value) is tuple and len(value) == len(each.parts):
            return tuple(map(_recast, value, each.parts))
    return value


def _outcome(result: Any) -> Outcome:
    writer = Writer()
    data = writer.pickled(result, "the result")
    if writer.modules:
        raise unsupported("a remote call whose result holds a module")
    if keys := [each._relight_task.key for each in writer.references]:
        pin(current_client(), str(distributed.get_worker().get_current_task()), keys, awaited=keys)
    return Outcome(data, is_error=False)
