"""Repeats one call, and times it whole and in parts."""

from __future__ import annotations

import contextvars
import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from relight.errors import Frame
from relight.native.dispatch.dispatcher import Dispatcher
from relight.native.dispatch.engine import Mode
from relight.native.entry_protocol import MISS
from relight.native.explanation import explain, location_of
from relight.native.profiling.lines import LineTimer
from relight.native.profiling.report import Profile, Timing
from relight.native.profiling.ticks import Stopwatch
from relight.native.regions.plan import NoPlanError, Plan
from relight.native.regions.sample import Sample

T = TypeVar("T")

# Each kind of measurement makes calls until it has reached one of these.
_MOST_CALLS, _MOST_SECONDS = 200, 0.3


def profile(
    dispatcher: Dispatcher, mode: Mode, args: tuple[Any, ...], restore: Callable[[], None]
) -> Profile:
    """The call is warmed up already. `restore` puts back what it changes."""
    call = functools.partial(dispatcher.call, args)
    explanation = explain(dispatcher, "native" if mode == "auto" else mode, args)
    seconds = statistics.median(_repeat(lambda: _seconds_of(call), restore))
    steps: tuple[Timing, ...] = ()
    if explanation.steps and (timed := _time_steps(dispatcher, args, restore)):
        steps = tuple(Timing(spent, what, _location(frame)) for spent, what, frame in timed)
        lines = _by_line((frame, spent) for spent, _, frame in timed)
    else:
        timer = LineTimer()
        _repeat(lambda: timer.run(call), restore)
        # Tracing slows the call, so it gives shares and not times.
        scale = seconds / (sum(timer.seconds.values()) or 1)
        lines = _by_line((frame, spent * scale) for frame, spent in timer.seconds.items())
    return Profile(explanation._heading, seconds, steps, lines, explanation.fallbacks)


def _repeat(measure: Callable[[], T], restore: Callable[[], None]) -> list[T]:
    results: list[T] = []
    deadline = time.perf_counter() + _MOST_SECONDS
    while not results or (len(results) < _MOST_CALLS and time.perf_counter() < deadline):
        # Apart from the others, like any call: a gradient tape must not last into the next.
        results.append(contextvars.copy_context().run(measure))
        restore()
    return results


def _seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _time_steps(
    dispatcher: Dispatcher, args: tuple[Any, ...], restore: Callable[[], None]
) -> list[tuple[float, str, Frame | None]]:
    """Nothing, if the call turns out not to run as a plan after all."""
    watch = Stopwatch()
    try:
        plan = Plan(
            Sample(dispatcher.function, dispatcher.receiver, args), dispatcher.history, watch.timed
        )
        plan.finish()
    except NoPlanError:
        return []
    site = dispatcher.new_site()
    plan.install(site)
    entry = site.entry

    def run() -> list[float]:
        is_served = plan.assumptions.hold and entry(args, None) is not MISS
        seconds = watch.take_seconds()
        return seconds if is_served else []

    medians = map(statistics.median, zip(*filter(None, _repeat(run, restore))))
    return [(spent, step.description, step.frame) for spent, step in zip(medians, watch.steps)]


def _by_line(parts: Iterable[tuple[Frame | None, float]]) -> tuple[Timing, ...]:
    by_frame: dict[Frame | None, float] = defaultdict(float)
    for frame, seconds in parts:
        by_frame[frame] += seconds
    lines: dict[tuple[str, str], float] = defaultdict(float)
    for frame, seconds in by_frame.items():
        lines[_text(frame), _location(frame)] += seconds
    return tuple(sorted((Timing(seconds, *line) for line, seconds in lines.items()), reverse=True))


def _location(frame: Frame | None) -> str:
    return location_of(frame) if frame else ""


def _text(frame: Frame | None) -> str:
    if frame is None:
        return "at no line"
    # A traced model keeps the original location, but not the text.
    span = frame.span.original() or frame.span
    line = b"".join(span.source.lines()[span.line - 1 : span.line])
    return line.decode(errors="replace").strip() or "traced code"
