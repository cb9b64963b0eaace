"""What ten times the batch, or ten times the loop length, costs in a new process."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import answers, worker, workloads
from benchmarks.goals import Verdict, announce
from benchmarks.worker import REFERENCE, RELIGHT, Args, Call, Task
from benchmarks.workloads import signal

_FACTOR, _MOST_RATIO = 10, 11
_CALLS, _MOST_ROUNDS = 10, 3


class _Growth(NamedTuple):
    workload: str
    size: int
    make_args: Callable[[np.random.Generator, int], Args]


_GROWTHS = {
    "ELU network, batch": _Growth("policy", 256, lambda rng, n: (signal(rng, n, 48),)),
    "MobileNetV2, batch": _Growth("mobilenet", 1, workloads.images),
    "LSTM cell, steps": _Growth("lstm", 100, lambda rng, n: (signal(rng, n, 1, 128),)),
}


def _load(runtime: str, title: str, archive: Path, size: int) -> tuple[worker.Step, Args]:
    call = Call(_GROWTHS[title].make_args(np.random.default_rng(0), size))
    return worker.load(runtime, Task(archive, [call]), threads=1)[0]


def _expected(title: str, archive: Path, size: int) -> Any:
    step, args = _load(REFERENCE, title, archive, size)
    return step(*args)


def _run(title: str, archive: Path, size: int) -> tuple[float, float, Any]:
    """The seconds in all, those of the fastest call, and its answer."""
    with tempfile.TemporaryDirectory() as empty:
        os.environ["RELIGHT_CACHE_DIR"] = empty
        step, args = _load(RELIGHT, title, archive, size)
        start, each = time.perf_counter(), []
        step.warmup(*args)
        for _ in range(_CALLS):
            before = time.perf_counter()
            answer = step(*args)
            each.append(time.perf_counter() - before)
        return time.perf_counter() - start, min(each), answer


def _measure(title: str, archive: Path, sizes: list[int], rounds: int) -> list[list[float]]:
    """For each size, the medians of the two times that `_run` gives."""
    with worker.new_process() as process:
        expected = [process.submit(_expected, title, archive, size).result() for size in sizes]
    runs: list[list[list[float]]] = [[] for _ in sizes]
    for _ in range(rounds):
        for size, wanted, own in zip(sizes, expected, runs):
            *seconds, answer = worker.in_new_process(_run, title, archive, size)
            answers.require_same(RELIGHT, answer, wanted)
            own.append(seconds)
    return [[*map(statistics.median, zip(*own))] for own in runs]


def report(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    verdicts, rounds = [], min(rounds, _MOST_ROUNDS)
    for title, growth in _GROWTHS.items():
        sizes = [growth.size, growth.size * _FACTOR]
        small, large = _measure(title, workloads.prepare(folder, growth.workload), sizes, rounds)
        subject = f"{title} {sizes[0]} and {sizes[1]}"
        print(f"\n{subject}; empty code cache; 1 thread; answers agree; {rounds} rounds")
        for label, few, many in zip((f"warmup and {_CALLS} calls", "a steady call"), small, large):
            print(f"  {label:24}{few * 1e3:10.2f} ms{many * 1e3:10.2f} ms{many / few:7.1f} x")
        ratio = large[0] / small[0]
        figure, goal = f"{ratio:.1f} x the time", f"{_MOST_RATIO} x at most"
        verdicts.append(announce(subject, figure, goal, ratio <= _MOST_RATIO))
    return verdicts
