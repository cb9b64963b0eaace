"""Peak memory beside PyTorch's, memory over many calls, and what a stream costs."""

from __future__ import annotations

import copy
import itertools
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import answers, worker, workloads
from benchmarks.goals import Verdict, announce
from benchmarks.startup import BYTES_PER_RSS_UNIT
from benchmarks.worker import REFERENCE, RELIGHT

_SETTLING_CALLS, _MANY_CALLS = 1000, 100_000
# Ten bytes a call, which is less than any object that could leak.
_MOST_GROWTH_MEGABYTES = 1
_STREAMS, _CHUNKS, _MOST_STREAM_MEGABYTES = 1000, 10, 0.1
_LARGE_LAYERS, _LARGE_WIDTH, _LARGE_CALLS = 18, 4096, 20


def _peak(runtime: str, folder: Path) -> tuple[float, list[Any]]:
    """Megabytes, and answers. relight goes through its Python engine, compiling, and its plan."""
    steps = worker.load(runtime, workloads.task(folder, "resnet"), threads=1)
    results = [step(*args) for step, args in steps * 3]
    if runtime == RELIGHT:
        steps[0][0].warmup(*steps[0][1])
    results += [step(*args) for step, args in steps * 2]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * BYTES_PER_RSS_UNIT / 1e6, results


def _save_large(path: Path) -> None:
    import torch

    layers = [
        layer
        for _ in range(_LARGE_LAYERS)
        for layer in (torch.nn.Linear(_LARGE_WIDTH, _LARGE_WIDTH), torch.nn.GELU())
    ]
    torch.jit.script(torch.nn.Sequential(*layers)).save(str(path))


def _large_peak(runtime: str, path: Path) -> tuple[float, list[Any]]:
    """Like `_peak`, and with a second size after the first is hot."""
    rows = np.random.default_rng(0).standard_normal((8, _LARGE_WIDTH), np.float32)
    task = worker.Task(path, [worker.Call((rows,)), worker.Call((rows[:3],))])
    results = []
    for step, args in worker.load(runtime, task, threads=1):
        results += [step(*args) for _ in range(_LARGE_CALLS)]
        if runtime == RELIGHT:
            step.warmup(*args)
        results.append(step(*args))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * BYTES_PER_RSS_UNIT / 1e6, results


def _large_verdict(folder: Path) -> Verdict:
    path = folder / "large.pt"
    try:
        worker.in_new_process(_save_large, path)
        weights = path.stat().st_size / 1e6
        (ours, actual), (theirs, expected) = (
            worker.in_new_process(_large_peak, runtime, path) for runtime in (RELIGHT, REFERENCE)
        )
    finally:
        path.unlink(missing_ok=True)
    answers.require_same(RELIGHT, actual, expected)
    print(f"\nA new process loads {weights:.0f} MB of linear layers; answers agree")
    most, figure = 1.25 * weights + 150, f"{ours:.0f} MB (torch.jit: {theirs:.0f} MB)"
    return announce("A large model's peak memory", figure, f"{most:.0f} MB at most", ours <= most)


def _before_and_after(folder: Path, name: str) -> list[float]:
    steps = worker.load(RELIGHT, workloads.task(folder, name), threads=1)
    steps[0][0].warmup(*steps[0][1])
    megabytes = []
    for count in (_SETTLING_CALLS, _MANY_CALLS):
        for step, args in itertools.islice(itertools.cycle(steps), count):
            step(*args)
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
    return megabytes


def _streams(folder: Path) -> tuple[float, float, float, list[Any], list[Any]]:
    """For each copy: megabytes, and seconds to make it and for its first chunk. Then the answers
    of the last copy, and of the original."""
    steps = worker.load(RELIGHT, workloads.task(folder, "silero"), threads=1)
    model, chunks = steps[0][0], [args for _, args in steps[:_CHUNKS]]
    model.warmup(*chunks[0])
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    streams = [copy.deepcopy(model) for _ in range(_STREAMS)]
    times, actual = [time.perf_counter()], []
    for chunk in chunks:
        actual += [stream(*chunk) for stream in streams][-1:]
        times.append(time.perf_counter())
    megabytes = (psutil.Process().memory_info().rss - before) / 1e6
    costs = megabytes / _STREAMS, (times[0] - start) / _STREAMS, (times[1] - times[0]) / _STREAMS
    return *costs, actual, [model(*chunk) for chunk in chunks]


def report(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    workloads.prepare(folder, "resnet")
    (ours, actual), (theirs, expected) = (
        worker.in_new_process(_peak, runtime, folder) for runtime in (RELIGHT, REFERENCE)
    )
    answers.require_same(RELIGHT, actual, expected)
    print(f"\nA new process loads ResNet-50 and answers {len(actual)} calls; answers agree")
    goal = f"torch.jit's {theirs:.0f} MB at most"
    verdicts = [announce("ResNet-50's peak memory", f"{ours:.0f} MB", goal, ours <= theirs)]
    verdicts.append(_large_verdict(folder))
    for name in ("silero", "policy"):
        workloads.prepare(folder, name)
        before, after = worker.in_new_process(_before_and_after, folder, name)
        subject = f"Memory over {_MANY_CALLS:,} calls of {workloads.WORKLOADS[name].title}"
        print(f"\n{subject}")
        figure, goal = f"from {before:.1f} to {after:.1f} MB", "flat"
        verdicts.append(announce(subject, figure, goal, after - before < _MOST_GROWTH_MEGABYTES))
    megabytes, making, first, actual, expected = worker.in_new_process(_streams, folder)
    answers.require_same(RELIGHT, actual, expected)
    print(f"\n{_STREAMS:,} deep copies of Silero VAD answer {_CHUNKS} chunks each; answers agree")
    print(f"A copy takes {making * 1e3:.2f} ms to make, and its first chunk {first * 1e3:.2f} ms")
    figure, goal = f"{megabytes:.3f} MB", f"under {_MOST_STREAM_MEGABYTES} MB"
    verdicts.append(announce("A stream's memory", figure, goal, megabytes < _MOST_STREAM_MEGABYTES))
    return verdicts
