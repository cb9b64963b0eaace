"""Steady calls. The runtimes take turns, so that a noisy spell hits them all."""

from __future__ import annotations

import multiprocessing
import statistics
from pathlib import Path

import numpy as np

from benchmarks import worker
from benchmarks.workloads import WORKLOADS

_SECONDS_PER_TURN = 0.15
_TOLERANCE = 1e-4
SPAWN = multiprocessing.get_context("spawn")


def measure(folder: Path, name: str, threads: int, rounds: int) -> dict[str, list[float]]:
    """Each runtime's seconds per call in each round."""
    connections, answers = {}, {}
    for runtime in worker.runtimes_for(name):
        ours, theirs = SPAWN.Pipe()
        args = (theirs, runtime, folder, name, threads)
        SPAWN.Process(target=worker.serve, args=args, daemon=True).start()
        theirs.close()
        connections[runtime], answers[runtime] = ours, ours.recv()
    expected = answers[worker.REFERENCE]
    for runtime, answer in answers.items():
        limit = _TOLERANCE * np.abs(expected).max()
        np.testing.assert_allclose(answer, expected, 0, limit, err_msg=f"{runtime} disagrees")
    times: dict[str, list[float]] = {runtime: [] for runtime in connections}
    for _ in range(rounds):
        for runtime, connection in connections.items():
            connection.send(_SECONDS_PER_TURN)
            times[runtime].append(connection.recv())
    for connection in connections.values():
        connection.send(0)
    return times


def report(folder: Path, name: str, threads: int, rounds: int) -> None:
    times = measure(folder, name, threads, rounds)
    print(f"\n{WORKLOADS[name].title}; {threads} thread(s); answers agree; {rounds} rounds")
    print(f"  {'':34}{'median':>12}   relight is faster by: median (range)")
    medians = {runtime: statistics.median(each) for runtime, each in times.items()}
    best_torch = min((runtime for runtime in times if "torch" in runtime), key=medians.__getitem__)
    for runtime, each in times.items():
        ratios = [theirs / ours for theirs, ours in zip(each, times["relight"])]
        spread = f"{statistics.median(ratios):5.2f} x ({min(ratios):.2f} to {max(ratios):.2f})"
        note = "  the best of torch.jit" * (runtime == best_torch)
        compared = f"   {spread}{note}" if runtime != "relight" else ""
        print(f"  {runtime:34}{medians[runtime] * 1e6:9.1f} us{compared}")
