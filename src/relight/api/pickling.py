"""A pickled module is its archive and the options of `load`, so later versions can read it."""

from __future__ import annotations

import io
from typing import Any

from relight.api.limits import Limits
from relight.api.loading import load
from relight.api.objects.module import ScriptModule


def restore(
    archive: bytes, engine: Any, limits: dict[str, Any] | None, precision: Any = "exact"
) -> ScriptModule:
    """Pickles name this function, so it has to stay here and go on taking these arguments."""
    bounds = Limits(**limits) if limits else None
    return load(io.BytesIO(archive), engine=engine, limits=bounds, precision=precision)


ScriptModule._relight_restore = restore
