"""Sends a script to Dask's workers, each of which loads it once."""

from __future__ import annotations

import hashlib
import math
import pickle
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from relight.api.module import ScriptModule
from relight.api.pickling import restore
from relight.errors import Error
from relight.native.dispatch import Mode

try:
    import dask
    import distributed as distributed
except ImportError as missing:
    raise Error("running on a cluster needs Dask: pip install 'relight[dask]'") from missing

# A worker keeps so many scripts loaded, within this share of its memory limit.
_MOST_LOADED, _SHARE_OF_MEMORY = 32, 0.25


class Parcel:
    """The call that loads a script, pickled, so that nothing on its way to a worker runs it."""

    def __init__(self, load: Callable[..., Any], *args: Any) -> None:
        self.data = pickle.dumps((load, args))
        self.digest = hashlib.sha256(self.data).hexdigest()


_loaded: OrderedDict[str, tuple[Any, int]] = OrderedDict()
_LOADING = threading.RLock()
_SENDING = threading.Lock()


def send(client: distributed.Client, parcel: Parcel) -> distributed.Future[Parcel]:
    """A future to give to tasks as an argument. It lasts while they or the caller hold it.

    The parcel is a task and not scattered data, so the scheduler outlives any worker that has it.
    """
    with _SENDING, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        return client.submit(_itself, parcel, key=f"relight_script-{uuid.uuid4().hex}")


def _itself(parcel: Parcel) -> Parcel:
    return parcel


def shipped(
    client: distributed.Client, archive: bytes, engine: Mode, limits: dict[str, Any] | None = None
) -> distributed.Future[Parcel]:
    """Sends an archive. A task that is given the result passes it to `module_of`."""
    return send(client, Parcel(restore, archive, engine, limits))


def module_of(parcel: Parcel) -> ScriptModule:
    """All the tasks of a worker share the module, so they must leave its state as it is."""
    module: ScriptModule = opened(parcel)
    return module


def opened(parcel: Parcel) -> Any:
    """What the parcel loads. Only a task may ask."""
    with _LOADING:
        if parcel.digest not in _loaded:
            load, args = pickle.loads(parcel.data)
            _loaded[parcel.digest] = load(*args), len(parcel.data)
        _loaded.move_to_end(parcel.digest)
        room = (distributed.get_worker().memory_manager.memory_limit or math.inf) * _SHARE_OF_MEMORY
        while len(_loaded) > 1 and (
            len(_loaded) > _MOST_LOADED or sum(size for _, size in _loaded.values()) > room
        ):
            _loaded.popitem(last=False)
        return _loaded[parcel.digest][0]
