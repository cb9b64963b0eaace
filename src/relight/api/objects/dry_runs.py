"""Calls that leave no trace, made to compile, explain or time a method."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import time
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
    from relight.native.explanation import Explanation
    from relight.native.profiling.report import Profile

# A model's state settles into its steady shapes within a few calls.
_MOST_WARMUP_CALLS = 6


def warm_up(
    engine: Engine, dispatcher: Dispatcher, constants: Any, values: tuple[Any, ...]
) -> None:
    """Compiles for this call, and for those that the state then leads to."""
    with _dry_run((dispatcher.receiver, constants, values)):
        _call_until_compiled(dispatcher, values, Checkpoint(values).restore)
    if engine.mode == "auto":
        engine.family.prepare_for_misses(dispatcher.function)


def explain_call(
    engine: Engine, dispatcher: Dispatcher, constants: Any, values: tuple[Any, ...]
) -> Explanation:
    from relight.native.explanation import explain

    return explain(
        dispatcher, engine.mode, values, functools.partial(_timed_dry_run, constants, values)
    )


def profile_call(
    engine: Engine, dispatcher: Dispatcher, constants: Any, values: tuple[Any, ...]
) -> Profile:
    from relight.native.profiling.measuring import profile

    return profile(
        dispatcher, engine.mode, values, functools.partial(_timed_dry_run, constants, values)
    )


@contextlib.contextmanager
def _timed_dry_run(
    constants: Any, values: tuple[Any, ...], dispatcher: Dispatcher
) -> Iterator[Callable[[], float]]:
    """Gives a call that says how long it took. Each starts from the warmed-up state, since a
    stream's first call differs."""
    everything = dispatcher.receiver, constants, values

    def call() -> float:
        context = contextvars.copy_context()
        context.run(WARMING_UP.set, False)
        start = time.perf_counter()
        context.run(dispatcher.call, values)
        seconds = time.perf_counter() - start
        restore()
        return seconds

    with _dry_run(everything):
        _call_until_compiled(dispatcher, values, Checkpoint(values).restore)
        restore = Checkpoint(everything).restore
        _call_until_compiled(dispatcher, values, restore)
        yield call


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
    dispatcher: Dispatcher, values: tuple[Any, ...], restore: Callable[[], None]
) -> None:
    dispatcher.family.is_warmed = True
    for _ in range(_MOST_WARMUP_CALLS):
        plans = dispatcher.family.plans_taken
        # Each call has its own context, so that a gradient tape does not last into the next.
        contextvars.copy_context().run(dispatcher.call, values)
        restore()
        if dispatcher.family.plans_taken == plans:
            break
