"""A hundred calls whose sizes keep changing, timed from the first one in a new process."""

from __future__ import annotations

import functools
import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import answers, corpus, steady, worker, workloads
from benchmarks.goals import Speedup, Verdict
from benchmarks.worker import REFERENCE, RELIGHT, TORCH_VARIANTS, TORCHSCRIPT, Call, Task

_CALLS, _MOST_ROUNDS = 100, 3


def _lengths_task(archive: Path) -> Task:
    rng = np.random.default_rng(0)
    return Task(archive, [Call(workloads.tokens(rng, n)) for n in rng.integers(8, 257, _CALLS)])


def _frames(atoms: int, spacing: float, fewest_edges: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Atoms shaken about a lattice, and another number of their closest pairs each time."""
    rng, frames = np.random.default_rng(0), []
    lattice = spacing * np.array(list(itertools.product(range(4), range(3), range(3))))[:atoms]
    pairs = np.array(np.triu_indices(atoms, 1))
    for extra in rng.permutation(_CALLS):
        positions = (lattice + rng.normal(0, 0.1, lattice.shape)).astype(np.float32)
        distances = np.linalg.norm(positions[pairs[0]] - positions[pairs[1]], axis=1)
        closest = pairs[:, distances.argsort()[: fewest_edges // 2 + extra]]
        edges = np.hstack([closest, closest[::-1]])
        frames.append((positions, np.ascontiguousarray(edges[:, np.lexsort(edges[::-1])])))
    return frames


def _nequip_task() -> Task:
    species = np.indices((4, 3, 3)).sum(0).ravel() % 2
    calls = [
        Call(({"pos": positions, "edge_index": edges, "atom_types": species},))
        for positions, edges in _frames(36, 2.55, 300)
    ]
    return corpus.task("nequip-licl-potential")._replace(calls=calls)


def _schnetpack_task() -> Task:
    aspirin = np.random.default_rng(0).permutation([6] * 9 + [1] * 8 + [8] * 4)
    molecule = {
        "_atomic_numbers": aspirin,
        "_idx_m": np.zeros(len(aspirin), np.int64),
        "_n_atoms": np.array([len(aspirin)]),
        "_cell": np.zeros((1, 3, 3), np.float32),
    }
    calls = []
    for positions, (first, second) in _frames(len(aspirin), 1.45, 200):
        offsets = np.zeros((len(first), 3), np.float32)
        frame = {"_positions": positions, "_idx_i": first, "_idx_j": second, "_offsets": offsets}
        calls.append(Call((molecule | frame,)))
    return corpus.task("schnetpack-painn-aspirin")._replace(calls=calls)


def _run(runtime: str, make_task: Callable[[], Task]) -> tuple[float, list[Any]]:
    """The seconds that the calls take together, loading left out, and their answers."""
    steps = worker.load(runtime, make_task(), threads=1)
    start = time.perf_counter()
    results = [step(*args) for step, args in steps]
    return time.perf_counter() - start, results


def _report(title: str, make_task: Callable[[], Task], goal: Speedup, rounds: int) -> Verdict:
    # This fills the code cache. It also finds the best of torch.jit, which alone goes on.
    worker.in_new_process(_run, RELIGHT, make_task)
    seconds, expected = worker.in_new_process(_run, REFERENCE, make_task)
    trials = {REFERENCE: [seconds]}
    for variant in TORCH_VARIANTS[1:]:
        try:
            seconds, results = worker.in_new_process(_run, variant, make_task)
        except RuntimeError:  # Not every archive can be frozen or optimised.
            continue
        if not answers.difference(results, expected):
            trials[variant] = [seconds]
    best, rounds = steady.best_of_torch(trials), min(rounds, _MOST_ROUNDS)
    times: steady.Times = {RELIGHT: [], best: []}
    for _, runtime in itertools.product(range(rounds), times):
        seconds, results = worker.in_new_process(_run, runtime, make_task)
        answers.require_same(runtime, results, expected)
        times[runtime].append(seconds / _CALLS)
    print(f"\n{title}; per call, first calls included; 1 thread; answers agree; {rounds} rounds")
    steady.show(times)
    return goal.judge(title, statistics.median(steady.speedups(times, best)))


def report_lengths(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    make_task = functools.partial(_lengths_task, workloads.prepare(folder, "minilm"))
    title = f"MiniLM-L6 on {_CALLS} random lengths from 8 to 256"
    return [_report(title, make_task, Speedup(1.5, TORCHSCRIPT), rounds)]


def report_force_fields(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    if not corpus.is_present("Force fields"):
        return []
    tasks = {"NequIP, 36 atoms": _nequip_task, "SchNetPack, 21 atoms": _schnetpack_task}
    return [
        _report(f"{name}, {_CALLS} edge counts", make_task, Speedup(0.8, TORCHSCRIPT), rounds)
        for name, make_task in tasks.items()
    ]
