"""Every published archive of the corpus, with its recorded calls repeated."""

from __future__ import annotations

import functools
import statistics
import sys
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from benchmarks import answers, steady, worker
from benchmarks.goals import Speedup, Verdict, announce
from benchmarks.worker import REFERENCE, RELIGHT, TORCH_VARIANTS, TORCHSCRIPT, Call, Task

CORPUS = Path(__file__).parents[2] / "shared" / "corpus"

_GOAL = Speedup(4, TORCHSCRIPT)
# relight should never be the slower where a call takes TorchScript longer than this.
_LEAST_SECONDS = 50e-6
_SECONDS_PER_TURN, _MOST_ROUNDS = 0.03, 5


def is_present(subject: str) -> bool:
    if not CORPUS.is_dir():
        print(f"\n{subject}: not timed, since there is no corpus at {CORPUS}")
    return CORPUS.is_dir()


def read_case(name: str) -> Any:
    if str(CORPUS) not in sys.path:
        sys.path.append(str(CORPUS))
    import cases  # The corpus's own reader.

    return cases.read(next(CORPUS.glob(f"*/{name}")))


def task(name: str) -> Task:
    case = read_case(name)
    calls = [Call(tuple(call.args), call.method) for call in case.calls]
    return Task(case.archive, calls, needs_gradients="aten::grad" in case.info["operators"])


def _measure(workers: Mapping[str, Executor], name: str, rounds: int) -> steady.Times:
    make_task, tolerance = functools.partial(task, name), read_case(name).tolerance
    begun = {
        runtime: process.submit(worker.begin, runtime, make_task, 1)
        for runtime, process in workers.items()
    }
    expected = begun[REFERENCE].result()
    answers.require_same(f"{RELIGHT} on {name}", begun[RELIGHT].result(), expected, tolerance)
    # Some archives cannot be frozen or optimised, or give other answers then.
    sound = {
        runtime: workers[runtime]
        for runtime, future in begun.items()
        if not future.exception() and not answers.difference(future.result(), expected, tolerance)
    }
    return steady.take_turns(sound, rounds, _SECONDS_PER_TURN)


def report(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    if not is_present("The corpus"):
        return []
    rounds, ratios, slower = min(rounds, _MOST_ROUNDS), [], []
    print(f"\nThe corpus, per call; 1 thread; answers agree; medians of {rounds} rounds")
    print(f"  {'':32}{RELIGHT:>14}{TORCHSCRIPT:>14}{'ratio':>8}")
    with steady.processes([RELIGHT, *TORCH_VARIANTS]) as workers:
        for name in sorted(case.parent.name for case in CORPUS.glob("public/*/case.json")):
            times = _measure(workers, name, rounds)
            best = steady.best_of_torch(times)
            ours, theirs = (statistics.median(times[runtime]) for runtime in (RELIGHT, best))
            ratios.append(statistics.median(steady.speedups(times, best)))
            slower += [name] * (ratios[-1] < 1 and theirs > _LEAST_SECONDS)
            figures = f"{ours * 1e6:11,.1f} us{theirs * 1e6:11,.1f} us{ratios[-1]:8.2f}"
            print(f"  {name:32}{figures}  {best}", flush=True)
    subject = f"Corpus archives that take TorchScript over {_LEAST_SECONDS * 1e6:.0f} us"
    return [
        _GOAL.judge("The corpus, geometric mean", statistics.geometric_mean(ratios)),
        announce(subject, f"slower on {', '.join(slower) or 'none'}", "none", not slower),
    ]
