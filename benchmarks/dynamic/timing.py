"""Every call has new arguments. The runtimes get the same ones, and every answer is compared."""

from __future__ import annotations

import copy
import importlib
import statistics
import time
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import answers, corpus, steady, worker, workloads
from benchmarks.dynamic.inputs import CORPUS, OWN, PROGRAMS, PUBLISHED
from benchmarks.goals import Speedup, Verdict, announce
from benchmarks.worker import (
    EAGER,
    FROM_SOURCE,
    REFERENCE,
    RELIGHT,
    TORCH_VARIANTS,
    TORCHSCRIPT,
    Call,
    Task,
)

_MOST_ROUNDS, _SECONDS_PER_TURN, _FEWEST_CALLS = 5, 0.15, 10
# relight has settled once two batches in a row leave it nothing to compile.
_SETTLING_CALLS, _QUIET_BATCHES, _MOST_BATCHES = 100, 2, 20
# Rounding may tip a near tie, such as that of two scores in a search, and so change an answer.
_MOST_TIPPED = 0.01


class _Batch(NamedTuple):
    seconds_per_call: float
    answers: list[Any]


def _import(package: str) -> None:
    importlib.import_module(package)


def _maker(name: str) -> Any:
    module, attribute = PROGRAMS[name].maker.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), attribute)


def _write(name: str, archive: Path) -> None:
    import torch

    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    archive.write_bytes(torch.jit.script(_maker(name)().eval()).save_to_buffer())


def task(folder: Path, name: str, count: int = 1, seed: int = 0) -> Task:
    program, rng = PROGRAMS[name], np.random.default_rng(seed)
    return Task(
        corpus.read_case(name).archive if name in CORPUS else workloads.archive_of(folder, name),
        [Call(program.make_args(rng)) for _ in range(count)],
        program.needs_gradients,
        function=_maker(name) if program.is_source else None,
    )


_loaded: dict[str, worker.Step] = {}


def _load(runtime: str, folder: Path, name: str) -> None:
    _loaded.clear()
    [(_loaded[name], _)] = worker.load(runtime, task(folder, name), threads=1)


def _call(name: str, seed: int, count: int) -> _Batch:
    step, rng, seconds, results = _loaded[name], np.random.default_rng(seed), 0.0, []
    for args in [PROGRAMS[name].make_args(rng) for _ in range(count)]:
        start = time.perf_counter()
        result = step(*args)
        seconds += time.perf_counter() - start
        # An answer may be a view of state that the next call changes.
        results.append(copy.deepcopy(result) if PROGRAMS[name].has_state else result)
    return _Batch(seconds / count, results)


def _call_and_rest(name: str, seed: int) -> bool:
    """Makes a batch of calls, and waits for what it began. Whether any other thread worked."""
    start = worker.seconds_of_other_threads()
    _call(name, seed, _SETTLING_CALLS)
    worker.wait_until_idle()
    return worker.seconds_of_other_threads() - start > 0.005


def _count_differing(name: str, actual: _Batch, expected: _Batch) -> int:
    tolerance = corpus.read_case(name).tolerance if name in CORPUS else answers.TOLERANCE
    pairs = zip(actual.answers, expected.answers, strict=True)
    return sum(bool(answers.difference(*pair, tolerance)) for pair in pairs)


def _choose_rival(rivals: Mapping[str, Executor], folder: Path, name: str) -> tuple[str, float]:
    """The fastest of those that agree with the first, and its seconds per call."""
    trials: dict[str, _Batch] = {}
    for runtime, process in rivals.items():
        try:
            process.submit(_load, runtime, folder, name).result()
            for seed in range(2):
                batch = process.submit(_call, name, seed, _FEWEST_CALLS).result()
        except Exception:  # Not every archive can be frozen or optimised.
            if not trials:
                raise
            continue
        if not _count_differing(name, batch, next(iter(trials.values()), batch)):
            trials[runtime] = batch
    best = min(trials, key=lambda runtime: trials[runtime].seconds_per_call)
    return best, trials[best].seconds_per_call


