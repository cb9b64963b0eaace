"""Waiting for futures. `fork` and `awaitable` are nodes, since they hold a graph."""

from __future__ import annotations

from typing import Any

from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.tensor.primitive import forbid_tracing
from relight.values.futures import Await, Future


@operator(
    "aten::wait(Future(t) self) -> t",
    "prim::awaitable_wait(Await(t) self) -> t",
    traits=Trait.OPAQUE,
)
def wait(self: Future) -> Any:
    forbid_tracing("it waits for a future")
    return self.wait()


@operator("prim::awaitable_nowait(t self) -> Await(t)", traits=Trait.OPAQUE)
def ready(value: Any) -> Await:
    forbid_tracing("it makes an await")
    return Await.of(value)
