"""Sends each module and script to a cluster once, and again only when it has changed."""

from __future__ import annotations

import operator
import threading
import weakref
from typing import Any

from relight.api.objects.module import ScriptModule
from relight.api.remote.cluster import Payload, distributed, send
from relight.api.scripting.functions import ScriptFunction
from relight.errors import SaveError
from relight.tensor.core import Tensor
from relight.values.capsules import CustomClass, PackedClass
from relight.values.objects import Object
from relight.values.traversal import parts_of, reachable

_UPLOADING = threading.RLock()
# By client and digest.
_sent: weakref.WeakValueDictionary[tuple[str, str], Any] = weakref.WeakValueDictionary()
_latest: weakref.WeakKeyDictionary[ScriptFunction, Any] = weakref.WeakKeyDictionary()


class _State:
    """Tells whether a module has changed, without reading its weights."""

    def __init__(self, root: Any) -> None:
        self._objects: list[Any] = []
        self._values: list[Any] = []
        self._is_opaque = False
        for value in reachable(root):
            if isinstance(value, Tensor):
                storage = value.storage
                self._objects.append(storage)
                self._values.append((value.sizes, value.strides, value.offset))
                self._values.append(None if storage.is_fixed else storage.data.tobytes())
            elif isinstance(value, Object):
                class_ = value.type
                self._is_opaque |= isinstance(class_, CustomClass) and not isinstance(
                    class_, PackedClass
                )
                self._objects += value.slots
            elif isinstance(value, (list, dict, set)):
                self._objects += parts_of(value)
                self._values.append(len(value))

    def is_same(self, other: _State) -> bool:
        is_alike = not self._is_opaque and self._values == other._values
        return is_alike and all(map(operator.is_, self._objects, other._objects))


def upload_module(client: distributed.Client, module: ScriptModule) -> distributed.Future[Payload]:
    model, target = module._relight_model, module._relight_object
    model.fix_globals()
    with _UPLOADING:
        state = _State([target, *model.constants])
        future: distributed.Future[Payload]
        before, future = model.uploads.get(target, (None, None))
        if not (before and state.is_same(before) and _is_live(client, future)):
            try:
                load, args = module.__reduce__()
            except SaveError as error:
                raise SaveError(f"a module goes to the cluster as an archive: {error}") from None
            future = _send_once(client, Payload(load, *args))
            model.uploads[target] = state, future
        return future


def upload_script(
    client: distributed.Client, script: ScriptFunction, payload: Payload
) -> distributed.Future[Payload]:
    with _UPLOADING:
        future = _latest[script] = _send_once(client, payload)
        return future


def _send_once(client: distributed.Client, payload: Payload) -> distributed.Future[Payload]:
    future = _sent.get((client.id, payload.digest))
    if not (future and _is_live(client, future)):
        future = _sent[client.id, payload.digest] = send(client, payload)
    return future


def _is_live(client: distributed.Client, future: distributed.Future[Payload]) -> bool:
    return future.client is client and future.status not in ("cancelled", "error")
