"""Repeats one call, and times it whole and in parts."""

from __future__ import annotations

import copy
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext
from typing import Any, TypeVar

from relight.errors import Frame
from relight.native.dispatch.dispatcher import Dispatcher
from relight.native.dispatch.engine import Mode
from relight.native.dispatch.sharing import SharedCode
from relight.native.explanation import DryRun, explain, location_of
from relight.native.profiling.lines import LineTimer
from relight.native.profiling.report import Profile, Timing
from relight.native.profiling.ticks import Stopwatch

T = TypeVar("T")
_Timed = tuple[float, str, Frame | None]
_REST = "host code, guards and results"

# Each kind of measurement makes calls until it has reached one of these.
_MOST_CALLS, _MOST_SECONDS = 200, 0.3


def profile(dispatcher: Dispatcher, mode: Mode, args: tuple[Any, ...], dry_run: DryRun) -> Profile:
    with dry_run(dispatcher) as call:
        seconds = statistics.median(_repeat(call))
        explanation = explain(
            dispatcher, "native" if mode == "auto" else mode, args, lambda _: nullcontext(call)
        )
        in_python = LineTimer()
        if explanation.fallbacks:
            _repeat(lambda: in_python.run(call))
        timed = _time_steps(dispatcher, dry_run) if dispatcher.entries else []
    # Reading the clock takes time, so the steps may seem to take longer than the call.
    inside = sum(spent for spent, _, _ in timed)
    scale, rest = min(seconds / (inside or 1), 1), max(seconds - inside, 0)
    steps = [Timing(spent * scale, what, _location(frame)) for spent, what, frame in timed]
    if dispatcher.entries:
        steps.append(Timing(rest, f"{_REST}, and Python" if in_python.seconds else _REST, ""))
    lines = [(frame, spent * scale) for spent, _, frame in timed]
    lines += _scaled(in_python.seconds.items(), rest) or [(None, rest)]
    return Profile(
        explanation._heading, seconds, tuple(steps), _by_line(lines), explanation.fallbacks
    )


def _scaled(
    parts: Collection[tuple[Frame | None, float]], seconds: float
) -> list[tuple[Frame | None, float]]:
    """Tracing slows the call, so it gives shares and not times."""
    scale = seconds / (sum(spent for _, spent in parts) or 1)
    return [(frame, spent * scale) for frame, spent in parts]


def _repeat(measure: Callable[[], T]) -> list[T]:
    results: list[T] = []
    deadline = time.perf_counter() + _MOST_SECONDS
    while not results or (len(results) < _MOST_CALLS and time.perf_counter() < deadline):
        results.append(measure())
    return results


def _time_steps(dispatcher: Dispatcher, dry_run: DryRun) -> list[_Timed]:
    """Compiles the function once more, with a clock reading after each step."""
    watch = Stopwatch()
    code = SharedCode(dispatcher.family, dispatcher.function)
    code.history, code.instrument = copy.deepcopy(dispatcher.history), watch.timed
    timed = Dispatcher(code, dispatcher.receiver, dispatcher.locks)

    def run() -> list[float]:
        watch.take_seconds()
        call()
        return watch.take_seconds()

    try:
        with dry_run(timed) as call:
            medians = list(map(statistics.median, zip(*_repeat(run))))
    finally:
        timed.clear()
        code.clear()
    return [(spent, *row) for spent, row in zip(medians, watch.rows) if spent]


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
        return _REST
    # A traced model keeps the original location, but not the text.
    span = frame.span.original() or frame.span
    line = b"".join(span.source.lines()[span.line - 1 : span.line])
    return line.decode(errors="replace").strip() or "traced code"
