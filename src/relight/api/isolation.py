"""Calls that all start from one state, so that their order and their place do not matter."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from relight.api.method import ScriptMethod
from relight.values.checkpoint import Checkpoint
from relight.values.copying import replace_capsules


def call_isolated(
    method: ScriptMethod,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    keep: Callable[[Any], Any] = copy.deepcopy,
) -> Any:
    """Puts the model's state back afterwards. Such calls of one model take turns.

    `keep` has to copy the result, which may be a view of the state.
    """
    model = method._model
    everything = method._dispatcher.receiver, model.constants
    with model.isolation_lock:
        state = Checkpoint(everything)
        try:
            model.run(replace_capsules, everything)
            return keep(method(*args, **keywords))
        finally:
            state.restore()
