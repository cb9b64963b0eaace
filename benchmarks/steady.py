"""Steady calls. The runtimes take turns, so that a noisy spell hits them all."""

from __future__ import annotations

import contextlib
import functools
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path

from benchmarks import answers, worker, workloads
from benchmarks.goals import Speedup, Verdict, announce
from benchmarks.worker import (
    BEST_OF_ONNX,
    ONNX_RUNTIME,
    OPENVINO,
    REFERENCE,
    RELIGHT,
    TORCH_VARIANTS,
    TORCHSCRIPT,
)

# Each runtime's seconds in each round.
Times = dict[str, list[float]]

# The rivals that stand for the fastest of several runtimes.
_BEST_OF = {TORCHSCRIPT: TORCH_VARIANTS, BEST_OF_ONNX: (ONNX_RUNTIME, OPENVINO)}

SECONDS_PER_TURN = 0.1
# For the last runtime's threads to stop spinning.
_SECONDS_BETWEEN_TURNS = 0.05


@contextlib.contextmanager
def processes(runtimes: Sequence[str]) -> Iterator[dict[str, Executor]]:
    with contextlib.ExitStack() as stack:
        yield {runtime: stack.enter_context(worker.new_process()) for runtime in runtimes}


def take_turns(
    workers: Mapping[str, Executor], rounds: int, seconds: float, threads: int = 1
) -> Times:
    times: Times = {runtime: [] for runtime in workers}
    for _ in range(rounds):
        for runtime, process in workers.items():
            time.sleep(_SECONDS_BETWEEN_TURNS if threads > 1 else 0)
            times[runtime].append(process.submit(worker.take_turn, seconds).result())
    return times


def _fastest(times: Times, rival: str) -> str:
    timed = [runtime for runtime in _BEST_OF.get(rival, [rival]) if runtime in times]
    return min(timed, key=lambda runtime: statistics.median(times[runtime]))


def best_of_torch(times: Times) -> str:
    return _fastest(times, TORCHSCRIPT)


def speedups(times: Times, rival: str) -> list[float]:
    """How many times as fast relight was in each round."""
    return [slow / fast for slow, fast in zip(times[_fastest(times, rival)], times[RELIGHT])]


def judge(goal: Speedup, subject: str, times: Times) -> Verdict:
    peers = [] if goal.rival == TORCHSCRIPT else _BEST_OF.get(goal.rival, [goal.rival])
    if missing := " and ".join(peer for peer in peers if peer not in times):
        return announce(subject, "no figure", f"{goal.ratio} x {goal.rival}", False, missing)
    return goal.judge(subject, statistics.median(speedups(times, goal.rival)))


def show(times: Times) -> None:
    print(f"  {'':34}{'median':>14}   relight is faster by: median (range)")
    for runtime, each in times.items():
        ratios = speedups(times, runtime)
        spread = f"{statistics.median(ratios):5.2f} x ({min(ratios):.2f} to {max(ratios):.2f})"
        note = "  the best of torch.jit" * (
            runtime in TORCH_VARIANTS and runtime == best_of_torch(times)
        )
        compared = f"   {spread}{note}" if runtime != RELIGHT else ""
        print(f"  {runtime:34}{statistics.median(each) * 1e6:11,.1f} us{compared}", flush=True)


def _measure(folder: Path, name: str, threads: int, rounds: int) -> Times:
    work, make_task = workloads.WORKLOADS[name], functools.partial(workloads.task, folder, name)
    others = [ONNX_RUNTIME] if work.onnx_step else []
    others += [OPENVINO] if work.goal and work.goal.rival == BEST_OF_ONNX else []
    others += [worker.FROM_SOURCE, work.source_rival] if work.function else []
    with processes([RELIGHT, *worker.installed(others), *TORCH_VARIANTS]) as workers:
        begun = {
            runtime: process.submit(worker.begin, runtime, make_task, threads)
            for runtime, process in workers.items()
        }
        for runtime, future in begun.items():
            answers.require_same(runtime, future.result(), begun[REFERENCE].result())
        return take_turns(workers, rounds, SECONDS_PER_TURN, threads)


def report(name: str, folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    work, verdicts = workloads.WORKLOADS[name], []
    workloads.prepare(folder, name)
    for count in [threads] if threads else work.thread_counts:
        times, subject = _measure(folder, name, count, rounds), f"{work.title}; {count} thread(s)"
        print(f"\n{subject}; answers agree; {rounds} rounds")
        show(times)
        if work.goal and count in work.thread_counts:
            verdicts.append(judge(work.goal, subject, times))
    return verdicts
