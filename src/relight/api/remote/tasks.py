"""The Dask task behind an `RRef`, and the outcome that it leaves on a worker."""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
import threading
from collections.abc import Iterator
from typing import Any

from relight.api.remote.cluster import distributed
from relight.api.remote.module_locks import secede
from relight.api.remote.pickles import Reader
from relight.errors import Error, program_error, raise_if_from_handler, runtime_error
from relight.types.structural import Type
from relight.values.references import RRef, new_reference

# Dask would give one thread the client that another is still connecting.
_CONNECTING = threading.Lock()


class Outcome:
    """A result or an error, pickled. So each reader gets a copy, and none can change it."""

    def __init__(self, data: bytes, is_error: bool) -> None:
        self.data = data
        self.is_error = is_error

    def __sizeof__(self) -> int:
        """Dask places a call by this, and spills by it."""
        return len(self.data)


def current_client() -> distributed.Client:
    """In a task, that is the worker's own."""
    try:
        with _CONNECTING:
            client = distributed.get_client()
    except ValueError:
        raise runtime_error(
            # Without the address, Dask serves its dashboard on every network interface.
            "`remote` needs a Dask client; start one first, with "
            '`distributed.Client(dashboard_address="127.0.0.1:0")`'
        ) from None
    if client.asynchronous:
        raise runtime_error("`remote` needs a Dask client that is not asynchronous")
    return client


def input_reference(key: str, type_: Type) -> RRef[Any]:
    """A reference among the inputs of the running call, which the scheduler has pinned for it."""
    return new_reference(Task(key), type_)


class Task:
    def __init__(self, key: str, future: distributed.Future[Outcome] | None = None) -> None:
        self.key = key
        self._future = future

    @property
    def future(self) -> distributed.Future[Outcome]:
        self._future = self._future or _claim(current_client(), self.key)
        return self._future

    def require_usable_by(self, client: distributed.Client) -> None:
        if self._future and self._future.client is not client:
            raise program_error(ValueError, "an RRef of another Dask client cannot be passed on")
        if self._future and self._future.cancelled():
            raise runtime_error("an RRef whose call Dask has cancelled cannot be passed on")

    def result(self, timeout: float | None) -> Any:
        if not (timeout is None or isinstance(timeout, numbers.Real)):
            raise program_error(TypeError, f"`timeout` is in seconds, not {type(timeout).__name__}")
        if timeout is not None and not timeout > 0:
            raise program_error(ValueError, f"`timeout` must be positive or None, not {timeout}")
        with self._waiting():
            outcome = self.future.result(None if timeout in (None, math.inf) else timeout)
            value = Reader(functools.partial(_returned, self.future.client)).read(outcome.data)
        if outcome.is_error:
            raise value
        return value

    def owner(self) -> str:
        future = self.future
        with self._waiting():
            # A worker may die in between, and then the call runs again.
            while True:
                distributed.wait(future)
                if failure := future.exception():
                    raise failure
                if holders := future.client.who_has([future]).get(self.key):
                    return str(min(holders))

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        if self.future.client.status != "running":
            raise runtime_error("the Dask client that made this RRef is closed")
        # Secedes even for a finished call, whose result may be lost with its worker and made again.
        secede()
        try:
            yield
        except Error:
            raise
        except TimeoutError:
            raise program_error(TimeoutError, "the remote call has not finished in time") from None
        except Exception as fault:
            raise_if_from_handler(fault)
            # Such as a call that kills each worker that tries it, or a worker without relight.
            message = f"the cluster could not run the call: {type(fault).__name__}: {fault}"
            raise runtime_error(message) from fault


def _returned(client: distributed.Client, key: str, type_: Type) -> RRef[Any]:
    """A reference inside a result. It is claimed at once, since it may outlast the outer one."""
    return new_reference(Task(key, _claim(client, key)), type_)


def _claim(client: distributed.Client, key: str) -> distributed.Future[Outcome]:
    future: distributed.Future[Outcome] = distributed.Future(key, client)
    # Dask has no public way to follow another client's task. This keeps its order with releases.
    client._send_to_scheduler({"op": "client-desires-keys", "keys": [key], "client": client.id})
    # A dropped call runs on after its references have gone. This cancels them, so that it ends.
    client._send_to_scheduler({"op": "report-key", "key": key})
    return future
