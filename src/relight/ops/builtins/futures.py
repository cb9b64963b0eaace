"""Waiting for futures. `fork` is a node of the language, since it holds a graph."""

from __future__ import annotations

from typing import Any

from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.tensor.primitive import forbid_tracing
from relight.values.futures import Future


@operator("aten::wait(Future(t) self) -> t", traits=Trait.OPAQUE)
def wait(self: Future) -> Any:
    forbid_tracing("it waits for a future")
    return self.wait()
