"""A library's steady calls, and Silero's library's size, start and time to compile."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import relight
from benchmarks import answers, corpus, steady, worker, workloads
from benchmarks.from_c import hosts
from benchmarks.goals import Verdict, announce
from benchmarks.worker import REFERENCE, RELIGHT, TORCH_VARIANTS, Call, Task

_LIBRARY = "the library"
# Archives of the corpus, and which of its recorded calls each repeats.
_SMALL = {
    "unitree-g1-lstm-policy": 0,
    "g1-normalised-lstm-policy": 0,
    "go2-himloco-policy": 0,
    "g1-dance-onnx-converted": 0,
    "go1-actuator-cuda": 1,
    "anira-stereo-gain": 1,
}
_LARGE = "mobilenet", "minilm"
_VARIETY, _SECONDS_PER_TURN, _MOST_ROUNDS, _MOST_STARTS = 64, 0.05, 9, 5
_LEAST_SPEEDUP, _MOST_EXTRA_MEGABYTES, _MOST_COMPILE_SECONDS = 10, 0.5, 10
_MOST_START_MILLISECONDS, _MOST_START_MEGABYTES = 10, 10
_COMPILE_SILERO = """
import sys, numpy, relight
examples = [("forward", (numpy.zeros((1, 512), "float32"), 16000)), ("reset_states", ())]
relight.compile(relight.load(sys.argv[1]).eval(), sys.argv[2], examples)
"""


class _Programs(NamedTuple):
    with_library: Path
    with_libtorch: Path


def _corpus_task(name: str) -> Task:
    """One recorded call, with other values each time."""
    task, rng = corpus.task(name), np.random.default_rng(0)
    args = task.calls[_SMALL[name]].args
    calls = [
        Call(tuple(arg * rng.uniform(0.5, 1, arg.shape).astype(arg.dtype) for arg in args))
        for _ in range(_VARIETY)
    ]
    return task._replace(calls=calls)


def _measure(
    programs: _Programs, make_task: Callable[[], Task], library: Path, rounds: int
) -> steady.Times:
    task, calls = make_task(), library.with_suffix(".calls")
    hosts.write_calls(task.calls, calls)
    with contextlib.ExitStack() as stack:

        def start(program: Path, model: Path, variant: str = "") -> hosts.Host:
            return stack.enter_context(
                hosts.started(program, model, variant, calls, worker.WARMUP_PASSES)
            )

        python = stack.enter_context(worker.new_process())
        begun = python.submit(worker.begin, RELIGHT, make_task, 1)
        running = {
            _LIBRARY: start(programs.with_library, library),
            REFERENCE: start(programs.with_libtorch, task.archive),
        }
        expected = running[REFERENCE].answers
        answers.require_same(_LIBRARY, running[_LIBRARY].answers, expected)
        answers.require_same(RELIGHT, answers.flattened(begun.result()), expected)
        for variant in TORCH_VARIANTS[1:]:
            # Some archives cannot be frozen or optimised, or give other answers then.
            with contextlib.suppress(hosts.HostError):
                host = start(programs.with_libtorch, task.archive, variant.split()[-1])
                running |= {} if answers.difference(host.answers, expected) else {variant: host}
        turns = {name: host.take_turn for name, host in running.items()}
        turns[RELIGHT] = lambda seconds: python.submit(worker.take_turn, seconds).result()
        times: steady.Times = {name: [] for name in turns}
        for _ in range(rounds):
            for name, take_turn in turns.items():
                times[name].append(take_turn(_SECONDS_PER_TURN))
        return times


def _show_row(name: str, times: steady.Times) -> list[float]:
    """How many times as fast the library is as relight from Python, and as libtorch."""
    rivals = RELIGHT, steady.best_of_torch(times)
    ratios = [statistics.median(np.divide(times[each], times[_LIBRARY])) for each in rivals]
    medians = "".join(
        f"{statistics.median(times[each]) * 1e6:11,.2f} us" for each in (_LIBRARY, *rivals)
    )
    print(
        f"  {name:28}{medians}{ratios[0]:10.2f}{ratios[1]:12.2f}  {rivals[1].split()[-1]}",
        flush=True,
    )
    return ratios


def _judge_rows(subject: str, ratios: dict[str, float], goal: float) -> Verdict:
    short = [name for name, ratio in ratios.items() if ratio < goal]
    figure = f"{min(ratios.values()):.2f} to {max(ratios.values()):.2f} x"
    figure += f", short on {', '.join(short)}" * bool(short)
    return announce(subject, figure, f"{goal} x on each", not short)


def _report_calls(programs: _Programs, folder: Path, silero: Path, rounds: int) -> list[Verdict]:
    small = _SMALL if corpus.is_present("The corpus's libraries") else {}
    tasks = {"silero": functools.partial(workloads.task, folder, "silero")}
    tasks |= {name: functools.partial(_corpus_task, name) for name in small}
    for name in _LARGE:
        workloads.prepare(folder, name)
        tasks[name] = functools.partial(workloads.task, folder, name)
    print(f"\nLibraries, per call; 1 thread; answers agree; medians of {rounds} rounds")
    print(f"  {'':28}{'from C':>14}{'from Python':>14}{'libtorch':>14}  x Python  x libtorch")
    to_python, to_libtorch = {}, {}
    for name, make_task in tasks.items():
        library = silero.with_name(f"lib{name}.so")
        if library != silero:
            task = make_task()
            relight.compile(
                relight.load(task.archive).eval(), library, [("forward", task.calls[0].args)]
            )
        to_python[name], to_libtorch[name] = _show_row(
            name, _measure(programs, make_task, library, rounds)
        )
    of_small = {name: ratio for name, ratio in to_libtorch.items() if name not in _LARGE}
    return [
        _judge_rows("Libraries from C, beside relight from Python", to_python, 1),
        _judge_rows("Small libraries from C, beside libtorch", of_small, _LEAST_SPEEDUP),
    ]


def _report_compiling(archive: Path, library: Path) -> list[Verdict]:
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            command, start = (
                [sys.executable, "-c", _COMPILE_SILERO, archive, library],
                time.perf_counter(),
            )
            subprocess.run(command, env=os.environ | {"RELIGHT_CACHE_DIR": cache}, check=True)
            seconds.append(time.perf_counter() - start)
    # The archive also has a network for 8 kHz, which chunks of this size never reach.
    weights = sum(each.nbytes for each in relight.load(archive)._model.state_dict().values()) / 1e6
    size, (empty, warm) = library.stat().st_size / 1e6, seconds
    print("\nA new process compiles Silero VAD to a library")
    return [
        announce(
            "Compiling Silero",
            f"{empty:.1f} s with an empty code cache, {warm:.1f} s with a warm one",
            f"under {_MOST_COMPILE_SECONDS} s",
            empty < _MOST_COMPILE_SECONDS,
        ),
        announce(
            "Silero's library",
            f"{size:.2f} MB for {weights:.2f} MB of weights",
            f"at most {_MOST_EXTRA_MEGABYTES} MB more",
            size - weights <= _MOST_EXTRA_MEGABYTES,
        ),
    ]


def _report_start(programs: _Programs, task: Task, library: Path, rounds: int) -> Verdict:
    hosts.write_calls(task.calls[:1], calls := library.with_suffix(".calls"))
    ways = {
        "libtorch": (programs.with_libtorch, task.archive),
        _LIBRARY: (programs.with_library, library),
    }
    runs: dict[str, list[hosts.Host]] = {name: [] for name in ways}
    # The first round fills the file cache, and is not counted.
    for _ in range(rounds + 1):
        for name, (program, model) in ways.items():
            with hosts.started(program, model, "", calls, passes=1) as host:
                runs[name].append(host)
    answers.require_same(_LIBRARY, runs[_LIBRARY][-1].answers, runs["libtorch"][-1].answers)
    (torch_milliseconds, torch_megabytes), (milliseconds, megabytes) = (
        np.median([(host.seconds * 1e3, host.peak_bytes / 1e6) for host in each[1:]], axis=0)
        for each in runs.values()
    )
    print(
        f"\nA new process opens Silero's library and answers one chunk; medians of {rounds} rounds"
    )
    return announce(
        "A library's first answer",
        f"{milliseconds:.1f} ms and {megabytes:.1f} MB "
        f"(libtorch: {torch_milliseconds:.0f} ms and {torch_megabytes:.0f} MB)",
        f"{_MOST_START_MILLISECONDS} ms and {_MOST_START_MEGABYTES} MB",
        milliseconds <= _MOST_START_MILLISECONDS and megabytes <= _MOST_START_MEGABYTES,
    )


def report(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    if sys.platform != "linux" or not shutil.which("g++"):
        print("\nLibraries from C: not timed, since that needs Linux and g++")
        return []
    with tempfile.TemporaryDirectory() as scratch:
        programs = _Programs(hosts.build_library_host(Path(scratch)), hosts.build_libtorch_host())
        archive, silero = workloads.prepare(folder, "silero"), Path(scratch, "libsilero.so")
        return [
            *_report_compiling(archive, silero),
            _report_start(
                programs, workloads.task(folder, "silero"), silero, min(rounds, _MOST_STARTS)
            ),
            *_report_calls(programs, folder, silero, min(rounds, _MOST_ROUNDS)),
        ]
