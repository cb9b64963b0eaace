"""Starts a remote call."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from types import MethodType
from typing import Any, cast

from relight.api.objects.method import ScriptMethod
from relight.api.objects.module import ScriptModule
from relight.api.remote import worker
from relight.api.remote.cluster import Payload, distributed, start_task
from relight.api.remote.lifetimes import pin
from relight.api.remote.pickles import Writer
from relight.api.remote.signatures import Arguments, check_method_call, check_script_call
from relight.api.remote.tasks import Task, current_client
from relight.api.remote.uploads import upload_module, upload_script
from relight.api.scripting.functions import ScriptFunction
from relight.errors import program_error
from relight.interpreter.engine import as_program
from relight.types.structural import Type
from relight.values.references import RRef, new_reference


def submit(script: Any, args: Arguments, keywords: Mapping[str, Any]) -> RRef[Any]:
    if isinstance(script, MethodType) and isinstance(script.__func__, ScriptFunction):
        script, args = script.__func__, (script.__self__, *args)
    if isinstance(script, ScriptFunction):
        return _submit_script(current_client(), script, args, keywords)
    method = script._relight_forward() if isinstance(script, ScriptModule) else script
    receiver = method._receiver if isinstance(method, ScriptMethod) else None
    if not (receiver and receiver.type.is_module):
        raise program_error(
            TypeError,
            "remote takes what `script`, `trace` or `load` gives, or a module's method, "
            f"not {type(script).__name__}",
        )
    function = method._function
    name = next((name for name, each in receiver.type.methods.items() if each is function), None)
    args, keywords, result = as_program(check_method_call, method, args, keywords)
    module = cast(ScriptModule, method._model.handle(receiver))
    call = worker.MethodCall(module, name, args, keywords, result)
    return _start(current_client(), method._name, call, result, Writer(), None)


def _submit_script(
    client: distributed.Client, script: ScriptFunction, args: Arguments, keywords: Mapping[str, Any]
) -> RRef[Any]:
    values, result = as_program(check_script_call, script, args, keywords)
    title, own = script._definition.name, Writer()
    payload = Payload(worker.load_script, own.pickled(script, f"`{title}`"))
    sent = upload_script(client, script, payload)
    writer = Writer(own.modules)
    writer.references += own.references
    call = worker.ScriptCall(values, len(own.modules), is_cached=not own.references)
    return _start(client, title, call, result, writer, sent)


def _start(
    client: distributed.Client,
    title: str,
    call: worker.MethodCall | worker.ScriptCall,
    result: Type,
    writer: Writer,
    script: distributed.Future[Payload] | None,
) -> RRef[Any]:
    data = writer.pickled(call, f"the arguments of `{title}`")
    referents = [_task_of(client, each).future for each in writer.referents]
    pinned = [_task_of(client, each).key for each in writer.references]
    modules = [upload_module(client, each) for each in writer.modules]
    run = functools.partial(worker.run, data)
    future = start_task(client, title, run, script, modules, referents)
    key = str(future.key)
    if pinned:
        pin(client, key, pinned, awaited=[key])
    return new_reference(Task(key, future), result)


def _task_of(client: distributed.Client, reference: RRef[Any]) -> Task:
    task = reference._relight_task
    assert isinstance(task, Task)
    task.require_usable_by(client)
    return task
