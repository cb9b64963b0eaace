"""Spreads a folder's calls over a Dask cluster. Files are read and written here, not there."""

from __future__ import annotations

import argparse
import functools
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import relight
from relight.api.objects.method import ScriptMethod
from relight.api.remote.cluster import Payload, distributed, load_shared, send
from relight.cli.arguments import Call
from relight.cli.attempts import Failure, answer, attempt
from relight.cli.calls import method_in
from relight.cli.terminal import warn

_SECONDS_TO_CONNECT = 10
# Enough to keep each thread busy, while a large folder is never in memory whole.
_CALLS_PER_THREAD = 4


def answers_from_cluster(
    options: argparse.Namespace,
    method: ScriptMethod,
    inputs: list[Path],
    call_for: Callable[[Path], Call],
) -> Iterator[tuple[Path, Any]]:
    """In the order that they come. Dask runs a lost worker's calls again."""
    archive = io.BytesIO(Path(options.archive).read_bytes())
    mode, limits = method._model.engine.mode, method._model.limits
    settings = options.method, mode, options.precision, options.threads, limits
    payload = Payload(method_in, archive, *settings)
    with _connect(options.scheduler) as client:
        model = send(client, payload)
        running: dict[Any, Path] = {}
        finished = distributed.as_completed(loop=client.loop)
        threads = sum(client.nthreads().values())
        if not threads:
            warn("the cluster has no workers yet; waiting for one")
        for path in inputs:
            if len(running) >= _CALLS_PER_THREAD * max(threads, 1):
                yield _collect(next(finished), running)
                threads = sum(client.nthreads().values())
            if isinstance(call := attempt(call_for, path), Failure):
                yield path, call
                continue
            # Inside a `partial`, the arguments are nothing that Dask looks into.
            task = client.submit(functools.partial(_answer, call), model, pure=False)
            running[task] = path
            finished.add(task)
        for task in finished:
            yield _collect(task, running)


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as fault:
        raise relight.Error(f"cannot reach a Dask scheduler at {address!r}: {fault}") from None


def _collect(task: Any, running: dict[Any, Path]) -> tuple[Path, Any]:
    path = running.pop(task)
    try:
        return path, task.result()
    except Exception as fault:
        # Such as an input that kills each worker that tries it, or a worker without relight.
        return path, Failure(f"the cluster could not run it: {type(fault).__name__}: {fault}")


def _answer(call: Call, model: Payload) -> Any:
    return attempt(lambda: answer(load_shared(model), call))
