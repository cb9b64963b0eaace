"""Calls that leave no trace, made to compile a method or to time it."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from relight.interpreter.tasks import SERIAL
from relight.native.dispatch.dispatcher import WARMING_UP, Dispatcher
from relight.native.dispatch.engine import Engine
from relight.ops.builtins.runtime import MUTED
from relight.tensor.primitives.randomness import draw_privately
from relight.values.checkpoint import Checkpoint, undone
from relight.values.copying import replace_capsules

if TYPE_CHECKING:
    from relight.native.profiling.report import Profile

# A model's state settles into its steady shapes within a few calls.
_MOST_WARMUP_CALLS = 6


def warm_up(
    engine: Engine, dispatcher: Dispatcher, constants: Any, values: tuple[Any, ...]
) -> None:
    """Compiles for this call, and for those that the state then leads to."""
    with _dry_run((dispatcher.receiver, constants, values)):
        _call_until_compiled(engine, dispatcher, values, Checkpoint(values).restore)
    if engine.mode == "auto":
        engine.prepare_for_misses(dispatcher.function)


def profile_call(
    engine: Engine, dispatcher: Dispatcher, constants: Any, values: tuple[Any, ...]
) -> Profile:
    """Times calls that all start from the warmed-up state, since a stream's first call differs."""
    from relight.native.profiling.measuring import profile

    everything = dispatcher.receiver, constants, values
    with _dry_run(everything):
        _call_until_compiled(engine, dispatcher, values, Checkpoint(values).restore)
        restore = Checkpoint(everything).restore
        _call_until_compiled(engine, dispatcher, values, restore)
        return profile(dispatcher, engine.mode, values, restore)


@contextlib.contextmanager
def _dry_run(everything: Any) -> Iterator[None]:
    """Calls within it compile at once and print nothing. It puts back all that they change."""
    WARMING_UP.set(True)
    MUTED.set(True)
    SERIAL.set(True)
    draw_privately()
    with undone(everything):
        replace_capsules(everything)
        yield


def _call_until_compiled(
    engine: Engine, dispatcher: Dispatcher, values: tuple[Any, ...], restore: Callable[[], None]
) -> None:
    for _ in range(_MOST_WARMUP_CALLS):
        plans = engine.plans_made
        # Each call has its own context, so that a gradient tape does not last into the next.
        contextvars.copy_context().run(dispatcher.call, values)
        restore()
        if engine.plans_made == plans:
            break
