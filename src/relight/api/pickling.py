"""A pickled module is its archive and the options of `load`, so later versions can read it."""

from __future__ import annotations

import dataclasses
import io
from typing import Any

from relight.api.limits import Limits
from relight.api.loading import load
from relight.api.objects.module import ScriptModule, ScriptObject
from relight.api.saving import save_to_buffer
from relight.errors import unsupported


def reduced(handle: ScriptObject) -> tuple[Any, ...]:
    if not isinstance(handle, ScriptModule):
        raise unsupported("pickling an object of an archive apart from its module")
    model = handle._relight_model
    limits = model.limits and dataclasses.asdict(model.limits)
    return restore, (save_to_buffer(handle), model.engine.mode, limits)


def restore(archive: bytes, engine: Any, limits: dict[str, Any] | None) -> ScriptModule:
    """Pickles name this function, so it has to stay here and go on taking these arguments."""
    return load(io.BytesIO(archive), engine=engine, limits=Limits(**limits) if limits else None)
