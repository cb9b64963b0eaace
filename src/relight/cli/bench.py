"""`relight bench`: times a call, beside PyTorch where it is installed."""

from __future__ import annotations

import argparse
import contextlib
import copy
import functools
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import relight
from relight.api.objects.method import ScriptMethod
from relight.archive.survey import is_exported
from relight.cli.arguments import Call
from relight.cli.calls import add_call_arguments, advising, load_method, one_call
from relight.cli.command import Line, Report, number, table
from relight.cli.comparison import TOLERANCES, outcome_gaps, outcome_of
from relight.cli.pytorch import has_torch
from relight.cli.terminal import warn
from relight.errors import counted
from relight.native.profiling.report import duration

DESCRIPTION = """\
Times one call of a method, repeated once it is compiled. Where PyTorch is installed, it times
torch.jit too, as loaded and after `optimize_for_inference`, in turns and on as many threads.
For a .pt2 file, it times the module that torch.export gives."""
EXAMPLES = """\
  relight bench silero_vad.jit chunk.npy 16000 --threads 1
  relight bench policy.pt randn:1x48 --seconds 5 --json"""

# Runtimes take turns, so that a change in the machine's speed falls on all alike.
_ROUNDS = 5
# Enough for the profiling executor of torch.jit to settle.
_WARMUP_CALLS = 5


@dataclass
class _Runtime:
    name: str
    call: Callable[[], object]
    # Whether its first answer is the same as relight's, within the tolerance of `verify`.
    agrees: bool = True
    seconds: list[float] = field(default_factory=list)

    def time_for(self, seconds: float) -> None:
        call, clock = self.call, time.perf_counter
        end = clock() + seconds
        while True:
            start = clock()
            call()
            now = clock()
            self.seconds.append(now - start)
            if now >= end:
                return


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument(
        "--seconds",
        metavar="S",
        type=number(float),
        default=1.0,
        help="for each runtime (default: 1)",
    )


def run(options: argparse.Namespace) -> Report:
    method = load_method(options)
    call = one_call(options.args, method)
    with open(os.devnull, "w", errors="ignore") as nowhere, contextlib.redirect_stdout(nowhere):
        args, keywords = copy.deepcopy(call)
        with advising(call):
            method.warmup(*args, **keywords)
        # After the warm-up, so that the answer comes from the code that is timed.
        first = outcome_of(method, call)
        runtimes = [_Runtime("relight", functools.partial(method, *args, **keywords))]
        if has_torch():
            runtimes += _of_torch(options, method, call, first)
        for _ in range(_ROUNDS):
            for runtime in runtimes:
                runtime.time_for(options.seconds / _ROUNDS)
        fallbacks = method.explain(*args, **keywords).fallbacks
    data = {
        "method": method._name,
        "threads": relight.get_num_threads(),
        "precision": options.precision,
        "fallbacks": list(dict.fromkeys(fallbacks)),
        "runtimes": list(map(_summary, runtimes)),
    }
    return Report(data, _lines)


def _of_torch(
    options: argparse.Namespace, method: ScriptMethod, call: Call, ours: tuple[Any, ...]
) -> Iterator[_Runtime]:
    from relight.bridge import reference

    reference.set_num_threads(relight.get_num_threads())
    ways = {"torch.jit": False, "torch.jit optimized": True}
    for name, is_optimized in (
        {"torch.export": False} if is_exported(options.archive) else ways
    ).items():
        try:
            theirs = reference.Reference(options.archive, options.method, is_optimized)
            answers = [theirs.answer(*call) for _ in range(_WARMUP_CALLS)]
        except reference.TorchError as error:
            warn(f"{name} is left out: {error}")
            return
        found = outcome_gaps(method, ours, answers[0], TOLERANCES[options.precision])
        agrees = not any(gap.fault for gap in found)
        yield _Runtime(name, theirs.bound(*call), agrees)


def _summary(runtime: _Runtime) -> dict[str, Any]:
    median, slow = np.percentile(runtime.seconds, [50, 99]).tolist()
    return {
        "name": runtime.name,
        "calls": len(runtime.seconds),
        "median_seconds": median,
        "p99_seconds": slow,
        "agrees": runtime.agrees,
    }


def _lines(data: Any) -> Iterator[Line]:
    rounding = "; relight may use bfloat16" * (data["precision"] == "bfloat16")
    yield f"{data['method']}, on {counted(data['threads'], 'thread')}{rounding}"
    own = data["runtimes"][0]["median_seconds"]
    rows = [
        [
            each["name"],
            duration(each["median_seconds"]),
            duration(each["p99_seconds"]),
            f"{each['calls']:,}",
            f"{each['median_seconds'] / own:.2f}",
        ]
        for each in data["runtimes"]
    ]
    yield from table([["", "median", "99th percentile", "calls", "relative time"], *rows], "<>>>>")
    for each in data["runtimes"]:
        if not each["agrees"]:
            yield [(f"{each['name']} gives another answer; see `relight verify`", "yellow")]
    yield from (f"not native: {reason}" for reason in data["fallbacks"])
    if not has_torch():
        yield "Install PyTorch to time it too."
