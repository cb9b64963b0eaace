"""Keeps a reference alive for as long as the scheduler remembers a call that took or returned it.

No client can do that: the worker that made the reference may die, and the call may have to run
again after its caller has dropped both. Nor can a dependency, which would move the data.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from relight.api.remote.cluster import distributed

# How long to wait for a call to reach the scheduler, which a cancelled one never does.
_SECONDS_TO_ARRIVE = 30


def pin(client: distributed.Client, owner: str, keys: list[str], awaited: list[str]) -> None:
    """Keeps the tasks of `keys` until the scheduler forgets the task `owner`.

    `awaited` are calls that may still be on their way to the scheduler.
    """
    client.run_on_scheduler(_pin, owner, keys, awaited)


async def _pin(
    owner: str, keys: Sequence[str], awaited: Sequence[str], dask_scheduler: distributed.Scheduler
) -> None:
    tasks, deadline = dask_scheduler.tasks, time.monotonic() + _SECONDS_TO_ARRIVE
    while not all(key in tasks for key in awaited) and time.monotonic() < deadline:
        await asyncio.sleep(0.002)
    if owner in tasks:
        dask_scheduler.add_plugin(_Releaser(dask_scheduler), idempotent=True, name="relight")
        dask_scheduler.client_desires_keys([key for key in keys if key in tasks], _client(owner))


def _client(owner: Any) -> str:
    """A client in name alone, as Dask has for its own datasets and variables."""
    return f"relight-{owner}"


class _Releaser(distributed.SchedulerPlugin):
    def __init__(self, scheduler: distributed.Scheduler) -> None:
        self._scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *args: Any, **options: Any) -> None:
        if finish == "forgotten" and _client(key) in self._scheduler.clients:
            # Deferred, since the scheduler must not release keys in the middle of a transition.
            self._scheduler.loop.add_callback(self._release, _client(key))

    def _release(self, client: str) -> None:
        if state := self._scheduler.clients.get(client):
            self._scheduler.client_releases_keys([task.key for task in state.wants_what], client)
            del self._scheduler.clients[client]
