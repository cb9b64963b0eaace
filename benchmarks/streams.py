"""Pauses: the slowest call of a stream after `warmup`, and the first calls without it."""

from __future__ import annotations

import copy
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import answers, corpus, worker
from benchmarks.dynamic import inputs, timing
from benchmarks.goals import Verdict, announce
from benchmarks.worker import PYTHON_ENGINE, REFERENCE, RELIGHT, Args, Call, Task
from benchmarks.workloads import signal

_SECONDS, _MOST_DELAY = 60, 0.010
_FIRST_CALLS, _MOST_COST, _MOST_ROUNDS = 100, 2, 3
_BLOCK, _CONTROL = 512 / 48000, 1 / 50
# Its resonant filter amplifies rounding: where knobs move by two units in the last place,
# torch.jit's own output moves by 1e-4 of the stream's peak.
_SYNTH, _SYNTH_TOLERANCE = "tb303-synth-fft", 1e-3
# The seconds from one call to the next.
_PERIODS = {
    "silero-vad": 512 / 16000,
    "silero-vad-v4": 512 / 16000,
    _SYNTH: _BLOCK,
    "anira-stereo-gain": _BLOCK,
    "audacity-volume-wrapper": _BLOCK,
    "anymal-actuator-lstm": _CONTROL,
    "g1-dance-onnx-converted": _CONTROL,
    "g1-normalised-lstm-policy": _CONTROL,
    "go2-himloco-policy": _CONTROL,
    "l4w4-policy-with-print": _CONTROL,
    "unitree-g1-lstm-policy": _CONTROL,
}
# A stream without relight, which shows the pauses that the machine itself makes.
_BASELINE = "a NumPy sort"


def _notes_and_knobs(rng: np.random.Generator) -> Iterator[Args]:
    """Rests, and notes that begin anywhere in a block. The first knob is the pitch."""
    knobs = rng.random((4, 1), np.float32)
    while True:
        gate, start = np.zeros((1, 512), np.float32), rng.integers(512)
        gate[:, start:], knobs[0] = rng.random() < 0.7, rng.random()
        for _ in range(rng.integers(2, 30)):
            knobs[1:] = (knobs[1:] + signal(rng, 3, 1, deviation=0.03)).clip(0, 1)
            yield gate, knobs.repeat(512, 1)
            gate = gate[:, -1:].repeat(512, 1)


def _like(rng: np.random.Generator, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_like(rng, item) for item in value)
    return signal(rng, *value.shape, deviation=0.15) if isinstance(value, np.ndarray) else value


def _arguments(name: str, recorded: Args) -> Iterator[Args]:
    rng = np.random.default_rng(0)
    if name == _SYNTH:
        yield from _notes_and_knobs(rng)
    while name == "anira-stereo-gain":  # A host may cut a block short.
        yield signal(rng, 1, 2, rng.choice([512, rng.integers(1, 512)])), rng.random(1, np.float32)
    while True:
        yield _like(rng, recorded)


def _task(name: str, count: int) -> Task:
    """The archive's recorded set-up, if it has one, and then `count` calls of `forward`."""
    recorded = corpus.task(name)
    first = [call.method for call in recorded.calls].index("forward")
    calls = map(Call, _arguments(name, recorded.calls[first].args))
    return recorded._replace(calls=[*recorded.calls[:first], *(next(calls) for _ in range(count))])


def _open(runtime: str, name: str) -> list[tuple[worker.Step, Args]]:
    count = int(_SECONDS / _PERIODS[name])
    steps = worker.load(runtime, _task(name, count), threads=1)
    for step, args in steps[:-count]:
        step(*args)
    return steps[-count:]


