"""Sends a script to Dask's workers, each of which loads it once."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from relight.errors import Error

try:
    import dask
    import distributed
except ImportError as missing:
    raise Error(
        'running on a cluster needs Dask: run `pip install ".[dask]"` in your clone of relight, '
        "or `pip install distributed`"
    ) from missing

__all__ = ["Payload", "checked_out", "distributed", "load_shared", "send", "start_task"]

# A worker keeps this many scripts loaded, within this share of its memory limit.
_MOST_LOADED, _SHARE_OF_MEMORY = 32, 0.25


class Payload:
    """The call that loads a script, pickled, so that nothing on its way to a worker runs it."""

    def __init__(self, load: Callable[..., Any], *args: Any) -> None:
        self.data = pickle.dumps((load, args))
        self.digest = hashlib.sha256(self.data).hexdigest()

    def load(self, *context: Any) -> Any:
        load, args = pickle.loads(self.data)
        return load(*args, *context)


class _Loaded(NamedTuple):
    key: tuple[Any, ...]
    # Held, so that the ids in the key are not reused.
    context: tuple[Any, ...]
    size: int
    value: Any


# The cache of loaded payloads that no task is using, least recently used first.
_idle: list[_Loaded] = []
_IDLE, _LOADING_SHARED, _SUBMITTING = threading.Lock(), threading.Lock(), threading.Lock()


def start_task(
    client: distributed.Client, name: str, function: Callable[..., Any], *args: Any
) -> distributed.Future[Any]:
    """Submits a task. Its arguments are large on purpose, so Dask's warning is turned off."""
    with _SUBMITTING, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        return client.submit(function, *args, key=f"{name}-{uuid.uuid4().hex}")


def send(client: distributed.Client, payload: Payload) -> distributed.Future[Payload]:
    """A future to give to tasks as an argument. It lasts while they or the caller hold it.

    The payload is a task and not scattered data, so the scheduler outlives any worker that has it.
    """
    return start_task(client, "relight_script", _itself, payload)


def _itself(payload: Payload) -> Payload:
    return payload


def load_shared(payload: Payload) -> Any:
    """What the payload loads. All the tasks of a worker share it, and must leave it as it is."""
    with _LOADING_SHARED, checked_out(payload) as value:
        return value


@contextlib.contextmanager
def checked_out(payload: Payload, *context: Any) -> Iterator[Any]:
    """What the payload loads from `context`, for this task alone. One in use loads anew."""
    _share_cores()
    key = payload.digest, *map(id, context)
    with _IDLE:
        place = next((i for i, each in enumerate(_idle) if each.key == key), None)
        loaded = None if place is None else _idle.pop(place)
    loaded = loaded or _Loaded(key, context, len(payload.data), payload.load(*context))
    try:
        yield loaded.value
    finally:
        _put_back(loaded)


def _put_back(loaded: _Loaded) -> None:
    room = (distributed.get_worker().memory_manager.memory_limit or math.inf) * _SHARE_OF_MEMORY
    with _IDLE:
        _idle.append(loaded)
        while len(_idle) > 1 and (len(_idle) > _MOST_LOADED or sum(e.size for e in _idle) > room):
            del _idle[0]


@functools.cache
def _share_cores() -> None:
    """Workers share a machine, and Dask gives each a thread for each core that is its own."""
    from relight.native.cpython.threads import set_thread_count, thread_count

    set_thread_count(min(thread_count(), distributed.get_worker().state.nthreads))