def _settle(ours: Executor, rival: Executor, name: str) -> int:
    """Gives the number of calls that it took. A rival with state has to make them too."""
    for seed in range(2):
        ours.submit(_call, name, seed, _FEWEST_CALLS).result()
    batches = quiet = 0
    while quiet < _QUIET_BATCHES and batches < _MOST_BATCHES:
        seed, batches = 100 + batches, batches + 1
        quiet = 0 if ours.submit(_call_and_rest, name, seed).result() else quiet + 1
        if PROGRAMS[name].has_state:
            rival.submit(_call, name, seed, _SETTLING_CALLS).result()
    return 2 * _FEWEST_CALLS + (batches - quiet) * _SETTLING_CALLS


def _measure(workers: Mapping[str, Executor], folder: Path, name: str, rounds: int) -> float:
    is_source, first = PROGRAMS[name].is_source, workers[REFERENCE]
    archive = workloads.archive_of(folder, name)
    if name not in CORPUS and not is_source and not archive.exists():
        first.submit(_write, name, archive).result()
    rivals = {EAGER: first} if is_source else workers
    best, seconds = _choose_rival(rivals, folder, name)
    count, differing = max(_FEWEST_CALLS, round(_SECONDS_PER_TURN / seconds)), 0
    times: steady.Times = {RELIGHT: [], best: []}
    with worker.new_process() as ours:
        ours.submit(_load, FROM_SOURCE if is_source else RELIGHT, folder, name).result()
        settling = _settle(ours, rivals[best], name)
        for seed in range(1000, 1000 + rounds):
            batches = [
                each.submit(_call, name, seed, count).result() for each in (ours, rivals[best])
            ]
            differing += _count_differing(name, *batches)
            for each, batch in zip(times.values(), batches):
                each.append(batch.seconds_per_call)
    if differing > max(1, _MOST_TIPPED * count * rounds):
        raise AssertionError(
            f"{differing} of {count * rounds} answers of {name} differ from {best}'s"
        )
    ratio = statistics.median(steady.speedups(times, best))
    medians = "".join(f"{statistics.median(each) * 1e6:11,.1f} us" for each in times.values())
    agreeing = f"{count * rounds - differing}/{count * rounds}"
    print(f"  {name:18}{medians}{ratio:8.2f}{settling:10}{agreeing:>12}  {best}", flush=True)
    return ratio


def _table(title: str, names: Iterable[str], folder: Path, rounds: int) -> dict[str, float]:
    rounds, ratios = min(rounds, _MOST_ROUNDS), {}
    print(f"\n{title}, per call on new values; 1 thread; medians of {rounds} rounds")
    print(f"  {'':18}{RELIGHT:>14}{'rival':>14}{'ratio':>8}{'settling':>10}{'agreeing':>12}")
    with steady.processes(TORCH_VARIANTS) as workers:
        for name in names:
            package = PROGRAMS[name].package
            if error := workers[REFERENCE].submit(_import, package).exception():
                print(f"  {name:18}not timed, since {package} cannot be imported: {error}")
            else:
                ratios[name] = _measure(workers, folder, name, rounds)
    return ratios


def _judge(title: str, ratios: Mapping[str, float], mean: float, least: float) -> list[Verdict]:
    worst, measured = (
        min(ratios, key=ratios.__getitem__),
        statistics.geometric_mean(ratios.values()),
    )
    figure = f"{ratios[worst]:.2f} x, for {worst}"
    return [
        Speedup(mean, TORCHSCRIPT).judge(f"{title}, geometric mean", measured),
        announce(f"{title}, the least", figure, f"{least} x", ratios[worst] >= least),
    ]


def report_corpus(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    title = "The corpus's dynamic archives"
    return (
        _judge(title, _table(title, CORPUS, folder, rounds), 8, 2)
        if corpus.is_present(title)
        else []
    )


def report_own(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    title = "Other dynamic programs"
    ratios = _table(title, OWN, folder, rounds)
    return _judge(title, {n: ratio for n, ratio in ratios.items() if not OWN[n].is_source}, 6, 1.5)


def report_published(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    ratios = _table("Programs from other libraries", PUBLISHED, folder, rounds)
    return [Speedup(1, TORCHSCRIPT).judge(name, ratio) for name, ratio in ratios.items()]


def report_one(name: str, folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    if name not in CORPUS or corpus.is_present(name):
        _table(name, [name], folder, rounds)
    return []
