"""Calls that all start from one state, so that their order and their place do not matter."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from relight.api.objects.method import ScriptMethod
from relight.api.objects.model import Model
from relight.values.checkpoint import undone
from relight.values.copying import replace_capsules
from relight.values.objects import Object


def call_isolated(
    method: ScriptMethod,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    keep: Callable[[Any], Any] = copy.deepcopy,
) -> Any:
    """Puts the model's state back afterwards. Such calls of one model run one at a time.

    `keep` has to copy the result, which may be a view of the state.
    """
    with isolated(method._model, method._receiver):
        return keep(method(*args, **keywords))


@contextlib.contextmanager
def isolated(model: Model, module: Object | None) -> Iterator[None]:
    everything = module, model.constants
    with model.exclusive(), undone(everything):
        model.run(replace_capsules, everything)
        yield
