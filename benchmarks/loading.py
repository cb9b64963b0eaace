"""`relight.load` beside `torch.jit.load`, on each archive of a corpus."""

from __future__ import annotations

import gc
import json
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from benchmarks.corpus import CORPUS, is_present
from benchmarks.goals import Verdict

_MOST_ROUNDS = 5
# The goal: at most this ratio, wherever PyTorch takes longer than this.
_MOST_RATIO, _LEAST_SECONDS = 2, 0.02


def _seconds(load: Callable[[Path], object], archive: Path) -> float:
    gc.collect()
    start = time.perf_counter()
    module = load(archive)
    seconds = time.perf_counter() - start
    del module
    return seconds


def report(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    # Not at the top, since other benchmarks measure children of this process.
    import torch

    import relight

    if not is_present("Loading"):
        return []
    rounds = min(rounds, _MOST_ROUNDS)
    warnings.simplefilter("ignore")
    loaders = (lambda path: torch.jit.load(path, map_location="cpu")), relight.load
    # Or else a collection that relight sets off would also walk all of torch's objects.
    gc.freeze()
    print(f"\nLoading an archive; medians of {rounds} rounds")
    print(f"  {'':32}{'torch.jit':>12}{'relight':>12}{'ratio':>8}")
    judged = []
    for case in sorted(CORPUS.glob("public/*/case.json")):
        archive = case.parent / json.loads(case.read_text())["archive"]
        # The first round fills the file cache, and is not counted.
        runs = [[_seconds(load, archive) for load in loaders] for _ in range(rounds + 1)]
        theirs, ours = map(statistics.median, zip(*runs[1:]))
        if theirs > _LEAST_SECONDS:
            judged.append(ours / theirs)
        times = f"{theirs * 1e3:9.1f} ms{ours * 1e3:9.1f} ms{ours / theirs:8.2f}"
        print(f"  {case.parent.name:32}{times}")
    print(
        f"  Of {len(judged)} that take PyTorch over {_LEAST_SECONDS * 1e3:.0f} ms, "
        f"{sum(ratio <= _MOST_RATIO for ratio in judged)} are within {_MOST_RATIO} times; "
        f"the largest ratio is {max(judged, default=0):.2f}",
        flush=True,
    )
    return []