def _stream() -> tuple[dict[str, list[float]], dict[str, list[Any]]]:
    """The seconds and answers of each call. All streams share one thread and one minute."""
    streams = {name: _open(RELIGHT, name) for name in _PERIODS}
    for (step, args), *_ in streams.values():
        step.warmup(*args)
    noise = signal(np.random.default_rng(0), 10_000)
    streams[_BASELINE] = [(np.sort, (noise,))] * int(_SECONDS / _BLOCK)
    schedule = sorted(
        (number * _SECONDS / len(steps), name, number)
        for name, steps in streams.items()
        for number in range(len(steps))
    )
    times: dict[str, list[float]] = {name: [] for name in streams}
    results: dict[str, list[Any]] = {name: [] for name in _PERIODS}
    origin = time.perf_counter()
    for due, name, number in schedule:
        step, args = streams[name][number]
        time.sleep(max(0, origin + due - time.perf_counter()))
        start = time.perf_counter()
        result = step(*args)
        times[name].append(time.perf_counter() - start)
        if name in results:
            results[name].append(copy.deepcopy(result))
    return times, results


def _replay() -> dict[str, list[Any]]:
    return {
        name: [copy.deepcopy(step(*args)) for step, args in _open(REFERENCE, name)]
        for name in _PERIODS
    }


def report_streams(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    title = f"{_SECONDS} s of paced streams after one `warmup`"
    if not corpus.is_present(title):
        return []
    times, results = worker.in_new_process(_stream)
    print(f"\n{title}, by the wall clock; all take turns on 1 thread")
    print(f"  {'':28}{'calls':>7}{'median':>13}{'99.9%':>13}{'slowest':>13}{'late':>6}")
    for name, each in times.items():
        figures = "".join(f"{q * 1e3:10.3f} ms" for q in np.quantile(each, [0.5, 0.999, 1]))
        late = np.sum(each > np.median(each) + _MOST_DELAY)
        print(f"  {name:28}{len(each):7}{figures}{late:6}", flush=True)
    for name, expected in worker.in_new_process(_replay).items():
        if name == _SYNTH:
            answers.require_same(
                name, np.hstack(results[name]), np.hstack(expected), _SYNTH_TOLERANCE
            )
        else:
            answers.require_same(name, results[name], expected)
    delay, name = max((max(times[name]) - statistics.median(times[name]), name) for name in results)
    figure = f"answers agree; {delay * 1e3:.1f} ms over the median, for {name}"
    goal = f"{_MOST_DELAY * 1e3:.0f} ms"
    return [announce("The slowest call of a stream", figure, goal, delay <= _MOST_DELAY)]


def _first_calls(runtime: str, make_task: Callable[[], Task]) -> float:
    steps = worker.load(runtime, make_task(), threads=1)
    start = time.perf_counter()
    for step, args in steps:
        step(*args)
    return time.perf_counter() - start


def report_first_calls(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    title = f"The first {_FIRST_CALLS} calls in a new process, with no `warmup`"
    if not corpus.is_present(title):
        return []
    tasks = {name: functools.partial(_task, name, _FIRST_CALLS) for name in _PERIODS}
    for name in inputs.CORPUS:
        tasks[name] = functools.partial(timing.task, folder, name, _FIRST_CALLS)
    rounds, costs = min(rounds, _MOST_ROUNDS), {}
    print(f"\n{title}; 1 thread; medians of {rounds} rounds")
    print(f"  {'':28}{'auto':>13}{'python':>13}{'ratio':>8}")
    for name, make_task in tasks.items():
        pairs = [
            [
                worker.in_new_process(_first_calls, each, make_task)
                for each in (RELIGHT, PYTHON_ENGINE)
            ]
            for _ in range(rounds)
        ]
        costs[name] = statistics.median(auto / python for auto, python in pairs)
        figures = "".join(f"{seconds * 1e3:10,.1f} ms" for seconds in np.median(pairs, 0))
        print(f"  {name:28}{figures}{costs[name]:8.2f}", flush=True)
    worst = max(costs, key=costs.__getitem__)
    figure = f"{costs[worst]:.2f} x the Python engine's time, for {worst}"
    return [announce(title, figure, f"{_MOST_COST} x at most", costs[worst] <= _MOST_COST)]
